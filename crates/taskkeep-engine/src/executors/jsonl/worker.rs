//! One `jsonl` process, and the turns that share its pipes.

use std::{path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use rustix::process::Signal;
use taskkeep_core::from_json;
use taskkeep_store::offload::sized;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter},
    process::{ChildStdin, ChildStdout},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    hearing::Hearing,
    protocol::{Feature, FromAgent, Heading, Ready, ToAgent, VERSION},
};
use crate::{
    agent::SharedProcess,
    executors::child::{Child, LogSource, Program},
    read::Body,
};

const MAX_LINE_BYTES: u64 = 384 << 20;
/// The process is not read further while this much of its output waits for its turns.
const BACKLOG_BYTES: u32 = 8 << 20;
/// How long a process gets to exit once its stdin is closed, and its pipe to drain once it has.
const EXIT_TIME: Duration = Duration::from_secs(2);

/// What a turn hears from its process.
pub(super) enum Heard {
    Line(Box<FromAgent>, OwnedSemaphorePermit),
    /// The line's type, and what is wrong with it.
    Broken(String, String),
    Died {
        /// How many other turns may be to blame.
        others: u32,
    },
}

/// A line for the process, and the room that it takes until it is written.
type Unwritten = (Body, Option<OwnedSemaphorePermit>);

pub(super) struct Worker {
    pub(super) slots: Arc<Semaphore>,
    pub(super) features: Vec<Feature>,
    pub(super) hearing: Hearing,
    /// A folder for its turns' files, which is made when it is first needed.
    pub(super) scratch: PathBuf,
    stdin: mpsc::UnboundedSender<Unwritten>,
    room_for_lines: Arc<Semaphore>,
    room_for_a_piece: Arc<Semaphore>,
    /// `None` once the process has died.
    turns: Mutex<Option<HashMap<String, mpsc::UnboundedSender<Heard>>>>,
}

/// The life of a process that has said `ready`.
pub(super) struct Process {
    pub(super) worker: Arc<Worker>,
    child: Child,
    stdout: Lines,
    stdin: (ChildStdin, mpsc::UnboundedReceiver<Unwritten>),
}

struct Lines {
    reader: BufReader<ChildStdout>,
    log: LogSource,
}

impl Worker {
    pub(super) fn send(&self, line: Body) {
        let _ = self.stdin.send((line, None));
    }

    /// Waits while the process is behind with earlier lines.
    pub(super) async fn send_in_turn(&self, line: Body) {
        let in_memory = match &line {
            Body::Whole(bytes) => bytes.len(),
            Body::Streamed(..) => 0,
        };
        let room = self.room_for_lines.clone().acquire_many_owned(backlog_weight(in_memory)).await;
        let _ = self.stdin.send((line, room.ok()));
    }

    /// Waits until the last piece is written, so that other turns' lines queue behind one at most.
    pub(super) async fn send_piece(&self, line: Bytes) {
        let room = self.room_for_a_piece.clone().acquire_owned().await;
        let _ = self.stdin.send((Body::Whole(line), room.ok()));
    }

    /// Routes the lines of `turn` to the receiver. `None` if the process has died, or been replaced.
    pub(super) fn enter(&self, turn: &str) -> Option<mpsc::UnboundedReceiver<Heard>> {
        if self.slots.is_closed() {
            return None;
        }
        let (sender, receiver) = mpsc::unbounded_channel();
        self.turns.lock().as_mut()?.insert(turn.to_owned(), sender);
        Some(receiver)
    }

