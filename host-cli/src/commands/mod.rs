//! The commands: each joins the stages that it needs, and prints the result.

mod admission;
mod applications;
mod backup;
mod beside;
mod bootstrap;
mod cache;
mod change;
mod cluster;
mod declared;
mod down;
mod extract;
mod inspect;
mod load;
mod local;
mod manifests;
mod needs;
mod open;
mod output;
mod pack;
mod push;
mod render;
mod repair;
mod report;
mod rewrite;
mod seed_source;
mod since;
mod status;
mod status_output;
mod trust;

pub use output::Terminal;

use crate::cli::{Command, RegistryAccess, about};
use anyhow::Result;
use ociseed_base::{Events, Interrupt, Problem};
use ociseed_images::Summary;
use ociseed_images::remote::Registries;
use std::sync::{Arc, OnceLock};

/// What every command works with.
struct Context<'a> {
    terminal: &'a Terminal,
    events: Events,
    interrupt: Interrupt,
    registries: OnceLock<Arc<Registries>>,
    /// Set once the user has been told which cluster is meant.
    announced: OnceLock<()>,
    /// Those of the first seed that is a source.
    seed_settings: OnceLock<ociseed_images::pack::Settings>,
    /// That seed itself.
    source_seed: OnceLock<(ociseed_kube::Api, ociseed_cluster::SeedSpec)>,
}

pub async fn run(command: Command, terminal: &Terminal) -> Result<()> {
    let context = Context {
        terminal,
        events: terminal.events(),
        interrupt: Interrupt::listen()?,
        registries: OnceLock::new(),
        announced: OnceLock::new(),
        seed_settings: OnceLock::new(),
        source_seed: OnceLock::new(),
    };
    match command {
        Command::Apply(arguments) => Box::pin(applications::apply(*arguments, &context)).await,
        Command::Rollback(arguments) => Box::pin(applications::rollback(*arguments, &context)).await,
        Command::History(arguments) => applications::history(&arguments, &context).await,
        Command::Sites(arguments) => applications::sites(&arguments, &context),
        Command::PostRender { job } => terminal.raw(&ociseed_install::post_render(&job)?),
        Command::Up(arguments) => change::up(*arguments, &context).await,
        Command::Add(arguments) => change::add(*arguments, &context).await,
        Command::Rm(arguments) => change::rm(*arguments, &context).await,
        Command::Prune(arguments) => change::prune(*arguments, &context).await,
        Command::Status(arguments) => status::status(arguments, &context).await,
        Command::Repair(arguments) => repair::repair(*arguments, &context).await,
        Command::Down(arguments) => down::down(*arguments, &context).await,
        Command::Load(arguments) => load::load(*arguments, &context).await,
        Command::Render(arguments) => render::render(*arguments, &context).await,
        Command::Pack(arguments) => pack::pack(*arguments, &context).await,
        Command::Inspect(arguments) => inspect::inspect(*arguments, &context).await,
        Command::Extract(arguments) => extract::extract(*arguments, &context).await,
        Command::Images(arguments) => manifests::images(*arguments, &context).await,
        Command::Rewrite(arguments) => rewrite::rewrite(*arguments, &context).await,
        Command::HelmPlugin(arguments) => local::helm_plugin(&arguments, &context),
        Command::Serve(arguments) => local::serve(*arguments, &context).await,
        Command::Push(arguments) => push::push(*arguments, &context).await,
        Command::Bootstrap(arguments) => bootstrap::bootstrap(*arguments, &context).await,
        Command::Cache(arguments) => cache::cache(&arguments, &context),
        Command::Completions { shell } => terminal.raw(&about::completions(shell)),
        Command::Schema => terminal.raw(ociseed_declaration::schema().as_bytes()),
        Command::Man => terminal.raw(&about::man_page()?),
        Command::Injector(arguments) => local::injector(&arguments, &context),
    }
}

impl Context<'_> {
    /// The same for the whole run.
    fn registries(&self, access: &RegistryAccess) -> Arc<Registries> {
        self.registries.get_or_init(|| Registries::new(access.options(), &self.events).into()).clone()
    }

    /// Asks whether `loss` is acceptable, unless `--yes` has said so.
    async fn confirm(&self, loss: Problem, yes: bool) -> Result<()> {
        self.interrupt.unless(async { Ok(self.events.confirm(loss, yes).await?) }).await
    }

    /// Runs work that leaves nothing behind, and so can be abandoned on an interrupt.
    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Events) -> Result<T> + Send + 'static) -> Result<T> {
        let events = self.events.clone();
        self.interrupt.unless(async { tokio::task::spawn_blocking(move || work(&events)).await? }).await
    }
}

/// The names to pull, one a line.
fn pull_names(images: &[Summary]) -> String {
    let current = images.iter().filter(|image| !image.is_superseded());
    current.filter_map(|image| image.pull.as_ref()).map(|name| format!("{name}\n")).collect()
}

fn pulled_from(images: Vec<Summary>, registry: &str) -> Vec<Summary> {
    images.into_iter().map(|image| image.pulled_from(registry)).collect()
}
