//! Delivers each webhook's events: in order, at least once, and apart from every other webhook.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use reqwest::{
    Client,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue},
    redirect,
};
use taskkeep_core::{model::StreamResponse, to_json};
use taskkeep_store::{Delivery, LogQuery, StoreError, Wake, Webhook};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use url::Url;

use super::{
    Format,
    configs::{Sealed, headers},
    guard::{Guard, GuardedResolver},
};
use crate::{StartError, node::Node, offload::sized};

const CALL_TIME: Duration = Duration::from_secs(15);
/// Covers a call and the wait before it.
const LEASE: Duration = Duration::from_secs(20);
const MAX_SENDING: usize = 1024;
/// One owner can tie up only this many of them, and one of its receivers fewer still.
const MAX_CALLS_OF_AN_OWNER: usize = 256;
const MAX_CALLS_TO_A_HOST: usize = 32;
/// How long a webhook waits for its host before it makes way, and goes back in the queue.
const HOST_WAIT: Duration = Duration::from_millis(100);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);

pub(crate) struct Outbox {
    node: Arc<Node>,
    client: Client,
    lines: Mutex<HashMap<Line, Arc<Semaphore>>>,
}

/// One owner's calls to one host, or to any.
type Line = (String, Option<url::Origin>);

/// Why a webhook's events stopped going out.
enum Stop {
    CaughtUp,
    /// It was deleted or replaced, or another node has it.
    Lost,
    /// Through no fault of its own.
    Postponed,
    Failed(String),
}

impl Outbox {
    pub(crate) fn new(node: Arc<Node>) -> Result<Arc<Self>, StartError> {
        let client = Client::builder()
            .dns_resolver(GuardedResolver(node.settings.push.allow.clone()))
            .no_proxy()
            .redirect(redirect::Policy::none())
            .timeout(CALL_TIME)
            .user_agent(concat!("taskkeep/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(|error| {
                StartError::Setup(format!("cannot set up HTTPS for webhooks: {}", cause(error)))
            })?;
        Ok(Arc::new(Self { node, client, lines: Mutex::default() }))
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let (node, sending) = (&self.node, Arc::new(Semaphore::new(MAX_SENDING)));
        let mut wakes = node.store.wakes();
        loop {
            drop(sending.acquire().await);
            // Whatever woke it so far, this claim will find.
            wakes = wakes.resubscribe();
            let limit = sending.available_permits().min(256);
            let claim = || node.store.claim_webhooks(node.now(), limit as u32, LEASE);
            let (webhooks, next_due) = node
                .persist(claim)
                .await
                .map_or((Vec::new(), None), |claimed| (claimed.items, claimed.next_due));
            let drained = webhooks.len() < limit;
            for webhook in webhooks {
                let (outbox, permit) = (self.clone(), sending.clone().acquire_owned().await);
                node.spawn(async move {
                    outbox.serve(webhook).await;
                    drop(permit);
                });
            }
            if drained {
                let woken =
                    async { while wakes.recv().await.is_ok_and(|wake| wake != Wake::Webhooks) {} };
                let _ = timeout(node.nap(next_due), woken).await;
            }
        }
    }

