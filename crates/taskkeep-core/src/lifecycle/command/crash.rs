//! An attempt is cut short: the turn is retried, or the task fails.

use std::time::Duration;

use crate::{
    Backoff, Metadata, Timestamp,
    lifecycle::{Cause, EntryKind, OnCrash, Phase, Policy, record::Transition},
    model::{Part, TaskState},
};

/// How many attempts a turn gets, however much each of them saves and whoever is to blame.
const MAX_ATTEMPTS_IN_ALL: u32 = 100;
/// About how many deaths of a process it takes to find the one turn among hundreds that causes them.
const DEATHS_IN_A_SEARCH: u32 = 6;
const RETRIES: Backoff =
    Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(60) };

impl Transition<'_> {
    /// `reason` is a sentence that is safe to show to the client.
    pub(in crate::lifecycle) fn crash(&mut self, cause: Cause, reason: String, policy: &Policy) {
        let attempt = self.record.attempt();
        let last_act = Timestamp::from_micros(std::mem::take(&mut self.turn().last_act));
        let since = (cause == Cause::Server).then(|| last_act.max(self.record.updated));
        let next = self.count_crash(cause, policy);
        let next = next.ok_or_else(|| format!("Attempt {attempt} was the last."));
        self.retry(attempt, next, reason, policy);
        self.entry(EntryKind::Crashed { attempt, cause, since });
    }

    pub(in crate::lifecycle) fn postpone(
        &mut self,
        after: Duration,
        reason: String,
        policy: &Policy,
    ) {
        let (attempt, now) = (self.record.attempt(), self.now);
        self.interrupt();
        let (turn, until) = (self.turn(), now.after(after));
        let is_in_time = until <= turn.postponed_since.get_or_insert(now).after(policy.retry_for);
        turn.crashes += u32::from(is_in_time);
        turn.postponed += u32::from(is_in_time);
        let too_late = || "It cannot be retried within the time that its agent allows.".into();
        self.retry(
            attempt,
            is_in_time.then_some(Phase::Sleeping { until }).ok_or_else(too_late),
            reason,
            policy,
        );
        self.entry(EntryKind::Crashed { attempt, cause: Cause::Agent, since: None });
    }

    /// `next` is what the retry waits for, or why there is none.
    fn retry(
        &mut self,
        crashed: u32,
        next: Result<Phase, String>,
        reason: String,
        policy: &Policy,
    ) {
        match next {
            _ if policy.on_crash == OnCrash::Fail => {
                self.finish(TaskState::Failed, vec![Part::text(reason)])
            }
            Err(why) => self.finish(TaskState::Failed, vec![Part::text(format!("{reason} {why}"))]),
            Ok(phase) => {
                let note = vec![Part::text(format!("{reason} The work will resume."))];
                let metadata =
                    Metadata::from([("crashedAttempt".into(), u64::from(crashed).into())]);
                self.set_status(TaskState::Working, note, metadata);
                self.set_phase(phase);
            }
        }
    }

    /// Ends the attempt, and says whether it saved anything new.
    fn interrupt(&mut self) -> bool {
        let turn = self.turn();
        let progressed = std::mem::take(&mut turn.progressed);
        (turn.interrupted, turn.is_alone) = (true, false);
        if progressed {
            (turn.stalls, turn.server_deaths, turn.postponed_since) = (0, 0, None);
        }
        progressed
    }

    /// What the retry waits for, unless the attempts have run out.
    fn count_crash(&mut self, cause: Cause, policy: &Policy) -> Option<Phase> {
        let is_to_blame = match cause {
            Cause::Agent => true,
            Cause::Process { others } => others == 0,
            Cause::Server => self.turn().is_alone,
            Cause::Shutdown => false,
        };
        let stalled = !self.interrupt();
        if cause == Cause::Shutdown {
            return Some(Phase::Ready);
        }
        let (attempt, now, turn) = (self.record.attempt(), self.now, self.turn());
        turn.stalls += u32::from(stalled && is_to_blame);
        if (is_to_blame && turn.stalls >= policy.max_attempts)
            || attempt - turn.postponed >= MAX_ATTEMPTS_IN_ALL
        {
            return None;
        }
        turn.crashes += 1;
        turn.server_deaths += u32::from(stalled && cause == Cause::Server);
        if let Cause::Process { others } = cause {
            (turn.process_deaths, turn.fellow_suspects) = (turn.process_deaths + 1, others);
        }
        let search =
            if is_to_blame { 0 } else { turn.process_deaths.saturating_sub(DEATHS_IN_A_SEARCH) };
        let doublings = turn.stalls.saturating_sub(1).max(search);
        Some(Phase::Sleeping { until: now.after(RETRIES.delay(doublings)) })
    }
}
