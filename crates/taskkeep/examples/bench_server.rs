//! The server that the benchmarks measure, with the default settings.
//!
//!     cargo run --release --example bench_server -- STORE ADDRESS [task|hybrid]
//!
//! The agent echoes each message as one artifact. It answers `chunks N` with that many chunks of
//! 20 bytes, `tokens N MS` with a token every MS milliseconds, `steps N` with that many steps of 1 kB,
//! and `ask` with a question. With PostgreSQL, `TASKKEEP_SECRET_FILE` names the secret.

use std::time::{Duration, UNIX_EPOCH};

use taskkeep::{AgentError, AgentSpec, Artifact, Ending, Part, Server, Style, Turn};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

async fn agent(turn: Turn) -> Result<Ending, AgentError> {
    let text = turn.text();
    match text.split_once(' ').unwrap_or((&text, "")) {
        ("ask", "") => return Ok(Ending::ask("Go on?")),
        ("chunks", count) => {
            for chunk in 0..count.parse::<u32>()? {
                turn.write(format!("{chunk:020}")).await?;
            }
        }
        ("tokens", numbers) => {
            let (count, gap) = numbers.split_once(' ').ok_or("usage: tokens N MS")?;
            let mut ticks = tokio::time::interval(Duration::from_millis(gap.parse()?));
            for _ in 0..count.parse::<u32>()? {
                ticks.tick().await;
                // The time in tenths of a millisecond, from which a reader tells the token's delay.
                let now = UNIX_EPOCH.elapsed()?.as_micros() / 100;
                turn.write(format!("{:04x}", now as u16)).await?;
            }
        }
        ("steps", count) => {
            for step in 0..count.parse::<u32>()? {
                turn.step(&format!("step {step}"), async || Ok("x".repeat(1000))).await?;
            }
            turn.artifact(Artifact::new("echo", Part::text(text))).await?;
        }
        _ => turn.artifact(Artifact::new("echo", Part::text(text))).await?,
    }
    Ok(Ending::complete())
}

#[tokio::main]
async fn main() -> Result<(), AgentError> {
    let mut args = std::env::args().skip(1);
    let (store, address) =
        args.next().zip(args.next()).ok_or("usage: bench_server STORE ADDRESS [task|hybrid]")?;
    let style = if args.next().is_some_and(|style| style == "hybrid") {
        Style::Hybrid
    } else {
        Style::Task
    };
    // As `taskkeep serve` does.
    taskkeep::http::record_metrics()?;
    let mut server = Server::new(store).agent(AgentSpec::new("bench", agent).style(style));
    server.secret_file = std::env::var_os("TASKKEEP_SECRET_FILE").map(Into::into);
    Ok(server.serve(&address).await?)
}
