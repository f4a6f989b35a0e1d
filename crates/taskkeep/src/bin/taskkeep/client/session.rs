//! Follows a run for the user: keeps the journal, shows what happens, and asks at each pause.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    pin::pin,
    time::Duration,
};

use anyhow::{Result, anyhow};
use clap::{Args, ValueHint};
use taskkeep_client::{Error, Outcome, Paused, Progress, Run};
use taskkeep_core::model::{Message, SendMessageRequest, StreamResponse, Task, TaskState};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Interval, MissedTickBehavior},
};

use super::{
    INTERRUPTED,
    advice::{self, quoted},
    agent::{Agent, Options, Waiting},
    form, is_io,
    live::{self, Live},
    output::{self, Format},
    prompt,
    render::{self, Goods},
    steps,
};

pub(super) const EXIT_STATUSES: &str = "Exit status: 0 completed, 1 error, 2 wrong usage, 3 failed, \
    4 rejected, 5 canceled,\n6 waiting for input, 7 waiting for authorization, 130 detached by Ctrl-C.";

fn exit_status(state: TaskState) -> u8 {
    match state {
        TaskState::Failed => 3,
        TaskState::Rejected => 4,
        TaskState::Canceled => 5,
        TaskState::InputRequired => 6,
        TaskState::AuthRequired => 7,
        _ => 0,
    }
}

/// The flags of the commands that follow a task.
#[derive(Args)]
pub(super) struct Following {
    /// Save file artifacts here [default: at a terminal, the current folder]
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    save: Option<PathBuf>,
    #[command(flatten)]
    pub(super) waiting: Waiting,
    #[command(flatten)]
    pub(super) options: Options,
}

pub(super) struct Session {
    agent: Agent,
    json: bool,
    /// Set at a terminal.
    live: Option<Live>,
    frames: Interval,
    folder: Option<PathBuf>,
    timeout: Option<Duration>,
    /// Whether to stop as soon as the server has the message.
    detached: bool,
    /// The message that the server has not confirmed.
    unconfirmed: Option<String>,
    /// Whether an earlier command may have sent that message.
    recovering: bool,
    task_id: Option<String>,
    /// The command that answers the prompt that is up.
    prompting: Option<String>,
}

