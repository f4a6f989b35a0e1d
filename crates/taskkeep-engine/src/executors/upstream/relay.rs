//! One turn: passes the client's message on, and follows the upstream's task to its next stop.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use taskkeep_client::{Client, Error, Outcome, Paused, Progress, Run};
use taskkeep_core::{
    ErrorKind, Json, Timestamp,
    lifecycle::{Act, Reason, StopReason, Style},
    model::{Part, Task, TaskState, TaskStatus},
};
use tokio::time::{Instant, sleep};

use super::{Upstream, is_out_of_reach, mirror::Mirror, translate};
use crate::agent::{AgentError, Ending, Stopped, Turn};

/// How long one attempt waits for an upstream that is down.
const PATIENCE: Duration = Duration::from_secs(120);
const RETRY_DELAY: Duration = Duration::from_millis(500);

/// The checkpoint. Saving it also marks that this turn's message may have gone out.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Link {
    /// The upstream's task, once it has one.
    upstream_task_id: Option<String>,
    /// With `question_id`, tells the pause that our client was shown from a later one.
    paused_at: Option<Timestamp>,
    question_id: Option<String>,
    /// The last retry of our task that has seen to the upstream's.
    #[serde(skip_serializing_if = "Option::is_none")]
    retried_by: Option<String>,
}

impl Link {
    fn is_at(&self, status: &TaskStatus) -> bool {
        let question = status.message.as_ref().map(|it| &it.message_id);
        self.paused_at == status.timestamp
            && (question.is_none() || question == self.question_id.as_ref())
    }
}

pub(super) struct Relay<'a> {
    upstream: &'a Upstream,
    turn: Turn,
    link: Link,
    mirror: Mirror,
    /// The upstream's pause, until it has taken our answer.
    answering: Option<Task>,
    /// Whether an earlier attempt may have sent this turn's message.
    may_have_sent: bool,
}

impl<'a> Relay<'a> {
    pub(super) fn new(upstream: &'a Upstream, turn: Turn) -> Result<Self, AgentError> {
        Ok(Self {
            upstream,
            link: turn.restore()?.unwrap_or_default(),
            may_have_sent: turn.resumed,
            turn,
            mirror: Mirror::default(),
            answering: None,
        })
    }

    pub(super) async fn take_turn(mut self) -> Result<Ending, AgentError> {
        let client = match self.connect().await {
            Ok(client) => client,
            Err(error) => return self.ending_for(error),
        };
        let relayed = self.relay(&client).await;
        let is_over =
            matches!(self.turn.stop_reason(), Some(StopReason::Canceled | StopReason::Timeout));
        if is_over
            && let Some(id) = &self.link.upstream_task_id
            && let Err(error) = client.cancel_task(id).await
        {
            tracing::warn!(
                task = self.turn.task_id,
                "the upstream did not cancel its task {id}: {error}"
            );
        }
        relayed.or_else(|error| self.ending_for(error))
    }

    /// Whether our task exists. Until it does, any act would make it.
    fn has_task(&self) -> bool {
        self.upstream.style == Style::Task || self.link.upstream_task_id.is_some()
    }

    /// Reads the card in each turn, which also shows that a message sent now can arrive.
    async fn connect(&self) -> Result<Client, AgentError> {
        let mut builder = self.upstream.builder.clone().reconnect_for(PATIENCE);
        if let Some(traceparent) = &self.turn.traceparent {
            builder = builder.header("traceparent", traceparent);
        }
        if let Some(tracestate) = &self.turn.tracestate {
            builder = builder.header("tracestate", tracestate);
        }
        if !self.turn.extensions.is_empty() {
            builder = builder.header("A2A-Extensions", self.turn.extensions.join(","));
        }
        let (deadline, mut told) = (Instant::now() + PATIENCE, false);
        loop {
            match builder.clone().connect().await {
                Err(error)
                    if error.is_transient() && self.has_task() && Instant::now() < deadline =>
                {
                    self.report_outage(&error, &mut told).await?;
                }
                connected => return Ok(connected?),
            }
            tokio::select! {
                () = sleep(RETRY_DELAY) => {}
                _ = self.turn.stopped() => return Err(Stopped.into()),
            }
        }
    }

