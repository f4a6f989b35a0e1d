//! The A2A extensions that a request asks for.

use axum::{
    http::{HeaderName, HeaderValue, request::Parts},
    response::Response,
};
use taskkeep_engine::Service;

static HEADERS: [HeaderName; 2] =
    [HeaderName::from_static("a2a-extensions"), HeaderName::from_static("x-a2a-extensions")];

/// The URIs that the client asks for, under the header's name in 1.0 or in 0.3.
pub(super) fn extensions(request: &Parts) -> impl Iterator<Item = &str> {
    HEADERS
        .iter()
        .flat_map(|name| request.headers.get_all(name))
        .flat_map(|list| list.to_str().unwrap_or_default().split(','))
        .map(str::trim)
        .filter(|uri| !uri.is_empty())
}

/// Tells the client which of the extensions that it asked for `service` has.
pub(crate) fn confirm_extensions(service: &Service, request: &Parts, response: &mut Response) {
    let declared = &service.spec().card.capabilities.extensions;
    let active: Vec<_> = (declared.iter().map(|extension| &*extension.uri))
        .filter(|uri| extensions(request).any(|asked| asked == *uri))
        .collect();
    if !active.is_empty()
        && let Ok(list) = HeaderValue::from_str(&active.join(", "))
    {
        for name in &HEADERS {
            if request.headers.contains_key(name) {
                response.headers_mut().insert(name, list.clone());
            }
        }
    }
}
