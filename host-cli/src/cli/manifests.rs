//! The arguments of the commands that read Kubernetes manifests.

use super::Login;
use super::RegistryAccess;
use super::sources::{ChartValues, Patterns};
use clap::Args;
use glob::Pattern;
use ociseed_cluster::{DEFAULT_PORT, POD_PORT};
use ociseed_manifests::{Address, ChartRegistry};
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Args)]
pub struct ImagesOf {
    /// A YAML or JSON file, a folder, a chart, a kustomization, or - for standard input
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub patterns: Patterns,
    #[command(flatten)]
    pub access: RegistryAccess,
    #[command(flatten)]
    pub chart: ChartValues,
}

#[derive(Args)]
pub struct Rewrite {
    /// A YAML or JSON file, a folder, a chart, a kustomization, or - for standard input
    #[arg(value_name = "PATH", default_value = "-")]
    pub paths: Vec<PathBuf>,
    /// The seed's address, or what `push --to` was given
    #[arg(long, value_name = "ADDRESS", default_value = format!("127.0.0.1:{DEFAULT_PORT}"), value_parser = Address::parse)]
    pub registry: Address,
    /// Where Flux and Argo CD are to fetch charts [default: seed.ociseed.svc:5000 for a seed, and otherwise --registry]
    #[arg(long, value_name = "ADDRESS", value_parser = Address::parse)]
    pub chart_registry: Option<Address>,
    /// Add the digests that this has for the images, and fail if it lacks one
    #[arg(long, value_name = "SOURCE")]
    pub pin: Vec<OsString>,
    /// Rewrite the images whose full name matches, but add no digest to them
    #[arg(long, value_name = "GLOB", value_parser = Pattern::new)]
    pub no_pin: Vec<Pattern>,
    /// Leave each image's own host out of its new name, as `push --strip-host` does
    #[arg(long, conflicts_with = "flatten")]
    pub strip_host: bool,
    /// Keep only the last part of each image's name, as `push --flatten` does
    #[arg(long)]
    pub flatten: bool,
    #[command(flatten)]
    pub patterns: Patterns,
    #[command(flatten)]
    pub access: RegistryAccess,
    #[command(flatten)]
    pub chart: ChartValues,
    #[command(flatten)]
    pub login: Login,
}

impl Rewrite {
    pub fn chart_registry(&self) -> ChartRegistry {
        let registry = self.registry.as_str();
        let service_suffix = format!(".svc:{POD_PORT}");
        let is_a_seed = registry.starts_with("127.0.0.1:") && !registry.contains('/');
        let address = match &self.chart_registry {
            Some(given) => given.as_str().into(),
            None if is_a_seed => format!("seed.ociseed{service_suffix}"),
            None => registry.into(),
        };
        let name_and_namespace = address.strip_suffix(&service_suffix).and_then(|service| service.split_once('.'));
        ChartRegistry { pull_secret: name_and_namespace.map(|(name, _)| format!("{name}-pull")), address }
    }
}

#[derive(Args)]
pub struct HelmPlugin {
    /// The folder to write, for `helm plugin install`
    #[arg(long, value_name = "DIR")]
    pub to: PathBuf,
}
