//! A hybrid agent that does what the first word of a message says.

use std::sync::LazyLock;

use serde_json::json;
use taskkeep_core::{
    Json,
    lifecycle::Style,
    model::{Artifact, Part},
};
use taskkeep_engine::{AgentError, AgentSpec, Ending, Turn};
use taskkeep_server::KeyDigest;
use tokio::sync::watch;

static RELEASED: LazyLock<watch::Sender<Vec<String>>> = LazyLock::new(Default::default);

/// Lets the turns of "think NAME" and "hold NAME" go on.
pub(crate) fn release(name: &str) {
    RELEASED.send_modify(|names| names.push(name.into()));
}

async fn released(name: &str) {
    let mut names = RELEASED.subscribe();
    let is_in = |names: &Vec<String>| names.iter().any(|released| released == name);
    names.wait_for(is_in).await.unwrap();
}

pub(crate) fn spec(name: &str) -> AgentSpec {
    AgentSpec::new(name, act).style(Style::Hybrid)
}

async fn act(turn: Turn) -> Result<Ending, AgentError> {
    if let Some(credential) = &turn.credential {
        turn.write(KeyDigest::of(&credential.0).to_string()).await?;
        return Ok(Ending::ask("Anything else?"));
    }
    let text = turn.text();
    let (word, rest) = text.split_once([' ', '\n']).unwrap_or((&text, ""));
    match word {
        "hello" => return Ok(Ending::reply("Hello")),
        "ask" => return Ok(Ending::ask("Which one?")),
        "login" => return Ok(Ending::need_auth("Sign in")),
        "reject" => return Ok(Ending::reject("No")),
        "fail" => return Ok(Ending::fail("Broken")),
        "think" => {
            released(rest).await;
            return Ok(Ending::reply("Thought"));
        }
        "hold" => {
            turn.write("before").await?;
            released(rest).await;
            turn.write("after").await?;
        }
        "count" => {
            for number in 0..rest.parse()? {
                turn.write(format!("{number} ")).await?;
            }
        }
        "echo" => {
            let mut echo = Artifact::new("echo", Part::text(""));
            echo.parts = turn.message.parts[1..].to_vec();
            echo.metadata = turn.message.metadata.clone();
            turn.artifact(echo).await?;
        }
        "follow" => {
            let earlier = turn.read_task(&turn.message.reference_task_ids[0]).await?;
            let found = earlier.map_or("nothing".into(), |task| task.artifacts[0].text());
            turn.write(format!("read {found}")).await?;
        }
        "inspect" => {
            let tasks = turn.read_context().await?.tasks;
            let others = tasks.iter().filter(|task| task.id != turn.task_id).count();
            let seen =
                json!({"owner": turn.owner, "extensions": turn.extensions, "others": others});
            turn.append("seen", Part::data(Json::new(&seen)?)).await?;
        }
        _ => turn.write(format!("got {text}")).await?,
    }
    Ok(Ending::complete())
}
