//! From the command line to a connected agent, by its URL or by a task in the journal.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::{Args, ValueEnum};
use taskkeep_client::{Binding, Builder, Client, Error};
use taskkeep_core::model::Task;

use super::{
    advice::{self, quoted},
    journal::{Entry, Journal},
    output::Format,
};

/// The flags that every client command takes.
#[derive(Args)]
#[command(next_help_heading = "Connection and output")]
pub(super) struct Options {
    /// Text for people, or JSON with one A2A object a line
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub(super) output: Format,
    /// The token, sent only to the origin that it was given for
    #[arg(long, value_name = "TOKEN", env = "TASKKEEP_TOKEN", hide_env_values = true)]
    bearer: Option<String>,
    /// Add an HTTP header
    #[arg(long, value_name = "NAME:VALUE", value_parser = header)]
    svc_param: Vec<(String, String)>,
    /// Prefer this binding to the card's first
    #[arg(long, value_name = "BINDING", ignore_case = true)]
    transport: Vec<Transport>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Transport {
    #[value(alias = "json-rpc")]
    Jsonrpc,
    #[value(alias = "http+json")]
    Rest,
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("expected NAME:VALUE")?;
    Ok((name.trim().into(), value.trim().into()))
}

/// How long to wait, for the commands that do.
#[derive(Args, Default)]
#[command(next_help_heading = "Waiting")]
pub(super) struct Waiting {
    /// Stop waiting after this long, like 90s. The task goes on
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(super) timeout: Option<Duration>,
    /// How long to try to reach a server that has gone [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    reconnect_for: Option<Duration>,
    /// The longest time between polls of an agent that does not stream [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    poll_interval: Option<Duration>,
}

/// Names a task.
#[derive(Args)]
pub(super) struct TaskName {
    /// The task: its id, a unique prefix, or `last`
    pub(super) task: String,
    /// The agent's URL, for a task that is not in your journal
    #[arg(short, long, value_name = "URL")]
    pub(super) agent_card: Option<String>,
}

/// An agent that answered, and the journal.
pub(super) struct Agent {
    pub(super) client: Client,
    pub(super) journal: Journal,
    pub(super) url: String,
    token_withheld: bool,
}

/// The one spelling of an address that the journal uses.
pub(super) fn normal_url(address: &str) -> Result<String> {
    let url = Client::builder(address).url()?;
    Ok(url.as_str().trim_end_matches('/').into())
}

impl Options {
    fn token(&self) -> Option<&str> {
        self.bearer.as_deref().map(str::trim).filter(|it| !it.is_empty())
    }

    /// The settings for an address that the user typed.
    pub(super) fn builder(&self, url: &str) -> Builder {
        self.builder_with(url, self.token())
    }

    fn builder_with(&self, url: &str, token: Option<&str>) -> Builder {
        let mut builder = token.into_iter().fold(Client::builder(url), Builder::token);
        for (name, value) in &self.svc_param {
            builder = builder.header(name, value);
        }
        for transport in &self.transport {
            builder = builder.prefer(match transport {
                Transport::Jsonrpc => Binding::JsonRpc,
                Transport::Rest => Binding::Rest,
            });
        }
        builder
    }
}

impl Agent {
    pub(super) async fn at(address: &str, options: &Options, waiting: &Waiting) -> Result<Self> {
        let url = normal_url(address)?;
        Self::connect(Journal::open()?, url, true, options, waiting).await
    }

    /// The agent of a task, and its entry, which may be an unconfirmed message's.
    pub(super) async fn of_entry(
        name: &TaskName,
        options: &Options,
        waiting: &Waiting,
    ) -> Result<(Self, Entry)> {
        let journal = Journal::open()?;
        let named = name.agent_card.as_deref().map(normal_url).transpose()?;
        let entry = match (journal.find(&name.task, named.as_deref())?, &named) {
            (Some(entry), _) => entry,
            (None, Some(url)) if !name.task.is_empty() => {
                Entry { id: name.task.clone(), url: url.clone(), ..Entry::default() }
            }
            (None, _) => bail!(
                "no task in your journal starts with {:?}. For a task from elsewhere add --agent-card URL; to see yours: taskkeep list",
                name.task
            ),
        };
        let agent = Self::connect(journal, entry.url.clone(), named.is_some(), options, waiting);
        Ok((agent.await?, entry))
    }

    /// The agent of a task, and the task's entry.
    pub(super) async fn of_task(
        name: &TaskName,
        options: &Options,
        waiting: &Waiting,
    ) -> Result<(Self, Entry)> {
        let (agent, entry) = Self::of_entry(name, options, waiting).await?;
        let entry = agent.task_of(entry)?;
        Ok((agent, entry))
    }

    /// `entry`, or the task that it answers if it is an unconfirmed message's.
    pub(super) fn task_of(&self, entry: Entry) -> Result<Entry> {
        let Some(message) = entry.request.as_ref().and_then(|it| it.message.as_ref()) else {
            return Ok(entry);
        };
        self.journal.find(&message.task_id, Some(&self.url))?.ok_or_else(|| {
            let id = quoted(&entry.id);
            anyhow!("the server has not confirmed message {id}, so its task is not known. Pick it up: taskkeep watch {id}")
        })
    }

    async fn connect(
        journal: Journal,
        url: String,
        named: bool,
        options: &Options,
        waiting: &Waiting,
    ) -> Result<Self> {
        let origin = Client::builder(&url).url()?.origin().ascii_serialization();
        let token_withheld = match options.token() {
            Some(token) => !journal.lets_token_go(token, &origin, named)?,
            None => false,
        };
        let mut builder = options.builder_with(&url, options.token().filter(|_| !token_withheld));
        builder = waiting.reconnect_for.into_iter().fold(builder, Builder::reconnect_for);
        builder = waiting.poll_interval.into_iter().fold(builder, Builder::poll_interval);
        let connected = builder.connect().await;
        Ok(Self {
            client: connected.map_err(|error| advice::explain(&error, &url, None))?,
            journal,
            url,
            token_withheld,
        })
    }

    pub(super) async fn get(&self, id: &str) -> Result<Task> {
        let task = self.client.get_task(id).await;
        task.map_err(|error| self.explain(&error, None))
    }

    /// Refuses, for a call that is not part of A2A, a server that is not known to have it.
    pub(super) fn require_taskkeep(&self, to_do: &str) -> Result<()> {
        match self.client.takes_credentials() {
            true => Ok(()),
            false => bail!("only a taskkeep server can {to_do}, and {} is not one", self.url),
        }
    }

    pub(super) fn explain(&self, error: &Error, id: Option<&str>) -> anyhow::Error {
        if self.token_withheld && matches!(error, Error::Denied(_)) {
            return anyhow!(
                "the server wants a token, and yours was given for another origin. To send it here too, add: --agent-card {}",
                quoted(&self.url)
            );
        }
        advice::explain(error, &self.url, id)
    }

    pub(super) fn next_command(&self, task: &Task) -> String {
        advice::next_command(&self.url, task, self.client.takes_credentials())
    }

    /// The error for a task whose state does not allow what was asked.
    pub(super) fn wrong_state(&self, task: &Task, problem: &str) -> anyhow::Error {
        let state = task.status.state;
        let lead = match state.is_terminal() {
            true => "To build on it, start a new task",
            false => "Next",
        };
        anyhow!("the task is {state}, {problem}. {lead}: {}", self.next_command(task))
    }
}
