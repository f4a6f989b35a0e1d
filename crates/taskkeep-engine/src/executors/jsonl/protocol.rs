//! The lines of the `jsonl` protocol.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use taskkeep_core::{
    Json, Metadata,
    blob::write_json,
    from_json,
    lifecycle::{
        Act, Chunk, Conversation, Edit, Edits, Failure, Kept, Remembered, StopReason, Style,
        TurnEnd, Usage,
    },
    model::{AgentCard, Artifact, Message, Part, Task},
};

use crate::{
    agent::{self, Ending, TurnInput},
    read::Context,
};

pub(super) const VERSION: u64 = 1;

const TYPES: &[&str] = &[
    "ready",
    "pong",
    "write",
    "status",
    "artifact",
    "checkpoint",
    "step_start",
    "step",
    "step_failed",
    "usage",
    "read",
    "remember",
    "forget",
    "receive",
    "received",
    "spawn",
    "answer",
    "cancel_child",
    "join",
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
        answer: Answer,
    },
    Ping,
    Piece {
        turn: &'a str,
        file: usize,
        raw: &'a str,
    },
}

/// What a request gets.
#[derive(Serialize)]
pub(super) enum Answer {
    #[serde(rename = "value")]
    Stored(()),
    #[serde(rename = "value")]
    Task(Option<Box<Task>>),
    #[serde(rename = "value")]
    Context(Context),
    #[serde(rename = "value")]
    Memory(Option<Remembered>),
    #[serde(rename = "value")]
    Messages(Vec<Message>),
    #[serde(rename = "value")]
    Child(String),
    #[serde(rename = "error")]
    Error(String),
}

impl Answer {
    /// About how many bytes it takes.
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Task(Some(task)) => task.weight(),
            Self::Context(context) => context.weight(),
            Self::Memory(found) => found.as_ref().map_or(0, Remembered::weight),
            Self::Messages(messages) => messages.iter().map(Message::weight).sum(),
            Self::Stored(()) | Self::Task(None) | Self::Child(_) | Self::Error(_) => 0,
        }
    }
}

impl ToAgent<'_> {
    /// It has a hole for any content that is in the store.
    pub(super) fn line(&self) -> Bytes {
        let mut line = Vec::with_capacity(512);
        write_json(&mut line, self);
        line.push(b'\n');
        line.into()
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

#[derive(Serialize, Deserialize)]
pub(super) struct Ready {
    pub(super) protocol: u64,
    pub(super) slots: Option<std::num::NonZeroU32>,
    pub(super) style: Option<Style>,
    pub(super) card: Option<AgentCard>,
    pub(super) conversation: Option<Conversation>,
    pub(super) steering: Option<bool>,
    #[serde(default, skip_serializing)]
    pub(super) features: Vec<Feature>,
}

/// An optional part of the protocol that an agent speaks.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Feature {
    /// It reports where steps begin, and leaves their output to the server.
    Steps,
    /// It takes large files in `piece` lines.
    Pieces,
    /// It takes files as paths.
    Paths,
    /// It answers `ping` from the loop that runs its turns.
    Ping,
    #[serde(other)]
    Unknown,
}

/// What an agent says within a turn.
pub(super) enum FromAgent {
    /// With the id of a request to answer once the act is on disk.
    Act(Act, Option<Json>),
    ReadTask(String, Json),
    ReadContext(Option<u32>, Json),
    ReadMemory(String, Option<u32>, Json),
    Remember(String, Edit),
    /// With how long to wait for a message.
    Receive(Duration, Json),
    Received,
    Spawn {
        agent: String,
        key: Option<String>,
        parts: Vec<Part>,
        request: Json,
    },
    Answer {
        child: String,
        parts: Vec<Part>,
        request: Json,
    },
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
    written: Option<bool>,
    state: Option<Json>,
    checkpoint: Option<Json>,
    request: Option<Json>,
    task: Option<String>,
    context: Option<bool>,
    retry: Option<bool>,
    seconds: Option<f64>,
    after: Option<f64>,
    types: Option<Json>,
    name: Option<String>,
    value: Option<Json>,
    chunks: Option<Vec<agent::Chunk>>,
    steps: Option<Vec<String>>,
    last: Option<u32>,
    memory: Option<String>,
    key: Option<String>,
    items: Option<Vec<Kept>>,
    agent: Option<String>,
    child: Option<String>,
    schema: Option<Json>,
    error: Option<String>,
    traceback: Option<String>,
}

