//! What an agent is, and how it is hosted.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use taskkeep_core::{
    lifecycle::{Conversation, Policy, Scope, Style},
    model::AgentCard,
};

use super::{Ending, Executor, Turn};

/// Any error. It fails the task, and goes to the operator's log: the client is not shown it.
pub type AgentError = Box<dyn std::error::Error + Send + Sync>;

/// Does the work of tasks, one turn at a time. An async function or closure is an agent.
///
/// When a task is canceled or times out, the future of its turn is dropped. A panic fails that
/// task alone. As anywhere in async Rust, long computations belong in `spawn_blocking`.
pub trait Agent: Send + Sync + 'static {
    /// Takes one turn.
    fn run(&self, turn: Turn) -> impl Future<Output = Result<Ending, AgentError>> + Send;
}

impl<F, Fut> Agent for F
where
    F: Fn(Turn) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Ending, AgentError>> + Send,
{
    fn run(&self, turn: Turn) -> impl Future<Output = Result<Ending, AgentError>> + Send {
        self(turn)
    }
}

/// An agent, with its name and its rules.
#[derive(Clone)]
pub struct AgentSpec {
    /// Its path on the server, and part of its tasks' scope.
    pub name: String,
    /// Its earlier names. It takes over their tasks, contexts and paths.
    pub formerly: Vec<String>,
    /// What it says of itself. The server adds the addresses, capabilities and security.
    pub card: AgentCard,
    /// When a message makes a task.
    pub style: Style,
    /// What happens after a crash, and how long a pause may last.
    pub policy: Policy,
    /// How long one attempt of a turn may take.
    pub turn_timeout: Option<Duration>,
    /// How many turns may run at once.
    pub slots: usize,
    /// How long a stopped turn goes on, after [`Turn::stopped`], before its future is dropped.
    pub stop_grace: Duration,
    /// Whether it has no card or path, so that only a parent or a schedule gives it tasks.
    pub internal: bool,
    /// When it gets a task with nobody asking.
    #[cfg(feature = "schedules")]
    pub schedules: Vec<super::Schedule>,
    /// Whether A2A 0.3 streams get tokens and notes as they come. Most 0.3 clients garble those.
    pub live_text_0_3: bool,
    pub(crate) executor: Arc<dyn Executor>,
}

impl AgentSpec {
    pub(crate) fn with_executor(name: impl Into<String>, executor: Arc<dyn Executor>) -> Self {
        Self {
            name: name.into(),
            formerly: Vec::new(),
            card: AgentCard::default(),
            style: Style::Task,
            policy: Policy::default(),
            turn_timeout: None,
            slots: 1024,
            stop_grace: Duration::ZERO,
            internal: false,
            #[cfg(feature = "schedules")]
            schedules: Vec::new(),
            live_text_0_3: false,
            executor,
        }
    }

    /// Sets the style.
    #[must_use]
    pub fn style(self, style: Style) -> Self {
        Self { style, ..self }
    }

    /// Sets what becomes of a new message in a context that has an unfinished task.
    #[must_use]
    pub fn conversation(mut self, conversation: Conversation) -> Self {
        self.policy.conversation = conversation;
        self
    }

    /// Lets a task take messages while it works. See [`Turn::receive`].
    #[must_use]
    pub fn steering(mut self) -> Self {
        self.policy.steering = true;
        self
    }

    /// Leaves the agent with no card or path.
    #[must_use]
    pub fn internal(self) -> Self {
        Self { internal: true, ..self }
    }

    /// Its name, and then its earlier ones.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = &str> {
        std::iter::once(&self.name).chain(&self.formerly).map(String::as_str)
    }

    /// Whether that is its name, or an earlier one.
    pub fn has_name(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    /// Whether what is in `scope` is this agent's and `owner`'s.
    pub(crate) fn keeps_for(&self, owner: &str, scope: &Scope) -> bool {
        scope.owner == owner && self.has_name(&scope.agent)
    }

    /// Refuses agents that cannot be served together, and settles each one's settings.
    pub(crate) fn check_all(agents: &mut [Self]) -> Result<(), String> {
        let mut taken = BTreeMap::new();
        for agent in &*agents {
            Self::check_name(&agent.name)?;
            if taken.insert(&agent.name, &agent.name).is_some() {
                return Err(format!("two agents are named {:?}; rename one", agent.name));
            }
        }
        for Self { name, formerly, .. } in &*agents {
            for former in formerly {
                if let Some(other) = taken.insert(former, name) {
                    return Err(format!(
                        "agent {name:?}: `formerly` has {former:?}, which is already a name of the agent {other:?}. Leave it out"
                    ));
                }
            }
        }
        agents.iter_mut().try_for_each(Self::reconcile)
    }

    /// Whether each context's tasks are kept in a line.
    pub(crate) fn keeps_lines(&self) -> bool {
        self.policy.conversation != Conversation::Parallel
    }

    /// Refuses settings that rule each other out, and settles those that depend on others.
    fn reconcile(&mut self) -> Result<(), String> {
        let name = &self.name;
        if self.policy.steering && !self.executor.can_be_steered() {
            return Err(format!("agent {name:?}: an `upstream` cannot take `steering`"));
        }
        match self.style {
            Style::Message if self.keeps_lines() => {
                return Err(format!(
                    r#"agent {name:?}: `conversation` orders tasks, and the style "message" makes none. Leave one of them out"#
                ));
            }
            _ if self.keeps_lines() => self.style = Style::Task,
            _ => {}
        }
        Ok(())
    }

    /// Sets the card's description.
    #[must_use]
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.card.description = description.into();
        self
    }

    /// Refuses a name that could not be a path segment of its own.
    pub fn check_name(name: &str) -> Result<(), String> {
        const RESERVED: [&str; 6] =
            ["console", "extendedAgentCard", "healthz", "metrics", "readyz", "tasks"];
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !plain || !(1..=64).contains(&name.len()) {
            return Err(format!(
                "the agent name {name:?} is used in URLs, so it must be 1 to 64 letters, digits, - or _"
            ));
        }
        if name == "mcp" {
            return Err(
                r#"the agent name "mcp" is the path of the server's MCP tools; rename the agent, as in name = "mcp-agent""#
                    .into(),
            );
        }
        if RESERVED.contains(&name) {
            return Err(format!(
                "the agent name {name:?} is one of the server's own paths; choose another"
            ));
        }
        Ok(())
    }
}
