//! The flags that set what a seed is like: its nodes, its storage, its mirror and the site's policy.

use super::InjectorFiles;
use super::login::Identity;
use super::values::{
    NOBODY, Replicas, address_range, annotation, class_name, image, label, mirror_folder, mirror_port, node_path,
    replicas, resource, storage_size,
};
use anyhow::Result;
use clap::{Args, ValueEnum};
use ociseed_base::WrongCall;
use ociseed_cluster::{
    Command, Expose, MirrorConfig, MirrorOptions, Policy, Request, Selection, Settings, StorageChoice, Via,
};
use ociseed_kube::selector::Selector;
use ociseed_node::Arch;
use std::path::PathBuf;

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
    /// Have the replicas refuse plain HTTP, which rules out a NodePort
    #[arg(long)]
    require_tls: bool,
    /// Take --require-tls back
    #[arg(long, conflicts_with = "require_tls")]
    no_require_tls: bool,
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

impl PolicyFlags {
    fn policy(&self) -> Policy {
        Policy {
            labels: self.label.iter().cloned().collect(),
            annotations: self.annotation.iter().cloned().collect(),
            priority_class: self.priority_class.clone(),
            requests: self.requests.iter().cloned().collect(),
            limits: self.limits.iter().cloned().collect(),
            pod_security: self.pod_security.clone(),
        }
    }
}

impl Shape {
    pub fn request(&self, command: Command) -> Result<Request> {
        let mut request = Request::new(self.identity.seed(), command);
        request.flags = self.settings();
        request.injectors = self.injectors.load()?;
        Ok(request)
    }

    fn settings(&self) -> Settings {
        let via = match self.via {
            ViaFlag::Auto => None,
            ViaFlag::Configmap => Some(Via::ConfigMap),
            ViaFlag::Secret => Some(Via::Secret),
            ViaFlag::Stream => Some(Via::Stream),
        };
        let mut allow_from = self.allow_from.clone();
        if let Some(ranges) = &mut allow_from {
            ranges.retain(|range| range != NOBODY);
        }
        Settings {
            via,
            expose: self.expose,
            allow_from: allow_from.map(|ranges| ranges.into_iter().collect()),
            require_tls: if self.require_tls || self.no_require_tls { Some(self.require_tls) } else { None },
            replicas: self.replicas.0,
            port: self.port,
            carrier: self.carrier.clone(),
            arch: self.arch,
            nodes: Selection { names: self.node.clone(), labels: self.selector.clone().unwrap_or_default() },
            pull_secrets: self.pull_secret.clone(),
            policy: self.policy.policy(),
            ..Default::default()
        }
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
pub struct StorageFlags {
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
    pub fn added_to(&self, settings: Settings) -> Result<Settings, WrongCall> {
        let settings = Settings { storage: self.choice()?, storage_size: self.storage_size, ..settings };
        let needs_a_stream = settings.names_a_storage() || self.is_about_a_class();
        if needs_a_stream && settings.via.is_some_and(|via| via != Via::Stream) {
            return Err(WrongCall("only a stream has a storage, so leave out --via or the --storage flags".into()));
        }
        Ok(settings)
    }

    fn is_about_a_class(&self) -> bool {
        self.storage_class.is_some() || self.storage_size.is_some()
    }

    fn choice(&self) -> Result<Option<StorageChoice>, WrongCall> {
        if matches!(self.storage, Some(StorageFlag::Node | StorageFlag::Temporary)) && self.is_about_a_class() {
            let message = "--storage-class and --storage-size are for a StorageClass, so leave out --storage";
            return Err(WrongCall(message.into()));
        }
        if self.storage == Some(StorageFlag::Temporary) && self.storage_path.is_some() {
            return Err(WrongCall("--storage-path is for --storage node".into()));
        }
        if let Some(class) = &self.storage_class {
            return Ok(Some(StorageChoice::Class(class.clone())));
        }
        if let Some(path) = &self.storage_path {
            return Ok(Some(StorageChoice::Node(Some(path.clone()))));
        }
        Ok(self.storage.map(|flag| match flag {
            StorageFlag::Auto => StorageChoice::Auto,
            StorageFlag::Node => StorageChoice::Node(None),
            StorageFlag::Temporary => StorageChoice::Temporary,
        }))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Mirror")]
pub struct Mirror {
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
#[command(next_help_heading = "Mirror", group = clap::ArgGroup::new("mirroring").multiple(true))]
pub struct MirrorFiles {
    /// Make the original names work, by a marked block in each node's registry files
    #[arg(long, group = "mirroring")]
    pub mirror: bool,
    /// Where those are [default: the folder of the node's distribution and runtime]
    #[arg(long, value_name = "DIR", requires = "mirroring", value_parser = mirror_folder)]
    pub mirror_dir: Option<String>,
}

impl Mirror {
    pub fn options(&self) -> Option<MirrorOptions> {
        if !self.files.mirror && self.mirror_config.is_none() {
            return None;
        }
        Some(MirrorOptions {
            config: self.mirror_config,
            port: self.mirror_port,
            folder: self.files.mirror_dir.clone(),
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Self-repair")]
pub struct SelfRepair {
    /// Run `repair --watch` in the cluster. With relays, a mirror or the nodes' folders, its rights amount to root on the nodes
    #[arg(long)]
    self_repair: bool,
    /// Remove that, with its roles and its image
    #[arg(long, conflicts_with_all = ["self_repair", "program"])]
    no_self_repair: bool,
    #[command(flatten)]
    pub program: Program,
}

#[derive(Args)]
pub struct Program {
    /// The static ociseed that self-repair runs, where this one is not static or has another architecture
    #[arg(long = "program", id = "program", value_name = "FILE", help_heading = "Self-repair")]
    pub file: Option<PathBuf>,
}

impl SelfRepair {
    pub fn choice(&self) -> Option<bool> {
        (self.self_repair || self.no_self_repair).then_some(self.self_repair)
    }
}