    /// A turn that has not ended by now was told to stop, and has not.
    pub(super) fn leave(&self, turn: &str) {
        let unended = self.turns.lock().as_mut().and_then(|turns| turns.remove(turn));
        if unended.is_some() {
            self.hearing.note_ignored_stop();
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.turns.lock().as_ref().is_some_and(|turns| !turns.is_empty())
    }

    pub(super) fn is_usable(&self) -> bool {
        self.is_alive() && !self.hearing.is_deaf()
    }

    pub(super) fn is_alive(&self) -> bool {
        self.turns.lock().is_some()
    }

    /// A line for a turn that is over is dropped.
    fn route(&self, turn: &str, heard: Heard) {
        let mut turns = self.turns.lock();
        let Some(turns) = turns.as_mut() else { return };
        let ends = matches!(&heard, Heard::Line(line, _) if matches!(**line, FromAgent::End(_)));
        let _ = turns.get(turn).map(|turn| turn.send(heard));
        if ends {
            turns.remove(turn);
        }
    }
}

impl SharedProcess for Worker {
    fn blocked_turns(&self) -> Option<u32> {
        let turns = self.turns.lock().as_ref()?.len() as u32;
        self.hearing.seems_blocked().then_some(turns)
    }
}

impl Process {
    /// Starts the program and waits for its `ready`. The error says what went wrong, and the fix.
    pub(super) async fn start(
        agent: &str,
        program: &Program,
        limit: Duration,
    ) -> Result<(Self, Ready), String> {
        let log = LogSource { agent: agent.to_owned(), task: None };
        let scratch = std::env::temp_dir().join(format!("taskkeep-{}", Uuid::new_v4()));
        let (mut child, stdin, stdout) = (program.spawn(
            log.clone(),
            &[("TASKKEEP_PROTOCOL", "jsonl".as_ref())],
            Some(&scratch),
        ))
        .map_err(|error| {
            format!(
                "cannot start {:?}: {error}. Check `command`, and a script's first line",
                program.command[0]
            )
        })?;
        let mut stdout = Lines { reader: BufReader::with_capacity(64 << 10, stdout), log };
        let expected = format!(
            r#"A jsonl agent first prints {{"type":"ready","protocol":{VERSION},"slots":8}} and flushes"#
        );
        let ready: Ready = match timeout(limit, stdout.next()).await {
            Ok(Some((heading, line))) if heading.kind == "ready" => from_json(&line)
                .map_err(|error| format!("its `ready` is wrong: {error}. {expected}"))?,
            Ok(Some((heading, _))) => {
                return Err(format!("it sent `{}` before `ready`. {expected}", heading.kind));
            }
            Ok(None) => {
                let status = timeout(EXIT_TIME, child.wait()).await.ok().and_then(Result::ok);
                let how =
                    status.map_or("closed its stdout".into(), |status| format!("ended ({status})"));
                let has_failed = status.is_some_and(|status| !status.success());
                let stderr = if has_failed { child.last_words().await } else { String::new() };
                return Err(match stderr.trim_end().lines().next_back() {
                    Some(last) => format!("it {how} before it said `ready`: {last:?}"),
                    None => format!(
                        "it {how} before it said `ready`. {expected}; a plain command needs protocol \"text\""
                    ),
                });
            }
            Err(_) => {
                return Err(format!(
                    "it did not say `ready` within {limit:?}. {expected}; if it is slow to start, raise `ready_timeout`"
                ));
            }
        };
        if ready.protocol != VERSION {
            return Err(format!(
                "it speaks protocol {}, and this taskkeep speaks {VERSION}. Upgrade the older one",
                ready.protocol
            ));
        }
        let mut features = ready.features.clone();
        features.retain(|feature| *feature != Feature::Ping || !program.debugged);
        let (sender, receiver) = mpsc::unbounded_channel();
        let worker = Arc::new(Worker {
            slots: Arc::new(Semaphore::new(ready.slots.map_or(1, |slots| slots.get() as usize))),
            features,
            hearing: Hearing::default(),
            scratch,
            stdin: sender,
            room_for_a_piece: Arc::new(Semaphore::new(1)),
            room_for_lines: Arc::new(Semaphore::new(BACKLOG_BYTES as usize)),
            turns: Mutex::new(Some(HashMap::default())),
        });
        Ok((Self { worker, child, stdout, stdin: (stdin, receiver) }, ready))
    }

