//! `upstream`: an existing A2A agent behind the server. Each of our tasks follows one of its.

mod mirror;
mod relay;
mod translate;

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use taskkeep_client::{Builder, Client, Error};
use taskkeep_core::{
    Backoff, ErrorKind,
    lifecycle::Style,
    model::{AgentCapabilities, AgentCard, DEDUP_EXTENSION, REPLAY_EXTENSION},
};

use self::relay::Relay;
use crate::{
    agent::{AgentError, AgentSpec, Ending, Executor, Seat, Turn},
    settings::StartError,
};

/// How long start-up waits for the upstream's card.
const CARD_TIMEOUT: Duration = Duration::from_secs(5);
/// A card that came this recently still shows that the upstream is there.
const CARD_LASTS: Duration = Duration::from_millis(100);
/// How long a canceled turn has to cancel the upstream's task.
const CANCEL_GRACE: Duration = Duration::from_secs(30);
/// A cancel for an upstream that is down is tried for about an hour.
const CANCEL_TRIES: u32 = 64;
const CANCEL_RETRIES: Backoff =
    Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };

struct Upstream {
    name: String,
    style: Style,
    builder: Builder,
}

impl Executor for Upstream {
    /// Only a call can tell that the upstream is down, so a turn waits for it in its seat.
    fn try_reserve(self: Arc<Self>) -> Option<Seat> {
        Some(Box::new(|turn| Box::pin(async move { self.take_turn(turn).await })))
    }

    fn needs_content_in_memory(&self) -> bool {
        true
    }

    fn can_be_steered(&self) -> bool {
        false
    }

    fn cancel_remote(self: Arc<Self>, id: String) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            for failures in 0.. {
                let cancel = async { self.builder.clone().connect().await?.cancel_task(&id).await };
                match cancel.await {
                    Err(error) if is_out_of_reach(&error) && failures < CANCEL_TRIES => {
                        tokio::time::sleep(CANCEL_RETRIES.delay(failures)).await;
                    }
                    Err(error) if error.kind() != Some(ErrorKind::TaskNotCancelable) => {
                        return tracing::warn!(
                            agent = self.name,
                            "the upstream did not cancel its task {id}: {error}"
                        );
                    }
                    _ => return,
                }
            }
        })
    }
}

impl Upstream {
    async fn take_turn(&self, turn: Turn) -> Result<Ending, AgentError> {
        if translate::goes_in_a_circle(&turn) {
            return Ok(Ending::fail(
                "The server's `upstream` setting leads back to the server itself.",
            ));
        }
        Relay::new(self, turn)?.take_turn().await
    }
}

impl AgentSpec {
    /// The A2A agent at `address`, under our `name`. One that is down or wrong does not stop the server.
    pub async fn upstream(
        name: &str,
        address: &str,
        token: Option<String>,
        style: Style,
    ) -> Result<Self, StartError> {
        let refuse = |error: Error| StartError::Setup(format!("agent {name:?}: {error}"));
        let builder = token.into_iter().fold(Client::builder(address), Builder::token);
        let builder = builder.reuse_card_for(CARD_LASTS);
        builder.url().map_err(refuse)?;
        let card = match tokio::time::timeout(CARD_TIMEOUT, builder.clone().connect()).await {
            Ok(Ok(client)) => Ok(about(client.card().clone())),
            Ok(Err(error @ Error::Setup(_))) => return Err(refuse(error)),
            Ok(Err(error)) if error.is_transient() => {
                Err(format!("is down ({error}). Tasks will wait for it"))
            }
            Ok(Err(error)) => {
                Err(format!("cannot be used ({error}). Tasks will fail until it can"))
            }
            Err(_) => Err("does not answer. Tasks will wait for it".into()),
        };
        let card = card.unwrap_or_else(|cause| {
            tracing::warn!(
                agent = name,
                "the upstream {cause}, and the card will lack its skills until the next start"
            );
            AgentCard::default()
        });
        let upstream = Arc::new(Upstream { name: name.into(), style, builder });
        Ok(Self { style, card, stop_grace: CANCEL_GRACE, ..Self::with_executor(name, upstream) })
    }
}

fn is_out_of_reach(error: &Error) -> bool {
    error.is_transient() || matches!(error, Error::CardAddress { .. })
}

/// What the upstream says of its work. How to reach it, and who may, are ours to say.
fn about(mut card: AgentCard) -> AgentCard {
    for skill in &mut card.skills {
        skill.security_requirements.clear();
    }
    // Many agents take more than their cards say, so what to refuse is left to the upstream.
    if !card.default_input_modes.iter().any(|mode| mode == "*/*") {
        card.default_input_modes.push("*/*".into());
    }
    let mut extensions = card.capabilities.extensions;
    extensions.retain(|it| ![REPLAY_EXTENSION, DEDUP_EXTENSION].contains(&it.uri.as_str()));
    AgentCard {
        capabilities: AgentCapabilities { extensions, ..AgentCapabilities::default() },
        description: card.description,
        provider: card.provider,
        version: card.version,
        documentation_url: card.documentation_url,
        default_input_modes: card.default_input_modes,
        default_output_modes: card.default_output_modes,
        skills: card.skills,
        icon_url: card.icon_url,
        ..AgentCard::default()
    }
}
