//! Starts, reloads and stops the engine.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use taskkeep_core::{Error, model::Task};
use taskkeep_store::{Lane, Store};
use tokio_util::task::TaskTracker;

use crate::{
    agent::AgentSpec,
    inspect::{Inspector, Viewer},
    node::{Node, Tab},
    read::Contents,
    run::{Host, Hosts, cluster, courier, dispatch},
    service::Service,
    settings::{Keys, Settings, StartError},
    webhooks::Sender,
};

/// How long interrupted turns get to record that, and to stop their processes.
const HALT_TIME: Duration = Duration::from_secs(8);

/// Runs agents over a store. Its agents and settings never change: a reload makes a successor.
/// Dropping the last of a line stops the agents at once, as a crash would.
pub struct Engine {
    node: Arc<Node>,
    lasting: Arc<Lasting>,
    settings: Settings,
    hosts: Vec<Arc<Host>>,
    services: Vec<Arc<Service>>,
    webhook_client: reqwest::Client,
}

/// What an engine shares with its successors.
struct Lasting {
    node: Arc<Node>,
    webhooks: Arc<Sender>,
    hosts: Arc<Hosts>,
    /// The hosts that have been replaced, until their processes have ended.
    retiring: TaskTracker,
}

impl Engine {
    /// Starts taking turns, beginning with those that the store has waiting.
    pub async fn start(
        store: Arc<dyn Store>,
        keys: Keys,
        settings: Settings,
        mut agents: Vec<AgentSpec>,
    ) -> Result<Self, StartError> {
        AgentSpec::check_all(&mut agents).map_err(StartError::Setup)?;
        let fingerprint = keys.fingerprint.to_vec();
        if store.setting("secret fingerprint", fingerprint, settings.accept_new_secret).await?
            != keys.fingerprint
        {
            return Err(StartError::WrongSecret);
        }
        let client = Sender::client(&settings.push)?;
        let node = Arc::new(Node::new(store, keys, settings.clone()));
        let (webhooks, hosts) = (Sender::new(node.clone(), client.clone()), Arc::default());
        let lasting = Lasting { node: node.clone(), webhooks, hosts, retiring: TaskTracker::new() };
        let engine = Self::new(lasting.into(), settings, agents, client, &[]);
        #[cfg(feature = "schedules")]
        for host in &engine.hosts {
            for schedule in &host.spec.schedules {
                crate::run::schedule::register(host, schedule).await?;
            }
        }
        engine.take_over();
        let Lasting { webhooks, hosts, .. } = &*engine.lasting;
        node.spawn(webhooks.clone().run());
        node.spawn(courier::run(node.clone(), hosts.clone()));
        let store = node.store.clone();
        node.spawn(async move { taskkeep_store::keep_index(&*store).await });
        if let Some(lease) = node.store.lease() {
            node.spawn(cluster::keep_leases(node.clone(), lease));
            node.spawn(cluster::follow_other_nodes(node.clone(), hosts.clone()));
            node.spawn(cluster::sweep_uploads(node.clone()));
        }
        Ok(engine)
    }

    /// An engine that can take this one's place, and does nothing until [`Self::take_over`]. The
    /// memory budget and the clock stay as they are.
    pub fn successor(
        &self,
        settings: Settings,
        mut agents: Vec<AgentSpec>,
    ) -> Result<Self, StartError> {
        AgentSpec::check_all(&mut agents).map_err(StartError::Setup)?;
        let client = Sender::client(&settings.push)?;
        let Settings { memory, clock, .. } = self.settings.clone();
        let settings = Settings { memory, clock, ..settings };
        Ok(Self::new(self.lasting.clone(), settings, agents, client, &self.services))
    }

    fn new(
        lasting: Arc<Lasting>,
        settings: Settings,
        mut agents: Vec<AgentSpec>,
        webhook_client: reqwest::Client,
        earlier: &[Arc<Service>],
    ) -> Self {
        agents.sort_by_key(|agent| agent.internal);
        let node = lasting.node.clone();
        let hosts: Vec<_> =
            agents.into_iter().map(|agent| Host::new(node.clone(), agent)).collect();
        let service = |host: &Arc<Host>| {
            let earlier = earlier.iter().find(|it| host.spec.has_name(&it.spec().name));
            Service::new(host.clone(), earlier)
        };
        let services = hosts.iter().map(service).collect();
        Self { node, lasting, settings, hosts, services, webhook_client }
    }

