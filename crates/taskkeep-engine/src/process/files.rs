//! The folders through which a plain command gets and gives files.

use std::{
    io,
    path::{Path, PathBuf},
};

use taskkeep_core::{
    lifecycle::Chunk,
    model::{Artifact, Content, Message, Part},
};
use tokio::{
    fs::{self, File},
    io::{AsyncReadExt, AsyncWriteExt},
};

use crate::{AgentError, Turn};

/// In base64 this stays under the 4 MiB that the official clients allow an event.
const CHUNK_BYTES: u64 = 2 << 20;
/// Leaves room, under the usual limit of 255, for the number that tells two alike apart.
const MAX_NAME_BYTES: usize = 200;

/// Writes each part that is not plain text into `folder`.
pub(super) async fn write_inputs(message: &Message, folder: &Path) -> io::Result<()> {
    for (position, part) in message.parts.iter().enumerate() {
        let (bytes, default_name, suffix) = match &part.content {
            Content::Text(_) if part.filename.is_empty() => continue,
            Content::Text(text) => (text.as_bytes(), "file", ""),
            Content::Raw(bytes) => (&bytes[..], "file", ""),
            Content::Data(data) => (data.text().as_bytes(), "data.json", ""),
            Content::Url(url) => (url.as_bytes(), "file", ".url"),
        };
        let mut name =
            format!("{}{suffix}", plain_name(&part.filename).as_deref().unwrap_or(default_name));
        let mut file = loop {
            match File::create_new(folder.join(&name)).await {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    name = format!("{}-{name}", position + 1)
                }
                file => break file?,
            }
        };
        file.write_all(bytes).await?;
        file.flush().await?;
    }
    Ok(())
}

/// The last segment of a client's file name, such that it is neither hidden nor read as an option.
fn plain_name(given: &str) -> Option<String> {
    let name = given
        .rsplit(['/', '\\'])
        .next()?
        .trim_start_matches(['.', '-'])
        .replace(char::is_control, "_");
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES))..];
    let name = name.trim_start_matches(['.', '-']);
    (!name.is_empty()).then(|| name.to_owned())
}

/// Makes an artifact of each file under `folder`. Links are not followed.
pub(super) async fn send_outputs(turn: &Turn, folder: &Path) -> Result<(), AgentError> {
    let (mut folders, mut files) = (vec![folder.to_owned()], Vec::<PathBuf>::new());
    while let Some(next) = folders.pop() {
        let mut entries = fs::read_dir(next).await?;
        while let Some(entry) = entries.next_entry().await? {
            match entry.file_type().await? {
                kind if kind.is_dir() => folders.push(entry.path()),
                kind if kind.is_file() => files.push(entry.path()),
                _ => tracing::warn!(
                    task = turn.task_id,
                    "left out the output {:?}, which is not a plain file",
                    entry.file_name()
                ),
            }
        }
    }
    files.sort();
    for path in files {
        let name = path.strip_prefix(folder)?.to_string_lossy();
        send_file(turn, &format!("file:{name}"), &name, &path, true).await?;
    }
    Ok(())
}

/// Replaces the artifact `id` with the bytes of a file, in as many chunks as that takes.
pub(super) async fn send_file(
    turn: &Turn,
    id: &str,
    name: &str,
    path: &Path,
    whole: bool,
) -> Result<(), AgentError> {
    let mut file = File::open(path).await?;
    let chunks = file.metadata().await?.len().div_ceil(CHUNK_BYTES).max(1);
    let media_type = mime_guess::from_path(name).first_or_octet_stream();
    for index in 0..chunks {
        let mut bytes = Vec::new();
        (&mut file).take(CHUNK_BYTES).read_to_end(&mut bytes).await?;
        let part = Part::file(name, media_type.essence_str(), bytes);
        let artifact = Artifact { name: name.to_owned(), ..Artifact::new(id, part) };
        turn.chunk(Chunk { artifact, append: index > 0, last_chunk: whole && index + 1 == chunks })
            .await?;
    }
    Ok(())
}
