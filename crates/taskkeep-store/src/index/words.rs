//! The words that a task is found by, and how a segment keeps them. That is a storage format.
//!
//! A word is kept as 27 bits of its CRC-32. Five pick the bucket, and the other 22 are stored with
//! ten for the task, in four bytes. So a match may be false, and is checked against the request.

use taskkeep_core::{
    blob::{Form, Stored},
    lifecycle::{Event, Record},
    model::Content,
};

use crate::{
    Page, Reads, Result, StoreError,
    access::{read_body, read_content},
    format::Address,
    interface::{BUCKETS, SEGMENT_KEYS},
    offload::sized,
};

/// How much of a request is searched.
const MAX_TEXT_BYTES: usize = 16 << 10;
/// The console's lists show this much of the end of an id.
const SHORT_ID_BYTES: usize = 8;
const TASK_BITS: u32 = SEGMENT_KEYS as u32 - 1;

/// A word's hash.
#[derive(Clone, Copy)]
pub(super) struct Term(u32);

impl Term {
    pub(super) fn of(word: &str) -> Self {
        Self(crc32fast::hash(word.as_bytes()))
    }

    /// No word has a space, so none stands for an owner or an agent.
    pub(super) fn of_name(kind: &str, name: &str) -> Self {
        let mut crc = crc32fast::Hasher::new();
        [kind, " ", name].iter().for_each(|piece| crc.update(piece.as_bytes()));
        Self(crc.finalize())
    }

    /// The place of its bucket in that segment.
    pub(super) fn place(self, segment: i64) -> i64 {
        segment * BUCKETS + i64::from(self.0) % BUCKETS
    }

    /// The keys of the tasks that may have it, given the bucket at its place.
    pub(super) fn keys(self, segment: i64, bucket: &[u8]) -> Result<Vec<i64>> {
        let (postings, _) = Address::Words(self.place(segment)).body(bucket)?.as_chunks();
        let postings = postings.iter().map(|bytes| u32::from_le_bytes(*bytes));
        let own = postings.filter(|posting| posting & !TASK_BITS == self.0 & !TASK_BITS);
        Ok(own.map(|posting| segment * SEGMENT_KEYS + i64::from(posting & TASK_BITS)).collect())
    }
}

/// A segment's words, as they are gathered.
#[derive(Default)]
pub(super) struct Buckets {
    buckets: [Vec<u8>; BUCKETS as usize],
    of_one_task: Vec<u32>,
}

impl Buckets {
    pub(super) fn add(&mut self, key: i64, record: &Record, text: &str) {
        let names = [("owner", &record.scope.owner), ("agent", &record.scope.agent)];
        let names = names.into_iter().map(|(kind, name)| Term::of_name(kind, name));
        self.of_one_task.extend(split(text).map(Term::of).chain(names).map(|term| term.0));
        self.of_one_task.sort_unstable();
        self.of_one_task.dedup();
        for hash in self.of_one_task.drain(..) {
            let posting = hash & !TASK_BITS | (key % SEGMENT_KEYS) as u32;
            self.buckets[Term(hash).place(0) as usize].extend(posting.to_le_bytes());
        }
    }

    pub(super) fn encode(self, segment: i64) -> Vec<Vec<u8>> {
        let places = (segment * BUCKETS..).map(Address::Words);
        places.zip(self.buckets).map(|(address, postings)| address.wrap(postings)).collect()
    }
}

/// Runs of letters and digits. In a script that has no spaces, each character is a word.
pub(super) fn split(mut text: &str) -> impl Iterator<Item = &str> {
    let stands_alone = |character: char| matches!(character, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{9fff}' | '\u{20000}'..='\u{323af}');
    std::iter::from_fn(move || {
        text = text.trim_start_matches(|character: char| !character.is_alphanumeric());
        let first = text.chars().next()?;
        let end = match stands_alone(first) {
            true => first.len_utf8(),
            false => text
                .find(|next: char| !next.is_alphanumeric() || stands_alone(next))
                .unwrap_or(text.len()),
        };
        let word;
        (word, text) = text.split_at(end);
        Some(word)
    })
}

/// All that a task is found by, in lower case: its short id, and the start of its request's text,
/// data, links and file names. A request that is damaged has none of those.
pub(super) async fn text_of(
    reads: &dyn Reads,
    record: &Record,
    page: Option<Page>,
) -> Result<String> {
    let id = &record.id;
    let mut text = id[id.ceil_char_boundary(id.len().saturating_sub(SHORT_ID_BYTES))..].to_owned();
    if let Some(page) = page {
        match add_request(&mut text, reads, id, page).await {
            Err(StoreError::Damaged(_)) => {}
            added => added?,
        }
    }
    Ok(text.to_lowercase())
}

async fn add_request(text: &mut String, reads: &dyn Reads, task: &str, page: Page) -> Result<()> {
    let Page { last, only_chunks, value } = page;
    let json = read_body(reads, Address::Page { task, last, only_chunks }, value).await?;
    let event: Event = sized(json.len(), move || Stored::decode_first(&json)).await?;
    let add = |text: &mut String, more: &str| {
        text.push(' ');
        text.push_str(&more[..more.floor_char_boundary(MAX_TEXT_BYTES.saturating_sub(text.len()))]);
    };
    for part in event.message().into_iter().flat_map(|message| &message.parts) {
        if text.len() >= MAX_TEXT_BYTES {
            break;
        }
        add(text, &part.filename);
        match (part.blob(), &part.content) {
            (Some(blob), _) if blob.form != Form::File => {
                let Some(first) = blob.blobs.first() else { continue };
                add(text, &String::from_utf8_lossy(&read_content(reads, *first).await?));
            }
            (Some(_), _) | (None, Content::Raw(_)) => {}
            (None, Content::Text(more) | Content::Url(more)) => add(text, more),
            (None, Content::Data(data)) => {
                let value = data.parse().unwrap_or_default();
                each_scalar(&value, &mut |more| add(text, more));
            }
        }
    }
    Ok(())
}

/// Data is read, and not split as it is, since an escape like `\n` would become part of a word.
fn each_scalar(value: &serde_json::Value, visit: &mut dyn FnMut(&str)) {
    match value {
        serde_json::Value::String(text) => visit(text),
        serde_json::Value::Array(items) => items.iter().for_each(|item| each_scalar(item, visit)),
        serde_json::Value::Object(fields) => fields.iter().for_each(|(name, field)| {
            visit(name);
            each_scalar(field, visit);
        }),
        scalar => visit(&scalar.to_string()),
    }
}