impl FromAgent {
    /// The error says how the line breaks the protocol.
    pub(super) fn parse(kind: &str, line: &str) -> Result<Self, String> {
        let fields: Fields = from_json(line).map_err(|error| error.message)?;
        let needs = |field: &str| format!("it needs {field}");
        let kept = |value: Option<Json>| Kept {
            value: value.unwrap_or_else(|| ().into()),
            types: fields.types,
        };
        let span = |seconds: Option<f64>, field: &str| {
            let span = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            span.ok_or_else(|| needs(&format!("`{field}`, of zero or more")))
        };
        let within = fields.steps.unwrap_or_default();
        if kind == "write" {
            let chunk = Chunk::named_token(fields.text.ok_or_else(|| needs("`text`"))?);
            return Ok(Self::Act(Act::Write { chunk, within }, None));
        }
        let parts: Vec<Part> = fields
            .text
            .map(Part::text)
            .into_iter()
            .chain(fields.parts.into_iter().flatten())
            .collect();
        let name = fields.name.filter(|name| name.len() <= 256);
        let step = || name.ok_or_else(|| needs("a `name` of at most 256 bytes"));
        let request = || fields.request.clone().ok_or_else(|| needs("`request`"));
        let child = || fields.child.ok_or_else(|| needs("`child`"));
        let failure = || Some(Failure::new(&fields.error?, &fields.traceback.unwrap_or_default()));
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
                    ..Chunk::default()
                };
                let chunk = if fields.written == Some(true) { chunk.as_written() } else { chunk };
                return Ok(Self::Act(Act::Write { chunk, within }, None));
            }
            "checkpoint" => {
                return Ok(Self::Act(Act::Checkpoint(kept(fields.state)), fields.request));
            }
            "step_start" => return Ok(Self::Act(Act::StartStep { name: step()?, within }, None)),
            "step_failed" => return Ok(Self::Act(Act::FailStep(step()?, failure()), None)),
            "usage" => {
                let usage: Usage = from_json(line).map_err(|error| error.message)?;
                usage.check().map_err(|error| error.message)?;
                return Ok(Self::Act(Act::Report { usage, within }, None));
            }
            "step" => {
                let value = kept(fields.value);
                let chunks = fields.chunks.into_iter().flatten().map(Into::into).collect();
                return Ok(Self::Act(
                    Act::FinishStep { name: step()?, value, chunks },
                    fields.request,
                ));
            }
            "read" => {
                let (last, request) = (fields.last, request()?);
                return match (fields.task, fields.context, fields.memory) {
                    (Some(id), ..) => Ok(Self::ReadTask(id, request)),
                    (None, Some(true), _) => Ok(Self::ReadContext(last, request)),
                    (None, _, Some(key)) => Ok(Self::ReadMemory(key, last, request)),
                    _ => Err(needs("`task`, `context` or `memory`")),
                };
            }
            "remember" | "forget" => {
                let key = fields.key.ok_or_else(|| needs("`key`"))?;
                Edits::check_key(&key).map_err(|error| error.message)?;
                let edit = match (fields.items, fields.append) {
                    _ if kind == "forget" => Edit::delete(),
                    (Some(items), Some(true)) => Edit::append(items),
                    (Some(items), _) => {
                        Edit { replaces: true, piece: Some(Remembered::Items(items)) }
                    }
                    (None, Some(true)) => return Err(needs("`items` to append")),
                    (None, _) => Edit::set(kept(fields.value)),
                };
                return Ok(Self::Remember(key, edit));
            }
            "receive" => {
                return Ok(Self::Receive(
                    span(fields.seconds.or(Some(0.0)), "seconds")?,
                    request()?,
                ));
            }
            "received" => return Ok(Self::Received),
            "spawn" => {
                let agent = fields.agent.ok_or_else(|| needs("`agent`"))?;
                return Ok(Self::Spawn { agent, key: fields.key, parts, request: request()? });
            }
            "answer" => return Ok(Self::Answer { child: child()?, parts, request: request()? }),
            "cancel_child" => return Ok(Self::Act(Act::CancelChild(child()?), Some(request()?))),
            "join" => {
                TurnEnd::Join(fields.seconds.map(|_| span(fields.seconds, "seconds")).transpose()?)
            }
            "reply" if parts.is_empty() => return Err(needs("`text` or `parts`")),
            "reply" => TurnEnd::Reply(parts),
            "ask" => match fields.schema {
                None => TurnEnd::Ask(parts),
                Some(schema) => Ending::ask_for(parts, &schema).unwrap_or_else(Ending::fail).kind,
            },
            "need_auth" => TurnEnd::NeedAuth(parts),
            "complete" => TurnEnd::Complete(parts),
            "reject" => TurnEnd::Reject(parts),
            "fail" if fields.retry == Some(true) => {
                let reason =
                    parts.iter().find_map(Part::as_text).unwrap_or("The agent asked for a retry.");
                return Ok(Self::End(match fields.after {
                    None => Ending::retry(reason),
                    after => Ending::retry_after(reason, span(after, "after")?),
                }));
            }
            "fail" => match failure() {
                None => TurnEnd::Fail(parts),
                Some(failure) => {
                    let reason = parts.iter().find_map(Part::as_text);
                    TurnEnd::Error {
                        reason: reason.unwrap_or("The agent hit an error.").into(),
                        failure,
                    }
                }
            },
            "wait" => TurnEnd::Wait(span(fields.seconds, "seconds")?),
            // It only counts if no cancel was sent, and then the agent has left its work undone.
            "stopped" => {
                TurnEnd::Fail(vec![Part::text("The agent stopped before the work was done.")])
            }
            _ => return Err("it has no place in a running turn".into()),
        };
        Ok(Self::End(Ending {
            kind: ending,
            checkpoint: fields.checkpoint.map(|value| kept(Some(value))),
        }))
    }
}
