//! `taskkeep init`: writes a working agent.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};

/// Runs TypeScript on a Node that cannot.
const TSX: &str = "tsx@4.23.18";

const FRAMEWORK_COMMANDS: &str = r#"  pip install -r requirements.txt
  OPENAI_API_KEY=... taskkeep serve

and in another terminal:

  taskkeep send http://127.0.0.1:8420 "Refund order 7"
  taskkeep reply last yes"#;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to write the agent in
    kind: Kind,
    /// Where to write it. No file there is ever overwritten
    #[arg(default_value = ".")]
    folder: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// An agent that asks a question and survives a crash, with the package that it imports
    Python,
    /// The same in TypeScript
    Typescript,
    /// The same in Rust, with the server in its own process
    Rust,
    /// A shell script that reads stdin and writes stdout
    Command,
    /// A Pydantic AI agent that asks before it refunds
    PydanticAi,
    /// The same on the OpenAI Agents SDK
    OpenaiAgents,
    /// The same on LangGraph
    Langgraph,
}

struct Template {
    path: &'static str,
    text: String,
    /// The agent works without it, so a project's own file of that name will do.
    optional: bool,
}

impl Template {
    fn new(path: &'static str, text: impl Into<String>) -> Self {
        Self { path, text: text.into(), optional: false }
    }

    fn optional(path: &'static str, text: &str) -> Self {
        Self { optional: true, ..Self::new(path, text) }
    }
}

macro_rules! embed {
    ($path:expr) => {
        include_str!(concat!("../../../templates/", $path))
    };
    ($kind:literal: $($path:literal),+) => {
        vec![$(Template::new($path, embed!(concat!($kind, "/", $path)))),+]
    };
}

pub(crate) fn run(Args { kind, folder }: Args) -> Result<()> {
    let mut templates = kind.templates();
    // A dangling symbolic link counts, which `exists` would miss.
    let is_taken = |path: &str| folder.join(path).symlink_metadata().is_ok();
    templates.retain(|template| !(template.optional && is_taken(template.path)));
    let mut entries: Vec<_> = templates.iter().map(|each| top_level(each.path)).collect();
    entries.dedup();
    let taken: Vec<_> = entries.iter().copied().filter(|each| is_taken(each)).collect();
    if !taken.is_empty() {
        bail!(
            "{} already has {}, so nothing was written. Name a new folder: taskkeep init KIND FOLDER",
            std::path::absolute(&folder)?.display(),
            taken.join(", "),
        );
    }
    for template in &templates {
        let path = folder.join(template.path);
        create(&path, &template.text)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }

    eprintln!("Wrote {}.", entries.join(", "));
    if !entries.contains(&".gitignore") {
        eprintln!("Add taskkeep.db* to your .gitignore: it is the tasks and the server's secret.");
    }
    let place = std::path::absolute(&folder)?;
    eprintln!("Next, in {}:\n\n{}", place.display(), kind.next_commands());
    Ok(())
}

fn top_level(path: &str) -> &str {
    path.split_once('/').map_or(path, |(folder, _)| folder)
}

fn create(path: &Path, text: &str) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create_new(path)?.write_all(text.as_bytes())
}

impl Kind {
    fn templates(self) -> Vec<Template> {
        let (mut templates, built) = match self {
            Self::Python => (python(), "__pycache__/\n"),
            Self::Typescript => (typescript(), "node_modules/\n"),
            Self::Rust => (rust(), "/target/\n"),
            Self::Command => (command(), ""),
            Self::PydanticAi => (
                on_framework(embed!("pydantic-ai": "agent.py", "requirements.txt")),
                "__pycache__/\n",
            ),
            Self::OpenaiAgents => (
                on_framework(embed!("openai-agents": "agent.py", "requirements.txt")),
                "__pycache__/\n",
            ),
            Self::Langgraph => (
                on_framework(embed!("langgraph": "agent.py", "requirements.txt")),
                "__pycache__/\n",
            ),
        };
        let ignored = format!("# The tasks, and the server's secret\ntaskkeep.db*\n{built}");
        templates.push(Template::optional(".gitignore", &ignored));
        templates
    }

    fn next_commands(self) -> String {
        if matches!(self, Self::PydanticAi | Self::OpenaiAgents | Self::Langgraph) {
            return FRAMEWORK_COMMANDS.to_owned();
        }
        let serve = match self {
            Self::Rust => "cargo run",
            _ => "taskkeep serve",
        };
        let reply = match self {
            Self::Command => "",
            _ => "\n  taskkeep reply last \"the team\"",
        };
        format!(
            "  {serve}\n\nand in another terminal:\n\n  taskkeep send http://127.0.0.1:8420 \"a kite\"{reply}"
        )
    }
}

