//! The operations on a task's webhook configs.

use aws_lc_rs::digest;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use taskkeep_core::{
    Error, ErrorKind, Secret,
    model::{
        ListPushConfigsRequest, ListPushConfigsResponse, PushConfigIdRequest,
        TaskPushNotificationConfig, check_id,
    },
    to_json,
};
use taskkeep_store::{Delivery, Webhook};

use super::guard::Guard;
use crate::{Caller, Service, node::Node, query::required};

const MAX_WEBHOOKS: usize = 32;
const MAX_CONFIG_BYTES: usize = 32 << 10;

type Config = TaskPushNotificationConfig;

/// What is sealed in a stored webhook. Its JSON form is a storage format.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Sealed {
    pub(super) config: Config,
    pub(super) format: Option<String>,
    pub(super) owner: String,
}

impl Service {
    /// `CreateTaskPushNotificationConfig`. The webhook gets every later event. If the task has
    /// ended already it gets the Task, so that a client which came late is still told.
    pub async fn create_push_config(
        &self,
        caller: &Caller,
        config: Config,
    ) -> Result<Config, Error> {
        let record = self.record(caller, required("taskId", &config.task_id)?).await?;
        let ended = record.state.is_terminal();
        self.put_webhook(caller, &record.id, config, record.seq + u64::from(!ended), ended).await
    }

    /// `GetTaskPushNotificationConfig`.
    pub async fn get_push_config(
        &self,
        caller: &Caller,
        request: &PushConfigIdRequest,
    ) -> Result<Config, Error> {
        let id = required("id", &request.id)?;
        let configs = self.push_configs(caller, &request.task_id).await?;
        let missing =
            || Error::new(ErrorKind::TaskNotFound, "The task has no webhook with that id.");
        configs.into_iter().find(|config| config.id == id).ok_or_else(missing)
    }

    /// `ListTaskPushNotificationConfigs`.
    pub async fn list_push_configs(
        &self,
        caller: &Caller,
        request: &ListPushConfigsRequest,
    ) -> Result<ListPushConfigsResponse, Error> {
        let after = hex::decode(&request.page_token)
            .map_err(|_| Error::invalid("pageToken", "is not a nextPageToken from this server"))?;
        let mut configs = self.push_configs(caller, &request.task_id).await?;
        configs.retain(|config| config.id.as_bytes() > &after[..]);
        let (size, mut next_page_token) = (request.page_size.0 as usize, String::new());
        if (1..configs.len()).contains(&size) {
            configs.truncate(size);
            next_page_token = hex::encode(&configs[size - 1].id);
        }
        Ok(ListPushConfigsResponse { configs, next_page_token })
    }

    /// `DeleteTaskPushNotificationConfig`. Deleting one that is gone is no error.
    pub async fn delete_push_config(
        &self,
        caller: &Caller,
        request: &PushConfigIdRequest,
    ) -> Result<(), Error> {
        let record = self.record(caller, required("taskId", &request.task_id)?).await?;
        let deleted =
            self.node.store.delete_webhook(&record.id, required("id", &request.id)?).await;
        deleted.map_err(|error| self.node.report(error))
    }

    /// A task's webhooks, without their secrets, each with how far it has got.
    pub async fn deliveries(
        &self,
        caller: &Caller,
        task_id: &str,
    ) -> Result<Vec<(Config, Delivery)>, Error> {
        let webhooks = self.webhooks(caller, task_id).await?.into_iter();
        Ok(webhooks
            .filter_map(|webhook| {
                Some((redacted(self.node.open_webhook(&webhook)?.config), webhook.delivery))
            })
            .collect())
    }

    /// Tries a failing or abandoned webhook again now, from the event that it stopped at.
    pub async fn retry_webhook(
        &self,
        caller: &Caller,
        request: &PushConfigIdRequest,
    ) -> Result<(), Error> {
        let webhooks = self.webhooks(caller, &request.task_id).await?;
        let webhook = webhooks.into_iter().find(|webhook| webhook.id == request.id);
        let put = self.node.store.put_webhook(webhook.ok_or_else(Error::task_not_found)?).await;
        put.map_err(|error| self.node.report(error))
    }

