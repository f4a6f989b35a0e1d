//! MCP's methods.

use std::sync::Arc;

use futures_util::FutureExt;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        self as mcp, CallToolRequestParams, CallToolResponse, CancelTaskParams, CreateTaskResult,
        DetailedTask, GetTaskParams, GetTaskResult, Implementation, InputRequiredResult,
        InputResponses, ListToolsResult, PaginatedRequestParams, ProgressNotificationParam,
        ProtocolVersion, ServerCapabilities, ServerConfig, TaskPayload, UpdateTaskParams,
    },
    service::RequestContext,
};
use serde_json::json;
use taskkeep_core::{
    Error, ErrorKind,
    model::{Message, TaskState, TaskStatus},
};
use taskkeep_engine::{Begun, Following, Service};
use tokio::time::timeout;

use super::{
    pause::{self, Pause},
    result,
    tools::{self, Arguments, Helper},
    visit::{Handle, Visit, unless},
};
use crate::wire::fault::{Fault, Kind, quoted};

type Context = RequestContext<RoleServer>;

pub(super) struct Handler(pub(super) Arc<Visit>);

/// What the host says that it can do.
#[derive(Default)]
struct Host {
    has_tasks: bool,
    shows_forms: bool,
    opens_links: bool,
}

impl Host {
    /// Before 2026-07-28 a host says this once for a session, and the server keeps none.
    fn of(context: &Context) -> Self {
        let is_current = context.protocol_version() >= Some(ProtocolVersion::V_2026_07_28);
        let Some(can) = context.client_capabilities().filter(|_| is_current) else {
            return Self::default();
        };
        let elicits = can.elicitation.as_ref();
        Self {
            has_tasks: can.supports_tasks(),
            shows_forms: elicits.is_some_and(|modes| modes.form.is_some() || modes.url.is_none()),
            opens_links: elicits.is_some_and(|modes| modes.url.is_some()),
        }
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tasks().build())
            .with_server_info(Implementation::new("taskkeep", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list(&self.0.server)))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let server = &self.0.server;
        let (agent, helper) = (server.agent(&request.name), Helper::named(server, &request.name));
        if agent.is_none() && helper.is_none() {
            let problem =
                format!("There is no tool {}. tools/list names them.", quoted(&request.name));
            return Err(ErrorData::invalid_params(problem, None));
        }
        // Boxed, here and below, since rmcp moves the future of any request several times.
        let call = self.call(agent, helper, request, &context).boxed();
        // A host that hangs up ends only the wait.
        let called = context.ct.run_until_cancelled(call);
        let called = called.await.ok_or_else(|| ErrorData::internal_error("canceled", None))?;
        Ok(called.unwrap_or_else(|fault| result::of_fault(&fault).into()))
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        context: Context,
    ) -> Result<GetTaskResult, ErrorData> {
        let handle = self.0.handle(&request.task_id)?;
        let following = self.0.follow(&handle).boxed().await?;
        let host = Host::of(&context);
        Ok(GetTaskResult::new(self.describe(&handle, following, &host).boxed().await?))
    }

    async fn update_task(&self, request: UpdateTaskParams, _: Context) -> Result<(), ErrorData> {
        let handle = self.0.handle(&request.task_id)?;
        Ok(self
            .take_input(&handle, &request.input_responses, &["decline", "cancel"])
            .boxed()
            .await?)
    }

    async fn cancel_task(&self, request: CancelTaskParams, _: Context) -> Result<(), ErrorData> {
        Ok(self.0.cancel(&self.0.handle(&request.task_id)?).boxed().await?)
    }
}

