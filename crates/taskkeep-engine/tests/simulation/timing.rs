//! Exact timings: nodes with no faults, whose store takes a fixed time on the fake clock.

use std::{
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use parking_lot::Mutex;
use taskkeep_core::{
    Timestamp,
    lifecycle::Reason,
    model::{Artifact, Message, Part, Role, SendMessageRequest, SendMessageResponse, Task},
};
use taskkeep_engine::{
    AgentSpec, Caller, Ending, Engine, Keys, Settings, Turn,
    executor::{self, Executor, Seat},
};
use taskkeep_store::Wake;
use tokio::{
    sync::broadcast,
    time::{Instant, sleep},
};

use crate::model::{Connection, Database, Model, Reply};

const A_CALL: Duration = Duration::from_millis(10);
const AN_HOUR: Duration = Duration::from_secs(3600);

struct Steady(Mutex<Database>, broadcast::Sender<Wake>);

impl Connection for Steady {
    fn database(&self) -> &Mutex<Database> {
        &self.0
    }

    fn wakes(&self) -> broadcast::Receiver<Wake> {
        self.1.subscribe()
    }

    fn call<T: Send + 'static>(
        &self,
        _: impl Hash,
        operation: impl FnOnce(&mut Database) -> T + Send + 'static,
    ) -> Reply<T> {
        let result = operation(&mut self.0.lock());
        sleep(A_CALL).map(|()| Ok(result)).boxed()
    }
}

async fn start(agent: AgentSpec) -> (Engine, Arc<Steady>) {
    let database = Database::new(None, 1 << 20, None);
    let store = Arc::new(Steady(database.into(), broadcast::Sender::new(1)));
    (node(&store, agent).await, store)
}

/// It hears nothing from the store's other nodes.
async fn node(store: &Arc<Steady>, agent: AgentSpec) -> Engine {
    let (mut settings, began) = (Settings::default(), Instant::now());
    settings.clock = Arc::new(move || Timestamp::from_micros(1 << 50).after(began.elapsed()));
    let keys = Keys::derive(&[7; 32]).unwrap();
    Engine::start(Arc::new(Model(store.clone())), keys, settings, vec![agent]).await.unwrap()
}

fn message(text: &str) -> Message {
    let (message_id, parts) = (text.into(), vec![Part::text(text)]);
    Message { message_id, role: Role::User, parts, ..Message::default() }
}

