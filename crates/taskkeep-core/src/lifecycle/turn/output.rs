//! A turn's artifacts: their limits, and the rollback that keeps each chunk exactly once.

use std::collections::BTreeMap;

use crate::{
    Error, ErrorKind, Metadata,
    lifecycle::{Chunk, Event},
    model::{Artifact, MAX_ID_BYTES, Part},
};

/// How many artifacts a task may have.
pub const MAX_ARTIFACTS: usize = 10_000;
/// How large a task's artifacts may be, together.
pub const MAX_OUTPUT_BYTES: usize = 256 << 20;
/// The official JavaScript and gRPC clients refuse events over 4 MiB.
const PIECE_BYTES: usize = 512 << 10;

/// The weight of each artifact, by id. It is all that one turn needs to know of those before.
pub(in crate::lifecycle) type Sizes = BTreeMap<String, usize>;

/// For each artifact that is still to be put back, the event that it goes back to.
pub(super) type Baselines = BTreeMap<String, u64>;

/// The artifacts of a task whose turn is running.
#[derive(Debug, Default)]
pub(super) struct Output {
    sizes: Sizes,
    total: usize,
    stale: BTreeMap<String, Earlier>,
}

/// An artifact as it was before a crashed attempt changed it.
#[derive(Debug)]
struct Earlier {
    baseline: u64,
    /// `None` if it did not exist.
    content: Option<Chunk>,
}

/// What an artifact was before a step wrote to it.
#[derive(Debug, Clone)]
pub(super) enum Before {
    /// This, or with `None` nothing.
    Known(Option<Chunk>),
    /// What the log gives up to this event.
    AsOf(u64),
}

impl Chunk {
    /// Cuts it, between parts, into chunks that every client can take.
    pub fn split(mut self) -> Vec<Self> {
        let last_chunk = std::mem::take(&mut self.last_chunk);
        let parts = std::mem::take(&mut self.artifact.parts);
        let first_written = parts.len().saturating_sub(std::mem::take(&mut self.written));
        let (mut chunks, mut current, mut weight) = (Vec::new(), self, 0);
        for (position, part) in parts.into_iter().enumerate() {
            if weight > 0 && weight + part.weight() > PIECE_BYTES {
                let artifact_id = current.artifact.artifact_id.clone();
                let artifact = Artifact { artifact_id, ..Artifact::default() };
                let next = Self { artifact, append: true, ..Self::default() };
                chunks.push(std::mem::replace(&mut current, next));
                weight = 0;
            }
            weight += part.weight();
            current.artifact.parts.push(part);
            current.written += usize::from(position >= first_written);
        }
        chunks.push(Self { last_chunk, ..current });
        chunks
    }

    /// As [`Self::split`], but it cuts inside long text too.
    pub fn split_text(mut self) -> Vec<Self> {
        let parts = self.artifact.parts.into_iter().flat_map(Part::cut_text);
        self.artifact.parts = parts.collect();
        Self { written: 0, ..self }.split()
    }

    /// Google's ADK takes a last chunk for a whole answer, so the last of written text is empty.
    pub(super) fn with_its_end_apart(mut self) -> impl Iterator<Item = Self> {
        let ends_text = self.last_chunk && self.append && self.written > 0;
        let end = (ends_text && self.artifact.parts != [Part::text("")]).then(|| {
            self.last_chunk = false;
            let artifact = Artifact::new(&self.artifact.artifact_id, Part::text(""));
            Self { artifact, append: true, last_chunk: true, written: 1, ..Self::default() }
        });
        std::iter::once(self).chain(end)
    }

    pub(super) fn extend(&mut self, next: Self) {
        if next.written < next.artifact.parts.len() {
            self.join_written();
            self.written = 0;
        }
        self.written += next.written;
        self.artifact.append(next.artifact);
        self.last_chunk = next.last_chunk;
    }
}

impl Output {
    /// The output of a turn's first attempt.
    pub(super) fn new(sizes: Sizes) -> Self {
        Self { total: sizes.values().sum(), sizes, stale: BTreeMap::new() }
    }

    /// To be saved when the turn ends.
    pub(super) fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    /// To be saved with each checkpoint, because a checkpoint does not cover the artifacts that
    /// this attempt has yet to put back.
    pub(super) fn baselines(&self) -> Baselines {
        self.stale.iter().map(|(id, earlier)| (id.clone(), earlier.baseline)).collect()
    }

    /// The chunks that put back each artifact which a crashed attempt changed and this one has not.
    pub(super) fn put_back_the_rest(&mut self) -> Vec<Chunk> {
        let stale = std::mem::take(&mut self.stale).into_iter();
        stale
            .flat_map(|(id, was)| was.content.map_or_else(|| vec![abandon(id)], Chunk::split))
            .collect()
    }

    /// What an artifact is now, when the task's last event is `seq`.
    pub(super) fn before_writing(&self, id: &str, seq: u64) -> Before {
        match self.stale.get(id) {
            Some(earlier) => Before::Known(earlier.content.clone()),
            None if self.sizes.contains_key(id) => Before::AsOf(seq),
            None => Before::Known(None),
        }
    }

    /// The chunks that make an artifact `content`, or with `None` abandon it.
    pub(super) fn replace(&mut self, id: String, content: Option<Chunk>) -> Vec<Chunk> {
        self.total -= self.sizes.remove(&id).unwrap_or(0);
        let Some(content) = content else { return vec![abandon(id)] };
        self.total += content.artifact.weight();
        self.sizes.insert(id, content.artifact.weight());
        content.split()
    }

