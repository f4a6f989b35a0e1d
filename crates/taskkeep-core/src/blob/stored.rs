//! The JSON that goes into the store. Only there is a reference written out, and only from there
//! is one read: a client or an agent that sends `"blob"` has sent an unknown field.

use std::cell::RefCell;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::{BlobId, BlobRef};

thread_local! {
    /// Set while stored JSON is written or read, since serde passes no context to a `Part`.
    static REFERENCED: RefCell<Option<Vec<BlobId>>> = const { RefCell::new(None) };
}

/// A value as it is stored.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stored {
    /// Usually JSON.
    pub bytes: Bytes,
    /// The blobs that it refers to, which must be kept for as long as it is.
    pub blobs: Vec<BlobId>,
}

impl Stored {
    /// The stored form of `value`.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Self {
        let mut json = Vec::with_capacity(256);
        let blobs = Self::encode_into(&mut json, value);
        Self { bytes: json.into(), blobs }
    }

    /// Appends the stored form of `value` to `out`, and returns the blobs that it refers to.
    pub fn encode_into<T: Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) -> Vec<BlobId> {
        let _storage = ForStorage::begin();
        super::write_json(out, value);
        REFERENCED.take().unwrap_or_default()
    }

    /// Reads what [`Self::encode`] wrote.
    pub fn decode<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
        let _storage = ForStorage::begin();
        // One check of all the text is quicker than serde's check of each string.
        serde_json::from_str(str::from_utf8(json).map_err(serde::de::Error::custom)?)
    }

    /// Reads the first item of an array that [`Self::encode`] wrote, and none of the rest.
    pub fn decode_first<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
        let _storage = ForStorage::begin();
        let items = str::from_utf8(json.get(1..).unwrap_or_default());
        T::deserialize(&mut serde_json::Deserializer::from_str(
            items.map_err(serde::de::Error::custom)?,
        ))
    }
}

impl From<Vec<u8>> for Stored {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.into(), blobs: Vec::new() }
    }
}

struct ForStorage;

impl ForStorage {
    fn begin() -> Self {
        REFERENCED.set(Some(Vec::new()));
        Self
    }
}

impl Drop for ForStorage {
    fn drop(&mut self) {
        REFERENCED.set(None);
    }
}

pub(crate) fn is_for_storage() -> bool {
    REFERENCED.with_borrow(Option::is_some)
}

pub(crate) fn note_reference(reference: &BlobRef) {
    REFERENCED.with_borrow_mut(|ids| ids.iter_mut().for_each(|ids| ids.extend(&reference.blobs)));
}
