//! An agent's view of one turn.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use taskkeep_core::{
    Error, Json, Metadata, Secret,
    lifecycle::{Chunk, Reason, Scope},
    model::{Artifact, Message, Part, Task},
};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};

use crate::{AgentError, Context, IntoParts, node::Node, run::Act};

/// How many bytes a turn may emit ahead of the disk before it has to wait.
const UNSTORED_BYTES: u32 = 4 << 20;

/// What a turn starts with.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TurnInput {
    /// The task's id, or the one that it will have.
    pub task_id: String,
    /// The context's id.
    pub context_id: String,
    /// The caller.
    pub owner: String,
    /// Why this turn runs.
    pub reason: Reason,
    /// From 1, and raised by each crash of this turn.
    pub attempt: u32,
    /// The same in every attempt of this turn. Pass it on to make side effects safe to repeat.
    pub idempotency_key: String,
    /// The client's latest message.
    pub message: Message,
    /// The task's messages before that one.
    pub history: Vec<Message>,
    /// The last checkpoint.
    pub checkpoint: Option<Json>,
    /// Whether an earlier attempt of this same turn saved that checkpoint.
    pub resumed: bool,
    /// The media types that the client can use. Empty means any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accepted_output_modes: Vec<String>,
    /// The metadata of the request that carried `message`.
    #[serde(skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
    /// The URIs of the extensions that the client asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<String>,
    /// The W3C trace context to continue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// What the client sent to end `auth-required`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<Secret>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) steps: BTreeMap<String, SavedStep>,
    /// How many attempts of this turn went down with their process.
    #[serde(skip)]
    pub(crate) process_deaths: u32,
}

impl TurnInput {
    /// About how many bytes it takes.
    pub(crate) fn weight(&self) -> usize {
        let said = self.history.iter().chain([&self.message]).map(Message::weight);
        let checkpoint = self.checkpoint.iter().map(|state| state.text().len());
        said.chain(checkpoint).chain(self.steps.values().map(SavedStep::weight)).sum()
    }
}

/// A step that an earlier attempt finished.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SavedStep {
    pub(crate) value: Json,
    /// Its output, unless a checkpoint has covered that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) chunks: Vec<Chunk>,
}

impl SavedStep {
    pub(crate) fn weight(&self) -> usize {
        self.value.text().len()
            + self.chunks.iter().map(|chunk| chunk.artifact.weight()).sum::<usize>()
    }
}

/// Why a turn was told to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StopReason {
    /// The task was canceled.
    Canceled,
    /// The turn ran out of time.
    Timeout,
    /// The server is stopping.
    Shutdown,
    /// The task is no longer this turn's to write.
    Lost,
}

/// The turn is over, and what it sends is dropped. Pass this up with `?`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the turn was stopped")]
pub struct Stopped;

/// One turn of one task. Its [input](TurnInput) is read as fields, like `turn.message`.
///
/// Output is queued in order, and a call waits only if much is not yet on disk.
#[derive(Clone)]
pub struct Turn(Arc<Shared>);

struct Shared {
    input: TurnInput,
    node: Arc<Node>,
    scope: Scope,
    acts: mpsc::UnboundedSender<(Act, u32)>,
    room: Semaphore,
    stop_reason: OnceLock<StopReason>,
    stopping: Notify,
    steps_taken: Mutex<BTreeSet<String>>,
}

tokio::task_local! {
    /// What the step that is running has emitted.
    static STEP_OUTPUT: RefCell<Vec<Chunk>>;
}

impl Deref for Turn {
    type Target = TurnInput;

    fn deref(&self) -> &TurnInput {
        &self.0.input
    }
}

impl Turn {
    /// The text of the client's latest message.
    pub fn text(&self) -> String {
        self.message.text()
    }

    /// The last checkpoint, if there is one.
    pub fn restore<T: DeserializeOwned>(&self) -> serde_json::Result<Option<T>> {
        self.checkpoint.as_ref().map(Json::parse).transpose()
    }

    /// Reports progress. For a hybrid agent, this is how to commit to a task.
    pub async fn status(&self, note: impl IntoParts) -> Result<(), Stopped> {
        self.act(Act::Progress(note.into_parts(), Metadata::new())).await
    }

    /// Streams text, by appending it to the artifact `output`.
    pub async fn write(&self, text: impl Into<String>) -> Result<(), Stopped> {
        self.append("output", Part::text(text)).await
    }

    /// Appends to an artifact, which is made if it is new.
    pub async fn append(&self, artifact_id: &str, part: Part) -> Result<(), Stopped> {
        let artifact = Artifact::new(artifact_id, part);
        self.chunk(Chunk { artifact, append: true, last_chunk: false }).await
    }

    /// Delivers a whole artifact, in place of any with the same id.
    pub async fn artifact(&self, artifact: Artifact) -> Result<(), Stopped> {
        self.chunk(Chunk { artifact, append: false, last_chunk: true }).await
    }

