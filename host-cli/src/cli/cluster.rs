//! The flags of the commands that concern a cluster.

use super::shared::MirrorFiles;
use super::values::{
    MAX_REPLICAS, NOBODY, Replicas, address_range, annotation, class_name, duration, image, label, mirror_port,
    namespace, node_path, replicas, resource, seed_name, storage_size,
};
use super::{InjectorFiles, Sources};
use anyhow::Result;
use clap::{Args, ValueEnum};
use ociseed_base::WrongCall;
use ociseed_cluster::{
    Command, Expose, MirrorConfig, MirrorOptions, OCISEED, OnFailure, Policy, Probe, Request, Seed, Selection,
    Settings, StorageChoice, Via,
};
use ociseed_kube::Connection;
use ociseed_kube::selector::Selector;
use ociseed_node::Arch;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct Login {
    /// As for kubectl: $KUBECONFIG, then ~/.kube/config, then the pod's own account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate
    #[arg(long, value_name = "GROUP")]
    as_group: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct Access {
    #[command(flatten)]
    pub login: Login,
    /// How long to wait for each step, such as 90s or 10m
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = duration)]
    pub timeout: Duration,
}

impl Access {
    fn added_to(&self, request: Request) -> Request {
        Request { seed: Seed { login_flags: self.login.flags(), ..request.seed }, timeout: self.timeout, ..request }
    }
}

impl Login {
    pub fn connection(&self) -> Connection {
        let Self { kubeconfig, context, as_user, as_group } = self;
        Connection {
            kubeconfig: kubeconfig.clone(),
            context: context.clone(),
            as_user: as_user.clone(),
            as_groups: as_group.clone(),
        }
    }

    /// As they are typed, each after a space. kubectl takes them too.
    pub fn flags(&self) -> String {
        let kubeconfig = self.kubeconfig.as_ref().map(|path| path.to_string_lossy().into_owned());
        let single = [("kubeconfig", &kubeconfig), ("context", &self.context), ("as", &self.as_user)];
        let given = single.into_iter().filter_map(|(flag, value)| Some((flag, value.as_ref()?)));
        let all = given.chain(self.as_group.iter().map(|group| ("as-group", group)));
        all.filter_map(|(flag, value)| Some(format!(" --{flag} {}", shlex::try_quote(value).ok()?))).collect()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Seed")]
pub struct Identity {
    /// Created if absent. Only one that ociseed made is ever deleted, by `down`, if nothing else is in it
    #[arg(short, long, value_name = "NAME", default_value = OCISEED, value_parser = namespace)]
    namespace: String,
    /// Tells apart seeds that share a namespace
    #[arg(long, default_value = "seed", value_parser = seed_name)]
    name: String,
}

impl Identity {
    fn seed(&self) -> Seed {
        Seed { name: self.name.clone(), namespace: self.namespace.clone(), login_flags: String::new() }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum ViaFlag {
    /// What was chosen for the running seed, or else ConfigMaps up to 64 MiB and a stream above
    Auto,
    /// Comes back by itself when its pod is lost
    Configmap,
    /// The same, but not readable as ConfigMaps
    Secret,
    /// Any size, through pods/exec and past etcd
    Stream,
}

/// What a seed's objects look like.
#[derive(Args)]
#[command(next_help_heading = "Seed")]
pub struct Shape {
    #[command(flatten)]
    pub identity: Identity,
    /// How the payload travels
    #[arg(long, default_value = "auto")]
    via: ViaFlag,
    /// How each node's loopback leads to the seed
    #[arg(long, default_value = "auto")]
    expose: Expose,
    /// Who may read without the password, beside the nodes: ranges, all or none
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = address_range)]
    allow_from: Option<Vec<String>>,
    /// How many nodes hold the images. auto is two for a stream where two nodes fit, and otherwise one
    #[arg(long, value_name = "auto|N", default_value = "auto", value_parser = replicas)]
    replicas: Replicas,
    /// The port in the image names [default: the running seed's, or 30050]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1024..))]
    port: Option<u16>,
    /// An image that the node already has, to run the injector inside [default: chosen]
    #[arg(long, value_name = "IMAGE", value_parser = image)]
    pub carrier: Option<String>,
    /// A Secret in the seed's namespace that the carrier needs
    #[arg(long, value_name = "NAME")]
    pull_secret: Vec<String>,
    /// The architecture of the seed's node [default: chosen; for render, amd64]
    #[arg(long)]
    arch: Option<Arch>,
    /// Use only these nodes
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    node: Vec<String>,
    /// Use only nodes with these labels
    #[arg(short = 'l', long, value_name = "LABELS", value_parser = Selector::parse)]
    selector: Option<Selector>,
    #[command(flatten)]
    pub injectors: InjectorFiles,
    #[command(flatten)]
    policy: PolicyFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Site policy")]
struct PolicyFlags {
    /// The Pod Security level of a namespace that ociseed creates
    #[arg(long, value_name = "LEVEL", value_parser = ["restricted", "baseline", "privileged"])]
    pod_security: Option<String>,
    /// A label for every object
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// An annotation for every object
    #[arg(long, value_name = "KEY=VALUE", value_parser = annotation)]
    annotation: Vec<(String, String)>,
    /// The PriorityClass of every pod
    #[arg(long, value_name = "NAME")]
    priority_class: Option<String>,
    /// Resource requests of every pod [default: cpu=10m,memory=16Mi]
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_delimiter = ',', value_parser = resource)]
    requests: Vec<(String, String)>,
    /// Resource limits of every pod [default: cpu=1,memory=64Mi]
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_delimiter = ',', value_parser = resource)]
    limits: Vec<(String, String)>,
}

