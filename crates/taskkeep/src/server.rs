//! Puts a store, an engine and the bindings together.

use std::{path::PathBuf, sync::Arc, time::Duration};

use futures_util::{
    Stream,
    future::{BoxFuture, try_join_all},
    stream,
};
use rustix::process::{Resource, getrlimit, setrlimit};
use taskkeep_engine::{
    AgentError, AgentSpec, Engine, IfBroken, Keys, Settings, StartError, remembering_ready,
};
use taskkeep_store::{Store, is_postgres};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use crate::{AgentHandle, http, reload::Reloader, retention, secret};

/// A server that is being set up. Its fields are its settings.
#[must_use]
pub struct Server {
    /// The path of a SQLite file, or a `postgres://` URL.
    pub store: String,
    /// What the keys derive from. With SQLite it defaults to `STORE.secret`, and is made if need be.
    pub secret_file: Option<PathBuf>,
    /// With PostgreSQL, how long a node may be silent before others take over its turns.
    pub lease: Duration,
    /// How long running turns get to end when the server is stopped.
    pub shutdown_grace: Duration,
    /// How long finished tasks and plain exchanges are kept. `None` is for ever.
    pub retain: Option<Duration>,
    /// Dedup, queues and webhooks.
    pub engine: Settings,
    /// Authentication, TLS and limits.
    pub http: http::Config,
    pub(crate) agents: Vec<BoxFuture<'static, Result<AgentSpec, StartError>>>,
}

/// Why a server cannot start. The text says what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// The store, the secret or an agent is at fault.
    #[error(transparent)]
    Engine(#[from] StartError),
    /// The address, or a setting of `http`, is at fault.
    #[error(transparent)]
    Http(#[from] http::SetupError),
}

/// A server that takes turns, and whose router has yet to be served.
pub struct Running {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) site: http::Site,
    pub(crate) grace: Duration,
    /// Aborts its tasks when it is dropped.
    pub(crate) _upkeep: JoinSet<()>,
}

impl Server {
    /// A server with the default settings and no agent.
    pub fn new(store: impl Into<String>) -> Self {
        Self {
            store: store.into(),
            secret_file: None,
            lease: Duration::from_secs(10),
            shutdown_grace: Duration::from_secs(10),
            retain: None,
            engine: Settings::default(),
            http: http::Config::default(),
            agents: Vec::new(),
        }
    }

    /// Adds an agent.
    pub fn agent(self, agent: AgentSpec) -> Self {
        self.agent_with(async { Ok(agent) })
    }

    /// Adds an agent that has to be started, such as [`AgentSpec::jsonl`]. That happens only once
    /// the port and the store are this server's.
    pub fn agent_with(
        mut self,
        start: impl Future<Output = Result<AgentSpec, StartError>> + Send + 'static,
    ) -> Self {
        self.agents.push(Box::pin(start));
        self
    }

    /// Listens on `address` until SIGTERM or SIGINT, and then shuts down. A second signal cuts
    /// the grace period short. If the store breaks down, it stops at once and returns the cause.
    pub async fn serve(self, address: &str) -> Result<(), ServeError> {
        self.serve_with_reloads(address, stream::empty()).await
    }

