//! `taskkeep serve`: turns the flags and the config into a server.

mod env_file;
mod triggers;
mod watch;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures_util::stream;
use taskkeep::{
    AgentSpec, Conversation, Program, Server, StartError, Style, http,
    model::{AgentCard, AgentExtension, AgentSkill},
};
use toml::Spanned;

use self::{triggers::Triggers, watch::Files};
use crate::config::{Agent, Config, Location, Protocol, Skill, Span};

pub(crate) const DEFAULT_LISTEN: &str = "127.0.0.1:8420";
const READY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    location: Location,
    /// The address to listen on [default: 127.0.0.1:8420]
    #[arg(long, env = "TASKKEEP_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// The address that the cards advertise, for a server behind a proxy
    #[arg(long, env = "TASKKEEP_PUBLIC_URL", value_name = "URL")]
    public_url: Option<http::PublicUrl>,
    /// How the server speaks to the agent [default: text]
    #[arg(long, env = "TASKKEEP_PROTOCOL")]
    protocol: Option<Protocol>,
    /// Start with a secret other than the store's. Stored credentials and webhooks are lost
    #[arg(long)]
    accept_new_secret: bool,
    /// Reload when a file in the agents' folder changes, as on SIGHUP
    #[arg(long)]
    watch: bool,
    /// Let a debugger hold the agents: one process each, with no time limits
    #[arg(long)]
    debug: bool,
    /// The agent to serve, in place of those in the config file
    #[arg(last = true)]
    command: Vec<String>,
}

pub(crate) async fn run(mut args: Args) -> Result<()> {
    // First of all, since until then SIGHUP would end the process.
    let mut triggers = Triggers::listen()?;
    args.location = args.location.pinned();
    let Plan { server, listen, files } = args.plan()?;
    if args.watch {
        triggers.watch(files).await;
    }
    let (args, address) = (&args, &listen);
    let reloads = stream::unfold(triggers, async move |mut triggers| {
        triggers.next().await;
        let plan = match args.plan() {
            Ok(plan) => plan,
            Err(error) => return Some((Err(error), triggers)),
        };
        if plan.listen != *address {
            tracing::warn!("this change to `listen` takes effect only after a restart");
        }
        if args.watch {
            triggers.watch(plan.files).await;
        }
        Some((Ok(plan.server), triggers))
    });
    crate::logging::serve(server, address, reloads).await
}

/// What the flags and the files call for.
struct Plan {
    server: Server,
    listen: String,
    files: Files,
}

impl Args {
    fn plan(&self) -> Result<Plan> {
        let mut config = self.location.clone().read()?;
        let listen = self.listen.clone().or(config.listen.take()).unwrap_or(DEFAULT_LISTEN.into());
        let tokens = config.agents.iter().filter_map(|it| it.get_ref().upstream_token_env.clone());
        let withheld = tokens.collect();
        let (agents, folder) = match self.command.first() {
            Some(program) => {
                let (name, command) = (name_for(program), self.command.clone());
                (vec![Agent { name, command, ..Agent::default() }], PathBuf::new())
            }
            None => {
                (config.agents.drain(..).map(Spanned::into_inner).collect(), config.folder.clone())
            }
        };
        if agents.is_empty() {
            bail!(
                "there is no agent to serve. Run `taskkeep init python`, add an [[agent]] to taskkeep.toml, or name a command: `taskkeep serve -- wc -w`"
            );
        }
        let files = Files::of(&folder, self.location.file(), &config, &agents);
        config.public_url = self.public_url.clone().or(config.public_url);
        let mut server = server(config);
        server.engine.accept_new_secret = self.accept_new_secret;
        let common = Program { folder, withheld, debugged: self.debug, ..Program::default() };
        for mut agent in agents {
            agent.protocol = self.protocol.or(agent.protocol);
            if self.debug {
                (agent.processes, agent.turn_timeout) = (None, None);
                agent.ready_timeout = Some(Span(Duration::MAX));
            }
            if let Some(file) = &agent.env_file {
                let read = env_file::read(&common.folder.join(file));
                let variables =
                    read.with_context(|| format!("agent {:?}: `env_file`", agent.name))?;
                agent.env = variables.into_iter().chain(agent.env).collect();
            }
            if let Some(card) = take_extended_card(&mut agent) {
                server.http.extended_cards.insert(agent.name.clone(), card);
            }
            server = server.agent_with(start(agent, common.clone()));
        }
        Ok(Plan { server, listen, files })
    }
}

fn name_for(program: &str) -> String {
    let stem = Path::new(program).file_stem().and_then(|stem| stem.to_str());
    stem.filter(|stem| AgentSpec::check_name(stem).is_ok()).unwrap_or("agent").into()
}

