//! The store's contract, kept in memory. It has no triggers, so the engine gets no help.

use std::collections::HashMap;

use taskkeep_core::{
    Error, Timestamp,
    lifecycle::{Event, Phase, Record},
};
use taskkeep_store::*;
use tokio::time::Instant;

use crate::world::LEASE;

/// A mechanism that is taken out, to show that the checker notices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sabotage {
    AnswerBeforeCommit,
    EndlessLeases,
    NoFencing,
    NoDedup,
}

pub(crate) struct Row {
    /// The id of its first message. Unlike its own, that is the same in every run of a seed.
    pub(crate) name: String,
    pub(crate) record: Record,
    pages: Vec<Page>,
    pub(crate) notes: Notes,
    fence: Fence,
    leased_until: Option<Instant>,
}

impl Row {
    pub(crate) fn events(&self) -> Vec<Event> {
        let events = self.pages.iter().flat_map(|page| page.events().unwrap());
        events.map(|(_, event)| event).collect()
    }

    fn write(&mut self, change: &Change, fence: Fence) {
        // Only a writer that should have been fenced has anything to overwrite.
        let first = change.record.seq + 1 - change.events.len() as u64;
        if first != self.record.seq + 1 && !self.pages.is_empty() {
            let mut events = self.events();
            events.truncate(first as usize - 1);
            let seq = events.len() as u64;
            self.pages = Change::new(Record { seq, ..self.record.clone() }, events).pages;
        }
        self.pages.extend(change.pages.iter().cloned());
        (self.record, self.fence) = (change.record.clone(), fence);
        self.leased_until = (self.record.phase == Phase::Running)
            .then(|| self.leased_until.unwrap_or(Instant::now() + LEASE));
        for (name, value) in change.notes.iter().cloned() {
            match value {
                Some(value) => self.notes.insert(name, value),
                None => self.notes.remove(&name),
            };
        }
        if let Clear::Prefix(prefix) = change.clear {
            self.notes.retain(|name, _| !name.starts_with(prefix));
        }
    }

    fn next_epoch(&self) -> Fence {
        Fence { epoch: self.fence.epoch + 1, writes: 0 }
    }

