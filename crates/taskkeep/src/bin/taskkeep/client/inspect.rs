//! The commands that make one call and report it: `card`, `get`, `cancel` and `list`.

use std::{collections::HashSet, path::PathBuf};

use anyhow::Result;
use clap::{
    Args, ValueHint,
    builder::{PossibleValuesParser, TypedValueParser},
};
use taskkeep_core::{
    Count, ErrorKind, Timestamp,
    model::{
        AgentCard, DEDUP_EXTENSION, ListTasksRequest, REPLAY_EXTENSION, Role, Task, TaskState,
    },
};

use super::{
    advice,
    agent::{Agent, Options, TaskName, Waiting, normal_url},
    journal::{self, Entry, Journal},
    output::{self, Format},
    render::{self, Goods},
    steps,
};

#[derive(Args)]
pub(crate) struct Card {
    /// The agent's URL, or its card's
    #[arg(value_hint = ValueHint::Url)]
    url: String,
    /// Ask for the card that authenticated callers get
    #[arg(long)]
    extended: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
pub(crate) struct Get {
    #[command(flatten)]
    task: TaskName,
    /// Show this many of the latest messages [default: none as text, all as JSON]
    #[arg(long, value_name = "N")]
    history: Option<u32>,
    /// Save file artifacts here
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    save: Option<PathBuf>,
    /// Show its attempts, steps, errors, usage and children instead. For operators
    #[arg(long, conflicts_with_all = ["history", "save"])]
    steps: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
pub(crate) struct Cancel {
    #[command(flatten)]
    task: TaskName,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
pub(crate) struct List {
    /// Ask this agent. With no URL, list your journal, with each state as last seen
    #[arg(value_hint = ValueHint::Url)]
    url: Option<String>,
    /// Only the tasks of this conversation
    #[arg(long, value_name = "ID")]
    context_id: Option<String>,
    /// Only the tasks in this state
    #[arg(long, value_name = "STATE", value_parser = state_parser())]
    status: Option<TaskState>,
    /// At most this many, the latest first
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: u32,
    #[command(flatten)]
    options: Options,
}

fn state_parser() -> impl TypedValueParser<Value = TaskState> {
    let names = TaskState::ALL.map(|state| &*state.to_string().leak());
    PossibleValuesParser::new(names).try_map(|name| {
        let state = TaskState::ALL.into_iter().find(|it| it.to_string() == name);
        state.ok_or("no such state")
    })
}

impl Card {
    pub(super) async fn run(self) -> Result<()> {
        let url = normal_url(&self.url)?;
        let builder = self.options.builder(&url);
        let card = match self.extended {
            true => async { builder.connect().await?.extended_card().await }.await,
            false => builder.card().await,
        };
        let card = card.map_err(|error| advice::explain(&error, &url, None))?;
        match self.options.output {
            Format::Json => output::json(&card)?,
            Format::Text => describe(&card).iter().try_for_each(|line| output::line(line))?,
        }
        Ok(())
    }
}

fn describe(card: &AgentCard) -> Vec<String> {
    let can = &card.capabilities;
    let flags = [
        (can.streaming, "streaming"),
        (can.push_notifications, "webhooks"),
        (can.extended_agent_card, "an extended card"),
    ];
    let flags = flags.into_iter().filter(|(has, _)| *has == Some(true));
    let extensions = can.extensions.iter().map(|it| match it.uri.as_str() {
        REPLAY_EXTENSION => "replay",
        DEDUP_EXTENSION => "safe resends",
        other => other,
    });
    let features: Vec<&str> = flags.map(|(_, name)| name).chain(extensions).collect();
    let schemes: Vec<&str> = card.security_schemes.keys().map(String::as_str).collect();

    let mut fields = vec![
        ("Name", card.name.clone()),
        ("About", card.description.clone()),
        ("Version", card.version.clone()),
    ];
    fields.extend(card.supported_interfaces.iter().map(|it| {
        let (binding, version) = (&it.protocol_binding, &it.protocol_version);
        ("Interface", format!("{binding:9} {version} {} {}", it.url, it.tenant))
    }));
    fields.extend([
        ("Has", features.join(", ")),
        ("Auth", schemes.join(", ")),
        ("Takes", card.default_input_modes.join(", ")),
        ("Gives", card.default_output_modes.join(", ")),
        ("Manual", card.documentation_url.clone()),
    ]);
    for skill in &card.skills {
        fields.push(("Skill", format!("{}: {}", skill.name, skill.description)));
        fields.extend(skill.examples.iter().map(|it| ("  example", it.clone())));
    }
    fields.retain(|(_, value)| !value.is_empty());
    let lines = fields.iter().map(|(name, value)| format!("{name:10} {}", output::one_line(value)));
    lines.collect()
}

impl Get {
    pub(super) async fn run(self) -> Result<()> {
        let (agent, entry) = Agent::of_task(&self.task, &self.options, &Waiting::default()).await?;
        if self.steps {
            agent.require_taskkeep("show a task's steps")?;
            let outline = agent.client.steps(&entry.id).await;
            let outline = outline.map_err(|error| agent.explain(&error, None))?;
            return match self.options.output {
                Format::Json => Ok(output::json(&outline)?),
                Format::Text => steps::print(outline),
            };
        }
        let mut task = agent.get(&entry.id).await?;
        agent.journal.shown(&agent.url, &task)?;
        let mut goods = Goods::of_task(&task);
        if self.options.output == Format::Json {
            task.trim_history(self.history.map(Count));
            output::json(&task)?;
            return self.save.map_or(Ok(()), |folder| goods.save(Some(&folder), Some(&task.id)));
        }
        output::aside(&output::one_line(&format!("task {}, context {}", task.id, task.context_id)));
        task.trim_history(Some(Count(self.history.unwrap_or(0))));
        for message in &task.history {
            let speaker = if message.role == Role::User { "client" } else { "agent" };
            output::note(&format!("{speaker}: {}", render::said(Some(message))));
        }
        goods.print()?;
        goods.save(self.save.as_deref(), Some(&task.id))?;
        render::status(&task);
        if !task.status.state.is_terminal() {
            output::note(&format!("To go on: {}", agent.next_command(&task)));
        }
        Ok(())
    }
}

impl Cancel {
    pub(super) async fn run(self) -> Result<()> {
        let (agent, entry) = Agent::of_task(&self.task, &self.options, &Waiting::default()).await?;
        let task = match agent.client.cancel_task(&entry.id).await {
            Ok(task) => task,
            Err(error) if error.kind() == Some(ErrorKind::TaskNotCancelable) => {
                let task = agent.get(&entry.id).await?;
                match task.status.state {
                    // Servers differ on a second cancel, and the user has what they asked for.
                    TaskState::Canceled => task,
                    _ => return Err(agent.wrong_state(&task, "and cannot be canceled")),
                }
            }
            Err(error) => return Err(agent.explain(&error, None)),
        };
        agent.journal.shown(&agent.url, &task)?;
        match self.options.output {
            Format::Json => output::json(&task)?,
            Format::Text => output::line(&format!("{} {}", task.id, task.status.state))?,
        }
        Ok(())
    }
}

impl List {
    pub(super) async fn run(self) -> Result<()> {
        let json = self.options.output == Format::Json;
        let Some(url) = &self.url else {
            let entries =
                Journal::open()?.latest(self.context_id.as_deref(), self.status, self.limit)?;
            return match json {
                true => Ok(entries.iter().try_for_each(journal_json)?),
                false => table("LAST SEEN", entries.into_iter().map(journal_row).collect()),
            };
        };
        let agent = Agent::at(url, &self.options, &Waiting::default()).await?;
        let tasks = self.fetch(&agent).await?;
        agent.journal.listed(&agent.url, &tasks)?;
        match json {
            true => Ok(tasks.iter().try_for_each(output::json)?),
            false => table("STATE", tasks.into_iter().map(task_row).collect()),
        }
    }

