//! Follows one message or task through broken connections, until its state says to stop.

use std::{mem, time::Duration};

use futures_util::future::BoxFuture;
use taskkeep_core::{
    Count, Secret,
    model::{
        Fold, ListTasksRequest, Message, SendMessageRequest, SendMessageResponse, StreamResponse,
        Task, TaskStatus,
    },
};
use tokio::time::Instant;

use crate::{Client, Error, Event, Events, Outcome, retry::Retry};

/// A stream that carries nothing for this long, not even a keep-alive, is opened again.
const SILENCE: Duration = Duration::from_secs(30);
/// How long a server may go on showing a pause whose answer it has taken.
const STALE_PAUSE: Duration = Duration::from_secs(30);
/// How often a server may turn one message away. Each try may run the agent.
const MAX_REFUSALS: u32 = 10;
/// How often to look for the task of a message, which the server may be about to make.
const MAX_MISSES: u32 = 6;

/// What [`Run::next`] reports.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every one is an event")]
pub enum Progress {
    /// The task changed. An update that is a whole task replaces all that came before.
    Event(Event),
    /// The server is out of reach, and the run will try again.
    Reconnecting(Error),
    /// The server is back.
    Reconnected,
}

/// A message or task that is being followed. Await it for the [`Outcome`], or first call
/// [`Run::next`] for each event. Nothing is sent before that, and dropping it cancels nothing.
#[must_use = "nothing is sent until a run is awaited"]
pub struct Run {
    client: Client,
    request: SendMessageRequest,
    step: Step,
    retry: Retry,
    refusals: u32,
    misses: u32,
    /// Holds only the id until `has_task`.
    fold: Fold,
    has_task: bool,
    last_event_id: Option<String>,
    /// Whether the fold may have a gap or a repeat, so that the task is to be read at the end.
    unsure: bool,
    /// The pause that is being answered, until the task is seen to leave it.
    answered: Option<TaskStatus>,
    stale_since: Option<Instant>,
    held: Option<Event>,
    reply: Option<Message>,
}

enum Step {
    Send,
    /// Looks for the task of a message that may have arrived.
    Find,
    Authorize {
        credential: Secret,
        tried: bool,
    },
    Read {
        events: Events,
        sent: bool,
    },
    Subscribe,
    Poll,
    Done,
    Failed(Error),
}

impl Run {
    fn new(client: Client, step: Step) -> Self {
        Self {
            retry: Retry::new(client.agent.patience, client.agent.poll_interval),
            client,
            request: SendMessageRequest::default(),
            step,
            refusals: 0,
            misses: 0,
            fold: Fold::default(),
            has_task: false,
            last_event_id: None,
            unsure: false,
            answered: None,
            stale_since: None,
            held: None,
            reply: None,
        }
    }

    pub(crate) fn send(client: Client, request: SendMessageRequest) -> Self {
        Self {
            request,
            ..Self::new(client, Step::Send)
        }
    }

    pub(crate) fn watch(client: Client, id: &str) -> Self {
        let mut run = Self::new(client, Step::Poll);
        run.step = run.follow();
        run.fold = Fold::new(Task {
            id: id.into(),
            ..Task::default()
        });
        run
    }

    pub(crate) fn authorize(client: Client, credential: Secret) -> Self {
        let tried = false;
        Self::new(client, Step::Authorize { credential, tried })
    }

    /// Starts from a paused task, since some servers stream an answer's updates with no task first.
    pub(crate) fn leaving(mut self, paused: Task) -> Self {
        self.answered = Some(paused.status.clone());
        self.fold = Fold::new(paused);
        self.has_task = true;
        self
    }

    /// The request, if this run sends a message. Keep it before the run starts, and
    /// [`Client::recover`] can pick up from it.
    pub fn request(&self) -> Option<&SendMessageRequest> {
        self.request.message.as_ref().map(|_| &self.request)
    }

    /// The task so far, once there is one.
    pub fn task(&self) -> Option<&Task> {
        self.has_task.then(|| self.fold.task())
    }

    /// Asks the server to reply as soon as it has the message, for a caller that will drop the run
    /// at the first event.
    pub fn return_immediately(mut self) -> Self {
        self.request.configuration.return_immediately = true;
        self
    }

    /// Says that a message with this id may have been sent already, as [`Client::recover`] does.
    pub fn maybe_sent(mut self) -> Self {
        if matches!(self.step, Step::Send) {
            self.step = self.after_doubtful_send();
        }
        self
    }

