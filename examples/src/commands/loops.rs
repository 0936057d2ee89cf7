//! `paseo-flow loop`

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use paseo_config::{Agent, Plan};
use paseo_engine::{Engine, RunId, RunStatus, Start};
use paseo_mcp_client::{Client, Endpoint, Error, Isolation};
use paseo_providers::daemon::LocalDaemon;
use paseo_providers::loops::{self, Loop, LoopError};
use serde_json::json;

use crate::exit::{Exit, Usage};
use crate::follow::Follow;
use crate::host::{Host, using};
use crate::options::Options;
use crate::project::Project;
use crate::{input, report, terminal};

/// Repeat a prompt until the work is done
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow loop --name fix-tests --target-prompt \"Fix the failing tests.\" --check \"cargo test\" \\
      --worktree fix-tests --max-iterations 10
  paseo-flow loop --name babysit --target self --sleep 2m --target-prompt \"Check PR #42 and fix what is red.\"

The prompts are kept in ~/.paseo/loops/, and can be edited between passes. A loop with no bound gets an hour.")]
pub(crate) struct Args {
    /// The start of the loop's id, and its name among the runs
    #[arg(long, value_parser = name)]
    name: String,

    /// Who acts in each pass. With `self` the loop goes on in the background, so that the agent can go idle
    #[arg(long, default_value = "new-agent", value_parser = ["self", "new-agent"])]
    target: String,

    /// What the target is told in each pass
    #[arg(long, value_name = "TEXT", required_unless_present = "target_prompt_file", allow_hyphen_values = true)]
    target_prompt: Option<String>,

    /// A file with that prompt; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "target_prompt")]
    target_prompt_file: Option<PathBuf>,

    /// The new agent: one of the project's agents, PROVIDER or PROVIDER/MODEL
    #[arg(long, value_name = "AGENT", default_value = "codex")]
    worker: String,

    /// The worker's thinking level [default: medium, for codex and claude]
    #[arg(long, value_name = "LEVEL")]
    thinking: Option<String>,

    /// The mode of the agents that the loop creates [default: auto, for codex and claude on this machine]
    #[arg(long)]
    mode: Option<String>,

    /// The agent of `--target self`
    #[arg(long, value_name = "ID", env = "PASEO_AGENT_ID")]
    agent_id: Option<String>,

    /// Have another agent judge each pass by this prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    verifier_prompt: Option<String>,

    /// A file with that prompt
    #[arg(long, value_name = "FILE", conflicts_with = "verifier_prompt")]
    verifier_prompt_file: Option<PathBuf>,

    /// That agent, named as for --worker
    #[arg(long, value_name = "AGENT", default_value = "claude/sonnet")]
    verifier: String,

    /// A shell command that must succeed before a pass can be judged done
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,

    /// A pause between passes, such as 30s or 2m
    #[arg(long, value_name = "DURATION", value_parser = input::duration)]
    sleep: Option<Duration>,

    /// Fail after so many passes
    #[arg(long, value_name = "N")]
    max_iterations: Option<u32>,

    /// Stop after so long, even in the middle of a pass
    #[arg(long, value_name = "DURATION", value_parser = input::duration)]
    max_time: Option<Duration>,

    /// Stop once the agents have spent so many dollars
    #[arg(long, value_name = "DOLLARS")]
    budget_usd: Option<f64>,

    /// Archive each agent that the loop created on a daemon
    #[arg(long)]
    archive: bool,

    /// Work in one new worktree, on a branch of this name
    #[arg(long, value_name = "NAME")]
    worktree: Option<String>,

    /// Create agents on this machine's Paseo daemon [default: if there is an --agent-id]
    #[arg(long)]
    daemon: bool,

    /// Start agents as processes of this command instead
    #[arg(long, conflicts_with = "daemon")]
    local: bool,

