//! The view at a terminal: text as it comes, and below it one line with the task's state.

use std::{
    collections::HashMap,
    io,
    time::{Duration, Instant},
};

use console::{Term, style};
use taskkeep_core::model::{Artifact, StreamResponse, TaskStatus};

use super::{output, render};

pub(super) const FRAME: Duration = Duration::from_millis(100);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
/// How long text must have stopped in mid-line before a progress note may break that line.
const LULL: Duration = Duration::from_secs(1);

/// What the screen shows of one artifact.
#[derive(Default)]
struct Shown {
    text: String,
    /// How much of `text` the artifact still holds. A rollback lowers it, and a retry that writes
    /// the same again raises it with nothing to print.
    valid: usize,
}

#[derive(Debug, PartialEq)]
enum Change<'a> {
    Add(&'a str),
    Redo(&'a str),
}

impl Shown {
    fn write(&mut self, chunk: &str, append: bool) -> Change<'_> {
        let start = if append { self.valid } else { 0 };
        let (ahead, printed) = (&self.text[start..], self.text.len());
        self.valid = start + chunk.len();
        if ahead.starts_with(chunk) {
            return Change::Add("");
        }
        let goes_on = chunk.starts_with(ahead);
        self.text.replace_range(start.., chunk);
        match goes_on {
            true => Change::Add(&self.text[printed..]),
            false => Change::Redo(&self.text),
        }
    }

    fn settle(&mut self) -> Change<'_> {
        if self.valid == self.text.len() {
            return Change::Add("");
        }
        self.text.truncate(self.valid);
        Change::Redo(&self.text)
    }
}

pub(super) struct Live {
    artifacts: HashMap<String, Shown>,
    screen: Screen,
    status: String,
    has_new_note: bool,
    outage: bool,
    started: Instant,
}

struct Screen {
    term: Term,
    /// The artifact that was written to last.
    current: Option<String>,
    mid_line: bool,
    status_drawn: bool,
    written: Instant,
}

impl Screen {
    fn clear_status(&mut self) -> io::Result<()> {
        match std::mem::take(&mut self.status_drawn) {
            true => self.term.clear_line(),
            false => Ok(()),
        }
    }

    fn fresh_line(&mut self) -> io::Result<()> {
        self.clear_status()?;
        match std::mem::take(&mut self.mid_line) {
            true => output::content("\n"),
            false => Ok(()),
        }
    }

    fn apply(&mut self, id: &str, name: &str, change: Change) -> io::Result<()> {
        let name = output::clipped(if name.is_empty() { id } else { name }, 40);
        let (heading, text) = match change {
            Change::Add("") => return Ok(()),
            Change::Add(text) if self.current.as_deref().is_none_or(|it| it == id) => (None, text),
            Change::Add(text) => (Some(name), text),
            Change::Redo("") => (Some(format!("{name} was taken back")), ""),
            Change::Redo(text) => (Some(format!("{name} was revised, and now reads")), text),
        };
        if let Some(heading) = heading {
            self.fresh_line()?;
            output::aside(&format!("── {heading} ──"));
        }
        self.clear_status()?;
        self.current = Some(id.into());
        self.mid_line = !text.is_empty() && !text.ends_with('\n');
        self.written = Instant::now();
        output::content(text)
    }
}

impl Live {
    pub(super) fn new() -> Self {
        Self {
            artifacts: HashMap::new(),
            screen: Screen {
                term: Term::stderr(),
                current: None,
                mid_line: false,
                status_drawn: false,
                written: Instant::now(),
            },
            status: String::new(),
            has_new_note: false,
            outage: false,
            started: Instant::now(),
        }
    }

    /// Starts the clock, on a wait for the server's first word.
    pub(super) fn begin(&mut self) {
        self.status = "waiting".into();
        self.started = Instant::now();
    }

    pub(super) fn show(&mut self, update: &StreamResponse) -> io::Result<()> {
        match update {
            StreamResponse::Task(task) => {
                self.set_status(&task.status);
                task.artifacts.iter().try_for_each(|it| self.write(it, false))
            }
            StreamResponse::ArtifactUpdate(chunk) => self.write(&chunk.artifact, chunk.append),
            StreamResponse::StatusUpdate(update) => {
                self.set_status(&update.status);
                Ok(())
            }
            StreamResponse::Message(_) => Ok(()),
        }
    }

    fn set_status(&mut self, status: &TaskStatus) {
        let note = render::said(status.message.as_ref());
        self.has_new_note = !note.is_empty();
        self.status = match self.has_new_note {
            true => format!("{}: {note}", status.state),
            false => status.state.to_string(),
        };
    }

    pub(super) fn write(&mut self, artifact: &Artifact, append: bool) -> io::Result<()> {
        let id = &artifact.artifact_id;
        let shown = self.artifacts.entry(id.clone()).or_default();
        let change = shown.write(&render::text_of(&artifact.parts), append);
        self.screen.apply(id, &artifact.name, change)
    }

    pub(super) fn set_outage(&mut self, outage: bool) {
        self.outage = outage;
    }

    /// Draws the state, unless that would cut into a line of text.
    pub(super) fn tick(&mut self) -> io::Result<()> {
        let is_urgent = self.has_new_note || self.outage;
        if self.screen.mid_line && !(is_urgent && self.screen.written.elapsed() > LULL) {
            return Ok(());
        }
        self.screen.fresh_line()?;
        self.has_new_note = false;
        if console::is_dumb() {
            return Ok(());
        }
        let elapsed = self.started.elapsed();
        let spinner = SPINNER[(elapsed.as_millis() / FRAME.as_millis()) as usize % SPINNER.len()];
        let seconds = elapsed.as_secs();
        let status = match self.outage {
            true => "the server is out of reach; reconnecting",
            false => &self.status,
        };
        let line = format!("{spinner} {}:{:02} {status}", seconds / 60, seconds % 60);
        let width = usize::from(self.screen.term.size().1).saturating_sub(1).max(1);
        self.screen.status_drawn = true;
        let line = style(output::clipped(&line, width)).for_stderr().cyan();
        self.screen.term.write_str(&line.to_string())
    }

    /// Makes room for a line of our own.
    pub(super) fn fresh_line(&mut self) -> io::Result<()> {
        self.screen.fresh_line()
    }

    /// Corrects whatever the screen shows that `artifacts` no longer hold.
    pub(super) fn settle(&mut self, artifacts: &[Artifact]) -> io::Result<()> {
        for artifact in artifacts {
            self.write(artifact, false)?;
            if let Some(shown) = self.artifacts.get_mut(&artifact.artifact_id) {
                self.screen.apply(&artifact.artifact_id, &artifact.name, shown.settle())?;
            }
        }
        self.fresh_line()
    }
}

#[cfg(test)]
mod tests {
    use super::{Change::*, *};

    #[test]
    fn a_retry_prints_only_what_differs() {
        let mut shown = Shown::default();
        assert_eq!(shown.write("one two ", false), Add("one two "));
        assert_eq!(shown.write("one ", false), Add(""));
        assert_eq!(shown.write("tw", true), Add(""));
        assert_eq!(shown.write("o three", true), Add("three"));
        assert_eq!(shown.write("one ", false), Add(""));
        assert_eq!(shown.write("2 3", true), Redo("one 2 3"));
        assert_eq!(shown.settle(), Add(""));
        assert_eq!(shown.write("one", false), Add(""));
        assert_eq!(shown.settle(), Redo("one"));
    }
}
