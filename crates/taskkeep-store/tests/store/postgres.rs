//! A throwaway PostgreSQL server.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use tokio_postgres::{Client, NoTls};

pub(crate) const PASSWORD: &str = "throwaway-password";

/// Its script ends the server when this process does.
pub(crate) struct Postgres {
    pub(crate) url: String,
    script: Child,
    replies: BufReader<ChildStdout>,
}

impl Postgres {
    /// `None` if PostgreSQL is not installed. `files` go into the data directory.
    pub(crate) fn start(files: Option<&Path>) -> Option<Self> {
        let mut script = Command::new("../../scripts/throwaway-postgres")
            .args(files)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut server = Self {
            url: String::new(),
            replies: BufReader::new(script.stdout.take().unwrap()),
            script,
        };
        server.url = server.reply();
        if server.url.is_empty() {
            assert_eq!(server.script.wait().unwrap().code(), Some(77));
            return skip("PostgreSQL");
        }
        Some(server)
    }

    pub(crate) fn command(&mut self, command: &str) {
        writeln!(self.script.stdin.as_ref().unwrap(), "{command}").unwrap();
        assert_eq!(self.reply(), "ok");
    }

    fn reply(&mut self) -> String {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        line.trim().to_owned()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.script.wait().unwrap();
    }
}

/// In CI a missing program is a failure.
pub(crate) fn skip<T>(program: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none(), "CI needs {program}");
    // Not `eprintln!`, which the test runner would swallow.
    writeln!(std::io::stderr(), "SKIPPED: {program} is not installed").unwrap();
    None
}

/// The URL of an empty database on a server that the tests share.
pub(crate) async fn new_database() -> Option<String> {
    static SERVER: LazyLock<Option<Postgres>> = LazyLock::new(|| Postgres::start(None));
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let url = &SERVER.as_ref().or_else(|| skip("PostgreSQL"))?.url;
    let number = COUNT.fetch_add(1, Ordering::Relaxed);
    let create = format!("CREATE DATABASE postgres{number}");
    connect(url).await.batch_execute(&create).await.unwrap();
    Some(format!("{url}{number}"))
}

pub(crate) async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}
