//! Reads a `postgres://` URL as libpq does, TLS settings included.

use percent_encoding::percent_decode_str;
use tokio_postgres::{
    Config,
    config::{Host, SslMode},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    database::{TIMEOUT, describe},
    tls::{Check, TlsSettings},
};
use crate::{Result, StoreError};

/// All that it takes to connect.
#[derive(Clone)]
pub(super) struct Address {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

impl Address {
    pub(super) fn parse(url: &str) -> Result<Self> {
        // The driver ends the password at the first @, and would take the rest for a host's name,
        // which messages show.
        let (credentials, rest) = url.split_at(url.find('@').unwrap_or(0));
        if rest.matches('@').count() > 1 || credentials.contains("password=") {
            return Err(invalid("an @ in a name or a password must be written %40"));
        }
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (mut tls, mut mode) = (TlsSettings::default(), std::env::var("PGSSLMODE").ok());
        let mut for_driver = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = Some(percent_decode_str(value).decode_utf8_lossy().into_owned());
            match name {
                "sslmode" => mode = value,
                "sslrootcert" => tls.roots = value,
                "sslcert" => tls.certificate = value,
                "sslkey" => tls.key = value,
                _ => for_driver.push(pair),
            }
        }
        let mut config: Config = format!("{credentials}{place}?{}", for_driver.join("&"))
            .parse()
            .map_err(|error| invalid(&describe(&error)))?;
        if config.get_hosts().is_empty() {
            return Err(invalid("it names no host"));
        }
        let (ssl_mode, check) = meaning(mode.as_deref(), tls.roots.as_deref())?;
        config.ssl_mode(ssl_mode);
        fill_in_defaults(&mut config);
        Ok(Self { config, tls: tls.connector(check).map_err(StoreError::Open)? })
    }

    /// The server, for messages.
    pub(super) fn server(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(path)) => path.display().to_string(),
            None => String::new(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        format!("PostgreSQL at {host}:{port}")
    }
}

/// Whether `sslmode` asks for TLS, and what is checked of the server's certificate.
fn meaning(mode: Option<&str>, roots: Option<&str>) -> Result<(SslMode, Check)> {
    let if_given = roots.map_or(Check::Nothing, |_| Check::Issuer);
    Ok(match (mode, roots) {
        (Some("disable"), _) => (SslMode::Disable, Check::Nothing),
        (Some("verify-full"), _) | (None, Some("system")) => (SslMode::Require, Check::Name),
        // Anyone can get a certificate from a public authority, so its issuer alone proves nothing.
        (Some("verify-ca"), None) | (Some(_), Some("system")) => {
            return Err(invalid(
                "give your authority's certificate as sslrootcert=FILE, or use sslmode=verify-full",
            ));
        }
        (None | Some("allow" | "prefer"), _) => (SslMode::Prefer, if_given),
        (Some("require" | "verify-ca"), _) => (SslMode::Require, if_given),
        (Some(_), _) => {
            return Err(invalid(
                "sslmode must be disable, allow, prefer, require, verify-ca or verify-full",
            ));
        }
    })
}

fn fill_in_defaults(config: &mut Config) {
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name("taskkeep");
    }
    if config.get_connect_timeout().is_none() {
        // Leaves time to try a second host.
        config.connect_timeout(TIMEOUT / 2);
    }
    if config.get_hosts().len() > 1 {
        config.target_session_attrs(tokio_postgres::config::TargetSessionAttrs::ReadWrite);
    }
}

fn invalid(problem: &str) -> StoreError {
    StoreError::Open(format!(
        "the store's URL is wrong: {problem}. It should look like postgres://USER:PASSWORD@HOST:5432/DATABASE?sslmode=verify-full"
    ))
}
