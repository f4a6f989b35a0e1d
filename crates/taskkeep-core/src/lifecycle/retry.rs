//! A failed task is run again, as a new task that goes on where its last checkpoint was.
//!
//! The new task's log repeats what the client and the agent said, and has the artifacts as of that
//! checkpoint. Its first turn is the one that failed, with the same steps, inbox and idempotency key.

use std::collections::BTreeMap;

use super::{
    Birth, Chunk, Decision, Effect, EntryKind, Event, Letter, Phase, Place, Policy, Reason, Record,
    RequestOptions, Rewind, Roster, Saved,
    family::Spawned,
    record::{Progress, Ties, Transition},
    variable,
};
use crate::{
    Error, ErrorKind, Metadata, Timestamp,
    blob::Stored,
    model::{Message, TaskState},
};

/// Gathers what a retry takes over. Feed it the failed task's whole log, and settle each child.
#[derive(Debug, Clone)]
pub struct Retry {
    failed: Record,
    /// False for a task that failed under format 1, which kept nothing of its turns.
    goes_on: bool,
    variables: Vec<Effect>,
    rewind: Rewind,
    request: Message,
    /// The questions, and all that the client said after its request.
    said: Vec<Event>,
    metadata: Metadata,
    /// The children that have yet to be settled.
    former: Roster,
    roster: Roster,
    births: Vec<Birth>,
    /// What a child that starts again is sent with.
    trace: RequestOptions,
}

impl Record {
    /// Refuses a task that cannot be retried.
    pub fn check_retry(&self) -> Result<(), Error> {
        let problem = match self.state {
            TaskState::Failed => return Ok(()),
            state if state.is_terminal() => format!("The task is {state}"),
            state => format!("The task is still {state}"),
        };
        let problem = format!("{problem}, and only a failed task can be retried.");
        Err(Error::new(ErrorKind::UnsupportedOperation, problem))
    }

    /// The failed task that this one is a retry of.
    pub fn retry_of(&self) -> Option<&str> {
        self.progress.ties.retry_of.as_deref()
    }

    /// The id of the first task in a run of retries. The ids of children derive from it.
    pub fn origin(&self) -> &str {
        self.progress.ties.origin.as_deref().unwrap_or(&self.id)
    }

    /// Whether it joined its context's line.
    pub fn is_in_line(&self) -> bool {
        self.progress.ties.is_in_line
    }
}

impl Retry {
    /// `failed` must have passed [`Record::check_retry`], and `variables` are its own.
    pub fn new(failed: Record, variables: BTreeMap<String, Vec<u8>>) -> serde_json::Result<Self> {
        let saved = Saved::decode(&variables)?;
        let mut kept = Vec::new();
        for (name, bytes) in variables {
            // Output is read and written again, since it may refer to blobs.
            if name.starts_with(variable::STEP_OUTPUT) {
                kept.push(variable::store(name, &Stored::decode::<Vec<Chunk>>(&bytes)?));
            } else if variable::outlives_a_failure(&name) {
                kept.push(Effect::Store(name, bytes.into()));
            }
        }
        let RequestOptions { traceparent, tracestate, .. } = saved.options.clone();
        Ok(Self {
            goes_on: failed.progress.cause.is_some(),
            rewind: saved.rewind_to_checkpoint(&failed),
            failed,
            variables: kept,
            request: Message::default(),
            said: Vec::new(),
            metadata: Metadata::new(),
            trace: RequestOptions { traceparent, tracestate, ..RequestOptions::default() },
            former: saved.roster,
            roster: Roster::default(),
            births: Vec::new(),
        })
    }

    /// Takes the next event of the failed task's log.
    pub fn read(&mut self, seq: u64, mut event: Event) {
        match &mut event {
            Event::Submitted { message, .. } => self.request = std::mem::take(message),
            _ if !self.goes_on => {}
            Event::Chunk(_) => self.rewind.apply(seq, event),
            Event::Resumed { .. } => self.said.push(event),
            Event::Status { state, task_metadata, .. } => {
                self.metadata.append(task_metadata);
                if state.is_paused() {
                    self.said.push(event);
                }
            }
        }
    }

    /// The ids of the children that have yet to be settled.
    pub fn children(&self) -> Vec<String> {
        self.former.0.keys().cloned().collect()
    }

    /// Whether a child's work was cut short, and not because its parent asked for that.
    pub fn starts_again(&self, child: &Record) -> bool {
        let was_cut_short = child.state == TaskState::Canceled || !child.state.is_terminal();
        was_cut_short && self.former.0.get(&child.id).is_some_and(|known| !known.is_canceled)
    }

    /// Takes over the child `id` as `now`, which is its record or that of a retry of it. One that has
    /// been purged keeps the state that it was last known in.
    pub fn keep_child(&mut self, id: &str, now: Option<&Record>) {
        let Some(child) = self.former.0.remove(id) else { return };
        let state = now.map(|now| now.state).filter(|state| state.is_terminal());
        let ended = Some(state.or(child.ended).unwrap_or(TaskState::Canceled));
        self.settle(id, now.map_or(id, |now| &now.id), Spawned { ended, ..child });
    }

    /// Has `birth` take the place of the child `id`.
    pub fn restart_child(&mut self, id: &str, birth: Birth) {
        let Some(Spawned { number, key, agent, formerly, .. }) = self.former.0.remove(id) else {
            return;
        };
        let child = Spawned { number, key, agent, formerly, ..Spawned::default() };
        self.settle(id, &birth.message.task_id, child);
        self.births.push(birth);
    }

    fn settle(&mut self, was: &str, id: &str, mut child: Spawned) {
        child.formerly.extend((was != id).then(|| was.into()));
        self.roster.0.insert(id.into(), child);
    }

