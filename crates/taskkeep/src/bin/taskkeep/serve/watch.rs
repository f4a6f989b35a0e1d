//! Notices that an agent's files have changed. It polls, which also works on the mounts of
//! containers and virtual machines, where no events arrive.

use std::{
    collections::BTreeMap,
    io::stderr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use ignore::{WalkBuilder, overrides::OverrideBuilder};

use crate::config::{Agent, Config};

const INTERVAL: Duration = Duration::from_millis(150);
/// What tools, editors and running agents write, beside what is hidden or in a `.gitignore`.
const NOT_CODE: &str = "__pycache__ node_modules target venv nohup.out *.log *.pid *.tmp *~ #*# \
    *.db *.db[-.]* *.sqlite*";

/// What `--watch` looks at.
pub(super) struct Files {
    folder: PathBuf,
    /// Those that the config names count wherever they are.
    named: Vec<PathBuf>,
    /// The name with which the store's own files start.
    store: Option<String>,
}

/// The time and the size of each file.
type Survey = BTreeMap<PathBuf, (Option<SystemTime>, u64)>;

pub(super) struct Watcher {
    files: Arc<Files>,
    seen: Survey,
}

impl Files {
    pub(super) fn of(folder: &Path, config_file: &Path, config: &Config, agents: &[Agent]) -> Self {
        let folder = Path::new(".").join(folder);
        let mut named = vec![config_file.to_owned(), folder.join(".env")];
        named.extend(config.tls.iter().flat_map(|tls| [tls.cert.clone(), tls.key.clone()]));
        for agent in agents {
            // The program and its script. Later arguments may name what the agent writes.
            named.extend(agent.command.iter().take(2).map(|word| folder.join(word)));
            named.extend(agent.env_file.iter().map(|file| folder.join(file)));
        }
        let store = Path::new(&config.store).file_name().map(|it| it.to_string_lossy().into());
        Self { folder, named, store }
    }

    fn survey(&self) -> Survey {
        let mut skipped = OverrideBuilder::new(&self.folder);
        for pattern in NOT_CODE.split_whitespace() {
            skipped.add(&format!("!{pattern}")).expect("the patterns are valid");
        }
        let found = WalkBuilder::new(&self.folder)
            .overrides(skipped.build().expect("the patterns are valid"))
            .require_git(false)
            .parents(false)
            .build()
            .flatten()
            .filter(|entry| !self.is_of_the_store(&entry.file_name().to_string_lossy()));
        let log = rustix::fs::fstat(stderr()).ok().map(|log| log.st_ino);
        let look_at = |path: PathBuf| {
            let file = path.metadata().ok().filter(|it| it.is_file() && Some(it.ino()) != log)?;
            Some((path, (file.modified().ok(), file.len())))
        };
        found.map(|entry| entry.into_path()).chain(self.named.clone()).filter_map(look_at).collect()
    }

    fn is_of_the_store(&self, name: &str) -> bool {
        let suffix = self.store.as_ref().and_then(|store| name.strip_prefix(store));
        matches!(suffix, Some("" | "-wal" | "-shm" | "-journal" | ".lock" | ".secret"))
    }
}

impl Watcher {
    /// A change that `earlier` has yet to report is not lost.
    pub(super) async fn new(files: Files, earlier: Option<Self>) -> Self {
        let files = Arc::new(files);
        let mut seen = survey(&files).await;
        for (path, then) in earlier.into_iter().flat_map(|earlier| earlier.seen) {
            seen.entry(path).and_modify(|now| *now = then);
        }
        Self { files, seen }
    }

    /// Waits until files have changed and then come to rest, and names one of them.
    pub(super) async fn next_change(&mut self) -> PathBuf {
        let (mut last, mut pause) = (self.seen.clone(), INTERVAL);
        loop {
            tokio::time::sleep(pause).await;
            let (started, now) = (Instant::now(), survey(&self.files).await);
            // However large the folder is, looking takes a small share of the time.
            pause = INTERVAL.max(10 * started.elapsed());
            let mut paths = now.keys().chain(self.seen.keys());
            let changed = paths.find(|path| now.get(*path) != self.seen.get(*path));
            if let Some(changed) = changed.filter(|_| now == last) {
                let changed = changed.strip_prefix(".").unwrap_or(changed).to_owned();
                self.seen = now;
                return changed;
            }
            last = now;
        }
    }
}

async fn survey(files: &Arc<Files>) -> Survey {
    let files = files.clone();
    tokio::task::spawn_blocking(move || files.survey()).await.unwrap_or_default()
}
