//! A webhook's address and secrets: their checks, and how they are stored.

use aws_lc_rs::digest;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use taskkeep_core::{
    Error,
    model::{TaskPushNotificationConfig as Config, check_id},
    to_json,
};
use taskkeep_store::{Delivery, Webhook};

use super::guard::Guard;
use crate::node::Node;

const MAX_CONFIG_BYTES: usize = 32 << 10;

/// What is sealed in a stored webhook. Its JSON form is a storage format.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct WebhookConfig {
    pub(crate) config: Config,
    /// The name of its calls' format, if that is not A2A 1.0.
    pub(crate) format: Option<String>,
    pub(crate) owner: String,
}

impl WebhookConfig {
    /// Checks the config, and makes of it a webhook of the task that starts at `delivery`.
    pub(crate) fn seal(
        mut self,
        node: &Node,
        task_id: &str,
        delivery: Delivery,
    ) -> Result<Webhook, Error> {
        let config = &mut self.config;
        check_id("id", &config.id)?;
        if config.url.is_empty() {
            return Err(Error::invalid("url", "is required"));
        }
        Guard(&node.settings.load().push.allow)
            .check(&config.url)
            .map_err(|problem| Error::invalid("url", problem))?;
        headers(config)?;
        if config.id.is_empty() {
            // The same address sent again is then the same webhook.
            config.id =
                hex::encode(&digest::digest(&digest::SHA256, config.url.as_bytes()).as_ref()[..8]);
        }
        task_id.clone_into(&mut config.task_id);
        let json = to_json(&self);
        if json.len() > MAX_CONFIG_BYTES {
            let problem =
                format!("with its secrets, is over the limit of {MAX_CONFIG_BYTES} bytes");
            return Err(Error::invalid("url", problem));
        }
        let config = node.keys.seal(task_id, json.as_bytes());
        Ok(Webhook { task_id: task_id.to_owned(), id: self.config.id, config, delivery, epoch: 0 })
    }

    /// `None` if it was sealed under another secret.
    pub(crate) fn open(node: &Node, webhook: &Webhook) -> Option<Self> {
        serde_json::from_slice(&node.keys.open(&webhook.task_id, &webhook.config)?).ok()
    }
}

/// The headers that every call of the webhook carries.
pub(super) fn headers(config: &Config) -> Result<HeaderMap, Error> {
    let secret = |field, text: &str| {
        let mut value = HeaderValue::from_str(text)
            .map_err(|_| Error::invalid(field, "cannot be sent in an HTTP header"))?;
        value.set_sensitive(true);
        Ok(value)
    };
    let mut headers = HeaderMap::new();
    if !config.token.0.is_empty() {
        for name in ["x-a2a-notification-token", "a2a-notification-token"] {
            headers.insert(HeaderName::from_static(name), secret("token", &config.token.0)?);
        }
    }
    if let Some(authentication) =
        config.authentication.as_ref().filter(|given| !given.credentials.0.is_empty())
    {
        let scheme = &authentication.scheme;
        if scheme.is_empty() {
            return Err(Error::invalid("authentication.scheme", "is required"));
        }
        headers.insert(
            AUTHORIZATION,
            secret("authentication", &format!("{scheme} {}", authentication.credentials.0))?,
        );
    }
    Ok(headers)
}