    #[command(flatten)]
    follow: Follow,
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let project = options.project_or_here()?;
        let mut options = options.clone();
        let cwd = Project::at(&options.dir.replace(project.dir().into()).unwrap_or_else(|| ".".into()))?;
        let folder = self.folder()?;
        let host = Host::open(&options).await?;
        let plan = self.plan(&project, cwd.dir(), &folder).await?;
        let engine = host.engine(plan).await?;
        let mut start = Start::new(&self.name, format!("loop {}", folder.display()));
        start.requester = Some(self.follow.acting.person());
        terminal::err(format_args!("The loop's prompts and history are in {}", folder.display()));
        if self.target == "self" {
            let run = using(engine, async |engine| begin(engine, start).await).await?;
            return detach(run, &folder, &options);
        }
        self.follow.run(&engine, &options, async { Ok(engine.start(start).await?) }).await
    }

    /// Writes the loop's folder, and gives the plan that runs it.
    async fn plan(&self, project: &Project, cwd: &Path, folder: &Path) -> Result<Plan> {
        let caller = self.agent_id.as_deref().filter(|id| !id.trim().is_empty());
        let on_daemon = self.daemon || (caller.is_some() && !self.local);
        let roster = if project.has_hub_file() { project.plan()? } else { Plan::default() };
        let prompt = text_or_file(&self.target_prompt, &self.target_prompt_file)?.unwrap_or_default();
        let mut cwd = cwd.to_str().context("the path of the current folder is not UTF-8")?.to_owned();

        let mut of = if self.target == "self" {
            let id =
                caller.ok_or(Error::AgentContextMissing).context("`--target self` needs an agent, or --agent-id")?;
            let agent = local_client()?.agent(id).await?;
            ensure!(!agent.is_archived(), "agent {id} is archived");
            cwd = agent.cwd;
            Loop::new(&self.name, loops::agent(&agent.provider), prompt).existing_agent(LocalDaemon::NAME, id)
        } else {
            let mut worker = self.agent(&self.worker, &roster, on_daemon);
            let usual = is_builtin(&worker).then(|| "medium".to_owned());
            worker.thinking_option_id = self.thinking.clone().or(worker.thinking_option_id).or(usual);
            Loop::new(&self.name, worker, prompt)
        };
        of = of.cwd(&cwd).archive(self.archive);
        if on_daemon {
            of = of.on_daemon(LocalDaemon::NAME);
        }
        if let Some(prompt) = text_or_file(&self.verifier_prompt, &self.verifier_prompt_file)? {
            of = of.verifier(self.agent(&self.verifier, &roster, on_daemon), prompt);
        }
        of = self.check.iter().fold(of, Loop::check);
        of = self.sleep.into_iter().fold(of, Loop::sleep);
        of = self.max_iterations.into_iter().fold(of, Loop::max_iterations);
        of = self.max_time.into_iter().fold(of, Loop::max_time);
        of = self.budget_usd.into_iter().fold(of, Loop::budget_usd);
        of = match self.worktree.clone() {
            // The check runs here and not on the daemon, so it has to know the worktree's folder beforehand.
            Some(name) if on_daemon && self.check.is_some() && self.target != "self" => {
                of.plan(folder).map_err(usage)?;
                of.cwd(local_client()?.create_workspace(&cwd, &Isolation::BranchOff { name, base: None }).await?.cwd)
            }
            Some(name) => of.worktree(name),
            None => of,
        };
        of.create(folder).map_err(usage)
    }

    fn agent(&self, target: &str, roster: &Plan, on_daemon: bool) -> Agent {
        let mut agent = roster.agents().get(target).map_or_else(|| loops::agent(target), |named| Agent::clone(named));
        // With no mode they could only read, on this machine. A daemon has a default of its own.
        let usual = (is_builtin(&agent) && !on_daemon).then(|| "auto".to_owned());
        agent.mode = self.mode.clone().or(agent.mode).or(usual);
        agent
    }

    fn folder(&self) -> Result<PathBuf> {
        let home = match std::env::var_os("PASEO_HOME").filter(|home| !home.is_empty()) {
            Some(home) => PathBuf::from(home),
            None => etcetera::home_dir().context("cannot find your home folder: set PASEO_HOME")?.join(".paseo"),
        };
        let id = format!("{}-{}-{}", self.name, jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), std::process::id());
        Ok(std::path::absolute(home.join("loops").join(id))?)
    }
}

fn local_client() -> Result<Client, Error> {
    Client::new(Endpoint::from_env()?)
}

/// Whether the usual mode and thinking level suit it. One of the project's agents is left as it was written.
fn is_builtin(agent: &Agent) -> bool {
    agent.name.is_none() && matches!(agent.provider.as_str(), "codex" | "claude")
}

async fn begin(engine: &Engine, start: Start) -> Result<RunId> {
    let view = engine.view(engine.start(start).await?).await?;
    if view.status == RunStatus::Rejected {
        bail!("the loop was rejected: {}", report::why(&view.reason, &view.message).unwrap_or_default());
    }
    Ok(view.id)
}

/// Hands a stored run to a process of its own, which holds none of this one's pipes.
fn detach(run: RunId, folder: &Path, options: &Options) -> Result<Exit> {
    let log_path = folder.join("loop.log");
    let spawn = || {
        let log = std::fs::File::create(&log_path)?;
        let mut resume = Command::new(std::env::current_exe()?);
        resume.args(["resume", &run.to_string(), "--wait"]).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        options.pass_on(&mut resume);
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut resume, 0);
        resume.spawn()
    };
    let child = spawn().with_context(|| format!("cannot go on in the background: run `paseo-flow resume {run}`"))?;
    if options.json {
        terminal::json(&json!({ "id": run, "folder": folder, "log": log_path, "pid": child.id() }));
    } else {
        terminal::out(format_args!(
            "The loop is run {run}. Its first prompt comes when the agent is idle: end your turn."
        ));
        terminal::out(format_args!("To stop it: paseo-flow cancel {run} --dir {:?}", options.project()?.dir()));
    }
    Ok(Exit::Success)
}

fn text_or_file(text: &Option<String>, file: &Option<PathBuf>) -> Result<Option<String>> {
    Ok(file.as_deref().map(input::read).transpose()?.or(text.clone()))
}

fn usage(error: LoopError) -> anyhow::Error {
    match error {
        LoopError::Write { .. } => error.into(),
        _ => Usage(error.to_string()).into(),
    }
}

/// It becomes part of a folder's name.
fn name(text: &str) -> Result<String, &'static str> {
    let fits = (1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if fits { Ok(text.to_owned()) } else { Err("use up to 64 letters, digits, - and _") }
}
