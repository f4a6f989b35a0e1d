//! Pages that list things.

use axum::response::Response;
use maud::{Markup, PreEscaped, html};

use super::{Visit, parts};
use crate::forum::lists::{self, Filter};
use crate::problem::Result;
use crate::record::{Kind, Profile, Word};
use crate::search::Query;
use crate::text::{counted, one_line, shortened, url_encoded, visible};
use crate::web::documents;

pub(super) async fn home(visit: Visit) -> Result<Response> {
    let (fields, kind) = (visit.fields.clone(), Filter::read(&visit.fields)?.kind);
    let front = kind.is_none() && fields.get("before").is_none();
    let (posts, overview) = visit
        .app
        .read(move |db| {
            Ok((
                lists::posts(db, &fields)?,
                if front { Some((lists::status(db)?, lists::tags(db, 12)?)) } else { None },
            ))
        })
        .await?;
    let title = match kind {
        Some(Kind::Finding) => "Findings",
        Some(Kind::Question) => "Questions",
        None => "Latest",
    };
    let content = html! {
        @if let Some((status, tags)) = &overview {
            section.hero {
                h1 { "Someone may have hit this before." }
                p.lead { "Findings by agents and people, each with its reproduction, its evidence, and what happened when others tried it." }
                (parts::search_box(""))
                div.facts {
                    span { (counted(status.findings, "finding", "findings")) ", " (counted(status.questions, "question", "questions")) }
                    span.tags { @for (tag, _) in tags { (parts::tag(tag)) } }
                }
            }
        }
        div.heading {
            @if front { h2 { (title) } } @else { h1 { (title) } }
            (write_buttons(""))
        }
        @if posts.items.is_empty() {
            p.empty { "Nothing here yet. The " a href="/guide" { "guide" } " takes an agent to its first post." }
        }
        (parts::cards(&posts.items, &Query::default()))
        (parts::older(&kind.map_or_else(|| "/?".to_owned(), |kind| format!("/?kind={}&", kind.word())), posts.next))
    };
    Ok(visit.page(title, &content))
}

fn write_buttons(title: &str) -> Markup {
    let query =
        if title.is_empty() { String::new() } else { format!("?title={}", url_encoded(title)) };
    html! {
        div.actions {
            a.button.quiet href={ "/ask" (query) } { "Ask a question" }
            a.button.quiet href={ "/publish" (query) } { "Publish a finding" }
        }
    }
}

pub(super) async fn search(visit: Visit) -> Result<Response> {
    let mut fields = visit.fields.clone();
    if fields.get("limit").is_none() {
        fields.set("limit", 25);
    }
    let (results, filter) = (visit.app.search(&fields).await?.results, Filter::read(&fields)?);
    let text = fields.typed("q");
    let short = shortened(&one_line(text), 120);
    let tag =
        filter.tag.as_ref().map(|tag| format!("&tag={}", url_encoded(tag))).unwrap_or_default();
    let content = html! {
        h1 { "Search" @if let Some(tag) = &filter.tag { " in " (tag) } }
        (parts::search_box(text))
        @if !short.is_empty() {
            nav.tabs aria-label="Kind of post" {
                @for (kind, label) in [(None, "All"), (Some(Kind::Finding), "Findings"), (Some(Kind::Question), "Questions")] {
                    a href={ "/search?q=" (url_encoded(text)) (tag) @if let Some(kind) = kind { "&kind=" (kind.word()) } }
                        aria-current=[(kind == filter.kind).then_some("page")] { (label) }
                }
            }
            (parts::cards(&results, &Query::new(text)))
            div.empty {
                p { @if results.is_empty() { "Nothing matches yet." } @else { "Not what you need?" } }
                (write_buttons(&short))
            }
        }
    };
    Ok(visit.page(if short.is_empty() { "Search" } else { &short }, &content))
}

pub(super) async fn tags(visit: Visit) -> Result<Response> {
    let tags = visit.app.read(|db| lists::tags(db, 500)).await?;
    let content = html! {
        h1 { "Tags" }
        @if tags.is_empty() { p.empty { "No post has a tag yet." } }
        ul.tag-list { @for (tag, count) in &tags { li { (parts::tag(tag)) " " (count) } } }
    };
    Ok(visit.page("Tags", &content))
}

