//! Chats that queue, tasks that are steered and trees of children: their agents, clients and checks.

use std::{cell::Cell, collections::BTreeSet, sync::Arc};

use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use taskkeep_core::{
    ErrorKind,
    lifecycle::{Conversation, Reason},
    model::*,
};
use taskkeep_engine::{AgentError, AgentSpec, Caller, Ending, Turn};
use tokio::time::sleep;

use crate::{
    link::ACTOR,
    model::Row,
    world::{FAULTS_END, World, millis},
};

const CHATS: u8 = 2;
const SPEAKERS: [&str; 2] = ["ann", "bob"];
const REMARKS: u8 = 3;
const LISTENERS: u8 = 3;
const TREES: u8 = 3;

/// Places in [`agents`].
const CHAT: usize = 0;
const LISTENER: usize = 1;
const TREE: usize = 2;

thread_local! {
    /// Set by a turn that children woke, and that was given none. A run has one thread.
    static LACKED_CHILDREN: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn agents() -> Vec<AgentSpec> {
    let agents = [
        AgentSpec::new("chat", chat).conversation(Conversation::Queue),
        AgentSpec::new("listener", listen).steering(),
        AgentSpec::new("tree", branch),
    ];
    let patient = |mut spec: AgentSpec| {
        (spec.slots, spec.policy.max_attempts) = (3, 99);
        spec
    };
    agents.map(patient).into()
}

/// Remembers its message before a checkpoint and again after it, and shows all that it remembers.
async fn chat(turn: Turn) -> Result<Ending, AgentError> {
    if !turn.resumed {
        turn.memory().append("said", &turn.text())?;
        turn.save(&()).await?;
    }
    sleep(millis(300)).await;
    turn.memory().append("said", &format!("{}!", turn.text()))?;
    let said: Vec<String> = turn.memory().get("said").await?.unwrap_or_default();
    turn.write(said.join(",")).await?;
    Ok(Ending::complete())
}

/// Shows each message that it gets. It ends with time for more to come, which it does not ask for.
async fn listen(turn: Turn) -> Result<Ending, AgentError> {
    if turn.reason == Reason::Message {
        turn.write(format!("{},", turn.text())).await?;
    }
    for call in 0..2 {
        let messages = turn.receive(millis(400)).await?;
        let heard: String = messages.iter().map(|message| format!("{},", message.text())).collect();
        // A retry writes what this stored, so it must have received the same.
        turn.step(&call.to_string(), || async { Ok(turn.write(heard).await?) }).await?;
    }
    sleep(millis(500)).await;
    Ok(Ending::complete())
}

/// A task's name is its path. Of each two children, `a` joins its own, and `b` leaves them behind.
async fn branch(turn: Turn) -> Result<Ending, AgentError> {
    let name = turn.history.first().unwrap_or(&turn.message).text();
    let path = name.split_once('/').map_or("", |(_, path)| path);
    Ok(match (path, turn.reason) {
        ("" | "a" | "b", Reason::Start) => {
            for key in ["a", "b"] {
                turn.spawn(
                    "tree",
                    key,
                    format!("{name}{}{key}", ["", "/"][usize::from(path.is_empty())]),
                )
                .await?;
            }
            if path == "b" { Ending::complete() } else { Ending::join(None) }
        }
        ("aa" | "ba", Reason::Start) => Ending::ask("Go on?"),
        ("ab", Reason::Start) => Ending::wait(millis(700)),
        ("bb", Reason::Start) => Ending::wait(millis(3_600_000)),
        (_, Reason::Children) if turn.children.is_empty() => {
            LACKED_CHILDREN.set(true);
            Ending::fail("It has no children.")
        }
        (_, Reason::Children) if turn.children[0].state.is_paused() => {
            turn.answer(&turn.children[0].id, "Yes").await?;
            Ending::join(None)
        }
        _ if turn.children.iter().all(|child| child.state == TaskState::Completed) => {
            Ending::complete()
        }
        _ => Ending::fail("It was woken early."),
    })
}

#[derive(Default)]
pub(crate) struct Team {
    /// Each steering message that was accepted.
    accepted: Mutex<Vec<String>>,
    /// The trees whose client cancels them.
    canceled: Mutex<BTreeSet<String>>,
}

struct Client<'a> {
    world: &'a World,
    agent: usize,
    name: String,
    rng: Rng,
}

