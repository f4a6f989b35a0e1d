//! An agent's view of one turn.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{Arc, OnceLock},
};

use parking_lot::{Mutex, MutexGuard};
use serde::{Serialize, de::DeserializeOwned};
use taskkeep_core::{
    Error, ErrorKind, Json, Metadata,
    blob::{extract, has_large_part},
    lifecycle::{self, Act, MAX_ACT_BYTES, Mailbox, Scope, StopReason, Usage},
    model::{Artifact, Part, Task},
};
use taskkeep_store::{COPIES, ContextId, LogQuery, Upload, offload::sized};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::Instant,
};

use super::{
    AgentError, Chunk, Ending, IntoParts, SharedProcess, TurnInput,
    memory::Unsaved,
    step::{self, Tries},
    window::{Place, Window},
};
use crate::{
    node::{Node, SMALL, Share, read_patiently},
    read::{Contents, Context, load, read_context},
};

/// Told once an act is on disk, or why it was refused.
pub(crate) type OnDisk = oneshot::Sender<Result<(), Error>>;

/// An act on its way to the turn's runner.
pub(crate) struct Queued {
    pub(crate) act: Act,
    /// The room that it takes until [`Turn::stored`] gives that back.
    pub(crate) room: u32,
    pub(crate) on_disk: Option<OnDisk>,
}

/// The turn is over, and what it sends is dropped. Pass this up with `?`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the turn was stopped")]
pub struct Stopped;

/// One turn of one task. Its [input](TurnInput) is read as fields, like `turn.message`.
///
/// Output is queued in order, and a call waits only if much is not yet on disk.
pub struct Turn(
    Arc<Shared>,
    /// The steps that it was cloned inside, for a task that one of them spawns.
    step::Scope,
);

impl Clone for Turn {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.scope())
    }
}

