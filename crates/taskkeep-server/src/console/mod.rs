//! `/console`: fixed files, and the JSON that they read.
//!
//! The page sends its credential as a header, as any client does. There is no cookie, so another
//! site cannot make the browser send a request in the user's name.

mod actions;
mod log;
#[cfg(feature = "markdown")]
mod markdown;
mod surveys;
mod views;

use std::sync::Arc;

use axum::{
    Router,
    extract::{FromRequestParts, Path},
    http::{HeaderName, HeaderValue, StatusCode, header, request::Parts},
    middleware::map_response,
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};

pub use self::log::console_log;
use crate::{
    access::Identity,
    server::Server,
    wire::{
        fault::{Fault, Kind},
        request::is_from_another_site,
        response::{JSON, respond},
    },
};

/// The content security policy: only these files' scripts run, and only `markdown.js` can turn text
/// into HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types markdown";

macro_rules! assets {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../assets/", $name)))),*]
    };
}

const PAGE: &str = include_str!("../../assets/index.html");
const ASSETS: &[(&str, &str)] = assets![
    "api.js",
    "app.js",
    "chat.js",
    "compose.js",
    "contexts.js",
    "dom.js",
    "failures.js",
    "fields.js",
    "filters.js",
    "format.js",
    "icon.svg",
    "list.js",
    "markdown.js",
    "output.js",
    "overview.js",
    "pages.css",
    "parts.js",
    "patch.js",
    "rows.js",
    "send.js",
    "story.js",
    "style.css",
    "talk.css",
    "task-head.js",
    "task.js",
    "thread.js",
    "timeline.js",
    "tree.js",
    "usage.js",
    "webhooks.js"
];

pub(crate) fn routes() -> Router<Arc<Server>> {
    let page = async || respond("text/html; charset=utf-8", PAGE);
    let routes = Router::new();
    #[cfg(feature = "markdown")]
    let routes = routes.route("/console/api/markdown", post(markdown::render));
    routes
        .route("/console", get(page))
        .route("/console/", get(async || Redirect::to("../console")))
        .route("/console/{file}", get(asset))
        .route("/console/api/overview", get(views::overview))
        .route("/console/api/tasks", get(views::tasks))
        .route("/console/api/task", get(views::task))
        .route("/console/api/webhooks", get(views::webhooks))
        .route("/console/api/exchanges", get(views::exchanges))
        .route("/console/api/tree", get(views::tree))
        .route("/console/api/search", get(surveys::search))
        .route("/console/api/contexts", get(surveys::contexts))
        .route("/console/api/failures", get(surveys::failures))
        .route("/console/api/usage", get(surveys::usage))
        .route("/console/api/failing-webhooks", get(surveys::failing_webhooks))
        .route("/console/api/retry", post(actions::retry))
        .route("/console/api/log", get(log::recent))
        .route("/console/api/act", post(actions::act))
        .layer(map_response(protect))
}

async fn asset(Path(file): Path<String>) -> Response {
    let Some((name, text)) = ASSETS.iter().find(|(name, _)| *name == file) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    respond(content_type, *text)
}

async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ] {
        (response.headers_mut()).insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Someone who has been let in.
struct Visitor {
    server: Arc<Server>,
    identity: Identity,
}

impl FromRequestParts<Arc<Server>> for Visitor {
    type Rejection = Fault;

    async fn from_request_parts(request: &mut Parts, server: &Arc<Server>) -> Result<Self, Fault> {
        refuse_other_sites(request)?;
        let identity = server.gate.identify(request).await?;
        server.quotas.count_request(&identity.owner)?;
        Ok(Self { server: server.clone(), identity })
    }
}

/// A page that `cors.origins` lets call the agents still gets no operator's powers.
fn refuse_other_sites(request: &Parts) -> Result<(), Fault> {
    match is_from_another_site(request) {
        true => Err(Fault::new(Kind::Forbidden, "Only the console's own page may call this.")),
        false => Ok(()),
    }
}

fn json(value: &impl serde::Serialize) -> Response {
    respond(JSON, taskkeep_core::to_json(value))
}
