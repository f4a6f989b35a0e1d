//! `/healthz`, `/readyz` and `/metrics`.

use std::{
    collections::BTreeMap,
    fmt::Write,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, request::Parts},
    response::Response,
    routing::get,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use taskkeep_core::{Error, model::TaskState};
use taskkeep_engine::Viewer;
use tokio::{sync::Mutex, time::timeout};

use crate::{
    access::no_credential,
    config::SetupError,
    server::Server,
    wire::{
        fault::{Fault, Kind},
        response::respond,
    },
};

const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";
const SECONDS: [f64; 16] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0,
    3600.0, 21600.0,
];
const STORE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the result of a test write is reused. Anyone may ask for `/readyz`, and must not be
/// able to flood the store that way.
const VERDICT_LASTS: Duration = Duration::from_millis(500);

static RECORDED: OnceLock<PrometheusHandle> = OnceLock::new();

/// When the store was last tried, and whether it took a write.
type Verdict = Mutex<Option<(Instant, bool)>>;

/// Installs the process's `metrics` recorder, so that `/metrics` has times and counters beside
/// what it reads from the store. Leave it out if your program has a recorder of its own.
pub fn record_metrics() -> Result<(), SetupError> {
    let failed =
        |error: &dyn std::fmt::Display| SetupError(format!("cannot record metrics: {error}"));
    let handle = (PrometheusBuilder::new().set_buckets(&SECONDS))
        .and_then(PrometheusBuilder::install_recorder)
        .map_err(|error| failed(&error))?;
    let handle = RECORDED.get_or_init(|| handle);
    metrics::describe_histogram!(
        "taskkeep_queue_wait_seconds",
        "How long turns waited for a slot."
    );
    metrics::describe_histogram!("taskkeep_turn_seconds", "How long attempts of turns ran.");
    metrics::describe_histogram!("taskkeep_commit_seconds", "How long the store's commits took.");
    metrics::describe_counter!("taskkeep_requests_total", "A2A operations, by outcome.");
    metrics::describe_counter!("taskkeep_retries_total", "Crashed attempts that are tried again.");
    metrics::describe_counter!(
        "taskkeep_memory_refusals_total",
        "Requests refused for want of memory."
    );
    metrics::describe_counter!("taskkeep_agent_restarts_total", "Tries to replace a process.");
    metrics::describe_counter!("taskkeep_reloads_total", "Reloads, by outcome.");
    metrics::describe_counter!("taskkeep_damaged_reads_total", "Reads that found damage.");
    metrics::describe_counter!("taskkeep_webhook_failures_total", "Failed webhook calls.");
    metrics::describe_counter!("taskkeep_input_tokens_total", "Tokens that models read.");
    metrics::describe_counter!("taskkeep_output_tokens_total", "Tokens that models wrote.");
    metrics::describe_counter!("taskkeep_cost_millionths_total", "What agents say they spent.");
    // Samples pile up until they are sorted into buckets, whether or not anyone scrapes.
    let upkeep = move || {
        loop {
            std::thread::sleep(Duration::from_secs(1));
            handle.run_upkeep();
        }
    };
    let thread = std::thread::Builder::new().name("metrics".into());
    thread.spawn(upkeep).map(drop).map_err(|error| failed(&error))
}

pub(crate) fn routes() -> Router<Arc<Server>> {
    let verdict = Arc::new(Verdict::default());
    let ready =
        move |State(server): State<Arc<Server>>| async move { ready(&server, &verdict).await };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
}

async fn ready(server: &Server, verdict: &Verdict) -> (StatusCode, String) {
    let mut problems = String::new();
    if !takes_writes(server, verdict).await {
        problems.push_str("the store takes no writes\n");
    }
    for service in server.engine.all_services().iter().filter(|it| !it.is_ready()) {
        let _ = writeln!(problems, "the agent {} takes no turns", service.spec().name);
    }
    match problems.is_empty() {
        true => (StatusCode::OK, "ok\n".into()),
        false => (StatusCode::SERVICE_UNAVAILABLE, problems),
    }
}

async fn takes_writes(server: &Server, verdict: &Verdict) -> bool {
    let mut verdict = verdict.lock().await;
    if let Some((_, known)) = verdict.filter(|(at, _)| at.elapsed() < VERDICT_LASTS) {
        return known;
    }
    let written = timeout(STORE_TIMEOUT, server.inspector.takes_writes()).await.unwrap_or(false);
    *verdict = Some((Instant::now(), written));
    written
}

async fn scrape(State(server): State<Arc<Server>>, request: Parts) -> Result<Response, Fault> {
    let identity = server.gate.identify(&request).await?;
    if server.config.auth.takes_credentials() && !identity.operator {
        return Err(match identity.is_anonymous() {
            true => no_credential(),
            false => Fault::new(Kind::Forbidden, "The metrics are for operators."),
        });
    }
    let mut text = RECORDED.get().map(PrometheusHandle::render).unwrap_or_default();
    let agents = server.engine.all_services().iter().map(|service| {
        let labels = format!("{{agent={:?}}}", service.spec().name);
        (labels, u8::from(service.is_ready()))
    });
    gauge(&mut text, "agent_up", "Whether the agent can take a turn.", agents);
    let pools =
        server.engine.memory_in_use().map(|(pool, bytes)| (format!("{{use={pool:?}}}"), bytes));
    gauge(&mut text, "memory_budget_used_bytes", "What is taken of the memory budget.", pools);
    // A store that is down must not fail the scrape: that is when the other metrics matter most.
    let stored = timeout(STORE_TIMEOUT, stored(&server)).await;
    let stored = stored.ok().and_then(Result::ok);
    let up = [(String::new(), u8::from(stored.is_some()))];
    gauge(&mut text, "store_up", "Whether the store could be read.", up);
    Ok(respond(PROMETHEUS, text + &stored.unwrap_or_default()))
}

async fn stored(server: &Server) -> Result<String, Error> {
    let labels = |agent: &str, state: TaskState| format!("{{agent={agent:?},state=\"{state}\"}}");
    let mut tasks = BTreeMap::new();
    for service in server.engine.all_services() {
        tasks.extend(TaskState::ALL.map(|state| (labels(&service.spec().name, state), 0)));
    }
    for tally in server.inspector.counts(Viewer::Operator).await? {
        tasks.insert(labels(&tally.agent, tally.state), tally.tasks);
    }
    let backlog = server.inspector.backlog().await?;
    let webhooks = [("pending", backlog.pending), ("abandoned", backlog.abandoned)]
        .map(|(state, count)| (format!("{{state=\"{state}\"}}"), count));
    let lag = backlog.since.map_or(0.0, |since| server.now().since(since).as_secs_f64());

    let mut text = String::new();
    gauge(&mut text, "tasks", "The tasks in the store.", tasks);
    gauge(&mut text, "webhooks", "Webhooks with events left to send.", webhooks);
    let help = "How long the pending webhook that is furthest behind has been due or failing.";
    gauge(&mut text, "outbox_lag_seconds", help, [(String::new(), lag)]);
    Ok(text)
}

fn gauge<V: std::fmt::Display>(
    text: &mut String,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (String, V)>,
) {
    let _ = writeln!(text, "# HELP taskkeep_{name} {help}\n# TYPE taskkeep_{name} gauge");
    for (labels, value) in samples {
        let _ = writeln!(text, "taskkeep_{name}{labels} {value}");
    }
}
