//! Gets content back out of blobs.

use std::collections::HashSet;

use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use taskkeep_core::blob::{BlobId, BlobRef, Filler, HasParts, Piece, Segment, Stored};

use super::meter::{COPIES, charge, cost_of};
use crate::{
    Reads, Result, StoreError, Value,
    format::{Address, Body},
    offload::sized,
};

/// The content of one blob.
pub async fn read_content(reads: &dyn Reads, id: BlobId) -> Result<Vec<u8>> {
    let missing = || {
        StoreError::Damaged(format!("the blob {id} is missing, unless its task was just purged"))
    };
    let mut bytes = reads.blob(id).await?.ok_or_else(missing)?.bytes;
    bytes.truncate(Address::Blob(id).body(&bytes)?.len());
    Ok(bytes)
}

async fn read_joined(reads: &dyn Reads, reference: &BlobRef) -> Result<Vec<u8>> {
    let mut whole = Vec::with_capacity(reference.size);
    for piece in reference.clone().into_pieces() {
        whole.extend(match piece {
            Piece::Blob(id) => read_content(reads, id).await?,
            Piece::Text(text) => text.into_bytes(),
        });
    }
    Ok(whole)
}

/// The body of a value, once it has passed its checksum.
pub(crate) async fn read_body(
    reads: &dyn Reads,
    address: Address<'_>,
    value: Value,
) -> Result<Vec<u8>> {
    let (body, charged) = match address.unwrap(value.bytes)? {
        Body::Inline(body) => (body, 0),
        Body::Spilled(reference) => {
            charge(COPIES * reference.size).await;
            (read_joined(reads, &reference).await?, COPIES * reference.size)
        }
    };
    charge(cost_of(&body).saturating_sub(charged)).await;
    Ok(body)
}

pub(super) async fn decode<T: DeserializeOwned + Send + 'static>(json: Vec<u8>) -> Result<T> {
    Ok(sized(json.len(), move || Stored::decode(&json)).await?)
}

/// Puts the content back in each part that only refers to it.
pub async fn resolve(reads: &dyn Reads, value: &mut (impl HasParts + Send)) -> Result<()> {
    let (mut references, mut contents) = (Vec::new(), Vec::new());
    value.each_part(&mut |part| references.extend(part.blob().cloned()));
    charge(references.iter().map(|reference| COPIES * reference.size).sum()).await;
    for reference in references {
        let bytes = read_joined(reads, &reference).await?;
        contents.push(sized(bytes.len(), move || reference.restore(bytes)).await?);
    }
    let mut contents = contents.into_iter();
    value.each_part(&mut |part| {
        if let Some(content) = part.blob().and_then(|_| contents.next()) {
            part.content = content;
        }
    });
    Ok(())
}

/// Reads each of these blobs once, and keeps none. Before a reply is begun, this is what lets
/// damage be an error that the client can read, and not a connection that breaks.
pub async fn check_blobs(reads: &dyn Reads, ids: Vec<BlobId>) -> Result<()> {
    let mut seen = HashSet::new();
    let distinct: Vec<_> = ids.into_iter().filter(|id| seen.insert(*id)).collect();
    let checks = stream::iter(distinct).map(|id| read_content(reads, id)).buffer_unordered(2);
    checks.try_for_each(|_| std::future::ready(Ok(()))).await
}

/// The bytes of outgoing JSON, holding one blob at a time. `read` gives a blob's content.
pub fn fill_holes<E, F>(
    segments: Vec<Segment>,
    read: impl Fn(BlobId) -> F + Clone,
) -> impl Stream<Item = std::result::Result<Bytes, E>>
where
    F: Future<Output = std::result::Result<Vec<u8>, E>>,
{
    stream::iter(segments).flat_map(move |segment| match segment {
        Segment::Json(json) => stream::iter([Ok(json)]).left_stream(),
        Segment::Hole(reference) => {
            let (mut filler, pieces) = (Filler::new(reference.form), reference.into_pieces());
            let (mut left, read) = (pieces.len(), read.clone());
            let bytes = move |piece| match piece {
                Piece::Blob(id) => read(id).left_future(),
                Piece::Text(text) => std::future::ready(Ok(text.into_bytes())).right_future(),
            };
            let quote = || stream::iter([Ok(Bytes::from_static(filler.quote()))]);
            let (open, close) = (quote(), quote());
            let text = stream::iter(pieces).then(bytes).map_ok(move |blob| {
                left -= 1;
                filler.fill(&blob, left == 0).into()
            });
            open.chain(text).chain(close).right_stream()
        }
    })
}
