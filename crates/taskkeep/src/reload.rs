//! Changes a running server over to new settings and agents. All that can fail comes first, so a
//! reload happens whole or not at all.

use std::{convert::Infallible, path::PathBuf, pin::pin, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, future::try_join_all};
use taskkeep_engine::{AgentError, IfBroken, remembering_ready};

use crate::{Running, Server, http, retention};

/// Has the settings that only a restart can change, as they were at the start.
pub(crate) struct Reloader {
    switch: http::Switch,
    store: String,
    secret_file: Option<PathBuf>,
    lease: Duration,
    memory: u64,
    tls: Option<http::Tls>,
}

impl Reloader {
    pub(crate) fn new(server: &Server, switch: http::Switch) -> Self {
        Self {
            switch,
            store: server.store.clone(),
            secret_file: server.secret_file.clone(),
            lease: server.lease,
            memory: server.engine.memory,
            tls: server.http.tls.clone(),
        }
    }

    pub(crate) async fn follow(
        self,
        reloads: impl Stream<Item = Result<Server, AgentError>>,
        running: &mut Running,
    ) -> Infallible {
        let mut reloads = pin!(reloads);
        while let Some(next) = reloads.next().await {
            let reloaded = async { self.reload(next?, running).await }.await;
            let outcome = if reloaded.is_ok() { "done" } else { "failed" };
            metrics::counter!("taskkeep_reloads_total", "outcome" => outcome).increment(1);
            match reloaded {
                Ok(()) => tracing::info!("reloaded"),
                Err(cause) => tracing::error!("the reload failed, so nothing has changed: {cause}"),
            }
        }
        std::future::pending().await
    }

    async fn reload(&self, mut next: Server, running: &mut Running) -> Result<(), AgentError> {
        let switches_tls = next.http.tls.is_some() != self.tls.is_some();
        let fixed = [
            ("store", next.store != self.store),
            ("secret_file", next.secret_file != self.secret_file),
            ("lease", next.lease != self.lease),
            ("limits.memory", next.engine.memory != self.memory),
            ("tls", switches_tls),
        ];
        for (key, _) in fixed.into_iter().filter(|(_, has_changed)| *has_changed) {
            tracing::warn!("this change to `{key}` takes effect only after a restart");
        }
        if switches_tls {
            next.http.tls.clone_from(&self.tls);
        }
        let (store, starting) = (running.store.clone(), try_join_all(next.agents));
        let agents = remembering_ready(store.clone(), IfBroken::Refuse, starting).await?;
        let engine = Arc::new(running.engine.successor(next.engine, agents)?);
        let site = http::Site::new(engine.clone(), &next.http, Some(&running.site)).await?;
        let switch = self.switch.prepare(site.router(), &next.http)?;
        let upkeep = retention::prepare(&self.store, next.retain, &engine).await?;

        engine.take_over();
        switch();
        *running = Running { store, engine, site, grace: next.shutdown_grace, _upkeep: upkeep() };
        running.warn_of_stranded_tasks().await;
        Ok(())
    }
}
