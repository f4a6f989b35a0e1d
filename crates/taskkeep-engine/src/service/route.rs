//! Messages whose fate depends on what the store holds: an answer with data, which must fit its
//! question, and a message in a context that has a line. Each reads, decides, and commits only if
//! what it read still holds.

use std::sync::Arc;

use taskkeep_core::{
    Error,
    lifecycle::{Command, Record},
    model::TaskPushNotificationConfig,
};
use taskkeep_store::{ContextId, RequestKey, Webhook};

use super::{Caller, Service};
use crate::{
    node::derived_key,
    read::reply_to,
    run::{self, Admitted, Intake, Opening, Order},
};

/// What goes into the commit of a message.
type Enclosed = (Option<RequestKey>, Option<Webhook>);

impl Service {
    /// The message of `opening` names its task.
    pub(super) async fn admit_data(
        self: Arc<Self>,
        caller: Caller,
        opening: Opening,
        intake: Intake,
    ) {
        let (Opening { message, options, .. }, enclosed) =
            (&opening, (intake.request, intake.webhook.clone()));
        let answered = async {
            loop {
                let answer = Command::Answer(message.clone(), options.clone());
                let mut admitted =
                    self.amend(&opening, &message.task_id, answer, enclosed.clone()).await?;
                if matches!(admitted, Admitted::Unchanged) {
                    let record = self.record(&caller, &message.task_id).await?;
                    admitted = self.reply(&opening, &record, enclosed.clone()).await?;
                }
                if !matches!(admitted, Admitted::Unchanged) {
                    return Ok(admitted);
                }
            }
        };
        let admitted = answered.await;
        let _ = intake.respond.send(admitted);
    }

    /// `config` is that of the intake's webhook, which is sealed for the task that the message may make.
    pub(super) async fn admit_in_line(
        self: Arc<Self>,
        caller: Caller,
        opening: Opening,
        config: Option<TaskPushNotificationConfig>,
        intake: Intake,
    ) {
        let (node, conversation) = (self.node(), self.spec().policy.conversation);
        let context =
            ContextId { scope: opening.scope.clone(), id: opening.message.context_id.clone() };
        let read_line = async || {
            let line = node.store.line(&context, conversation.tasks_to_read());
            line.await.map_err(|error| node.report(error))
        };
        let routed = async {
            let mut line = read_line().await?;
            // Only on this first look, so that a message is no answer to a question that came after it.
            if let Some(asking) = line.asking() {
                let webhook = self.webhook_for_answer(&caller, &asking.id, config).await?;
                match self.reply(&opening, asking, (intake.request, webhook)).await? {
                    Admitted::Unchanged => {}
                    admitted => return Ok(admitted),
                }
            }
            // The store would let only one of them have the ticket, and the rest would all try again.
            let _flight = self
                .undecided
                .enter(derived_key(&["line", &context.scope.owner, &context.id]))
                .await;
            loop {
                let place = match line.place(conversation) {
                    Ok(place) => Some(place),
                    Err(full) => return self.known(intake.request).await?.ok_or(full),
                };
                let opening = Opening { place, ..opening.clone() };
                let create = |intake| run::new_task(self.host.clone(), opening, intake);
                match Intake::carry(node, intake.request, intake.webhook.clone(), create).await? {
                    Admitted::Unchanged => line = read_line().await?,
                    admitted => return Ok(admitted),
                }
            }
        };
        let admitted = routed.await;
        let _ = intake.respond.send(admitted);
    }

    /// Answers the question that `asking` was paused on. If that is over, nothing changes.
    async fn reply(
        &self,
        opening: &Opening,
        asking: &Record,
        enclosed: Enclosed,
    ) -> Result<Admitted, Error> {
        let reply = reply_to(self.node(), asking, opening.message.clone(), opening.options.clone());
        let reply = reply.await.map_err(|error| self.node().report(error))?;
        self.amend(opening, &asking.id, Command::Reply(reply.into()), enclosed).await
    }

    async fn amend(
        &self,
        opening: &Opening,
        task: &str,
        command: Command,
        (request, webhook): Enclosed,
    ) -> Result<Admitted, Error> {
        let command = command.by(opening.options.operator.as_deref());
        let order = Order { scope: opening.scope.clone(), task_id: task.into(), command };
        Intake::carry(self.node(), request, webhook, |intake| {
            run::amend(self.host.clone(), order, intake)
        })
        .await
    }

    async fn known(&self, request: Option<RequestKey>) -> Result<Option<Admitted>, Error> {
        let (node, Some(request)) = (self.node(), request) else { return Ok(None) };
        let handled = node.store.handled(request).await.map_err(|error| node.report(error))?;
        Ok(handled.map(Admitted::Known))
    }
}