impl Handler {
    async fn call(
        &self,
        agent: Option<&Arc<Service>>,
        helper: Option<Helper>,
        request: CallToolRequestParams,
        context: &Context,
    ) -> Result<CallToolResponse, Fault> {
        let (visit, host) = (&self.0, Host::of(context));
        let mut arguments = Arguments::read(request.arguments)?;
        let responses = request.input_responses.unwrap_or_default();
        let mut hold = None;
        let (handle, following) = match (request.request_state, agent, helper) {
            // The host calls again, with what its user entered.
            (Some(task), ..) => {
                let handle = visit.handle(&task)?;
                self.take_input(&handle, &responses, &["decline"]).boxed().await?;
                (handle, None)
            }
            (None, Some(agent), _) => {
                // First, since a refusal after the send would leave the host a task with no handle.
                hold = (!host.has_tasks).then(|| visit.hold()).transpose()?;
                let following = match visit.send(agent, self.opening(&mut arguments)?).await? {
                    Begun::Reply(reply) => return Ok(result::of_reply(&reply).into()),
                    Begun::Task(following) => following,
                };
                let handle = Handle { agent: agent.clone(), id: following.id().into() };
                if host.has_tasks {
                    let seed = self.summary(&handle, &following);
                    return Ok(CallToolResponse::Task(CreateTaskResult::new(seed)));
                }
                (handle, Some(following))
            }
            (None, None, helper) => {
                let handle = visit.handle(arguments.task_id()?)?;
                match helper {
                    Some(Helper::Answer) => self.answer(&handle, &mut arguments).boxed().await?,
                    Some(Helper::Cancel) => visit.cancel(&handle).boxed().await?,
                    Some(Helper::Wait) | None => {}
                }
                (handle, None)
            }
        };
        let mut following = match following {
            Some(following) => following,
            None => visit.follow(&handle).await?,
        };
        if !following.status().state.is_settled() {
            let _hold = hold.map_or_else(|| visit.hold(), Ok)?;
            let waited = timeout(arguments.patience(), wait(&mut following, context)).await;
            // A shutdown ends the wait too, and the host then gets the task as it is.
            if let Ok(Err(_)) = waited {
                following = visit.follow(&handle).await?;
            }
        }
        let task = visit.whole(following).await?;
        // A form that was dismissed is not shown again.
        let is_for_a_form = |pause: &Pause| {
            host.shows_forms && !pause.wants_a_secret() && !responses.contains_key(&pause.key)
        };
        if let Some(pause) = Pause::of(&task).filter(is_for_a_form) {
            let asking = InputRequiredResult::new(Some(pause.as_form()), Some(handle.to_string()));
            return Ok(CallToolResponse::InputRequired(asking));
        }
        let mut result = result::of_task(visit, &handle, &task);
        if matches!(helper, Some(Helper::Cancel)) {
            result.is_error = Some(task.status.state != TaskState::Canceled);
        }
        Ok(result.into())
    }

    fn opening(&self, arguments: &mut Arguments) -> Result<Message, Error> {
        if arguments.message_id.is_some() && !self.0.server.engine.settings().dedup {
            return Err(Error::invalid("message_id", "would not make a retry safe: dedup is off"));
        }
        Ok(Message {
            message_id: arguments.message_id.take().unwrap_or_default(),
            context_id: arguments.context_id.take().unwrap_or_default(),
            parts: arguments.parts()?,
            ..Message::default()
        })
    }

    async fn answer(&self, handle: &Handle, arguments: &mut Arguments) -> Result<(), Fault> {
        let (parts, task) = (arguments.parts()?, self.0.get(handle).await?);
        let message = match (Pause::of(&task), &arguments.question_id) {
            (Some(pause), _) if pause.wants_a_secret() => {
                let need = result::where_to_give_a_secret(&self.0, handle, &pause);
                let problem = format!("{need}\nIt never goes through a tool, so nothing was sent.");
                return Err(Fault::engine(ErrorKind::UnsupportedOperation, problem));
            }
            (Some(pause), None) => pause.answer(parts),
            (_, question_id) => pause::answer(&handle.id, question_id.as_ref(), parts),
        };
        self.0.send(&handle.agent, message).await.map(drop)
    }

