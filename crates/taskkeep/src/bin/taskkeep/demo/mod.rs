//! `taskkeep demo`: stories told against a real server process, each checked as it is told.

mod comparison;
mod crash;
mod finding;
mod renderer;
mod stage;
mod team;
mod vendors;

use anyhow::Result;
use taskkeep::Server;

use self::stage::{Process, heading};
use crate::serve::DEFAULT_LISTEN;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Serve the demo's agents, at /vendors, /renderer and /buyer, to try them yourself
    Serve {
        /// The address to listen on
        #[arg(long, default_value = DEFAULT_LISTEN, value_name = "ADDR")]
        listen: String,
        /// A SQLite file
        #[arg(long, default_value = "demo.db", value_name = "PATH")]
        store: String,
    },
}

pub(crate) async fn run(args: Args) -> Result<()> {
    if let Some(Command::Serve { listen, store }) = args.command {
        let server = Server::new(store).agent(vendors::spec()).agent(renderer::spec());
        let server = team::specs().into_iter().fold(server, Server::agent);
        return crate::logging::serve(server, &listen, futures_util::stream::empty()).await;
    }
    let folder = tempfile::tempdir()?;
    let mut server = Process::start(&["demo", "serve"], &folder.path().join("tasks.db")).await?;
    comparison::tell(&mut server).await?;
    let (original, resumed) = crash::tell(&mut server).await?;
    finding::tell(&mut server, &original, &resumed, folder.path()).await?;
    team::tell(&mut server).await?;
    heading("Everything above was checked, and held.");
    println!("  Next, your own agent: `taskkeep init python`, then `taskkeep serve`.");
    Ok(())
}
