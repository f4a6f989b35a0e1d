//! Reads an agent's `env_file`.

use std::path::Path;

use anyhow::{Result, anyhow};

use crate::config::read_text;

/// Its variables, in order. An error gives a line's number and never its text, which may be a secret.
pub(super) fn read(path: &Path) -> Result<Vec<(String, String)>> {
    let text = read_text(path)?.replace("\r\n", "\n").replace('\r', "\n");
    let variables = dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes());
    variables.collect::<Result<_, _>>().map_err(|error| {
        let place = match &error {
            dotenvy::Error::LineParse(quoted, _) => text.find(quoted.trim()),
            _ => None,
        };
        let line = place.map(|at| format!(", line {}", text[..at].matches('\n').count() + 1));
        anyhow!(
            "{}{}: expected NAME=VALUE. Put a value with spaces or other signs in single quotes",
            path.display(),
            line.unwrap_or_default()
        )
    })
}
