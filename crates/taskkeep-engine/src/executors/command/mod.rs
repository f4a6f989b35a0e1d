//! `protocol = "text"`: any command, run once for each turn.

mod files;

use std::{
    os::unix::fs::PermissionsExt, path::Path, process::ExitStatus, sync::Arc, time::Duration,
};

use rustix::process::Signal;
use taskkeep_core::{
    blob::BLOB_BYTES,
    lifecycle::{Chunk, Failure, OnCrash, TurnEnd},
    model::{Artifact, Part},
};
use tokio::{
    fs::{self, File},
    io::{AsyncReadExt, AsyncWriteExt, Take},
    process::{ChildStdin, ChildStdout},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Program, STOP_GRACE,
    child::{Child, LogSource},
    save::write_content,
};
use crate::{
    agent::{AgentError, AgentSpec, Ending, Executor, Seat, Stopped, Turn},
    settings::StartError,
};

const OUTPUT: &str = "output";
/// Output is gathered for this long, so that a command which prints by the byte makes few chunks.
const GATHER_TIME: Duration = Duration::from_millis(10);
/// From SIGTERM to SIGKILL.
const TERM_TIME: Duration = Duration::from_secs(3);

impl AgentSpec {
    /// A plain command. It never agreed to run twice, so a crash fails its task.
    pub fn text(name: &str, program: Program) -> Result<Self, StartError> {
        let command = Command {
            agent: name.to_owned(),
            program: program.resolve().map_err(|problem| super::child::refuse(name, &problem))?,
        };
        let mut spec = Self::with_executor(name, Arc::new(command));
        (spec.policy.on_crash, spec.slots, spec.stop_grace) = (OnCrash::Fail, 32, STOP_GRACE);
        Ok(spec)
    }
}

struct Command {
    agent: String,
    program: Program,
}

impl Executor for Command {
    fn try_reserve(self: Arc<Self>) -> Option<Seat> {
        Some(Box::new(|turn| {
            Box::pin(async move { take_turn(&self.agent, &self.program, turn).await })
        }))
    }

    fn needs_content_in_memory(&self) -> bool {
        false
    }
}

