//! The socket: which addresses are allowed, TLS, and a shutdown that no client can hold up.

mod connection;

use std::{io, net::SocketAddr, path::Path, pin::pin, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use axum::Router;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    net::{TcpListener, TcpSocket},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::config::{Config, Limits, SetupError, Tls};

const BACKLOG: u32 = 4096;
/// How long clients get to read what was written before a shutdown.
const FLUSH_TIME: Duration = Duration::from_secs(1);

/// A bound socket. Connections wait in its queue until [`Listener::serve`].
pub struct Listener {
    socket: TcpListener,
    switch: Switch,
}

/// Changes what a [`Listener`] serves, and leaves its connections open.
#[derive(Clone)]
pub struct Switch {
    address: SocketAddr,
    front: Arc<ArcSwap<Front>>,
}

/// Each request goes to the latest router. A connection keeps the rest as it was when it came.
#[derive(Clone)]
struct Front {
    router: Router,
    tls: Option<TlsAcceptor>,
    limits: Limits,
}

impl Front {
    fn new(address: SocketAddr, router: Router, config: &Config) -> Result<Self, SetupError> {
        if !address.ip().to_canonical().is_loopback() && config.auth.is_local() {
            return Err(SetupError(format!(
                "{address} can be reached from other machines, and callers are not authenticated. Add an API key (`taskkeep key OWNER`) or [auth.jwt], or set auth.anonymous = true to let anyone in"
            )));
        }
        let tls = config.tls.as_ref().map(acceptor).transpose()?;
        Ok(Self { router, tls, limits: config.limits.clone() })
    }
}

impl Switch {
    /// Checks `config` as [`bind`] does, and reads its certificate. Calling the result switches.
    pub fn prepare(
        &self,
        router: Router,
        config: &Config,
    ) -> Result<impl FnOnce() + use<>, SetupError> {
        let (next, front) = (Front::new(self.address, router, config)?, self.front.clone());
        Ok(move || front.store(next.into()))
    }
}

/// Listens on `address`, a `host:port`. An address other than loopback is refused unless callers
/// are authenticated, or `auth.anonymous` is set.
pub async fn bind(address: &str, config: &Config) -> Result<Listener, SetupError> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        SetupError(format!(
            "cannot listen on {address:?}: {cause}. Give a host and a port, like 127.0.0.1:8420"
        ))
    };
    let found = tokio::net::lookup_host(address).await;
    let wanted = found
        .map_err(|error| unreadable(&error))?
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| unreadable(&"it has no address"))?;
    let front = Front::new(wanted, Router::new(), config)?;
    let (address, socket) = listen(wanted).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::AddrInUse => {
                "the port is already in use. Stop the program that has it, or choose another with --listen"
            }
            io::ErrorKind::PermissionDenied => {
                "permission denied. Choose a port above 1023 with --listen"
            }
            io::ErrorKind::AddrNotAvailable => {
                "it is not an address of this machine. Choose another with --listen"
            }
            _ => &error.to_string(),
        };
        SetupError(format!("cannot listen on {wanted}: {advice}"))
    })?;
    Ok(Listener { socket, switch: Switch { address, front: ArcSwap::from_pointee(front).into() } })
}

fn listen(address: SocketAddr) -> io::Result<(SocketAddr, TcpListener)> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    // On Windows this option would let two servers share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
}

fn acceptor(tls: &Tls) -> Result<TlsAcceptor, SetupError> {
    let read = |key: &str, path: &Path| {
        let pem = std::fs::read_to_string(path).map_err(|error| {
            let path = path.display();
            SetupError(format!("{key}: cannot read {path} as PEM text: {error}"))
        })?;
        Ok(pem.trim_start_matches('\u{feff}').to_owned())
    };
    let (cert, key) = (tls.cert.display(), tls.key.display());
    let chain = CertificateDer::pem_slice_iter(read("tls.cert", &tls.cert)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| SetupError(format!("tls.cert: {cert} holds no PEM certificate")))?;
    let private = PrivateKeyDer::from_pem_slice(read("tls.key", &tls.key)?.as_bytes())
        .map_err(|_| SetupError(format!("tls.key: {key} holds no unencrypted PEM private key")))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
        .map_err(|error| {
            SetupError(format!("tls: {key} is not a usable key for {cert}: {error}"))
        })?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

impl Listener {
    /// The address that was bound, with the real port if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.switch.address
    }

    /// The way to change what it serves, once it does.
    pub fn switch(&self) -> Switch {
        self.switch.clone()
    }

    /// Like `http://127.0.0.1:8420`.
    pub fn url(&self) -> String {
        let scheme = if self.switch.front.load().tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.local_addr())
    }

    /// Serves `router` until `shutdown` resolves, and for at most a second more. Dropping the
    /// future closes every connection at once.
    pub async fn serve(self, router: Router, shutdown: impl Future<Output = ()>) {
        let front = self.switch.front;
        front.store(Front { router, ..Front::clone(&front.load()) }.into());
        let (closing, closed) = (CancellationToken::new(), CancellationToken::new());
        let _close = closed.drop_guard_ref();
        let (connections, mut shutdown) = (TaskTracker::new(), pin!(shutdown));
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                () = &mut shutdown => break,
            };
            let stream = match accepted {
                Ok((stream, _)) => stream,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    tracing::error!("cannot accept a connection: {error}. Check `ulimit -n`");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                    continue;
                }
            };
            let _ = stream.set_nodelay(true);
            // A token for each connection, so that they share no lock.
            let (closing, closed) = (closing.child_token(), closed.child_token());
            let (front, Front { tls, limits, .. }) = (front.clone(), Front::clone(&front.load()));
            match tls {
                None => {
                    connections.spawn(connection::serve(stream, front, limits, closing, closed))
                }
                Some(tls) => connections.spawn(async move {
                    if let Ok(Ok(stream)) = timeout(limits.header_timeout, tls.accept(stream)).await
                    {
                        connection::serve(stream, front, limits, closing, closed).await;
                    }
                }),
            };
        }
        drop(self.socket);
        closing.cancel();
        connections.close();
        let _ = timeout(FLUSH_TIME, connections.wait()).await;
    }
}
