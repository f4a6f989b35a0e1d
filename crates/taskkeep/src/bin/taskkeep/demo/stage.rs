//! The demo's server processes, and how it shows what happens.

use std::{ffi::OsString, path::Path, process::Stdio};

use anyhow::{Context, Result, bail, ensure};
use console::{StyledObject, style};
use taskkeep::{
    TaskState,
    client::{Client, Finished, Outcome, Progress, Run},
    model::{StreamResponse, TaskStatus},
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

/// This same binary, running as a server.
pub(super) struct Process {
    args: Vec<OsString>,
    child: Child,
    pub(super) url: String,
}

impl Process {
    pub(super) async fn start(command: &[&str], store: &Path) -> Result<Self> {
        let mut args: Vec<OsString> = command.iter().map(Into::into).collect();
        args.extend(["--store".into(), store.into()]);
        Self::spawn(args, "127.0.0.1:0").await
    }

    async fn spawn(args: Vec<OsString>, address: &str) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(&args).args(["--listen", address]).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn()?;
        let mut log =
            BufReader::new(child.stderr.take().context("the server has no stderr")?).lines();
        let mut said = String::new();
        while let Some(line) = log.next_line().await? {
            if let Some((_, url)) = line.split_once("listening on ") {
                let url = url.trim_end_matches('/').to_owned();
                show(
                    "server",
                    style(format!("process {} listens on {url}", child.id().unwrap_or(0))).dim(),
                );
                tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
                return Ok(Self { args, child, url });
            }
            said = line;
        }
        bail!("the demo's server did not start: {said}")
    }

    /// Sends SIGKILL, and starts another server on the same store and port.
    pub(super) async fn crash_and_restart(&mut self) -> Result<()> {
        show("server", style(format!("kill -9 {}", self.child.id().unwrap_or(0))).red().bold());
        self.child.kill().await?;
        *self = Self::spawn(self.args.clone(), self.url.trim_start_matches("http://")).await?;
        Ok(())
    }

    pub(super) async fn client(&self, agent: &str) -> Result<Client> {
        Ok(Client::connect(&format!("{}/{agent}", self.url)).await?)
    }
}

pub(super) fn heading(text: &str) {
    println!("\n{}", style(text).bold());
}

pub(super) fn show(who: &str, what: impl std::fmt::Display) {
    for (number, line) in what.to_string().lines().enumerate() {
        println!("  {:<8}{line}", style(if number == 0 { who } else { "" }).dim());
    }
}

/// Shows `claim` if it holds, and else ends the demo.
pub(super) fn check(holds: bool, claim: &str) -> Result<()> {
    ensure!(holds, "the demo expected this, and it is not so: {claim}");
    show("checked", style(claim).green());
    Ok(())
}

/// The next update of `run`. States and replies are shown.
pub(super) async fn next_update(run: &mut Run) -> Result<Option<StreamResponse>> {
    loop {
        let update = match run.next().await? {
            Some(Progress::Event(event)) => event.update,
            Some(Progress::Reconnected) => {
                show(
                    "client",
                    style("reconnected, and goes on from the last event that it saw").dim(),
                );
                continue;
            }
            Some(Progress::Reconnecting(_)) => continue,
            None => return Ok(None),
        };
        match &update {
            StreamResponse::Message(message) => show("agent", message.text()),
            StreamResponse::Task(task) => show_status(&task.status),
            StreamResponse::StatusUpdate(update) => show_status(&update.status),
            StreamResponse::ArtifactUpdate(_) => {}
        }
        return Ok(Some(update));
    }
}

/// Shows the rest of `run`.
pub(super) async fn follow(mut run: Run) -> Result<Outcome> {
    while next_update(&mut run).await?.is_some() {}
    Ok(run.await?)
}

/// Shows the rest of `run`, which must end in `state`.
pub(super) async fn finish(run: Run, state: TaskState) -> Result<Finished> {
    match follow(run).await? {
        Outcome::Finished(end) if end.state() == state => Ok(end),
        _ => bail!("the demo expected the task to end as {state}"),
    }
}

pub(super) fn show_status(status: &TaskStatus) {
    let words = status.message.as_ref().map(|message| format!("  {}", message.text()));
    show("task", format!("{}{}", colored(status.state), words.unwrap_or_default()));
}

fn colored(state: TaskState) -> StyledObject<TaskState> {
    match state {
        TaskState::Completed => style(state).green(),
        state if state.is_terminal() => style(state).red(),
        state if state.is_paused() => style(state).yellow(),
        state => style(state).cyan(),
    }
}
