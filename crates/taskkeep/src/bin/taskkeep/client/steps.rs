//! `taskkeep get --steps`: what a task did, a line for each thing.

use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use taskkeep_client::Client;
use taskkeep_core::{
    Timestamp,
    lifecycle::Usage,
    model::{Task, TaskState},
};
use tokio::time::timeout;

use super::output::{self, one_line};

/// The task's ending is known by then, so its cause is not worth a long wait.
const CAUSE_TIME: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outline {
    task: TaskView,
    retried_as: Option<String>,
    updates: Vec<Status>,
    entries: Vec<Entry>,
    tree: Tree,
}

#[derive(Deserialize)]
struct TaskView {
    id: String,
    agent: String,
    state: TaskState,
    created: Timestamp,
    cause: Option<String>,
    #[serde(default)]
    usage: Vec<Usage>,
}

#[derive(Deserialize)]
struct Status {
    event: u64,
    at: Timestamp,
    state: TaskState,
}

#[derive(Deserialize)]
struct Entry {
    event: u64,
    at: Timestamp,
    #[serde(flatten)]
    what: Happened,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum Happened {
    Started {
        attempt: u32,
    },
    Crashed {
        attempt: u32,
        cause: String,
    },
    Step {
        name: String,
        started: Option<Timestamp>,
        finished: bool,
        usage: Vec<Usage>,
        error: Option<StepError>,
    },
    Usage(Usage),
    Waiting {
        until: Timestamp,
    },
    Error {
        detail: String,
        traceback: String,
    },
    Operator {
        name: String,
    },
    Retried {
        of: String,
    },
    Version {
        version: String,
    },
    Joining,
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
struct StepError {
    message: String,
}

#[derive(Deserialize)]
struct Tree {
    nodes: Vec<TreeNode>,
    usage: Vec<Usage>,
    more: bool,
}

#[derive(Deserialize)]
struct TreeNode {
    task: TaskView,
    depth: usize,
}

pub(super) fn print(outline: serde_json::Value) -> Result<()> {
    let Outline { task, retried_as, updates, entries, tree } = serde_json::from_value(outline)?;
    let say = |text: String| output::line(&one_line(&text));
    say(format!("task {} of {}, begun {}", task.id, task.agent, task.created))?;
    let statuses =
        updates.iter().map(|status| (status.event, status.at, status.state.to_string(), ""));
    let mut lines: Vec<_> = statuses.chain(entries.iter().filter_map(Entry::line)).collect();
    lines.sort_by_key(|(event, ..)| *event);
    for (_, at, text, traceback) in lines {
        output::line(&format!(
            "{:>9.3}s  {}",
            at.since(task.created).as_secs_f64(),
            one_line(&text)
        ))?;
        traceback.lines().try_for_each(|line| output::line(&format!("{:14}{line}", "")))?;
    }
    for TreeNode { task: child, depth } in &tree.nodes[1.min(tree.nodes.len())..] {
        let about =
            format!("child {} of {}: {}{}", child.id, child.agent, child.state, used(&child.usage));
        output::line(&format!("{}{}", "  ".repeat(depth.saturating_sub(1)), one_line(&about)))?;
    }
    let mut notes = Vec::from_iter(tree.more.then(|| "more children are left out".to_owned()));
    notes.extend(task.usage.iter().map(|usage| format!("usage: {}", amounts(usage))));
    if tree.usage != task.usage {
        notes.extend(
            tree.usage.iter().map(|usage| format!("usage with children: {}", amounts(usage))),
        );
    }
    notes.extend(task.cause.map(|cause| format!("cause: {cause}")));
    notes.extend(retried_as.map(|id| format!("retried as {id}")));
    Ok(notes.into_iter().try_for_each(say)?)
}

/// Says why a task failed, if its server tells this caller. A local one does.
pub(super) async fn tell_the_cause(client: &Client, task: &Task) {
    if task.status.state != TaskState::Failed || !client.takes_credentials() {
        return;
    }
    let Ok(Ok(outline)) = timeout(CAUSE_TIME, client.steps(&task.id)).await else { return };
    let Ok(Outline { updates, entries, .. }) = serde_json::from_value(outline) else { return };
    let ending = updates.last().map(|status| status.event);
    for entry in entries.iter().filter(|entry| Some(entry.event) == ending) {
        if let Happened::Error { detail, traceback } = &entry.what {
            traceback.lines().for_each(output::note);
            if !traceback.contains(detail) {
                output::note(detail);
            }
        }
    }
}

impl Entry {
    /// The event that it follows, its time, its words, and any traceback.
    fn line(&self) -> Option<(u64, Timestamp, String, &str)> {
        let mut below = "";
        let text = match &self.what {
            Happened::Started { attempt } => format!("attempt {attempt} began"),
            Happened::Crashed { attempt, cause } => {
                format!("attempt {attempt} was cut short by the {cause}")
            }
            Happened::Step { name, started, finished, usage, error } => {
                let took = self.at.since(started.unwrap_or(self.at)).as_secs_f64();
                let (ending, why) = match error {
                    Some(error) => ("failed after", format!(": {}", error.message)),
                    None => (if *finished { "took" } else { "was cut off after" }, String::new()),
                };
                format!("step {name:?} {ending} {took:.3}s{}{why}", used(usage))
            }
            Happened::Usage(usage) => format!("used {}", amounts(usage)),
            Happened::Waiting { until } => format!("waiting until {until}"),
            Happened::Error { detail, traceback } => {
                below = traceback;
                format!("error: {detail}")
            }
            Happened::Operator { name } => format!("by the operator {name:?}"),
            Happened::Retried { of } => format!("took over from {of}"),
            Happened::Version { version } => format!("the agent is now version {version:?}"),
            Happened::Joining => "waiting for its children".into(),
            Happened::Unknown => return None,
        };
        Some((self.event, self.at, text, below))
    }
}

fn used(usage: &[Usage]) -> String {
    usage.iter().map(|usage| format!(" ({})", amounts(usage))).collect()
}

fn amounts(Usage { model, input_tokens, output_tokens, cost }: &Usage) -> String {
    let cost = if *cost > 0.0 { format!(", cost {cost}") } else { String::new() };
    format!("{model} {input_tokens} tokens in, {output_tokens} out{cost}").trim_start().into()
}
