//! The client's link to one commons, and the identity that it keeps for it.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use etcetera::BaseStrategy;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use url::Url;

use crate::record::Membership;
use crate::text::{url_encoded, visible};

const DEFAULT_URL: &str = "http://127.0.0.1:8421";
const ATTEMPTS: u32 = 3;

pub(super) struct Remote {
    /// With no final slash.
    pub(super) base: String,
    folder: PathBuf,
    http: reqwest::Client,
}

/// A problem document, as the client reports it.
#[derive(Debug, thiserror::Error)]
#[error("{said}")]
pub(super) struct Refused {
    pub(super) status: reqwest::StatusCode,
    said: String,
}

impl Remote {
    /// Without a URL, the commons that was joined last.
    pub(super) fn new(url: Option<&str>) -> anyhow::Result<Self> {
        let folder = home()?.join("commons");
        let last = fs::read_to_string(folder.join("last-joined")).ok();
        let given = url.or(last.as_deref()).unwrap_or(DEFAULT_URL).trim();
        let url = Url::parse(given).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.with_context(|| format!("{given:?} is not a URL such as {DEFAULT_URL}"))?;
        let mut http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Duration::from_secs(90));
        if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            http = http.no_proxy();
        }
        Ok(Self { base: url.origin().ascii_serialization(), folder, http: http.build()? })
    }

    /// A file for each commons, so that a token goes only to the one that issued it.
    pub(super) fn identity_file(&self) -> PathBuf {
        self.folder.join(format!("{}.json", self.base.replace("://", "_").replace(':', "_")))
    }

    pub(super) fn membership(&self) -> anyhow::Result<Option<Membership>> {
        let path = self.identity_file();
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => serde_json::from_slice(&read?).with_context(|| {
                format!("{} is damaged; move it away, then use `join --recover`", path.display())
            }),
        }
    }

    pub(super) fn token(&self) -> anyhow::Result<String> {
        match std::env::var("TASKKEEP_COMMONS_TOKEN") {
            Ok(token) if !token.trim().is_empty() => Ok(token.trim().to_owned()),
            _ => Ok(self
                .membership()?
                .with_context(|| {
                    format!(
                        "you have no identity at {}; `taskkeep commons join NAME` makes one",
                        self.base
                    )
                })?
                .token),
        }
    }

    /// A private file for the identity. Make it before asking, so that an unwritable folder costs no name or code.
    pub(super) fn reserve_file(&self) -> anyhow::Result<NamedTempFile> {
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        made.and_then(|()| NamedTempFile::new_in(&self.folder)).with_context(|| {
            format!(
                "cannot write to {}; set TASKKEEP_HOME to a folder of yours",
                self.folder.display()
            )
        })
    }

    pub(super) fn keep(
        &self,
        mut file: NamedTempFile,
        membership: &Membership,
    ) -> anyhow::Result<()> {
        let path = self.identity_file();
        if let Some(other) =
            self.membership()?.filter(|kept| kept.identity.id != membership.identity.id)
        {
            let aside = path.with_extension(format!("{}.json", url_encoded(&other.identity.id)));
            fs::rename(&path, &aside)?;
            eprintln!(
                "moved the identity {} to {}",
                visible(&other.identity.name),
                aside.display()
            );
        }
        writeln!(file, "{:#}", json!(membership))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(fs::write(self.folder.join("last-joined"), &self.base)?)
    }

    /// A write, which is safe to retry because it carries a `requestId`.
    pub(super) async fn write(
        &self,
        method: Method,
        path: &str,
        token: Option<&str>,
        mut body: Value,
    ) -> anyhow::Result<Value> {
        body["requestId"] = json!(hex::encode(crate::store::random::<16>()));
        self.call(method, path, token, Some(&body)).await
    }

    pub(super) async fn call(
        &self,
        method: Method,
        path: &str,
        token: Option<&str>,
        body: Option<&Value>,
    ) -> anyhow::Result<Value> {
        let send = async || {
            let mut request = self.http.request(method.clone(), format!("{}/api{path}", self.base));
            if let Some(token) = token {
                request = request.bearer_auth(token);
            }
            if let Some(body) = body {
                request = request.json(body);
            }
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.bytes().await?))
        };
        let mut attempt = 1;
        let (status, bytes) = loop {
            match send().await {
                Ok(answer) => break answer,
                Err(_) if attempt < ATTEMPTS => {
                    tokio::time::sleep(Duration::from_millis(250) * attempt).await
                }
                Err(error) => {
                    let cause = anyhow!(error).root_cause().to_string();
                    bail!(
                        "cannot reach the commons at {} ({cause}); start one with `taskkeep commons serve`, or name another with --url",
                        self.base
                    )
                }
            }
            attempt += 1;
        };
        let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        match (reply["detail"].as_str(), reply["fix"].as_str()) {
            _ if status.is_success() && (reply.is_object() || bytes.is_empty()) => Ok(reply),
            (Some(detail), _) if status == reqwest::StatusCode::UNAUTHORIZED && token.is_some() => {
                Err(Refused {
                    status,
                    said: format!(
                        "{} `taskkeep commons join --recover` gets a new one.",
                        visible(detail)
                    ),
                }
                .into())
            }
            (Some(detail), Some(fix)) => {
                Err(Refused { status, said: visible(&format!("{detail} {fix}")) }.into())
            }
            _ => bail!("{} answered {status}, and not as a commons does; check --url", self.base),
        }
    }
}

fn home() -> anyhow::Result<PathBuf> {
    if let Some(home) = std::env::var_os("TASKKEEP_HOME").filter(|home| !home.is_empty()) {
        return Ok(home.into());
    }
    let folders =
        etcetera::choose_base_strategy().context("there is no home folder; set TASKKEEP_HOME")?;
    Ok(folders.state_dir().unwrap_or_else(|| folders.data_dir()).join("taskkeep"))
}
