//! Decides who a request is from, by its headers alone.

mod browser;
mod jwk;
mod jwt;

use std::collections::HashMap;

use axum::http::{header, request::Parts};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::{
    config::{ApiKey, Config, KeyDigest, SetupError},
    wire::fault::{Fault, Kind},
};

/// Who a request is from.
#[derive(Debug, Clone)]
pub(crate) struct Identity {
    /// Empty for a caller with no credential. No key or token can name that owner.
    pub(crate) owner: String,
    pub(crate) operator: bool,
}

impl Identity {
    pub(crate) fn is_anonymous(&self) -> bool {
        self.owner.is_empty()
    }
}

/// Checks callers' credentials.
pub(crate) struct Gate {
    /// Indexed by digest, so that the time a lookup takes reveals nothing about any key.
    keys: HashMap<KeyDigest, Identity>,
    jwt: Option<jwt::Verifier>,
    config: Config,
}

impl ApiKey {
    /// A new key of 256 random bits for `owner`, and its entry.
    pub fn generate(owner: String) -> Result<(String, Self), SetupError> {
        check_owner(&owner)?;
        let mut random = [0; 32];
        aws_lc_rs::rand::fill(&mut random)
            .map_err(|_| SetupError("the system has no source of randomness".into()))?;
        let key = format!("tk_{}", URL_SAFE_NO_PAD.encode(random));
        let entry = Self { owner, sha256: KeyDigest::of(&key), operator: false };
        Ok((key, entry))
    }
}

impl Gate {
    pub(crate) async fn new(config: &Config, earlier: Option<&Self>) -> Result<Self, SetupError> {
        let auth = &config.auth;
        let mut keys = HashMap::new();
        for key in &auth.keys {
            let (owner, operator) = (key.owner.clone(), key.operator);
            check_owner(&owner)?;
            if key.sha256 == KeyDigest::of("") {
                return Err(SetupError(format!(
                    "auth.key: the sha256 of {owner:?} is that of an empty key. Make one with `taskkeep key`"
                )));
            }
            if let Some(other) = keys.insert(key.sha256, Identity { owner, operator }) {
                return Err(SetupError(format!(
                    "auth.key: the entries of {:?} and {:?} have the same sha256. Make another key with `taskkeep key`",
                    other.owner, key.owner
                )));
            }
        }
        if !auth.takes_credentials() && !auth.anonymous && config.cors.allows("*") {
            return Err(SetupError(
                "cors.origins = [\"*\"] would let any web page drive your agents. List the origins, add an [[auth.key]], or set auth.anonymous = true".into(),
            ));
        }
        let earlier = earlier.and_then(|gate| gate.jwt.as_ref());
        let jwt = match &auth.jwt {
            Some(jwt) => Some(jwt::Verifier::start(jwt, earlier).await?),
            None => None,
        };
        Ok(Self { keys, jwt, config: config.clone() })
    }

    /// The caller of `request`. One with no credential must also pass the checks on `Host` and
    /// `Origin`.
    pub(crate) async fn identify(&self, request: &Parts) -> Result<Identity, Fault> {
        let auth = &self.config.auth;
        let given = request.headers.get(header::AUTHORIZATION);
        match given.filter(|_| auth.takes_credentials()) {
            Some(given) => {
                let token = given.to_str().ok().and_then(bearer_token).ok_or_else(|| {
                    let problem = "The Authorization header must be \"Bearer\" and a credential.";
                    Fault::new(Kind::BadCredential, problem)
                })?;
                self.identify_token(token).await
            }
            None if auth.takes_credentials() && !auth.anonymous => Err(no_credential()),
            None => {
                browser::check(&self.config, request)?;
                Ok(Identity {
                    owner: String::new(),
                    // Only a local caller is the operator. With a public address or further
                    // hosts, others can reach the server too.
                    operator: auth.is_local()
                        && self.config.public_url.is_none()
                        && auth.hosts.is_empty(),
                })
            }
        }
    }

    /// The holder of an API key or a JWT.
    pub(crate) async fn identify_token(&self, token: &str) -> Result<Identity, Fault> {
        match (self.keys.get(&KeyDigest::of(token)), &self.jwt) {
            (Some(identity), _) => Ok(identity.clone()),
            (None, Some(jwt)) if token.contains('.') => Box::pin(jwt.verify(token)).await,
            _ => Err(Fault::new(
                Kind::BadCredential,
                "The credential is not one that this server knows.",
            )),
        }
    }

    /// Guards the cards and public keys, which need no credential. A server that takes no
    /// credentials still hides them from other sites' pages.
    pub(crate) fn check_public(&self, request: &Parts) -> Result<(), Fault> {
        match self.config.auth.takes_credentials() {
            true => Ok(()),
            false => browser::check(&self.config, request),
        }
    }
}

pub(crate) fn no_credential() -> Fault {
    Fault::new(
        Kind::NoCredential,
        "This needs a credential. Send it as \"Authorization: Bearer CREDENTIAL\".",
    )
}

const MAX_OWNER_BYTES: usize = 512;

fn is_owner_name(name: &str) -> bool {
    (1..=MAX_OWNER_BYTES).contains(&name.len()) && !name.contains(char::is_control)
}

fn check_owner(owner: &str) -> Result<(), SetupError> {
    is_owner_name(owner).then_some(()).ok_or_else(|| {
        SetupError(format!(
            "a key's owner must have 1 to {MAX_OWNER_BYTES} bytes and no control characters, but is {owner:?}"
        ))
    })
}

fn bearer_token(authorization: &str) -> Option<&str> {
    let (scheme, token) = authorization.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