    /// When the task is due in that lane, if it waits there.
    fn due(&self, lane: Lane) -> Option<Timestamp> {
        match (lane, &self.record.phase) {
            (Lane::Turns, Phase::Ready | Phase::Running) => Some(Timestamp::default()),
            (Lane::Turns, Phase::Sleeping { until }) => Some(*until),
            (Lane::Deadlines, Phase::Paused { expires }) => *expires,
            _ => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Database {
    pub(crate) rows: Vec<Row>,
    pub(crate) exchanges: Vec<Exchange>,
    pub(crate) sabotage: Option<Sabotage>,
    /// Whether leases lapse with time, as they do when nodes share a store.
    pub(crate) shared: bool,
    /// What other nodes are yet to be told.
    pub(crate) news: Vec<Wake>,
    pub(crate) lapsed_leases: u32,
    requests: HashMap<RequestKey, Handled>,
}

impl Database {
    pub(crate) fn new(shared: bool, sabotage: Option<Sabotage>) -> Self {
        Self { shared, sabotage, ..Self::default() }
    }

    pub(crate) fn row(&mut self, id: &str) -> Option<&mut Row> {
        self.rows.iter_mut().find(|row| row.record.id == id)
    }

    pub(crate) fn end_leases(&mut self) {
        self.rows.iter_mut().for_each(|row| row.leased_until = None);
    }

    pub(crate) fn handled(&self, key: Option<RequestKey>) -> Option<Handled> {
        let key = key.filter(|_| self.sabotage != Some(Sabotage::NoDedup))?;
        self.requests.get(&key).cloned()
    }

    fn stored(&mut self, change: Change, fence: Fence, key: Option<RequestKey>) -> Outcome {
        let (id, seq) =
            (change.record.id.clone(), change.record.seq + 1 - change.events.len() as u64);
        self.requests.extend(key.map(|key| (key, Handled::Task { id, seq })));
        self.write(&change, fence);
        Outcome::Stored(change.into(), fence)
    }

    fn write(&mut self, change: &Change, fence: Fence) {
        let Record { id, scope, phase, .. } = &change.record;
        self.row(id).unwrap().write(change, fence);
        self.news.push(Wake::Task(id.clone()));
        if matches!(phase, Phase::Ready | Phase::Sleeping { .. }) {
            self.news.push(Wake::Queue(scope.agent.clone()));
        }
    }

    pub(crate) fn create(
        &mut self,
        name: String,
        change: Change,
        key: Option<RequestKey>,
    ) -> Outcome {
        if let Some(handled) = self.handled(key) {
            return Outcome::Duplicate(handled);
        }
        self.rows.push(Row {
            name,
            record: change.record.clone(),
            pages: Vec::new(),
            notes: Notes::new(),
            fence: Fence::default(),
            leased_until: None,
        });
        self.stored(change, Fence::default(), key)
    }

    pub(crate) fn amend(&mut self, id: &str, key: Option<RequestKey>, decide: Decide) -> Outcome {
        if let Some(handled) = self.handled(key) {
            return Outcome::Duplicate(handled);
        }
        let Some(row) = self.row(id) else {
            return Outcome::Refused(Error::task_not_found());
        };
        let fence = row.next_epoch();
        match decide.on(row.record.clone()) {
            Ok(Some(change)) => self.stored(change, fence, key),
            Ok(None) => Outcome::Unchanged,
            Err(refusal) => Outcome::Refused(refusal),
        }
    }

    pub(crate) fn advance(&mut self, fence: Fence, change: &Change) -> bool {
        let fencing = self.sabotage != Some(Sabotage::NoFencing);
        let Some(current) = self.row(&change.record.id).map(|row| row.fence) else {
            return false;
        };
        if current == fence || (!fencing && current.epoch != fence.epoch) {
            self.write(change, fence.advanced());
            return true;
        }
        current == fence.advanced()
    }

    pub(crate) fn claim(
        &mut self,
        agent: &str,
        lane: Lane,
        now: Timestamp,
        limit: u32,
    ) -> Claimed<Held> {
        let lapse = self.shared && self.sabotage != Some(Sabotage::EndlessLeases);
        let mut claimed = Claimed { items: Vec::new(), next_due: None };
        for row in self.rows.iter_mut().filter(|row| row.record.scope.agent == agent) {
            let free = row.leased_until.is_none_or(|until| lapse && until < Instant::now());
            let Some(due) = row.due(lane).filter(|_| free) else {
                continue;
            };
            if due <= now && claimed.items.len() < limit as usize {
                self.lapsed_leases += u32::from(row.leased_until.is_some());
                (row.fence, row.leased_until) = (row.next_epoch(), Some(Instant::now() + LEASE));
                claimed.items.push(Held { record: row.record.clone(), fence: row.fence });
            } else {
                claimed.next_due = Some(claimed.next_due.map_or(due, |next| next.min(due)));
            }
        }
        claimed
    }

    pub(crate) fn renew(&mut self, held: Vec<(String, i64)>) -> Vec<String> {
        let mut lost = Vec::new();
        for (id, epoch) in held {
            match self.row(&id).filter(|row| row.fence.epoch == epoch) {
                Some(row) => row.leased_until = row.leased_until.map(|_| Instant::now() + LEASE),
                None => lost.push(id),
            }
        }
        lost
    }

    pub(crate) fn probe(&self, ids: &[String]) -> Vec<(String, u64, i64)> {
        let rows = self.rows.iter().filter(|row| ids.contains(&row.record.id));
        rows.map(|row| (row.record.id.clone(), row.record.seq, row.fence.epoch)).collect()
    }

    /// Gives three pages at a time, so that readers have to come back for more.
    pub(crate) fn read(&mut self, id: &str, query: &LogQuery) -> Option<Reading> {
        let row = self.row(id).filter(|row| {
            query.owner.as_ref().is_none_or(|owner| *owner == row.record.scope.owner)
        })?;
        let (mut seen, upto) = (query.after.unwrap_or(0), query.upto.min(row.record.seq));
        let (mut pages, mut rest) = (Vec::new(), row.pages.iter());
        while seen < upto && pages.len() < 3 {
            let page = rest.find(|page| page.last > seen)?;
            seen = page.last;
            pages.extend((query.chunks || !page.only_chunks).then(|| page.clone()));
        }
        Some(Reading { record: row.record.clone(), snapshot: None, pages, more: seen < upto })
    }

    pub(crate) fn add_exchange(
        &mut self,
        exchange: Exchange,
        key: Option<RequestKey>,
    ) -> Option<Handled> {
        let known = self.handled(key);
        if known.is_none() {
            let reply = Handled::Reply(exchange.reply.clone().into());
            self.requests.extend(key.map(|key| (key, reply)));
            self.exchanges.push(exchange);
        }
        known
    }
}