    /// The next thing that happens, or `None` once the outcome is known.
    ///
    /// If this future is dropped before it ends, drop the run too.
    pub async fn next(&mut self) -> Result<Option<Progress>, Error> {
        loop {
            if let Some(event) = self.held.take() {
                return Ok(Some(Progress::Event(event)));
            }
            match &self.step {
                Step::Done => return Ok(None),
                Step::Failed(error) => return Err(error.clone()),
                _ => self.retry.wait().await,
            }
            match self.advance().await {
                Ok(None) => {}
                Ok(Some(event)) => {
                    self.held = self.absorb(event);
                    if self.retry.reached() {
                        return Ok(Some(Progress::Reconnected));
                    }
                }
                Err(error) if self.refusals < MAX_REFUSALS && self.retry.allows(&error) => {
                    return Ok(Some(Progress::Reconnecting(error)));
                }
                Err(error) => self.step = Step::Failed(error),
            }
        }
    }

    /// Takes one step, and leaves the next in `self.step`, after an error too.
    async fn advance(&mut self) -> Result<Option<Event>, Error> {
        match mem::replace(&mut self.step, Step::Poll) {
            Step::Send => {
                let sent = self.deliver().await;
                sent.inspect_err(|error| self.send_failed(error))
            }
            Step::Find => self.find().await,
            Step::Authorize { credential, tried } => self.give(credential, tried).await,
            Step::Read { events, sent } => self.read(events, sent).await,
            Step::Subscribe => self.subscribe().await,
            Step::Poll => {
                let task = self.client.get_task(&self.fold.task().id).await?;
                self.retry.later();
                Ok(Some(self.whole(task)))
            }
            end @ (Step::Done | Step::Failed(_)) => {
                self.step = end;
                Ok(None)
            }
        }
    }

    async fn deliver(&mut self) -> Result<Option<Event>, Error> {
        let mut request = self.request.clone();
        if self.client.streams() && !request.configuration.return_immediately {
            let events = self.client.stream_message(&request).await?;
            self.step = Step::Read { events, sent: true };
            return Ok(None);
        }
        // A new task's id is wanted at once. An answer has it already, and can wait for the result.
        request.configuration.return_immediately |= !self.has_task;
        Ok(Some(match self.client.send_message(&request).await? {
            SendMessageResponse::Task(task) => {
                if !request.configuration.return_immediately {
                    self.answered = None;
                }
                self.whole(task)
            }
            SendMessageResponse::Message(message) => self.replied(message),
        }))
    }

    fn send_failed(&mut self, error: &Error) {
        self.refusals += u32::from(error.kind().is_some());
        self.step = match error {
            Error::Unreachable { .. } => Step::Send,
            // Past a limit is a plain no: there is no task to look for.
            Error::Refused { kind, .. }
                if *kind == taskkeep_core::ErrorKind::ResourceExhausted
                    && !self.client.dedups() =>
            {
                self.refusals = MAX_REFUSALS;
                Step::Send
            }
            _ => self.after_doubtful_send(),
        };
    }

    fn after_doubtful_send(&self) -> Step {
        if self.client.dedups() {
            Step::Send
        } else {
            Step::Find
        }
    }

    async fn find(&mut self) -> Result<Option<Event>, Error> {
        self.step = Step::Find;
        let sent = self.request.message.clone().unwrap_or_default();
        let latest = if sent.task_id.is_empty() {
            let filter = ListTasksRequest {
                context_id: sent.context_id,
                page_size: Some(Count(100)),
                ..ListTasksRequest::default()
            };
            match self.client.list_tasks(&filter).await {
                Err(error) if error.is_transient() => return Err(error),
                listed => listed.unwrap_or_default().tasks,
            }
        } else {
            vec![self.client.get_task(&sent.task_id).await?]
        };
        let message_id = sent.message_id;
        let holds_it = |task: &&Task| task.history.iter().any(|it| it.message_id == message_id);
        let Some(found) = latest.iter().find(holds_it) else {
            self.misses += 1;
            if self.misses == MAX_MISSES {
                return Err(Error::Unconfirmed { message_id });
            }
            self.retry.later();
            return Ok(None);
        };
        let task = self.client.get_task(&found.id).await?;
        Ok(Some(self.whole(task)))
    }

    async fn give(&mut self, credential: Secret, tried: bool) -> Result<Option<Event>, Error> {
        self.step = Step::Authorize {
            credential: credential.clone(),
            tried: true,
        };
        let id = self.fold.task().id.clone();
        if tried {
            // The first try may have counted, and a later pause is not owed this credential.
            let task = self.client.get_task(&id).await?;
            if !self.is_answered(&task.status) {
                return Ok(Some(self.whole(task)));
            }
        }
        let task = self.client.authorize(&id, &credential.0).await?;
        Ok(Some(self.whole(task)))
    }