    /// Takes every new turn from now on. The former agents finish the turns that they have, and
    /// the former engine's requests go on.
    pub fn take_over(&self) {
        let Lasting { node, webhooks, hosts, retiring } = &*self.lasting;
        node.settings.store(self.settings.clone().into());
        webhooks.replace_client(self.webhook_client.clone());
        let specs = self.hosts.iter().map(|host| &host.spec);
        let names = specs.flat_map(|it| it.names().map(|name| (name.into(), it.keeps_lines())));
        node.agents.store(Arc::new(names.collect()));
        for former in hosts.0.swap(self.hosts.clone().into()).iter() {
            retiring.spawn(former.clone().retire(hosts.named(&former.spec.name)));
        }
        for host in &self.hosts {
            node.spawn(dispatch::turns(host.clone()));
            node.spawn(dispatch::deadlines(host.clone()));
            #[cfg(feature = "schedules")]
            for schedule in &host.spec.schedules {
                crate::run::schedule::start(host.clone(), schedule.clone());
            }
        }
    }

    /// The agents that this engine lacks, each with how many unfinished tasks the store has of it.
    pub async fn stranded(&self) -> Result<BTreeMap<String, u64>, Error> {
        let mut stranded = BTreeMap::new();
        for tally in self.inspector().counts(Viewer::Operator).await? {
            if !tally.state.is_terminal() && self.service(&tally.agent).is_none() {
                *stranded.entry(tally.agent).or_default() += tally.tasks;
            }
        }
        Ok(stranded)
    }

    /// The operations of the agent that has, or had, that name. It may be an internal one.
    pub fn service(&self, name: &str) -> Option<&Arc<Service>> {
        self.services.iter().find(|service| service.spec().has_name(name))
    }

    /// The operations of each agent that clients may call, in the order that the agents were given.
    pub fn services(&self) -> &[Arc<Service>] {
        &self.services[..self.services.partition_point(|service| !service.spec().internal)]
    }

    /// Those, and then the operations of the internal agents.
    pub fn all_services(&self) -> &[Arc<Service>] {
        &self.services
    }

    /// The reads of the console and the metrics, which cross agents and owners.
    pub fn inspector(&self) -> Inspector {
        Inspector::new(self.node.clone())
    }

    /// The way to the large content of what the services and the inspector give, for the request
    /// that has this tab.
    pub fn contents(&self, tab: Tab) -> Contents {
        Contents::new(self.node.clone(), tab)
    }

    /// Grows what a request holds of the memory budget to `bytes`, or refuses it.
    pub async fn reserve(&self, tab: &Tab, bytes: usize, may_wait: bool) -> Result<(), Error> {
        self.node.cover(tab, bytes, may_wait).await
    }

    /// How many bytes are taken, of each part of the memory budget.
    pub fn memory_in_use(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.node.budget.usage().into_iter()
    }

    /// Looks for what is due, for a caller who has just moved the settings' clock.
    pub fn check_timers(&self) {
        for host in &self.hosts {
            [Lane::Turns, Lane::Deadlines]
                .into_iter()
                .for_each(|lane| host.lane(lane).notify_one());
        }
    }

    /// The keys.
    pub fn keys(&self) -> &Keys {
        &self.node.keys
    }

    /// The settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Names a format whose webhooks get the whole Task, as `write` gives it, for each new status.
    /// Their calls wait until it has been added.
    pub fn add_webhook_format(&self, name: &'static str, write: fn(&Task) -> String) {
        self.lasting.webhooks.add_format(name, write);
    }

    /// Takes no more work, and gives running turns `grace` to end. Those that do not are treated
    /// as `on_crash` says, with no attempt spent. Then every stream and wait ends.
    pub async fn shutdown(&self, grace: Duration) {
        let node = &self.node;
        node.closing.cancel();
        node.turns.close();
        let _ = tokio::time::timeout(grace, node.turns.wait()).await;
        node.halting.reach();
        let _ = tokio::time::timeout(HALT_TIME, node.turns.wait()).await;
        self.lasting.stop();
        let Lasting { hosts, retiring, .. } = &*self.lasting;
        for host in hosts.0.load().iter() {
            retiring.spawn(host.clone().retire(None));
        }
        retiring.close();
        retiring.wait().await;
    }

    /// Stops at once, as a crash would, and returns when nothing of the engine runs any more.
    pub async fn kill(&self) {
        self.lasting.stop();
        for tasks in [&self.node.turns, &self.node.background] {
            tasks.close();
            tasks.wait().await;
        }
    }
}

impl Lasting {
    fn stop(&self) {
        self.node.closing.cancel();
        self.node.stopped.reach();
        self.node.hub.close();
    }
}

impl Drop for Lasting {
    fn drop(&mut self) {
        self.stop();
    }
}
