//! The operator's log, on stderr.

use std::{
    env,
    io::{IsTerminal, stderr},
};

use anyhow::{Context, Result, bail};
use futures_util::{Stream, StreamExt};
use taskkeep::Server;
use tracing_subscriber::{EnvFilter, filter::LevelFilter, fmt, prelude::*};

pub(crate) fn start() -> Result<()> {
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .with_env_var("TASKKEEP_LOG")
        .from_env()
        .context("TASKKEEP_LOG must be a level, like debug, or a list like warn,agent=info")?;
    let lines = fmt::layer().with_writer(stderr);
    let lines = match variable("TASKKEEP_LOG_FORMAT").as_deref() {
        None | Some("text") => (lines.with_ansi(stderr().is_terminal())).with_target(false).boxed(),
        Some("json") => lines.json().flatten_event(true).boxed(),
        Some(other) => bail!("TASKKEEP_LOG_FORMAT must be text or json, not {other:?}"),
    };
    tracing_subscriber::registry()
        .with(lines.with_filter(filter))
        .with(taskkeep::http::console_log())
        .init();
    Ok(())
}

/// Serves with metrics, and with traces if OpenTelemetry's variables name a collector.
pub(crate) async fn serve(
    server: Server,
    address: &str,
    reloads: impl Stream<Item = Result<Server>>,
) -> Result<()> {
    taskkeep::http::record_metrics()?;
    let traces = crate::traces::start().context("cannot export traces")?;
    let traced = |mut server: Server| {
        server.engine.traces = traces.is_some();
        server
    };
    let reloads = reloads.map(|next| next.map(traced).map_err(|error| format!("{error:#}").into()));
    let served = traced(server).serve_with_reloads(address, reloads).await;
    if let Some(traces) = traces
        && let Err(error) = tokio::task::spawn_blocking(move || traces.shutdown()).await?
    {
        tracing::warn!("the last traces were not exported: {error}");
    }
    Ok(served?)
}

pub(crate) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
