//! Builds the router, and sends each request to its binding.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderName, Method, header},
    response::{IntoResponse, Response},
    routing::any,
};
use futures_util::FutureExt;
use taskkeep_engine::Engine;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::{
    access::Upload,
    bindings::{grpc, jsonrpc, rest, v03},
    card,
    config::{Config, Cors, SetupError},
    console, discovery,
    operation::confirm_extensions,
    server::Server,
    telemetry,
    wire::{fault::wrong_verb, request::content_type, version::LEGACY_VERSION},
};

/// Every path of the server, for all of `engine`'s agents. It may be nested under a prefix, which
/// gRPC's paths cannot have.
pub async fn router(engine: Arc<Engine>, config: &Config) -> Result<Router, SetupError> {
    Ok(Site::new(engine, config, None).await?.router())
}

/// An engine with its network settings, for a server that reloads. Others need only [`router()`].
pub struct Site(Arc<Server>);

impl Site {
    /// It goes on from `earlier` with what owners have used of their quotas, and the issuer's keys.
    pub async fn new(
        engine: Arc<Engine>,
        config: &Config,
        earlier: Option<&Self>,
    ) -> Result<Self, SetupError> {
        card::check_extended(&engine, config)?;
        engine.add_webhook_format(LEGACY_VERSION, v03::webhook_body);
        Ok(Self(Server::new(engine, config, earlier.map(|site| &*site.0)).await?.into()))
    }

    /// Every path.
    pub fn router(&self) -> Router {
        let router = Router::new()
            .route("/", any(handle))
            .route("/{*path}", any(handle))
            .merge(telemetry::routes())
            .merge(console::routes())
            .with_state(self.0.clone());
        let cors = &self.0.config.cors;
        match cors.origins.is_empty() {
            true => router,
            false => router.layer(cors_layer(cors.clone())),
        }
    }
}

fn cors_layer(cors: Cors) -> CorsLayer {
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |origin, _| {
            origin.to_str().is_ok_and(|origin| cors.allows(origin))
        }))
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([
            header::ETAG,
            header::RETRY_AFTER,
            header::WWW_AUTHENTICATE,
            HeaderName::from_static("a2a-extensions"),
        ])
        .max_age(std::time::Duration::from_secs(600))
}

/// A path may start with an agent's name. What follows that chooses the handler.
async fn handle(State(server): State<Arc<Server>>, request: Request) -> Response {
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
                Ok(()) if path.is_empty() => discovery::directory(&server, &request, named),
                Ok(()) if path.ends_with("jwks.json") => discovery::public_keys(&server),
                Ok(()) => discovery::public_card(&server, &request, named).into_response(),
            };
        }
        #[cfg(feature = "mcp")]
        "mcp" if named.is_none() => {
            return crate::bindings::mcp::handle(server.clone(), request, upload).boxed().await;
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
