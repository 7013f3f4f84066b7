//! The flags of the commands that concern a cluster.

use super::login::{Access, Existing, Login};
use super::settings::{Mirror, Program, SelfRepair, Shape, StorageFlags};
use super::values::{MAX_REPLICAS, duration};
use super::{InjectorFiles, Sources};
use anyhow::Result;
use clap::Args;
use ociseed_base::WrongCall;
use ociseed_cluster::{Command, OnFailure, Probe, Request, Settings, WatchOptions};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
pub struct Up {
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub seeding: Seeding,
}

/// What the commands that can start a seed share.
#[derive(Args)]
pub struct Seeding {
    #[command(flatten)]
    pub shape: Shape,
    #[command(flatten)]
    storage: StorageFlags,
    #[command(flatten)]
    pub run: Run,
    #[command(flatten)]
    mirror: Mirror,
    #[command(flatten)]
    self_repair: SelfRepair,
    #[command(flatten)]
    pub access: Access,
}

#[derive(Args)]
#[command(next_help_heading = "Checks")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Run {
    #[command(flatten)]
    probe: ProbeFlags,
    /// Report what is in the way, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Leave a failed run's objects in the cluster, to look at
    #[arg(long)]
    keep_on_failure: bool,
    /// Do not ask before dropping what the running seed has
    #[arg(short, long)]
    yes: bool,
    /// Seed images that no node can run, too
    #[arg(long)]
    pub any_platform: bool,
}

#[derive(Args)]
struct ProbeFlags {
    /// Which nodes prove the seed with a real pull
    #[arg(long, value_name = "NODES", default_value = "one")]
    probe: Probe,
    /// The same as --probe none
    #[arg(long, conflicts_with = "probe")]
    no_probe: bool,
}

impl ProbeFlags {
    fn choice(&self) -> Probe {
        if self.no_probe { Probe::None } else { self.probe }
    }
}

impl Seeding {
    pub fn request(&self, command: Command) -> Result<Request> {
        let mut request = self.shape.request(command)?;
        request.flags.mirror = self.mirror.options();
        request.flags = self.storage.added_to(request.flags)?;
        request.flags.self_repair = self.self_repair.choice();
        request.program = self.self_repair.program.file.clone();
        request.probe = self.run.probe.choice();
        request.on_failure = if self.run.keep_on_failure { OnFailure::Keep } else { OnFailure::Undo };
        request.dry_run = self.run.dry_run;
        request.any_platform = self.run.any_platform;
        request.is_confirmed = self.run.yes;
        Ok(self.access.added_to(request))
    }
}

#[derive(Args)]
#[command(mut_arg("sources", |sources| sources.required_unless_present(clap::builder::Resettable::Reset)))]
pub struct Add {
    #[command(flatten)]
    pub adding: Adding,
    #[command(flatten)]
    pub up: Up,
}

/// What `add` and `apply` share.
#[derive(Args)]
pub struct Adding {
    /// Take a lower version of an application, other content under a version that the seed has, or a key that it has revoked
    #[arg(long)]
    pub force: bool,
    /// Take a key from the seed for good, by its file or by the fingerprint that `status` shows
    #[arg(long, value_name = "KEY")]
    pub untrust: Vec<PathBuf>,
    /// Change the seed's password. The old one works until the next repair or other change
    #[arg(long)]
    pub new_password: bool,
    /// Say that the seed had no --verify-key or --signed-by, where its record was lost and nothing tells that
    #[arg(long, conflicts_with_all = ["verify_key", "signed_by"])]
    pub no_keys: bool,
}

impl Adding {
    pub fn command(&self) -> Command {
        Command::Add { changes_password: self.new_password, says_no_keys: self.no_keys }
    }
}

#[derive(Args)]
#[command(
    mut_arg("sources", |sources| sources.required_unless_present(clap::builder::Resettable::Reset)),
    mut_arg("self_repair", |flag| flag.hide(true)),
    mut_arg("no_self_repair", |flag| flag.hide(true)),
    mut_arg("program", |flag| flag.hide(true)),
    mut_arg("node", |node| node.help("Load only these nodes")),
    mut_arg("selector", |selector| selector.help("Load only nodes with these labels"))
)]
pub struct Load {
    /// How many nodes pull at once
    #[arg(long, value_name = "NODES", default_value = "10", value_parser = clap::value_parser!(u16).range(1..))]
    pub parallel: u16,
    /// Leave the seed, and a small pod on each node that holds the images against garbage collection, until `down`
    #[arg(long)]
    pub keep: bool,
    /// Also load images whose preloaded copies the kubelet would then no longer start
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub up: Up,
}