    /// Like [`Self::serve`], and changes over to each server that `reloads` gives, once its agents
    /// have started. No request is refused, and running turns end under the agents that they began
    /// with. An error, or a server that cannot start, is logged and changes nothing.
    pub async fn serve_with_reloads(
        self,
        address: &str,
        reloads: impl Stream<Item = Result<Self, AgentError>>,
    ) -> Result<(), ServeError> {
        allow_many_connections();
        let listener = http::bind(address, &self.http).await?;
        let reloader = Reloader::new(&self, listener.switch());
        let mut running = self.start().await?;
        let listen = |kind| {
            signal(kind)
                .map_err(|error| StartError::Setup(format!("cannot listen for signals: {error}")))
        };
        let (mut terminate, mut interrupt) =
            (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        let mut signalled =
            async move || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

        eprintln!("listening on {}", listener.url());
        let (router, mut breakdown) = (running.router(), None);
        let broken = &mut breakdown;
        let stopped = async move {
            let store = running.store.clone();
            tokio::select! {
                () = signalled() => {}
                never = reloader.follow(reloads, &mut running) => match never {},
                cause = store.breaks() => {
                    *broken = Some(cause);
                    return running.engine.kill().await;
                }
            }
            tracing::info!("shutting down; running turns get {:?} to end", running.grace);
            tokio::select! {
                () = running.shutdown() => {}
                () = signalled() => running.engine.shutdown(Duration::ZERO).await,
            }
        };
        listener.serve(router, stopped).await;
        breakdown.map_or(Ok(()), |cause| Err(StartError::from(cause).into()))
    }

    /// Opens the store and starts the agents, for a program that calls them itself, or mounts
    /// [`Running::router`] in a router of its own.
    pub async fn start(self) -> Result<Running, ServeError> {
        let shared = is_postgres(&self.store);
        let secret_file = match self.secret_file {
            Some(path) => path,
            None if shared => {
                let problem = "PostgreSQL needs a `secret_file`, the same on every node. Make one with `openssl rand -hex 32`";
                return Err(StartError::Setup(problem.into()).into());
            }
            None => own_secret_file(&self.store)?,
        };
        let store =
            taskkeep_store::open(&self.store, self.lease).await.map_err(StartError::from)?;
        let in_file = |problem: &dyn std::fmt::Display| {
            StartError::Setup(format!("{}: {problem}", secret_file.display()))
        };
        let secret = secret::read(&secret_file, !shared).map_err(|error| {
            in_file(&format!("cannot read or make the secret file: {error}. Check `secret_file`"))
        })?;
        let keys = Keys::derive(&secret).map_err(|error| in_file(&error))?;
        let starting = try_join_all(self.agents);
        let agents = remembering_ready(store.clone(), IfBroken::Wait, starting).await?;
        let engine =
            Arc::new(Engine::start(store.clone(), keys, self.engine, agents).await.map_err(
                |error| match error {
                    StartError::WrongSecret => in_file(&error),
                    error => error,
                },
            )?);
        let site = http::Site::new(engine.clone(), &self.http, None).await?;
        let upkeep = retention::prepare(&self.store, self.retain, &engine).await?;
        let running =
            Running { store, engine, site, grace: self.shutdown_grace, _upkeep: upkeep() };
        running.warn_of_stranded_tasks().await;
        Ok(running)
    }
}

/// The secret that is made beside a SQLite store, once that has content.
fn own_secret_file(store: &str) -> Result<PathBuf, StartError> {
    let secret = PathBuf::from(format!("{store}.secret"));
    if secret.exists()
        && std::fs::metadata(store).is_ok_and(|file| file.is_file() && file.len() == 0)
    {
        return Err(StartError::Setup(format!(
            "the store {store} is empty, though its secret shows that it was used. Restore it from a backup, or delete it to start with no tasks"
        )));
    }
    Ok(secret)
}

/// Each stream is a descriptor, and the usual soft limit is 1,024.
fn allow_many_connections() {
    // Not the hard limit, which may be billions: agents inherit it, and some close every descriptor.
    const WANTED: u64 = 65_536;
    let mut limit = getrlimit(Resource::Nofile);
    limit.current =
        limit.current.map(|current| current.max(WANTED.min(limit.maximum.unwrap_or(WANTED))));
    let _ = setrlimit(Resource::Nofile, limit);
}

impl Running {
    /// Every path of the server.
    pub fn router(&self) -> axum::Router {
        self.site.router()
    }

    /// The agent of that name, to call from this program.
    pub fn agent(&self, name: &str) -> Option<AgentHandle> {
        self.engine.service(name).map(|service| AgentHandle::new(&self.engine, service))
    }

    pub(crate) async fn warn_of_stranded_tasks(&self) {
        // If the store cannot be read, that has been logged.
        for (name, tasks) in self.engine.stranded().await.unwrap_or_default() {
            tracing::warn!(
                "the store has unfinished tasks of the agent {name:?} ({tasks}), which this server lacks. If it was renamed, give its successor formerly = [{name:?}]"
            );
        }
    }

    /// Takes no more work, gives running turns their grace period, and ends every stream. Call it
    /// before the HTTP server's own graceful shutdown, which an open stream would block.
    pub async fn shutdown(&self) {
        self.engine.shutdown(self.grace).await;
    }
}