async fn take_turn(agent: &str, program: &Program, turn: Turn) -> Result<Ending, AgentError> {
    let scratch = tempfile::Builder::new()
        .prefix("taskkeep-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let (inputs, outputs) = (scratch.path().join("inputs"), scratch.path().join("outputs"));
    fs::create_dir(&inputs).await?;
    fs::create_dir(&outputs).await?;
    files::write_inputs(&turn, &inputs).await?;
    let env = [
        ("TASKKEEP_PROTOCOL", "text".as_ref()),
        ("TASKKEEP_INPUTS", inputs.as_os_str()),
        ("TASKKEEP_OUTPUTS", outputs.as_os_str()),
        ("TASKKEEP_TASK_ID", turn.task_id.as_ref()),
        ("TASKKEEP_IDEMPOTENCY_KEY", turn.idempotency_key.as_ref()),
        ("TRACEPARENT", turn.traceparent.as_deref().unwrap_or_default().as_ref()),
        ("TRACESTATE", turn.tracestate.as_deref().unwrap_or_default().as_ref()),
    ];
    let log = LogSource { agent: agent.to_owned(), task: Some(turn.task_id.clone()) };
    let (mut child, stdin, mut stdout) =
        program.spawn(log, &env, Some(scratch.path())).map_err(|error| {
            format!(
                "cannot start {:?}: {error}. Check `command`, and a script's first line",
                program.command[0]
            )
        })?;

    let (exited, spool) = (CancellationToken::new(), scratch.path().join("stdout"));
    let finished = async {
        let fed = async { exited.run_until_cancelled(feed(&turn, stdin)).await.unwrap_or(Ok(())) };
        tokio::try_join!(
            wait(&mut child, &exited),
            stream(&turn, &mut stdout, &spool, &exited),
            fed
        )
    };
    let finished = tokio::select! {
        biased;
        _ = turn.stopped() => Err(Stopped.into()),
        finished = finished => finished,
    };
    if finished.is_err() {
        child.signal(Signal::TERM);
        // What the command started has ended too once nothing holds its stdout.
        let mut nowhere = tokio::io::sink();
        let ended =
            async { tokio::join!(child.wait(), tokio::io::copy(&mut stdout, &mut nowhere)) };
        let _ = timeout(TERM_TIME, ended).await;
    }
    let (status, (), ()) = finished?;
    files::send_outputs(&turn, &outputs).await?;
    if status.success() {
        return Ok(Ending::complete());
    }
    let (reason, stderr) = (format!("The command failed ({status})."), child.last_words().await);
    Ok(match stderr.trim_end().lines().next_back() {
        None => Ending::fail(reason),
        Some(last) => {
            let failure = Failure::new(&format!("{reason} {last}"), &stderr);
            Ending::new(TurnEnd::Error { reason, failure })
        }
    })
}

/// Gives the command the message's text.
async fn feed(turn: &Turn, mut stdin: ChildStdin) -> Result<(), AgentError> {
    let write = async {
        for (position, part) in
            turn.message.parts.iter().filter(|part| files::is_plain_text(part)).enumerate()
        {
            stdin.write_all(if position > 0 { b"\n" } else { b"" }).await?;
            write_content(turn, part, &mut stdin).await?;
        }
        Ok::<_, AgentError>(())
    };
    // A command need not read its input.
    write.await.or_else(|error| if error.is::<std::io::Error>() { Ok(()) } else { Err(error) })
}

async fn wait(child: &mut Child, exited: &CancellationToken) -> Result<ExitStatus, AgentError> {
    let status = child.wait().await?;
    // What it left running would otherwise keep stdout open.
    child.signal(Signal::KILL);
    exited.cancel();
    Ok(status)
}

/// Streams stdout into one artifact: as text, until it turns out not to be, and then all as bytes.
async fn stream(
    turn: &Turn,
    stdout: &mut ChildStdout,
    spool: &Path,
    exited: &CancellationToken,
) -> Result<(), AgentError> {
    let mut text_so_far = Some(File::create(spool).await?);
    let (mut pending, mut started, mut read) = (Vec::new(), false, 0);
    loop {
        // A chunk stops where a file's blobs do, so output that repeats a file is stored only once.
        let (held, room) = (pending.len(), BLOB_BYTES - read % BLOB_BYTES);
        let ended = gather(&mut stdout.take(room as u64), &mut pending, exited).await?;
        read += pending.len() - held;
        let text_length = match std::str::from_utf8(&pending) {
            Ok(text) => Some(text.len()),
            // A read can end within a character.
            Err(error) if error.error_len().is_none() && !ended => Some(error.valid_up_to()),
            Err(_) => None,
        };
        let part = match (&mut text_so_far, text_length) {
            (Some(_), Some(0)) if !ended => continue,
            (Some(_), Some(0)) if !started => return Ok(()),
            (Some(file), Some(length)) => {
                file.write_all(&pending[..length]).await?;
                Some(Part::text(String::from_utf8(pending.drain(..length).collect())?))
            }
            (Some(file), None) => {
                file.write_all(&std::mem::take(&mut pending)).await?;
                file.flush().await?;
                text_so_far = None;
                files::send_file(turn, OUTPUT, OUTPUT, spool, ended).await?;
                None
            }
            (None, _) => {
                Some(Part::file(OUTPUT, "application/octet-stream", std::mem::take(&mut pending)))
            }
        };
        if let Some(part) = part {
            let artifact = Artifact::new(OUTPUT, part);
            let chunk = Chunk { artifact, append: true, last_chunk: ended, ..Chunk::default() };
            turn.output(chunk.as_written()).await?;
        }
        if ended {
            return Ok(());
        }
        started = true;
    }
}

/// Waits for output, and adds to `pending` what comes in a moment. Says whether stdout has ended.
async fn gather(
    stdout: &mut Take<&mut ChildStdout>,
    pending: &mut Vec<u8>,
    exited: &CancellationToken,
) -> std::io::Result<bool> {
    // A process that has left the group may hold the pipe open for ever.
    let abandoned = async {
        exited.cancelled().await;
        sleep(Duration::from_secs(1)).await;
    };
    pending.reserve(8 << 10);
    tokio::select! {
        biased;
        read = stdout.read_buf(pending) => if read? == 0 { return Ok(true) },
        () = abandoned => return Ok(true),
    }
    let more = async {
        while stdout.limit() > 0 {
            if stdout.read_buf(pending).await? == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    };
    timeout(GATHER_TIME, more).await.unwrap_or(Ok(false))
}
