//! Server-sent events.

use std::pin::Pin;

use axum::{
    body::Body,
    http::{HeaderValue, header},
    response::Response,
};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream, stream::Fuse};
use taskkeep_core::{Error, escape_line_breaks, model::StreamResponse};
use taskkeep_engine::{Contents, Events};
use tokio::time::{Instant, Sleep, sleep};

use crate::{
    operation::KEEP_ALIVE,
    wire::{body, fault::Fault, response},
};

/// No blank line follows the comment: some clients take that for an event with no data, and fail.
const COMMENT: Bytes = Bytes::from_static(b": keep-alive\n");
const FRAME_BYTES: usize = 64 << 10;
/// About what ids, keys and the envelope add to an event.
const OVERHEAD: usize = 384;

type Item = Result<(Option<u64>, StreamResponse), Error>;

/// How a binding writes a stream's items.
pub(crate) trait Framing: Clone + Send + Sync + 'static {
    /// The JSON of an event.
    fn event(&self, out: &mut Vec<u8>, event: &StreamResponse);
    /// The fields of the event that reports `fault`.
    fn error(&self, out: &mut Vec<u8>, fault: &Fault);
}

/// What a response keeps between its frames.
struct Open<F> {
    events: Fuse<Events>,
    contents: Contents,
    framing: F,
    /// It is put off only when it fires, which costs less than doing so for each frame.
    keep_alive: Pin<Box<Sleep>>,
    last_frame: Instant,
}

pub(crate) fn respond(events: Events, contents: Contents, framing: impl Framing) -> Response {
    let (keep_alive, last_frame) = (Box::pin(sleep(KEEP_ALIVE)), Instant::now());
    let open = Open { events: events.fuse(), contents, framing, keep_alive, last_frame };
    let start = Some(Box::new(open));
    let frames = stream::unfold(start, |open| async move {
        let mut open = open?;
        let json = open.next_frame().await?;
        open.last_frame = Instant::now();
        let frame = match open.contents.fill(json).await {
            Ok(taskkeep_engine::Body::Whole(bytes)) => stream::iter([Ok(bytes)]).left_stream(),
            Ok(taskkeep_engine::Body::Streamed(_, bytes)) => bytes.right_stream(),
            Err(error) => {
                let last = end_frame(Vec::new(), Err(error), &open.framing);
                return Some((stream::iter([Ok(last)]).left_stream(), None));
            }
        };
        Some((frame, Some(open)))
    });
    stream_of(Body::from_stream(frames.flatten()))
}

/// A stream whose one event is `fault`.
pub(crate) fn refuse(fault: &Fault, framing: &impl Framing) -> Response {
    let mut event = Vec::new();
    framing.error(&mut event, fault);
    event.extend_from_slice(b"\n\n");
    stream_of(frame(event).into())
}

fn stream_of(body: Body) -> Response {
    let mut response = response::respond(response::EVENT_STREAM, body);
    let headers = response.headers_mut();
    let uncached = HeaderValue::from_static("no-cache, no-transform");
    headers.insert(header::CACHE_CONTROL, uncached);
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

impl<F: Framing> Open<F> {
    /// All events that are ready, to go out in one write, or a comment if none comes in time.
    async fn next_frame(&mut self) -> Option<Bytes> {
        let mut item = loop {
            tokio::select! {
                biased;
                first = self.events.next() => break first?,
                () = &mut self.keep_alive => match self.last_frame + KEEP_ALIVE {
                    due if due <= Instant::now() => return Some(COMMENT),
                    due => self.keep_alive.as_mut().reset(due),
                },
            }
        };
        let mut out = Vec::new();
        loop {
            let weight = item.as_ref().map_or(0, |(_, event)| event.weight());
            if out.len() + weight >= FRAME_BYTES {
                let framing = self.framing.clone();
                let end = move || end_frame(out, item, &framing);
                return Some(Box::pin(body::sized(weight, end)).await);
            }
            // A frame that has several events is likely to fill up.
            let is_filling = out.len() > 8 * OVERHEAD;
            out.reserve(OVERHEAD + if is_filling { FRAME_BYTES - out.len() } else { weight });
            write(&mut out, item, &self.framing);
            match self.events.next().now_or_never().flatten() {
                Some(next) => item = next,
                None => return Some(frame(out)),
            }
        }
    }
}

fn end_frame(mut out: Vec<u8>, last: Item, framing: &impl Framing) -> Bytes {
    write(&mut out, last, framing);
    frame(out)
}

fn frame(events: Vec<u8>) -> Bytes {
    escape_line_breaks(String::from_utf8(events).expect("JSON is UTF-8")).into()
}

fn write(out: &mut Vec<u8>, item: Item, framing: &impl Framing) {
    match item {
        Ok((number, event)) => {
            if let Some(number) = number {
                for piece in ["id: ", itoa::Buffer::new().format(number), "\n"] {
                    out.extend_from_slice(piece.as_bytes());
                }
            }
            out.extend_from_slice(b"data: ");
            framing.event(out, &event);
        }
        Err(error) => framing.error(out, &error.into()),
    }
    out.extend_from_slice(b"\n\n");
}