    /// Acts on the response to the task's pause, and ignores any other. `endings` are the actions
    /// that cancel the task.
    async fn take_input(
        &self,
        handle: &Handle,
        responses: &InputResponses,
        endings: &[&str],
    ) -> Result<(), Fault> {
        let task = self.0.get(handle).await?;
        let Some(pause) = Pause::of(&task) else { return Ok(()) };
        let Some(response) = responses.get(&pause.key) else { return Ok(()) };
        match response["action"].as_str() {
            Some(action) if endings.contains(&action) => self.0.cancel(handle).await,
            Some("accept") if !pause.wants_a_secret() => {
                let answer = pause.answer(pause.read_form(&response["content"])?);
                // Someone else may have answered first.
                let sent = self.0.send(&handle.agent, answer).await;
                unless(ErrorKind::UnsupportedOperation, sent).map(drop)
            }
            Some("accept" | "cancel") => Ok(()),
            _ => Err(Error::invalid("action", "must be accept, decline or cancel").into()),
        }
    }

    /// The task as `working`.
    fn summary(&self, handle: &Handle, task: &Following) -> mcp::Task {
        let updated = task.status().timestamp.unwrap_or_default();
        let (created, status) = (task.created(), mcp::TaskStatus::Working);
        let mut summary =
            mcp::Task::new(handle.to_string(), status, created.to_string(), updated.to_string());
        summary.status_message = note(task.status());
        // A task that has been quiet for long is polled less often.
        let quiet = self.0.server.now().since(updated).as_millis() as u64;
        summary.with_poll_interval_ms((quiet / 10).clamp(200, 5000))
    }

    async fn describe(
        &self,
        handle: &Handle,
        following: Following,
        host: &Host,
    ) -> Result<DetailedTask, Fault> {
        let (visit, mut summary) = (&self.0, self.summary(handle, &following));
        let task = &visit.whole(following).await?;
        let payload = match (Pause::of(task), task.status.state) {
            (Some(pause), _) if !pause.wants_a_secret() => {
                TaskPayload::InputRequired { input_requests: pause.as_form() }
            }
            (Some(pause), _) => {
                summary.status_message =
                    Some(result::where_to_give_a_secret(visit, handle, &pause));
                let input_requests = pause.as_link(&result::console_page(visit, handle));
                match host.opens_links {
                    true => TaskPayload::InputRequired { input_requests },
                    false => TaskPayload::Working,
                }
            }
            (None, TaskState::Canceled) => TaskPayload::Cancelled,
            // MCP's `failed` is for errors of the protocol. A tool's own is a result.
            (None, state) if state.is_terminal() => {
                let result = json!(result::of_task(visit, handle, task));
                TaskPayload::Completed {
                    result: serde_json::from_value(result).unwrap_or_default(),
                }
            }
            (None, _) => TaskPayload::Working,
        };
        Ok(DetailedTask::new(summary, payload))
    }
}

/// Follows a task until it ends or pauses, and tells the host of each status before that.
async fn wait(task: &mut Following, context: &Context) -> Result<(), Error> {
    let (token, mut count) = (context.meta.get_progress_token(), 0.0);
    while !task.status().state.is_settled() {
        if let Some(token) = &token {
            count += 1.0;
            let mut progress = ProgressNotificationParam::new(token.clone(), count);
            progress.message = Some(note(task.status()).unwrap_or(task.status().state.to_string()));
            let _ = context.peer.notify_progress(progress).await;
        }
        task.advance().await?;
    }
    Ok(())
}

fn note(status: &TaskStatus) -> Option<String> {
    status.message.as_ref().map(Message::text).filter(|text| !text.is_empty())
}

impl From<Fault> for ErrorData {
    fn from(fault: Fault) -> Self {
        match fault.kind {
            Kind::Engine(
                ErrorKind::Internal | ErrorKind::Unavailable | ErrorKind::ResourceExhausted,
            ) => Self::internal_error(fault.message, None),
            _ => Self::invalid_params(fault.message, None),
        }
    }
}
