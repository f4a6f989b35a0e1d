//! Reads `taskkeep.toml`.

use std::{
    collections::BTreeMap,
    fmt::Display,
    num::{NonZeroU16, NonZeroU32},
    ops::Range,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Deserializer, de};
use taskkeep::{AgentSpec, Allowed, Conversation, OnCrash, Schedule, Style, http};
use toml::Spanned;

const DEFAULT_FILE: &str = "taskkeep.toml";
const DEFAULT_STORE: &str = "taskkeep.db";

/// The flags that say where the config and the store are.
#[derive(Clone, clap::Args)]
pub(crate) struct Location {
    /// The config file [default: taskkeep.toml, if it is there]
    #[arg(long, env = "TASKKEEP_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// A SQLite file or a postgres:// URL [default: taskkeep.db]
    #[arg(long, env = "TASKKEEP_STORE", hide_env_values = true, value_name = "PATH|URL")]
    store: Option<String>,
    /// The file that the server's keys derive from [default: STORE.secret]
    #[arg(long, env = "TASKKEEP_SECRET_FILE", value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

/// The file, with the flags of [`Location`] over it and its paths made usable from here.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    /// Where the file is. Agents run there.
    #[serde(skip)]
    pub(crate) folder: PathBuf,
    pub(crate) listen: Option<String>,
    pub(crate) store: String,
    pub(crate) secret_file: Option<PathBuf>,
    pub(crate) public_url: Option<http::PublicUrl>,
    pub(crate) public_grpc: Option<String>,
    pub(crate) dedup: Option<bool>,
    pub(crate) retain: Option<Span>,
    pub(crate) lease: Option<Span>,
    pub(crate) shutdown_grace: Option<Span>,
    #[serde(rename = "agent")]
    pub(crate) agents: Vec<Spanned<Agent>>,
    pub(crate) push: Push,
    pub(crate) auth: http::Auth,
    pub(crate) tls: Option<http::Tls>,
    pub(crate) cors: http::Cors,
    pub(crate) limits: http::Limits,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Agent {
    pub(crate) name: String,
    pub(crate) formerly: Vec<String>,
    pub(crate) command: Vec<String>,
    pub(crate) upstream: Option<String>,
    pub(crate) upstream_token_env: Option<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) env_file: Option<PathBuf>,
    pub(crate) protocol: Option<Protocol>,
    pub(crate) style: Option<Style>,
    pub(crate) conversation: Option<Conversation>,
    pub(crate) steering: Option<bool>,
    pub(crate) internal: bool,
    #[serde(rename = "schedule")]
    pub(crate) schedules: Vec<Scheduled>,
    pub(crate) live_text_0_3: bool,
    pub(crate) on_crash: Option<OnCrash>,
    pub(crate) max_attempts: Option<NonZeroU32>,
    pub(crate) processes: Option<NonZeroU16>,
    pub(crate) slots: Option<NonZeroU32>,
    pub(crate) retry_for: Option<Span>,
    pub(crate) turn_timeout: Option<Span>,
    pub(crate) pause_timeout: Option<Span>,
    pub(crate) ready_timeout: Option<Span>,
    pub(crate) description: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) input_modes: Option<Vec<String>>,
    pub(crate) output_modes: Option<Vec<String>>,
    #[serde(rename = "skill")]
    pub(crate) skills: Vec<Skill>,
    pub(crate) extended_description: Option<String>,
    #[serde(rename = "extended_skill")]
    pub(crate) extended_skills: Vec<Skill>,
    #[serde(rename = "extension")]
    pub(crate) extensions: Vec<Extension>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Protocol {
    /// Any command: the message on stdin, the result on stdout
    Text,
    /// A long-lived process that speaks the agent protocol
    Jsonl,
}

#[derive(Deserialize)]
#[serde(try_from = "ScheduleFields")]
pub(crate) struct Scheduled(pub(crate) Schedule);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScheduleFields {
    cron: String,
    timezone: Option<String>,
    text: String,
    #[serde(default)]
    owner: String,
}

impl TryFrom<ScheduleFields> for Scheduled {
    type Error = String;

