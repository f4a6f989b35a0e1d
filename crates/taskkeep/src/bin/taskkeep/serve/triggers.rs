//! When to reload.

use std::{
    future::pending,
    io::{IsTerminal, stderr},
};

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use rustix::process::{self, getpid, kill_process};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::watch::{Files, Watcher};

pub(super) struct Triggers {
    hangups: Signal,
    had_a_terminal: bool,
    watcher: Option<Watcher>,
}

impl Triggers {
    pub(super) fn listen() -> Result<Self> {
        let hangups = signal(SignalKind::hangup()).context("cannot listen for signals")?;
        Ok(Self { hangups, had_a_terminal: stderr().is_terminal(), watcher: None })
    }

    /// From now on, a change to these files is a trigger too.
    pub(super) async fn watch(&mut self, files: Files) {
        self.watcher = Some(Watcher::new(files, self.watcher.take()).await);
    }

    /// Waits for the next. Those that came during the last reload count as one.
    pub(super) async fn next(&mut self) {
        let change = OptionFuture::from(self.watcher.as_mut().map(Watcher::next_change));
        tokio::select! {
            Some(file) = change => tracing::info!("reloading, since {} has changed", file.display()),
            _ = self.hangups.recv() => {
                // A terminal that closes sends SIGHUP too, and must not leave a server behind.
                if self.had_a_terminal && !stderr().is_terminal() {
                    let _ = kill_process(getpid(), process::Signal::TERM);
                    return pending().await;
                }
                tracing::info!("reloading on SIGHUP");
            }
        }
    }
}
