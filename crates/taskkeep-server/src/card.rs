//! The agent cards: what the agent says of itself, and what this server really does for it.

use std::sync::Arc;

use axum::{
    extract::OriginalUri,
    http::{HeaderValue, StatusCode, header, request::Parts, uri::Authority},
    response::Response,
};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use taskkeep_core::{
    Json,
    model::{
        AgentCard, AgentCardSignature, AgentExtension, AgentInterface, AgentSkill, DEDUP_EXTENSION,
        REPLAY_EXTENSION,
    },
    receipt::Jwk,
    to_json,
};
use taskkeep_engine::{Engine, Service};

use crate::{
    Config, KeyDigest, Server, SetupError,
    auth::{authority, is_loopback},
    body::{self, JSON},
    fault::{Fault, Kind},
    route::Version,
    v03,
};

/// Where a caller reaches the server.
struct Address {
    /// With no slash at its end.
    root: String,
    /// Axum matches a nested router's root only with no slash at its end.
    nested: bool,
    grpc: Option<String>,
    /// False if it rests on the caller's word. To sign that would vouch for anyone's host.
    trusted: bool,
}

pub(crate) fn check_extended(engine: &Engine, config: &Config) -> Result<(), SetupError> {
    for name in config.extended_cards.keys() {
        let mut services = engine.services().iter();
        let problem = if !services.any(|service| service.spec().name == *name) {
            "there is no such agent"
        } else if !config.auth.takes_credentials() {
            "it is only for authenticated callers. Add an [[auth.key]] or [auth.jwt]"
        } else {
            continue;
        };
        return Err(SetupError(format!("the extended card of {name:?}: {problem}")));
    }
    Ok(())
}