fn server(config: Config) -> Server {
    let mut server = Server::new(config.store);
    server.secret_file = config.secret_file;
    server.retain = config.retain.map(|span| span.0);
    set(&mut server.lease, config.lease.map(|span| span.0));
    set(&mut server.shutdown_grace, config.shutdown_grace.map(|span| span.0));
    set(&mut server.engine.dedup, config.dedup);
    set(&mut server.engine.max_queued, config.limits.queued_turns.map(Into::into));
    set(&mut server.engine.memory, config.limits.memory);
    set(&mut server.engine.push.retry_for, config.push.retry_for.map(|span| span.0));
    server.engine.push.allow = config.push.allow.into_iter().map(|allowed| allowed.0).collect();
    server.http.public_url = config.public_url;
    server.http.public_grpc = config.public_grpc;
    server.http.auth = config.auth;
    server.http.tls = config.tls;
    server.http.cors = config.cors;
    server.http.limits = config.limits;
    server
}

async fn start_process(agent: &Agent, common: Program) -> Result<AgentSpec, StartError> {
    let program = Program {
        command: agent.command.iter().map(OsString::from).collect(),
        env: agent.env.clone().into_iter().collect(),
        ..common
    };
    if agent.protocol == Some(Protocol::Jsonl) {
        let processes = agent.processes.map_or(1, |count| count.get().into());
        let ready_timeout = agent.ready_timeout.map_or(READY_TIMEOUT, |span| span.0);
        return AgentSpec::jsonl(&agent.name, program, processes, ready_timeout).await;
    }
    if agent.style.is_some_and(|style| style != Style::Task)
        || agent.processes.is_some_and(|count| count.get() > 1)
    {
        return Err(StartError::Setup(format!(
            r#"agent {:?}: `style` and `processes` need protocol = "jsonl". A plain command makes a task of each message, and `slots` says how many run at once"#,
            agent.name
        )));
    }
    AgentSpec::text(&agent.name, program)
}

async fn start_upstream(agent: &Agent, address: &str) -> Result<AgentSpec, StartError> {
    let read = |name: &String| {
        agent.env.get(name).cloned().map_or_else(|| std::env::var(name), Ok).map_err(|error| {
            StartError::Setup(format!(
                "agent {:?}: `upstream_token_env` names {name}: {error}",
                agent.name
            ))
        })
    };
    let token = agent.upstream_token_env.as_ref().map(read).transpose()?;
    let style = match agent.conversation {
        None | Some(Conversation::Parallel) => agent.style.unwrap_or_default(),
        Some(_) => Style::Task,
    };
    AgentSpec::upstream(&agent.name, address, token, style).await
}

/// `common` has what all agents' programs share.
async fn start(agent: Agent, common: Program) -> Result<AgentSpec, StartError> {
    let mut spec = match &agent.upstream {
        None => start_process(&agent, common).await?,
        Some(address) => start_upstream(&agent, address).await?,
    };
    set(&mut spec.style, agent.style);
    set(&mut spec.policy.conversation, agent.conversation);
    set(&mut spec.policy.steering, agent.steering);
    spec.formerly.clone_from(&agent.formerly);
    spec.internal = agent.internal;
    spec.schedules = agent.schedules.iter().map(|it| it.0.clone()).collect();
    set(&mut spec.slots, agent.slots.map(|slots| slots.get() as usize));
    set(&mut spec.policy.on_crash, agent.on_crash);
    set(&mut spec.policy.max_attempts, agent.max_attempts.map(Into::into));
    set(&mut spec.policy.retry_for, agent.retry_for.map(|span| span.0));
    spec.policy.pause_timeout = agent.pause_timeout.map(|span| span.0);
    spec.turn_timeout = agent.turn_timeout.map(|span| span.0);
    spec.live_text_0_3 = agent.live_text_0_3;
    describe(&mut spec.card, agent);
    Ok(spec)
}

/// The config has the last word over what the agent says of itself.
fn describe(card: &mut AgentCard, agent: Agent) {
    set(&mut card.description, agent.description);
    set(&mut card.version, agent.version);
    set(&mut card.default_input_modes, agent.input_modes);
    set(&mut card.default_output_modes, agent.output_modes);
    let skills = agent.skills.into_iter().map(skill);
    set(&mut card.skills, (skills.len() > 0).then(|| skills.collect()));
    let extensions = agent.extensions.into_iter().map(|extension| AgentExtension {
        uri: extension.uri,
        description: extension.description,
        required: extension.required,
        ..AgentExtension::default()
    });
    set(&mut card.capabilities.extensions, (extensions.len() > 0).then(|| extensions.collect()));
}

fn skill(skill: Skill) -> AgentSkill {
    AgentSkill {
        name: skill.name.unwrap_or_else(|| skill.id.clone()),
        id: skill.id,
        description: skill.description,
        tags: skill.tags,
        examples: skill.examples,
        ..AgentSkill::default()
    }
}

/// What authenticated callers are shown besides the agent's card, if there is anything.
fn take_extended_card(agent: &mut Agent) -> Option<AgentCard> {
    let card = AgentCard {
        description: agent.extended_description.take().unwrap_or_default(),
        skills: agent.extended_skills.drain(..).map(skill).collect(),
        ..AgentCard::default()
    };
    (card != AgentCard::default()).then_some(card)
}

fn set<T>(setting: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *setting = value;
    }
}