    async fn subscribe(&mut self) -> Result<Option<Event>, Error> {
        let (id, after) = (&self.fold.task().id, self.last_event_id.as_deref());
        match self.client.subscribe(id, after).await {
            Ok(events) => {
                self.unsure |= !self.client.replays();
                let sent = false;
                self.step = Step::Read { events, sent };
            }
            Err(error) if error.is_transient() => {
                self.step = self.after_broken_stream();
                return Err(error);
            }
            // The task has ended, or the server will not stream it. A read tells which.
            Err(_) => self.step = Step::Poll,
        }
        Ok(None)
    }

    /// Reads one event. `sent` is whether it is the first, and so confirms a message.
    async fn read(&mut self, mut events: Events, sent: bool) -> Result<Option<Event>, Error> {
        let next = if sent && !self.client.dedups() {
            events.next().await
        } else {
            events.next_within(SILENCE).await
        };
        match next {
            Ok(Some(Event {
                update: StreamResponse::Message(message),
                ..
            })) if sent => Ok(Some(self.replied(message))),
            Ok(Some(event)) => {
                let sent = false;
                self.step = Step::Read { events, sent };
                Ok(Some(event))
            }
            ended if sent => {
                let url = &self.client.agent.interface.url;
                let empty = || Error::interrupted(url, "the stream ended with no event");
                let error = ended.err().unwrap_or_else(empty);
                self.send_failed(&error);
                Err(error)
            }
            Ok(None) => {
                self.step = self.after_broken_stream();
                self.retry.later();
                Ok(None)
            }
            Err(error) if error.is_transient() => {
                self.step = self.after_broken_stream();
                Err(error)
            }
            // An error in a stream is not the task's state, so ask for that.
            Err(_) => Ok(None),
        }
    }

    fn after_broken_stream(&self) -> Step {
        match self.last_event_id {
            Some(_) => Step::Subscribe,
            None => Step::Poll,
        }
    }

    fn follow(&self) -> Step {
        if self.client.streams() {
            Step::Subscribe
        } else {
            Step::Poll
        }
    }

    /// A task that came as the result of a call, and not in a stream.
    fn whole(&mut self, task: Task) -> Event {
        self.unsure = false;
        self.last_event_id = None;
        self.step = self.follow();
        StreamResponse::Task(task).into()
    }

    fn replied(&mut self, message: Message) -> Event {
        self.reply = Some(message.clone());
        self.step = Step::Done;
        StreamResponse::Message(message).into()
    }

    /// Applies an event, and returns it unless it says nothing new.
    fn absorb(&mut self, event: Event) -> Option<Event> {
        if self.client.replays() && event.id.is_some() {
            self.last_event_id.clone_from(&event.id);
        }
        let known = self.fold.task();
        let (mut news, mut stale) = (true, false);
        match &event.update {
            StreamResponse::Message(_) => return Some(event),
            StreamResponse::Task(task) => {
                stale = self.is_answered(&task.status);
                let same = task.status == known.status && task.artifacts == known.artifacts;
                // The first word on an answer is news even so: it confirms the answer.
                news = !self.has_task || !same || (stale && self.stale_since.is_none());
            }
            StreamResponse::StatusUpdate(it) => self.adopt(&it.task_id, &it.context_id),
            StreamResponse::ArtifactUpdate(it) => self.adopt(&it.task_id, &it.context_id),
        }
        self.has_task = true;
        self.fold.update(event.update.clone());
        if news {
            self.retry.progressed();
        }
        if stale && self.stale_since.get_or_insert_with(Instant::now).elapsed() < STALE_PAUSE {
            if matches!(self.step, Step::Subscribe) {
                self.step = Step::Poll;
            }
        } else if let Some(state) = event.update.state() {
            self.answered = None;
            if state.is_settled() {
                self.step = if self.unsure { Step::Poll } else { Step::Done };
            }
        }
        news.then_some(event)
    }

    /// Takes the ids from an update that came with no task before it.
    fn adopt(&mut self, id: &str, context_id: &str) {
        if !self.has_task {
            self.unsure = true;
            self.fold = Fold::new(Task {
                id: id.into(),
                context_id: context_id.into(),
                ..Task::default()
            });
        }
    }

    /// Whether `status` is still the pause that this run answers. A server may have moved the
    /// question into the history by now.
    fn is_answered(&self, status: &TaskStatus) -> bool {
        self.answered.as_ref().is_some_and(|pause| {
            let same_question = status.message.is_none() || status.message == pause.message;
            status.state == pause.state && status.timestamp == pause.timestamp && same_question
        })
    }
}

impl IntoFuture for Run {
    type Output = Result<Outcome, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        Box::pin(async move {
            while self.next().await?.is_some() {}
            match self.reply {
                Some(message) => Ok(Outcome::Message(message)),
                None => Ok(Outcome::of(&self.client, self.fold.into_task())
                    .expect("a run is done only once its task has settled")),
            }
        })
    }
}