    /// Checks `chunk` against the limits. The chunks that must go before it, to put its artifact
    /// back to the checkpoint, are added to `before`.
    pub(super) fn write(
        &mut self,
        mut chunk: Chunk,
        before: &mut Vec<Chunk>,
    ) -> Result<Chunk, Error> {
        let id = &chunk.artifact.artifact_id;
        let refuse = |problem| Err(Error::new(ErrorKind::InvalidAgentResponse, problem));
        if id.is_empty() || id.len() > MAX_ID_BYTES {
            return refuse(format!("The agent's artifactId must be 1 to {MAX_ID_BYTES} bytes."));
        }
        if chunk.artifact.parts.is_empty() {
            return refuse("The agent sent an artifact with no parts.".into());
        }
        let old_size = self.sizes.get(id).copied();
        if old_size.is_none() && self.sizes.len() >= MAX_ARTIFACTS {
            return refuse(format!("The task passed the limit of {MAX_ARTIFACTS} artifacts."));
        }
        chunk.append &= old_size.is_some();
        let old_size = old_size.unwrap_or(0);
        let size = chunk.artifact.weight() + if chunk.append { old_size } else { 0 };
        if self.total - old_size + size > MAX_OUTPUT_BYTES {
            let limit = MAX_OUTPUT_BYTES >> 20;
            return refuse(format!("The task's artifacts passed the limit of {limit} MiB."));
        }
        self.total = self.total - old_size + size;
        match self.sizes.get_mut(id) {
            Some(known) => *known = size,
            None => drop(self.sizes.insert(id.clone(), size)),
        }
        let earlier = self.stale.remove(id).and_then(|earlier| earlier.content);
        before.extend(earlier.filter(|_| chunk.append).into_iter().flat_map(Chunk::split));
        Ok(chunk)
    }
}

/// Works out, from the task's whole log, what a retry has to put back.
#[derive(Debug, Clone)]
pub struct Rewind {
    baseline: u64,
    baselines: Baselines,
    contents: BTreeMap<String, Chunk>,
    /// The ids of `contents`, in the order that they were first written.
    order: Vec<String>,
    changed: Baselines,
}

impl Rewind {
    /// Goes back to the event `baseline`, except for the artifacts that `baselines` names.
    pub(super) fn new(baseline: u64, baselines: Baselines) -> Self {
        let (contents, order, changed) = Default::default();
        Self { baseline, baselines, contents, order, changed }
    }

    /// Takes the next event of the log.
    pub fn apply(&mut self, seq: u64, event: Event) {
        let Event::Chunk(chunk) = event else { return };
        let id = chunk.artifact.artifact_id.clone();
        let baseline = self.baselines.get(&id).copied().unwrap_or(self.baseline);
        match self.contents.get_mut(&id) {
            _ if seq > baseline => drop(self.changed.insert(id, baseline)),
            Some(content) if chunk.append => content.extend(chunk),
            _ if chunk == abandon(id.clone()) => drop(self.contents.remove(&id)),
            Some(content) => *content = chunk,
            None => {
                self.order.push(id.clone());
                self.contents.insert(id, chunk);
            }
        }
    }

    /// About how many bytes a turn has to keep, in order to put artifacts back.
    pub fn weight(&self) -> usize {
        let stale = self.changed.keys().filter_map(|id| self.contents.get(id));
        let parts = stale.flat_map(|chunk| &chunk.artifact.parts);
        parts.map(|part| size_of::<Part>() + part.blob().map_or_else(|| part.weight(), |_| 0)).sum()
    }

    /// One artifact, as of the event that it goes back to.
    pub(super) fn take(&mut self, id: &str) -> Option<Chunk> {
        self.contents.remove(id)
    }

    /// The chunks that make a new task's output what this one's was at the checkpoint, and its sizes.
    pub(in crate::lifecycle) fn into_contents(self) -> (Vec<Chunk>, Sizes) {
        let (sizes, mut contents) = (self.sizes(), self.contents);
        let in_order = self.order.iter().filter_map(|id| contents.remove(id));
        (in_order.flat_map(Chunk::split).collect(), sizes)
    }

    fn sizes(&self) -> Sizes {
        self.contents.iter().map(|(id, chunk)| (id.clone(), chunk.artifact.weight())).collect()
    }

    /// The output as of the checkpoint, and what it takes to get back there.
    pub(super) fn finish(mut self) -> Output {
        let mut output = Output::new(self.sizes());
        for (id, baseline) in self.changed {
            let content = self.contents.remove(&id);
            output.stale.insert(id, Earlier { baseline, content });
        }
        output
    }
}

/// A2A cannot delete an artifact, so this is what stands in for one that should not exist.
fn abandon(id: String) -> Chunk {
    Chunk {
        artifact: Artifact {
            metadata: Metadata::from([("abandoned".into(), true.into())]),
            ..Artifact::new(id, Part::text(""))
        },
        last_chunk: true,
        ..Chunk::default()
    }
}

impl Artifact {
    /// Whether it stands in for one that an attempt made, and its retry did not.
    pub fn is_abandoned(&self) -> bool {
        self.metadata.contains_key("abandoned")
            && *self == abandon(self.artifact_id.clone()).artifact
    }
}
