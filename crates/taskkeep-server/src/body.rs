//! Reads request bodies within their limits.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    http::{HeaderMap, HeaderValue, header},
    response::Response,
};
use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use serde::{Serialize, de::IgnoredAny};
pub(crate) use taskkeep_engine::offload::{LARGE, sized};
use tokio::time::timeout;

use crate::{
    Server,
    fault::{Fault, Kind},
};

pub(crate) const JSON: &str = "application/json";
pub(crate) const A2A_JSON: &str = "application/a2a+json";

const LINGER: Duration = Duration::from_secs(10);

/// A request's body. What is left unread is discarded in the background, because a client whose
/// upload is cut off never reads the refusal.
pub(crate) struct Upload {
    body: Body,
    under_way: bool,
}

impl Upload {
    pub(crate) fn new(body: Body, headers: &HeaderMap) -> Self {
        let under_way = !headers.contains_key(header::EXPECT);
        Self { body, under_way }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.body.is_end_stream()
    }

    pub(crate) async fn read(mut self, server: &Server, owner: &str) -> Result<Bytes, Fault> {
        let limits = &server.config.limits;
        let limit = limits.body_bytes.get();
        let too_large = || {
            let problem = format!(
                "The request is larger than the limit of {limit} bytes (limits.body_bytes). Send a large file as a URL part."
            );
            Fault::new(Kind::TooLarge, problem)
        };
        if self.body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        self.under_way = true;
        let (mut chunks, mut length, mut holds) = (Vec::new(), 0, Vec::new());
        while !self.body.is_end_stream() {
            let frame = match self.body.frame().now_or_never() {
                Some(frame) => frame,
                None => timeout(limits.idle_timeout, self.body.frame())
                    .await
                    .map_err(|_| Fault::new(Kind::TooSlow, "The request's body stalled."))?,
            };
            let Some(frame) = frame else { break };
            let frame = frame
                .map_err(|_| Fault::new(Kind::InvalidRequest, "The request's body was cut off."))?;
            let chunk = frame.into_data().unwrap_or_default();
            length += chunk.len();
            if length > limit {
                return Err(too_large());
            }
            if chunks.is_empty() && self.body.is_end_stream() {
                return Ok(chunk);
            }
            while holds.len() < length / LARGE {
                holds.push(server.quotas.hold_upload(owner)?);
            }
            chunks.extend_from_slice(&chunk);
        }
        self.under_way = false;
        Ok(chunks.into())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if self.under_way
            && !self.body.is_end_stream()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let mut body = std::mem::take(&mut self.body);
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(async { timeout(LINGER, discard).await });
        }
    }
}

/// The text of a JSON body, which may have been saved with a byte order mark.
pub(crate) fn text(body: &[u8]) -> Result<&str, Fault> {
    let text = std::str::from_utf8(body)
        .map_err(|error| Fault::new(Kind::NotJson, format!("The body is not UTF-8: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// Once `json` has failed to parse: the fault, if it is no JSON at all.
pub(crate) fn syntax_fault(json: &str) -> Option<Fault> {
    let error = serde_json::from_str::<IgnoredAny>(json).err()?;
    Some(Fault::new(Kind::NotJson, format!("The body is not JSON: {error}")))
}

pub(crate) fn write(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("the data model always has a JSON form");
}

pub(crate) fn respond(content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
