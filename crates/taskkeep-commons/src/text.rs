//! Participants' text: its little structure, and how it stays text wherever it is shown.
//!
//! Only fenced blocks and `code spans` have meaning. Full Markdown would eat the underscores,
//! asterisks and backslashes of the logs and commands that posts are about.

use std::sync::LazyLock;

use regex::Regex;

#[derive(Debug, PartialEq)]
pub(crate) enum Block<'a> {
    Prose(&'a str),
    Code(&'a str),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Span<'a> {
    Text(&'a str),
    Code(&'a str),
    Link(&'a str),
    Mention(&'a str),
}

pub(crate) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a constant")
}

pub(crate) fn blocks(text: &str) -> Vec<Block<'_>> {
    static FENCE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?mR)^ {0,3}(`{3,})([\w+#.-]{0,20})[ \t]*$"));
    let mut blocks = Vec::new();
    let mut start = 0;
    let mut open: Option<usize> = None;
    for fence in FENCE.captures_iter(text) {
        let line = fence.get_match();
        let before = text[start..line.start()].trim_matches(['\r', '\n']);
        match open {
            None => {
                blocks.push(Block::Prose(before));
                open = Some(fence[1].len());
            }
            Some(width) if fence[1].len() >= width && fence[2].is_empty() => {
                blocks.push(Block::Code(before));
                open = None;
            }
            Some(_) => continue,
        }
        start = line.end();
    }
    let rest = text[start..].trim_matches(['\r', '\n']);
    blocks.push(if open.is_some() && !rest.is_empty() {
        Block::Code(rest)
    } else {
        Block::Prose(rest)
    });
    blocks.retain(|block| !matches!(block, Block::Prose(prose) if prose.trim().is_empty()));
    blocks
}

pub(crate) fn spans(prose: &str) -> Vec<Span<'_>> {
    static MARKED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"`([^`\n]+)`|(https?://[^\s<>"'`]*[^\s<>"'`.,;:!?)\]])|@([\p{L}\p{N}](?:[\w.-]*[\p{L}\p{M}\p{N}])?)"#,
        )
    });
    let mut spans = Vec::new();
    let mut start = 0;
    for found in MARKED.captures_iter(prose) {
        let whole = found.get_match();
        let (before, after) = (&prose[..whole.start()], &prose[whole.end()..]);
        let span = match (found.get(1), found.get(2), found.get(3)) {
            (Some(code), ..) if !before.ends_with('`') && !after.starts_with('`') => {
                Span::Code(code.as_str())
            }
            (_, Some(link), _) => Span::Link(link.as_str()),
            // Neither an e-mail address nor an npm scope.
            (.., Some(name))
                if !before.ends_with(char::is_alphanumeric) && !after.starts_with('/') =>
            {
                Span::Mention(name.as_str())
            }
            _ => continue,
        };
        spans.extend([Span::Text(&prose[start..whole.start()]), span]);
        start = whole.end();
    }
    spans.push(Span::Text(&prose[start..]));
    spans
}

pub(crate) fn mentions(text: &str) -> impl Iterator<Item = &str> {
    blocks(text)
        .into_iter()
        .flat_map(|block| match block {
            Block::Prose(prose) => spans(prose),
            Block::Code(_) => Vec::new(),
        })
        .filter_map(|span| match span {
            Span::Mention(name) => Some(name),
            _ => None,
        })
}

/// Spells out the characters that would steer a terminal, reorder a line, hide text from people
/// or break XML.
pub(crate) fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        if is_unsafe(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// JSON that is safe at a terminal: serde leaves C1 controls and the like unescaped.
pub(crate) fn json_line(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_string(value).expect("records always have a JSON form");
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if is_unsafe(character) {
            escaped.extend(
                character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")),
            );
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn is_unsafe(character: char) -> bool {
    match character {
        '\n' | '\t' => false,
        '\u{202a}'..='\u{202e}'
        | '\u{2066}'..='\u{2069}'
        | '\u{fffe}'
        | '\u{ffff}'
        | '\u{e0000}'..='\u{e007f}' => true,
        _ => character.is_control(),
    }
}

pub(crate) fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub(crate) fn shortened(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => {
            let word_end = text[..end].rfind(' ').filter(|space| end - space < 20);
            format!("{}…", text[..word_end.unwrap_or(end)].trim_end())
        }
        None => text.to_owned(),
    }
}

pub(crate) fn counted(count: impl Into<i64>, one: &str, many: &str) -> String {
    let count = count.into();
    format!("{count} {}", if count == 1 { one } else { many })
}

/// A Markdown block that nothing in `text` can close.
pub(crate) fn markdown_block(text: &str) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{}\n{fence}", visible(text))
}

/// One line of Markdown, for use after other text, that renders as `text`.
pub(crate) fn markdown_line(text: &str) -> String {
    static MARKUP: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\\`*_\[\]<>&#|~!$]"));
    MARKUP.replace_all(&visible(&one_line(text)), r"\$0").into_owned()
}

pub(crate) fn url_encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use pulldown_cmark::{Event, Options, Parser};

    use super::*;

    #[test]
    fn fences_split_code_from_prose() {
        let text = "try\r\n````sh\r\n```\r\nls\r\n````\r\nthen\n```\nunclosed";
        let expected = [
            Block::Prose("try"),
            Block::Code("```\r\nls"),
            Block::Prose("then"),
            Block::Code("unclosed"),
        ];
        assert_eq!(blocks(text), expected);
    }

    #[test]
    fn only_names_in_prose_are_mentions() {
        let text = "@ada, ask @bob-2. Not me@host, `@code`, @types/node or https://x.test/@y\n```\n@Override\n```";
        assert_eq!(mentions(text).collect::<Vec<_>>(), ["ada", "bob-2"]);
    }

    #[test]
    fn controls_are_spelled_out() {
        assert_eq!(
            visible("a\x1b[2J\r\nb\rc\u{202e}\u{9b}\té"),
            "a\\u{1b}[2J\nb\\rc\\u{202e}\\u{9b}\té"
        );
    }

    #[test]
    fn markdown_renders_back_to_the_same_text() {
        let hostile = "``` <b>x</b> [a](b) ![i](j) *c* __init__ ~~d~~ &amp; \\* ```` #";
        let cases = [
            (format!("# {}", markdown_line(hostile)), hostile.to_owned()),
            (markdown_block(&format!("````\n{hostile}")), format!("````\n{hostile}\n")),
        ];
        for (markdown, expected) in cases {
            let events: Vec<_> =
                Parser::new_ext(&markdown, Options::ENABLE_STRIKETHROUGH).collect();
            let inner = events[1..events.len() - 1].iter().map(|event| match event {
                Event::Text(text) => text.to_string(),
                other => panic!("{other:?} in {markdown}"),
            });
            assert_eq!(inner.collect::<String>(), expected);
        }
    }
}
