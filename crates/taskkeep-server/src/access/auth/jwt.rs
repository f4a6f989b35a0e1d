//! Checks JSON Web Tokens against their issuer's published keys.

use std::{error::Error, iter::successors, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use parking_lot::RwLock;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use taskkeep_core::ErrorKind;
use tokio::{sync::Mutex, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::{Identity, is_owner_name, jwk::Key};
use crate::{
    config::{Algorithm, Jwt, SetupError},
    wire::{
        fault::{Fault, Kind},
        host::is_loopback,
    },
};

/// How soon a key that the issuer has withdrawn stops working.
const REFRESH_EVERY: Duration = Duration::from_secs(300);
/// Tokens with unknown keys cannot make the server ask the issuer more often than this.
const FETCH_SPACING: Duration = Duration::from_secs(1);
const FETCH_TIME: Duration = Duration::from_secs(5);
const MAX_JWKS_BYTES: usize = 1 << 20;
const CLOCK_SKEW_SECONDS: f64 = 5.0;

pub(super) struct Verifier {
    issuer: Arc<Issuer>,
    _refresher: AbortOnDropHandle<()>,
}

struct Issuer {
    config: Jwt,
    client: reqwest::Client,
    /// `None` until the first fetch succeeds.
    keys: RwLock<Option<Vec<Arc<Key>>>>,
    /// When the last fetch began. Held during a fetch.
    fetched: Arc<Mutex<Option<Instant>>>,
    last_problem: parking_lot::Mutex<Option<String>>,
}

#[derive(Deserialize)]
struct Header {
    alg: Algorithm,
    kid: Option<String>,
    /// Extensions that a reader must understand. None is.
    crit: Option<Value>,
}

impl Verifier {
    /// An issuer that is down does not stop the server: API keys work, and tokens do once it is up.
    /// Until then, the keys that `earlier` has from the same address hold.
    pub(super) async fn start(config: &Jwt, earlier: Option<&Self>) -> Result<Self, SetupError> {
        let setup = |problem: &str| SetupError(format!("auth.jwt: {problem}"));
        let local = |url: &Url| url.scheme() == "http" && is_loopback(url.authority());
        let url = Url::parse(&config.jwks_url)
            .ok()
            .filter(|url| url.scheme() == "https" || local(url))
            .ok_or_else(|| setup("jwks_url must start with https://, unless it is on loopback"))?;
        if config.issuer.is_empty() || config.audience.is_empty() {
            return Err(setup("issuer and audience must not be empty"));
        }
        let client = reqwest::Client::builder().timeout(FETCH_TIME);
        let client = match local(&url) {
            true => client.no_proxy(),
            false => client.https_only(true),
        };
        let earlier = earlier.map(|it| &it.issuer).filter(|it| {
            (&it.config.jwks_url, it.config.algorithm) == (&config.jwks_url, config.algorithm)
        });
        let issuer = Arc::new(Issuer {
            config: config.clone(),
            client: client.build().map_err(|error| setup(&error.to_string()))?,
            keys: RwLock::new(earlier.and_then(|it| it.keys.read().clone())),
            fetched: Arc::default(),
            last_problem: parking_lot::Mutex::default(),
        });
        issuer.refresh().await;
        let refreshed = issuer.clone();
        let refresher = tokio::spawn(async move {
            loop {
                tokio::time::sleep(REFRESH_EVERY).await;
                refreshed.refresh().await;
            }
        });
        Ok(Self { issuer, _refresher: AbortOnDropHandle::new(refresher) })
    }

    pub(super) async fn verify(&self, token: &str) -> Result<Identity, Fault> {
        let issuer = &self.issuer;
        let malformed = || refused("is malformed");
        let (signed, signature) = token.rsplit_once('.').ok_or_else(malformed)?;
        let (header, claims) = signed.split_once('.').ok_or_else(malformed)?;
        let header =
            decode::<Header>(header).filter(|it| it.crit.is_none()).ok_or_else(malformed)?;
        if issuer.keys_for(&header).is_empty() {
            issuer.refresh().await;
        }
        if issuer.keys.read().is_none() {
            let problem = "The token cannot be checked, because its issuer's keys are out of reach. Try again later.";
            return Err(Fault::engine(ErrorKind::Unavailable, problem));
        }
        if !issuer.keys_for(&header).iter().any(|key| key.has_signed(signed, signature)) {
            return Err(refused("is not signed with a key and algorithm of the issuer"));
        }
        let claims = decode(claims).ok_or_else(malformed)?;
        issuer.check(&claims).map_err(|problem| refused(&problem))?;
        issuer.identity(&claims)
    }
}

impl Issuer {
    fn check(&self, claims: &Value) -> Result<(), String> {
        let audience_claim = self.config.audience_claim.as_deref().unwrap_or("aud");
        let (issuer, audience) = (&claims["iss"], &claims[audience_claim]);
        let is_complete = !issuer.is_null() && !audience.is_null();
        let expiry = (claims["exp"].as_f64().filter(|_| is_complete))
            .ok_or_else(|| format!("needs exp, iss and {audience_claim}"))?;
        let start = claims.get("nbf").map_or(Some(0.0), Value::as_f64).ok_or("is malformed")?;
        let now = jsonwebtoken::get_current_timestamp() as f64;
        let holds = |claim: &Value, wanted: &String| match claim {
            Value::Array(items) => items.iter().any(|item| item == wanted),
            one => one == wanted,
        };
        let problem = if expiry < now - CLOCK_SKEW_SECONDS {
            "has expired"
        } else if start > now + CLOCK_SKEW_SECONDS {
            "is not valid yet"
        } else if !holds(issuer, &self.config.issuer) {
            "is from another issuer"
        } else if !holds(audience, &self.config.audience) {
            "is for another audience"
        } else {
            return Ok(());
        };
        Err(problem.into())
    }

    fn identity(&self, claims: &Value) -> Result<Identity, Fault> {
        let claim = self.config.owner_claim.as_deref().unwrap_or("sub");
        let name = claims[claim]
            .as_str()
            .filter(|name| is_owner_name(name))
            .ok_or_else(|| refused(&format!("names no owner in its {claim} claim")))?;
        Ok(Identity {
            // The prefix keeps a user who picks their own name from posing as an API key's owner.
            owner: format!("jwt:{name}"),
            operator: self.config.operators.iter().any(|listed| listed == name),
        })
    }

    fn keys_for(&self, header: &Header) -> Vec<Arc<Key>> {
        let fits = |key: &&Arc<Key>| {
            (header.kid.is_none() || key.id.is_none() || key.id == header.kid)
                && key.algorithm == header.alg
        };
        let keys = self.keys.read();
        keys.iter().flatten().filter(fits).cloned().collect()
    }

    /// Returns after a fetch that began after this call did. A failure keeps the keys as they are.
    async fn refresh(self: &Arc<Self>) {
        let asked = Instant::now();
        let mut fetched = self.fetched.clone().lock_owned().await;
        if fetched.is_some_and(|began| began >= asked) {
            return;
        }
        let issuer = self.clone();
        // Spawned, so that the fetch goes on for other waiting callers if this one hangs up.
        let fetch = tokio::spawn(async move {
            if let Some(began) = *fetched {
                tokio::time::sleep_until(began + FETCH_SPACING).await;
            }
            *fetched = Some(Instant::now());
            let problem = match issuer.fetch().await {
                Ok(keys) => issuer.keys.write().insert(keys).is_empty().then(|| {
                    "auth.jwt.jwks_url has no usable signing key, so no token is accepted".into()
                }),
                Err(error) => {
                    let chain = successors(Some(&*error as &dyn Error), |&error| error.source());
                    let cause = chain.last().unwrap_or(&*error);
                    Some(format!("cannot fetch the keys at auth.jwt.jwks_url: {cause}"))
                }
            };
            issuer.report(problem);
        });
        let _ = fetch.await;
    }

    async fn fetch(&self) -> Result<Vec<Arc<Key>>, Box<dyn Error + Send + Sync>> {
        /// Keys stay unparsed here, so that one of an unknown kind does not fail the whole set.
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let response = self.client.get(&self.config.jwks_url).send().await;
        let response = response
            .and_then(reqwest::Response::error_for_status)
            .map_err(reqwest::Error::without_url)?;
        let body = axum::body::Body::from_stream(response.bytes_stream());
        let set: KeySet =
            serde_json::from_slice(&axum::body::to_bytes(body, MAX_JWKS_BYTES).await?)?;
        let keys = set.keys.into_iter().filter_map(|jwk| Key::new(jwk, self.config.algorithm));
        Ok(keys.map(Arc::new).collect())
    }

    /// Logs a problem when it is new, and not for each token that leads to a fetch.
    fn report(&self, problem: Option<String>) {
        let mut last = self.last_problem.lock();
        match &problem {
            _ if problem == *last => {}
            Some(problem) => tracing::warn!("{problem}"),
            None => tracing::info!("auth.jwt.jwks_url gives its keys again"),
        }
        *last = problem;
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}

fn refused(problem: &str) -> Fault {
    Fault::new(Kind::BadCredential, format!("The token {problem}."))
}
