//! Lists contexts. They have no table of their own, which every send would have to write. So this
//! merges the latest tasks and plain exchanges, and keeps each that is the latest of its context.

use std::{
    collections::{BTreeSet, VecDeque},
    fmt,
    str::FromStr,
};

use serde::Serialize;
use taskkeep_core::{
    Error, Timestamp,
    lifecycle::{Record, Scope},
    model::TaskState,
};
use taskkeep_store::{Cursor, ExchangeQuery, ScannedExchange, Search, read_exchange};

use super::{
    inspector::Inspector,
    views::{TaskView, Viewer},
};

const ROWS_IN_A_READ: u32 = 200;
/// One page looks at this many tasks and exchanges at most, and at this many contexts.
const MAX_ROWS: usize = 5000;
const MAX_CONTEXTS: usize = 500;

/// A page of contexts, the latest activity first.
#[derive(Debug, Serialize)]
pub struct Contexts {
    contexts: Vec<ContextView>,
    /// Set if there may be more.
    next: Option<String>,
}

#[derive(Debug, Serialize)]
struct ContextView {
    #[serde(flatten)]
    scope: Scope,
    context: String,
    updated: Timestamp,
    /// The start of its latest request.
    request: String,
    /// Its latest task, unless a plain exchange came after that.
    task: Option<TaskView>,
}

/// How far a listing has got among exchanges, by key, and among tasks.
struct Place(i64, Option<Cursor>);

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.0)?;
        self.1.iter().try_for_each(|task| write!(f, "_{}_{}", task.updated.micros(), task.id))
    }
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let unknown = || Error::invalid("cursor", "is not a `next` from this server");
        let number = |text: &str| text.parse().map_err(|_| unknown());
        match text.splitn(3, '_').collect::<Vec<_>>()[..] {
            [key] => Ok(Self(number(key)?, None)),
            [key, at, id] => {
                let updated = Timestamp::from_micros(number(at)?);
                Ok(Self(number(key)?, Some(Cursor { updated, id: id.into() })))
            }
            _ => Err(unknown()),
        }
    }
}

/// Rows that have been read and not yet looked at, and whether those are the last.
struct Ahead<T>(VecDeque<T>, bool);

impl<T> Ahead<T> {
    fn new(rows: Vec<T>) -> Self {
        let is_last = rows.len() < ROWS_IN_A_READ as usize;
        Self(rows.into(), is_last)
    }

    fn needs_more(&self) -> bool {
        self.0.is_empty() && !self.1
    }
}

impl Inspector {
    /// Up to `search.limit` contexts of the owner and agent that it names. `cursor` is a page's `next`.
    pub async fn contexts(
        &self,
        viewer: Viewer<'_>,
        search: Search,
        cursor: Option<&str>,
    ) -> Result<Contexts, Error> {
        let (admin, limit) = (self.admin()?, search.limit as usize);
        let search = viewer.narrow(Search {
            states: TaskState::ALL.into(),
            limit: ROWS_IN_A_READ,
            ..search
        });
        let mut place = cursor.map_or(Ok(Place(i64::MAX, None)), str::parse)?;
        let mut tasks = Ahead::<Record>(VecDeque::new(), false);
        let mut exchanges = Ahead::<ScannedExchange>(VecDeque::new(), false);
        let (mut contexts, mut seen) = (Vec::new(), BTreeSet::new());
        for _ in 0..MAX_ROWS {
            if contexts.len() >= limit || seen.len() >= MAX_CONTEXTS {
                break;
            }
            if tasks.needs_more() {
                let search = Search { cursor: place.1.clone(), ..search.clone() };
                tasks = Ahead::new(self.reported(admin.search(search).await)?);
            }
            if exchanges.needs_more() {
                exchanges = Ahead::new(
                    self.reported(admin.latest_exchanges(search.clone(), place.0).await)?,
                );
            }
            let exchanged = exchanges.0.front().map(|next| next.at);
            let (scope, context, at) =
                if let Some(task) = tasks.0.pop_front_if(|task| Some(task.updated) >= exchanged) {
                    place.1 = Some(Cursor::after(&task));
                    (task.scope.clone(), task.context.clone(), task.updated)
                } else if let Some(ScannedExchange { key, owner, agent, context, at }) =
                    exchanges.0.pop_front()
                {
                    place.0 = key;
                    (Scope { owner, agent }, context, at)
                } else {
                    return Ok(Contexts { contexts, next: None });
                };
            if seen.insert((scope.clone(), context.clone())) {
                let latest = self.latest_in(viewer, scope, context).await?;
                // Otherwise an earlier page had it.
                contexts.extend(latest.filter(|latest| cursor.is_none() || latest.updated <= at));
            }
        }
        Ok(Contexts { contexts, next: Some(place.to_string()) })
    }

    async fn latest_in(
        &self,
        viewer: Viewer<'_>,
        scope: Scope,
        context: String,
    ) -> Result<Option<ContextView>, Error> {
        let tasks = self.admin()?.search(Search {
            owner: Some(scope.owner.clone()),
            agent: Some(scope.agent.clone()),
            context: Some(context.clone()),
            states: TaskState::ALL.into(),
            limit: 1,
            ..Search::default()
        });
        let query = ExchangeQuery {
            scope: scope.clone(),
            context: context.clone(),
            before: None,
            limit: 1,
        };
        let (mut tasks, mut exchanges) =
            self.reported(tokio::try_join!(tasks, self.0.store.exchanges(query)))?;
        let exchange = exchanges.pop().map(|found| found.row);
        let task =
            tasks.pop().filter(|task| Some(task.updated) >= exchange.as_ref().map(|it| it.at));
        let (updated, request) = match (&task, exchange) {
            (Some(task), _) => (task.updated, self.excerpt(task, 1).await.unwrap_or_default()),
            (None, Some(row)) => match (row.at, read_exchange(self.0.reads(), row).await) {
                (at, Ok(exchange)) => (at, self.summary(&exchange.request).await),
                // One that is damaged is still listed.
                (at, Err(_)) => (at, String::new()),
            },
            (None, None) => return Ok(None),
        };
        let task = task.map(|task| TaskView::of(&task, viewer));
        Ok(Some(ContextView { scope, context, updated, request, task }))
    }
}
