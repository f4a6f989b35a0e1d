//! One request's way to the operations.

use std::{fmt, sync::Arc};

use axum::http::request::Parts;
use taskkeep_core::{
    Count, Error, ErrorKind,
    model::{Message, Role, SendMessageRequest, Task, TaskIdRequest},
};
use taskkeep_engine::{Begun, Following, Service, Tab};

use crate::{
    access::{Hold, Identity},
    card::Address,
    operation::{Call, Operation},
    server::Server,
    wire::{
        fault::{Fault, Kind},
        version::Version,
    },
};

/// A request that has been let in.
pub(super) struct Visit {
    pub(super) server: Arc<Server>,
    pub(super) request: Parts,
    pub(super) identity: Identity,
    pub(super) tab: Tab,
}

/// A task and its agent. It is written `AGENT:ID`, since MCP names a task by one string.
#[derive(Clone)]
pub(super) struct Handle {
    pub(super) agent: Arc<Service>,
    pub(super) id: String,
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.agent.spec().name, self.id)
    }
}

impl Visit {
    pub(super) fn handle(&self, text: &str) -> Result<Handle, Fault> {
        let (name, id) = text.split_once(':').ok_or_else(Error::task_not_found)?;
        let agent = self.server.agent(name).ok_or_else(Error::task_not_found)?;
        Ok(Handle { agent: agent.clone(), id: id.into() })
    }

    pub(super) fn root(&self) -> String {
        Address::of(&self.server, &self.request).root
    }

    /// Returns once the message is stored, or has had a plain reply.
    pub(super) async fn send(
        &self,
        agent: &Arc<Service>,
        mut message: Message,
    ) -> Result<Begun, Fault> {
        message.role = Role::User;
        if message.message_id.is_empty() {
            message.message_id = uuid::Uuid::now_v7().to_string();
        }
        let request = SendMessageRequest { message: Some(message), ..Default::default() };
        let call = self.call(agent);
        let (caller, observed) = call.observe("SendMessage", agent, Version::V1_0);
        let begun = agent.begin(&caller, request).await.map_err(Fault::from);
        observed.end(&begun);
        Ok(match begun? {
            Begun::Reply(reply) => Begun::Reply(call.contents().resolve(reply).await?),
            task @ Begun::Task(_) => task,
        })
    }

    pub(super) async fn follow(&self, Handle { agent, id }: &Handle) -> Result<Following, Fault> {
        let (caller, observed) = self.call(agent).observe("GetTask", agent, Version::V1_0);
        let following = agent.follow(&caller, id).await.map_err(Fault::from);
        observed.end(&following);
        following
    }

    pub(super) async fn get(&self, handle: &Handle) -> Result<Task, Fault> {
        self.whole(self.follow(handle).await?).await
    }

    /// The task, with its content. One that is still running has no output to show.
    pub(super) async fn whole(&self, following: Following) -> Result<Task, Fault> {
        let mut task = following.into_task(Some(Count(0))).await?;
        if !task.status.state.is_settled() {
            task.artifacts.clear();
        }
        Ok(self.server.engine.contents(self.tab.clone()).resolve(task).await?)
    }

    /// A wait counts as one of its owner's streams.
    pub(super) fn hold(&self) -> Result<Hold, Fault> {
        self.server.quotas.hold_stream(&self.identity.owner)
    }

    /// Does nothing to a task that has ended.
    pub(super) async fn cancel(&self, handle: &Handle) -> Result<(), Fault> {
        let named = TaskIdRequest { id: handle.id.clone(), ..Default::default() };
        let (call, cancel) = (self.call(&handle.agent), Operation::Cancel(named));
        unless(ErrorKind::TaskNotCancelable, call.perform(cancel, Version::V1_0).await).map(drop)
    }

    fn call<'a>(&'a self, agent: &'a Arc<Service>) -> Call<'a> {
        Call::again(&self.server, &self.request, agent, self.identity.clone(), self.tab.clone())
    }
}

/// Gives `None` for a refusal of the `expected` kind.
pub(super) fn unless<T>(expected: ErrorKind, result: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match result {
        Err(fault) if fault.kind == Kind::Engine(expected) => Ok(None),
        result => result.map(Some),
    }
}