impl Server {
    pub(crate) fn public_card(
        &self,
        request: &Parts,
        named: Option<&Arc<Service>>,
    ) -> Result<Response, Fault> {
        let service =
            (self.select(named, "")).map_err(|_| Fault::new(Kind::NotFound, self.directions()))?;
        let card = self.card(service, request, named.is_some(), None);
        let json = match Version::of(request) {
            Ok(Version::V1_0) => to_json(&card),
            _ => v03::card(&card).to_string(),
        };
        let tag = format!("\"{:.32}\"", KeyDigest::of(&json).to_string());
        let mut known = (request.headers.get_all(header::IF_NONE_MATCH).iter())
            .flat_map(|tags| tags.to_str().unwrap_or("").split(','));
        let mut response = body::respond(JSON, json);
        if known.any(|known| known.trim() == "*" || known.ends_with(&tag)) {
            *response.status_mut() = StatusCode::NOT_MODIFIED;
            *response.body_mut() = axum::body::Body::empty();
        }
        let headers = response.headers_mut();
        headers.extend(HeaderValue::from_str(&tag).map(|tag| (header::ETAG, tag)));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("max-age=300"));
        headers.insert(header::VARY, HeaderValue::from_static("A2A-Version, X-Forwarded-Proto"));
        Ok(response)
    }

    /// The agents, or the `named` one, each with the address of its card.
    pub(crate) fn directory(&self, request: &Parts, named: Option<&Arc<Service>>) -> Response {
        let root = self.address(request).root;
        let services = named.map_or(self.engine.services(), std::slice::from_ref);
        let entry = |service: &Arc<Service>| {
            let (name, description) = (&service.spec().name, &service.spec().card.description);
            let url = format!("{root}/{name}/");
            let card = format!("{url}.well-known/agent-card.json");
            json!({"name": name, "description": description, "url": url, "card": card})
        };
        let agents: Vec<_> = services.iter().map(entry).collect();
        body::respond(JSON, json!({"agents": agents}).to_string())
    }

    /// The key of receipts and card signatures.
    pub(crate) fn public_keys(&self) -> Response {
        let mut key = json!(Jwk::of(self.engine.keys().signing()));
        (key["alg"], key["use"]) = ("EdDSA".into(), "sig".into());
        body::respond(JSON, json!({"keys": [key]}).to_string())
    }

    /// `by_name` says that the request came under the agent's own path.
    pub(crate) fn card(
        &self,
        service: &Service,
        request: &Parts,
        by_name: bool,
        extra: Option<&AgentCard>,
    ) -> AgentCard {
        let name = &service.spec().name;
        let mut card = service.spec().card.clone();
        fill_required(&mut card, name);
        if let Some(extra) = extra {
            if !extra.description.is_empty() {
                card.description.clone_from(&extra.description);
            }
            card.skills.extend(extra.skills.iter().cloned());
            fill_required(&mut card, name);
        }

        let address = self.address(request);
        let by_name = by_name || self.engine.services().len() > 1;
        card.supported_interfaces = address.interfaces(if by_name { name } else { "" });
        self.declare_capabilities(&mut card, name);
        self.declare_security(&mut card);
        card.signatures.clear();
        if address.trusted {
            card.signatures = self.signatures(&card, &address.root);
        }
        card
    }

    fn address(&self, request: &Parts) -> Address {
        let config = &self.config;
        let original = request.extensions.get::<OriginalUri>();
        let whole = original.map_or(request.uri.path(), |uri| uri.path());
        let inner = request.uri.path().trim_end_matches('/');
        let prefix = whole.trim_end_matches('/').strip_suffix(inner).unwrap_or("");
        let own_scheme = if config.tls.is_some() { "https" } else { "http" };
        let (root, trusted) = match &config.public_url {
            Some(url) => (url.0.as_str().trim_end_matches('/').to_owned(), true),
            None => {
                let host = authority(request)
                    .filter(|host| host.parse::<Authority>().is_ok() && !host.contains('@'))
                    .unwrap_or("localhost");
                let forwarded = request.headers.get("x-forwarded-proto");
                let scheme = match forwarded.is_some_and(|scheme| scheme == "https") {
                    true => "https",
                    false => own_scheme,
                };
                (format!("{scheme}://{host}{prefix}"), is_loopback(host))
            }
        };
        // Another scheme or a path means a proxy, which may well not carry gRPC.
        let direct = url::Url::parse(&root)
            .ok()
            .filter(|url| url.scheme() == own_scheme && url.path() == "/" && prefix.is_empty())
            .and_then(|url| Some(format!("{}:{}", url.host()?, url.port_or_known_default()?)));
        Address {
            root,
            nested: !prefix.is_empty(),
            grpc: config.public_grpc.clone().or(direct).filter(|host| !host.is_empty()),
            trusted,
        }
    }

    fn declare_capabilities(&self, card: &mut AgentCard, name: &str) {
        let capabilities = &mut card.capabilities;
        capabilities.streaming = Some(true);
        capabilities.push_notifications = Some(true);
        capabilities.extended_agent_card =
            self.config.extended_cards.contains_key(name).then_some(true);
        let extensions = &mut capabilities.extensions;
        extensions.retain(|other| ![REPLAY_EXTENSION, DEDUP_EXTENSION].contains(&&*other.uri));
        let mut declare = |uri: &str, description: &str| {
            extensions.push(AgentExtension {
                uri: uri.into(),
                description: description.into(),
                ..AgentExtension::default()
            });
        };
        declare(REPLAY_EXTENSION, "Last-Event-ID resumes a subscription with no gap.");
        if self.engine.settings().dedup {
            declare(DEDUP_EXTENSION, "A message that is sent twice is handled once.");
        }
    }

    /// Whatever the agent claims, the card states only what the gate enforces.
    fn declare_security(&self, card: &mut AgentCard) {
        let auth = &self.config.auth;
        let json = |value: Value| Json::new(&value).expect("the value is shallow");
        card.security_schemes.clear();
        card.security_requirements.clear();
        for skill in &mut card.skills {
            skill.security_requirements.clear();
        }
        let key = (!auth.keys.is_empty())
            .then(|| ("apiKey", json!({"scheme": "Bearer", "description": "An API key."})));
        let jwt = auth.jwt.as_ref().map(|jwt| {
            let about = format!("A token from {} for the audience {}.", jwt.issuer, jwt.audience);
            ("jwt", json!({"scheme": "Bearer", "bearerFormat": "JWT", "description": about}))
        });
        for (name, scheme) in key.into_iter().chain(jwt) {
            let scheme = json(json!({"httpAuthSecurityScheme": scheme}));
            card.security_schemes.insert(name.into(), scheme);
            card.security_requirements.push(json(json!({"schemes": {name: {}}})));
        }
        if auth.anonymous && auth.takes_credentials() {
            card.security_requirements.push(json(json!({})));
        }
    }

    /// The official SDKs drop every empty value before they verify, while the specification keeps
    /// some. Where that makes two forms of the card, each gets a signature.
    fn signatures(&self, card: &AgentCard, root: &str) -> Vec<AgentCardSignature> {
        let key = self.engine.keys().signing();
        let keys_url = format!("{root}/.well-known/jwks.json");
        let header =
            json!({"alg": "EdDSA", "typ": "JOSE", "kid": Jwk::of(key).kid, "jku": keys_url});
        let protected = URL_SAFE_NO_PAD.encode(header.to_string());
        let mut forms: Vec<_> = serde_json::to_value(card).into_iter().collect();
        forms.extend(forms.first().cloned().and_then(without_empty));
        forms.dedup();
        let sign = |form: &Value| {
            let payload = URL_SAFE_NO_PAD.encode(serde_json_canonicalizer::to_vec(form).ok()?);
            let signature = key.sign(format!("{protected}.{payload}").as_bytes());
            Some(AgentCardSignature {
                protected: protected.clone(),
                signature: URL_SAFE_NO_PAD.encode(signature),
                ..AgentCardSignature::default()
            })
        };
        forms.iter().rev().filter_map(sign).collect()
    }
}

