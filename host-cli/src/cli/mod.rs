//! The command line. Commands, flags and their defaults are public: they can be added to, never changed.

pub mod about;
mod applications;
mod bootstrap;
mod cluster;
mod help;
mod local;
mod login;
mod manifests;
mod registries;
mod settings;
mod shared;
mod sources;
mod values;

pub use applications::{Apply, HistoryOf, Rollback, Sites};
pub use bootstrap::Bootstrap;
pub use cluster::{Add, Adding, Down, Load, Prune, Render, Repair, Rm, Status, Up};
pub use local::{Cache, Extract, Injector, Inspect, Pack, Program, Push, Serve};
pub use login::{Login, seed_source};
pub use manifests::{HelmPlugin, ImagesOf, Rewrite};
pub use registries::RegistryAccess;
pub use shared::{InjectorFiles, Output, OutputFormat};
pub use sources::{Sources, Waiver, paths_in};

use clap::{FromArgMatches, Parser, Subcommand};

/// Put container images into a Kubernetes cluster that has no registry.
#[derive(Parser)]
#[command(name = "ociseed", version = about::VERSION, max_term_width = 110, before_help = "Example: ociseed up app.tar")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Subcommand)]
pub enum Command {
    /// Install a stick's application: its images, and then its charts
    ///
    /// It checks the signature and the version, starts a seed or adds to it, installs each entry with Helm, and writes a receipt.
    #[command(before_help = "Example: ociseed apply /mnt/usb/seed")]
    Apply(Box<Apply>),
    /// Go back to an application's last good version, with no stick
    #[command(before_help = "Example: ociseed rollback shop")]
    Rollback(Box<Rollback>),
    /// List the changes of a seed
    #[command(before_help = "Example: ociseed history")]
    History(HistoryOf),
    /// List what the sites' receipts say
    #[command(before_help = "Example: ociseed sites /mnt/usb/sites")]
    Sites(Sites),
    /// What `apply` has helm run as its post-renderer
    #[command(name = ociseed_install::POST_RENDER_COMMAND, hide = true)]
    PostRender { job: std::path::PathBuf },
    /// Start a seed, and prove it with a real pull
    ///
    /// It prints the names to pull. A seed that is already running gets exactly these images and settings.
    #[command(before_help = "Example: ociseed up app.tar")]
    Up(Box<Up>),
    /// Put more images into a running seed, or change its settings
    ///
    /// It keeps its other images, and each setting that no flag changes. With no SOURCE, it changes only settings.
    #[command(before_help = "Example: ociseed add /mnt/usb/update")]
    Add(Box<Add>),
    /// Take images out of a seed, unless something needs them
    #[command(before_help = "Example: ociseed rm example.com/team/app:1")]
    Rm(Box<Rm>),
    /// Take out of a seed the images that nothing needs
    ///
    /// Those of the last `add` stay.
    #[command(before_help = "Example: ociseed prune --keep 2")]
    Prune(Box<Prune>),
    /// Show a seed's images, address and health
    #[command(before_help = "Example: ociseed status -o json")]
    Status(Status),
    /// Make a seed whole again, with no source files
    #[command(before_help = "Example: ociseed repair")]
    Repair(Box<Repair>),
    /// Remove everything that a seed made, and nothing else
    #[command(before_help = "Example: ociseed down -n tools --name seed")]
    Down(Box<Down>),
    /// Have every node pull every image, and leave nothing running
    ///
    /// With no SOURCE, it loads from the running seed.
    #[command(before_help = "Example: ociseed load app.tar --mirror")]
    Load(Box<Load>),
    /// Print a seed's objects as YAML, with no cluster
    #[command(
        before_help = "Example: ociseed render app.tar --carrier registry.k8s.io/pause:3.10 | kubectl apply --server-side -f -"
    )]
    Render(Box<Render>),
    /// Write a payload to carry across the gap, and print its checksum
    #[command(before_help = "Example: ociseed pack docker://nginx:1.27 app.tar --to /mnt/usb/seed")]
    Pack(Box<Pack>),
    /// Verify a source, and list what it holds
    #[command(before_help = "Example: ociseed inspect /mnt/usb/seed")]
    Inspect(Box<Inspect>),
    /// Write out the charts and files of a stick or a seed
    #[command(before_help = "Example: ociseed extract /mnt/usb/seed --to app")]
    Extract(Box<Extract>),
    /// Print the images that manifests or charts need
    #[command(before_help = "Example: ociseed images ./chart --values site.yaml")]
    Images(Box<ImagesOf>),
    /// Print manifests with each image pointed at the seed
    ///
    /// No other byte changes.
    #[command(before_help = "Example: ociseed rewrite vendor.yaml --pin /mnt/usb/seed | kubectl apply -f -")]
    Rewrite(Box<Rewrite>),
    /// Write out the plugin that runs `rewrite` from Helm 4
    #[command(before_help = "Example: ociseed helm-plugin --to ociseed-plugin && helm plugin install ociseed-plugin")]
    HelmPlugin(HelmPlugin),
    /// Run the same read-only registry on this machine
    #[command(before_help = "Example: ociseed serve app.tar --listen 127.0.0.1:5000")]
    Serve(Box<Serve>),
    /// Copy images into a permanent registry, digests intact
    #[command(before_help = "Example: ociseed push /mnt/usb/seed --to registry.example.com/mirror")]
    Push(Box<Push>),
    /// Prepare a seed for a node that has no cluster yet
    #[command(before_help = "Example: ociseed bootstrap k8s-images.tar --to site --url http://files.internal/seed")]
    Bootstrap(Box<Bootstrap>),
    /// Show or prune the cache of downloads
    #[command(before_help = "Example: ociseed cache --prune --older-than 30d")]
    Cache(Cache),
    /// Write out an embedded injector or agent
    #[command(before_help = "Example: ociseed injector --arch arm64 --to ociseed-injector")]
    Injector(Injector),
    /// Print the JSON Schema of ociseed.yaml, for an editor
    #[command(before_help = "Example: ociseed schema > ociseed.schema.json")]
    Schema,
    /// Print shell completions
    #[command(before_help = "Example: ociseed completions bash > /etc/bash_completion.d/ociseed")]
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
    /// Print the man page
    #[command(hide = true)]
    Man,
}

/// Exits with status 2 on a wrong call.
pub fn parse() -> Cli {
    let mut command = about::command();
    Cli::from_arg_matches(&command.get_matches_mut()).unwrap_or_else(|error| error.format(&mut command).exit())
}
