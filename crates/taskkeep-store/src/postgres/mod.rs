//! The store for several nodes: PostgreSQL 14 or later, directly or through a transaction pooler.

mod address;
mod admin;
mod blobs;
mod database;
mod dialer;
mod exchanges;
mod hints;
mod import;
mod index;
mod mail;
mod passfile;
mod queues;
mod reads;
mod schema;
mod settings;
mod tasks;
mod ties;
mod tls;
mod upgrade;
mod values;
mod verifier;
mod webhooks;
mod write;
mod writer;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;

pub(crate) use self::admin::PostgresAdmin;
pub use self::import::{Migrated, migrate};
use self::{
    database::{Database, stopped},
    dialer::Dialer,
    hints::Hints,
    writer::Writer,
};
use crate::{Admin, Index, Lane, Reads, Result, Store};

/// With one to commit, one to listen and the admin's two, a node opens 15 connections at most.
const REQUEST_CONNECTIONS: usize = 8;
const UPKEEP_CONNECTIONS: usize = 3;

/// One node's handle on a store that any number of nodes share.
pub struct PostgresStore {
    shared: Arc<Shared>,
    writer: Writer,
    admin: PostgresAdmin,
}

struct Shared {
    requests: Database,
    /// For leases and hints, so that a flood of requests cannot cost a node its turns.
    upkeep: Database,
    hints: Arc<Hints>,
    lease: Duration,
    /// The owner who was last served, in each queue of each agent.
    last_served: Mutex<HashMap<(String, Lane), String>>,
}

impl PostgresStore {
    /// Connects, and makes or updates the schema `taskkeep`. Other nodes take over this one's
    /// work once it has been silent for `lease`.
    pub async fn open(url: &str, lease: Duration) -> Result<Self> {
        let dialer = Dialer::new(url)?;
        let requests = Database::new(&dialer, REQUEST_CONNECTIONS)?;
        schema::prepare(&requests, &dialer).await?;
        let upkeep = Database::new(&dialer, UPKEEP_CONNECTIONS)?;
        let commits = Database::new(&dialer, 1)?;
        let admin = PostgresAdmin::new(&dialer)?;
        let hints = Arc::new(Hints::start(dialer, upkeep.clone()));
        Ok(Self {
            writer: Writer::start(commits, hints.clone(), lease),
            admin,
            shared: Arc::new(Shared {
                requests,
                upkeep,
                hints,
                lease,
                last_served: Mutex::default(),
            }),
        })
    }

    /// Runs a write in a task of its own, so that it goes ahead if its caller is dropped.
    async fn detached<T, F>(&self, write: impl FnOnce(Arc<Shared>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
        T: Send + 'static,
    {
        let task = tokio::spawn(write(self.shared.clone()));
        task.await.map_err(|_| stopped())?
    }
}

#[async_trait]
impl Store for PostgresStore {
    fn reads(&self) -> &dyn Reads {
        &self.shared.requests
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(&self.admin)
    }

    fn index(&self) -> Option<&dyn Index> {
        Some(&self.admin)
    }

    async fn setting(&self, name: &str, value: Vec<u8>, replace: bool) -> Result<Vec<u8>> {
        let name = name.to_owned();
        let upsert = "INSERT INTO taskkeep.settings VALUES ($1, $2) ON CONFLICT (setting)
                      DO UPDATE SET value = CASE WHEN $3 THEN $2 ELSE settings.value END
                      RETURNING value, taskkeep.commit_durably()";
        self.detached(|shared| async move {
            Ok(shared.requests.query(upsert, &[&name, &value, &replace]).await?[0].try_get(0)?)
        })
        .await
    }
}
