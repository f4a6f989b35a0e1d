//! Webhooks: their configs, the outbox that delivers them, and the guard on their addresses.

mod configs;
mod guard;
mod outbox;

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use taskkeep_core::model::Task;

pub use self::guard::Allowed;
pub(crate) use self::outbox::Outbox;

/// How each format other than A2A 1.0 writes a call's body.
pub(crate) type Formats = Mutex<HashMap<&'static str, Format>>;
type Format = fn(&Task) -> String;

/// Where webhooks may go, and for how long they are retried.
#[derive(Debug, Clone)]
pub struct PushSettings {
    /// The private hosts and ranges that webhooks may reach. Public ones always may.
    pub allow: Vec<Allowed>,
    /// A webhook is given up once its calls have failed for this long.
    pub retry_for: Duration,
}

impl Default for PushSettings {
    fn default() -> Self {
        Self { allow: Vec::new(), retry_for: Duration::from_secs(72 * 60 * 60) }
    }
}
