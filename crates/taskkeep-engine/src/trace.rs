//! OpenTelemetry spans, for the global tracer provider. Nothing here runs unless
//! [`Settings::traces`](crate::Settings::traces) is set.

use std::collections::HashMap;

use opentelemetry::{
    Context, KeyValue, global,
    trace::{SpanKind, Status, TraceContextExt, Tracer},
};
use taskkeep_core::lifecycle::{Phase, Record};

use crate::TurnInput;

const HEADER: &str = "traceparent";

/// A span, which ends when it is dropped. It holds ids and states, and never content.
pub struct Span(Context);

impl Span {
    /// The span of an A2A request. It is a child of `traceparent`, and then takes its place.
    pub fn request(operation: &'static str, agent: &str, traceparent: &mut Option<String>) -> Self {
        let attributes = vec![KeyValue::new("taskkeep.agent", agent.to_owned())];
        Self::start(operation, SpanKind::Server, attributes, traceparent)
    }

    /// The span of one attempt, which becomes the parent of the agent's own.
    pub(crate) fn turn(agent: &str, input: &mut TurnInput) -> Self {
        let attributes = vec![
            KeyValue::new("taskkeep.agent", agent.to_owned()),
            KeyValue::new("taskkeep.task", input.task_id.clone()),
            KeyValue::new("taskkeep.context", input.context_id.clone()),
            KeyValue::new("taskkeep.reason", format!("{:?}", input.reason).to_lowercase()),
            KeyValue::new("taskkeep.attempt", i64::from(input.attempt)),
        ];
        Self::start("turn", SpanKind::Internal, attributes, &mut input.traceparent)
    }

    /// Marks the span as failed.
    pub fn fail(&self, reason: &'static str) {
        self.0.span().set_status(Status::error(reason));
    }

    /// Notes where a turn left its task.
    pub(crate) fn settle(&self, record: &Record) {
        let state = KeyValue::new("taskkeep.state", record.state.to_string());
        self.0.span().set_attribute(state);
        if record.state == taskkeep_core::model::TaskState::Failed {
            self.fail("the task failed");
        } else if record.turn.interrupted
            && matches!(record.phase, Phase::Ready | Phase::Sleeping { .. })
        {
            self.fail("the attempt crashed");
        }
    }

    fn start(
        name: &'static str,
        kind: SpanKind,
        attributes: Vec<KeyValue>,
        traceparent: &mut Option<String>,
    ) -> Self {
        let mut carrier = HashMap::new();
        carrier.extend(traceparent.take().map(|parent| (HEADER.to_owned(), parent)));
        let parent = global::get_text_map_propagator(|it| it.extract(&carrier));
        let tracer = global::tracer("taskkeep");
        let builder = tracer.span_builder(name).with_kind(kind);
        let span = (builder.with_attributes(attributes)).start_with_context(&tracer, &parent);
        let context = parent.with_span(span);
        global::get_text_map_propagator(|it| it.inject_context(&context, &mut carrier));
        *traceparent = carrier.remove(HEADER);
        Self(context)
    }
}
