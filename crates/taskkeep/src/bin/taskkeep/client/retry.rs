//! `taskkeep retry`: runs one failed task again, or all of an agent's that match.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, ValueHint, builder::NonEmptyStringValueParser};
use serde::{Deserialize, Serialize};
use serde_json::json;
use taskkeep_client::Error;
use taskkeep_core::{ErrorKind, Timestamp};

use super::{
    advice::quoted,
    agent::{Agent, TaskName},
    journal,
    output::{self, Format},
    session::{Following, Session},
};

#[derive(Args)]
pub(crate) struct Retry {
    /// The failed task: its id, a unique prefix, or `last`
    #[arg(required_unless_present = "failed")]
    task: Option<String>,
    /// The agent's URL, for a task that is not in your journal
    #[arg(short, long, value_name = "URL")]
    agent_card: Option<String>,
    /// Print the new task's id, and do not wait
    #[arg(long = "async", aliases = ["no-wait", "return-immediately"])]
    detached: bool,
    /// In place of a task: every failed task of this agent that has not been retried
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url, conflicts_with_all = ["task", "agent_card"])]
    failed: Option<String>,
    /// Only those that failed within this time, like 2h
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, conflicts_with = "task")]
    since: Option<Duration>,
    /// Only this owner's. An operator's token otherwise covers every owner
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new(), conflicts_with = "task")]
    owner: Option<String>,
    /// Only those with this cause, but for its numbers and quoted values
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new(), conflicts_with = "task")]
    cause: Option<String>,
    /// List them with their causes, and retry none
    #[arg(long, conflicts_with = "task")]
    dry_run: bool,
    #[command(flatten)]
    flags: Following,
}

#[derive(Deserialize)]
struct Retried {
    tasks: Vec<Outcome>,
    matching: usize,
    more: bool,
    until: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    id: String,
    cause: String,
    retry: Option<String>,
    refused: Option<String>,
}

impl Retry {
    pub(super) async fn run(self) -> Result<u8> {
        match &self.failed {
            Some(url) => self.all(url).await.map(|()| 0),
            None => self.one().await,
        }
    }

    async fn one(self) -> Result<u8> {
        let Self { task, agent_card, detached, flags, .. } = self;
        let name = TaskName { task: task.unwrap_or_default(), agent_card };
        let (agent, entry) = Agent::of_task(&name, &flags.options, &flags.waiting).await?;
        agent.require_taskkeep("run a task again")?;
        let task = agent.client.retry(&entry.id).await.map_err(|error| match error.kind() {
            Some(ErrorKind::UnsupportedOperation) => {
                anyhow!("{error} See it: taskkeep get {}", quoted(&entry.id))
            }
            _ => agent.explain(&error, None),
        })?;
        agent.journal.listed(&agent.url, [&task])?;
        if detached {
            match flags.options.output {
                Format::Json => output::json(&task)?,
                Format::Text => output::line(&task.id)?,
            }
            return Ok(0);
        }
        output::aside(&output::one_line(&format!("task {} is the retry of {}", task.id, entry.id)));
        let run = agent.client.watch(&task.id);
        Session::new(agent, flags, false).about(&task.id).follow(run).await
    }

    async fn all(&self, url: &str) -> Result<()> {
        let agent = Agent::at(url, &self.flags.options, &self.flags.waiting).await?;
        agent.require_taskkeep("run a task again")?;
        let mut filter = json!({"all": true, "dryRun": self.dry_run});
        let since = self.since.map(|span| {
            let epoch = Timestamp::default();
            epoch.after(journal::now().since(epoch).saturating_sub(span)).to_string()
        });
        for (name, value) in [("since", &since), ("owner", &self.owner), ("cause", &self.cause)] {
            value.iter().for_each(|value| filter[name] = json!(value));
        }
        let mut retried = 0;
        let left = loop {
            let reply = agent.client.retry_failed(filter.clone()).await;
            let reply = reply.map_err(|error: Error| agent.explain(&error, None))?;
            let Retried { tasks, matching, more, until } = serde_json::from_value(reply)?;
            let done = tasks.iter().filter(|task| task.retry.is_some()).count();
            // One that is refused comes again in the next call.
            for task in tasks.iter().filter(|task| task.retry.is_some() || !more) {
                self.show(task)?;
            }
            (retried, filter["until"]) = (retried + done, json!(until));
            if !more {
                break matching - done;
            }
        };
        let counted =
            |count: usize| format!("{count} failed task{}", if count == 1 { "" } else { "s" });
        if self.dry_run {
            output::note(&format!("Would retry {}.", counted(left)));
            return Ok(());
        }
        output::note(&format!("Retried {}.", counted(retried)));
        ensure!(
            left == 0,
            "{} could not be retried. Run this again once the cause has passed",
            counted(left)
        );
        Ok(())
    }

    fn show(&self, task: &Outcome) -> std::io::Result<()> {
        let rest = match (&task.retry, &task.refused) {
            _ if self.flags.options.output == Format::Json => return output::json(task),
            (Some(retry), _) => retry,
            (None, Some(refusal)) => &format!("refused: {refusal}"),
            (None, None) => &task.cause,
        };
        output::line(&output::one_line(&format!("{}  {rest}", task.id)))
    }
}
