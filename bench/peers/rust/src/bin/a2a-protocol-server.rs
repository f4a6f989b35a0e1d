//! The benchmark's agent on a2a-protocol-server: `a2a-protocol-server QUEUE_CAPACITY [SQLITE_FILE]`.

use std::sync::Arc;

use a2a_protocol_server::store::SqliteTaskStore;
use a2a_protocol_server::{
    EventEmitter, JsonRpcDispatcher, RequestHandlerBuilder, Server, agent_executor,
};
use a2a_protocol_types::{Part, TaskState};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Agent;

agent_executor!(Agent, |context, queue| async {
    let emit = EventEmitter::new(context, queue);
    let text = context.message.text().unwrap_or_default();
    match text
        .strip_prefix("chunks ")
        .and_then(|count| count.parse::<u32>().ok())
    {
        Some(count) => {
            for chunk in 0..count {
                let parts = vec![Part::text(format!("{chunk:020}"))];
                emit.artifact("echo", parts, (chunk > 0).then_some(true), None)
                    .await?;
            }
        }
        None => {
            emit.artifact("echo", vec![Part::text(text)], None, None)
                .await?
        }
    }
    emit.status(TaskState::Completed).await
});

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let capacity = args
        .next()
        .ok_or("usage: a2a-protocol-server QUEUE_CAPACITY [SQLITE_FILE]")?;
    let mut handler = RequestHandlerBuilder::new(Agent)
        .without_agent_card()
        .with_event_queue_capacity(capacity.parse()?);
    if let Some(file) = args.next() {
        handler = handler.with_task_store(SqliteTaskStore::new(&format!("sqlite:{file}")).await?);
    }
    let dispatcher = JsonRpcDispatcher::new(Arc::new(handler.build()?));
    let server = Server::bind("127.0.0.1:0").await?;
    eprintln!("listening on http://{}", server.local_addr()?);
    server
        .serve_with_shutdown(dispatcher, std::future::pending())
        .await;
    Ok(())
}
