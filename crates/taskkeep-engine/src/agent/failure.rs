//! What an operator is told of an error in Rust.

use std::any::Any;

use taskkeep_core::lifecycle::Failure;

use super::AgentError;

/// Its sources stand in for a traceback.
pub(crate) fn failure_of(error: &AgentError) -> Failure {
    let sources = std::iter::successors(error.source(), |error| error.source());
    let sources: Vec<_> = sources.map(|source| format!("Caused by: {source}")).collect();
    Failure::new(&error.to_string(), &sources.join("\n"))
}

pub(crate) fn panicked(payload: Box<dyn Any + Send>) -> AgentError {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    match text.or_else(|| payload.downcast_ref::<&str>().copied()) {
        Some(text) => format!("the agent panicked: {text}").into(),
        None => "the agent panicked".into(),
    }
}
