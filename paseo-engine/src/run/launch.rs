//! Launching agents and commands: resolving their authority and rendering what they are given.

use std::sync::Arc;

use paseo_config::{
    Agent, AgentStep, CommandStep, EnvPart, FailureClass, Process, Program, PromptBlock, Session, WorktreeMode,
    WorktreeScope,
};
use paseo_expr::{EvalError, Scope, Template};

use super::journal::{Entry, JobId, Piece, Report, Site, SlotRef, StepRef, Work};
use super::scope::RunScope;
use super::settle::Fault;
use super::state::Run;
use super::turn::Turn;
use crate::adapter::{CommandLine, Failure, Place, Resume};
use crate::digest::Digest;
use crate::id::ExecutionId;

const LONGEST_SESSION_KEY: usize = 512;

impl Turn<'_> {
    /// `files` are the texts of the prompt's `file` blocks, once a job has read them.
    pub(super) fn start_agent(
        &mut self,
        slot: SlotRef,
        step: &AgentStep,
        files: Option<&[String]>,
    ) -> Result<(), Fault> {
        let run = &*self.run;
        if run.budget_left(slot.step()).is_some_and(|left| left <= 0.0) {
            return Err(run.over_budget(slot.step()).into());
        }
        run.reply_grant(step).map_err(|kind| {
            Fault::fatal(
                "required_output_unavailable",
                format!("the step requires `{kind}`, which this run cannot send"),
            )
        })?;
        let context = step.reads_context && run.context.is_none() && run.origin.reply_to.is_some();
        if files.is_none() && (context || step.reads_files()) {
            self.open(Work::Prepare { slot, context });
            return Ok(());
        }

        let execution = run.next_execution(slot);
        let mut scope = run.slot_scope(slot);
        scope.execution = Some(execution);
        let site = run.site(&step.process, &scope, execution)?;
        let agent = match &step.fallback {
            Some(fallback) if run.slot(slot).fallback => Arc::clone(fallback),
            _ => step.agent.resolve(&scope)?,
        };
        let mut files = files.unwrap_or_default().iter();
        let mut prompt = String::new();
        for (index, block) in step.prompt.iter().enumerate() {
            if index > 0 {
                prompt.push('\n');
            }
            match block {
                PromptBlock::Text(template) => template.render_into(&scope, &mut prompt)?,
                PromptBlock::File(_) => prompt.push_str(files.next().map_or("", String::as_str)),
            }
        }
        let title = render(step.title.as_ref(), &scope)?;
        let session_key = run.lasting_session(&step.session, &scope)?.map(|key| {
            let digest = Digest::new("session").bytes(&run.workflow(slot.step().frame()).name);
            digest.bytes(&run.step(slot.step()).id).bytes(&site.environment).bytes(&agent.provider).bytes(key).hex()
        });
        let (resume, lost) = match &step.session {
            Session::Agent(id) => (Some(Resume::Agent(id.clone())), false),
            Session::Step(source) => {
                let session = run.session_of(slot.step().sibling(*source), &agent);
                let lost = session.is_none() && *source != slot.step().index();
                (session, lost)
            }
            _ => (None, false),
        };
        let token = self.token_hash(execution);
        let job =
            self.open(Work::Agent { slot, site, agent, prompt: prompt.into(), token, title, resume, session_key });
        if lost {
            let note = "the step that it continues left no session for this provider, so it starts a new one";
            self.emit(Entry::Reported(job, Report::Note(note.into())));
        }
        Ok(())
    }

    pub(super) fn start_command(&mut self, slot: SlotRef, step: &CommandStep) -> Result<(), Fault> {
        let execution = self.run.next_execution(slot);
        let mut scope = self.run.slot_scope(slot);
        scope.execution = Some(execution);
        let site = self.run.site(&step.process, &scope, execution)?;
        let line = match &step.run {
            Program::Shell(source) => CommandLine::Shell(source.clone()),
            Program::Argv(words) => {
                CommandLine::Argv(words.iter().map(|word| word.render(&scope)).collect::<Result<_, _>>()?)
            }
        };
        let stdin = render(step.stdin.as_ref(), &scope)?;
        self.open(Work::Command { slot, site, line, stdin });
        Ok(())
    }
}

