//! A message makes a task.

use crate::{
    Timestamp,
    lifecycle::{
        Decision, Event, Names, Phase, Record, RequestOptions, Scope, Summary,
        record::{Progress, Transition},
    },
    model::{Message, TaskState},
};

impl Record {
    /// A new task. `message` already holds the task's and the context's ids.
    pub fn submit(
        scope: Scope,
        message: Message,
        options: &RequestOptions,
        now: Timestamp,
    ) -> (Self, Decision) {
        let (id, context) = (message.task_id.clone(), message.context_id.clone());
        let summary = Summary {
            names: Names { id, context, scope }.into(),
            created: now,
            state: TaskState::Submitted,
            updated: now,
            seq: 0,
        };
        let progress = Box::new(Progress::new(Phase::Ready));
        let (mut record, mut decision) = (Self { summary, progress }, Decision::default());
        let mut task = Transition { record: &mut record, decision: &mut decision, now };
        task.event(Event::Submitted { at: now, message });
        task.set_phase(Phase::Ready);
        options.operator.iter().for_each(|name| task.note_operator(name, 1));
        decision.effects.extend(options.to_store());
        (record, decision)
    }
}
