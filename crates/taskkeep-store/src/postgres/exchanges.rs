//! Plain messages and their replies.

use taskkeep_core::{Timestamp, lifecycle::Scope};

use super::{
    Shared,
    database::{Param, timeout_for},
};
use crate::{
    Exchange, Handled, RequestKey, Result,
    row::{decode_exchange, encode_exchange},
};

impl Shared {
    pub(super) async fn add_exchange(
        &self,
        exchange: &Exchange,
        key: Option<RequestKey>,
    ) -> Result<Option<Handled>> {
        let messages = encode_exchange(exchange);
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

    pub(super) async fn exchanges(&self, scope: &Scope, context: &str) -> Result<Vec<Exchange>> {
        let select = "SELECT at, messages FROM taskkeep.exchanges WHERE context = $1 AND owner = $2 AND agent = $3 ORDER BY key";
        let params: [&dyn Param; _] =
            [&context.as_bytes(), &scope.owner.as_bytes(), &scope.agent.as_bytes()];
        let rows = self.requests.query(select, &params).await?;
        rows.iter()
            .map(|row| {
                let [request, reply] = decode_exchange(row.try_get("messages")?)?;
                Ok(Exchange {
                    scope: scope.clone(),
                    at: Timestamp::from_micros(row.try_get("at")?),
                    request,
                    reply,
                })
            })
            .collect()
    }
}
