//! The commands: each joins the stages that it needs, and prints the result.

mod bootstrap;
mod cluster;
mod load;
mod local;
mod output;
mod push;
mod status;

pub use output::Terminal;

use crate::cli::{Command, Sources, about};
use crate::events::Events;
use crate::images::{Images, Summary};
use crate::interrupt::Interrupt;
use crate::problem::Problem;
use crate::{pack, sources};
use anyhow::{Result, bail};

/// What every command works with.
struct Context<'a> {
    terminal: &'a Terminal,
    events: Events,
    interrupt: Interrupt,
}

pub async fn run(command: Command, terminal: &Terminal) -> Result<()> {
    let context = Context { terminal, events: terminal.events(), interrupt: Interrupt::listen()? };
    match command {
        Command::Up(arguments) => cluster::up(*arguments, &context).await,
        Command::Status(arguments) => status::status(arguments, &context).await,
        Command::Repair(arguments) => status::repair(*arguments, &context).await,
        Command::Down(arguments) => cluster::down(*arguments, &context).await,
        Command::Load(arguments) => load::load(*arguments, &context).await,
        Command::Render(arguments) => cluster::render(*arguments, &context).await,
        Command::Pack(arguments) => local::pack(arguments, &context).await,
        Command::Inspect(arguments) => local::inspect(arguments, &context).await,
        Command::Serve(arguments) => local::serve(arguments, &context).await,
        Command::Push(arguments) => push::push(*arguments, &context).await,
        Command::Bootstrap(arguments) => bootstrap::bootstrap(*arguments, &context).await,
        Command::Completions { shell } => terminal.raw(&about::completions(shell)),
        Command::Man => terminal.raw(&about::man_page()?),
        Command::Injector(arguments) => local::injector(&arguments, &context),
    }
}

impl Context<'_> {
    async fn open(&self, sources: &Sources) -> Result<Images> {
        let sources = sources.clone();
        self.blocking(move |events| {
            let opened = sources::open(&sources.request()?, events)?;
            let Some(expected) = sources.expect_sha256 else { return Ok(opened.images) };
            let actual = match opened.carried {
                Some(carried) => carried,
                None => pack::pack(&opened.images, events, &mut |_| Ok(()))?.sha256,
            };
            if actual != expected {
                let message =
                    format!("the payload's sha256 checksum is {}, not the expected {}", actual.hex(), expected.hex());
                bail!(
                    Problem::new(message)
                        .hint("this is not what was packed: check the checksum, or copy the payload again")
                );
            }
            Ok(opened.images)
        })
        .await
    }

    /// Runs work that leaves nothing behind, and so can be abandoned on an interrupt.
    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Events) -> Result<T> + Send + 'static) -> Result<T> {
        let events = self.events.clone();
        self.interrupt.unless(async { tokio::task::spawn_blocking(move || work(&events)).await? }).await
    }
}

/// The names to pull, one a line.
fn pull_names(images: &[Summary]) -> String {
    images.iter().filter_map(|image| image.pull.as_ref()).map(|name| format!("{name}\n")).collect()
}

fn pulled_from(images: Vec<Summary>, registry: &str) -> Vec<Summary> {
    images.into_iter().map(|image| image.pulled_from(registry)).collect()
}
