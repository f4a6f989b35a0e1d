//! A stored value: its body, a tag, and a checksum.
//!
//! The checksum is the CRC-32 of the value's [`Address`], its body and its tag, least significant
//! byte first. With the address in it, a value that turns up in the wrong row fails too.

use std::cell::RefCell;

use taskkeep_core::{
    blob::{BLOB_BYTES, Blob, BlobId, BlobRef, Form, Stored},
    to_json,
};

use crate::{Result, StoreError};

/// The body is the value.
const INLINE: u8 = 0;
/// The value is in blobs, and the body is their reference.
const SPILLED: u8 = 1;
/// The bytes of the tag and the checksum.
const TRAILER: usize = 5;

/// The bytes of one column.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Value {
    /// Opaque to the database.
    pub bytes: Vec<u8>,
    /// When it is written: the blobs that must be kept for as long as it is.
    pub blobs: Vec<BlobId>,
}

/// What a value that passed its checksum holds.
pub(crate) enum Body {
    Inline(Vec<u8>),
    Spilled(BlobRef),
}

/// Where a value belongs, which goes into its checksum.
#[derive(Clone, Copy)]
pub(crate) enum Address<'a> {
    /// The record's other columns: its names, and then its numbers.
    Record([&'a str; 4], [i64; 4]),
    Page {
        task: &'a str,
        last: u64,
        only_chunks: bool,
    },
    Entries {
        task: &'a str,
        last: u64,
    },
    Snapshot {
        task: &'a str,
        seq: u64,
        artifacts: bool,
    },
    Variable {
        task: &'a str,
        name: &'a str,
    },
    Inbox {
        task: &'a str,
    },
    Letter {
        from: &'a str,
        to: &'a str,
    },
    Webhook {
        task: &'a str,
        id: &'a str,
    },
    Exchange {
        owner: &'a str,
        agent: &'a str,
        context: &'a str,
        at: i64,
    },
    /// The context's id, owner and agent, and the key.
    Memory([&'a str; 3], &'a str),
    Blob(BlobId),
    /// A bucket of the index, by its place.
    Words(i64),
    /// The sums of a segment of the index, by its number.
    Sums(i64),
    /// A row of SQLite's journal.
    Journal(i64),
}

impl Address<'_> {
    /// Its kind, its names and its numbers, with spaces between. That is a storage format.
    fn write(self, out: &mut String) {
        let mut put = |kind: &str, names: &[&str], numbers: &[i64], flag: Option<bool>| {
            out.push_str(kind);
            let mut word = |word: &str| {
                out.push(' ');
                out.push_str(word);
            };
            names.iter().for_each(|name| word(name));
            numbers.iter().for_each(|number| word(itoa::Buffer::new().format(*number)));
            flag.inspect(|flag| word(if *flag { "true" } else { "false" }));
        };
        match self {
            Self::Record(names, numbers) => put("record", &names, &numbers, None),
            Self::Page { task, last, only_chunks } => {
                put("page", &[task], &[last as i64], Some(only_chunks))
            }
            Self::Entries { task, last } => put("entries", &[task], &[last as i64], None),
            Self::Snapshot { task, seq, artifacts } => {
                put("snapshot", &[task], &[seq as i64], Some(artifacts))
            }
            Self::Variable { task, name } => put("variable", &[task, name], &[], None),
            Self::Inbox { task } => put("inbox", &[task], &[], None),
            Self::Letter { from, to } => put("letter", &[from, to], &[], None),
            Self::Webhook { task, id } => put("webhook", &[task, id], &[], None),
            Self::Exchange { owner, agent, context, at } => {
                put("exchange", &[owner, agent, context], &[at], None)
            }
            Self::Memory([context, owner, agent], key) => {
                put("memory", &[owner, agent, context, key], &[], None)
            }
            Self::Blob(id) => put("blob", &[&id.to_string()], &[], None),
            Self::Words(place) => put("words", &[], &[place], None),
            Self::Sums(segment) => put("sums", &[], &[segment], None),
            Self::Journal(row) => put("journal", &[], &[row], None),
        }
    }

    fn checksum(self, tagged: &[u8]) -> [u8; 4] {
        thread_local! {
            static ADDRESS: RefCell<String> = const { RefCell::new(String::new()) };
        }
        let mut crc = crc32fast::Hasher::new();
        ADDRESS.with_borrow_mut(|address| {
            address.clear();
            self.write(address);
            crc.update(address.as_bytes());
        });
        crc.update(tagged);
        crc.finalize().to_le_bytes()
    }

    /// Names the value for an operator.
    fn describe(self) -> String {
        match self {
            Self::Record([task, ..], _) => format!("the record of task {task:?}"),
            Self::Page { task, last, .. } => format!("event {last} of task {task:?}"),
            Self::Entries { task, last } => format!("private entry {last} of task {task:?}"),
            Self::Snapshot { task, .. } => format!("a snapshot of task {task:?}"),
            Self::Variable { task, name } => format!("the variable {name:?} of task {task:?}"),
            Self::Inbox { task } => format!("the inbox of task {task:?}"),
            Self::Letter { from, .. } => format!("a letter from task {from:?}"),
            Self::Webhook { task, .. } => format!("a webhook of task {task:?}"),
            Self::Exchange { context, .. } => format!("an exchange in context {context:?}"),
            Self::Memory([context, ..], key) => {
                format!("the memory {key:?} of context {context:?}")
            }
            Self::Blob(id) => format!("the blob {id}"),
            Self::Words(_) | Self::Sums(_) => "a row of the index".into(),
            Self::Journal(row) => format!("row {row} of the journal"),
        }
    }

    /// `body`, as a column holds it.
    pub(crate) fn wrap(self, body: Vec<u8>) -> Vec<u8> {
        self.wrap_as(INLINE, body)
    }

    fn wrap_as(self, tag: u8, mut body: Vec<u8>) -> Vec<u8> {
        body.reserve_exact(TRAILER);
        body.push(tag);
        body.extend(self.checksum(&body));
        body
    }

    /// Checks a column's bytes.
    pub(crate) fn unwrap(self, mut bytes: Vec<u8>) -> Result<Body> {
        let (tag, length) = self.check(&bytes).map(|(tag, body)| (tag, body.len()))?;
        bytes.truncate(length);
        Ok(match tag {
            INLINE => Body::Inline(bytes),
            _ => Body::Spilled(serde_json::from_slice(&bytes)?),
        })
    }

    /// Checks a column that is never spilled, and gives its body.
    pub(crate) fn body(self, bytes: &[u8]) -> Result<&[u8]> {
        self.check(bytes).map(|(_, body)| body)
    }

    /// The body of an inline value that this process wrote, and so need not check.
    pub(super) fn trusted_body(bytes: &[u8]) -> &[u8] {
        &bytes[..bytes.len() - TRAILER]
    }

    fn check(self, bytes: &[u8]) -> Result<(u8, &[u8])> {
        let sound = bytes.split_last_chunk().filter(|(tagged, sum)| self.checksum(tagged) == **sum);
        match sound.and_then(|(tagged, _)| tagged.split_last()) {
            Some((tag, body)) => Ok((*tag, body)),
            None => Err(StoreError::Damaged(format!("{} fails its checksum", self.describe()))),
        }
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, blobs: Vec::new() }
    }
}

/// Makes one owner's values. A body that is too large for a row is spilled into blobs.
pub(crate) struct Encoder<'a> {
    pub(crate) owner: &'a str,
    /// Gathers the blobs to upload. With `None`, nothing is spilled.
    pub(crate) spilled: Option<&'a mut Vec<Blob>>,
}

impl Encoder<'_> {
    pub(crate) fn value(&mut self, address: Address, stored: Stored) -> Value {
        let Stored { bytes, mut blobs } = stored;
        let bytes = match &mut self.spilled {
            Some(spilled) if bytes.len() > BLOB_BYTES => {
                let reference = BlobRef::cut(self.owner, Form::File, bytes, spilled);
                blobs.extend(&reference.blobs);
                address.wrap_as(SPILLED, to_json(&reference).into_bytes())
            }
            _ => address.wrap(bytes.into()),
        };
        blobs.sort_unstable();
        blobs.dedup();
        Value { bytes, blobs }
    }
}
