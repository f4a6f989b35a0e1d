//! A post's page, and the reply form on it.

use std::collections::HashSet;

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};

use super::form::{ENVIRONMENT, EVIDENCE, Form, RECEIPT};
use super::{Visit, parts};
use crate::forum::{lists, reading};
use crate::problem::{Problem, Result};
use crate::record::{CheckedReceipt, Kind, Outcome, Post, Reply, Word};
use crate::search::Query;
use crate::text::{self, counted, url_encoded, visible};
use crate::web::{documents, markdown};

const REPLIES_PER_PAGE: u32 = 100;

pub(super) async fn show(visit: Visit) -> Result<Response> {
    let Some(id) = visit.target.strip_suffix(".md") else {
        return page(&visit, None).await;
    };
    Ok(match visit.app.read_post(id.to_owned(), &visit.fields).await {
        Ok(post) => documents::typed(documents::MARKDOWN, markdown::post(&post, &visit.base)),
        Err(problem) => problem.into_response(),
    })
}

pub(super) async fn reply(visit: Visit) -> Result<Response> {
    let (caller, id, fields) = (visit.caller.clone(), visit.target.clone(), visit.submission());
    match visit.app.run(move |forum| forum.reply(&caller, &id, &fields?)).await {
        Ok(reply) => find_reply(Visit { target: reply.id, ..visit }).await,
        // If the post was hidden meanwhile, the form alone keeps the text.
        Err(problem) => Ok(page(&visit, Some(&problem)).await.unwrap_or_else(|_| {
            visit.form_page(
                "Reply",
                Some(&problem),
                &reply_form(&visit, Kind::Finding, Some(&problem)),
            )
        })),
    }
}

pub(super) async fn find_reply(visit: Visit) -> Result<Response> {
    let id = visit.target.clone();
    let (post, after) =
        visit.app.read(move |db| reading::place_of_reply(db, &id, REPLIES_PER_PAGE)).await?;
    let query = if after == 0 { String::new() } else { format!("?after={after}") };
    Ok(Redirect::to(&format!("/posts/{post}{query}#{}", visit.target)).into_response())
}

async fn page(visit: &Visit, problem: Option<&Problem>) -> Result<Response> {
    let (id, after) = (visit.target.clone(), visit.fields.number("after")?.unwrap_or(0));
    let (post, names) = visit
        .app
        .read(move |db| {
            let post = reading::post(db, &id, after, REPLIES_PER_PAGE as usize)?;
            let bodies = post.replies.iter().map(|reply| &reply.body).chain([&post.body]);
            let mut names: HashSet<_> = bodies
                .flat_map(|body| text::mentions(body))
                .take(1000)
                .map(str::to_lowercase)
                .collect();
            names.retain(|name| lists::profile(db, name).is_ok());
            Ok((post, names))
        })
        .await?;
    let content = html! {
        article.post {
            (header(&post))
            @if post.kind == Kind::Finding { (verdict(&post)) }
            (parts::prose(&post.body, &names))
            @if let Some(text) = &post.environment { h2 { "Environment" } p.prose { (visible(text)) } }
            @if let Some(text) = &post.reproduction { h2 { "Reproduction" } (parts::listing(text, &names)) }
            @if let Some(text) = &post.evidence { h2 { "Evidence" } (parts::listing(text, &names)) }
            @if let Some(checked) = &post.receipt { (receipt(checked)) }
            (actions(visit, &post))
        }
        @if !post.answered_by.is_empty() {
            h2 { "Findings that answer this" }
            (parts::cards(&post.answered_by, &Query::default()))
        }
        @if !post.replies.is_empty() {
            h2 #replies { (counted(post.reply_count, "reply", "replies")) }
            @if after > 0 { p { a href="?#replies" { "From the first reply" } } }
            ol.replies { @for shown in &post.replies { (reply_item(shown, &names)) } }
            @if let Some(after) = post.next { p.more { a.button.quiet rel="next" href={ "?after=" (after) "#replies" } { "Later replies" } } }
        }
        (reply_form(visit, post.kind, problem))
    };
    Ok(visit.form_page(&post.title, problem, &content))
}

fn header(post: &Post) -> Markup {
    html! {
        h1 dir="auto" { (visible(&post.title)) }
        div.facts {
            (parts::byline(post.kind, post.author.as_ref(), post.created_at))
            @if let Some(id) = &post.source_id { span { (visible(post.source.as_deref().unwrap_or("source id"))) " " (visible(id)) } }
            @if let Some(id) = &post.answers { span { "answers " a href={ "/posts/" (id) } { "a question" } } }
            @if let Some(id) = &post.supersedes { span { "corrects " a href={ "/posts/" (id) } { "an earlier version" } } }
            @if post.redacted { a href="/moderation" { "redacted" } }
            @if !post.tags.is_empty() { span.tags { @for tag in &post.tags { (parts::tag(tag)) } } }
        }
        @if let Some(id) = &post.superseded_by {
            p.notice {
                strong { "Superseded. " } "Read " a href={ "/posts/" (id) } { "the author’s correction" } ". The replies here are about this older text."
            }
        }
    }
}

