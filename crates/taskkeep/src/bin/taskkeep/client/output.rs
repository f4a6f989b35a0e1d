//! Everything that the client commands print goes through here, so that no agent's text reaches a
//! terminal with control codes in it.

use std::{
    fmt::Write as _,
    io::{self, IsTerminal, Write},
};

use clap::ValueEnum;
use console::Style;
use serde::Serialize;
use taskkeep_core::{model::TaskState, to_json};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

/// Whether a person is watching both stdout and stderr.
pub(super) fn at_terminal() -> bool {
    io::stdout().is_terminal() && io::stderr().is_terminal()
}

/// Control codes, and the characters that reorder the text around them.
pub(super) fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with each control code made visible, but for line breaks and tabs.
pub(super) fn harmless(text: &str) -> String {
    let shown = text.chars().filter_map(|character| match character {
        '\n' | '\t' => Some(character),
        '\r' => None,
        '\0'..'\x20' => char::from_u32(0x2400 + u32::from(character)),
        _ if is_unsafe(character) => Some(char::REPLACEMENT_CHARACTER),
        _ => Some(character),
    });
    shown.collect()
}

pub(super) fn one_line(text: &str) -> String {
    harmless(text.trim()).replace(['\n', '\t'], " ")
}

/// One line of at most `width` columns.
pub(super) fn clipped(text: &str, width: usize) -> String {
    let start = &text[..text.floor_char_boundary(width * 8)];
    console::truncate_str(&one_line(start), width, "…").into_owned()
}

/// To stdout, as they are.
pub(super) fn bytes(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes)?;
    stdout.flush()
}

/// An agent's output, to stdout: exactly into a pipe, and harmless at a terminal.
pub(super) fn content(text: &str) -> io::Result<()> {
    if io::stdout().is_terminal() {
        bytes(harmless(text).as_bytes())
    } else {
        bytes(text.as_bytes())
    }
}

/// A line of a report, to stdout.
pub(super) fn line(text: &str) -> io::Result<()> {
    bytes(format!("{}\n", harmless(text.trim_end())).as_bytes())
}

/// One line of JSON, to stdout. JSON itself lets some control codes through unescaped.
pub(super) fn json(value: &impl Serialize) -> io::Result<()> {
    let mut line = String::new();
    for character in to_json(value).chars() {
        if is_unsafe(character) {
            let _ = write!(line, "\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    line.push('\n');
    bytes(line.as_bytes())
}

/// A line to stderr.
pub(super) fn note(text: &str) {
    styled(&Style::new(), text);
}

/// A line to stderr that matters less than those around it.
pub(super) fn aside(text: &str) {
    styled(&Style::new().dim(), text);
}

pub(super) fn styled(style: &Style, text: &str) {
    let text = style.clone().for_stderr().apply_to(harmless(text));
    // With stderr gone there is nowhere to report that.
    let _ = writeln!(io::stderr(), "{text}");
}

pub(super) fn style_of(state: TaskState) -> Style {
    match state {
        TaskState::Completed => Style::new().green(),
        _ if state.is_terminal() => Style::new().red(),
        _ if state.is_paused() => Style::new().yellow(),
        _ => Style::new().cyan(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_become_visible_and_other_text_is_kept() {
        let cases = [
            ("\x1b]0;title\x07", "␛]0;title␇"),
            ("a\u{9b}2J\x7f", "a\u{fffd}2J\u{fffd}"),
            ("cod.\u{202e}exe", "cod.\u{fffd}exe"),
            ("one\r\n\ttwo 👩‍🔬 שלום", "one\n\ttwo 👩‍🔬 שלום"),
        ];
        for (text, shown) in cases {
            assert_eq!(harmless(text), shown);
        }
    }
}