impl Session {
    pub(super) fn new(agent: Agent, flags: Following, detached: bool) -> Self {
        let json = flags.options.output == Format::Json;
        let live = (!json && !detached && output::at_terminal()).then(Live::new);
        let mut frames = tokio::time::interval(live::FRAME);
        frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            agent,
            json,
            folder: flags.save.or(live.as_ref().map(|_| ".".into())),
            live,
            frames,
            timeout: flags.waiting.timeout,
            detached,
            unconfirmed: None,
            recovering: false,
            task_id: None,
            prompting: None,
        }
    }

    /// Says which task this is about, before the server does.
    pub(super) fn about(mut self, task_id: &str) -> Self {
        self.task_id = Some(task_id.into());
        self
    }

    /// Follows a message that the journal holds as unconfirmed.
    pub(super) async fn recover(mut self, request: SendMessageRequest) -> Result<u8> {
        self.recovering = true;
        let run = self.agent.client.recover(request);
        self.follow(run).await
    }

    /// Follows `run` to its end, or until Ctrl-C. Returns the exit status.
    pub(super) async fn follow(mut self, run: Run) -> Result<u8> {
        let mut interrupts = signal(SignalKind::interrupt())?;
        let ended = tokio::select! {
            biased;
            _ = interrupts.recv() => None,
            // The hidden prompt sees Ctrl-C before the signal does.
            ended = self.converse(run) => match ended {
                Err(error) if is_io(&error, io::ErrorKind::Interrupted) => None,
                ended => Some(ended),
            },
        };
        self.fresh_line()?;
        ended.unwrap_or_else(|| {
            self.say_detached();
            Ok(INTERRUPTED)
        })
    }

    fn say_detached(&self) {
        let id = quoted(self.handle().unwrap_or("last"));
        output::note(&match (&self.prompting, &self.unconfirmed) {
            (Some(command), _) => {
                format!("\nDetached. The task waits for you.\n  answer: {command}")
            }
            (None, None) => format!("Detached. The task goes on.\n  watch:  taskkeep watch {id}"),
            (None, Some(_)) => format!(
                "Detached before the server confirmed the message.\n  pick it up: taskkeep watch {id}"
            ),
        });
        if let Some(id) = &self.task_id {
            output::note(&format!("  cancel: taskkeep cancel {}", quoted(id)));
        }
    }

    /// What `taskkeep watch` picks this up by.
    fn handle(&self) -> Option<&str> {
        self.unconfirmed.as_deref().or(self.task_id.as_deref())
    }

    async fn converse(&mut self, mut run: Run) -> Result<u8> {
        loop {
            let limit = self.timeout.unwrap_or(Duration::MAX);
            let outcome = match tokio::time::timeout(limit, self.drive(run)).await {
                Ok(outcome) => outcome?,
                Err(_) => return Err(self.timed_out(limit)),
            };
            let pause = match outcome {
                None => return Ok(0),
                Some(Outcome::Message(message)) => return self.show_message(&message).map(|()| 0),
                Some(Outcome::Finished(end)) => {
                    let status = self.show_task(end.task())?;
                    steps::tell_the_cause(&self.agent.client, end.task()).await;
                    return Ok(status);
                }
                Some(Outcome::Paused(pause)) => pause,
            };
            let status = self.show_task(pause.task())?;
            let command = self.agent.next_command(pause.task());
            match self.ask(pause, &command).await? {
                Some(next) => run = next,
                None => {
                    output::note(&format!("To go on: {command}"));
                    return Ok(status);
                }
            }
        }
    }

    fn timed_out(&self, limit: Duration) -> anyhow::Error {
        let (limit, id) =
            (humantime::format_duration(limit), quoted(self.handle().unwrap_or("last")));
        anyhow!(
            "stopped waiting after {limit}, and canceled nothing. To go on: taskkeep watch {id}"
        )
    }

    /// The run that goes on from `pause`, if there is a person to ask and they answer.
    async fn ask(&mut self, pause: Paused, command: &str) -> Result<Option<Run>> {
        if self.live.is_none() || !io::stdin().is_terminal() {
            return Ok(None);
        }
        self.prompting = Some(command.into());
        let credential = match pause.needs_credential() && self.agent.client.takes_credentials() {
            true => prompt::hidden("Credential (hidden), or Enter to reply in words: ").await?,
            false => Some(String::new()),
        };
        let run = match credential.as_deref() {
            None => None,
            Some("") => form::answer(pause.question()).await?.map(|it| pause.answer(it)),
            Some(credential) => Some(pause.authorize(credential)),
        };
        self.prompting = None;
        Ok(run)
    }

    /// Takes one run to its outcome, or to its first event if detached.
    async fn drive(&mut self, mut run: Run) -> Result<Option<Outcome>> {
        if self.detached {
            run = run.return_immediately();
        }
        if let Some(request) = run.request() {
            self.agent.journal.sending(&self.agent.url, request)?;
            self.unconfirmed = request.message.as_ref().map(|it| it.message_id.clone());
        }
        if let Some(live) = &mut self.live {
            live.begin();
        }
        let mut journalled = None;
        while let Some(progress) = self.next(&mut run).await? {
            let Progress::Event(event) = progress else {
                if let Some(live) = &mut self.live {
                    live.set_outage(matches!(progress, Progress::Reconnecting(_)));
                }
                continue;
            };
            let state = run.task().map(|task| task.status.state).unwrap_or_default();
            match journalled.replace(state) {
                None => self.confirm(run.task())?,
                Some(before) if before == state || state.is_settled() => {}
                Some(_) => self.agent.journal.listed(&self.agent.url, run.task())?,
            }
            if self.json {
                output::json(&event.update)?;
            } else if let Some(live) = &mut self.live {
                live.show(&event.update)?;
            }
            if self.detached && !matches!(event.update, StreamResponse::Message(_)) {
                if !self.json {
                    output::line(self.task_id.as_deref().unwrap_or_default())?;
                }
                return Ok(None);
            }
        }
        Ok(Some(run.await?))
    }

    async fn next(&mut self, run: &mut Run) -> Result<Option<Progress>> {
        let mut next = pin!(run.next());
        loop {
            tokio::select! {
                biased;
                next = &mut next => return next.map_err(|error| self.failed(&error)),
                _ = self.frames.tick(), if self.live.is_some() => {
                    self.live.iter_mut().try_for_each(Live::tick)?;
                }
            }
        }
    }

    fn failed(&mut self, error: &Error) -> anyhow::Error {
        // A message that was turned down is not one to pick up later. But a caller who is shut out
        // learns nothing about a try that was made before.
        let refused = match error {
            Error::Denied(_) | Error::OtherOrigin { .. } => !self.recovering,
            Error::CardAddress { .. } => !self.recovering,
            _ => error.kind().is_some() && !error.is_transient(),
        };
        if let Some(id) = self.unconfirmed.take_if(|_| refused)
            && let Err(error) = self.agent.journal.settled(&self.agent.url, &id, None)
        {
            return error;
        }
        let handle = if error.is_transient() { self.handle() } else { self.task_id.as_deref() };
        self.agent.explain(error, handle)
    }

    /// Journals the ids at the server's first word.
    fn confirm(&mut self, task: Option<&Task>) -> Result<()> {
        let Agent { journal, url, .. } = &self.agent;
        match (self.unconfirmed.take(), task) {
            (Some(message_id), task) => journal.settled(url, &message_id, task)?,
            (None, Some(task)) => journal.shown(url, task)?,
            (None, None) => {}
        }
        if let Some(task) = task
            && self.task_id.replace(task.id.clone()).is_none()
            && self.live.is_some()
        {
            self.fresh_line()?;
            output::aside(&format!("task {}", output::one_line(&task.id)));
        }
        Ok(())
    }

    fn fresh_line(&mut self) -> io::Result<()> {
        self.live.iter_mut().try_for_each(Live::fresh_line)
    }

    fn show_message(&mut self, message: &Message) -> Result<()> {
        self.fresh_line()?;
        let mut goods = Goods::of_message(message);
        if !self.json {
            goods.print()?;
        }
        self.save(&goods, None)?;
        if self.live.is_some() && !message.context_id.is_empty() {
            let command = advice::send_in(&self.agent.url, &message.context_id);
            output::aside(&format!("To go on: {command}"));
        }
        Ok(())
    }

    /// Shows a task that has ended or paused. Returns the exit status.
    fn show_task(&mut self, task: &Task) -> Result<u8> {
        let mut goods = Goods::of_task(task);
        match &mut self.live {
            Some(live) => {
                live.settle(&task.artifacts)?;
                if render::last_words_are_the_result(task) {
                    goods.print()?;
                }
            }
            None if self.json => {}
            None => goods.print()?,
        }
        self.agent.journal.shown(&self.agent.url, task)?;
        self.save(&goods, Some(&task.id))?;
        if self.live.is_some() || task.status.state != TaskState::Completed {
            render::status(task);
        }
        Ok(exit_status(task.status.state))
    }

    fn save(&self, goods: &Goods, task_id: Option<&str>) -> Result<()> {
        let folder = self.folder.as_deref();
        match folder.is_some() || !self.json {
            true => goods.save(folder, task_id),
            false => Ok(()),
        }
    }
}
