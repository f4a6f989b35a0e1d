//! Plain messages and their replies.

use taskkeep_core::{Timestamp, lifecycle::Scope};

use super::{
    Shared,
    database::{Param, signed, timeout_for},
};
use crate::{
    Conversation, Exchange, Handled, RequestKey, Result,
    offload::sized,
    row::{decode_exchange, encode_exchange},
};

impl Shared {
    pub(super) async fn add_exchange(
        &self,
        exchange: Exchange,
        key: Option<RequestKey>,
    ) -> Result<Option<Handled>> {
        let (exchange, messages) = encode_exchange(exchange).await;
        let params: [&dyn Param; _] = [
            &key.as_ref().map(|key| &key[..]),
            &exchange.at.micros(),
            &exchange.scope.owner.as_bytes(),
            &exchange.scope.agent.as_bytes(),
            &exchange.request.context_id.as_bytes(),
            &messages,
        ];
        let add = "SELECT taskkeep.add_exchange($1, $2, $3, $4, $5, $6)";
        let limit = timeout_for(messages.len());
        if self.requests.query_within(limit, add, &params).await?[0].try_get(0)? {
            return Ok(None);
        }
        self.original(key).await.map(Some)
    }

    pub(super) async fn exchanges(
        &self,
        scope: &Scope,
        context: &str,
        limit: u32,
        max_bytes: usize,
    ) -> Result<Conversation> {
        // The first exchange that does not fit comes too, with no messages.
        let select = "SELECT at, CASE WHEN n <= $4 AND bytes <= $5 THEN messages END AS messages
                      FROM (SELECT *, row_number() OVER latest AS n, sum(length(messages)) OVER latest AS bytes
                            FROM taskkeep.exchanges WHERE context = $1 AND owner = $2 AND agent = $3
                            WINDOW latest AS (ORDER BY key DESC ROWS UNBOUNDED PRECEDING)
                            ORDER BY key DESC LIMIT $4 + 1) counted
                      WHERE bytes - length(messages) <= $5 ORDER BY key";
        let params: [&dyn Param; _] = [
            &context.as_bytes(),
            &scope.owner.as_bytes(),
            &scope.agent.as_bytes(),
            &i64::from(limit),
            &signed(max_bytes as u64),
        ];
        let mut latest = Conversation::default();
        for row in self.requests.query(select, &params).await? {
            let Some(messages) = row.try_get::<_, Option<Vec<u8>>>("messages")? else {
                latest.is_cut = true;
                continue;
            };
            let [request, reply] =
                sized(messages.len(), move || decode_exchange(&messages)).await?;
            let at = Timestamp::from_micros(row.try_get("at")?);
            latest.exchanges.push(Exchange { scope: scope.clone(), at, request, reply });
        }
        Ok(latest)
    }
}