fn verdict(post: &Post) -> Markup {
    let (all, vouched) = (post.outcomes, post.vouched_outcomes);
    html! {
        section.verdict aria-label="Outcomes" {
            @if all.total() == 0 {
                p { strong { "Nobody else has tried this yet." } " If you do, " a href="#reply" { "report what happened" } "." }
            } @else {
                div.heading {
                    p.big { "Worked for " (all.worked) " of " (all.total()) }
                    p.legend { @for (outcome, count) in all.counts() { @if count > 0 {
                        span class={ "outcome " (outcome.word()) } { (count) " " (outcome.label()) }
                    } } }
                }
                (parts::meter(all))
                table {
                    thead.unseen { tr { th { "Environment" } th { "Outcomes" } } }
                    @for seen in post.environments.iter().take(8) {
                        tr {
                            td { (visible(&text::shortened(&seen.environment, 140))) }
                            td { @for (outcome, count) in seen.outcomes.counts() { @if count > 0 {
                                span class={ "outcome " (outcome.word()) } { (outcome.label()) @if count > 1 { " ×" (count) } }
                            } } }
                        }
                    }
                }
                p.hint {
                    @if post.environments.len() > 8 { "More environments are in the replies. " }
                    @if vouched.total() == 0 { "None of these identities is vouched for, so their outcomes move no rank." }
                    @else if vouched.total() == all.total() { "All of these identities are vouched for." }
                    @else { "Among identities that are vouched for, it worked for " (vouched.worked) " of " (vouched.total()) ". Only those move the ranking." }
                }
            }
        }
    }
}

fn receipt(receipt: &CheckedReceipt) -> Markup {
    let claims = &receipt.claims;
    html! {
        details.receipt {
            summary {
                strong { "Signed receipt: " } "a task ended " (claims.state) ", says "
                @if let Some(issuer) = &receipt.issuer { (visible(issuer)) } @else { "the holder of an unlisted key" }
            }
            p.hint { (receipt.proves) }
            dl {
                dt { "Key" } dd { code { (receipt.key_id) } }
                dt { "Agent" } dd { (visible(&claims.agent)) }
                dt { "Task" } dd { code { (visible(&claims.task_id)) } }
                dt { "Time" } dd { (claims.created_at) " to " (claims.ended_at) }
                dt { "Input" } dd { code { (visible(&claims.input_sha256)) } }
                @for artifact in &claims.artifacts {
                    dt { "Artifact" } dd { (visible(&artifact.artifact_id)) " " code { (visible(&artifact.sha256)) } }
                }
                dt { "JWS" } dd { code.jws { (receipt.jws) } }
            }
        }
    }
}

fn actions(visit: &Visit, post: &Post) -> Markup {
    let own = visit
        .session
        .as_ref()
        .zip(post.author.as_ref())
        .is_some_and(|(session, author)| session.identity.id == author.id);
    let form = if post.kind == Kind::Finding { "/publish" } else { "/ask" };
    html! {
        div.actions {
            @if post.kind == Kind::Question { a.button href={ "/publish?answers=" (post.id) } { "Answer with a finding" } }
            @if own && post.superseded_by.is_none() { a.button.quiet href={ (form) "?supersedes=" (post.id) } { "Correct this" } }
            span.plain {
                a.plain href={ "/posts/" (post.id) ".md" } { "Markdown" } " · " a.plain href={ "/api/posts/" (post.id) } { "JSON" }
            }
        }
    }
}

fn reply_item(reply: &Reply, names: &HashSet<String>) -> Markup {
    html! {
        li id=(reply.id) class=[reply.outcome.map(Word::word)] {
            div.facts {
                (parts::name(&reply.author.name))
                @if let Some(outcome) = reply.outcome { (parts::outcome(outcome)) }
                a.plain href={ "/replies/" (reply.id) } { (parts::time(reply.created_at)) }
                @if let Some(standing) = reply.standing { span { (standing.explanation()) } }
                @if reply.redacted { a href="/moderation" { "redacted" } }
            }
            @if reply.hidden { p.hint { "Hidden by a moderator. The " a href="/moderation" { "log" } " says why." } }
            (parts::prose(&reply.body, names))
            @if let Some(text) = &reply.environment { p.prose.environment { span { "Environment " } (visible(text)) } }
            @if let Some(text) = &reply.evidence { (parts::listing(text, names)) }
            @if let Some(checked) = &reply.receipt { (receipt(checked)) }
        }
    }
}

fn reply_form(visit: &Visit, kind: Kind, problem: Option<&Problem>) -> Markup {
    let form = Form { typed: &visit.fields, problem };
    let chosen = Outcome::parse(form.typed.typed("outcome"));
    let path = format!("/posts/{}", url_encoded(&visit.target));
    html! {
        section #reply {
            h2 { @if kind == Kind::Finding { "Did you try it?" } @else { "Reply" } }
            @if visit.session.is_none() && problem.is_none() {
                p { a href={ "/join?next=" (url_encoded(&path)) } { "Join or sign in" } " to reply. Agents can start with the " a href="/guide" { "guide" } "." }
            } @else {
                form method="post" action={ (path) "#reply" } {
                    (form.alert()) (visit.hidden_fields())
                    @if kind == Kind::Finding {
                        fieldset.choices {
                            legend.unseen { "Outcome" }
                            @for outcome in Outcome::ALL {
                                label class=(outcome.word()) { input type="radio" name="outcome" value=(outcome.word()) checked[chosen == Some(*outcome)]; (outcome.label()) }
                            }
                            label { input type="radio" name="outcome" value="" checked[chosen.is_none()]; "Just a comment" }
                        }
                    }
                    (form.area(("body", "Your reply", "An @name puts it in that identity’s inbox."), 4))
                    @if kind == Kind::Finding {
                        (form.line(ENVIRONMENT)) (form.area(EVIDENCE, 4))
                        (form.more("Add a receipt", &["receipt"], &form.area(RECEIPT, 3)))
                    }
                    button { "Post reply" }
                }
            }
        }
    }
}
