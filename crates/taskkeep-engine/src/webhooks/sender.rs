//! Delivers each webhook's events: in order, at least once, and apart from every other webhook.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures_util::TryFutureExt;
use parking_lot::Mutex;
use reqwest::{
    Client,
    header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue},
    redirect,
};
use taskkeep_core::{
    Backoff, Error,
    model::{StreamResponse, Task},
    to_json,
};
use taskkeep_store::{Delivery, LogQuery, LogReader, StoreError, Wake, Webhook, offload::sized};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use url::Url;

use super::{
    WebhookConfig,
    batch::{Call, join_appends, latest_of_each_state},
    config::headers,
    guard::{Guard, GuardedResolver},
    shares::{Permits, Shares},
};
use crate::{
    node::{Node, Tab},
    read::{Body, Contents, load},
    settings::{PushSettings, StartError},
};

const CALL_TIME: Duration = Duration::from_secs(15);
/// Covers a call and the reads before it.
const LEASE: Duration = Duration::from_secs(20);
const MAX_SENDING: usize = 1024;
/// After this long, a webhook with more to send goes to the back of the queue.
const TURN_TIME: Duration = Duration::from_secs(5);
/// The longest that a waiting webhook goes without renewing its lease.
const LONGEST_RENEWAL: Duration = Duration::from_secs(300);
/// Thousands of renewals may fall due together, and must leave the database to requests.
const RENEWALS_AT_ONCE: usize = 2;
/// About what a waiting webhook takes in memory, besides its config.
const WAITING_BYTES: usize = 4 << 10;
/// How long a webhook waits in the store when there is no room for it in memory.
const CROWDED_WAIT: Duration = Duration::from_secs(30);
const OUTAGE_WAIT: Duration = Duration::from_secs(1);
const RETRIES: Backoff =
    Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(600) };

/// How a format other than A2A 1.0 writes a call's body.
type Format = fn(&Task) -> String;

pub(crate) struct Sender {
    node: Arc<Node>,
    client: Mutex<Client>,
    formats: Mutex<HashMap<&'static str, Format>>,
    sending: Arc<Semaphore>,
    shares: Shares,
    renewals: Semaphore,
}

/// A webhook's config, ready for calls.
struct Target {
    owner: String,
    url: Url,
    headers: HeaderMap,
    format: Option<Format>,
}

/// Why a webhook's events stopped going out.
enum Stop {
    /// All that was read, or all that there was time for.
    Sent,
    /// It was deleted or replaced, or another node has it.
    Lost,
    /// The server could not make the call just now.
    Postponed(Duration),
    Failed(String),
}

impl Sender {
    pub(crate) fn new(node: Arc<Node>, client: Client) -> Arc<Self> {
        Arc::new(Self {
            node,
            client: client.into(),
            formats: Mutex::default(),
            sending: Semaphore::new(MAX_SENDING).into(),
            shares: Shares::default(),
            renewals: Semaphore::new(RENEWALS_AT_ONCE),
        })
    }

    /// A client that dials only what `push` allows.
    pub(crate) fn client(push: &PushSettings) -> Result<Client, StartError> {
        Client::builder()
            .dns_resolver(GuardedResolver(push.allow.clone()))
            .no_proxy()
            .redirect(redirect::Policy::none())
            .timeout(CALL_TIME)
            .user_agent(concat!("taskkeep/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(|error| {
                StartError::Setup(format!("cannot set up HTTPS for webhooks: {}", cause(error)))
            })
    }

    /// The former client goes with its connections, which may lead where webhooks no longer may.
    pub(crate) fn replace_client(&self, client: Client) {
        *self.client.lock() = client;
    }

    pub(crate) fn add_format(&self, name: &'static str, write: Format) {
        self.formats.lock().insert(name, write);
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let (node, sending) = (&self.node, &self.sending);
        let mut wakes = node.store.wakes();
        loop {
            drop(sending.acquire().await);
            // Wake-ups so far are dropped, since the claim below finds what they were for.
            wakes = wakes.resubscribe();
            let limit = sending.available_permits().clamp(1, 256);
            let claim = || node.store.claim_webhooks(node.now(), limit as u32, LEASE);
            let (webhooks, next_due) = node
                .persist(claim)
                .await
                .map_or((Vec::new(), None), |claimed| (claimed.items, claimed.next_due));
            let drained = webhooks.len() < limit;
            for webhook in webhooks {
                let (sender, permit) = (self.clone(), sending.clone().acquire_owned().await);
                node.spawn(async move { sender.serve(webhook, permit.ok()).await });
            }
            if drained {
                let woken =
                    async { while wakes.recv().await.is_ok_and(|wake| wake != Wake::Webhooks) {} };
                let _ = timeout(node.nap(next_due), woken).await;
            }
        }
    }

