//! What an agent has under its earlier names.
//!
//! A finished task cannot change, and another node may still be running one. So a rename moves
//! nothing: a context stays under the name that it began with, and the agent looks under each.

use taskkeep_core::{lifecycle::Scope, model::Message};
use taskkeep_store::{ExchangeQuery, Filter, Listing, RequestKey, StoreError};

use super::{Service, admit::request_key};

impl Service {
    /// The scope that has the context of `message`, which is the agent's own for a new one.
    pub(super) async fn scope_of(
        &self,
        own: Scope,
        message: &Message,
    ) -> Result<Scope, StoreError> {
        let (store, context) = (&self.node().store, &message.context_id);
        if context.is_empty() || !message.task_id.is_empty() {
            return Ok(own);
        }
        for scope in self.scopes(&own.owner) {
            let (all, context) = (Filter::all(scope.clone()), context.clone());
            let tasks = Filter { context: Some(context.clone()), limit: Some(1), ..all };
            let exchanges = ExchangeQuery { scope: scope.clone(), context, before: None, limit: 1 };
            if store.list(tasks).await?.total > 0 || !store.exchanges(exchanges).await?.is_empty() {
                return Ok(scope);
            }
        }
        Ok(own)
    }

    /// The key under which `message` was handled before a rename, if it was.
    pub(super) async fn former_key(
        &self,
        owner: &str,
        message: &Message,
    ) -> Result<Option<RequestKey>, StoreError> {
        for scope in self.scopes(owner).into_iter().skip(1) {
            let key = request_key(&scope, message);
            if self.node().store.handled(key).await?.is_some() {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    /// One listing of the tasks of all the agent's names.
    pub(super) async fn list_all_names(&self, filter: Filter) -> Result<Listing, StoreError> {
        let mut all = Listing { records: Vec::new(), total: 0 };
        for scope in self.scopes(&filter.scope.owner) {
            let listing = self.node().store.list(Filter { scope, ..filter.clone() }).await?;
            all.records.extend(listing.records);
            all.total += listing.total;
        }
        all.records.sort_by(|a, b| (b.updated, &b.id).cmp(&(a.updated, &a.id)));
        all.records.truncate(filter.limit.map_or(usize::MAX, |limit| limit as usize));
        Ok(all)
    }

    fn scopes(&self, owner: &str) -> Vec<Scope> {
        let scope = |agent: &str| Scope { owner: owner.into(), agent: agent.into() };
        self.spec().names().map(scope).collect()
    }
}
