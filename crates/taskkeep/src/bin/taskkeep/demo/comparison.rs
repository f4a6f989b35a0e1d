//! The story of the vendor comparison: messages, a pause, a follow-up, and the other endings.

use anyhow::{Result, bail};
use taskkeep::{
    ErrorKind, Part, TaskState,
    client::{Draft, Outcome},
    model::{ListTasksRequest, SendMessageRequest, SendMessageResponse},
};

use super::stage::{Process, check, finish, follow, heading, show};

const RECORDS: &str = r#"[
    {"name": "Acme Cloud",   "uptime": 99.95, "support": "24/7",         "pricing": "$410 a month"},
    {"name": "Acme Storage", "uptime": 99.5,  "support": "by e-mail",    "pricing": "$120 a month"},
    {"name": "Globex",       "uptime": 99.99, "support": "office hours", "pricing": "$560 a month"}
]"#;

pub(super) async fn tell(server: &mut Process) -> Result<()> {
    let client = server.client("vendors").await?;
    let tasks = async || {
        Ok::<_, anyhow::Error>(client.list_tasks(&ListTasksRequest::default()).await?.total_size.0)
    };

    heading("1. The scope is settled in plain Messages");
    let Outcome::Message(reply) =
        follow(client.send(attach("Compare Acme and Globex", RECORDS)?)).await?
    else {
        bail!("the demo expected a plain Message");
    };
    check(tasks().await? == 0, "there is no task yet")?;

    heading("2. The work becomes a task, and its pause outlives the server");
    let run = client.send(say("Uptime and support").in_context(&reply.context_id));
    let request = run.request().cloned().unwrap_or_default();
    let Outcome::Paused(pause) = follow(run).await? else {
        bail!("the demo expected a question");
    };
    server.crash_and_restart().await?;
    let id = pause.task().id.clone();
    let first = finish(pause.answer(say("Acme Cloud")), TaskState::Completed).await?;
    show("agent", first.text());
    check(
        first.text().contains("| Acme Cloud | 24/7 | 99.95 |"),
        "the table has the vendor that was meant",
    )?;

    heading("3. A retry is safe, and a finished task is final");
    show("you", "(the same message as before, with the same id)");
    let again = client.send_message(&request).await?;
    let same = matches!(again, SendMessageResponse::Task(task) if task.id == id);
    check(same && tasks().await? == 1, "it gets the same task, and nothing runs twice")?;
    let mut late = SendMessageRequest::from(say("Now add pricing"));
    late.message.get_or_insert_default().task_id.clone_from(&id);
    let Err(refusal) = client.send_message(&late).await else {
        bail!("the demo expected a finished task to refuse a message");
    };
    show("server", &refusal);
    check(refusal.kind() == Some(ErrorKind::UnsupportedOperation), "a message to it is refused")?;

    heading("4. A follow-up is a new task that reads the first one's artifact");
    let second = finish(first.follow_up(say("Now add pricing")), TaskState::Completed).await?;
    show("agent", second.text());
    let unchanged = client.get_task(&id).await?.artifacts == first.task().artifacts;
    check(
        second.text().contains("99.95 | $410 a month") && unchanged,
        "the new table has prices, and the old one is unchanged",
    )?;

    heading("5. An agent that declines is not an agent that broke");
    finish(client.send(say("Compare the salaries of their staff")), TaskState::Rejected).await?;
    let broken =
        attach("Compare Globex and Initech on uptime", r#"[{"name": "Globex"}, {"uptime": 98}]"#)?;
    finish(client.send(broken), TaskState::Failed).await?;
    Ok(())
}

fn say(text: &str) -> Draft {
    show("you", text);
    text.into()
}

fn attach(text: &str, records: &str) -> Result<Draft> {
    show("you", format!("{text}  (records attached)"));
    Ok(vec![Part::text(text), Part::data(serde_json::from_str(records)?)].into())
}