    async fn serve(&self, mut webhook: Webhook, mut sending: Option<OwnedSemaphorePermit>) {
        let node = &self.node;
        let stop = self.deliver(&mut webhook, &mut sending).await;
        let stop = stop.unwrap_or(Stop::Postponed(OUTAGE_WAIT));
        let (now, delivery) = (node.now(), &mut webhook.delivery);
        match stop {
            Stop::Lost => return,
            Stop::Sent => {}
            Stop::Postponed(wait) => delivery.retry_at = Some(now.after(wait)),
            Stop::Failed(problem) => {
                let failing_for = now.since(*delivery.failing_since.get_or_insert(now));
                delivery.retry_at = (failing_for < node.settings.load().push.retry_for)
                    .then(|| now.after(RETRIES.delay(delivery.failures)));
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

    /// `sending` is given up for as long as the webhook waits for its share.
    async fn deliver(
        &self,
        webhook: &mut Webhook,
        sending: &mut Option<OwnedSemaphorePermit>,
    ) -> Result<Stop, Error> {
        let target = match self.target(webhook) {
            Ok(target) => target,
            Err(stop) => return Ok(stop),
        };
        let _share = match self.shares.try_call(&target.owner, &target.url) {
            Some(share) => share,
            None => {
                let bytes = (WAITING_BYTES + 2 * webhook.config.len()) as u32;
                let Some(_room) = self.shares.try_room(&target.owner, bytes) else {
                    return Ok(Stop::Postponed(CROWDED_WAIT));
                };
                *sending = None;
                let share = self.wait_for_share(webhook, &target).await?;
                *sending = self.sending.clone().acquire_owned().await.ok();
                // It may have been deleted or replaced while it waited.
                match share {
                    Some(share) if self.keep(webhook, LEASE).await? => share,
                    _ => return Ok(Stop::Lost),
                }
            }
        };
        // Boxed, so that it is no part of what each waiting webhook takes.
        Box::pin(self.send_stretch(webhook, &target)).await
    }

    fn target(&self, webhook: &Webhook) -> Result<Target, Stop> {
        let WebhookConfig { config, format, owner } = WebhookConfig::open(&self.node, webhook)
            .ok_or_else(|| Stop::Failed("it was sealed with another secret".into()))?;
        // Checked again, because the operator may have narrowed `allow` since.
        let url = (Guard(&self.node.settings.load().push.allow).check(&config.url))
            .map_err(|problem| Stop::Failed(format!("its URL {problem}")))?;
        let mut headers = headers(&config).map_err(|error| Stop::Failed(error.message))?;
        let format = match format.map(|name| self.formats.lock().get(&*name).copied()) {
            Some(None) => return Err(Stop::Postponed(OUTAGE_WAIT)),
            known => known.flatten(),
        };
        let media_type = format.map_or("application/a2a+json", |_| "application/json");
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        Ok(Target { owner, url, headers, format })
    }

    /// Waits in memory. Where leases lapse, each renewal is for four times as long as the last, so
    /// a long wait costs few writes and a short one is soon taken over. `None` if the webhook is lost.
    async fn wait_for_share(
        &self,
        webhook: &Webhook,
        target: &Target,
    ) -> Result<Option<Permits>, Error> {
        let mut share = pin!(self.shares.call(&target.owner, &target.url));
        if self.node.store.lease().is_none() {
            return Ok(share.await);
        }
        let mut wait = LEASE / 2;
        loop {
            if let Ok(share) = timeout(wait, &mut share).await {
                return Ok(share);
            }
            wait = LONGEST_RENEWAL.min(wait * 4);
            let _renewing = self.renewals.acquire().await;
            if !self.keep(webhook, wait + LEASE / 2).await? {
                return Ok(None);
            }
        }
    }

    /// Saves the webhook's progress and keeps it for `lease`. False if it is lost.
    async fn keep(&self, webhook: &Webhook, lease: Duration) -> Result<bool, Error> {
        let kept = self.node.store.settle_webhook(webhook.clone(), Some(lease)).await;
        kept.map_err(|error| self.node.report(error))
    }

    /// Sends the next stretch of the log. If there is more, the store makes the webhook due again.
    async fn send_stretch(&self, webhook: &mut Webhook, target: &Target) -> Result<Stop, Error> {
        let (report, began) = (|error| self.node.report(error), Instant::now());
        let first_end = webhook.delivery.batch_end.unwrap_or(webhook.delivery.next);
        let (node, tab) = (&self.node, Tab::new(&target.owner));
        let unsent =
            node.read_for(&tab, || self.unsent(webhook, first_end).map_err(report)).await?;
        let _share = tab.take();
        let end = unsent.last().map(|(seq, _)| seq + 1);
        let calls = match target.format {
            Some(_) => latest_of_each_state(unsent),
            None => join_appends(unsent, first_end),
        };
        let mut calls = calls.into_iter().peekable();
        while let Some(Call { last, update, .. }) = calls.next() {
            let json = self.json(webhook, last, update, target.format, &tab).await?;
            let Some(json) = json else { return Ok(Stop::Lost) };
            let body = Contents::new(node.clone(), tab.clone()).fill(json).await?;
            if let Err(problem) = self.call(target, last, body).await {
                return Ok(Stop::Failed(problem));
            }
            let batch_end = calls.peek().filter(|next| next.is_batch).map(|next| next.last);
            webhook.delivery = Delivery { next: last + 1, batch_end, ..Delivery::default() };
            if began.elapsed() > TURN_TIME {
                return Ok(Stop::Sent);
            }
            // After the last call, the release saves the progress.
            if calls.peek().is_some() && !self.keep(webhook, LEASE).await? {
                return Ok(Stop::Lost);
            }
        }
        webhook.delivery =
            Delivery { next: end.unwrap_or(webhook.delivery.next), ..Delivery::default() };
        Ok(Stop::Sent)
    }

    /// `None` if the task is gone.
    async fn json(
        &self,
        webhook: &Webhook,
        seq: u64,
        update: StreamResponse,
        format: Option<Format>,
        tab: &Tab,
    ) -> Result<Option<String>, Error> {
        let Some(write) = format else {
            return Ok(Some(sized(update.weight(), move || to_json(&update)).await));
        };
        let node = &self.node;
        let read = || load(node, &webhook.task_id, as_of(seq)).map_err(|error| node.report(error));
        let task = match update {
            StreamResponse::Task(task) => task,
            _ => match node.read_for(tab, read).await? {
                Some(loaded) => loaded.fold.into_task(),
                None => return Ok(None),
            },
        };
        Ok(Some(sized(task.weight(), move || write(&task)).await))
    }

    /// The next events, up to the event `at_least` or further.
    async fn unsent(
        &self,
        webhook: &Webhook,
        at_least: u64,
    ) -> Result<Vec<(u64, StreamResponse)>, StoreError> {
        let (id, next) = (&webhook.task_id, webhook.delivery.next);
        if webhook.delivery.opening {
            let loaded = load(&self.node, id, as_of(next)).await?;
            return Ok(loaded
                .map(|loaded| (next, StreamResponse::Task(loaded.fold.into_task())))
                .into_iter()
                .collect());
        }
        let Some(mut log) =
            LogReader::open(self.node.reads(), id, LogQuery::after(next.saturating_sub(1))).await?
        else {
            return Ok(Vec::new());
        };
        let mut events = log.next_batch().await?;
        while events.last().is_some_and(|(seq, _)| *seq < at_least)
            && let Some(page) = log.next_page().await?
        {
            events.extend(page);
        }
        let events = events.into_iter();
        Ok(events.map(|(seq, event)| (seq, event.into_wire(id, &log.record.context))).collect())
    }

    async fn call(&self, target: &Target, seq: u64, body: Body) -> Result<(), String> {
        let request = self.client.lock().post(target.url.clone()).headers(target.headers.clone());
        let request = request.header("taskkeep-event-id", seq);
        let request = match body {
            Body::Whole(bytes) => request.body(bytes),
            Body::Streamed(length, bytes) => {
                request.header(CONTENT_LENGTH, length).body(reqwest::Body::wrap_stream(bytes))
            }
        };
        let status = request.send().await.map_err(cause)?.status();
        if status.is_success() { Ok(()) } else { Err(format!("the receiver answered {status}")) }
    }
}

fn as_of(seq: u64) -> LogQuery {
    LogQuery { upto: Some(seq), ..LogQuery::whole() }
}

/// The root of the error, and never the URL, which may hold a secret.
fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}