async fn send(engine: &Engine, text: &str, blocks: bool) -> Task {
    let mut request = SendMessageRequest { message: Some(message(text)), ..Default::default() };
    request.configuration.return_immediately = !blocks;
    match engine.services()[0].send(&Caller::default(), request).await.unwrap() {
        SendMessageResponse::Task(task) => task,
        SendMessageResponse::Message(reply) => panic!("{reply:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_finished_artifact_shares_a_commit_with_a_prompt_ending_and_waits_for_no_other() {
    let agent = async |turn: Turn| {
        turn.artifact(Artifact::new("answer", Part::text("42"))).await?;
        match turn.text().as_str() {
            "prompt" => tokio::task::yield_now().await,
            _ => sleep(AN_HOUR).await,
        }
        Ok(Ending::complete())
    };
    let (engine, store) = start(AgentSpec::new("a", agent)).await;
    let prompt = send(&engine, "prompt", true).await;
    assert_eq!(store.0.lock().row(&prompt.id).unwrap().fence.writes, 1);

    let slow = send(&engine, "slow", false).await;
    sleep(A_CALL).await;
    assert_eq!(store.0.lock().row(&slow.id).unwrap().record.seq, 3);
}

#[tokio::test(start_paused = true)]
async fn the_store_is_hurried_for_a_step_or_an_ending_behind_a_token_and_not_for_more_tokens() {
    let agent = async |turn: Turn| {
        for _ in 0..5 {
            turn.write("token").await?;
            sleep(A_CALL / 3).await;
        }
        match turn.text().as_str() {
            "step" => turn.step("step", async || Ok(())).await?,
            "tokens" => sleep(AN_HOUR).await,
            _ => {}
        }
        Ok(Ending::complete())
    };
    let (engine, store) = start(AgentSpec::new("a", agent)).await;
    for (text, hurries) in [("tokens", 0), ("step", 1), ("ending", 1)] {
        send(&engine, text, true).await;
        assert_eq!(std::mem::take(&mut store.0.lock().hurries), hurries, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn timers_that_fall_due_together_take_turns_with_new_tasks() {
    const EACH: usize = 20;
    let (order, wake_at) = (Arc::new(Mutex::new(String::new())), Instant::now() + AN_HOUR);
    let noted = order.clone();
    let mut spec = AgentSpec::new("a", move |turn: Turn| {
        let order = noted.clone();
        async move {
            if turn.text().starts_with("timer") && turn.reason == Reason::Start {
                return Ok(Ending::wait(wake_at - Instant::now()));
            }
            order.lock().push_str(&turn.text()[..1]);
            sleep(Duration::from_secs(1)).await;
            Ok(Ending::complete())
        }
    });
    spec.slots = 1;
    let (engine, _) = start(spec).await;
    for number in 0..EACH {
        send(&engine, &format!("timer {number}"), false).await;
    }
    tokio::time::sleep_until(wake_at + Duration::from_millis(500)).await;
    let texts: Vec<_> = (0..EACH).map(|number| format!("new {number}")).collect();
    join_all(texts.iter().map(|text| send(&engine, text, true))).await;

    let order = order.lock();
    assert_eq!(order.matches('n').count(), EACH);
    let while_both_wait = &order[..order.rfind('t').unwrap()];
    assert!(order.starts_with('t') && !order.contains("tttt"), "{order}");
    assert!(while_both_wait.len() > EACH && !while_both_wait.contains("nn"), "{order}");
}

#[tokio::test(start_paused = true)]
async fn no_turn_starts_without_the_checkpoint_that_a_cancel_on_another_node_erases() {
    let checkpoints = Arc::new(Mutex::new(Vec::new()));
    let noted = checkpoints.clone();
    let spec = AgentSpec::new("a", move |turn: Turn| {
        let checkpoints = noted.clone();
        async move {
            if turn.reason == Reason::Start {
                turn.save(&"paid").await?;
                return Ok(Ending::ask("Go on?"));
            }
            checkpoints.lock().push(turn.restore::<String>()?);
            std::future::pending().await
        }
    });
    let (engine, store) = start(spec.clone()).await;
    let (other, caller) = (node(&store, spec).await, Caller::default());
    const CANCELS: u32 = 10;
    for number in 1..=CANCELS {
        let task_id = send(&engine, &number.to_string(), true).await.id;
        let answer = Message { task_id: task_id.clone(), ..message("yes") };
        let mut request = SendMessageRequest { message: Some(answer), ..Default::default() };
        request.configuration.return_immediately = true;
        let cancel = async {
            sleep(number * A_CALL / 3).await;
            other.services()[0].cancel(&caller, &task_id).await
        };
        tokio::try_join!(engine.services()[0].send(&caller, request), cancel).unwrap();
        sleep(10 * A_CALL).await;
    }

    let checkpoints = checkpoints.lock();
    assert!(checkpoints.iter().all(|it| it.as_deref() == Some("paid")), "{checkpoints:?}");
    // Some cancels came before the turn had read its task, and some after.
    assert!((1..CANCELS as usize).contains(&checkpoints.len()));
}

/// It is up until it is closed.
struct Closable(AtomicBool);

impl Executor for Closable {
    fn try_reserve(self: Arc<Self>) -> Option<Seat> {
        Some(Box::new(|_| std::future::pending().boxed()))
    }

    fn needs_content_in_memory(&self) -> bool {
        false
    }

    fn is_up(&self) -> bool {
        self.0.load(Relaxed)
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        async { self.0.store(false, Relaxed) }.boxed()
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_outlasts_a_reload_is_told_of_the_agents_that_serve_now() {
    let [old, new] = [(); 2].map(|()| Arc::new(Closable(true.into())));
    let (engine, _) = start(executor::agent("a", old.clone())).await;
    let reload = |name, closable| {
        let agents = vec![executor::agent(name, closable)];
        let next = engine.successor(Settings::default(), agents).unwrap();
        next.take_over();
        sleep(A_CALL).map(|()| next)
    };
    let is_ready = || engine.services()[0].is_ready();

    let _replaced = reload("a", new.clone()).await;
    assert!(!old.is_up() && is_ready());
    new.close().await;
    assert!(!is_ready());
    let removed = reload("b", Arc::new(Closable(true.into()))).await;
    assert!(is_ready());
    removed.shutdown(Duration::ZERO).await;
    assert!(!is_ready());
}
