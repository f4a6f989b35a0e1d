//! The lines of the `jsonl` protocol.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use taskkeep_core::{
    Json, Metadata, from_json,
    lifecycle::{Chunk, Ending as Kind, Style},
    model::{AgentCard, Artifact, Part},
    to_json,
};

use crate::{Ending, StopReason, TurnInput, run::Act, turn::SavedStep};

pub(super) const VERSION: u64 = 1;

const TYPES: [&str; 14] = [
    "ready",
    "status",
    "artifact",
    "checkpoint",
    "step",
    "read",
    "complete",
    "fail",
    "reject",
    "reply",
    "wait",
    "ask",
    "need_auth",
    "stopped",
];

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(super) enum ToAgent<'a> {
    Turn {
        turn: &'a str,
        #[serde(flatten)]
        input: &'a TurnInput,
    },
    Cancel {
        turn: &'a str,
        reason: StopReason,
    },
    Result {
        turn: &'a str,
        request: &'a Json,
        #[serde(flatten)]
        outcome: Outcome,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Outcome {
    Value(Box<serde_json::value::RawValue>),
    Error(String),
}

impl Outcome {
    pub(super) fn of(result: Result<impl Serialize, taskkeep_core::Error>) -> Self {
        let value = result.map_err(|error| error.message);
        let value = value.and_then(|value| {
            serde_json::value::to_raw_value(&value).map_err(|error| error.to_string())
        });
        value.map_or_else(Self::Error, Self::Value)
    }
}

impl ToAgent<'_> {
    pub(super) fn line(&self) -> String {
        to_json(self) + "\n"
    }
}

/// Just enough of a line to route it.
#[derive(Deserialize)]
pub(super) struct Heading {
    #[serde(rename = "type")]
    pub(super) kind: String,
    pub(super) turn: Option<String>,
}

impl Heading {
    /// `None` if the line is no protocol object, and so belongs in the log.
    pub(super) fn of(line: &str) -> Option<Self> {
        if !line.starts_with('{') {
            return None;
        }
        let heading = serde_json::from_str(line).ok().or_else(|| Self::of_broken(line))?;
        TYPES.contains(&heading.kind.as_str()).then_some(heading)
    }

    /// A line that is not quite JSON, as with Python's `NaN`, must fail its turn and not be lost.
    fn of_broken(line: &str) -> Option<Self> {
        let strings_after = |key| {
            let values = line.split(key).skip(1);
            values.filter_map(|rest: &str| {
                rest.trim_start_matches([':', ' ']).strip_prefix('"')?.split('"').next()
            })
        };
        Some(Self {
            kind: strings_after(r#""type""#).find(|kind| TYPES.contains(kind))?.into(),
            turn: Some(strings_after(r#""turn""#).next()?.into()),
        })
    }
}

#[derive(Deserialize)]
pub(super) struct Ready {
    pub(super) protocol: u64,
    pub(super) slots: Option<std::num::NonZeroU32>,
    pub(super) style: Option<Style>,
    pub(super) card: Option<AgentCard>,
}

/// What an agent says within a turn.
pub(super) enum FromAgent {
    /// With the id of a request to answer once the act is on disk.
    Act(Act, Option<Json>),
    ReadTask(String, Json),
    ReadContext(Json),
    End(Ending),
}

/// The fields of every line. A tagged enum would round users' numbers.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    text: Option<String>,
    parts: Option<Vec<Part>>,
    metadata: Option<Metadata>,
    artifact: Option<Artifact>,
    append: Option<bool>,
    #[serde(alias = "last_chunk")]
    last_chunk: Option<bool>,
    state: Option<Json>,
    checkpoint: Option<Json>,
    request: Option<Json>,
    task: Option<String>,
    context: Option<bool>,
    retry: Option<bool>,
    seconds: Option<f64>,
    name: Option<String>,
    value: Option<Json>,
    chunks: Option<Vec<Chunk>>,
}

impl FromAgent {
    /// The error says how the line breaks the protocol.
    pub(super) fn parse(kind: &str, line: &str) -> Result<Self, String> {
        let fields: Fields = from_json(line).map_err(|error| error.message)?;
        let needs = |field: &str| format!("it needs {field}");
        let or_null = |value: Option<Json>| value.unwrap_or_else(|| ().into());
        let parts: Vec<Part> = fields
            .text
            .map(Part::text)
            .into_iter()
            .chain(fields.parts.into_iter().flatten())
            .collect();
        let ending = match kind {
            "status" => {
                return Ok(Self::Act(
                    Act::Progress(parts, fields.metadata.unwrap_or_default()),
                    None,
                ));
            }
            "artifact" => {
                let chunk = Chunk {
                    artifact: fields.artifact.ok_or_else(|| needs("`artifact`"))?,
                    append: fields.append.unwrap_or_default(),
                    last_chunk: fields.last_chunk.unwrap_or_default(),
                };
                return Ok(Self::Act(Act::Write(chunk), None));
            }
            "checkpoint" => {
                return Ok(Self::Act(Act::Checkpoint(or_null(fields.state), None), fields.request));
            }
            "step" => {
                let step = SavedStep {
                    value: or_null(fields.value),
                    chunks: fields.chunks.unwrap_or_default(),
                };
                let name = fields
                    .name
                    .filter(|name| name.len() <= 256)
                    .ok_or_else(|| needs("a `name` of at most 256 bytes"))?;
                return Ok(Self::Act(Act::Step(name, step, None), fields.request));
            }
            "read" => {
                return match (fields.task, fields.context, fields.request) {
                    (Some(id), _, Some(request)) => Ok(Self::ReadTask(id, request)),
                    (None, Some(true), Some(request)) => Ok(Self::ReadContext(request)),
                    _ => Err(needs("`request`, and `task` or `context`")),
                };
            }
            "reply" if parts.is_empty() => return Err(needs("`text` or `parts`")),
            "reply" => Kind::Reply(parts),
            "ask" => Kind::Ask(parts),
            "need_auth" => Kind::NeedAuth(parts),
            "complete" => Kind::Complete(parts),
            "reject" => Kind::Reject(parts),
            "fail" if fields.retry == Some(true) => {
                let reason =
                    parts.iter().find_map(Part::as_text).unwrap_or("The agent asked for a retry.");
                return Ok(Self::End(Ending::retry(reason)));
            }
            "fail" => Kind::Fail(parts),
            "wait" => {
                let span =
                    fields.seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                Kind::Wait(span.ok_or_else(|| needs("`seconds`, of zero or more"))?)
            }
            // After a cancel, an ending only frees the slot. Before one, it leaves the work undone.
            "stopped" => {
                Kind::Fail(vec![Part::text("The agent stopped before the work was done.")])
            }
            _ => return Err("it has no place in a running turn".into()),
        };
        Ok(Self::End(Ending { kind: ending, checkpoint: fields.checkpoint }))
    }
}
