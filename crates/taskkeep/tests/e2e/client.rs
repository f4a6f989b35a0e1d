use taskkeep::{
    AgentError, AgentSpec, Ending, ErrorKind, Reason, Server, TaskState, Turn,
    client::{Binding, Client, Finished, Outcome, Paused},
};

async fn greeter(turn: Turn) -> Result<Ending, AgentError> {
    if let Some(id) = turn.message.reference_task_ids.first() {
        let earlier = turn.read_task(id).await?.ok_or("no such task")?;
        turn.write(earlier.artifacts[0].text().to_uppercase()).await?;
    } else if turn.reason == Reason::Start {
        return Ok(Ending::ask("Who?"));
    } else {
        turn.write("hello ").await?;
        turn.write(turn.text()).await?;
    }
    Ok(Ending::complete())
}

async fn on_each_binding(check: impl AsyncFn(Client)) {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::new(folder.path().join("t.db").to_str().unwrap());
    let running = server.agent(AgentSpec::new("a", greeter)).start().await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, running.router()).into_future());
    for binding in [Binding::JsonRpc, Binding::Rest] {
        let client = Client::builder(&address).prefer(binding).connect().await.unwrap();
        assert_eq!(client.binding(), binding);
        check(client).await;
    }
}

fn paused(outcome: Outcome) -> Paused {
    match outcome {
        Outcome::Paused(pause) => pause,
        other => panic!("not a pause: {other:?}"),
    }
}

fn finished(outcome: Outcome) -> Finished {
    match outcome {
        Outcome::Finished(end) => end,
        other => panic!("not an ending: {other:?}"),
    }
}

#[tokio::test]
async fn a_pause_is_answered_once_and_an_ending_is_followed_up() {
    on_each_binding(async |client| {
        let pause = paused(client.send("greet").await.unwrap());
        assert_eq!(pause.question().unwrap().text(), "Who?");
        let same_pause = paused(client.watch(&pause.task().id).await.unwrap());

        let first = finished(pause.answer("Ann").await.unwrap());
        assert_eq!((first.state(), first.text()), (TaskState::Completed, "hello Ann".into()));
        let late = same_pause.answer("Bob").await.unwrap_err();
        assert_eq!(late.kind(), Some(ErrorKind::UnsupportedOperation));

        let second = finished(first.follow_up("louder").await.unwrap());
        assert_eq!(second.text(), "HELLO ANN");
        assert_eq!(second.task().context_id, first.task().context_id);
        assert_ne!(second.task().id, first.task().id);
    })
    .await;
}

#[tokio::test]
async fn a_kept_request_leads_back_to_its_task() {
    on_each_binding(async |client| {
        let run = client.send("greet");
        let request = run.request().unwrap().clone();
        let sent = paused(run.await.unwrap());
        let recovered = paused(client.recover(request).await.unwrap());
        assert_eq!(recovered.task().id, sent.task().id);
    })
    .await;
}
