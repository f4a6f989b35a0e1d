//! What a turn can do with its children. Each act takes effect once, however often the turn is retried.

use std::time::Duration;

use super::ActiveTurn;
use crate::{
    Error, ErrorKind, Timestamp,
    lifecycle::{
        Birth, EntryKind, Letter, MAX_CHILDREN, MAX_DEPTH, Phase, Reason, Reply, family::Spawned,
        record::Transition,
    },
    model::TaskState,
};

impl ActiveTurn {
    pub(super) fn spawn(&mut self, key: String, birth: Birth, now: Timestamp) -> Result<(), Error> {
        let id = birth.message.task_id.clone();
        // The agent waits for a commit, whether or not there is anything new.
        self.is_dirty = true;
        if self.roster.0.contains_key(&id) {
            return Ok(());
        }
        let (agent, ties) = (birth.agent.clone(), &mut self.record.progress.ties);
        let past = |limit: String| {
            let problem =
                format!("The agent cannot spawn {agent:?}: that would pass the limit of {limit}.");
            Err(Error::new(ErrorKind::InvalidAgentResponse, problem))
        };
        if ties.depth >= MAX_DEPTH {
            return past(format!("{MAX_DEPTH} generations of children"));
        }
        if ties.children >= MAX_CHILDREN {
            return past(format!("{MAX_CHILDREN} children for one task"));
        }
        let child = Spawned { number: ties.children, key, agent, ..Spawned::default() };
        let birth = Birth { depth: ties.depth + 1, ..birth };
        ties.children += 1;
        self.record.progress.turn.progressed = true;
        self.write_to_child(id, child, Letter::Spawn(birth), now);
        Ok(())
    }

    /// `state` is the child's, and `reply` names its last event.
    pub(super) fn answer_child(
        &mut self,
        id: String,
        state: TaskState,
        reply: Reply,
        now: Timestamp,
    ) -> Result<(), Error> {
        let (child, turn) = (self.child(&id)?, self.record.turn_number());
        let refuse = |problem: &str| {
            let problem = format!("The child {id} ({:?}) {problem}.", child.key);
            Err(Error::new(ErrorKind::UnsupportedOperation, problem))
        };
        if self.answered.contains(&id) {
            return refuse("has had an answer in this turn. Join, and answer it in the next");
        }
        // An earlier attempt has answered, or the child has ended, which the next join shows.
        if child.answered.1 != turn && !state.is_terminal() {
            if !state.is_paused() {
                return refuse(&format!("is {state}, and is not waiting for an answer"));
            }
            if child.woke_at < reply.question {
                self.give_back_wakes();
            }
            let child = Spawned { answered: (reply.question, turn), ..child };
            self.write_to_child(id.clone(), child, Letter::Answer(reply), now);
        }
        self.answered.insert(id);
        self.is_dirty = true;
        Ok(())
    }

    pub(super) fn cancel_child(&mut self, id: String, now: Timestamp) -> Result<(), Error> {
        let is_known = self.roster.0.contains_key(&id);
        let id = if is_known { id } else { self.roster.renamed().remove(&id).unwrap_or(id) };
        let child = self.child(&id)?;
        if !child.is_canceled {
            self.write_to_child(id, Spawned { is_canceled: true, ..child }, Letter::Cancel, now);
        }
        self.is_dirty = true;
        Ok(())
    }

    /// The parent has answered another pause than the one that woke it. So that one wakes it again,
    /// in place of the one that now never will.
    fn give_back_wakes(&mut self) {
        for (id, child) in self.roster.0.iter_mut().filter(|(_, it)| it.woke_at > it.answered.0) {
            child.woke_at = 0;
            self.pending.effects.push(child.to_store(id));
        }
    }

    fn child(&self, id: &str) -> Result<Spawned, Error> {
        let stranger = || {
            Error::new(
                ErrorKind::UnsupportedOperation,
                format!("{id:?} is not a child of this task."),
            )
        };
        self.roster.0.get(id).cloned().ok_or_else(stranger)
    }

    fn write_to_child(&mut self, id: String, child: Spawned, letter: Letter, now: Timestamp) {
        self.pending.effects.push(child.to_store(&id));
        self.transition(now).send(id.clone(), letter);
        self.roster.0.insert(id, child);
    }
}

impl Transition<'_> {
    pub(super) fn join(&mut self, timeout: Option<Duration>) {
        self.next_turn(Reason::Children);
        self.turn().join_for = timeout;
        if self.record.children() == 0 {
            return self.set_phase(Phase::Ready);
        }
        self.set_phase(Phase::Joining { until: timeout.map(|span| self.now.after(span)) });
        self.entry(EntryKind::Joining);
        // They may have paused or ended while this turn ran.
        self.send(self.record.id.clone(), Letter::CheckChildren);
    }
}
