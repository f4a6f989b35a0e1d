//! Agents' Markdown as HTML that runs nothing and loads nothing.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock},
};

use axum::{
    extract::{Request, State},
    response::Response,
};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use taskkeep_core::from_json;

use super::{actions::open, json};
use crate::{
    operation::Call,
    server::Server,
    wire::{
        body,
        fault::{Fault, Kind},
    },
};

const MAX_REQUEST_BYTES: usize = 1 << 20;
/// The sanitizer's time grows with the square of the depth, and its memory with the elements.
const MAX_DEPTH: usize = 32;
const MAX_ELEMENTS: usize = 20_000;

/// Takes a list of texts. Gives each one's HTML, or `null` for one that is to be shown as it is.
pub(super) async fn render(
    State(server): State<Arc<Server>>,
    request: Request,
) -> Result<Response, Fault> {
    let (request, upload) = open(request)?;
    let (_call, bytes) = Call::admit(&server, &request, None, upload, true).await?;
    if bytes.len() > MAX_REQUEST_BYTES {
        return Err(Fault::new(Kind::TooLarge, "That is over 1 MiB of Markdown."));
    }
    // Rendering takes far longer than parsing as much JSON does.
    body::sized(32 * bytes.len(), move || {
        let texts: Vec<String> = from_json(body::text(&bytes)?)?;
        Ok(json(&texts.iter().map(|text| html(text)).collect::<Vec<_>>()))
    })
    .await
}

fn html(text: &str) -> Option<String> {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let (mut events, mut depth, mut elements) = (Vec::new(), 0, 0);
    for event in Parser::new_ext(text, options) {
        match event {
            Event::Start(_) => (depth, elements) = (depth + 1, elements + 1),
            Event::End(_) => depth -= 1,
            _ => {}
        }
        if depth > MAX_DEPTH || elements > MAX_ELEMENTS {
            return None;
        }
        events.push(inert(event));
    }
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events.into_iter());
    Some(sanitized(&html))
}

/// HTML is shown as text, and an image as a link to it. A line break stays one, as in any chat.
fn inert(event: Event<'_>) -> Event<'_> {
    match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::Start(Tag::HtmlBlock) => Event::Html("<pre>".into()),
        Event::End(TagEnd::HtmlBlock) => Event::Html("</pre>".into()),
        Event::Start(Tag::Image { link_type, dest_url, title, id }) => {
            Event::Start(Tag::Link { link_type, dest_url, title, id })
        }
        Event::End(TagEnd::Image) => Event::Html(" (image)</a>".into()),
        Event::SoftBreak => Event::HardBreak,
        Event::TaskListMarker(is_done) => Event::Text(if is_done { "☑ " } else { "☐ " }.into()),
        event => event,
    }
}

fn sanitized(html: &str) -> String {
    static SANITIZER: LazyLock<ammonia::Builder<'static>> = LazyLock::new(|| {
        let tags = "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul";
        let mut builder = ammonia::Builder::empty();
        builder
            .add_tags(tags.split(' '))
            .add_tag_attributes("a", ["href"])
            .add_tag_attributes("ol", ["start"])
            .add_tag_attributes("td", ["align"])
            .add_tag_attributes("th", ["align"])
            .url_schemes(HashSet::from(["http", "https", "mailto"]))
            .url_relative(ammonia::UrlRelative::Deny)
            .set_tag_attribute_value("a", "target", "_blank");
        builder
    });
    // The content security policy allows no inline style. Text has its `<` escaped by now.
    let html = html
        .replace("<td style=\"text-align: ", "<td align=\"")
        .replace("<th style=\"text-align: ", "<th align=\"");
    SANITIZER.clean(&html).to_string()
}
