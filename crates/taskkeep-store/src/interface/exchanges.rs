//! Plain messages and their replies.

use async_trait::async_trait;
use taskkeep_core::lifecycle::Scope;

use super::{Handled, RequestKey};
use crate::{ExchangeRow, Result, format::row::Cells};

/// Keeps the exchanges that made no task.
#[async_trait]
pub trait Exchanges {
    /// Stores an exchange, unless `request` is known: then it returns what the first one got.
    async fn add_exchange(
        &self,
        row: ExchangeRow,
        request: Option<RequestKey>,
    ) -> Result<Option<Handled>>;

    /// Some of a context's exchanges, the latest first.
    async fn exchanges(&self, query: ExchangeQuery) -> Result<Vec<Keyed<ExchangeRow>>>;
}

/// Which exchanges to read.
#[derive(Debug, Clone)]
pub struct ExchangeQuery {
    /// Those of this scope.
    pub scope: Scope,
    /// In this context.
    pub context: String,
    /// Only those stored before the one with this key.
    pub before: Option<i64>,
    /// How many at most.
    pub limit: u32,
}

/// A row, with its place in its table.
#[derive(Debug, Clone, PartialEq)]
pub struct Keyed<T> {
    /// Later rows have higher ones.
    pub key: i64,
    /// The row.
    pub row: T,
}

impl Keyed<Vec<u8>> {
    /// From a row of a key and a value.
    pub(crate) fn decode(row: &impl Cells) -> Result<Self> {
        Ok(Self { key: row.integer(0)?, row: row.bytes(1)?.to_vec() })
    }
}