struct Shared {
    input: TurnInput,
    node: Arc<Node>,
    scope: Scope,
    acts: mpsc::UnboundedSender<Queued>,
    /// Keeps the large content of the turn's acts until their commits refer to it.
    upload: Upload,
    window: Window,
    stop_reason: OnceLock<StopReason>,
    stopping: Notify,
    /// When it got into a shared process, and which.
    process: OnceLock<(Instant, Arc<dyn SharedProcess>)>,
    tries: Mutex<Tries>,
    unsaved: Unsaved,
    mailbox: Mutex<Mailbox>,
    receiving: tokio::sync::Mutex<()>,
    /// How often this attempt has spawned each request that came with no key.
    spawns: Mutex<BTreeMap<String, u32>>,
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
        self.act(Act::Progress(note.into_parts(), Metadata::new()), None).await
    }

    /// Streams text, by appending it to the artifact `output`. A whole task has it as one part.
    pub async fn write(&self, text: impl Into<String>) -> Result<(), Stopped> {
        self.output(lifecycle::Chunk::token(text)).await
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
        self.output(chunk.into()).await
    }

    pub(crate) async fn output(&self, chunk: lifecycle::Chunk) -> Result<(), Stopped> {
        let scope = self.scope();
        if scope.is_leftover() {
            return Ok(());
        }
        self.act(Act::Write { chunk, within: scope.names() }, None).await
    }

    /// Saves a point to resume from, and returns once it is on disk. After a crash the artifacts
    /// go back to what they were here. It waits for any step that has written to end, and is
    /// refused inside one.
    pub async fn save(&self, state: &(impl Serialize + Sync)) -> Result<(), AgentError> {
        let is_refusal = |error: &AgentError| {
            error
                .downcast_ref()
                .is_some_and(|Error { kind, .. }| *kind == ErrorKind::UnsupportedOperation)
        };
        loop {
            match self.store(Act::Checkpoint(Json::new(state)?.into())).await {
                Err(error)
                    if is_refusal(&error) && self.scope().innermost_unfinished().is_none() =>
                {
                    self.steps_end().await
                }
                saved => return saved,
            }
        }
    }

    /// Adds to the task's usage. Call it inside the step that made the call, so that a retry which
    /// skips the one skips the other. Outside a step, a report that an earlier attempt made counts once.
    pub async fn usage(&self, usage: Usage) -> Result<(), AgentError> {
        usage.check()?;
        Ok(self.act(Act::Report { usage, within: self.scope().names() }, None).await?)
    }

    /// A task of the same owner, such as one in the message's `reference_task_ids`.
    pub async fn read_task(&self, id: &str) -> Result<Option<Task>, Error> {
        let read = || async { self.contents().resolve(self.load_task(id).await?).await };
        Ok(self.within_budget(read).await?.0)
    }

    /// Everything that has been said and done in this context.
    pub async fn read_context(&self) -> Result<Context, Error> {
        self.read_some_of_context(None).await
    }

    /// Like [`Self::read_context`], but only the `last` tasks and exchanges, this task included.
    pub async fn read_latest(&self, last: u32) -> Result<Context, Error> {
        self.read_some_of_context(Some(last)).await
    }

    async fn read_some_of_context(&self, last: Option<u32>) -> Result<Context, Error> {
        let read = || async { self.contents().resolve(self.load_context(last).await?).await };
        Ok(self.within_budget(read).await?.0)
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
    ) -> (Self, mpsc::UnboundedReceiver<Queued>) {
        let (acts, received) = mpsc::unbounded_channel();
        let shared = Shared {
            mailbox: Mutex::new(input.mailbox.clone()),
            input,
            upload: Upload::new(node.store.clone()),
            node,
            scope,
            acts,
            window: Window::new(),
            stop_reason: OnceLock::new(),
            stopping: Notify::new(),
            process: OnceLock::new(),
            tries: Mutex::default(),
            unsaved: Unsaved::default(),
            receiving: tokio::sync::Mutex::default(),
            spawns: Mutex::default(),
        };
        (Self(Arc::new(shared), step::Scope::default()), received)
    }

    pub(crate) fn contents(&self) -> Contents {
        Contents::patient(self.0.node.clone())
    }

    /// Does `read` once the memory budget has room for it.
    pub(crate) async fn within_budget<T, F>(
        &self,
        read: impl FnMut() -> F,
    ) -> Result<(T, Share), Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        read_patiently(&self.0.node.budget.transfers, &self.owner, read).await
    }

    /// [`Self::read_task`], with the large content left in the store.
    pub(crate) async fn load_task(&self, id: &str) -> Result<Option<Task>, Error> {
        let (node, query) =
            (&self.0.node, LogQuery { owner: Some(self.owner.clone()), ..LogQuery::whole() });
        let folded = node.persist(|| load(node, self.present_id(id), query.clone())).await?;
        Ok(folded.map(|folded| folded.fold.into_task()))
    }

    /// [`Self::read_context`], with the large content left in the store.
    pub(crate) async fn load_context(&self, last: Option<u32>) -> Result<Context, Error> {
        read_context(&self.0.node, &self.0.scope, &self.message, last).await
    }

    /// Queues an act, once there is room for it.
    pub(crate) async fn act(
        &self,
        mut act: Act,
        mut on_disk: Option<OnDisk>,
    ) -> Result<(), Stopped> {
        // These lead to no commit, which is what gives room back.
        if matches!(
            act,
            Act::Annotate(_) | Act::StartStep { .. } | Act::FailStep(..) | Act::Report { .. }
        ) {
            return self.act_at_once(act);
        }
        if matches!(act, Act::Checkpoint(_)) && !self.0.unsaved.is_empty() {
            on_disk = Some(Box::pin(self.stage_memory(on_disk)).await?);
        }
        let place = self.make_room(act.weight()).await?;
        if has_large_part(&mut act) {
            act = Box::pin(self.upload(act)).await?;
        }
        self.0.acts.send(Queued { act, room: place.keep(), on_disk }).map_err(|_| Stopped)
    }

    /// Waits for room for an ending of that weight, and keeps it for the rest of the turn.
    pub(crate) async fn make_room_to_end(&self, weight: usize) {
        if COPIES * weight > SMALL {
            let _ = self.make_room(weight).await.map(Place::keep);
        }
    }

    async fn make_room(&self, weight: usize) -> Result<Place<'_>, Stopped> {
        let Shared { window, node, .. } = &*self.0;
        tokio::select! {
            biased;
            place = window.enter(&node.budget.outputs, &self.owner, weight) => place,
            _ = self.stopped() => Err(Stopped),
        }
    }

    /// Queues an act that has no content.
    pub(super) fn act_at_once(&self, act: Act) -> Result<(), Stopped> {
        self.0.acts.send(Queued { act, room: 0, on_disk: None }).map_err(|_| Stopped)
    }

    /// Like [`Self::act_at_once`]. The result resolves once the act is on disk.
    pub(super) fn store_at_once(
        &self,
        act: Act,
    ) -> Result<oneshot::Receiver<Result<(), Error>>, Stopped> {
        let (on_disk, stored) = oneshot::channel();
        self.0.acts.send(Queued { act, room: 0, on_disk: Some(on_disk) }).map_err(|_| Stopped)?;
        Ok(stored)
    }

    /// Names the task on another server that does this one's work, and must not outlive it.
    pub(crate) fn delegate(&self, id: String) -> Result<(), Stopped> {
        self.act_at_once(Act::Delegate(id))
    }

    /// The turn's last act, once all that has to go ahead of it has.
    pub(crate) async fn finish(&self, ending: Ending) -> Result<Act, Stopped> {
        if !self.0.unsaved.is_empty() && self.stop_reason().is_none() {
            Box::pin(self.stage_memory(None)).await?;
        }
        self.upload(ending.into_act()).await
    }

    /// Queues an act, and waits until it is on disk.
    pub(super) async fn store(&self, act: Act) -> Result<(), AgentError> {
        let (on_disk, stored) = oneshot::channel();
        self.act(act, Some(on_disk)).await?;
        Ok(stored.await.map_err(|_| Stopped)??)
    }

    /// Moves an act's large parts into the store, unless the act is going to be refused for its size.
    async fn upload(&self, mut act: Act) -> Result<Act, Stopped> {
        if !has_large_part(&mut act) || act.weight() > MAX_ACT_BYTES {
            return Ok(act);
        }
        let Shared { node, upload, .. } = &*self.0;
        let uploading = async {
            let owner = self.owner.clone();
            let (blobs, act) = sized(act.weight(), move || (extract(&owner, &mut act), act)).await;
            node.persist(|| upload.put(&blobs, node.now())).await.map(|()| act).map_err(|_| Stopped)
        };
        tokio::select! {
            biased;
            _ = self.stopped() => Err(Stopped),
            uploaded = Box::pin(uploading) => uploaded,
        }
    }

    pub(crate) fn enter(&self, process: Arc<dyn SharedProcess>) {
        let _ = self.0.process.set((Instant::now(), process));
    }

    pub(crate) fn entered(&self) -> Option<&(Instant, Arc<dyn SharedProcess>)> {
        self.0.process.get()
    }

    pub(crate) fn stored(&self, room: u32) {
        self.0.window.leave(room);
    }

    /// The steps that the calling code is inside.
    pub(super) fn scope(&self) -> step::Scope {
        step::Scope::current().unwrap_or_else(|| self.1.clone())
    }

    pub(super) fn refuse_in_a_step(&self, what: &str) -> Result<(), AgentError> {
        match self.scope().innermost_unfinished() {
            Some(step) => {
                Err(format!("{what} inside the step {step:?}, which a retry would skip").into())
            }
            None => Ok(()),
        }
    }

    pub(super) fn node(&self) -> &Arc<Node> {
        &self.0.node
    }

    pub(super) fn context(&self) -> ContextId {
        ContextId { scope: self.0.scope.clone(), id: self.context_id.clone() }
    }

    pub(super) fn unsaved(&self) -> &Unsaved {
        &self.0.unsaved
    }

    pub(super) fn place_in_inbox(&self) -> MutexGuard<'_, Mailbox> {
        self.0.mailbox.lock()
    }

    pub(super) fn receiving(&self) -> &tokio::sync::Mutex<()> {
        &self.0.receiving
    }

    /// Counts one more spawn of this request, and returns how many that makes.
    pub(super) fn count_spawn(&self, request: &str) -> u32 {
        *self.0.spawns.lock().entry(request.into()).and_modify(|count| *count += 1).or_insert(1)
    }

    pub(super) fn tries(&self) -> MutexGuard<'_, Tries> {
        self.0.tries.lock()
    }

    pub(crate) fn stop(&self, reason: StopReason) {
        let _ = self.0.stop_reason.set(reason);
        self.0.window.close();
        self.0.stopping.notify_waiters();
    }
}
