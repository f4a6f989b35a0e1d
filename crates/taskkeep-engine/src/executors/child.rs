//! Starts a program in a process group that cannot outlive the server.

use std::{
    collections::VecDeque,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::{
    fs::Access,
    process::{Pid, Signal, kill_process_group},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::{ChildStdin, ChildStdout, Command},
    task::JoinHandle,
    time::timeout,
};

use crate::settings::StartError;

/// Longer lines of an agent's log are cut into several.
const LOG_LINE_BYTES: u64 = 16 << 10;

const WATCHDOG: &str =
    r#"trap '' HUP INT TERM; read _; kill -s TERM 0; rm -rf -- "$@"; kill -s KILL 0"#;

/// The variables that hold the server's own secrets, or say where they are.
const SERVER_SECRETS: [&str; 10] = [
    "OTEL_EXPORTER_OTLP_CLIENT_KEY",
    "OTEL_EXPORTER_OTLP_HEADERS",
    "OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY",
    "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
    "PGPASSFILE",
    "PGPASSWORD",
    "PGSERVICEFILE",
    "PGSSLKEY",
    "TASKKEEP_SECRET_FILE",
    "TASKKEEP_STORE",
];

/// A command to run as an agent. It is never passed through a shell.
#[derive(Debug, Clone, Default)]
pub struct Program {
    /// The program, then its arguments.
    pub command: Vec<OsString>,
    /// The folder that it runs in, and that a relative path to it starts from.
    pub folder: PathBuf,
    /// Variables to add to the server's own. Of those it never gets the database's password, the
    /// trace collector's headers or the like, unless they are given here.
    pub env: Vec<(String, String)>,
    /// The names of further variables of the server that it must not get.
    pub withheld: Vec<String>,
    /// Whether a debugger may hold it. A process that does not answer is then left as it is.
    pub debugged: bool,
}

/// A running program. Dropping it kills the program, and whatever that has started.
pub(super) struct Child {
    process: tokio::process::Child,
    group: Pid,
    /// Gives the end of its stderr, once that is closed.
    stderr: JoinHandle<Vec<u8>>,
    /// Leads the group, and kills it when its stdin closes, as it does however the server dies.
    _watchdog: tokio::process::Child,
}

pub(super) fn refuse(agent: &str, problem: &str) -> StartError {
    StartError::Setup(format!("agent {agent:?}: {problem}"))
}

impl Program {
    /// Makes the paths absolute, and refuses a program that is not there to run.
    pub(super) fn resolve(mut self) -> Result<Self, String> {
        self.folder = std::path::absolute(Path::new(".").join(&self.folder))
            .map_err(|error| error.to_string())?;
        let name = self.command.first_mut().ok_or("`command` is empty")?;
        let own_path =
            self.env.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| path.into());
        let path = own_path.or_else(|| std::env::var_os("PATH"));
        match which::which_in(&name, path, &self.folder) {
            Ok(found) => *name = found.into(),
            Err(_) => {
                let beside = self.folder.join(&name);
                let fix = if !beside.is_file() {
                    "Install it, or correct `command`: the program comes first, and each argument is an item of its own"
                } else if rustix::fs::access(&beside, Access::EXEC_OK).is_ok() {
                    "To run the file of that name, start its path with ./"
                } else {
                    "The file is not executable: `chmod +x` it, or put its interpreter first in `command`"
                };
                return Err(format!("cannot find the command {name:?}. {fix}"));
            }
        }
        Ok(self)
    }

    /// Starts it, with its stderr going to the log. If the server dies, `scratch` is deleted.
    pub(super) fn spawn(
        &self,
        source: LogSource,
        env: &[(&str, &std::ffi::OsStr)],
        scratch: Option<&Path>,
    ) -> io::Result<(Child, ChildStdin, ChildStdout)> {
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "taskkeep-watchdog"])
            .args(scratch)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let lost = || io::Error::other("the process vanished as it started");
        let group =
            watchdog.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or_else(lost)?;
        let mut command = Command::new(&self.command[0]);
        for name in SERVER_SECRETS.into_iter().chain(self.withheld.iter().map(String::as_str)) {
            command.env_remove(name);
        }
        let mut process = command
            .args(&self.command[1..])
            .current_dir(&self.folder)
            // Python holds back what it prints into a pipe, which would stall a stream.
            .env("PYTHONUNBUFFERED", "1")
            .envs(self.env.iter().cloned())
            .envs(env.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(group.as_raw_nonzero().get())
            .spawn()?;
        let (stdin, stdout) = process.stdin.take().zip(process.stdout.take()).ok_or_else(lost)?;
        let stderr = tokio::spawn(source.drain(process.stderr.take().ok_or_else(lost)?));
        Ok((Child { process, group, stderr, _watchdog: watchdog }, stdin, stdout))
    }
}

impl Child {
    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.process.wait().await
    }

    /// The end of its stderr, once it has ended. A process that has left the group may hold that open.
    pub(super) async fn last_words(mut self) -> String {
        let tail = timeout(Duration::from_secs(1), &mut self.stderr).await;
        String::from_utf8_lossy(&tail.ok().and_then(Result::ok).unwrap_or_default()).into()
    }

    /// The watchdog is not reaped before this is dropped, so the group's id cannot be another's.
    pub(super) fn signal(&self, signal: Signal) {
        let _ = kill_process_group(self.group, signal);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// Whose output a line of the log is.
#[derive(Clone)]
pub(super) struct LogSource {
    pub(super) agent: String,
    pub(super) task: Option<String>,
}

impl LogSource {
    pub(super) fn log(&self, line: &[u8]) {
        let line = String::from_utf8_lossy(&line[..line.len().min(LOG_LINE_BYTES as usize)]);
        let line = line.trim_end().replace(|c: char| c.is_control() && c != '\t', "\u{fffd}");
        if !line.is_empty() {
            tracing::info!(target: "agent", agent = self.agent, task = self.task, "{line}");
        }
    }

    async fn drain(self, stderr: impl AsyncRead + Unpin) -> Vec<u8> {
        let (mut stderr, mut line, mut tail) =
            (BufReader::new(stderr), Vec::new(), VecDeque::new());
        while let Ok(1..) = (&mut stderr).take(LOG_LINE_BYTES).read_until(b'\n', &mut line).await {
            self.log(&line);
            tail.extend(line.drain(..));
            tail.drain(..tail.len().saturating_sub(LOG_LINE_BYTES as usize));
        }
        tail.into()
    }
}
