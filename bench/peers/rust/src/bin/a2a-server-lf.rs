//! The benchmark's agent on a2a-server-lf, in memory.

use std::sync::Arc;

use a2a::{
    A2AError, AgentCapabilities, Artifact, Part, StreamResponse, TaskArtifactUpdateEvent,
    TaskState, TaskStatus, TaskStatusUpdateEvent,
};
use a2a_server::{AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore};
use axum::serve::ListenerExt;
use futures_util::stream::{self, BoxStream, StreamExt};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Event = Result<StreamResponse, A2AError>;

fn artifact(context: &ExecutorContext, text: String, append: bool) -> Event {
    Ok(StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
        task_id: context.task_id.clone(),
        context_id: context.context_id.clone(),
        artifact: Artifact {
            artifact_id: "echo".into(),
            name: None,
            description: None,
            parts: vec![Part::text(text)],
            metadata: None,
            extensions: None,
        },
        append: append.then_some(true),
        last_chunk: None,
        metadata: None,
    }))
}

fn status(context: &ExecutorContext, state: TaskState) -> Event {
    Ok(StreamResponse::StatusUpdate(TaskStatusUpdateEvent {
        task_id: context.task_id.clone(),
        context_id: context.context_id.clone(),
        status: TaskStatus {
            state,
            message: None,
            timestamp: None,
        },
        metadata: None,
    }))
}

struct Agent;

impl AgentExecutor for Agent {
    fn execute(&self, context: ExecutorContext) -> BoxStream<'static, Event> {
        let text = context
            .message
            .as_ref()
            .and_then(|message| message.text())
            .unwrap_or_default();
        let completed = status(&context, TaskState::Completed);
        let Some(count) = text
            .strip_prefix("chunks ")
            .and_then(|count| count.parse::<u32>().ok())
        else {
            return stream::iter([artifact(&context, text.into(), false), completed]).boxed();
        };
        stream::iter(0..count)
            .map(move |chunk| artifact(&context, format!("{chunk:020}"), chunk > 0))
            // A stream that falls 32 events behind is cut, and no setting changes that.
            .then(|event| async {
                tokio::task::yield_now().await;
                event
            })
            .chain(stream::iter([completed]))
            .boxed()
    }

    fn cancel(&self, context: ExecutorContext) -> BoxStream<'static, Event> {
        stream::iter([status(&context, TaskState::Canceled)]).boxed()
    }
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let handler = DefaultRequestHandler::new(Agent, InMemoryTaskStore::new()).with_capabilities(
        AgentCapabilities {
            streaming: Some(true),
            ..Default::default()
        },
    );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    axum::serve(
        listener,
        a2a_server::jsonrpc::jsonrpc_router(Arc::new(handler)),
    )
    .await
}
