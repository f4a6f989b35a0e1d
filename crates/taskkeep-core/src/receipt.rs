//! Receipts: a signed statement of how a task ended, with digests in place of its content.
//!
//! A receipt is a compact JWS (EdDSA) whose header carries the public key, so it can be checked
//! offline. It proves that the holder of that key recorded this ending, and no more: whose key it
//! is must be learnt elsewhere.

mod digest;
#[cfg(test)]
mod tests;

pub use aws_lc_rs::signature::Ed25519KeyPair;
use aws_lc_rs::signature::{ED25519, KeyPair, UnparsedPublicKey};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use self::digest::{Digests, sha256};
use crate::{
    Timestamp,
    model::{Task, TaskState},
    to_json,
};

const ALGORITHM: &str = "EdDSA";
const TYPE: &str = "taskkeep-receipt+jws";

/// What a receipt says. Digests are SHA-256 of RFC 8785 canonical JSON, in lower-case hex.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    /// The agent's name on its server.
    pub agent: String,
    /// The task.
    pub task_id: String,
    /// How it ended.
    pub state: TaskState,
    /// When it was submitted.
    pub created_at: Timestamp,
    /// When it ended.
    pub ended_at: Timestamp,
    /// Of the first message in the task's history.
    pub input_sha256: String,
    /// To the input what [`ArtifactDigest::exact_sha256`] is to an artifact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_exact_sha256: Option<String>,
    /// In the task's order.
    pub artifacts: Vec<ArtifactDigest>,
}

/// One artifact in a [`Receipt`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArtifactDigest {
    /// The artifact's id in its task.
    pub artifact_id: String,
    /// Of the whole Artifact object.
    pub sha256: String,
    /// Present only if RFC 8785 rounds one of the artifact's numbers, as it does beyond 2^53: the
    /// digest with each such number as the string `DIGITSeEXPONENT`, with no outer zeros in DIGITS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exact_sha256: Option<String>,
}

/// The public half of a signing key, as a JSON Web Key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Jwk {
    kty: String,
    crv: String,
    x: String,
    /// The key's id: its RFC 7638 thumbprint.
    #[serde(default)]
    pub kid: String,
}

