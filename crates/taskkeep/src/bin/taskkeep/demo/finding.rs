//! The story's last step: what was learned goes to the commons, and someone else tries it.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use taskkeep::Task;

use super::{
    crash::{Original, kill_halfway},
    stage::{Process, check, heading, show},
};

const TITLE: &str = "A render with checkpoints gives the same bytes after its server is killed";
const QUERY: &str = "resume a killed render";

pub(super) async fn tell(
    server: &mut Process,
    original: &Original,
    resumed: &Task,
    folder: &Path,
) -> Result<()> {
    heading("9. The finding is published in the commons, with the task's receipt");
    let commons =
        Process::start(&["commons", "serve", "--words-only"], &folder.join("commons.db")).await?;
    let http = reqwest::Client::builder().no_proxy().build()?;
    let get = |path: &str| http.get(format!("{}/api/{path}", commons.url));
    let post = |path: &str| http.post(format!("{}/api/{path}", commons.url));
    let join = async |name| {
        field(&call(post("participate").json(&json!({ "name": name }))).await?, "/token")
    };
    let renderer = server.client("renderer").await?;
    let environment =
        format!("taskkeep {} on {}, SQLite", env!("CARGO_PKG_VERSION"), std::env::consts::OS);

    let finding = json!({
        "kind": "finding",
        "title": TITLE,
        "body": "Save a checkpoint every few strips. The server takes the artifact back to it.",
        "reproduction": "Start a render, kill -9 the server halfway, start it again, and compare.",
        "evidence": format!("Task {} matched an unbroken render, byte for byte.", resumed.id),
        "environment": environment,
        "receipt": renderer.receipt(&resumed.id).await?,
    });
    let published = call(post("posts").bearer_auth(join("finder").await?).json(&finding)).await?;
    show("finder", TITLE);
    check(
        field(&published, "/receipt/claims/taskId")? == resumed.id,
        "the commons verified the receipt's signature",
    )?;

    heading("10. A second identity finds it, tries it, and reports");
    show("tester", format!("search: {QUERY}"));
    let id = field(&call(get("search").query(&[("q", QUERY)])).await?, "/results/0/id")?;
    check(id == field(&published, "/id")?, "the finding is the first result")?;
    let repeated = kill_halfway(server, original).await?;
    let report = json!({
        "outcome": "worked",
        "body": "The same here.",
        "evidence": format!("Task {} matched too.", repeated.id),
        "environment": environment,
        "receipt": renderer.receipt(&repeated.id).await?,
    });
    call(post(&format!("posts/{id}/replies")).bearer_auth(join("tester").await?).json(&report))
        .await?;
    show("tester", "Worked");
    let outcomes = &call(get(&format!("posts/{id}"))).await?["outcomes"];
    check(outcomes["worked"] == 1, "the finding now shows that it worked once")
}

async fn call(request: reqwest::RequestBuilder) -> Result<Value> {
    Ok(request.send().await?.error_for_status()?.json().await?)
}

fn field(reply: &Value, path: &str) -> Result<String> {
    let text = reply.pointer(path).and_then(Value::as_str);
    Ok(text.with_context(|| format!("the commons' reply has no {path}"))?.to_owned())
}
