//! The operator's log, on stderr, and the export of traces.

use std::{
    env,
    io::{IsTerminal, stderr},
};

use anyhow::{Context, Result, bail};
use opentelemetry::global;
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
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
pub(crate) async fn serve(mut server: taskkeep::Server, address: &str) -> Result<()> {
    taskkeep::http::record_metrics()?;
    let traces = export_traces().context("cannot export traces")?;
    server.engine.traces = traces.is_some();
    let served = server.serve(address).await;
    if let Some(traces) = traces
        && let Err(error) = tokio::task::spawn_blocking(move || traces.shutdown()).await?
    {
        tracing::warn!("the last traces were not exported: {error}");
    }
    Ok(served?)
}

fn export_traces() -> Result<Option<SdkTracerProvider>> {
    let otlp = |name| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let is_off = variable("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"))
        || variable("OTEL_TRACES_EXPORTER").is_some_and(|it| it == "none");
    let Some(endpoint) = otlp("ENDPOINT").filter(|_| !is_off) else {
        return Ok(None);
    };
    if !endpoint.starts_with("http://") && !endpoint.starts_with("https://") {
        bail!("OTEL_EXPORTER_OTLP_ENDPOINT must be an address like http://localhost:4318");
    }
    if otlp("PROTOCOL").is_some_and(|protocol| protocol != "http/protobuf") {
        bail!(
            "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, which collectors take on port 4318"
        );
    }
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build()?;
    let service = variable("OTEL_SERVICE_NAME").unwrap_or("taskkeep".into());
    let provider = SdkTracerProvider::builder()
        .with_resource(Resource::builder().with_service_name(service).build())
        .with_batch_exporter(exporter)
        .build();
    global::set_text_map_propagator(TraceContextPropagator::new());
    global::set_tracer_provider(provider.clone());
    Ok(Some(provider))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
