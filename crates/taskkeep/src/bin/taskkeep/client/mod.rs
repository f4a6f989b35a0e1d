//! The client commands. They work against any A2A 1.0 server.

mod advice;
mod agent;
mod compose;
mod files;
mod form;
mod inspect;
mod journal;
mod live;
mod output;
mod prompt;
mod receipt;
mod render;
mod retry;
mod session;
mod steps;
mod talk;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::Subcommand;

pub(crate) use self::receipt::of_task as receipt_of;

/// The status of a command that a signal would have ended, as shells report it.
const INTERRUPTED: u8 = 130;
const BROKEN_PIPE: u8 = 141;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show an agent's card
    Card(inspect::Card),
    /// Send a message, and follow its task until it ends or needs you
    #[command(after_help = session::EXIT_STATUSES)]
    Send(talk::Send),
    /// Answer a paused task
    #[command(after_help = session::EXIT_STATUSES)]
    Reply(talk::Reply),
    /// Give a paused task its credential, from stdin or a hidden prompt
    #[command(after_help = session::EXIT_STATUSES)]
    Authorize(talk::Authorize),
    /// Show a task as it is now
    Get(inspect::Get),
    /// Follow a task until it ends or needs you
    #[command(after_help = session::EXIT_STATUSES)]
    Watch(talk::Watch),
    /// Cancel a task
    Cancel(inspect::Cancel),
    /// Run a failed task again from its last finished step, or all that have failed
    #[command(after_help = session::EXIT_STATUSES)]
    Retry(retry::Retry),
    /// List the tasks in your journal, or an agent's
    List(inspect::List),
    /// Get or check the signed receipt of a finished task
    #[command(subcommand)]
    Receipt(receipt::Command),
    /// Print a completion script for your shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Runs the command, and reports its error if it has one. `cli` is the whole command line.
    pub(crate) async fn run(self, cli: clap::Command) -> ExitCode {
        ExitCode::from(match self.dispatch(cli).await {
            Ok(status) => status,
            Err(error) if is_io(&error, io::ErrorKind::BrokenPipe) => BROKEN_PIPE,
            Err(error) => {
                output::note(&format!("taskkeep: {}", output::one_line(&format!("{error:#}"))));
                1
            }
        })
    }

    async fn dispatch(self, mut cli: clap::Command) -> Result<u8> {
        match self {
            Self::Send(command) => return command.run().await,
            Self::Reply(command) => return command.run().await,
            Self::Authorize(command) => return command.run().await,
            Self::Watch(command) => return command.run().await,
            Self::Retry(command) => return command.run().await,
            Self::Card(command) => command.run().await?,
            Self::Get(command) => command.run().await?,
            Self::Cancel(command) => command.run().await?,
            Self::List(command) => command.run().await?,
            Self::Receipt(command) => command.run().await?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut cli, "taskkeep", &mut script);
                output::bytes(&script)?;
            }
        }
        Ok(0)
    }
}

fn is_io(error: &anyhow::Error, kind: io::ErrorKind) -> bool {
    let error = error.downcast_ref::<io::Error>();
    error.is_some_and(|error| error.kind() == kind)
}
