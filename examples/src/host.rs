//! The one place where an engine is put together.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use paseo_config::Plan;
use paseo_engine::store::{PostgresStore, SqliteStore, Store};
use paseo_engine::{Builder, Engine};
use paseo_providers::connections::Connections;
use paseo_providers::daemon::{self, Daemons, EitherDaemon};
use paseo_providers::dry_run::DryRun;
use paseo_providers::git::GitPush;
use paseo_providers::local::Local;

use crate::host_file::HostFile;
use crate::options::{Options, StoreLocation};
use crate::project::Project;

/// What an engine is made from. It holds none of the project's files, so stored runs work while those are broken.
pub(crate) struct Host {
    pub(crate) project: Project,
    pub(crate) file: HostFile,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) connections: Connections,
    pub(crate) daemons: Daemons,
}

impl Host {
    pub(crate) async fn open(options: &Options) -> Result<Self> {
        let (project, file) = (options.project()?, options.host_file()?);
        let store = open_store_with_lease(options, file.lease()).await?;
        let mut settings = daemon::Settings::default();
        settings.public_url.clone_from(&file.public_url);
        let daemons = Daemons::new(Arc::clone(&store), settings);
        Ok(Self { project, connections: file.connections(), file, store, daemons })
    }

    /// A builder with every adapter that steps act through. Sources of events are for the caller to add.
    pub(crate) fn builder(&self, plan: Plan) -> Result<Builder> {
        let local = self.local()?;
        let builder = self.connections.install(Builder::new(plan, Arc::clone(&self.store)), &self.store);
        Ok(builder
            .people(self.file.people()?)
            .runner(local.clone())
            .machine(local)
            .daemons(EitherDaemon::new(self.daemons.clone()))
            .action(GitPush::NAME, GitPush::new()))
    }

    /// An engine for one command, which drives only the runs that it is asked to.
    pub(crate) async fn engine(&self, plan: Plan) -> Result<Engine> {
        let daemons = EitherDaemon::new(self.daemons.clone()).with_stand_in("`run --local` needs none");
        Ok(self.builder(plan)?.daemons(daemons).adopt(false).start().await?)
    }

    /// An engine that only looks at runs. Given `--store`, it needs no project.
    pub(crate) async fn reader(options: &Options) -> Result<Engine> {
        let people = options.host_file()?.people()?;
        Ok(Builder::new(Plan::default(), open_store(options).await?).people(people).adopt(false).start().await?)
    }

    /// An engine that performs and stores nothing.
    pub(crate) async fn dry_run(options: &Options, script: DryRun) -> Result<Engine> {
        let project = options.project()?;
        let files = Local::new(project.dir(), project.state_path()?);
        Ok(script.files(files).engine(options.host_file()?.people()?).await?)
    }

    pub(crate) fn local(&self) -> Result<Local> {
        let settings = &self.file.local;
        let local = Local::new(self.project.dir(), self.project.state_dir()?);
        let mut local = local.hide(self.file.hidden_variables()).pass(&settings.pass_env);
        if let Some(most) = settings.max_agents {
            local = local.max_agents(most);
        }
        // The demo agent is this program, which need not be on the `PATH`.
        Ok(local.program("paseo-flow", std::env::current_exe().context("cannot find this program's own file")?))
    }
}

/// The store, for a command that drives no run.
pub(crate) async fn open_store(options: &Options) -> Result<Arc<dyn Store>> {
    open_store_with_lease(options, PostgresStore::DEFAULT_LEASE).await
}

async fn open_store_with_lease(options: &Options, lease: Duration) -> Result<Arc<dyn Store>> {
    Ok(match options.store_location()? {
        StoreLocation::Sqlite(path) => {
            Arc::new(SqliteStore::open(&path).with_context(|| format!("cannot open the store {}", path.display()))?)
        }
        StoreLocation::Postgres(url) => {
            Arc::new(PostgresStore::connect_with_lease(&url, lease).await.context("cannot open the store")?)
        }
    })
}

/// Does `work` with an engine, and shuts it down whatever comes of that, so that its leases are free at once.
pub(crate) async fn using<T>(engine: Engine, work: impl AsyncFnOnce(&Engine) -> Result<T>) -> Result<T> {
    let outcome = work(&engine).await;
    engine.shutdown().await;
    outcome
}
