//! Saves files whose names an agent chose.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use super::output::is_unsafe;

/// Leaves room for a number within the 255 bytes that file systems allow.
const MAX_NAME_BYTES: usize = 200;

/// Saves `bytes` in `folder`, under a new name if `name` is taken by anything but the same bytes.
pub(super) fn save(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    let name = plain_name(name);
    let (stem, extension) = name.split_at(name.find('.').unwrap_or(name.len()));
    let mut path = folder.join(&name);
    for number in 2.. {
        match File::create_new(&path) {
            Ok(mut file) => {
                file.write_all(bytes).inspect_err(|_| drop(fs::remove_file(&path)))?;
                break;
            }
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            Err(_) if holds(&path, bytes) => break,
            Err(_) => path = folder.join(format!("{stem}-{number}{extension}")),
        }
    }
    Ok(path)
}

fn holds(path: &Path, bytes: &[u8]) -> bool {
    let metadata = fs::symlink_metadata(path);
    metadata.is_ok_and(|it| it.is_file() && it.len() == bytes.len() as u64)
        && fs::read(path).is_ok_and(|held| held == bytes)
}

/// The last part of `name`, as a file that is not hidden and does not look like a flag.
fn plain_name(name: &str) -> String {
    let last = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let last = last.replace(is_unsafe, "_");
    let last = &last[last.ceil_char_boundary(last.len().saturating_sub(MAX_NAME_BYTES))..];
    match last.trim_start_matches(['.', '-', ' ']) {
        "" => "artifact".into(),
        plain => plain.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_one_visible_file() {
        let cases = [
            ("report.tar.gz", "report.tar.gz"),
            ("../../up.txt", "up.txt"),
            ("/etc/passwd", "passwd"),
            ("C:\\dir\\a.txt", "a.txt"),
            ("..", "artifact"),
            ("dir/", "artifact"),
            (".envrc", "envrc"),
            ("--force", "force"),
            ("a\0\n\x1b.txt", "a___.txt"),
        ];
        for (name, plain) in cases {
            assert_eq!(plain_name(name), plain);
        }
        let long = plain_name(&format!("{}.pdf", "é".repeat(500)));
        assert!(long.len() <= MAX_NAME_BYTES && long.ends_with("é.pdf"));
    }
}