impl Address {
    /// Those of the agent `name`, or of the one at the root. gRPC has no paths, so it uses `tenant`.
    fn interfaces(&self, name: &str) -> Vec<AgentInterface> {
        let base = format!("{}/{name}", self.root);
        let base = base.trim_end_matches('/');
        let slash = if self.nested && name.is_empty() { "" } else { "/" };
        let jsonrpc = format!("{base}{slash}");
        let interface = |url: &str, binding: &str, version: &str, tenant: &str| AgentInterface {
            url: url.into(),
            protocol_binding: binding.into(),
            protocol_version: version.into(),
            tenant: tenant.into(),
        };
        let mut interfaces = vec![
            interface(&jsonrpc, "JSONRPC", "1.0", ""),
            interface(base, "HTTP+JSON", "1.0", ""),
        ];
        interfaces.extend(self.grpc.iter().map(|host| interface(host, "GRPC", "1.0", name)));
        interfaces.push(interface(&jsonrpc, "JSONRPC", v03::VERSION, ""));
        interfaces
    }
}

fn fill_required(card: &mut AgentCard, name: &str) {
    fn or(field: &mut String, default: &str) {
        if field.is_empty() {
            *field = default.into();
        }
    }
    or(&mut card.name, name);
    or(&mut card.description, &format!("The {name} agent"));
    or(&mut card.version, "1.0.0");
    for modes in [&mut card.default_input_modes, &mut card.default_output_modes] {
        if modes.is_empty() {
            *modes = ["text/plain", JSON, "*/*"].map(Into::into).into();
        }
    }
    if card.skills.is_empty() {
        card.skills.push(AgentSkill::default());
    }
    for skill in &mut card.skills {
        or(&mut skill.id, if skill.name.is_empty() { name } else { &skill.name });
        or(&mut skill.name, &skill.id);
        or(&mut skill.description, &card.description);
        if skill.tags.is_empty() {
            skill.tags.push(skill.id.clone());
        }
    }
}

fn without_empty(value: Value) -> Option<Value> {
    let kept: Value = match value {
        Value::Array(items) => items.into_iter().filter_map(without_empty).collect(),
        Value::Object(members) => (members.into_iter())
            .filter_map(|(key, value)| Some((key, without_empty(value)?)))
            .collect(),
        other => other,
    };
    (![Value::Null, json!(""), json!([]), json!({})].contains(&kept)).then_some(kept)
}
