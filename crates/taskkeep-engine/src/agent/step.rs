//! Steps, for an agent in Rust. This only reports where each begins and ends; the core has the rule.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use taskkeep_core::{
    Json,
    lifecycle::{Act, Failure, Kept},
};
use tokio::sync::watch;

use super::{AgentError, Turn, failure_of};

tokio::task_local! {
    static SCOPE: Scope;
}

/// The tries of steps that some code is inside, the outermost first.
#[derive(Clone, Default)]
pub(super) struct Scope(Vec<Arc<Try>>);

/// The latest try of each step that the turn has come to.
pub(super) type Tries = BTreeMap<String, Arc<Try>>;

pub(super) struct Try {
    name: String,
    outer: Scope,
    state: watch::Sender<State>,
}

#[derive(Clone)]
enum State {
    Running,
    Finished(Kept),
    Failed,
}

/// Stored beside a null, in place of a result that cannot be kept.
#[derive(Serialize, Deserialize)]
struct Refused {
    refused: String,
}

impl Scope {
    /// `None` in a Tokio task that is in no step, even if a step spawned it.
    pub(super) fn current() -> Option<Self> {
        SCOPE.try_with(Self::clone).ok()
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.0.iter().map(|step| step.name.clone()).collect()
    }

    pub(super) fn innermost_unfinished(&self) -> Option<&str> {
        let mut steps = self.0.iter().rev();
        Some(&steps.find(|step| !matches!(*step.state.borrow(), State::Finished(_)))?.name)
    }

    /// Whether this is what a failed step left running, and no step of its own.
    pub(super) fn is_leftover(&self) -> bool {
        let innermost =
            self.0.iter().rev().find(|step| !matches!(*step.state.borrow(), State::Finished(_)));
        innermost.is_some_and(|step| step.has_failed())
    }
}

impl State {
    fn is_running(&self) -> bool {
        matches!(self, Self::Running)
    }
}

impl Try {
    fn finish(&self, result: &Kept) -> Act {
        Act::FinishStep { name: self.name.clone(), value: result.clone(), chunks: Vec::new() }
    }

    fn has_failed(&self) -> bool {
        matches!(*self.state.borrow(), State::Failed)
    }
}

impl Turn {
    /// Runs `work` and stores its result, or returns the result that an earlier attempt of this
    /// turn stored. Artifacts that `work` writes appear once either way, and not at all if it fails
    /// and the turn goes on. To write from a spawned task, clone the turn inside `work`.
    ///
    /// A name may be used once in a turn, unless its step, or one around that, has failed.
    pub async fn step<T, F>(&self, name: &str, work: impl FnOnce() -> F) -> Result<T, AgentError>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, AgentError>>,
    {
        let mut underway =
            Underway { turn: self, step: self.begin_step(name).await?, result: None, error: None };
        let (step, mut scope) = (underway.step.clone(), underway.step.outer.clone());
        self.act_at_once(Act::StartStep { name: name.to_owned(), within: scope.names() })?;
        if let State::Finished(kept) = &*step.state.borrow() {
            return read(name, kept);
        }
        scope.0.push(step.clone());
        let done = SCOPE.scope(scope, async { work().await }).await;
        let kept = keep(name, done.inspect_err(|error| underway.error = Some(failure_of(error)))?);
        underway.result = Some(kept.clone());
        self.store(step.finish(&kept)).await?;
        step.state.send_replace(State::Finished(kept.clone()));
        read(name, &kept)
    }

    /// Waits for the steps that are running now.
    pub(super) async fn steps_end(&self) {
        let states: Vec<_> = self.tries().values().map(|step| step.state.subscribe()).collect();
        for mut state in states {
            let _ = state.wait_for(|state| !state.is_running()).await;
        }
    }

    async fn begin_step(&self, name: &str) -> Result<Arc<Try>, AgentError> {
        loop {
            let mut changes = {
                let mut tries = self.tries();
                let earlier = tries.get(name);
                let is_free = |step: &Arc<Try>| {
                    step.outer.0.iter().chain([step]).any(|step| step.has_failed())
                };
                if !earlier.is_none_or(is_free) {
                    return Err(format!("the step name {name:?} is used twice in one turn").into());
                }
                let saved = self
                    .steps
                    .get(name)
                    .map(|step| Kept { value: step.value.clone(), types: step.types.clone() });
                let state = match earlier.map(|step| (step.state.borrow().clone(), step)) {
                    Some((State::Running, step)) => Err(step.state.subscribe()),
                    Some((finished @ State::Finished(_), _)) => Ok(finished),
                    Some((State::Failed, _)) | None => {
                        Ok(saved.map_or(State::Running, State::Finished))
                    }
                };
                match state {
                    Ok(state) => {
                        let step = Try {
                            name: name.into(),
                            outer: self.scope(),
                            state: watch::Sender::new(state),
                        };
                        let step = Arc::new(step);
                        tries.insert(name.into(), step.clone());
                        return Ok(step);
                    }
                    Err(changes) => changes,
                }
            };
            // The failed step around it has left it running.
            let _ = changes.wait_for(|state| !state.is_running()).await;
        }
    }
}

fn keep<T: Serialize>(name: &str, result: T) -> Kept {
    Json::new(&result).map(Kept::from).unwrap_or_else(|error| {
        let refused = Refused { refused: unfit::<T>(name, &error) };
        Kept { value: ().into(), types: Json::new(&refused).ok() }
    })
}

fn read<T: DeserializeOwned>(name: &str, kept: &Kept) -> Result<T, AgentError> {
    match kept.types.as_ref().map(Json::parse) {
        Some(Ok(Refused { refused })) => Err(refused.into()),
        _ => kept.value.parse().map_err(|error| unfit::<T>(name, &error).into()),
    }
}

fn unfit<T>(name: &str, error: &serde_json::Error) -> String {
    let kind = std::any::type_name::<T>();
    format!("the step {name:?} has run, but its result cannot be kept as a {kind}: {error}")
}

/// Reports a step that ends in an error, or whose future is dropped.
struct Underway<'a> {
    turn: &'a Turn,
    step: Arc<Try>,
    /// With one, it has finished all the same, so that a loop that retries cannot do the work twice.
    result: Option<Kept>,
    error: Option<Failure>,
}

impl Drop for Underway<'_> {
    fn drop(&mut self) {
        let is_running = self.step.state.borrow().is_running();
        if is_running {
            let (act, state) = match self.result.take() {
                Some(kept) => (self.step.finish(&kept), State::Finished(kept)),
                None => (Act::FailStep(self.step.name.clone(), self.error.take()), State::Failed),
            };
            let _ = self.turn.act_at_once(act);
            self.step.state.send_replace(state);
        }
    }
}