/// Why a receipt cannot be made, or does not hold.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ReceiptError {
    /// Only a task that has ended has a receipt.
    #[error("the task is {0}, and only a task that has ended has a receipt")]
    NotTerminal(TaskState),
    /// The task was fetched without this part.
    #[error("the task lacks its {0}")]
    Incomplete(&'static str),
    /// The text is not a receipt.
    #[error("it is not a taskkeep receipt: {0}")]
    Malformed(&'static str),
    /// The receipt was changed after it was signed.
    #[error("its signature does not match its content")]
    BadSignature,
    /// The receipt is sound, but the task is not what it describes.
    #[error("the task differs from the receipt in {0}")]
    Mismatch(String),
}

#[derive(Serialize, Deserialize)]
struct Header {
    alg: String,
    typ: String,
    kid: String,
    jwk: Jwk,
    #[serde(skip_serializing)]
    crit: Option<serde::de::IgnoredAny>,
}

impl Jwk {
    /// The public half of `key`.
    pub fn of(key: &Ed25519KeyPair) -> Self {
        Self::from_encoded(URL_SAFE_NO_PAD.encode(key.public_key()))
    }

    fn from_encoded(x: String) -> Self {
        let members = format!(r#"{{"crv":"Ed25519","kty":"OKP","x":"{x}"}}"#);
        Self {
            kty: "OKP".into(),
            crv: "Ed25519".into(),
            x,
            kid: URL_SAFE_NO_PAD.encode(sha256(members.as_bytes())),
        }
    }
}

impl Receipt {
    /// The receipt of a terminal `task`, which must have its artifacts and its whole history.
    pub fn of(agent: &str, task: &Task, created_at: Timestamp) -> Result<Self, ReceiptError> {
        if !task.status.state.is_terminal() {
            return Err(ReceiptError::NotTerminal(task.status.state));
        }
        let input = Digests::of(task.history.first().ok_or(ReceiptError::Incomplete("history"))?);
        let artifacts = task.artifacts.iter().map(|artifact| {
            let Digests { sha256, exact_sha256 } = Digests::of(artifact);
            ArtifactDigest { artifact_id: artifact.artifact_id.clone(), sha256, exact_sha256 }
        });
        Ok(Self {
            agent: agent.to_owned(),
            task_id: task.id.clone(),
            state: task.status.state,
            created_at,
            ended_at: task.status.timestamp.ok_or(ReceiptError::Incomplete("status timestamp"))?,
            input_sha256: input.sha256,
            input_exact_sha256: input.exact_sha256,
            artifacts: artifacts.collect(),
        })
    }

    /// The compact JWS. The same receipt and key always give the same text.
    pub fn sign(&self, key: &Ed25519KeyPair) -> String {
        let jwk = Jwk::of(key);
        let header = Header {
            alg: ALGORITHM.into(),
            typ: TYPE.into(),
            kid: jwk.kid.clone(),
            jwk,
            crit: None,
        };
        let signed = format!(
            "{}.{}",
            URL_SAFE_NO_PAD.encode(to_json(&header)),
            URL_SAFE_NO_PAD.encode(to_json(self))
        );
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(key.sign(signed.as_bytes())))
    }

    /// Whether `task`, with its artifacts and whole history, is the one that this receipt describes.
    pub fn check(&self, task: &Task) -> Result<(), ReceiptError> {
        let differ = |what: &str| Err(ReceiptError::Mismatch(what.to_owned()));
        if task.id != self.task_id {
            return differ("its id");
        }
        if task.status.state != self.state {
            return differ("its state");
        }
        let actual = Self::of(&self.agent, task, self.created_at)?;
        if actual.ended_at != self.ended_at {
            return differ("the time that it ended");
        }
        if (&actual.input_sha256, &actual.input_exact_sha256)
            != (&self.input_sha256, &self.input_exact_sha256)
        {
            return differ("its input");
        }
        if actual.artifacts.len() != self.artifacts.len() {
            return differ(&format!(
                "the number of artifacts: {}, not {}",
                actual.artifacts.len(),
                self.artifacts.len()
            ));
        }
        match self.artifacts.iter().zip(&actual.artifacts).find(|(signed, actual)| signed != actual)
        {
            Some((signed, _)) => differ(&format!("the artifact {:?}", signed.artifact_id)),
            None => Ok(()),
        }
    }
}

/// Checks `jws` against the key in its own header, and returns what it says and that key's id.
pub fn verify(jws: &str) -> Result<(Receipt, String), ReceiptError> {
    use ReceiptError::Malformed;
    let [header, claims, signature] = jws.splitn(4, '.').collect::<Vec<_>>()[..] else {
        return Err(Malformed("a receipt is three parts joined by dots"));
    };
    let signed = &jws[..header.len() + 1 + claims.len()];
    let header: Header =
        decode(header).ok_or(Malformed("its header is not JSON with alg, typ, kid and jwk"))?;
    if header.alg != ALGORITHM || header.typ != TYPE || header.crit.is_some() {
        return Err(Malformed(
            "its header must have alg EdDSA, typ taskkeep-receipt+jws and no crit",
        ));
    }
    let key = URL_SAFE_NO_PAD.decode(&header.jwk.x).ok();
    let key = key
        .filter(|key| key.len() == 32 && header.jwk.kty == "OKP" && header.jwk.crv == "Ed25519")
        .ok_or(Malformed("its key is not an Ed25519 key"))?;
    // Readers trust an issuer by this id, so it is computed, never taken on the header's word.
    let key_id = Jwk::from_encoded(header.jwk.x).kid;
    if key_id != header.kid {
        return Err(Malformed("its kid is not the thumbprint of its key"));
    }
    let signature = URL_SAFE_NO_PAD.decode(signature).map_err(|_| ReceiptError::BadSignature)?;
    UnparsedPublicKey::new(&ED25519, key)
        .verify(signed.as_bytes(), &signature)
        .map_err(|_| ReceiptError::BadSignature)?;

    let receipt: Receipt =
        decode(claims).ok_or(Malformed("a claim is missing or has the wrong type"))?;
    if !receipt.state.is_terminal() {
        return Err(ReceiptError::NotTerminal(receipt.state));
    }
    Ok((receipt, key_id))
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}
