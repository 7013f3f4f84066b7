//! The flags of the commands that need no cluster.

use super::{InjectorFiles, Login, Sources, values};
use clap::Args;
use ociseed_images::remote::Address;
use ociseed_kube::forward::ServiceAddress;
use ociseed_node::Arch;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Args)]
pub struct Pack {
    /// The folder to write. A payload that is there is replaced; anything else is refused
    #[arg(long, value_name = "DIR")]
    pub to: PathBuf,
    /// Write a delta, without the layers that these sites have
    ///
    /// Give a folder of receipts or, once for each site, a receipt, a file from `inspect --inventory` or any SOURCE.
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
    /// Put a static ociseed beside the chunks, for a site that has none [default: this program]
    #[arg(long, value_name = "FILE", num_args = 0..=1)]
    pub with_program: Option<Option<PathBuf>>,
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
    pub login: Login,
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

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Program {
    Injector,
    Agent,
}

#[derive(Args)]
pub struct Injector {
    /// Its architecture
    #[arg(long, default_value = "amd64")]
    pub arch: Arch,
    /// The file to write, or - for standard output
    #[arg(long, value_name = "FILE")]
    pub to: PathBuf,
    /// The program to write
    #[arg(long, default_value = "injector")]
    pub program: Program,
    #[command(flatten)]
    pub injectors: InjectorFiles,
}
