//! Starts and restarts a server, and the small servers that stand around it.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::Router;
use taskkeep_engine::{AgentSpec, Engine, Keys, Settings};
use taskkeep_server::{ApiKey, Config, KeyDigest, Tls};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    agent,
    client::{Binding, Client},
};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) static CERTIFICATE: LazyLock<rcgen::CertifiedKey<rcgen::KeyPair>> =
    LazyLock::new(|| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());

pub(crate) async fn eventually<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    soon(polling).await
}

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    let timed = tokio::time::timeout(PATIENCE, work).await;
    timed.expect("gave up waiting")
}

pub(crate) struct Setup {
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) agents: fn() -> Vec<AgentSpec>,
    pub(crate) folder: TempDir,
}

pub(crate) struct Rig {
    pub(crate) url: String,
    pub(crate) setup: Setup,
    serving: AbortOnDropHandle<()>,
}

impl Setup {
    pub(crate) fn new() -> Self {
        Self {
            config: Config::default(),
            settings: Settings::default(),
            agents: || vec![agent::spec("helper")],
            folder: TempDir::new().unwrap(),
        }
    }

    /// The owners `ann` and `bob`, whose keys are `ann-key` and `bob-key`.
    pub(crate) fn with_keys() -> Self {
        let mut setup = Self::new();
        let key = |owner: &str| ApiKey {
            owner: owner.into(),
            sha256: KeyDigest::of(&format!("{owner}-key")),
            operator: false,
        };
        setup.config.auth.keys = vec![key("ann"), key("bob")];
        setup
    }

    pub(crate) fn allowing_loopback_webhooks(mut self) -> Self {
        self.settings.push.allow = vec!["127.0.0.1".parse().unwrap()];
        self
    }

    /// Saves `text` as Windows would.
    pub(crate) fn save(&self, name: &str, text: &str) -> std::path::PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        path
    }

    pub(crate) fn tls_files(&self) -> Tls {
        Tls {
            cert: self.save("cert.pem", &CERTIFICATE.cert.pem()),
            key: self.save("key.pem", &CERTIFICATE.signing_key.serialize_pem()),
        }
    }

    pub(crate) async fn engine(&self) -> Arc<Engine> {
        let path = self.folder.path().join("tasks.db");
        // After a restart, the former store lets go of the file a moment later.
        let open = async || taskkeep_store::open(path.to_str()?, PATIENCE).await.ok();
        let (store, keys) = (eventually(open).await, Keys::derive(&[7; 32]).unwrap());
        let engine = Engine::start(store, keys, self.settings.clone(), (self.agents)());
        Arc::new(engine.await.unwrap())
    }

    pub(crate) async fn start(self) -> Rig {
        let listener = taskkeep_server::bind("127.0.0.1:0", &self.config);
        let listener = listener.await.unwrap();
        let router = taskkeep_server::router(self.engine().await, &self.config);
        let (url, router) = (listener.url(), router.await.unwrap());
        let serving = tokio::spawn(listener.serve(router, std::future::pending()));
        Rig { url, setup: self, serving: AbortOnDropHandle::new(serving) }
    }
}

impl Rig {
    pub(crate) async fn start() -> Self {
        Setup::new().start().await
    }

    /// Drops the server with no shutdown, and starts another on the same store.
    pub(crate) async fn restart(self) -> Self {
        drop(self.serving);
        self.setup.start().await
    }

    pub(crate) fn client(&self, binding: Binding) -> Client {
        Client::new(&self.url, binding)
    }

    pub(crate) fn rpc(&self) -> Client {
        self.client(Binding::JsonRpc)
    }

    pub(crate) fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// Whether any file of the store holds `text`.
    pub(crate) fn store_holds(&self, text: &str) -> bool {
        let mut files = std::fs::read_dir(self.setup.folder.path()).unwrap();
        files.any(|file| {
            let bytes = std::fs::read(file.unwrap().path()).unwrap();
            String::from_utf8_lossy(&bytes).contains(text)
        })
    }
}

/// Serves `router` with plain axum on a loopback port, and returns its URL.
pub(crate) async fn host(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}