pub(super) fn render(template: Option<&Template>, scope: &dyn Scope) -> Result<Option<String>, EvalError> {
    template.map(|template| template.render(scope)).transpose()
}

impl Run {
    fn site(&self, process: &Process, scope: &RunScope<'_>, execution: ExecutionId) -> Result<Site, Fault> {
        let environment = process.environment.resolve(scope)?;
        let mut site = Site { environment: environment.name.clone(), ..Site::default() };
        if let Some(worktree) = &environment.worktree {
            let owner = Digest::new("checkout").bytes(&environment.name);
            let owner = match (worktree.scope, &self.origin.conversation) {
                (WorktreeScope::Step, _) => owner.bytes(execution.as_bytes()),
                (WorktreeScope::Conversation, Some(conversation)) => owner.bytes(conversation),
                (WorktreeScope::Run | WorktreeScope::Conversation, _) => owner.bytes(self.id.as_bytes()),
            };
            site.checkout = Some(format!("{}-{}", environment.name, &owner.hex()[..16]));
            if let WorktreeMode::BranchOff { new_branch, .. } = &worktree.mode {
                site.new_branch = Some(new_branch.render(scope)?);
            }
        }
        for (name, parts) in &process.env {
            let pieces = parts.iter().map(|part| match part {
                EnvPart::Text(template) => template.render(scope).map(Piece::Text),
                EnvPart::Connection { slug, name } => Ok(Piece::Secret { slug: slug.clone(), name: name.clone() }),
            });
            site.env.insert(name.clone(), pieces.collect::<Result<_, _>>()?);
        }
        Ok(site)
    }

    /// Where an execution works.
    pub(crate) fn place(&self, job: JobId) -> Option<Place> {
        let work = &self.job(job).work;
        let (site, process) = (work.site()?, self.step(work.slot()?.step()).kind.process()?);
        let environment = Arc::clone(process.environment.choices().find(|choice| choice.name == site.environment)?);
        Some(Place {
            daemon: environment.daemon.clone().filter(|_| !self.origin.local),
            checkout: site.checkout.clone().unwrap_or_default(),
            new_branch: site.new_branch.clone(),
            environment,
        })
    }

    /// What names a session that outlasts the run.
    pub(super) fn lasting_session(&self, session: &Session, scope: &dyn Scope) -> Result<Option<String>, Fault> {
        match session {
            Session::Conversation => Ok(self.origin.conversation.clone()),
            Session::Key(key) => match key.render(scope)? {
                key if key.trim().is_empty() || key.chars().count() > LONGEST_SESSION_KEY => Err(Fault::expression(
                    format!("the continuation key must have between 1 and {LONGEST_SESSION_KEY} characters"),
                )),
                key => Ok(Some(key)),
            },
            _ => Ok(None),
        }
    }

    fn session_of(&self, step: StepRef, successor: &Agent) -> Option<Resume> {
        let job = self.job(self.node(step).session?);
        let same_provider = matches!(&*job.work, Work::Agent { agent, .. } if agent.provider == successor.provider);
        job.session.clone().filter(|_| same_provider).map(Resume::Session)
    }

    pub(crate) fn keeps_session(&self, step: StepRef) -> bool {
        self.program.kept_sessions.contains(&(self.frames[step.frame()].workflow, step.index()))
    }

    pub(super) fn over_budget(&self, step: StepRef) -> Failure {
        let (spent, limit) = self.budget(step).map_or((0.0, 0.0), |budget| (budget.spent, budget.limit));
        Failure::new(FailureClass::BudgetExceeded, format!("${spent:.2} of a budget of ${limit:.2} is spent"))
    }
}
