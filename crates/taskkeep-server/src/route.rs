//! Sends each request to its binding, and holds the checks that all bindings share.

use std::{borrow::Cow, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{Method, header, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::FutureExt;
use taskkeep_core::ErrorKind;
use taskkeep_engine::Service;

use crate::{
    Server,
    body::Upload,
    fault::{Fault, Kind, quoted},
    grpc, jsonrpc,
    operation::{Call, confirm_extensions},
    rest,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    Unstated,
    V0_3,
    V1_0,
}

pub(crate) async fn handle(State(server): State<Arc<Server>>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    let upload = Upload::new(body, &request.headers);
    let whole = request.uri.path().trim_matches('/');
    let (first, rest) = whole.split_once('/').unwrap_or((whole, ""));
    let named = server.agent(first);
    let path = if named.is_some() { rest } else { whole };
    let reads = matches!(request.method, Method::GET | Method::HEAD);

    let mut response = match path {
        "" if request.method == Method::POST => {
            jsonrpc::handle(&server, &request, named, upload).await
        }
        "" | ".well-known/agent-card.json" | ".well-known/agent.json" | ".well-known/jwks.json" => {
            let allowed = if path.is_empty() { "GET, POST" } else { "GET" };
            return match server.gate.check_public(&request) {
                Err(fault) => fault.into_response(),
                Ok(()) if !reads => wrong_verb(allowed).into_response(),
                Ok(()) if path.is_empty() => server.directory(&request, named),
                Ok(()) if path.ends_with("jwks.json") => server.public_keys(),
                Ok(()) => server.public_card(&request, named).into_response(),
            };
        }
        _ if content_type(&request).starts_with("application/grpc") => {
            let handled = grpc::handle(&server, &request, named, path, upload);
            handled.boxed().await
        }
        _ => {
            let handled = rest::handle(&server, &request, named, path, upload);
            handled.boxed().await
        }
    };
    if let (Some(service), _) | (None, [service]) = (named, server.engine.services()) {
        confirm_extensions(service, &request, &mut response);
    }
    response
}

impl Server {
    /// Lets a request in, and only then reads its body.
    pub(crate) async fn admit<'a>(
        &'a self,
        request: &'a Parts,
        named: Option<&'a Arc<Service>>,
        upload: Upload,
        is_json: bool,
    ) -> Result<(Call<'a>, Bytes), Fault> {
        let identity = self.gate.identify(request).await?;
        self.quotas.count_request(&identity.owner)?;
        // A web page can post a form or plain text anywhere without asking first, but not JSON.
        if is_json && identity.is_anonymous() && !upload.is_empty() && !declares_json(request) {
            let problem = "The request needs the header \"Content-Type: application/json\".";
            return Err(Fault::new(Kind::WrongContentType, problem));
        }
        let body = upload.read(self, &identity.owner).await?;
        let call = Call { server: self, request, named, identity };
        Ok((call, body))
    }
}

/// Without its parameters.
pub(crate) fn content_type(request: &Parts) -> &str {
    let given = request.headers.get(header::CONTENT_TYPE);
    let given = given.and_then(|given| given.to_str().ok()).unwrap_or("");
    given.split(';').next().unwrap_or("").trim()
}

fn declares_json(request: &Parts) -> bool {
    let given = content_type(request);
    given.eq_ignore_ascii_case(crate::body::JSON)
        || given.eq_ignore_ascii_case(crate::body::A2A_JSON)
}

pub(crate) fn wrong_verb(allowed: &'static str) -> Fault {
    let problem = format!("This path takes only {allowed}.");
    Fault::new(Kind::WrongVerb(allowed), problem)
}

pub(crate) fn query(request: &Parts) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    url::form_urlencoded::parse(request.uri.query().unwrap_or("").as_bytes())
}

impl Version {
    /// From the header, or else the query. A patch number makes no difference.
    pub(crate) fn of(request: &Parts) -> Result<Self, Fault> {
        let stated = match request.headers.get("a2a-version") {
            Some(stated) => String::from_utf8_lossy(stated.as_bytes()),
            None => query(request)
                .find(|(key, _)| key.eq_ignore_ascii_case("a2a-version"))
                .map_or("".into(), |(_, stated)| stated),
        };
        let mut numbers = stated.split('.');
        match (numbers.next(), numbers.next()) {
            (Some(""), None) => Ok(Self::Unstated),
            (Some("1"), Some("0")) => Ok(Self::V1_0),
            (Some("0"), Some("3")) => Ok(Self::V0_3),
            _ => Err(unsupported(&stated)),
        }
    }

    /// For REST and gRPC, whose paths in 0.3 are others, so that these can only mean 1.0.
    pub(crate) fn require_current(request: &Parts) -> Result<(), Fault> {
        match Self::of(request)? {
            Self::V0_3 => Err(unsupported("0.3")),
            Self::Unstated | Self::V1_0 => Ok(()),
        }
    }
}

fn unsupported(version: &str) -> Fault {
    let problem = format!(
        "A2A-Version {} is not spoken here. Use 1.0, or 0.3 over JSON-RPC.",
        quoted(version)
    );
    Fault::engine(ErrorKind::VersionNotSupported, problem)
}
