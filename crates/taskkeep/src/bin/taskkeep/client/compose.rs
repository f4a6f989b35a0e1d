//! Builds a message from the command line.

use std::{
    fs,
    io::{self, IsTerminal},
    path::Path,
};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueHint};
use taskkeep_client::Draft;
use taskkeep_core::{
    Json, Metadata,
    model::{Content, Part},
};

#[derive(Args)]
pub(super) struct Compose {
    /// What to say. `-`, or nothing at all, reads it from stdin
    #[arg(allow_negative_numbers = true)]
    text: Option<String>,
    /// Attach a file. A URL is passed on for the agent to fetch
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    file: Vec<String>,
    /// The media type of the files [default: by their extensions]
    #[arg(long, value_name = "TYPE", requires = "file")]
    media_type: Option<String>,
    /// Attach JSON: the value itself, a file that holds it, or `-` for stdin
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    data: Vec<String>,
    /// A JSON object, sent as the request's metadata
    #[arg(long, value_name = "JSON", value_parser = metadata)]
    metadata: Option<Metadata>,
}

fn metadata(text: &str) -> serde_json::Result<Metadata> {
    serde_json::from_str(text)
}

impl Compose {
    pub(super) fn draft(self) -> Result<Draft> {
        let is_bare = self.file.is_empty() && self.data.is_empty();
        let text = match self.text {
            Some(text) if text != "-" => Some(text),
            None if !is_bare => None,
            None if io::stdin().is_terminal() => {
                bail!("there is nothing to send. Give TEXT, --file or --data, or pipe the text in")
            }
            _ => match read_text("-")? {
                text if text.is_empty() && is_bare => {
                    bail!("there is nothing to send: stdin is empty")
                }
                text => Some(text),
            },
        };
        let mut parts: Vec<Part> = text.map(Part::text).into_iter().collect();
        for source in &self.file {
            parts.push(file(source, self.media_type.as_deref())?);
        }
        for source in &self.data {
            parts.push(Part::data(data(source)?));
        }
        Ok(Draft { metadata: self.metadata.unwrap_or_default(), ..parts.into() })
    }
}

/// The text in a file, or on stdin for `-`, without a byte order mark.
pub(super) fn read_text(source: &str) -> Result<String> {
    let text = match source {
        "-" => io::read_to_string(io::stdin()).context("cannot read stdin as UTF-8 text"),
        path => {
            fs::read_to_string(path).with_context(|| format!("cannot read {path} as UTF-8 text"))
        }
    }?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn file(source: &str, media_type: Option<&str>) -> Result<Part> {
    let path = Path::new(source);
    let guessed = mime_guess::from_path(path).first_raw();
    let media_type = media_type.or(guessed).unwrap_or("application/octet-stream");
    if source.starts_with("http://") || source.starts_with("https://") {
        return Ok(Part { media_type: media_type.into(), ..Content::Url(source.into()).into() });
    }
    let bytes = fs::read(path).with_context(|| format!("cannot read {source}"))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Ok(Part::file(name, media_type, bytes))
}

fn data(source: &str) -> Result<Json> {
    match serde_json::from_str(source) {
        Ok(value) => Ok(value),
        Err(_) if source == "-" || Path::new(source).exists() => {
            serde_json::from_str(&read_text(source)?)
                .with_context(|| format!("--data: {source} is not JSON"))
        }
        Err(error) => Err(error).context("--data is neither a file nor JSON"),
    }
}
