//! Keeps web pages from driving a server that asks for no credential.

use std::net::IpAddr;

use axum::http::{header, request::Parts};

use crate::{
    Config,
    fault::{Fault, Kind, quoted},
};

/// `Host` stops a page whose own name was pointed at this machine, and `Origin` any other page.
pub(super) fn check(config: &Config, request: &Parts) -> Result<(), Fault> {
    let authority = authority(request).unwrap_or("localhost");
    if !is_own_host(config, authority) {
        let problem = format!(
            "With no credential, this server does not answer to the host {}. Its operator can name that in public_url or auth.hosts.",
            quoted(authority)
        );
        return Err(Fault::new(Kind::Forbidden, problem));
    }
    let Some(origin) = request.headers.get(header::ORIGIN) else {
        return Ok(());
    };
    let origin = origin.to_str().unwrap_or_default();
    let is_own = origin.split_once("://").map(|(_, rest)| rest) == Some(authority)
        || (config.public_url.iter()).any(|url| url.0.origin().ascii_serialization() == origin);
    if is_own || config.cors.allows(origin) {
        return Ok(());
    }
    let problem = format!(
        "Pages from {} may not call this server. Its operator can list them in cors.origins.",
        quoted(origin)
    );
    Err(Fault::new(Kind::Forbidden, problem))
}

/// The host and port that the client asked for. HTTP/2 has them in the URI.
pub(crate) fn authority(request: &Parts) -> Option<&str> {
    match request.uri.authority() {
        Some(authority) => Some(authority.as_str()),
        None => Some(request.headers.get(header::HOST)?.to_str().unwrap_or("?")),
    }
}

pub(crate) fn is_loopback(authority: &str) -> bool {
    let host = without_port(authority);
    host.eq_ignore_ascii_case("localhost") || address(host).is_some_and(|ip| ip.is_loopback())
}

fn is_own_host(config: &Config, authority: &str) -> bool {
    let host = without_port(authority);
    let public = config.public_url.iter().filter_map(|url| url.0.host_str());
    let listed = config.auth.hosts.iter().map(|host| without_port(host));
    // No outsider controls what an address, or a name with no dot, points to.
    is_loopback(authority)
        || public.chain(listed).any(|own| own.eq_ignore_ascii_case(host))
        || config.auth.anonymous && (address(host).is_some() || !host.contains('.'))
}

fn without_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|digit| digit.is_ascii_digit()) => host,
        _ => authority,
    }
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}
