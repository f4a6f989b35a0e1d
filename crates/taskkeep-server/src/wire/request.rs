//! Reads a request's headers and query.

use std::borrow::Cow;

use axum::http::{header, request::Parts};

use super::response::{A2A_JSON, JSON};

/// The media type of the body, without parameters such as `charset`.
pub(crate) fn content_type(request: &Parts) -> &str {
    let given = request.headers.get(header::CONTENT_TYPE);
    let given = given.and_then(|given| given.to_str().ok()).unwrap_or("");
    given.split(';').next().unwrap_or("").trim()
}

/// Whether `Accept` names `media_type` itself.
pub(crate) fn accepts(request: &Parts, media_type: &str) -> bool {
    let lists = request.headers.get_all(header::ACCEPT).iter();
    let mut named = lists.flat_map(|list| list.to_str().unwrap_or("").split([',', ';']));
    named.any(|named| named.trim().eq_ignore_ascii_case(media_type))
}

pub(crate) fn declares_json(request: &Parts) -> bool {
    let given = content_type(request);
    given.eq_ignore_ascii_case(JSON) || given.eq_ignore_ascii_case(A2A_JSON)
}

/// Whether a browser sent it for a page of another origin.
pub(crate) fn is_from_another_site(request: &Parts) -> bool {
    request
        .headers
        .get("sec-fetch-site")
        .is_some_and(|site| site != "same-origin" && site != "none")
}

pub(crate) fn query(request: &Parts) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    url::form_urlencoded::parse(request.uri.query().unwrap_or("").as_bytes())
}