    fn try_from(fields: ScheduleFields) -> Result<Self, String> {
        let schedule = Schedule::new(&fields.cron, fields.text)?.owner(fields.owner);
        schedule.timezone(fields.timezone.as_deref().unwrap_or("UTC")).map(Self)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Skill {
    pub(crate) id: String,
    pub(crate) name: Option<String>,
    pub(crate) description: String,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
    #[serde(default)]
    pub(crate) examples: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Extension {
    pub(crate) uri: String,
    #[serde(default)]
    pub(crate) description: String,
    #[serde(default)]
    pub(crate) required: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Push {
    pub(crate) allow: Vec<Parsed<Allowed>>,
    pub(crate) retry_for: Option<Span>,
}

/// A value that is written as a string.
#[derive(Clone, Copy)]
pub(crate) struct Parsed<T>(pub(crate) T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(de::Error::custom)
    }
}

/// A length of time with its unit, and more than none.
#[derive(Clone, Copy)]
pub(crate) struct Span(pub(crate) Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(span) if !span.is_zero() => Ok(Self(span)),
            _ => Err(format!(
                r#"{text:?} is not a time above zero with its unit, like "30s", "2h" or "90d""#
            )),
        }
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
            .parse()
            .map_err(de::Error::custom)
    }
}

impl Location {
    /// The same place with its config file named, so that it is an error if that goes missing.
    pub(crate) fn pinned(self) -> Self {
        let default = Some(PathBuf::from(DEFAULT_FILE)).filter(|path| path.exists());
        Self { config: self.config.or(default), ..self }
    }

    pub(crate) fn file(&self) -> &Path {
        self.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE))
    }

    pub(crate) fn read(self) -> Result<Config> {
        let Self { config, store, secret_file } = self.pinned();
        let mut config = match config {
            Some(path) => Config::read(&path)?,
            None => Config::default(),
        };
        if config.store.is_empty() {
            config.store = DEFAULT_STORE.into();
        }
        if !config.store.contains("://") {
            config.store = config
                .folder
                .join(&config.store)
                .to_str()
                .context("the store's path is not UTF-8")?
                .into();
        }
        config.store = store.unwrap_or(config.store);
        config.secret_file =
            secret_file.or(config.secret_file.map(|path| config.folder.join(path)));
        Ok(config)
    }
}

impl Config {
    fn read(path: &Path) -> Result<Self> {
        let file = path.display();
        let text = read_text(path)?;
        // The parser's own report quotes the line, which may hold a password.
        let at = |span: Option<Range<usize>>, problem: &str| {
            let line = text[..text.floor_char_boundary(span.unwrap_or_default().start)]
                .matches('\n')
                .count()
                + 1;
            anyhow!("{file}, line {line}: {problem}")
        };
        let document =
            toml::Deserializer::parse(&text).map_err(|error| at(error.span(), error.message()))?;
        let mut config: Self = serde_path_to_error::deserialize(document).map_err(|error| {
            let key = error.path().to_string().replace(".$__serde_spanned_private_value", "");
            at(error.inner().span(), &format!("{key}: {}", error.inner().message()))
        })?;
        for (position, agent) in config.agents.iter().enumerate() {
            let repeated = config.agents[..position]
                .iter()
                .any(|earlier| earlier.get_ref().name == agent.get_ref().name);
            agent.get_ref().check(repeated).map_err(|problem| at(Some(agent.span()), &problem))?;
        }
        config.folder = path.parent().unwrap_or(Path::new("")).into();
        if let Some(tls) = &mut config.tls {
            (tls.cert, tls.key) = (config.folder.join(&tls.cert), config.folder.join(&tls.key));
        }
        Ok(config)
    }
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let file = path.display();
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {file}"))?;
    String::from_utf8(bytes).map_err(|_| anyhow!("{file} is not UTF-8. Save it in that encoding"))
}

impl Agent {
    fn check(&self, repeated: bool) -> Result<(), String> {
        let name = &self.name;
        if name.is_empty() {
            return Err("this agent needs a `name`".into());
        }
        if repeated {
            return Err(format!("`name`: two agents are named {name:?}; rename one"));
        }
        if self.upstream.is_some() && !self.command.is_empty() {
            return Err(format!("agent {name:?} has both `command` and `upstream`; keep one"));
        }
        if self.upstream.is_none() && self.command.is_empty() {
            return Err(format!(
                r#"agent {name:?} needs a `command`, like ["python3", "agent.py"], or an `upstream`"#
            ));
        }
        if self.env_file.as_ref().is_some_and(|file| file.as_os_str().is_empty()) {
            return Err(format!(
                "agent {name:?}: `env_file` is empty; name a file, or leave it out"
            ));
        }
        AgentSpec::check_name(name).map_err(|problem| format!("`name`: {problem}"))
    }
}
