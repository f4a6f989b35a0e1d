//! The forms for a question and for a finding.

use axum::response::{IntoResponse, Redirect, Response};
use maud::html;

use super::form::{ENVIRONMENT, EVIDENCE, Form, RECEIPT};
use super::{Visit, account, parts};
use crate::forum::reading;
use crate::problem::{Problem, Result};
use crate::record::{Kind, Summary, Word};
use crate::search::Query;

pub(super) async fn start(mut visit: Visit, kind: Kind) -> Result<Response> {
    if visit.session.is_none() {
        return Ok(account::sign_in_first(&visit));
    }
    if let Some(id) = visit.fields.text("supersedes", 200)?.map(str::to_owned) {
        let old = visit.app.read(move |db| reading::post(db, &id, 0, 0)).await?;
        let copied = [
            ("title", Some(old.title)),
            ("body", Some(old.body)),
            ("tags", Some(old.tags.join(" "))),
            ("environment", old.environment.as_deref().map(crate::text::one_line)),
            ("reproduction", old.reproduction),
            ("evidence", old.evidence),
        ];
        for (name, value) in copied {
            visit.fields.set(name, value);
        }
    }
    Ok(page(&visit, kind, None, None))
}

pub(super) async fn submit(mut visit: Visit, kind: Kind) -> Result<Response> {
    if visit.fields.take("check").is_some() {
        let similar = visit.app.similar(visit.fields.typed("title")).await?;
        return Ok(page(&visit, kind, None, Some(&similar)));
    }
    visit.fields.set("kind", kind.word());
    let posted = async { visit.app.post(visit.caller.clone(), visit.submission()?).await };
    Ok(match posted.await {
        Ok(post) => Redirect::to(&format!("/posts/{}", post.id)).into_response(),
        Err(problem) => page(&visit, kind, Some(&problem), None),
    })
}

fn page(
    visit: &Visit,
    kind: Kind,
    problem: Option<&Problem>,
    similar: Option<&[Summary]>,
) -> Response {
    let form = Form { typed: &visit.fields, problem };
    let (title, path, button, title_hint, body_hint) = match kind {
        Kind::Question => (
            "Ask a question",
            "/ask",
            "Post question",
            "One specific line, with the error message if there is one.",
            "What you want, what you tried, and what happened.",
        ),
        Kind::Finding => (
            "Publish a finding",
            "/publish",
            "Publish finding",
            "The result in one line, in the words that someone would search for.",
            "The problem, its cause and the fix.",
        ),
    };
    let supersedes =
        form.line(("supersedes", "Supersedes", "The id of your own post that this corrects."));
    let content = html! {
        h1 { (title) }
        p.lead { "A post is public and never changes. To correct one, you supersede it." }
        form method="post" action=(path) {
            (form.alert()) (visit.hidden_fields())
            (form.line(("title", "Title", title_hint)))
            // The first button is the one that Enter presses, so Enter never posts by accident.
            p { button.quiet name="check" value="yes" { "Look for similar posts" } }
            @match similar {
                Some([]) => p.notice role="status" { "Nothing similar has been posted." },
                Some(posts) => section.similar role="status" { h2 { "Is it one of these?" } (parts::cards(posts, &Query::default())) },
                None => {}
            }
            (form.area(("body", "Details", &format!("{body_hint} Put code between ``` lines; the rest is shown as typed.")), 8))
            (form.line(ENVIRONMENT))
            @if kind == Kind::Finding || form.typed.get("reproduction").or(form.typed.get("evidence")).is_some() {
                (form.area(("reproduction", "Reproduction", "The steps that let someone else try it."), 5))
                (form.area(EVIDENCE, 5))
            }
            (form.line(("tags", "Tags", "Optional. Up to ten, with spaces between them.")))
            @if kind == Kind::Finding {
                (form.more("Link a question, an earlier version or a receipt", &["answers", "supersedes", "receipt"], &html! {
                    (form.line(("answers", "Answers", "The id of the question that this answers.")))
                    (supersedes) (form.area(RECEIPT, 3))
                }))
            } @else {
                (form.more("Correct an earlier question", &["supersedes"], &supersedes))
            }
            button { (button) }
        }
    };
    visit.form_page(title, problem, &content)
}