    async fn report_outage(&self, error: &Error, told: &mut bool) -> Result<(), Stopped> {
        if std::mem::replace(told, true) || !self.has_task() {
            return Ok(());
        }
        tracing::warn!(task = self.turn.task_id, "waiting for the upstream: {error}");
        self.turn.status("Waiting for the upstream agent, which is out of reach.").await
    }

    async fn relay(&mut self, client: &Client) -> Result<Ending, AgentError> {
        if self.turn.origin.is_some() && self.link.retried_by.as_ref() != Some(&self.turn.task_id) {
            Box::pin(self.take_over(client)).await?;
        }
        let outcome = match self.link.upstream_task_id.clone() {
            None => self.start(client).await?,
            Some(id) if self.turn.reason == Reason::Start => self.follow(client.watch(&id)).await?,
            Some(id) => {
                // After a crash the engine takes artifacts back, so they are all written anew.
                if !self.turn.resumed {
                    let ours = self.turn.read_task(&self.turn.task_id).await?;
                    self.mirror = Mirror::of(ours.unwrap_or_default());
                }
                match self.follow(client.watch(&id)).await? {
                    Outcome::Paused(pause) if self.link.is_at(&pause.task().status) => {
                        if self.turn.credential.is_some() && !client.takes_credentials() {
                            return self.pause(pause.task(), Some(NO_CREDENTIALS));
                        }
                        self.answer(client, pause).await?
                    }
                    moved_on => moved_on,
                }
            }
        };
        let last_words = match &outcome {
            Outcome::Message(message) => Some(message),
            _ => outcome.task().and_then(|task| task.status.message.as_ref()),
        };
        self.mirror.end(&self.turn, last_words, outcome.task()).await?;
        match outcome {
            Outcome::Message(message) => Ok(Ending::reply(message.parts)),
            Outcome::Paused(pause) => self.pause(pause.task(), None),
            Outcome::Finished(end) => Ok(match (end.state(), said(end.task())) {
                (TaskState::Completed, words) => Ending::complete_with(words),
                (TaskState::Rejected, words) => Ending::reject(words),
                (TaskState::Canceled, _) => {
                    Ending::fail("The task was canceled at the upstream agent.")
                }
                (_, words) if words.is_empty() => Ending::fail("The upstream agent failed."),
                (_, words) => Ending::fail(words),
            }),
        }
    }

    /// Our task is a retry. If the upstream's has ended badly, following it would only fail again.
    async fn take_over(&mut self, client: &Client) -> Result<(), AgentError> {
        self.link.retried_by = Some(self.turn.task_id.clone());
        if let Some(id) = &self.link.upstream_task_id {
            let state = match client.get_task(id).await {
                Err(error) if error.kind() == Some(ErrorKind::TaskNotFound) => TaskState::Canceled,
                found => found?.status.state,
            };
            match state {
                TaskState::Failed if client.takes_credentials() => {
                    let retry = client.retry(id).await?.id;
                    self.turn.delegate(retry.clone())?;
                    self.link.upstream_task_id = Some(retry);
                    // So that this task's own retry goes on from there, however this one ends.
                    return self.turn.save(&self.link).await;
                }
                TaskState::Failed | TaskState::Canceled if self.turn.reason == Reason::Start => {}
                _ => return Ok(()),
            }
        }
        (self.link.upstream_task_id, self.may_have_sent) = (None, false);
        Ok(())
    }

    async fn start(&mut self, client: &Client) -> Result<Outcome, AgentError> {
        let draft = translate::draft(&self.upstream.name, &self.turn, client).await?;
        match self.send(client, client.send(draft)).await {
            // An agent may insist on choosing context ids itself. A refusal is safe to follow up.
            Err(error)
                if self.link.upstream_task_id.is_none()
                    && kind_of(&error) == Some(ErrorKind::InvalidParams) =>
            {
                let draft = translate::draft(&self.upstream.name, &self.turn, client).await?;
                self.send(client, client.send(draft.in_context(""))).await
            }
            outcome => outcome,
        }
    }

    async fn answer(&mut self, client: &Client, pause: Paused) -> Result<Outcome, AgentError> {
        self.answering = Some(pause.task().clone());
        let run = match &self.turn.credential {
            Some(credential) => pause.authorize(&credential.0),
            None => pause.answer(translate::draft(&self.upstream.name, &self.turn, client).await?),
        };
        self.send(client, run).await
    }

