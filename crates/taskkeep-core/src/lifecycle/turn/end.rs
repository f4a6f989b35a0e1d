//! The endings of a turn.

use super::{ActiveTurn, Kept, TurnEnd};
use crate::{
    Error, Metadata, Timestamp,
    lifecycle::{
        Decision, Effect, EntryKind, Event, Lifetime, Phase, Reason, Record, failure::Summed,
        record::Transition, variable,
    },
    model::{Message, Part, TaskState},
};

/// The turn as it was just before an ending that an unread message would displace.
#[derive(Debug)]
pub(super) struct BeforeEnding {
    record: Record,
    /// What was then waiting to be committed. Events may be many, so they are only counted.
    events: usize,
    rest: Decision,
}

impl ActiveTurn {
    pub(super) fn end(&mut self, end: TurnEnd, checkpoint: Option<Kept>, now: Timestamp) {
        use TurnEnd::{Ask, Join, NeedAuth, Reject, Wait};
        let policy = self.policy;
        let pause = policy.pause(now);
        self.record.progress.turn.last_act = 0;
        let has_next_turn = matches!(end, Ask(_) | NeedAuth(_) | Wait(_) | Join(_));
        if end.is_orderly() || matches!(end, Reject(_)) {
            self.commit_memory();
        }
        if end.is_orderly() {
            self.wrap_up(checkpoint, now);
        }
        if has_next_turn {
            self.hand_over();
        }
        let mut task = Transition { record: &mut self.record, decision: &mut self.pending, now };
        self.steps.cut_off(&mut task);
        match end {
            TurnEnd::Complete(parts) | TurnEnd::Reply(parts) => {
                task.finish(TaskState::Completed, parts);
            }
            TurnEnd::Fail(parts) => task.finish(TaskState::Failed, parts),
            TurnEnd::Reject(parts) => task.finish(TaskState::Rejected, parts),
            TurnEnd::Ask(parts) => {
                task.record.progress.ties.wants_typed_answer =
                    parts.iter().any(Part::is_input_schema);
                task.set_status(TaskState::InputRequired, parts, Metadata::new());
                task.set_phase(pause);
            }
            TurnEnd::NeedAuth(parts) => {
                task.set_status(TaskState::AuthRequired, parts, Metadata::new());
                task.set_phase(pause);
            }
            TurnEnd::Wait(span) => {
                let until = now.after(span);
                task.set_phase(Phase::Sleeping { until });
                task.next_turn(Reason::Timer);
                task.entry(EntryKind::Waiting { until });
            }
            TurnEnd::Join(timeout) => task.join(timeout),
            TurnEnd::Error { reason, failure } => {
                task.finish(TaskState::Failed, vec![Part::text(reason)]);
                task.record.progress.cause = Some(Summed::new(failure.message(), true));
                task.entry(EntryKind::Error(failure));
            }
            TurnEnd::Crash { cause, reason } => task.crash(cause, reason, &policy),
            TurnEnd::Postpone { after, reason } => task.postpone(after, reason, &policy),
            TurnEnd::NotStarted => task.set_phase(Phase::Ready),
        }
    }

    /// What every ending does that leaves the work in good order.
    fn wrap_up(&mut self, checkpoint: Option<Kept>, now: Timestamp) {
        for chunk in self.output.put_back_the_rest() {
            self.transition(now).event(Event::Chunk(chunk));
        }
        if let Some(state) = checkpoint {
            self.save(state);
        }
        let Decision { events, entries, effects } = &self.pending;
        let rest =
            Decision { events: Vec::new(), entries: entries.clone(), effects: effects.clone() };
        let before = BeforeEnding { record: self.record.clone(), events: events.len(), rest };
        self.before_ending = Some(before);
        self.pending.effects.push(Effect::RequireInboxRead);
    }

    /// Drops what only this turn needed, and keeps what the next one does.
    fn hand_over(&mut self) {
        let effects = &mut self.pending.effects;
        effects.push(Effect::EraseAll(Lifetime::Turn));
        if !self.output.sizes().is_empty() {
            effects.push(variable::store(variable::ARTIFACT_SIZES, self.output.sizes()));
        }
    }

    /// Decides again, after the store has refused the turn's last decision because `unread` is in
    /// the inbox. `events` are that decision's. The ending is dropped, and the message gets a turn.
    /// If the message cannot be read, the task fails.
    pub fn yield_to(&mut self, unread: Result<Message, Error>, events: &[Event], now: Timestamp) {
        let Some(before) = self.before_ending.take() else { return };
        self.record = before.record;
        self.pending = Decision { events: events[..before.events].to_vec(), ..before.rest };
        self.is_dirty = true;
        match unread {
            Ok(message) => {
                self.give_a_turn_to(message, now);
                self.hand_over();
            }
            Err(error) => self.end(TurnEnd::Fail(vec![Part::text(error.message)]), None, now),
        }
    }

    pub(super) fn transition(&mut self, now: Timestamp) -> Transition<'_> {
        Transition { record: &mut self.record, decision: &mut self.pending, now }
    }
}
