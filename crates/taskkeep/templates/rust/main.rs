//! An agent that asks a question, and survives a crash at any point. Run it: cargo run

use std::time::{Duration, UNIX_EPOCH};

use taskkeep::{AgentError, AgentSpec, Ending, Server, Turn};

/// Stands in for a call that costs money.
async fn place_order(gift: &str) -> Result<String, AgentError> {
    eprintln!("Ordering {gift:?}");
    Ok(format!("{:06}", UNIX_EPOCH.elapsed()?.subsec_micros()))
}

async fn agent(turn: Turn) -> Result<Ending, AgentError> {
    let Some(gift) = turn.restore::<String>()? else {
        // Nothing runs during the pause. The answer starts a new turn, with this checkpoint.
        return Ok(Ending::ask("Who is it for?").checkpoint(&turn.text())?);
    };

    // After a crash the turn runs again, but a step that has finished is skipped.
    let order = turn.step("order", || place_order(&gift)).await?;
    turn.write(format!("Order {order}: {gift}\n")).await?;

    turn.status("Wrapping it").await?;
    tokio::time::sleep(Duration::from_secs(2)).await; // Time to try a kill -9.
    turn.write(format!("Wrapped for {}.\n", turn.text())).await?;
    Ok(Ending::complete())
}

#[tokio::main]
async fn main() -> Result<(), taskkeep::ServeError> {
    let address = std::env::var("TASKKEEP_LISTEN").unwrap_or("127.0.0.1:8420".into());
    let gifts =
        AgentSpec::new("gifts", agent).description("Orders a gift, once it knows who it is for");
    Server::new("taskkeep.db").agent(gifts).serve(&address).await
}
