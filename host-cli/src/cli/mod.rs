//! The command line. Commands, flags and their defaults are public: they can be added to, never changed.

pub mod about;
mod bootstrap;
mod cluster;
mod manifests;
mod shared;
mod values;

pub use bootstrap::Bootstrap;
pub use cluster::{Add, Down, Load, Login, Prune, Render, Repair, Rm, Status, Up, seed_source};
pub use manifests::{HelmPlugin, ImagesOf, Rewrite};
pub use shared::{InjectorFiles, Output, OutputFormat, RegistryAccess, Sources, Waiver, paths_in};

use clap::{Args, FromArgMatches, Parser, Subcommand};
use ociseed_images::remote::Address;
use ociseed_kube::forward::ServiceAddress;
use ociseed_node::Arch;
use std::ffi::OsString;
use std::path::PathBuf;

/// Put container images into a Kubernetes cluster that has no registry.
#[derive(Parser)]
#[command(name = "ociseed", version, max_term_width = 110, before_help = "Example: ociseed up app.tar")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Subcommand)]
pub enum Command {
    /// Seed the cluster, prove it with a real pull, and print the names to pull
    #[command(before_help = "Example: ociseed up app.tar")]
    Up(Box<Up>),
    /// Put more images into a running seed. It keeps its other images, and each setting that no flag changes. With no SOURCE, it changes only settings
    #[command(before_help = "Example: ociseed add /mnt/usb/update")]
    Add(Box<Add>),
    /// Take images out of a running seed, unless something needs them
    #[command(before_help = "Example: ociseed rm example.com/team/app:1")]
    Rm(Box<Rm>),
    /// Take out of a running seed the images that nothing needs, but for those of the last `add`
    #[command(before_help = "Example: ociseed prune --keep 2")]
    Prune(Box<Prune>),
    /// Show a seed's images, address and health
    #[command(before_help = "Example: ociseed status -o json")]
    Status(Status),
    /// Make the cluster match a seed's stored spec again, with no source files
    #[command(before_help = "Example: ociseed repair")]
    Repair(Box<Repair>),
    /// Remove everything that a seed made, and nothing else
    #[command(before_help = "Example: ociseed down -n tools --name seed")]
    Down(Box<Down>),
    /// Have every node pull every image, and leave nothing running. With no SOURCE, load from the running seed
    #[command(before_help = "Example: ociseed load app.tar --mirror")]
    Load(Box<Load>),
    /// Print a seed's objects as YAML, with no cluster
    #[command(
        before_help = "Example: ociseed render app.tar --carrier registry.k8s.io/pause:3.10 | kubectl apply --server-side -f -"
    )]
    Render(Box<Render>),
    /// Write a payload, to carry across the gap, and print its checksum
    #[command(before_help = "Example: ociseed pack docker://nginx:1.27 app.tar --to /mnt/usb/seed")]
    Pack(Box<Pack>),
    /// Verify a source, and list its images, charts, files and attachments
    #[command(before_help = "Example: ociseed inspect /mnt/usb/seed")]
    Inspect(Box<Inspect>),
    /// Write out the charts and files of a stick or a seed
    #[command(before_help = "Example: ociseed extract /mnt/usb/seed --to app")]
    Extract(Box<Extract>),
    /// Print the images that manifests, a chart or a kustomization need
    #[command(before_help = "Example: ociseed images ./chart --values site.yaml")]
    Images(Box<ImagesOf>),
    /// Print manifests with each image pointed at the seed, and no other byte changed
    #[command(before_help = "Example: ociseed rewrite vendor.yaml --pin /mnt/usb/seed | kubectl apply -f -")]
    Rewrite(Box<Rewrite>),
    /// Write out the plugin that makes `rewrite` a post-renderer of Helm 4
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
    /// Show or prune the cache of what was downloaded from registries
    #[command(before_help = "Example: ociseed cache --prune --older-than 30d")]
    Cache(Cache),
    /// Write out an embedded injector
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

#[derive(Args)]
pub struct Pack {
    /// The folder to write. A payload that is there is replaced; anything else is refused
    #[arg(long, value_name = "DIR")]
    pub to: PathBuf,
    /// Write a delta, without the layers that this has: a file from `inspect --inventory`, or any SOURCE. Once for each site
    #[arg(long, value_name = "INVENTORY|SOURCE")]
    pub since: Vec<OsString>,
    /// Carry new layers whole, and not as patches against those that the site has
    #[arg(long, requires = "since")]
    pub no_patch: bool,
    /// The size of each file, up to 32Mi. A FAT32 folder holds about 32,000
    #[arg(long, value_name = "SIZE", default_value = "1Mi", value_parser = values::chunk_size)]
    pub chunk_size: usize,
    /// Sign the payload with your cosign, and this key as that takes it. No service is told
    #[arg(long, value_name = "KEY")]
    pub sign_key: Option<OsString>,
    /// Do not ask before replacing the backup of another seed, or a backup with less than a whole one
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub login: Login,
}

#[derive(Args)]
pub struct Inspect {
    /// Also write a list of the blobs, for `pack --since`. No layer is then downloaded
    #[arg(long, value_name = "FILE")]
    pub inventory: Option<PathBuf>,
    /// Fail unless the sources hold every image that these manifests need, for each --platform
    #[arg(long, value_name = "PATH")]
    pub covers: Vec<PathBuf>,
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub login: Login,
}

#[derive(Args)]
pub struct Extract {
    /// The folder to write into. Its other files stay
    #[arg(long, value_name = "DIR")]
    pub to: PathBuf,
    /// Replace files that differ, without asking
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub login: Login,
}

#[derive(Args)]
pub struct Serve {
    /// Port 0 takes any free one
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:5000", value_parser = values::socket_address)]
    pub listen: std::net::SocketAddr,
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub login: Login,
}

#[derive(Args)]
pub struct Push {
    /// Each image goes to REGISTRY/PREFIX/ followed by its full name
    #[arg(long, value_name = "REGISTRY[/PREFIX]", value_parser = Address::parse, required_unless_present = "to_service")]
    pub to: Option<Address>,
    /// Reach the registry by a port-forward to this Service, in plain HTTP. --to then only gives its name
    #[arg(long, value_name = "NAMESPACE/NAME:PORT", value_parser = ServiceAddress::parse)]
    pub to_service: Option<ServiceAddress>,
    /// Leave out each image's original host: library/nginx, not docker.io/library/nginx
    #[arg(long)]
    pub strip_host: bool,
    /// Keep only the last part of each repository, for a registry that limits depth: nginx
    #[arg(long)]
    pub flatten: bool,
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub access: cluster::Login,
}

#[derive(Args)]
pub struct Cache {
    /// Remove what it holds
    #[arg(long)]
    pub prune: bool,
    /// Remove only what no run has used for this long, such as 30d
    #[arg(long, value_name = "DURATION", requires = "prune", value_parser = humantime::parse_duration)]
    pub older_than: Option<std::time::Duration>,
}

#[derive(Args)]
pub struct Injector {
    /// Its architecture
    #[arg(long, default_value = "amd64")]
    pub arch: Arch,
    /// The file to write, or - for standard output
    #[arg(long, value_name = "FILE")]
    pub to: PathBuf,
    #[command(flatten)]
    pub injectors: InjectorFiles,
}

/// Exits with status 2 on a wrong call.
pub fn parse() -> Cli {
    let mut command = about::command();
    Cli::from_arg_matches(&command.get_matches_mut()).unwrap_or_else(|error| error.format(&mut command).exit())
}
