//! Gives a stream's text in a form that its client puts together rightly.
//!
//! The log has tokens, and chunks that take tokens back. Many clients cannot fold those. What such
//! a client needs is read from the log at the ending, so a stream holds no text meanwhile.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use taskkeep_core::{
    Error, Json,
    lifecycle::{Chunk, Event},
    model::{Artifact, Message, StreamResponse, Task, TaskState},
};

use super::{Events, Watch, fit};
use crate::node::Tab;

/// How a client is given an agent's text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TextForm {
    /// The log's events, and nothing else.
    #[default]
    Log,
    /// Tokens as they come, in events that fit, and then the whole Task.
    Live,
    /// Written text in one piece, and no other words beside it. This is for clients that join all
    /// the text that they are sent, or that take a status's words for the answer.
    OnePiece,
}

struct Shaper {
    watch: Watch,
    form: TextForm,
    context: String,
    /// The task that the stream opens with, until it has gone out, and what holds its memory.
    opening: Option<Box<(Task, Tab)>>,
    /// `Live`: whether the client has output that no one event gave it whole.
    in_pieces: bool,
    /// `Live`: at least how large each artifact is.
    sizes: BTreeMap<String, usize>,
    /// `OnePiece`: the artifacts whose chunks have been held back.
    held: BTreeSet<String>,
    /// `OnePiece`: the artifacts that the client has seen.
    shown: BTreeSet<String>,
    /// What is to go out before the log's next event.
    ready: std::vec::IntoIter<(Option<u64>, StreamResponse)>,
}

/// `task`, which is the fold up to where `watch` is, and then every later event.
pub(crate) fn shaped(watch: Watch, task: Task, form: TextForm, tab: Tab) -> Events {
    let shaper = Shaper {
        watch,
        form,
        context: task.context_id.clone(),
        in_pieces: !task.artifacts.is_empty(),
        sizes: BTreeMap::new(),
        held: BTreeSet::new(),
        shown: BTreeSet::new(),
        opening: Some((task, tab).into()),
        ready: Vec::new().into_iter(),
    };
    // Boxed, or all of it would be moved in and out for each event.
    let events = stream::try_unfold(Box::new(shaper), async |mut shaper| {
        Ok(shaper.next().await?.map(|event| (event, shaper)))
    });
    events.boxed()
}

impl Shaper {
    async fn next(&mut self) -> Result<Option<(Option<u64>, StreamResponse)>, Error> {
        // The rare steps are boxed, so that a stream which is only waiting holds no space for them.
        if self.opening.is_some() {
            Box::pin(self.open()).await?;
        }
        loop {
            if let Some(event) = self.ready.next() {
                return Ok(Some(event));
            }
            self.ready = Vec::new().into_iter();
            let Some(event) = self.watch.next().await? else { return Ok(None) };
            match (self.form, event) {
                (TextForm::Live, Event::Chunk(chunk)) => {
                    self.count(&chunk);
                    if chunk.written == 0 || fit::is_small(chunk.artifact.weight()) {
                        return Ok(Some(self.numbered(Event::Chunk(chunk))));
                    }
                    let pieces = chunk.split_text().into_iter();
                    self.send(pieces.map(|piece| self.on_wire(Event::Chunk(piece))).collect());
                }
                (TextForm::OnePiece, Event::Chunk(chunk)) => {
                    let id = &chunk.artifact.artifact_id;
                    if self.held.contains(id) {
                        continue;
                    }
                    if chunk.written == 0 {
                        self.shown.insert(id.clone());
                        return Ok(Some(self.numbered(Event::Chunk(chunk))));
                    }
                    self.held.insert(id.clone());
                }
                (TextForm::Live, event) if self.watch.finished && self.wants_closing(&event) => {
                    Box::pin(self.close(event)).await?;
                }
                (TextForm::OnePiece, event) if event.state().is_some_and(TaskState::is_settled) => {
                    Box::pin(self.release(event)).await?;
                }
                (TextForm::OnePiece, event) => return Ok(Some(self.numbered(aside(event)))),
                (TextForm::Log | TextForm::Live, event) => return Ok(Some(self.numbered(event))),
            }
        }
    }