fn python() -> Vec<Template> {
    let mut templates = embed!("python": "agent.py");
    templates.extend(python_package());
    templates.push(gift_config(r#"["python3", "agent.py"]"#));
    templates
}

fn on_framework(mut templates: Vec<Template>) -> Vec<Template> {
    templates.extend(python_package());
    templates.push(Template::new("taskkeep.toml", embed!("support.toml")));
    templates
}

fn python_package() -> Vec<Template> {
    embed!("python":
        "taskkeep/__init__.py",
        "taskkeep/_adapter.py",
        "taskkeep/_approvals.py",
        "taskkeep/_calls.py",
        "taskkeep/_chat.py",
        "taskkeep/_classes.py",
        "taskkeep/_content.py",
        "taskkeep/_extras.py",
        "taskkeep/_files.py",
        "taskkeep/_graph_output.py",
        "taskkeep/_graph_saver.py",
        "taskkeep/_graph_words.py",
        "taskkeep/_kinds.py",
        "taskkeep/_link.py",
        "taskkeep/_local_family.py",
        "taskkeep/_local_output.py",
        "taskkeep/_local_ties.py",
        "taskkeep/_loop.py",
        "taskkeep/_memory.py",
        "taskkeep/_openai_runs.py",
        "taskkeep/_openai_tools.py",
        "taskkeep/_outages.py",
        "taskkeep/_prompts.py",
        "taskkeep/_reports.py",
        "taskkeep/_stdio.py",
        "taskkeep/_steps.py",
        "taskkeep/_sync.py",
        "taskkeep/_turn.py",
        "taskkeep/_values.py",
        "taskkeep/a2a_sdk.py",
        "taskkeep/langgraph.py",
        "taskkeep/openai_agents.py",
        "taskkeep/pydantic_ai.py",
        "taskkeep/testing.py"
    )
}

fn typescript() -> Vec<Template> {
    let mut templates = embed!("typescript":
        "agent.ts",
        "taskkeep/content.ts",
        "taskkeep/files.ts",
        "taskkeep/index.ts",
        "taskkeep/json.ts",
        "taskkeep/link.ts",
        "taskkeep/local-family.ts",
        "taskkeep/local-output.ts",
        "taskkeep/local-ties.ts",
        "taskkeep/memory.ts",
        "taskkeep/output.ts",
        "taskkeep/pipes.ts",
        "taskkeep/reports.ts",
        "taskkeep/stdio.ts",
        "taskkeep/steps.ts",
        "taskkeep/testing.ts",
        "taskkeep/turn.ts",
        "taskkeep/values.ts"
    );
    let native = r#"["node", "agent.ts"]"#;
    let config = if node_runs_typescript() {
        gift_config(native)
    } else {
        gift_config(&format!(
            r#"["npx", "--yes", "--prefer-offline", "{TSX}", "agent.ts"]
# That downloads tsx on its first start. Node 22.18 or later needs only {native}.
ready_timeout = "2m""#
        ))
    };
    templates.extend([
        config,
        Template::optional("package.json", embed!("typescript/package.json.in")),
        Template::optional("tsconfig.json", embed!("typescript/tsconfig.json.in")),
    ]);
    templates
}

fn node_runs_typescript() -> bool {
    let script = "process.exit(process.features.typescript ? 0 : 1)";
    let ran = Command::new("node").args(["-e", script]).output();
    ran.is_ok_and(|ran| ran.status.success())
}

fn gift_config(command: &str) -> Template {
    let text = format!(
        r#"[[agent]]
name = "gifts"
description = "Orders a gift, once it knows who it is for"
protocol = "jsonl"
command = {command}
"#
    );
    Template::new("taskkeep.toml", text)
}

fn command() -> Vec<Template> {
    embed!("command": "agent.sh", "taskkeep.toml")
}

fn rust() -> Vec<Template> {
    // The crate is in no registry, so the project uses the source that this binary was built from.
    let source = env!("CARGO_MANIFEST_DIR");
    if !Path::new(source).is_dir() {
        eprintln!("In Cargo.toml, point `path` at crates/taskkeep in a checkout of taskkeep.");
    }
    let source = toml::Value::from(source);
    let manifest = format!(
        r#"[package]
name = "gifts"
version = "0.1.0"
edition = "2024"

[dependencies]
# For gRPC or a PostgreSQL store, add: features = ["grpc", "postgres"]
taskkeep = {{ path = {source}, default-features = false }}
tokio = {{ version = "1", features = ["macros", "rt-multi-thread", "time"] }}
"#
    );
    vec![
        Template::new("Cargo.toml", manifest),
        Template::new("src/main.rs", embed!("rust/main.rs")),
    ]
}
