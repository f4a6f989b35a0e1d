//! The file that the server's keys derive from.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

/// The secret in `path`. If there is no such file and `create` is set, a new one is put there.
pub(crate) fn read(path: &Path, create: bool) -> io::Result<Vec<u8>> {
    if create && !path.try_exists()? {
        write_new(path)?;
    }
    // Copies of a text file that differ only in how an editor saved them are the same secret.
    Ok(match String::from_utf8(fs::read(path)?) {
        Ok(text) => text.trim_start_matches('\u{feff}').trim().into(),
        Err(binary) => binary.into_bytes(),
    })
}

/// The file is whole and on disk before the store learns of its secret. Its mode is 0600.
fn write_new(path: &Path) -> io::Result<()> {
    let mut secret = [0; 32];
    aws_lc_rs::rand::fill(&mut secret).map_err(io::Error::other)?;
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", hex::encode(secret))?;
    file.as_file().sync_all()?;
    file.persist_noclobber(&path)?;
    File::open(folder)?.sync_all()
}