    pub(crate) async fn put_webhook(
        &self,
        caller: &Caller,
        task_id: &str,
        config: Config,
        next: u64,
        opening: bool,
    ) -> Result<Config, Error> {
        let webhook = self.node.seal_webhook(caller, task_id, config.clone(), next, opening)?;
        let stripe = task_id.bytes().map(usize::from).sum::<usize>() % self.adding_webhook.len();
        let _adding = self.adding_webhook[stripe].lock().await;
        self.check_room_for(&webhook).await?;
        let id = webhook.id.clone();
        self.node.store.put_webhook(webhook).await.map_err(|error| self.node.report(error))?;
        Ok(redacted(Config { id, task_id: task_id.to_owned(), ..config }))
    }

    pub(crate) async fn check_room_for(&self, new: &Webhook) -> Result<(), Error> {
        let webhooks = self
            .node
            .store
            .webhooks(&new.task_id)
            .await
            .map_err(|error| self.node.report(error))?;
        if webhooks.iter().filter(|webhook| webhook.id != new.id).count() >= MAX_WEBHOOKS {
            let problem = format!(
                "The task has {MAX_WEBHOOKS} webhooks, which is the limit. Delete one first."
            );
            return Err(Error::new(ErrorKind::InvalidParams, problem));
        }
        Ok(())
    }

    async fn push_configs(&self, caller: &Caller, task_id: &str) -> Result<Vec<Config>, Error> {
        Ok(self.deliveries(caller, task_id).await?.into_iter().map(|(config, _)| config).collect())
    }

    async fn webhooks(&self, caller: &Caller, task_id: &str) -> Result<Vec<Webhook>, Error> {
        self.record(caller, required("taskId", task_id)?).await?;
        self.node.store.webhooks(task_id).await.map_err(|error| self.node.report(error))
    }
}

impl Node {
    /// Checks a config, and makes of it a webhook that starts at event `next`.
    pub(crate) fn seal_webhook(
        &self,
        caller: &Caller,
        task_id: &str,
        mut config: Config,
        next: u64,
        opening: bool,
    ) -> Result<Webhook, Error> {
        check_id("id", &config.id)?;
        Guard(&self.settings.push.allow)
            .check(required("url", &config.url)?)
            .map_err(|problem| Error::invalid("url", problem))?;
        headers(&config)?;
        if config.id.is_empty() {
            // The same address sent again is then the same webhook.
            config.id =
                hex::encode(&digest::digest(&digest::SHA256, config.url.as_bytes()).as_ref()[..8]);
        }
        task_id.clone_into(&mut config.task_id);
        let (id, format) = (config.id.clone(), caller.webhook_format.map(Into::into));
        let json = to_json(&Sealed { config, format, owner: caller.owner.clone() });
        if json.len() > MAX_CONFIG_BYTES {
            return Err(Error::invalid(
                "url",
                format!("with its secrets, is over the limit of {MAX_CONFIG_BYTES} bytes"),
            ));
        }
        Ok(Webhook {
            config: self.keys.seal(task_id, json.as_bytes()),
            task_id: task_id.to_owned(),
            id,
            delivery: Delivery { next, opening, ..Delivery::default() },
            epoch: 0,
        })
    }

    /// `None` if it was sealed under another secret.
    pub(super) fn open_webhook(&self, webhook: &Webhook) -> Option<Sealed> {
        serde_json::from_slice(&self.keys.open(&webhook.task_id, &webhook.config)?).ok()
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
        let scheme = required("authentication.scheme", &authentication.scheme)?;
        headers.insert(
            AUTHORIZATION,
            secret("authentication", &format!("{scheme} {}", authentication.credentials.0))?,
        );
    }
    Ok(headers)
}

fn redacted(mut config: Config) -> Config {
    config.token = Secret::default();
    if let Some(authentication) = &mut config.authentication {
        authentication.credentials = Secret::default();
    }
    config
}
