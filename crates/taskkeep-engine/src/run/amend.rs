//! A client's command on a task that exists: an answer, a credential or a cancel.

use std::sync::Arc;

use taskkeep_core::{
    Error,
    lifecycle::{Command, Effect, Record, Schedule, Scope},
};
use taskkeep_store::{Amendment, Change, Held, Written};

use super::{Admitted, Host, Intake, announce::announce, begin};

/// What a client asks of which task.
pub(crate) struct Order {
    pub(crate) scope: Scope,
    pub(crate) task_id: String,
    pub(crate) command: Command,
}

/// The command is decided inside the store's transaction, on the locked task. So it needs no retry
/// loop, and cannot starve behind a turn that writes all the time. If a seat is free, the same
/// commit starts the turn that the command calls for.
pub(crate) async fn amend(host: Arc<Host>, order: Order, intake: Intake) {
    let (node, Order { scope, task_id, command }) = (&host.node, order);
    let Intake { request, webhook, upload, share, respond, .. } = intake;
    let may_start = command.may_lead_to_a_turn() && !node.closing.is_cancelled();
    let reservation = may_start.then(|| host.seats.try_reserve_for_newcomer()).flatten();
    let (starts, policy, now) = (reservation.is_some(), host.spec.policy, node.now());
    let is_delayed = may_start && host.spec.executor.is_broken();
    let decider = host.clone();
    let decide = Box::new(move |mut record: Record| {
        if !decider.spec.keeps_for(&scope.owner, &record.scope) {
            return Err(Error::task_not_found());
        }
        let mut decision = record.apply(command, &policy, now)?;
        let is_due = decision.effects.contains(&Effect::Schedule(Schedule::Now));
        if is_due && starts {
            decision.extend(record.start(&decider.spec.card.version, &policy, now)?);
        } else if is_due && is_delayed {
            decision.extend(record.apply(Command::Delay, &policy, now)?);
        }
        Ok((!decision.is_empty()).then(|| Change::new(record, decision)))
    });
    let mut feed = node.hub.follow(&task_id);
    let written = node.store.amend(Amendment { id: task_id, request, webhook, decide }).await;
    drop((upload, share));
    let response = match written {
        Ok(Written::Stored(change, fence)) => {
            announce(node, Some(&host), &change, fence);
            let _ = respond.send(Ok(Admitted::Amended {
                id: change.record.id.clone(),
                // An answer that did not fit has left the task paused.
                seq: if change.record.state.is_paused() {
                    change.record.seq
                } else {
                    change.first_event()
                },
            }));
            if let Some(reservation) =
                reservation.filter(|_| change.schedule == Some(Schedule::Running))
            {
                feed.hold(fence.epoch);
                let held = Held { record: { change }.record, fence };
                begin::started(host.clone(), held, feed, reservation).await;
            }
            return;
        }
        Ok(Written::Unchanged) => Ok(Admitted::Unchanged),
        Ok(Written::Duplicate(handled)) => Ok(Admitted::Known(handled)),
        Ok(Written::Refused(refusal)) => Err(refusal),
        Err(error) => Err(node.report(error)),
    };
    let _ = respond.send(response);
}
