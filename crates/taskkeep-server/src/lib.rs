//! The bindings of taskkeep: JSON-RPC (1.0 and 0.3), REST, gRPC and MCP, on one port.
//!
//! Each binding reads a request into one `Operation` and writes back its `Reply`. No lifecycle
//! rule lives here. [`router()`] mounts in any axum application, and [`bind`] adds TLS, time-outs
//! and a bounded shutdown. gRPC needs the feature `grpc`, and MCP the feature `mcp`. Both are on by default.
//!
//! The modules form layers, and each imports only from the rows below its own.
//!
//! | Modules | Job |
//! |---|---|
//! | `router`, `listen` | Which handler gets a request; the socket |
//! | `discovery`, `console`, `telemetry` | The paths that are not A2A operations |
//! | `bindings` | From each protocol's bytes to an `Operation`, and back |
//! | `operation` | The operations, and the one way from a binding to the engine |
//! | `card` | An agent's card |
//! | `server` | What all requests share |
//! | `access` | Who is calling, and how much they may use |
//! | `wire`, `config` | Headers, bodies and errors; the settings |

mod access;
mod bindings;
mod card;
mod config;
mod console;
mod discovery;
mod listen;
mod operation;
mod router;
mod server;
mod telemetry;
mod wire;

pub use config::{
    Algorithm, ApiKey, Auth, Config, Cors, Jwt, KeyDigest, Limits, Origin, PublicUrl, SetupError,
    Tls,
};
pub use console::console_log;
pub use listen::{Listener, Switch, bind};
pub use router::{Site, router};
pub use telemetry::record_metrics;