impl Client<'_> {
    /// Sends until the message is taken, and gives the id of its task, or until it is refused.
    async fn send(&mut self, text: &str, context: &str, task: &str) -> Option<String> {
        let message = Message {
            message_id: text.into(),
            context_id: context.into(),
            task_id: task.into(),
            role: Role::User,
            parts: vec![Part::text(text)],
            ..Message::default()
        };
        let mut request =
            SendMessageRequest { message: Some(message), ..SendMessageRequest::default() };
        request.configuration.return_immediately = true;
        loop {
            let service = self.world.service(self.agent, &mut self.rng).await;
            match service.send(&Caller::default(), request.clone()).await {
                Ok(SendMessageResponse::Task(task)) => return Some(task.id),
                Err(error) if error.kind == ErrorKind::Unavailable => {}
                Err(error) if error.kind == ErrorKind::UnsupportedOperation => return None,
                other => panic!("{other:?}"),
            }
        }
    }

    async fn run(mut self, team: &Team) {
        sleep(FAULTS_END.mul_f64(0.7 * self.rng.f64())).await;
        let name = self.name.clone();
        if self.agent == CHAT {
            for remark in 0..REMARKS {
                self.send(&format!("{name} {remark}"), &name[..name.len() - 4], "").await;
            }
            return;
        }
        let task = self.send(&name, &name, "").await.unwrap();
        for remark in 0..if self.agent == LISTENER { 6 } else { 0 } {
            sleep(millis(self.rng.u64(..1200))).await;
            let text = format!("{name} {remark}");
            if self.send(&text, "", &task).await.is_some() {
                team.accepted.lock().push(text);
            }
        }
        if self.agent == TREE && self.rng.u8(..3) == 0 {
            team.canceled.lock().insert(name);
            sleep(millis(self.rng.u64(..2000))).await;
            while let Err(error) = self
                .world
                .service(TREE, &mut self.rng)
                .await
                .cancel(&Caller::default(), &task)
                .await
                && error.kind == ErrorKind::Unavailable
            {}
        }
    }
}

impl Team {
    /// Returns once every task has ended.
    pub(crate) async fn run(self: Arc<Self>, world: Arc<World>) {
        let chats = (0..CHATS).flat_map(|n| SPEAKERS.map(|who| (CHAT, format!("chat {n} {who}"))));
        let listeners = (0..LISTENERS).map(|n| (LISTENER, format!("listener {n}")));
        let trees = (0..TREES).map(|n| (TREE, format!("tree {n}")));
        let clients: Vec<_> = (chats.chain(listeners).chain(trees))
            .map(|(agent, name)| {
                let mut rng = world.rng(&name);
                ACTOR.scope(rng.u64(..), Client { world: &world, agent, name, rng }.run(&self))
            })
            .collect();
        join_all(clients).await;
        while !world.database.lock().is_idle() {
            sleep(millis(500)).await;
        }
    }

    /// Each starts with what it breaks.
    pub(crate) fn violations(&self, rows: &[Row]) -> Vec<String> {
        let named = |start: &str| -> Vec<&Row> {
            rows.iter().filter(|row| row.name.starts_with(start)).collect()
        };
        let mut found = Vec::new();
        found.extend(LACKED_CHILDREN.take().then(|| "P12: a turn lacked its children".to_owned()));
        let mut require = |holds: bool, promise: &str, row: &Row, problem: &str| {
            found.extend(
                (!holds).then(|| format!("{promise}: {}: {problem}: {:?}", row.name, output(row))),
            );
        };
        for context in (0..CHATS).map(|n| named(&format!("chat {n}"))) {
            require(
                context.len() == SPEAKERS.len() * usize::from(REMARKS),
                "P6",
                context[0],
                "its chat has too many tasks, or too few",
            );
            // The rows are in the order that they were stored.
            let mut said = Vec::new();
            for row in context {
                said.extend([row.name.clone(), format!("{}!", row.name)]);
                let output = output(row);
                let shown: Vec<_> = output.split(',').collect();
                let is_once = shown.iter().collect::<BTreeSet<_>>().len() == shown.len();
                require(is_once, "memory", row, "a change was applied twice");
                require(
                    !is_once || shown == said,
                    "order",
                    row,
                    "it did not run after all before it",
                );
            }
        }
        for row in named("listener") {
            let accepted = self.accepted.lock();
            let own = accepted.iter().filter(|text| text.starts_with(&row.name));
            let is_read = output(row) == own.map(|text| format!("{text},")).collect::<String>();
            require(
                is_read && row.record.state == TaskState::Completed,
                "P11",
                row,
                "it did not read each message once",
            );
        }
        for row in named("tree") {
            let (state, (root, path)) =
                (row.record.state, row.name.split_once('/').unwrap_or((&row.name, "")));
            let family = named(&row.name);
            require(
                family.iter().filter(|it| it.name == row.name).count() == 1,
                "P12",
                row,
                "one spawn made two children",
            );
            require(state.is_terminal(), "P12", row, &format!("it is left {state}"));
            let may_be_canceled =
                self.canceled.lock().contains(root) || ["ba", "bb"].contains(&path);
            let is_explained =
                state == TaskState::Completed || (state == TaskState::Canceled && may_be_canceled);
            require(is_explained, "P12", row, &format!("it is {state}"));
            require(
                !path.is_empty() || state != TaskState::Completed || family.len() == 7,
                "P12",
                row,
                "a child is missing",
            );
        }
        found
    }
}

fn output(row: &Row) -> String {
    let mut fold = Fold::default();
    row.events.iter().cloned().for_each(|event| fold.apply(event));
    fold.task().artifact("output").map(Artifact::text).unwrap_or_default()
}