    /// Carries lines both ways until the process dies, or is told by `closing` to exit.
    pub(super) async fn serve(self, closing: CancellationToken) {
        let Self { worker, mut child, mut stdout, stdin } = self;
        let agent = stdout.log.agent.clone();
        let mut reading = Box::pin(stdout.route_to(&worker));
        let writing = async {
            // Dropping the pipe is what tells the agent to exit.
            closing.run_until_cancelled(feed(stdin.0, stdin.1)).await;
            tokio::time::sleep(EXIT_TIME).await;
        };
        let (ping, mut blockers) = (|| worker.send(Body::Whole(ToAgent::Ping.line())), 0);
        let pinging = worker.hearing.keep_pinging(|| worker.is_busy(), ping);
        let drained = tokio::select! {
            () = pinging, if worker.features.contains(&Feature::Ping) => {
                tracing::warn!(agent, "ending the agent's process, which is blocked and has not stopped a turn");
                blockers = 1;
                false
            }
            () = &mut reading => true,
            _ = child.wait() => false,
            () = writing => false,
        };
        child.signal(Signal::KILL);
        if !drained {
            let _ = timeout(EXIT_TIME, reading).await;
        }
        let turns = worker.turns.lock().take().unwrap_or_default();
        worker.slots.close();
        // Whoever waits for an answer now finds the process gone.
        worker.hearing.note_answer();
        for turn in turns.values() {
            let _ = turn.send(Heard::Died { others: turns.len() as u32 - 1 + blockers });
        }
        let _ = tokio::fs::remove_dir_all(&worker.scratch).await;
        if let (Ok(status), false) = (child.wait().await, closing.is_cancelled()) {
            tracing::warn!(agent, turns = turns.len(), "the agent's process ended ({status})");
        }
    }
}

fn backlog_weight(bytes: usize) -> u32 {
    (bytes + 512).min(BACKLOG_BYTES as usize) as u32
}

async fn feed(
    stdin: ChildStdin,
    mut lines: mpsc::UnboundedReceiver<Unwritten>,
) -> std::io::Result<()> {
    let mut stdin = BufWriter::with_capacity(64 << 10, stdin);
    while let Some(first) = lines.recv().await {
        // Tokio runs this right after the turn that woke it. The other turns that are ready go
        // first, or each line would take a write of its own.
        tokio::task::yield_now().await;
        let queued = lines.len();
        let others = std::iter::from_fn(|| lines.try_recv().ok()).take(queued);
        for (line, _room) in [first].into_iter().chain(others) {
            match line {
                Body::Whole(bytes) => stdin.write_all(&bytes).await?,
                // Half a line cannot be taken back, so an error here ends the process.
                Body::Streamed(_, mut rest) => {
                    while let Some(bytes) = rest.try_next().await.map_err(std::io::Error::other)? {
                        stdin.write_all(&bytes).await?;
                    }
                }
            }
        }
        stdin.flush().await?;
    }
    Ok(())
}

/// The line is empty if it is not UTF-8: mending it would change the agent's output in silence.
fn protocol_line(bytes: Vec<u8>) -> Result<(Heading, String), Vec<u8>> {
    fn bare(text: &str) -> &str {
        text.trim_start_matches('\u{feff}').trim()
    }
    match String::from_utf8(bytes) {
        Ok(mut line) => {
            let Some(heading) = Heading::of(bare(&line)) else { return Err(line.into()) };
            line.truncate(line.trim_end().len());
            line.drain(..line.len() - bare(&line).len());
            Ok((heading, line))
        }
        Err(error) => match Heading::of(bare(&String::from_utf8_lossy(error.as_bytes()))) {
            Some(heading) => Ok((heading, String::new())),
            None => Err(error.into_bytes()),
        },
    }
}

impl Lines {
    /// The next protocol line. Any other goes to the log.
    async fn next(&mut self) -> Option<(Heading, String)> {
        loop {
            let mut bytes = Vec::new();
            let length =
                (&mut self.reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await.ok()?;
            if length == 0 {
                return None;
            }
            if length as u64 == MAX_LINE_BYTES {
                let limit = MAX_LINE_BYTES >> 20;
                tracing::error!(
                    agent = self.log.agent,
                    "the agent printed a line over the limit of {limit} MiB; send output in chunks"
                );
                return None;
            }
            match sized(length, move || protocol_line(bytes)).await {
                Ok(line) => return Some(line),
                Err(other) => self.log.log(&other),
            }
        }
    }

    async fn route_to(&mut self, worker: &Worker) {
        let backlog = Arc::new(Semaphore::new(BACKLOG_BYTES as usize));
        while let Some((Heading { kind, turn }, line)) = self.next().await {
            if kind == "pong" {
                worker.hearing.note_answer();
                continue;
            }
            let Some(turn) = turn else {
                tracing::warn!(
                    agent = self.log.agent,
                    "ignored a `{kind}` line with no `turn`; copy that from the turn's own line"
                );
                continue;
            };
            let weight = backlog_weight(line.len());
            let is_behind = backlog.available_permits() < weight as usize;
            if is_behind {
                worker.hearing.set_held_up(true);
            }
            let Ok(room) = backlog.clone().acquire_many_owned(weight).await else {
                return;
            };
            if is_behind {
                worker.hearing.set_held_up(false);
            }
            let heard = sized(line.len(), move || {
                let parsed = match line.as_str() {
                    "" => Err("it is not UTF-8".to_owned()),
                    line => FromAgent::parse(&kind, line),
                };
                match parsed {
                    Ok(line) => Heard::Line(Box::new(line), room),
                    Err(problem) => Heard::Broken(kind, problem),
                }
            });
            worker.route(&turn, heard.await);
        }
    }
}
