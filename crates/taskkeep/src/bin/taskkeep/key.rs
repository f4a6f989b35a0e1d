//! `taskkeep key`: makes an API key.

use std::io::Write;

use anyhow::Result;
use taskkeep::http::ApiKey;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Whose tasks the key sees. Several keys may share an owner
    owner: String,
    /// Let the key see every owner's tasks in the console, the logs and the metrics
    #[arg(long)]
    operator: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let (key, entry) = ApiKey::generate(args.owner)?;
    let (owner, sha256) = (toml::Value::from(entry.owner), entry.sha256);
    let operator = args.operator;
    eprintln!(
        "The key is the first line, and is not shown again. Add the rest to taskkeep.toml.\n"
    );
    Ok(writeln!(
        std::io::stdout(),
        "{key}\n\n[[auth.key]]\nowner = {owner}\nsha256 = \"{sha256}\"\noperator = {operator}"
    )?)
}
