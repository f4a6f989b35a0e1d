//! Users' own JSON, kept as text so that no number is ever rounded.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::RawValue;

/// How deep a data part, a metadata value or a checkpoint may nest.
pub const MAX_JSON_DEPTH: usize = 64;

/// A JSON object whose values are kept exactly.
pub type Metadata = BTreeMap<String, Json>;

/// Any JSON value, on one line, with the digits and key order that it came with.
///
/// Serde's `flatten`, `untagged` and `tag` buffer their input as floats, and so cannot read this.
#[derive(Clone)]
pub struct Json(Arc<RawValue>);

impl Json {
    /// The JSON form of `value`.
    pub fn new<T: Serialize + ?Sized>(value: &T) -> serde_json::Result<Self> {
        Self::checked(serde_json::value::to_raw_value(value)?)
    }

    /// Reads the value as a `T`.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.text())
    }

    /// The JSON text.
    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// The same value with sorted keys and one spelling for each string.
    pub(crate) fn canonical(&self) -> serde_json::Result<Self> {
        let raw = match self.text().as_bytes().first() {
            Some(b'{') => {
                let mut members: Metadata = self.parse()?;
                canonicalize(members.values_mut())?;
                serde_json::value::to_raw_value(&members)
            }
            Some(b'[') => {
                let mut items: Vec<Self> = self.parse()?;
                canonicalize(&mut items)?;
                serde_json::value::to_raw_value(&items)
            }
            Some(b'"') => serde_json::value::to_raw_value(&self.parse::<String>()?),
            _ => return Ok(self.clone()),
        };
        Ok(Self(raw?.into()))
    }

    /// Drops white space, since SSE and the agent protocol are framed by lines, and refuses what
    /// `RawValue` lets through but readers would choke on: deep nesting and lone surrogates.
    fn checked(raw: Box<RawValue>) -> serde_json::Result<Self> {
        let text = raw.get();
        let (mut compact, mut copied) = (String::new(), 0);
        let (mut depth, mut at) = (0, 0);
        while let Some(byte) = text.as_bytes().get(at) {
            match byte {
                b'"' => at += string_length(&text[at..])? - 1,
                b'[' | b'{' if depth == MAX_JSON_DEPTH => {
                    let problem = format!("nested deeper than the limit of {MAX_JSON_DEPTH}");
                    return Err(de::Error::custom(problem));
                }
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth -= 1,
                b' ' | b'\t' | b'\n' | b'\r' => {
                    compact.push_str(&text[copied..at]);
                    copied = at + 1;
                }
                _ => {}
            }
            at += 1;
        }
        if copied == 0 {
            return Ok(Self(raw.into()));
        }
        compact.push_str(&text[copied..]);
        Ok(Self(RawValue::from_string(compact)?.into()))
    }
}

/// The length, quotes included, of the JSON string that `text` starts with.
fn string_length(text: &str) -> serde_json::Result<usize> {
    let mut strings =
        serde_json::Deserializer::from_str(text).into_iter::<crate::protojson::Text>();
    match strings.next() {
        Some(Ok(_)) => Ok(strings.byte_offset()),
        _ => Err(de::Error::custom("a string holds half a surrogate pair")),
    }
}

pub(crate) fn canonicalize<'a>(
    values: impl IntoIterator<Item = &'a mut Json>,
) -> serde_json::Result<()> {
    for value in values {
        *value = value.canonical()?;
    }
    Ok(())
}

macro_rules! from_scalar {
    ($($scalar:ty),*) => {$(
        impl From<$scalar> for Json {
            fn from(value: $scalar) -> Self {
                Self::new(&value).expect("a scalar is always JSON")
            }
        }
    )*};
}
from_scalar!(&str, bool, u64, ());

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::checked(Box::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
