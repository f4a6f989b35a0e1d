//! From an address to a client: the settings, and the choice of an interface.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use reqwest::header::{HeaderName, HeaderValue};
use serde_json::Value;
use taskkeep_core::{Secret, model::AgentCard};
use url::Url;

use crate::{
    Binding, Client, Error,
    client::Agent,
    discover::{DIRECT, find_card, interfaces},
    http::{Http, Pools, is_http, is_loopback},
};

/// The settings of a [`Client`]. Clients made from clones of one builder share their connections.
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    address: String,
    pools: Arc<Pools>,
    token: Option<Secret>,
    headers: Vec<(String, Secret)>,
    preferred: Vec<Binding>,
    patience: Duration,
    poll_interval: Duration,
    card_lasts: Duration,
    last_card: Arc<Mutex<Option<Fetched>>>,
}

/// A card, and when and where it was found.
#[derive(Debug)]
struct Fetched(Instant, Arc<AgentCard>, Url);

impl Builder {
    pub(crate) fn new(address: &str) -> Self {
        Self {
            address: address.trim().into(),
            pools: Arc::default(),
            token: None,
            headers: Vec::new(),
            preferred: Vec::new(),
            patience: Duration::from_secs(120),
            poll_interval: Duration::from_secs(2),
            card_lasts: Duration::ZERO,
            last_card: Arc::default(),
        }
    }

    /// Sent as a bearer token, or as the API key where the card has only that. It goes to the
    /// origin of the address and to no other, whatever a card or a redirect says.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(Secret(token.into()));
        self
    }

    /// Adds a header. Like the token, it goes only to the origin of the address, unless it is
    /// `A2A-Extensions`.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), Secret(value.into())));
        self
    }

    /// Chooses this binding if the card has it. Otherwise the card's own order decides.
    pub fn prefer(mut self, binding: Binding) -> Self {
        self.preferred.push(binding);
        self
    }

    /// How long a [`crate::Run`] tries to reach a server that has gone. Two minutes by default.
    pub fn reconnect_for(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// The longest time between two polls or two tries. Two seconds by default.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval;
        self
    }

    /// How long a card that this builder or a clone of it has fetched is used to connect again.
    /// By default it is fetched each time.
    pub fn reuse_card_for(mut self, span: Duration) -> Self {
        self.card_lasts = span;
        self
    }

    /// The address as a URL. With no scheme it is `http` on loopback, and `https` elsewhere. With
    /// `#direct` at its end, the agent is called there whatever address its card names.
    pub fn url(&self) -> Result<Url, Error> {
        let address = &self.address;
        let parsed = if address.contains("://") {
            Url::parse(address)
        } else {
            Url::parse(&format!("http://{address}")).and_then(|plain| match is_loopback(&plain) {
                true => Ok(plain),
                false => Url::parse(&format!("https://{address}")),
            })
        };
        match parsed {
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                Err(Error::Setup("an agent's address cannot hold a user name or password".into()))
            }
            Ok(url) if is_http(&url) => Ok(url),
            _ => Err(Error::Setup(format!(
                "{address:?} is not an agent's address, like http://127.0.0.1:8420"
            ))),
        }
    }

    /// Fetches only the card, even if it has no interface that this client speaks.
    pub async fn card(&self) -> Result<AgentCard, Error> {
        let url = self.url()?;
        let (card, _) = find_card(&self.http(&url)?, &url).await?;
        Ok(card)
    }

    /// Fetches the card, and chooses an interface. It tries once.
    pub async fn connect(self) -> Result<Client, Error> {
        let url = self.url()?;
        let mut http = self.http(&url)?;
        let (card, card_url) = self.recent_card(&http, &url).await?;
        if let (Some(token), Some(name)) = (&self.token, api_key_header(&card)) {
            http.secrets.remove("authorization");
            add_secret(&mut http, &name, token.0.trim())?;
        }
        let mut interfaces = interfaces(&card, &card_url, &url);
        interfaces.sort_by_key(|interface| {
            let loses_secrets = !http.secrets.is_empty() && !http.is_home(&interface.url);
            let rank = self.preferred.iter().position(|it| *it == interface.binding);
            (loses_secrets, interface.is_legacy, rank.unwrap_or(usize::MAX))
        });
        let Some(interface) = interfaces.first().cloned() else {
            return Err(Error::NoInterface(offers(&card)));
        };
        let rest = interfaces.into_iter().find(|it| it.binding == Binding::Rest);
        let mut instead = url;
        instead.set_fragment(Some(DIRECT));
        Ok(Client::new(Agent {
            is_legacy: interface.is_legacy.into(),
            is_reachable: (interface.url.origin() == card_url.origin()).into(),
            instead,
            http,
            card,
            rest: rest.unwrap_or_else(|| interface.clone()),
            interface,
            patience: self.patience,
            poll_interval: self.poll_interval,
        }))
    }

    async fn recent_card(&self, http: &Http, url: &Url) -> Result<(Arc<AgentCard>, Url), Error> {
        if let Some(Fetched(at, card, card_url)) = &*self.last_card.lock()
            && at.elapsed() < self.card_lasts
        {
            return Ok((card.clone(), card_url.clone()));
        }
        let (card, card_url) = find_card(http, url).await?;
        let card = Arc::new(card);
        *self.last_card.lock() = Some(Fetched(Instant::now(), card.clone(), card_url.clone()));
        Ok((card, card_url))
    }

    fn http(&self, url: &Url) -> Result<Http, Error> {
        let mut http = Http::new(self.pools.clone(), url);
        if let Some(Secret(token)) = &self.token {
            add_secret(&mut http, "authorization", &format!("Bearer {}", token.trim()))?;
        }
        for (name, Secret(value)) in &self.headers {
            add_secret(&mut http, name, value)?;
            if let Some(value) = http.secrets.remove("a2a-extensions") {
                http.extensions.push(String::from_utf8_lossy(value.as_bytes()).into());
            }
        }
        Ok(http)
    }
}

fn add_secret(http: &mut Http, name: &str, value: &str) -> Result<(), Error> {
    let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
    else {
        return Err(Error::Setup(format!(
            "the header {name:?} or its value holds a character that HTTP does not allow"
        )));
    };
    value.set_sensitive(true);
    http.secrets.append(name, value);
    Ok(())
}

fn offers(card: &AgentCard) -> String {
    let offered = card.supported_interfaces.iter().take(8);
    let names: Vec<String> = offered
        .map(|it| format!("{:.20} {:.20}", it.protocol_binding, it.protocol_version))
        .collect();
    names.join(", ")
}

/// The header for an API key, if every scheme on the card is such a key.
fn api_key_header(card: &AgentCard) -> Option<String> {
    let names = card.security_schemes.values().map(|scheme| {
        let key = &scheme.parse::<Value>().ok()?["apiKeySecurityScheme"];
        (key["location"] == "header").then_some(key["name"].as_str()?.to_owned())
    });
    names.collect::<Option<Vec<_>>>()?.into_iter().next()
}
