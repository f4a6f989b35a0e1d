//! Asks the person at the terminal.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, bail};
use tokio::sync::oneshot;

use super::compose::read_text;

/// An answer, or `None` if they press Ctrl-D.
pub(super) async fn answer() -> io::Result<Option<String>> {
    until_given(|| {
        write!(io::stderr(), "> ")?;
        let mut line = String::new();
        match io::stdin().read_line(&mut line)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(line.trim_end_matches(['\r', '\n']).into()),
        }
    })
    .await
}

/// A credential, typed unseen, or `None` if they give up.
pub(super) async fn credential() -> io::Result<Option<String>> {
    until_given(|| {
        Ok(rpassword::prompt_password("Credential (hidden): ")?
            .trim()
            .into())
    })
    .await
}

/// The credential on stdin, unless that is a terminal.
pub(super) fn piped_credential() -> Result<Option<String>> {
    if io::stdin().is_terminal() {
        return Ok(None);
    }
    match read_text("-").context("no credential")?.trim() {
        "" => bail!("no credential: stdin is empty. Pipe it in, or run this at a terminal"),
        credential => Ok(Some(credential.into())),
    }
}

/// Reads on a thread of its own, which the runtime need not wait for after Ctrl-C.
async fn until_given(read: fn() -> io::Result<String>) -> io::Result<Option<String>> {
    let (sender, receiver) = oneshot::channel();
    std::thread::spawn(move || {
        let is_given =
            |read: &io::Result<String>| !read.as_ref().is_ok_and(|it| it.trim().is_empty());
        sender.send(std::iter::repeat_with(read).find(is_given))
    });
    match receiver.await.map_err(io::Error::other)?.transpose() {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::UnexpectedEof | io::ErrorKind::Interrupted
            ) =>
        {
            Ok(None)
        }
        read => read,
    }
}