    /// The new task. `inbox` is all that was posted to the failed one.
    pub fn finish(
        self,
        id: String,
        operator: Option<&str>,
        inbox: Vec<Message>,
        place: Option<Place>,
        policy: &Policy,
        now: Timestamp,
    ) -> (Record, Decision) {
        let Self { failed, goes_on, variables, rewind, mut request, mut said, .. } = self;
        let Self { metadata, roster, births, trace, .. } = self;
        request.task_id = id;
        if failed.retry_of().is_some() {
            request.reference_task_ids.pop();
        }
        request.reference_task_ids.push(failed.id.clone());
        let (mut record, mut decision) =
            Record::submit(failed.scope.clone(), request, &Default::default(), now);
        *record.progress = inherit(&failed, goes_on, &roster);
        let question = take_question(&mut said, &mut record.progress);
        let (chunks, sizes) = rewind.into_contents();

        let mut task = Transition { record: &mut record, decision: &mut decision, now };
        operator.iter().for_each(|name| task.note_operator(name, 1));
        let is_new = task.turn().index == 0 && question.is_none() && said.is_empty();
        if !(is_new && chunks.is_empty() && metadata.is_empty()) {
            let (state, at) = (TaskState::Working, task.set_state(TaskState::Working));
            let (task_metadata, metadata) = (metadata, Metadata::new());
            task.event(Event::Status { at, state, message: None, metadata, task_metadata });
        }
        said.into_iter().for_each(|event| task.repeat(event));
        chunks.into_iter().for_each(|chunk| task.event(Event::Chunk(chunk)));
        task.turn().baseline = task.record.seq;
        task.decision.effects.extend(variables);
        if !sizes.is_empty() {
            task.effect(variable::store(variable::ARTIFACT_SIZES, &sizes));
        }
        for message in inbox {
            let message = Message { task_id: task.record.id.clone(), ..message };
            task.effect(Effect::Post(message.into()));
        }
        task.take_children(failed.id.clone(), roster, births, &trace);
        if let Some(place) = place {
            task.join_line(place);
        }
        if let Some(question) = question {
            task.ask_again(question, policy);
        }
        (record, decision)
    }
}

/// What the new task's record keeps of the failed one's. Its attempts are counted anew.
fn inherit(failed: &Record, goes_on: bool, roster: &Roster) -> Progress {
    let was = if goes_on { Progress::clone(&failed.progress) } else { Progress::new(Phase::Ready) };
    let key = if goes_on { failed.idempotency_key() } else { format!("{}-t1", failed.id) };
    let mut turn = was.turn.clone().taken_over(key);
    let ties = Ties {
        inbox_logged: was.ties.inbox_logged,
        wants_typed_answer: was.ties.wants_typed_answer,
        depth: was.ties.depth,
        children: was.ties.children,
        inherited: roster.0.values().filter(|child| child.ended.is_some()).count() as u32,
        remote: was.ties.remote.clone(),
        retry_of: Some(failed.id.clone()),
        origin: Some(failed.origin().into()),
        ..Ties::default()
    };
    // What the failed attempt had received, this one receives again.
    let taken = if turn.is_inherited { std::mem::take(&mut turn.receiving.taken) } else { 0 };
    let (phase, inbox_read, usage) = (Phase::Ready, was.inbox_read - taken, Vec::new());
    Progress { phase, turn, ties, inbox_read, usage, entries: 0, cause: None, ..was }
}

/// The pause that the new task starts in: the one that timed out, or the one whose credential is gone.
fn take_question(said: &mut Vec<Event>, progress: &mut Progress) -> Option<Event> {
    let is_question = |event: &Event| matches!(event, Event::Status { .. });
    if progress.turn.reason == Reason::Authorized && progress.turn.is_inherited {
        said.pop_if(|last| matches!(last, Event::Resumed { message: None, .. }));
        if !said.last().is_some_and(is_question) {
            return said.iter().rfind(|event| is_question(event)).cloned();
        }
    }
    said.pop_if(|last| is_question(last))
}

impl Transition<'_> {
    /// Adds an event of the failed task to this one's log.
    fn repeat(&mut self, mut event: Event) {
        let now = self.set_state(event.state().unwrap_or(self.record.state));
        if let Event::Resumed { at, message } | Event::Status { at, message, .. } = &mut event {
            *at = now;
            message.iter_mut().for_each(|message| message.task_id.clone_from(&self.record.id));
        }
        self.event(event);
    }

    fn take_children(
        &mut self,
        of: String,
        roster: Roster,
        births: Vec<Birth>,
        options: &RequestOptions,
    ) {
        let mut children = Vec::new();
        for (id, child) in roster.0 {
            self.effect(child.to_store(&id));
            children.extend(child.ended.map(|_| id));
        }
        self.entry(EntryKind::Retried { of, children });
        // The join that led to this turn has those to wait for again.
        if !births.is_empty() && self.turn().reason == Reason::Children && self.turn().is_inherited
        {
            let until = self.turn().join_for.map(|span| self.now.after(span));
            self.set_phase(Phase::Joining { until });
            self.entry(EntryKind::Joining);
        }
        let depth = self.record.progress.ties.depth + 1;
        for birth in births {
            let birth = Birth { depth, options: options.clone(), ..birth };
            self.send(birth.message.task_id.clone(), Letter::Spawn(birth));
        }
    }

    fn ask_again(&mut self, mut question: Event, policy: &Policy) {
        if let Event::Status { message: Some(message), .. } = &mut question {
            message.message_id = self.record.message_id(self.record.seq + 1);
        }
        self.record.progress.ties.is_behind = self.record.phase() == Phase::Behind;
        self.repeat(question);
        self.set_phase(policy.pause(self.now));
    }
}