impl Load {
    pub fn request(&self) -> Result<Request> {
        let mut request = self.up.seeding.request(Command::Up)?;
        if request.flags.self_repair.is_some() {
            anyhow::bail!(WrongCall("self-repair is a setting of `up` and `add`".into()));
        }
        request.command = Command::Load(ociseed_cluster::Load {
            // Here they say which nodes get the images. The seed may run on any.
            nodes: std::mem::take(&mut request.flags.nodes),
            parallel: self.parallel.into(),
            has_sources: self.up.sources.has_any(),
            keeps: self.keep,
            is_forced: self.force,
        });
        Ok(request)
    }
}

#[derive(Args)]
pub struct Down {
    /// Remove the seed even if a node's registry files cannot be restored, a pod does not stop, or a newer release made it
    #[arg(long)]
    pub force: bool,
    /// Do not ask, although something needs the seed
    #[arg(short, long)]
    pub yes: bool,
    /// List what would be removed, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub injectors: InjectorFiles,
    #[command(flatten)]
    pub existing: Existing,
}

#[derive(Args)]
pub struct Status {
    /// Also have each node pull, to see whether it reaches the seed and has the mirror
    #[arg(long, conflicts_with = "all_namespaces")]
    pub nodes: bool,
    /// List every seed in the cluster
    #[arg(short = 'A', long, conflicts_with_all = ["namespace", "name"])]
    pub all_namespaces: bool,
    /// Also write a .tar.gz with the seed's objects, events and logs, to send to somebody. It has no password and no image
    #[arg(long, value_name = "FILE", conflicts_with = "all_namespaces")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub existing: Existing,
}

#[derive(Args)]
pub struct Repair {
    /// Change the number of replicas [default: what the seed was given]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_REPLICAS.into()))]
    replicas: Option<u32>,
    /// Which nodes prove the seed with a real pull
    #[arg(long, value_name = "NODES", default_value = "one")]
    probe: Probe,
    /// Report what is in the way, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Stay, and repair whenever the nodes or the seed's objects call for it
    #[arg(long, conflicts_with_all = ["dry_run", "replicas", "StorageFlags", "program"])]
    watch: bool,
    /// How long a replica then waits for a node that is down or drained, before it moves to another
    #[arg(long, value_name = "DURATION", default_value = "5m", requires = "watch", value_parser = duration)]
    node_grace: Duration,
    /// Serve /metrics and /ready on this port of every address
    #[arg(long, value_name = "PORT", requires = "watch")]
    metrics_port: Option<u16>,
    #[command(flatten)]
    program: Program,
    #[command(flatten)]
    storage: StorageFlags,
    #[command(flatten)]
    pub injectors: InjectorFiles,
    #[command(flatten)]
    pub existing: Existing,
}

impl Repair {
    pub fn watch_options(&self) -> Option<WatchOptions> {
        self.watch.then_some(WatchOptions { node_grace: self.node_grace, metrics_port: self.metrics_port })
    }

    pub fn request(&self) -> Result<Request> {
        Ok(Request {
            flags: self.storage.added_to(Settings { replicas: self.replicas, ..Default::default() })?,
            injectors: self.injectors.load()?,
            program: self.program.file.clone(),
            probe: self.probe,
            dry_run: self.dry_run,
            ..self.existing.request(Command::Repair)
        })
    }
}

#[derive(Args)]
pub struct Rm {
    /// An image, with or without the seed's address. With no tag, all of the repository's tags. A glob matches full names
    #[arg(value_name = "NAME", required = true)]
    pub names: Vec<String>,
    /// Remove them even if something needs one
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub removal: Removal,
}

#[derive(Args)]
pub struct Prune {
    /// Also keep this many of each repository's last added images
    #[arg(long, value_name = "N", default_value = "0")]
    pub keep: usize,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    /// Go on although you may not list all that could need an image
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub removal: Removal,
}

/// What `rm`, `prune` and `rollback` share.
#[derive(Args)]
pub struct Removal {
    /// List what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    probe: ProbeFlags,
    #[command(flatten)]
    program: Program,
    #[command(flatten)]
    pub injectors: InjectorFiles,
    #[command(flatten)]
    pub existing: Existing,
}

impl Removal {
    pub fn request(&self, command: Command) -> Result<Request> {
        Ok(Request {
            program: self.program.file.clone(),
            probe: self.probe.choice(),
            dry_run: self.dry_run,
            injectors: self.injectors.load()?,
            ..self.existing.request(command)
        })
    }
}

#[derive(Args)]
pub struct Render {
    #[command(flatten)]
    pub sources: Sources,
    /// Leave out the Namespace, for a user who may not apply one
    #[arg(long)]
    pub no_namespace: bool,
    /// A file with the seed's password, so that it stays the same each time [default: a random one]
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,
    /// A file with the seed's authority and key, so that they stay the same too. It is made if it does not exist [default: new ones]
    #[arg(long, value_name = "FILE")]
    pub keys_file: Option<PathBuf>,
    /// Leave the UID to the namespace's range
    #[arg(long)]
    pub openshift: bool,
    #[command(flatten)]
    pub shape: Shape,
    #[command(flatten)]
    pub login: Login,
}
