//! Starts and stops the engine.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use taskkeep_core::{Timestamp, model::Task};
use taskkeep_store::{Lane, Store, StoreError};

use crate::{
    AgentSpec, Keys, PushSettings, Service, cluster, dispatch, node::Node, webhooks::Outbox,
};

/// How long interrupted turns get to record that, and to stop their processes.
const HALT_TIME: Duration = Duration::from_secs(8);

/// What holds for all of an engine's agents.
#[derive(Clone)]
pub struct Settings {
    /// Whether a message that is sent twice is handled once.
    pub dedup: bool,
    /// How many new tasks of one owner may wait for one agent's slots.
    pub max_queued: u64,
    /// Where webhooks may go, and for how long they are retried.
    pub push: PushSettings,
    /// Go on with a secret other than the store's. What the old one sealed is lost.
    pub accept_new_secret: bool,
    /// Whether requests and turns make spans, with OpenTelemetry's global provider and propagator.
    pub traces: bool,
    /// Tells the time.
    pub clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl Default for Settings {
    fn default() -> Self {
        let since_1970 = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            dedup: true,
            max_queued: 100_000,
            push: PushSettings::default(),
            accept_new_secret: false,
            traces: false,
            clock: Arc::new(move || Timestamp::default().after(since_1970())),
        }
    }
}

/// Why an engine, or one of its agents, cannot start. The text says what to do.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The secret is too short.
    #[error(
        "the secret must have at least {} bytes. Make one with `openssl rand -hex 32`",
        Keys::MIN_SECRET_BYTES
    )]
    ShortSecret,
    /// The store was used with another secret.
    #[error(
        "the secret is not the one that this store was used with. Restore that `secret_file`, or start once with --accept-new-secret: tasks are kept, but stored credentials and webhooks are lost, and receipts get a new key"
    )]
    WrongSecret,
    /// An agent, or a setting, is not usable.
    #[error("{0}")]
    Setup(String),
}

/// Runs agents over a store. Dropping it stops them at once, as a crash would.
pub struct Engine {
    node: Arc<Node>,
    services: Vec<Arc<Service>>,
}

impl Engine {
    /// Starts taking turns, beginning with those that the store has waiting.
    pub async fn start(
        store: Arc<dyn Store>,
        keys: Keys,
        settings: Settings,
        agents: Vec<AgentSpec>,
    ) -> Result<Self, StartError> {
        for (position, agent) in agents.iter().enumerate() {
            AgentSpec::check_name(&agent.name).map_err(StartError::Setup)?;
            if agents[..position].iter().any(|earlier| earlier.name == agent.name) {
                let name = &agent.name;
                return Err(StartError::Setup(format!(
                    "two agents are named {name:?}; rename one"
                )));
            }
        }
        let fingerprint = keys.fingerprint.to_vec();
        if store.setting("secret fingerprint", fingerprint, settings.accept_new_secret).await?
            != keys.fingerprint
        {
            return Err(StartError::WrongSecret);
        }
        let node = Arc::new(Node::new(store, keys, settings));
        let outbox = Outbox::new(node.clone())?;
        let services: Vec<_> =
            agents.into_iter().map(|agent| Service::new(node.clone(), agent)).collect();
        for service in &services {
            for lane in [Lane::Turns, Lane::Deadlines] {
                node.spawn(dispatch::run(service.clone(), lane));
            }
        }
        node.spawn(outbox.run());
        if let Some(lease) = node.store.lease() {
            node.spawn(cluster::keep_leases(node.clone(), lease));
            node.spawn(cluster::follow_other_nodes(node.clone(), services.clone()));
        }
        Ok(Self { node, services })
    }

    /// Each agent's operations, in the order that the agents were given.
    pub fn services(&self) -> &[Arc<Service>] {
        &self.services
    }

    /// The store.
    pub fn store(&self) -> &Arc<dyn Store> {
        &self.node.store
    }

    /// The keys.
    pub fn keys(&self) -> &Keys {
        &self.node.keys
    }

    /// The settings.
    pub fn settings(&self) -> &Settings {
        &self.node.settings
    }

    /// Names a format whose webhooks get the whole Task, as `write` gives it, for each new status.
    /// Their calls wait until it has been added.
    pub fn add_webhook_format(&self, name: &'static str, write: fn(&Task) -> String) {
        self.node.webhook_formats.lock().insert(name, write);
    }

    /// Takes no more work, and gives running turns `grace` to end. Those that do not are treated
    /// as `on_crash` says, with no attempt spent. Then every stream and wait ends.
    pub async fn shutdown(&self, grace: Duration) {
        let node = &self.node;
        node.closing.cancel();
        node.turns.close();
        let _ = tokio::time::timeout(grace, node.turns.wait()).await;
        node.halting.cancel();
        let _ = tokio::time::timeout(HALT_TIME, node.turns.wait()).await;
        self.stop();
        let pools = self.services.iter().filter_map(|service| service.spec().pool.as_ref());
        futures_util::future::join_all(pools.map(|pool| pool.close())).await;
    }

    fn stop(&self) {
        self.node.closing.cancel();
        self.node.stopped.cancel();
        self.node.hub.close();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop();
    }
}