    async fn open(&mut self) -> Result<(), Error> {
        let Some((task, tab)) = self.opening.take().map(|opening| *opening) else { return Ok(()) };
        let events = match self.form {
            TextForm::Live => fit::opening(&self.watch.node, task).await?,
            TextForm::OnePiece => {
                self.shown.extend(task.artifacts.iter().map(|it| it.artifact_id.clone()));
                vec![StreamResponse::Task(task)]
            }
            TextForm::Log => vec![StreamResponse::Task(task)],
        };
        if events.len() > 1 {
            self.watch.share = tab.take();
        }
        self.send(events);
        Ok(())
    }

    fn count(&mut self, chunk: &Chunk) {
        self.in_pieces |= chunk.append || !chunk.last_chunk;
        let Artifact { artifact_id, parts, .. } = &chunk.artifact;
        let size = parts.iter().map(|part| part.as_text().map_or_else(|| part.weight(), str::len));
        let size = size.sum();
        match self.sizes.get_mut(artifact_id) {
            Some(known) if chunk.append => *known += size,
            _ => drop(self.sizes.insert(artifact_id.clone(), size)),
        }
    }

    /// Google's ADK takes whatever Task comes last for the answer. It would put the output in
    /// place of a question or of a failure's reason, and repeat an artifact that came whole.
    fn wants_closing(&self, ending: &Event) -> bool {
        let is_silent_pause =
            ending.state().is_some_and(TaskState::is_paused) && ending.message().is_none();
        self.in_pieces
            && (ending.state() == Some(TaskState::Completed) || is_silent_pause)
            && self.sizes.values().sum::<usize>() <= fit::MAX_EVENT_BYTES
    }

    /// The ending, and then the whole Task if that fits.
    async fn close(&mut self, ending: Event) -> Result<(), Error> {
        let task = Task { history: Vec::new(), ..self.watch.read_task().await?.into_task() };
        let mut events = vec![self.numbered(ending)];
        if fit::fits(&self.watch.node, &task).await? {
            events.push((None, StreamResponse::Task(task)));
        }
        self.ready = events.into_iter();
        Ok(())
    }

    /// The artifacts that were held back, and then the ending or the pause.
    async fn release(&mut self, mut ending: Event) -> Result<(), Error> {
        let (held, mut events) = (std::mem::take(&mut self.held), Vec::new());
        let artifacts = if held.is_empty() {
            Vec::new()
        } else {
            self.watch.read_task().await?.into_task().artifacts
        };
        for artifact in artifacts {
            let id = &artifact.artifact_id;
            if held.contains(id) && (!artifact.is_abandoned() || self.shown.contains(id)) {
                self.shown.insert(id.clone());
                let chunk = Chunk { artifact, last_chunk: true, ..Chunk::default() };
                events.push(self.on_wire(Event::Chunk(chunk)));
            }
        }
        if !events.is_empty() && ending.state() == Some(TaskState::Completed) {
            ending = aside(ending);
        }
        events.push(self.on_wire(ending));
        self.send(events);
        Ok(())
    }

    /// Queues what stands for one event of the log. Only the last has its number, so a client that
    /// resumes from that has had them all.
    fn send(&mut self, events: Vec<StreamResponse>) {
        let last = events.len();
        let number = |(position, event)| ((position == last).then_some(self.watch.seen), event);
        self.ready = (1..).zip(events).map(number).collect::<Vec<_>>().into_iter();
    }

    fn numbered(&self, event: Event) -> (Option<u64>, StreamResponse) {
        (Some(self.watch.seen), self.on_wire(event))
    }

    fn on_wire(&self, event: Event) -> StreamResponse {
        event.into_wire(self.watch.task_id(), &self.context)
    }
}

/// Moves a status's words into the event's metadata, where no client takes them for the answer.
fn aside(mut event: Event) -> Event {
    if let Event::Status { message: Some(said), metadata, .. } = &mut event {
        let note = said.text();
        said.parts.retain(|part| part.as_text().is_none());
        if !note.is_empty() {
            metadata.entry("note".into()).or_insert_with(|| Json::from(note.as_str()));
        }
    }
    if let Event::Status { message, .. } = &mut event {
        message.take_if(|said| said.parts.is_empty());
    }
    event
}

impl TextForm {
    /// Makes `task` the reply to a message, whose turn may have written text.
    pub(crate) fn shape_reply(self, task: &mut Task, has_written: bool) {
        if self == Self::OnePiece && task.status.state == TaskState::Completed {
            task.artifacts.retain(|artifact| !artifact.is_abandoned());
            // The last words are still the end of the history.
            let is_text = |said: &Message| said.parts.iter().all(|part| part.as_text().is_some());
            task.status.message.take_if(|said| has_written && is_text(said));
        }
    }
}
