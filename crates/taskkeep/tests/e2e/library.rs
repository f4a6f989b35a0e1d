use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use taskkeep::{
    AgentSpec, Ending, Server, StopReason, TaskState, Turn,
    client::{Client, Outcome},
    testing::Harness,
};
use tokio::sync::mpsc;

#[tokio::test]
async fn a_step_runs_once_and_its_output_stands_once_through_two_retries() {
    let calls = Arc::new(AtomicU32::new(0));
    let counted = calls.clone();
    let agent = move |turn: Turn| {
        let calls = counted.clone();
        async move {
            turn.save(&"begun").await?;
            if turn.attempt == 2 {
                return Ok(Ending::retry("Before the step."));
            }
            let paid = turn.step("pay", || async {
                turn.write("paid ").await?;
                Ok(calls.fetch_add(1, SeqCst) + 41)
            });
            turn.write((paid.await? + 1).to_string()).await?;
            Ok(if turn.attempt == 1 {
                Ending::retry("After the step.")
            } else {
                Ending::complete()
            })
        }
    };
    let task = Harness::start(AgentSpec::new("a", agent)).await.unwrap().send("go").await.unwrap();
    assert_eq!(
        (task.status.state, task.artifacts[0].text()),
        (TaskState::Completed, "paid 42".into())
    );
    assert_eq!(calls.load(SeqCst), 1);
}

#[tokio::test]
async fn an_error_or_a_panic_fails_its_task_alone_and_tells_the_client_nothing_of_it() {
    let agent = async |turn: Turn| match turn.text().as_str() {
        "panic" => panic!("hunter2"),
        "error" => Err("hunter2".into()),
        _ => Ok(Ending::complete()),
    };
    let agent = Harness::start(AgentSpec::new("a", agent)).await.unwrap();
    for fault in ["panic", "error"] {
        let task = agent.send(fault).await.unwrap();
        assert_eq!(task.status.state, TaskState::Failed);
        assert!(!format!("{task:?}").contains("hunter2"));
    }
    assert_eq!(agent.send("fine").await.unwrap().status.state, TaskState::Completed);
}

#[tokio::test]
async fn an_act_too_large_to_store_fails_its_task() {
    let agent = async |_: Turn| Ok(Ending::ask("x".repeat(128 << 20)));
    let task = Harness::start(AgentSpec::new("a", agent)).await.unwrap().send("go").await.unwrap();
    assert!(task.status.message.unwrap().text().contains("limit of 128 MiB"));
}

/// Reports why its turn was dropped.
struct Guard(Turn, mpsc::UnboundedSender<Option<StopReason>>);

impl Drop for Guard {
    fn drop(&mut self) {
        self.1.send(self.0.stop_reason()).unwrap();
    }
}

#[tokio::test]
async fn the_server_mounts_in_another_router_and_a_cancel_drops_the_turn() {
    let (report, mut dropped) = mpsc::unbounded_channel();
    let agent = move |turn: Turn| {
        let guard = Guard(turn, report.clone());
        async move {
            guard.0.write("so far").await?;
            std::future::pending().await
        }
    };
    let folder = tempfile::tempdir().unwrap();
    let server =
        Server::new(folder.path().join("t.db").to_str().unwrap()).agent(AgentSpec::new("a", agent));
    let running = server.start().await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/agents", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, axum::Router::new().nest("/agents", running.router())).into_future(),
    );

    let client = Client::connect(&url).await.unwrap();
    let mut run = client.send("go");
    while run.task().is_none_or(|task| task.artifacts.is_empty()) {
        run.next().await.unwrap().unwrap();
    }
    client.cancel_task(&run.task().unwrap().id).await.unwrap();
    let Outcome::Finished(end) = run.await.unwrap() else { panic!("the task did not end") };
    assert_eq!((end.state(), end.text()), (TaskState::Canceled, "so far".into()));
    assert_eq!(dropped.recv().await, Some(Some(StopReason::Canceled)));
    running.shutdown().await;
}
