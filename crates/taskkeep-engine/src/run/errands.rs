//! What each letter has done: a look at the store where it needs one, and then a command.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use taskkeep_core::{
    Error,
    lifecycle::{Birth, Command, Letter, Policy, Record, Saved, Scope},
    model::TaskState,
};
use taskkeep_store::{
    Amendment, Change, ContextId, NewTask, StoreError, Undelivered, Written, read_variables,
};

use super::{Hosts, announce::announce, runner::encode};
use crate::node::{Node, derived_key};

const CANCELS_AT_ONCE: usize = 16;

type Result<T = ()> = std::result::Result<T, StoreError>;

/// Each can be repeated, by any node, whichever agents that has.
pub(super) struct Errands {
    pub(super) node: Arc<Node>,
    pub(super) hosts: Arc<Hosts>,
}

impl Errands {
    pub(super) async fn carry_out(&self, mail: &Undelivered, letter: Letter) -> Result {
        let (owner, to) = (&mail.owner, &mail.letter.to);
        match letter {
            Letter::Cancel => self.command(owner, to, Command::Dismiss).await,
            Letter::Displace => self.command(owner, to, Command::Displace).await,
            Letter::Answer(reply) => self.command(owner, to, Command::Reply(reply.into())).await,
            Letter::Spawn(birth) => self.spawn(mail, birth).await,
            Letter::CheckChildren => self.end_join(owner, to).await,
            Letter::CancelChildren => self.cancel_children(owner, to).await,
            Letter::NextInLine { agent, context } => {
                self.release_first(ContextId {
                    scope: Scope { owner: owner.clone(), agent },
                    id: context,
                })
                .await
            }
            // Its agent is no longer served, so nothing knows the way there.
            Letter::CancelRemote { .. } => Ok(()),
        }
    }

    async fn spawn(&self, mail: &Undelivered, birth: Birth) -> Result {
        let (node, now) = (&self.node, self.node.now());
        let request = Some(derived_key(&["child", &mail.letter.to]));
        let (mut record, mut decision) =
            Record::born(mail.from.clone(), mail.owner.clone(), birth, now);
        let max_queued = node.settings.load().max_queued;
        for queue_limit in [Some(max_queued), None] {
            let (change, blobs) = encode(record.clone(), decision.clone()).await;
            let _spilled = node.upload(&blobs).await?;
            let task = NewTask { request, queue_limit, opens_its_context: true, ..change.into() };
            match node.store.create(task).await? {
                Written::Refused(full) => decision.extend(record.turn_away(full.message, now)),
                Written::Unchanged => {
                    let problem = format!("the context of the child {} is in use", record.id);
                    return Err(StoreError::Damaged(problem));
                }
                written => {
                    self.announce(written);
                    break;
                }
            }
        }
        Ok(())
    }

    async fn end_join(&self, owner: &str, id: &str) -> Result {
        let node = &self.node;
        let Some(parent) = node.reads().record(id).await?.filter(Record::is_joining) else {
            return Ok(());
        };
        let children = |wanted, limit| node.store.children(id, states(wanted), limit);
        let wake = if children(|state| !state.is_terminal(), Some(1)).await?.is_empty() {
            parent.wake_for_endings(children(TaskState::is_terminal, None).await?.len() as u64)
        } else {
            let paused = children(TaskState::is_paused, None).await?;
            if paused.is_empty() {
                return Ok(());
            }
            let saved = Saved::decode(&read_variables(node.reads(), id).await?)?;
            parent.wake_for_a_pause(&saved.roster, &paused)
        };
        match wake {
            Some(wake) => self.command(owner, id, Command::Wake(wake)).await,
            None => Ok(()),
        }
    }

    async fn cancel_children(&self, owner: &str, id: &str) -> Result {
        let unfinished = self.node.store.children(id, states(|state| !state.is_terminal()), None);
        stream::iter(unfinished.await?)
            .map(|child| async move {
                match self.command(owner, &child.id, Command::Dismiss).await {
                    // It must not spare its siblings.
                    Err(damage @ StoreError::Damaged(_)) => {
                        self.node.report(damage);
                        Ok(())
                    }
                    result => result,
                }
            })
            .buffer_unordered(CANCELS_AT_ONCE)
            .try_collect()
            .await
    }

    async fn release_first(&self, context: ContextId) -> Result {
        match self.node.store.line(&context, 1).await?.tasks.first() {
            Some(first) if first.is_behind() => {
                self.command(&context.scope.owner, &first.id, Command::Release).await
            }
            _ => Ok(()),
        }
    }

    async fn command(&self, owner: &str, id: &str, command: Command) -> Result {
        let (owner, now) = (owner.to_owned(), self.node.now());
        let decide = Box::new(move |mut record: Record| {
            if record.scope.owner != owner {
                return Err(Error::task_not_found());
            }
            // None of these commands depends on the agent's policy.
            let decision = record.apply(command, &Policy::default(), now)?;
            Ok((!decision.is_empty()).then(|| Change::new(record, decision)))
        });
        let amendment = Amendment { id: id.into(), request: None, webhook: None, decide };
        self.node.store.amend(amendment).await.map(|written| self.announce(written))
    }

    fn announce(&self, written: Written) {
        match written {
            Written::Stored(change, fence) => {
                let host = self.hosts.named(&change.record.scope.agent);
                announce(&self.node, host.as_deref(), &change, fence);
            }
            Written::Refused(refusal) => tracing::debug!("a letter was refused: {refusal}"),
            Written::Duplicate(_) | Written::Unchanged => {}
        }
    }
}

fn states(wanted: fn(TaskState) -> bool) -> Vec<TaskState> {
    TaskState::ALL.into_iter().filter(|state| wanted(*state)).collect()
}
