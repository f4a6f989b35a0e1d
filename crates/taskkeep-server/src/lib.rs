//! The A2A bindings of taskkeep: JSON-RPC (1.0 and 0.3), REST and gRPC, on one port.
//!
//! Each binding reads a request into one `Operation` and writes back its `Reply`. No lifecycle
//! rule lives here. [`router`] mounts in any axum application, and [`bind`] adds TLS, time-outs
//! and a bounded shutdown.

mod auth;
mod body;
mod card;
mod config;
mod console;
mod fault;
mod grpc;
mod jsonrpc;
mod listen;
mod operation;
mod quota;
mod rest;
mod route;
mod sse;
mod telemetry;
mod v03;

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderName, Method, header},
    routing::any,
};
use taskkeep_engine::Engine;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

pub use config::{ApiKey, Auth, Config, Cors, Jwt, KeyDigest, Limits, Origin, PublicUrl, Tls};
pub use console::console_log;
pub use listen::{Listener, bind};
pub use telemetry::record_metrics;

/// Why the server cannot start. The text says what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

/// What every request shares.
struct Server {
    engine: Arc<Engine>,
    config: Config,
    gate: auth::Gate,
    quotas: Arc<quota::Quotas>,
}

/// Every path of the server, for all of `engine`'s agents. It may be nested under a prefix, though
/// gRPC, which knows no prefixes, then stays out of the cards.
pub async fn router(engine: Arc<Engine>, config: &Config) -> Result<Router, SetupError> {
    card::check_extended(&engine, config)?;
    engine.add_webhook_format(v03::VERSION, v03::webhook_body);
    let server = Arc::new(Server {
        gate: auth::Gate::new(config).await?,
        quotas: Arc::new(quota::Quotas::new(config)),
        config: config.clone(),
        engine,
    });
    let router = Router::new()
        .route("/", any(route::handle))
        .route("/{*path}", any(route::handle))
        .merge(telemetry::routes())
        .merge(console::routes())
        .with_state(server);
    Ok(match config.cors.origins.is_empty() {
        true => router,
        false => router.layer(cors_layer(config.cors.clone())),
    })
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
