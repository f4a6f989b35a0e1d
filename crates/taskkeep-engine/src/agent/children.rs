//! Starting, answering and canceling children. The core has the rules.

use taskkeep_core::{
    Error, ErrorKind,
    lifecycle::{Act, Birth, RequestOptions},
    model::{Message, Part, Role},
    to_json,
};
use taskkeep_store::LogQuery;

use super::{AgentError, IntoParts, Turn};
use crate::{
    node::{derived_id, derived_key},
    read::reply_to,
};

const MAX_KEY_BYTES: usize = 256;

impl Turn {
    /// Starts a task of `agent`, on this server and for the same owner, and returns its id. The same
    /// `key` in the same turn gives the same child. If this task ends first, the child is canceled.
    pub async fn spawn(
        &self,
        agent: &str,
        key: &str,
        request: impl IntoParts,
    ) -> Result<String, AgentError> {
        let (id, act) = self.prepare_spawn(agent.into(), Some(key.into()), request.into_parts())?;
        self.store(act).await.map(|()| id)
    }

    /// Answers a child that is paused, once however often this turn is retried.
    pub async fn answer(&self, child: &str, answer: impl IntoParts) -> Result<(), AgentError> {
        self.store(self.prepare_answer(child.into(), answer.into_parts()).await?).await
    }

    /// Cancels a child, unless it has ended.
    pub async fn cancel(&self, child: &str) -> Result<(), AgentError> {
        self.store(Act::CancelChild(child.into())).await
    }

    /// The child's id, and the act that starts it. With no key, one is made from the request.
    pub(crate) fn prepare_spawn(
        &self,
        agent: String,
        key: Option<String>,
        parts: Vec<Part>,
    ) -> Result<(String, Act), Error> {
        let agents = self.node().agents.load();
        let Some(&joins_line) = agents.get(&agent) else {
            let known: Vec<_> = agents.keys().map(String::as_str).collect();
            let problem =
                format!("No agent is named {agent:?}. This server has {}.", known.join(", "));
            return Err(Error::new(ErrorKind::InvalidParams, problem));
        };
        let key = key.unwrap_or_else(|| {
            let like = format!("{agent}-{}", hex::encode(&derived_key(&[&to_json(&parts)])[..6]));
            format!("{like}-{}", self.count_spawn(&like))
        });
        if key.len() > MAX_KEY_BYTES {
            return Err(Error::invalid(
                "key",
                format!("is over the limit of {MAX_KEY_BYTES} bytes"),
            ));
        }
        let origin = self.origin.as_ref().unwrap_or(&self.task_id);
        let id = |of: &str| derived_id(&[of, origin, &self.idempotency_key, &key]);
        let (child, message_id) = (self.present_id(&id("child")).to_owned(), id("request"));
        let message = Message {
            task_id: child.clone(),
            context_id: id("context"),
            ..from_parent(message_id, parts)?
        };
        let birth =
            Birth { agent, message, options: self.options_for_child(), joins_line, depth: 0 };
        Ok((child, Act::Spawn(key, birth.into())))
    }

    pub(crate) async fn prepare_answer(
        &self,
        child: String,
        parts: Vec<Part>,
    ) -> Result<Act, Error> {
        let (node, child) = (self.node(), self.present_id(&child).to_owned());
        let message = from_parent(derived_id(&["answer", &self.idempotency_key, &child]), parts)?;
        let query =
            LogQuery { upto: Some(0), owner: Some(self.owner.clone()), ..LogQuery::after(0) };
        let found = node.persist(|| node.reads().log(&child, query.clone())).await?;
        let unknown = || {
            let problem =
                format!("{child:?} is not a child of this task that waits for an answer.");
            Error::new(ErrorKind::UnsupportedOperation, problem)
        };
        let record = found.ok_or_else(unknown)?.record;
        let reply = node
            .persist(|| reply_to(node, &record, message.clone(), self.options_for_child()))
            .await?;
        Ok(Act::AnswerChild(child, record.state, reply.into()))
    }

    fn options_for_child(&self) -> RequestOptions {
        let (traceparent, tracestate) = (self.traceparent.clone(), self.tracestate.clone());
        RequestOptions { traceparent, tracestate, ..RequestOptions::default() }
    }
}

fn from_parent(message_id: String, parts: Vec<Part>) -> Result<Message, Error> {
    let message = Message { message_id, role: Role::User, parts, ..Message::default() };
    message.validate().map(|()| message)
}
