//! Unit tests for an agent, with no server and no port.
//!
//! ```
//! use taskkeep::{AgentError, AgentSpec, Ending, Reason, TaskState, Turn, testing::Harness};
//!
//! async fn greeter(turn: Turn) -> Result<Ending, AgentError> {
//!     if turn.reason == Reason::Start {
//!         return Ok(Ending::ask("What is your name?"));
//!     }
//!     turn.write(format!("Hello, {}.", turn.text())).await?;
//!     Ok(Ending::complete())
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), AgentError> {
//! let agent = Harness::start(AgentSpec::new("greeter", greeter)).await?;
//! let task = agent.send("Hi").await?;
//! assert_eq!(task.status.state, TaskState::InputRequired);
//! let task = agent.answer(&task, "world").await?;
//! assert_eq!(task.artifacts[0].text(), "Hello, world.");
//! # Ok(())
//! # }
//! ```

use std::sync::Arc;

use taskkeep_engine::{Caller, Engine, Keys};
use taskkeep_store::SqliteStore;
use tempfile::TempDir;

use crate::{
    AgentError, AgentSpec, IntoParts, Message, Settings, Task,
    model::{Role, SendMessageRequest, SendMessageResponse},
};

/// One agent on the real engine, over a store that is thrown away.
pub struct Harness {
    engine: Engine,
    _folder: TempDir,
}

impl Harness {
    /// Starts the agent.
    pub async fn start(agent: AgentSpec) -> Result<Self, AgentError> {
        let folder = tempfile::tempdir()?;
        let store = Arc::new(SqliteStore::open(&folder.path().join("test.db"))?);
        let settings = Settings { dedup: false, ..Settings::default() };
        let engine = Engine::start(
            store,
            Keys::derive(&[0; Keys::MIN_SECRET_BYTES])?,
            settings,
            vec![agent],
        )
        .await?;
        Ok(Self { engine, _folder: folder })
    }

    /// Makes a task, and waits until it ends or pauses.
    pub async fn send(&self, request: impl IntoParts) -> Result<Task, AgentError> {
        self.answer(&Task::default(), request).await
    }

    /// Answers a paused task, and waits until it ends or pauses again.
    pub async fn answer(&self, task: &Task, answer: impl IntoParts) -> Result<Task, AgentError> {
        let message =
            Message { task_id: task.id.clone(), parts: answer.into_parts(), ..Message::default() };
        match self.message(message).await? {
            SendMessageResponse::Task(task) => Ok(task),
            SendMessageResponse::Message(reply) => {
                Err(format!("no task was made; the agent replied {:?}", reply.text()).into())
            }
        }
    }

    /// Sends any message, such as one with a context or references, and waits for what comes of it.
    pub async fn message(&self, mut message: Message) -> Result<SendMessageResponse, AgentError> {
        message.role = Role::User;
        if message.message_id.is_empty() {
            message.message_id = uuid::Uuid::now_v7().to_string();
        }
        let request =
            SendMessageRequest { message: Some(message), ..SendMessageRequest::default() };
        Ok(self.engine.services()[0].send(&Caller::default(), request).await?)
    }
}