    async fn fetch(&self, agent: &Agent) -> Result<Vec<Task>> {
        let mut filter = ListTasksRequest {
            context_id: self.context_id.clone().unwrap_or_default(),
            status: self.status.unwrap_or_default(),
            page_size: Some(Count(self.limit.clamp(1, 100))),
            ..ListTasksRequest::default()
        };
        let (mut tasks, mut tokens) = (Vec::new(), HashSet::new());
        while tasks.len() < self.limit as usize {
            let page = agent.client.list_tasks(&filter).await;
            let page = page.map_err(|error| agent.explain(&error, None))?;
            tasks.extend(page.tasks);
            filter.page_token = page.next_page_token;
            if filter.page_token.is_empty() || !tokens.insert(filter.page_token.clone()) {
                break;
            }
        }
        tasks.truncate(self.limit as usize);
        Ok(tasks)
    }
}

/// An entry as the task that it stands for, with its agent's URL, or as the unconfirmed message.
fn journal_json(entry: &Entry) -> std::io::Result<()> {
    if let Some(request) = &entry.request {
        return output::json(request);
    }
    let mut task = Task {
        id: entry.id.clone(),
        context_id: entry.context_id.clone(),
        metadata: [("url".into(), entry.url.as_str().into())].into(),
        ..Task::default()
    };
    task.status.state = entry.state;
    output::json(&task)
}

type Row = [String; 5];

fn journal_row(entry: Entry) -> Row {
    let state = match entry.request {
        Some(_) => "unconfirmed".into(),
        None => entry.state.to_string(),
    };
    [entry.id, state, age(entry.sent_at), entry.url, entry.summary]
}

fn task_row(task: Task) -> Row {
    let asked = output::clipped(&render::said(task.history.first()), 60);
    let (state, age) = (task.status.state.to_string(), age(task.status.timestamp));
    [task.id, state, age, String::new(), asked]
}

fn age(since: Option<Timestamp>) -> String {
    match since.map(|since| journal::now().since(since).as_secs()) {
        None => "-".into(),
        Some(seconds @ ..60) => format!("{seconds}s"),
        Some(seconds @ ..3600) => format!("{}m", seconds / 60),
        Some(seconds @ ..86400) => format!("{}h", seconds / 3600),
        Some(seconds) => format!("{}d", seconds / 86400),
    }
}

/// Prints aligned rows. A terminal gets a heading, and lines that fit.
fn table(state_heading: &str, mut rows: Vec<Row>) -> Result<()> {
    let columns = console::Term::stdout().size_checked().map(|size| usize::from(size.1));
    if output::at_terminal() {
        let Some(first) = rows.first() else {
            output::aside("No tasks.");
            return Ok(());
        };
        let agent = if first[3].is_empty() { "" } else { "AGENT" };
        rows.insert(0, ["TASK", state_heading, "AGE", agent, "MESSAGE"].map(String::from));
    }
    let width =
        |column: usize| rows.iter().map(|row| row[column].len().min(100)).max().unwrap_or(0);
    let widths = [width(0), width(1), width(2), width(3), 0];
    for row in &rows {
        let cells = row.iter().zip(widths).filter(|(cell, _)| !cell.is_empty());
        let cells: Vec<String> = cells.map(|(cell, width)| format!("{cell:width$}")).collect();
        let line = cells.join("  ");
        output::line(
            &columns.map_or_else(|| output::one_line(&line), |it| output::clipped(&line, it)),
        )?;
    }
    Ok(())
}
