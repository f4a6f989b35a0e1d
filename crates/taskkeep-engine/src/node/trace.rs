//! OpenTelemetry spans, for the global tracer provider. Nothing here runs unless
//! [`Settings::traces`](crate::Settings::traces) is set.

use std::{collections::HashMap, time::SystemTime};

use opentelemetry::{
    Context, KeyValue, global,
    trace::{Span as _, SpanKind, Status, TraceContextExt, Tracer},
};
use taskkeep_core::{
    Timestamp,
    lifecycle::{Entry, EntryKind, Failure, Record, Usage},
    model::TaskState,
};

const HEADERS: [&str; 2] = ["traceparent", "tracestate"];

/// The values of [`HEADERS`].
type TraceContext<'a> = [&'a mut Option<String>; 2];

/// A span, which ends when it is dropped. It holds ids, states and errors, and no message or result.
pub struct Span(Context);

impl Span {
    /// The span of an A2A request. It is a child of `trace`, which is a `traceparent` and a
    /// `tracestate`, and then takes its place.
    pub fn request(operation: &'static str, agent: &str, trace: TraceContext) -> Self {
        let attributes = vec![KeyValue::new("taskkeep.agent", agent.to_owned())];
        Self::start(operation, SpanKind::Server, attributes, trace)
    }

    /// The span of one attempt, which becomes the parent of the agent's own.
    pub(crate) fn turn(record: &Record, trace: TraceContext) -> Self {
        let attributes = vec![
            KeyValue::new("taskkeep.agent", record.scope.agent.clone()),
            KeyValue::new("taskkeep.task", record.id.clone()),
            KeyValue::new("taskkeep.context", record.context.clone()),
            KeyValue::new("taskkeep.reason", format!("{:?}", record.reason()).to_lowercase()),
            KeyValue::new("taskkeep.attempt", i64::from(record.attempt())),
        ];
        Self::start("turn", SpanKind::Internal, attributes, trace)
    }

    /// Marks the span as failed.
    pub fn fail(&self, reason: &'static str) {
        self.0.span().set_status(Status::error(reason));
    }

    /// Adds a turn's new entries: a span for each step, and an event for usage or an error outside one.
    pub(crate) fn note(&self, entries: &[Entry]) {
        let time = |at: Timestamp| SystemTime::UNIX_EPOCH + at.since(Timestamp::default());
        for Entry { at, kind, .. } in entries {
            match kind {
                EntryKind::Step { name, started, bytes, usage, error, .. } => {
                    let tracer = global::tracer("taskkeep");
                    let named = KeyValue::new("taskkeep.step", name.clone());
                    let mut step = (tracer.span_builder("step"))
                        .with_start_time(time(started.unwrap_or(*at)))
                        .with_attributes([named].into_iter().chain(of_usage(usage)))
                        .start_with_context(&tracer, &self.0);
                    if let Some(failure) = error {
                        step.add_event_with_timestamp("exception", time(*at), of_failure(failure));
                    }
                    if bytes.is_none() {
                        step.set_status(Status::error("the step did not finish"));
                    }
                    step.end_with_timestamp(time(*at));
                }
                EntryKind::Usage(_) => self.0.span().add_event("usage", of_usage(kind.usage())),
                EntryKind::Error(failure) => {
                    self.0.span().add_event("exception", of_failure(failure))
                }
                _ => {}
            }
        }
    }

    /// Notes where a turn left its task.
    pub(crate) fn settle(&self, record: &Record, crashed: bool) {
        let state = KeyValue::new("taskkeep.state", record.state.to_string());
        self.0.span().set_attribute(state);
        if record.state == TaskState::Failed {
            self.fail("the task failed");
        } else if crashed {
            self.fail("the attempt crashed");
        }
    }

    fn start(
        name: &'static str,
        kind: SpanKind,
        attributes: Vec<KeyValue>,
        mut trace: TraceContext,
    ) -> Self {
        let mut carrier = HashMap::new();
        for (name, value) in HEADERS.into_iter().zip(&mut trace) {
            carrier.extend(value.take().map(|value| (name.to_owned(), value)));
        }
        let parent = global::get_text_map_propagator(|it| it.extract(&carrier));
        let tracer = global::tracer("taskkeep");
        let builder = tracer.span_builder(name).with_kind(kind);
        let span = (builder.with_attributes(attributes)).start_with_context(&tracer, &parent);
        let context = parent.with_span(span);
        carrier.clear();
        global::get_text_map_propagator(|it| it.inject_context(&context, &mut carrier));
        for (name, value) in HEADERS.into_iter().zip(trace) {
            *value = carrier.remove(name).filter(|value| !value.is_empty());
        }
        Self(context)
    }
}

/// In OpenTelemetry's conventions for generative AI, which have no name for a cost.
fn of_usage(used: &[Usage]) -> Vec<KeyValue> {
    if used.is_empty() {
        return Vec::new();
    }
    let models: Vec<_> = used.iter().map(|usage| usage.model.as_str()).collect();
    let sum = |tokens: fn(&Usage) -> u64| used.iter().map(tokens).sum::<u64>() as i64;
    vec![
        KeyValue::new("gen_ai.request.model", models.join(", ")),
        KeyValue::new("gen_ai.usage.input_tokens", sum(|usage| usage.input_tokens)),
        KeyValue::new("gen_ai.usage.output_tokens", sum(|usage| usage.output_tokens)),
        KeyValue::new("taskkeep.cost", used.iter().map(|usage| usage.cost).sum::<f64>()),
    ]
}

fn of_failure(failure: &Failure) -> Vec<KeyValue> {
    vec![
        KeyValue::new("exception.message", failure.message().to_owned()),
        KeyValue::new("exception.stacktrace", failure.traceback().to_owned()),
    ]
}