    /// Writes to an artifact, with every choice left open.
    pub async fn chunk(&self, chunk: Chunk) -> Result<(), Stopped> {
        let _ = STEP_OUTPUT.try_with(|output| output.borrow_mut().push(chunk.clone()));
        self.act(Act::Write(chunk)).await
    }

    /// Saves a point to resume from, and returns once it is on disk. After a crash the artifacts
    /// go back to what they were here.
    pub async fn save(&self, state: &(impl Serialize + Sync)) -> Result<(), AgentError> {
        if STEP_OUTPUT.try_with(|_| ()).is_ok() {
            return Err(
                "a checkpoint cannot be saved inside a step: a retry would write its output twice"
                    .into(),
            );
        }
        let (stored, on_disk) = oneshot::channel();
        self.act(Act::Checkpoint(Json::new(state)?, Some(stored))).await?;
        Ok(on_disk.await.map_err(|_| Stopped)?)
    }

    /// Runs `work` and stores its result, or returns the result that an earlier attempt of this
    /// turn stored. Artifacts that `work` writes appear once either way. A name may be used once
    /// in a turn.
    pub async fn step<T, F>(&self, name: &str, work: impl FnOnce() -> F) -> Result<T, AgentError>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, AgentError>>,
    {
        if !self.0.steps_taken.lock().insert(name.to_owned()) {
            return Err(format!("the step name {name:?} is used twice in one turn").into());
        }
        let step = match self.steps.get(name) {
            Some(step) if step.chunks.is_empty() => return Ok(step.value.parse()?),
            Some(step) => {
                for chunk in &step.chunks {
                    self.chunk(chunk.clone()).await?;
                }
                step.clone()
            }
            None => {
                let recorded = async { (work().await, STEP_OUTPUT.with(RefCell::take)) };
                let (result, chunks) = STEP_OUTPUT.scope(RefCell::default(), recorded).await;
                // A step around this one is skipped as a whole, so it owns this output too.
                let _ = STEP_OUTPUT.try_with(|outer| outer.borrow_mut().extend_from_slice(&chunks));
                let result = result.inspect_err(|_| _ = self.0.steps_taken.lock().remove(name))?;
                SavedStep { value: Json::new(&result)?, chunks }
            }
        };
        let (value, (stored, on_disk)) = (step.value.clone(), oneshot::channel());
        self.act(Act::Step(name.to_owned(), step, Some(stored))).await?;
        on_disk.await.map_err(|_| Stopped)?;
        Ok(value.parse()?)
    }

    /// A task of the same owner, such as one in the message's `reference_task_ids`.
    pub async fn read_task(&self, id: &str) -> Result<Option<Task>, Error> {
        let node = &self.0.node;
        let load = || node.load_owned(&self.owner, id, u64::MAX);
        let owned = node.persist(load).await?;
        Ok(owned.map(|loaded| loaded.fold.into_task()))
    }

    /// Everything that has been said and done in this context.
    pub async fn read_context(&self) -> Result<Context, Error> {
        self.0.node.context(&self.0.scope, &self.context_id, &self.message).await
    }

    /// Why the turn was told to stop, if it was. A `Drop` guard can ask this.
    pub fn stop_reason(&self) -> Option<StopReason> {
        self.0.stop_reason.get().copied()
    }

    /// Resolves when the turn is told to stop.
    pub async fn stopped(&self) -> StopReason {
        loop {
            let notified = self.0.stopping.notified();
            match self.stop_reason() {
                Some(reason) => return reason,
                None => notified.await,
            }
        }
    }

    pub(crate) fn new(
        input: TurnInput,
        node: Arc<Node>,
        scope: Scope,
    ) -> (Self, mpsc::UnboundedReceiver<(Act, u32)>) {
        let (acts, received) = mpsc::unbounded_channel();
        let shared = Shared {
            input,
            node,
            scope,
            acts,
            room: Semaphore::new(UNSTORED_BYTES as usize),
            stop_reason: OnceLock::new(),
            stopping: Notify::new(),
            steps_taken: Mutex::default(),
        };
        (Self(Arc::new(shared)), received)
    }

    /// Queues an act, with the room that it takes until [`Self::stored`] gives that back.
    pub(crate) async fn act(&self, act: Act) -> Result<(), Stopped> {
        let weight = act.weight().min(UNSTORED_BYTES as usize) as u32;
        self.0.room.acquire_many(weight).await.map_err(|_| Stopped)?.forget();
        self.0.acts.send((act, weight)).map_err(|_| Stopped)
    }

    pub(crate) fn stored(&self, weight: u32) {
        self.0.room.add_permits(weight as usize);
    }

    pub(crate) fn stop(&self, reason: StopReason) {
        let _ = self.0.stop_reason.set(reason);
        self.0.room.close();
        self.0.stopping.notify_waiters();
    }
}
