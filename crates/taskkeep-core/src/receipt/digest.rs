//! SHA-256 of RFC 8785 canonical JSON, and a second digest for the digits that it drops.

use std::{cell::Cell, collections::BTreeMap};

use aws_lc_rs::digest::{Digest, SHA256, digest};
use serde::{Deserialize, Serialize, Serializer, ser::Error};
use serde_json::value::RawValue;

pub(super) struct Digests {
    pub(super) sha256: String,
    pub(super) exact_sha256: Option<String>,
}

/// JSON text, fed to the canonicalizer with control over its numbers.
struct Node<'a> {
    json: &'a RawValue,
    /// Whether a number that a double would round becomes a string.
    exact: bool,
    rounded: &'a Cell<bool>,
}

pub(super) fn sha256(bytes: &[u8]) -> Digest {
    digest(&SHA256, bytes)
}

impl Digests {
    pub(super) fn of(value: &impl Serialize) -> Self {
        let json = serde_json::value::to_raw_value(value).expect("the data model is always JSON");
        let rounded = Cell::new(false);
        let hash = |exact| {
            let canonical =
                serde_json_canonicalizer::to_vec(&Node { json: &json, exact, rounded: &rounded });
            hex::encode(sha256(
                &canonical.expect("`Json` refuses deep nesting and lone surrogates"),
            ))
        };
        let sha256 = hash(false);
        Self { sha256, exact_sha256: rounded.get().then(|| hash(true)) }
    }
}

impl<'a> Node<'a> {
    fn parse<T: Deserialize<'a>, E: Error>(&self) -> Result<T, E> {
        serde_json::from_str(self.json.get()).map_err(E::custom)
    }
}

impl Serialize for Node<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let text = self.json.get();
        let child = |json| Node { json, ..*self };
        match text.as_bytes().first() {
            Some(b'{') => {
                let members: BTreeMap<String, &RawValue> = self.parse()?;
                out.collect_map(members.into_iter().map(|(name, json)| (name, child(json))))
            }
            Some(b'[') => {
                out.collect_seq(self.parse::<Vec<&RawValue>, _>()?.into_iter().map(child))
            }
            Some(b'"') => out.serialize_str(&self.parse::<String, _>()?),
            Some(b't' | b'f') => out.serialize_bool(text == "true"),
            Some(b'n') => out.serialize_unit(),
            _ => {
                let double: f64 = text.parse().map_err(S::Error::custom)?;
                let digits = decimal(text);
                // Where two shortest spellings tie, the canonicalizer's is the one that is kept.
                let kept = serde_json_canonicalizer::to_string(&double);
                if double.is_finite() && kept.is_ok_and(|kept| decimal(&kept) == digits) {
                    return out.serialize_f64(double);
                }
                self.rounded.set(true);
                match (self.exact, double.is_finite()) {
                    (true, _) => out.serialize_str(&digits),
                    (false, true) => out.serialize_f64(double),
                    // RFC 8785 has no form for a number beyond a double's range.
                    (false, false) => out.serialize_unit(),
                }
            }
        }
    }
}

/// One spelling for each value: `-1.50E3` and `-1500` are both `-15e2`.
fn decimal(number: &str) -> String {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let sign = if whole.starts_with('-') { "-" } else { "" };
    let digits = format!("{whole}{fraction}");
    let digits = digits.trim_start_matches(['-', '0']);
    let significant = digits.trim_end_matches('0');
    let shift = (digits.len() - significant.len()) as i128 - fraction.len() as i128;
    match exponent.parse::<i64>() {
        _ if significant.is_empty() => "0".to_owned(),
        Ok(exponent) => format!("{sign}{significant}e{}", i128::from(exponent) + shift),
        Err(_) => number.to_owned(),
    }
}