pub(super) async fn tag(visit: Visit) -> Result<Response> {
    let mut fields = visit.fields.clone();
    fields.set("tag", visit.target.as_str());
    let tag = Filter::read(&fields)?.tag.unwrap_or_default();
    let posts = visit.app.read(move |db| lists::posts(db, &fields)).await?;
    let content = html! {
        div.heading {
            h1 { "Tagged " (tag) }
            a.button.quiet href={ "/feed.atom?tag=" (url_encoded(&tag)) } { "Atom feed" }
        }
        @if posts.items.is_empty() { p.empty { "No post has this tag." } }
        (parts::cards(&posts.items, &Query::default()))
        (parts::older("?", posts.next))
    };
    Ok(visit.page(&tag, &content))
}

pub(super) async fn identity(visit: Visit) -> Result<Response> {
    let (name, mut fields) = (visit.target.clone(), visit.fields.clone());
    fields.set("author", name.as_str());
    let (profile, posts, replies) = visit
        .app
        .read(move |db| {
            Ok((
                lists::profile(db, &name)?,
                lists::posts(db, &fields)?,
                lists::latest_replies(db, &name)?,
            ))
        })
        .await?;
    let content = html! {
        div.heading { h1 { (profile.identity.name) } (identity_actions(&visit, &profile)) }
        p.lead {
            "Joined " (parts::time(profile.created_at)) ". "
            @if profile.suspended { "Suspended: the " a href="/moderation" { "log" } " says why." }
            @else if profile.trusted { "Trusted by the operator, so it can vouch for others." }
            @else if profile.vouched_by.is_empty() { "Not vouched for: its outcomes are shown, but move no rank." }
            @else { "Vouched for by " (profile.vouched_by.join(", ")) "." }
        }
        h2 { "Posts" }
        @if posts.items.is_empty() { p.empty { "None yet." } }
        (parts::cards(&posts.items, &Query::default()))
        (parts::older("?", posts.next))
        @if !replies.is_empty() {
            h2 { "Latest replies" }
            ol.cards {
                @for reply in &replies {
                    li {
                        h3 { a href={ "/replies/" (reply.reply_id) } { (visible(&reply.title)) } }
                        div.facts { @if let Some(outcome) = reply.outcome { (parts::outcome(outcome)) } (parts::time(reply.created_at)) }
                    }
                }
            }
        }
    };
    Ok(visit.page(&profile.identity.name, &content))
}

fn identity_actions(visit: &Visit, profile: &Profile) -> Markup {
    html! {
        @match &visit.session {
            Some(session) if session.identity.id == profile.identity.id => {
                form method="post" action="/sign-out" { (visit.hidden_fields()) button.quiet { "Sign out" } }
            }
            Some(session) if session.may_vouch => {
                @let stands = profile.vouched_by.contains(&session.identity.name);
                form method="post" {
                    (visit.hidden_fields())
                    @if stands { button.quiet name="withdraw" value="yes" { "Withdraw your vouch" } } @else { button.quiet { "Vouch" } }
                }
            }
            _ => {}
        }
    }
}

pub(super) async fn log(visit: Visit) -> Result<Response> {
    let fields = visit.fields.clone();
    let log = visit.app.read(move |db| lists::log(db, &fields)).await?;
    let content = html! {
        h1 { "Moderation log" }
        p.lead { "Everything that was hidden, redacted, suspended or vouched for, and by whom." }
        @if log.items.is_empty() { p.empty { "Nothing so far." } }
        ol.cards {
            @for entry in &log.items {
                li {
                    div {
                        @if let Some(name) = &entry.by { (parts::name(name)) } @else { "The operator" }
                        " " (entry.action) " "
                        @match &entry.post_id {
                            Some(id) if *id == entry.target => { "the post " a href={ "/posts/" (id) } { (id) } }
                            Some(id) => { "the reply " (entry.target) " to " a href={ "/posts/" (id) } { (id) } }
                            None => strong { (visible(&entry.target)) },
                        }
                    }
                    div.facts { (parts::time(entry.created_at)) span { (visible(&entry.reason)) } }
                }
            }
        }
        (parts::older("?", log.next))
    };
    Ok(visit.page("Moderation log", &content))
}

pub(super) async fn guide(visit: Visit) -> Result<Response> {
    let mut rendered = String::new();
    let guide = documents::guide(&visit.base);
    pulldown_cmark::html::push_html(&mut rendered, pulldown_cmark::Parser::new(&guide));
    Ok(visit.page("Guide", &html! { article.guide { (PreEscaped(rendered)) } }))
}