impl Shape {
    pub fn request(&self, command: Command) -> Result<Request> {
        let flags = &self.policy;
        let map = |pairs: &[(String, String)]| pairs.iter().cloned().collect();
        let settings = Settings {
            via: match self.via {
                ViaFlag::Auto => None,
                ViaFlag::Configmap => Some(Via::ConfigMap),
                ViaFlag::Secret => Some(Via::Secret),
                ViaFlag::Stream => Some(Via::Stream),
            },
            expose: self.expose,
            allow_from: self.allow_from.as_ref().map(|all| all.iter().filter(|own| *own != NOBODY).cloned().collect()),
            replicas: self.replicas.0,
            port: self.port,
            carrier: self.carrier.clone(),
            arch: self.arch,
            nodes: Selection { names: self.node.clone(), labels: self.selector.clone().unwrap_or_default() },
            pull_secrets: self.pull_secret.clone(),
            policy: Policy {
                labels: map(&flags.label),
                annotations: map(&flags.annotation),
                priority_class: flags.priority_class.clone(),
                requests: map(&flags.requests),
                limits: map(&flags.limits),
                pod_security: flags.pod_security.clone(),
            },
            ..Default::default()
        };
        Ok(Request {
            flags: settings,
            injectors: self.injectors.load()?,
            ..Request::new(self.identity.seed(), command)
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum StorageFlag {
    /// The default StorageClass where nodes get replaced or you may not make volumes, and otherwise node
    Auto,
    /// A folder on each replica's node
    Node,
    /// In the pod itself, and lost with it
    Temporary,
}

/// Where a stream's images lie.
#[derive(Args)]
#[command(next_help_heading = "Storage")]
struct StorageFlags {
    /// What holds a stream's images. Naming one chooses --via stream [default: the running seed's, or auto]
    #[arg(long, value_name = "KIND")]
    storage: Option<StorageFlag>,
    /// The folder of each node in which the seed gets its own. It implies --storage node [default: /var/lib/kubelet/ociseed]
    #[arg(long, value_name = "DIR", value_parser = node_path)]
    storage_path: Option<String>,
    /// Give each replica a claim of this StorageClass
    #[arg(long, value_name = "NAME", conflicts_with = "storage_path", value_parser = class_name)]
    storage_class: Option<String>,
    /// The size of each such claim, such as 50Gi [default: twice the images, and 1Gi more]
    #[arg(long, value_name = "SIZE", conflicts_with = "storage_path", value_parser = storage_size)]
    storage_size: Option<u64>,
}

impl StorageFlags {
    fn added_to(&self, settings: Settings) -> Result<Settings, WrongCall> {
        let is_of_a_class = self.storage_class.is_some() || self.storage_size.is_some();
        let storage = match (self.storage, &self.storage_path, &self.storage_class) {
            (Some(StorageFlag::Node | StorageFlag::Temporary), ..) if is_of_a_class => {
                return Err(WrongCall(
                    "--storage-class and --storage-size are for a StorageClass, so leave out --storage".into(),
                ));
            }
            (Some(StorageFlag::Temporary), Some(_), _) => {
                return Err(WrongCall("--storage-path is for --storage node".into()));
            }
            (Some(StorageFlag::Temporary), ..) => Some(StorageChoice::Temporary),
            (_, _, Some(class)) => Some(StorageChoice::Class(class.clone())),
            (Some(StorageFlag::Node), path, _) | (_, path @ Some(_), _) => Some(StorageChoice::Node(path.clone())),
            (flag, ..) => flag.map(|_| StorageChoice::Auto),
        };
        let settings = Settings { storage, storage_size: self.storage_size, ..settings };
        if (settings.names_a_storage() || is_of_a_class) && settings.via.is_some_and(|via| via != Via::Stream) {
            return Err(WrongCall("only a stream has a storage, so leave out --via or the --storage flags".into()));
        }
        Ok(settings)
    }
}

#[derive(Args)]
pub struct Up {
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub shape: Shape,
    #[command(flatten)]
    storage: StorageFlags,
    #[command(flatten)]
    pub run: Run,
    #[command(flatten)]
    mirror: Mirror,
    #[command(flatten)]
    pub access: Access,
}

#[derive(Args)]
#[command(next_help_heading = "Checks")]
pub struct Run {
    /// Which nodes prove the seed with a real pull
    #[arg(long, value_name = "NODES", default_value = "one")]
    probe: Probe,
    /// The same as --probe none
    #[arg(long, conflicts_with = "probe")]
    no_probe: bool,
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

impl Up {
    pub fn request(&self, command: Command) -> Result<Request> {
        let probe = if self.run.no_probe { Probe::None } else { self.run.probe };
        let Mirror { files, mirror_port: port, mirror_config: config } = &self.mirror;
        let mirror = (files.mirror || config.is_some()).then(|| MirrorOptions {
            config: *config,
            port: *port,
            folder: files.mirror_dir.clone(),
        });
        let Run { keep_on_failure, dry_run, any_platform, yes: is_confirmed, .. } = self.run;
        let on_failure = if keep_on_failure { OnFailure::Keep } else { OnFailure::Undo };
        let request = self.shape.request(command)?;
        let flags = self.storage.added_to(Settings { mirror, ..request.flags })?;
        Ok(self.access.added_to(Request { flags, probe, on_failure, dry_run, any_platform, is_confirmed, ..request }))
    }
}

#[derive(Args)]
#[command(mut_arg("sources", |sources| sources.required_unless_present(clap::builder::Resettable::Reset)))]
pub struct Add {
    /// Change the seed's password. The old one works until the next repair or other change
    #[arg(long)]
    pub new_password: bool,
    /// Say that the seed had no --verify-key or --signed-by, where its record was lost and nothing tells that
    #[arg(long, conflicts_with_all = ["verify_key", "signed_by"])]
    pub no_keys: bool,
    #[command(flatten)]
    pub up: Up,
}

#[derive(Args)]
#[command(next_help_heading = "Mirror")]
struct Mirror {
    #[command(flatten)]
    files: MirrorFiles,
    /// The port on each node's loopback that the mirror points at [default: the running seed's, or 5051]
    #[arg(long, value_name = "PORT", requires = "mirroring", value_parser = mirror_port)]
    mirror_port: Option<u16>,
    /// How nodes get the mirror's settings. It implies --mirror [default: files]
    #[arg(long, value_name = "HOW", group = "mirroring")]
    mirror_config: Option<MirrorConfig>,
}

#[derive(Args)]
#[command(
    mut_arg("sources", |sources| sources.required_unless_present(clap::builder::Resettable::Reset)),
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
        let mut request = self.up.request(Command::Up)?;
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
    #[command(flatten)]
    storage: StorageFlags,
    #[command(flatten)]
    pub injectors: InjectorFiles,
    #[command(flatten)]
    pub existing: Existing,
}

impl Repair {
    pub fn request(&self) -> Result<Request> {
        Ok(Request {
            flags: self.storage.added_to(Settings { replicas: self.replicas, ..Default::default() })?,
            injectors: self.injectors.load()?,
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

/// What `rm` and `prune` share.
#[derive(Args)]
pub struct Removal {
    /// List what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Which nodes prove the seed with a real pull
    #[arg(long, value_name = "NODES", default_value = "one")]
    probe: Probe,
    /// The same as --probe none
    #[arg(long, conflicts_with = "probe")]
    no_probe: bool,
    #[command(flatten)]
    pub injectors: InjectorFiles,
    #[command(flatten)]
    pub existing: Existing,
}

impl Removal {
    pub fn request(&self, command: Command) -> Result<Request> {
        let probe = if self.no_probe { Probe::None } else { self.probe };
        Ok(Request {
            probe,
            dry_run: self.dry_run,
            injectors: self.injectors.load()?,
            ..self.existing.request(command)
        })
    }
}

/// What follows `seed://`.
pub fn seed_source(written: &str, login: &Login) -> Result<Seed, String> {
    let (space, name) = written.split_once('/').unwrap_or((OCISEED, written));
    let wrong = |why: &str| format!("seed://{written} is not like seed://[NAMESPACE/]NAME: {why}");
    let (namespace, name) = (namespace(space).map_err(wrong)?, seed_name(name).map_err(|why| wrong(&why))?);
    Ok(Seed { name, namespace, login_flags: login.flags() })
}

/// For the commands that start no seed.
#[derive(Args)]
pub struct Existing {
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    pub access: Access,
}

impl Existing {
    pub fn request(&self, command: Command) -> Request {
        self.access.added_to(Request::new(self.identity.seed(), command))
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
    /// Leave the UID to the namespace's range
    #[arg(long)]
    pub openshift: bool,
    #[command(flatten)]
    pub shape: Shape,
    #[command(flatten)]
    pub login: Login,
}