    async fn send(&mut self, client: &Client, run: Run) -> Result<Outcome, AgentError> {
        if self.may_have_sent {
            return self.follow(run.maybe_sent()).await;
        }
        // A first message can simply be sent again, to an upstream that knows it for the same.
        if self.has_task() && (self.answering.is_some() || !client.dedups()) {
            self.turn.save(&self.link).await?;
        }
        self.follow(run).await
    }

    async fn follow(&mut self, mut run: Run) -> Result<Outcome, AgentError> {
        let mut told = false;
        loop {
            // With no id there is nothing to cancel by, so a stopped turn waits for the first event.
            let progress = tokio::select! {
                progress = run.next() => progress?,
                _ = self.turn.stopped(), if self.link.upstream_task_id.is_some() => return Err(Stopped.into()),
            };
            match progress {
                None => return Ok(run.await?),
                Some(Progress::Reconnecting(error)) => {
                    self.report_outage(&error, &mut told).await?
                }
                Some(Progress::Reconnected) if std::mem::take(&mut told) => {
                    self.turn.status("The upstream agent is back.").await?;
                }
                Some(Progress::Reconnected) => {}
                Some(Progress::Event(event)) => {
                    self.answering = None;
                    if let (None, Some(task)) = (&self.link.upstream_task_id, run.task()) {
                        self.link.upstream_task_id = Some(task.id.clone());
                        self.turn.delegate(task.id.clone())?;
                        // Commits keep their order, so what follows need not wait for this one.
                        let link = Act::Checkpoint(Json::new(&self.link)?.into());
                        self.turn.act(link, None).await?;
                    }
                    self.mirror.apply(&self.turn, event.update).await?;
                }
            }
        }
    }

    /// Pauses our task as the upstream's is, with a remark of ours before its question.
    fn pause(&mut self, theirs: &Task, remark: Option<&str>) -> Result<Ending, AgentError> {
        self.link.paused_at = theirs.status.timestamp;
        self.link.question_id = theirs.status.message.as_ref().map(|it| it.message_id.clone());
        let question: Vec<Part> = remark.map(Part::text).into_iter().chain(said(theirs)).collect();
        let ending = match theirs.status.state {
            TaskState::AuthRequired => Ending::need_auth(question),
            _ => Ending::ask(question),
        };
        Ok(ending.checkpoint(&self.link)?)
    }

    /// What our client is told about `error`. The upstream's address and faults go to the log.
    fn ending_for(&mut self, error: AgentError) -> Result<Ending, AgentError> {
        let error = *error.downcast::<Error>()?;
        tracing::warn!(task = self.turn.task_id, "upstream: {error}");
        let is_bad_message = matches!(
            error.kind(),
            Some(ErrorKind::InvalidParams | ErrorKind::ContentTypeNotSupported)
        );
        let is_unconfirmed = matches!(error, Error::Unconfirmed { .. });
        Ok(match self.answering.take() {
            _ if is_out_of_reach(&error) => Ending::retry("The upstream agent is out of reach."),
            _ if error.kind() == Some(ErrorKind::TaskNotFound) => Ending::fail(
                "The upstream agent has forgotten this task, most likely in a restart.",
            ),
            Some(theirs) if is_bad_message => {
                return self.pause(
                    &theirs,
                    Some(&format!("The upstream agent refused that answer: {error}")),
                );
            }
            Some(theirs) if is_unconfirmed => {
                return self.pause(
                    &theirs,
                    Some("The upstream agent shows no sign of that answer, and still asks:"),
                );
            }
            _ if is_bad_message => {
                Ending::reject(format!("The upstream agent refused the message: {error}"))
            }
            _ if is_unconfirmed => Ending::fail(
                "The connection to the upstream agent broke, and it shows no task for the message. The message was not sent twice.",
            ),
            _ => Ending::fail("The upstream agent gave an error. The server's log has the cause."),
        })
    }
}

const NO_CREDENTIALS: &str =
    "The upstream agent takes no credential through this server. Do as it asks, and then reply.";

fn said(task: &Task) -> Vec<Part> {
    let message = task.status.message.as_ref();
    message.map(|it| it.parts.clone()).unwrap_or_default()
}

fn kind_of(error: &AgentError) -> Option<ErrorKind> {
    error.downcast_ref::<Error>()?.kind()
}
