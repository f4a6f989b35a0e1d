//! Takes letters from the outbox, and has each carried out. Those of one sender go in order.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, future::join_all, stream};
use parking_lot::Mutex;
use taskkeep_core::lifecycle::Letter;
use taskkeep_store::{Undelivered, read_letter};
use tokio::time::timeout;

use super::{Host, Hosts, errands::Errands};
use crate::node::Node;

const LETTERS_IN_A_READ: u32 = 256;
const SENDERS_AT_ONCE: usize = 32;
/// The node that commits a letter is woken to deliver it. This poll is for those of a dead node.
const POLL: Duration = Duration::from_secs(5);

struct Courier {
    errands: Errands,
    /// The letters that wait for another server, which must hold up no others.
    abroad: Arc<Mutex<BTreeSet<i64>>>,
}

pub(crate) async fn run(node: Arc<Node>, hosts: Arc<Hosts>) {
    let courier =
        Courier { errands: Errands { node: node.clone(), hosts }, abroad: Arc::default() };
    let mut after = 0;
    loop {
        let letters = node
            .persist(|| node.store.undelivered(after, LETTERS_IN_A_READ))
            .await
            .unwrap_or_default();
        let last = letters.last().map(|last| last.key);
        let done = courier.deliver(letters).await;
        // Keys are not committed in order, so a read starts past some only if those are stuck.
        after = last.filter(|_| done.is_empty()).unwrap_or(0);
        if !done.is_empty() {
            let _ = node.persist(|| node.store.delete_letters(done.clone())).await;
        } else if last.is_none() {
            let _ = timeout(POLL, node.mail.notified()).await;
        }
    }
}

impl Courier {
    /// Returns the keys of those that are done with. One that is damaged has been logged, and stays
    /// for the operator.
    async fn deliver(&self, letters: Vec<Undelivered>) -> Vec<i64> {
        let (node, mut done) = (&self.errands.node, Vec::new());
        let (mut by_sender, mut checked) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for mail in letters {
            match node.persist(|| read_letter(node.reads(), &mail)).await {
                // One look at a parent sees what all of these tell of.
                Ok(Letter::CheckChildren) if !checked.insert(mail.letter.to.clone()) => {
                    done.push(mail.key)
                }
                Ok(letter) => by_sender.entry(mail.from.clone()).or_default().push((mail, letter)),
                Err(_) => {}
            }
        }
        // In the order that they came, which is the same in every run of a simulation.
        let mut senders: Vec<_> = by_sender.into_values().collect();
        senders.sort_by_key(|letters| letters[0].0.key);
        let rounds: Vec<_> = senders.iter().map(|letters| self.deliver_in_order(letters)).collect();
        done.extend(stream::iter(rounds).buffer_unordered(SENDERS_AT_ONCE).concat().await);
        done
    }

    async fn deliver_in_order(&self, letters: &[(Undelivered, Letter)]) -> Vec<i64> {
        let mut done = Vec::new();
        let are_births = |a: &(_, Letter), b: &(_, Letter)| {
            matches!((&a.1, &b.1), (Letter::Spawn(_), Letter::Spawn(_)))
        };
        for together in letters.chunk_by(are_births).collect::<Vec<_>>() {
            let each: Vec<_> =
                together.iter().map(|(mail, letter)| self.deliver_one(mail, letter)).collect();
            done.extend(join_all(each).await.into_iter().flatten());
        }
        done
    }

    async fn deliver_one(&self, mail: &Undelivered, letter: &Letter) -> Option<i64> {
        let node = &self.errands.node;
        if let Letter::CancelRemote { agent, id } = letter
            && let Some(host) = self.errands.hosts.named(agent)
        {
            self.send_abroad(mail.key, &host, id.clone());
            return None;
        }
        node.persist(|| self.errands.carry_out(mail, letter.clone())).await.ok().map(|()| mail.key)
    }

    fn send_abroad(&self, key: i64, host: &Host, id: String) {
        if self.abroad.lock().insert(key) {
            let (node, abroad) = (host.node.clone(), self.abroad.clone());
            let canceled = host.spec.executor.clone().cancel_remote(id);
            host.node.spawn(async move {
                canceled.await;
                let _ = node.persist(|| node.store.delete_letters(vec![key])).await;
                abroad.lock().remove(&key);
            });
        }
    }
}