    async fn serve(&self, mut webhook: Webhook) {
        let node = &self.node;
        let stop = self.deliver(&mut webhook).await.unwrap_or_else(|error| {
            node.report(error);
            Stop::Postponed
        });
        let (now, delivery) = (node.now(), &mut webhook.delivery);
        match stop {
            Stop::Lost => return,
            Stop::CaughtUp => {}
            Stop::Postponed => delivery.retry_at = Some(now.after(Duration::from_secs(1))),
            Stop::Failed(problem) => {
                let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(delivery.failures));
                let failing_for = now.since(*delivery.failing_since.get_or_insert(now));
                delivery.retry_at = (failing_for < node.settings.push.retry_for)
                    .then(|| now.after(backoff.min(LONGEST_BACKOFF)));
                delivery.failures += 1;
                let next = if delivery.abandoned() { "giving up" } else { "will retry" };
                tracing::warn!(
                    task = webhook.task_id,
                    event = delivery.next,
                    "a webhook failed, {next}: {problem}"
                );
                metrics::counter!("taskkeep_webhook_failures_total").increment(1);
                delivery.last_error = Some(problem);
            }
        }
        let _ = node.persist(|| node.store.settle_webhook(webhook.clone(), None)).await;
    }

    /// Sends the next stretch of the log. If there is more, the store makes the webhook due again.
    async fn deliver(&self, webhook: &mut Webhook) -> Result<Stop, StoreError> {
        let Some(Sealed { config, format, owner }) = self.node.open_webhook(webhook) else {
            return Ok(Stop::Failed("it was sealed with another secret".into()));
        };
        // Checked again, because the operator may have narrowed `allow` since.
        let (url, mut headers) =
            match (Guard(&self.node.settings.push.allow).check(&config.url), headers(&config)) {
                (Ok(url), Ok(headers)) => (url, headers),
                (Err(problem), _) => return Ok(Stop::Failed(format!("its URL {problem}"))),
                (_, Err(error)) => return Ok(Stop::Failed(error.message)),
            };
        let format = match format.map(|name| self.node.webhook_formats.lock().get(&*name).copied())
        {
            Some(None) => return Ok(Stop::Postponed),
            known => known.flatten(),
        };
        let media_type = format.map_or("application/a2a+json", |_| "application/json");
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        let mut unsent = self.unsent(webhook).await?;
        let end = unsent.last().map(|(seq, _)| seq + 1);
        if format.is_some() {
            keep_latest_of_each_state(&mut unsent);
        }
        for (seq, update) in unsent {
            let Some(_turn) = self.turn_at(&owner, &url).await else {
                return Ok(Stop::Postponed);
            };
            let Some(body) = self.body(webhook, seq, update, format).await? else {
                return Ok(Stop::Lost);
            };
            if let Err(problem) = self.call(&url, &headers, seq, body).await {
                return Ok(Stop::Failed(problem));
            }
            webhook.delivery = Delivery { next: seq + 1, ..Delivery::default() };
            if !self.node.store.settle_webhook(webhook.clone(), Some(LEASE)).await? {
                return Ok(Stop::Lost);
            }
        }
        webhook.delivery =
            Delivery { next: end.unwrap_or(webhook.delivery.next), ..Delivery::default() };
        Ok(Stop::CaughtUp)
    }

    /// `None` if the task is gone.
    async fn body(
        &self,
        webhook: &Webhook,
        seq: u64,
        update: StreamResponse,
        format: Option<Format>,
    ) -> Result<Option<String>, StoreError> {
        let Some(write) = format else {
            return Ok(Some(sized(update.weight(), move || to_json(&update)).await));
        };
        let task = match update {
            StreamResponse::Task(task) => task,
            _ => match self.node.load(&webhook.task_id, seq, true).await? {
                Some(loaded) => loaded.fold.into_task(),
                None => return Ok(None),
            },
        };
        Ok(Some(sized(task.weight(), move || write(&task)).await))
    }

    async fn unsent(&self, webhook: &Webhook) -> Result<Vec<(u64, StreamResponse)>, StoreError> {
        let (id, next) = (&webhook.task_id, webhook.delivery.next);
        if webhook.delivery.opening {
            let loaded = self.node.load(id, next, true).await?;
            return Ok(loaded
                .map(|loaded| (next, StreamResponse::Task(loaded.fold.into_task())))
                .into_iter()
                .collect());
        }
        let mut unsent = Vec::new();
        if let Some(reading) =
            self.node.store.read(id, LogQuery::after(next.saturating_sub(1))).await?
        {
            for page in reading.pages {
                let events = page.into_events().await?.filter(|(seq, _)| *seq >= next);
                unsent.extend(
                    events.map(|(seq, event)| (seq, event.into_wire(id, &reading.record.context))),
                );
            }
        }
        Ok(unsent)
    }

    /// Waits a moment for room at the host, and then among all of the owner's calls.
    async fn turn_at(&self, owner: &str, url: &Url) -> Option<[OwnedSemaphorePermit; 2]> {
        let [host, all] = {
            let mut lines = self.lines.lock();
            if lines.len() > 4 * MAX_SENDING {
                lines.retain(|_, calls| Arc::strong_count(calls) > 1);
            }
            let limits = [(Some(url.origin()), MAX_CALLS_TO_A_HOST), (None, MAX_CALLS_OF_AN_OWNER)];
            limits.map(|(host, limit)| {
                let line = lines.entry((owner.to_owned(), host));
                line.or_insert_with(|| Arc::new(Semaphore::new(limit))).clone()
            })
        };
        let both =
            async { Some([host.acquire_owned().await.ok()?, all.acquire_owned().await.ok()?]) };
        timeout(HOST_WAIT, both).await.ok()?
    }

    async fn call(
        &self,
        url: &Url,
        headers: &HeaderMap,
        seq: u64,
        body: String,
    ) -> Result<(), String> {
        let request =
            self.client.post(url.clone()).headers(headers.clone()).header("taskkeep-event-id", seq);
        let status = request.body(body).send().await.map_err(cause)?.status();
        if status.is_success() { Ok(()) } else { Err(format!("the receiver answered {status}")) }
    }
}

/// A whole Task for each chunk or note would cost the square of the task's size.
fn keep_latest_of_each_state(updates: &mut Vec<(u64, StreamResponse)>) {
    updates.retain(|(_, update)| update.state().is_some());
    updates.reverse();
    updates.dedup_by_key(|(_, update)| update.state());
    updates.reverse();
}

/// The root of the error, and never the URL, which may hold a secret.
fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}
