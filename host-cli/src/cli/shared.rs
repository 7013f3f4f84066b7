//! Flags that many commands share.

use super::values::{injector_file, mirror_folder};
use anyhow::Result;
use clap::{Args, ValueEnum};
use glob::Pattern;
use ociseed_base::WrongCall;
use ociseed_declaration::{Locking, is_declaration};
use ociseed_images::platform::{self, PlatformFilter};
use ociseed_images::remote::{self, ForHost, Mirror, Registries};
use ociseed_images::sources::{self, Alias, Choice, Prefer, Source};
use ociseed_manifests::Values;
use ociseed_node::{Arch, Injectors};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Platform;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// With json, standard output is one object
    #[arg(short = 'o', long, global = true, value_name = "FORMAT", default_value = "text")]
    pub output: OutputFormat,
    /// Show only results, warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Also show requests and retries
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Args, Clone, Default)]
pub struct Sources {
    /// An archive, a folder, a payload, ociseed.yaml, - for standard input, docker://REFERENCE, or seed://[NAMESPACE/]NAME. NAME=SOURCE names unnamed images
    #[arg(value_name = "SOURCE", required_unless_present_any = ["images", "manifests", "charts", "files", "update"])]
    sources: Vec<OsString>,
    /// A file with one image reference a line, each fetched like docker://REFERENCE
    #[arg(long, value_name = "FILE", help_heading = "Sources")]
    images: Vec<PathBuf>,
    /// Fetch the images that these manifests need: a file, a folder, a chart, a kustomization, or -
    #[arg(long, value_name = "PATH", help_heading = "Sources")]
    pub manifests: Vec<PathBuf>,
    /// Carry this chart, and the images that it needs: a folder, an archive, or oci://REFERENCE
    #[arg(long = "chart", value_name = "CHART", help_heading = "Sources")]
    pub charts: Vec<PathBuf>,
    /// Carry this file or folder
    #[arg(long = "file", value_name = "PATH|URL", help_heading = "Sources")]
    pub files: Vec<String>,
    /// Fail unless the lock beside ociseed.yaml is complete
    #[arg(long, conflicts_with = "update", help_heading = "Sources")]
    locked: bool,
    /// Resolve afresh all that the lock has, or what matches GLOB
    #[arg(long, value_name = "GLOB", num_args = 0..=1, default_missing_value = "*", help_heading = "Sources")]
    update: Vec<String>,
    /// Keep only these platforms' blobs, such as linux/amd64. Digests stay as they are
    #[arg(long, value_name = "OS/ARCH", value_delimiter = ',', value_parser = platform::parse, help_heading = "Sources")]
    pub platform: Vec<Platform>,
    /// Also serve an image, or without tags a whole repository, under another name
    #[arg(long, value_name = "NEW=EXISTING", value_parser = Alias::parse, help_heading = "Sources")]
    alias: Vec<Alias>,
    #[command(flatten)]
    pub patterns: Patterns,
    /// Which source wins where two give one name to different images [default: that is an error]
    #[arg(long, value_name = "WHICH", help_heading = "Sources")]
    pub prefer: Option<Prefer>,
    /// Refuse a payload that has another checksum. With several payloads, give it once for each
    #[arg(long, value_name = "HEX", value_parser = Digest::from_checksum, help_heading = "Sources")]
    pub expect_sha256: Vec<Digest>,
    /// Refuse an image that has no valid cosign signature by this public key. With several, any one will do
    #[arg(long, value_name = "FILE", help_heading = "Sources")]
    pub verify_key: Vec<PathBuf>,
    /// Refuse a source that is not a payload signed by this public key. With several, any one will do
    #[arg(long, value_name = "FILE", help_heading = "Sources")]
    pub signed_by: Vec<PathBuf>,
    /// Do the job for the images that can be had, list the others, and exit with 1
    #[arg(long, help_heading = "Sources")]
    pub keep_going: bool,
    /// Go on although --manifests or --covers finds this
    #[arg(long, value_name = "WHAT", value_delimiter = ',', help_heading = "Sources")]
    pub waive: Vec<Waiver>,
    #[command(flatten)]
    pub access: RegistryAccess,
    #[command(flatten)]
    pub chart: ChartValues,
    /// The folder that the command writes, which is no part of a folder that it carries.
    #[arg(skip)]
    pub written_to: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Waiver {
    /// The manifests name no image
    NoImages,
    /// They install a chart or a path that could not be read
    Unread,
    /// A chart or a kustomization would download something at the site
    Network,
    /// An image has a layer that is only a URL
    UrlLayers,
}

#[derive(Args, Clone, Default)]
pub struct Patterns {
    /// Keep only the images whose full name matches, such as 'docker.io/library/*'
    #[arg(long, value_name = "GLOB", value_parser = Pattern::new, help_heading = "Sources")]
    only: Vec<Pattern>,
    /// Leave out the images whose full name matches
    #[arg(long, value_name = "GLOB", value_parser = Pattern::new, help_heading = "Sources")]
    exclude: Vec<Pattern>,
}

impl Patterns {
    pub fn choice(&self) -> Choice {
        Choice { only: self.only.clone(), exclude: self.exclude.clone() }
    }
}

#[derive(Args, Clone, Default)]
pub struct RegistryAccess {
    /// Also trust this certificate authority, for all registries or for one
    #[arg(long, value_name = "[HOST=]FILE", help_heading = "Registries")]
    ca_file: Vec<OsString>,
    /// Show this client certificate, to all registries or to one
    #[arg(long, value_name = "[HOST=]FILE", help_heading = "Registries")]
    cert_file: Vec<OsString>,
    /// Its private key, if that is in another file
    #[arg(long, value_name = "[HOST=]FILE", requires = "cert_file", help_heading = "Registries")]
    key_file: Vec<OsString>,
    /// Talk without TLS, to all registries or to one
    #[arg(
        long, value_name = "HOST", num_args = 0..=1, require_equals = true, default_missing_value = EVERY_HOST,
        value_parser = plain_host, help_heading = "Registries"
    )]
    plain_http: Vec<String>,
    /// Pull the images of HOST from ADDRESS, and keep their names
    #[arg(long, value_name = "HOST=ADDRESS", value_parser = Mirror::parse, help_heading = "Registries")]
    from_mirror: Vec<Mirror>,
    /// Neither use nor fill the download cache
    #[arg(long, help_heading = "Registries")]
    no_cache: bool,
}

const EVERY_HOST: &str = "*";

fn plain_host(text: &str) -> Result<String> {
    if text == EVERY_HOST { Ok(text.into()) } else { remote::parse_host(text) }
}

impl RegistryAccess {
    pub fn options(&self) -> remote::Options {
        let files = |all: &[OsString]| all.iter().map(|own| ForHost::parse(own)).collect();
        remote::Options {
            ca_files: files(&self.ca_file),
            cert_files: files(&self.cert_file),
            key_files: files(&self.key_file),
            plain_http: self.plain_http.iter().map(|host| (host != EVERY_HOST).then(|| host.clone())).collect(),
            mirrors: self.from_mirror.clone(),
            uses_cache: !self.no_cache,
        }
    }
}

pub fn paths_in(arguments: &[OsString]) -> Result<Vec<PathBuf>, WrongCall> {
    let path = |source: Source| if let sources::Location::Path(path) = source.location { Some(path) } else { None };
    Ok(parse_sources(arguments)?.into_iter().filter_map(path).collect())
}

fn parse_sources(arguments: &[OsString]) -> Result<Vec<Source>, WrongCall> {
    let sources = arguments.iter().map(|own| Source::parse(own, &|path| path.exists()));
    sources.collect::<Result<_>>().map_err(|cause| WrongCall(format!("{cause:#}")))
}

#[derive(Args, Clone, Default)]
pub struct ChartValues {
    /// A file of values for helm. With several charts, say which one it is for, or * for all
    #[arg(short = 'f', long, value_name = "[CHART:]FILE", help_heading = "Charts")]
    values: Vec<OsString>,
    /// A value for helm
    #[arg(long, value_name = "[CHART:]KEY=VALUE", help_heading = "Charts")]
    set: Vec<OsString>,
    /// A value for helm that stays a string
    #[arg(long, value_name = "[CHART:]KEY=VALUE", help_heading = "Charts")]
    set_string: Vec<OsString>,
    /// Any other argument of `helm template`, as in --helm-arg=--kube-version=1.34
    #[arg(long, value_name = "ARGUMENT", allow_hyphen_values = true, help_heading = "Charts")]
    helm_arg: Vec<OsString>,
}

impl ChartValues {
    pub fn values(&self) -> Values {
        let flags = [("--values", &self.values), ("--set", &self.set), ("--set-string", &self.set_string)];
        let settings = flags.into_iter().flat_map(|(flag, all)| all.iter().map(move |own| (flag, own.as_os_str())));
        Values::new(settings, self.helm_arg.clone())
    }
}

impl Sources {
    /// For a flag whose value is a SOURCE.
    pub fn only(arguments: &[OsString], access: &RegistryAccess) -> Self {
        Self { sources: arguments.into(), access: access.clone(), ..Self::default() }
    }

    /// In `--update ociseed.yaml`, the file is a SOURCE.
    fn arguments(&self) -> Vec<OsString> {
        self.sources
            .iter()
            .cloned()
            .chain(self.update.iter().filter(|own| is_declaration(own.as_ref())).map(Into::into))
            .collect()
    }

    pub fn locking(&self) -> Result<Locking, WrongCall> {
        let pattern = |text: &String| Pattern::new(if is_declaration(text.as_ref()) { "*" } else { text });
        let update = self.update.iter().map(pattern).collect::<Result<Vec<_>, _>>();
        let update = update.map_err(|cause| WrongCall(format!("--update: {cause}")))?;
        if (self.locked || !update.is_empty()) && !self.paths()?.iter().any(|own| is_declaration(own)) {
            return Err(WrongCall(
                "--locked and --update are about the lock of an ociseed.yaml, and no SOURCE is one".into(),
            ));
        }
        Ok(Locking { is_strict: self.locked, update })
    }

    /// Declarations, charts, files and manifests are still to be resolved.
    pub fn request(&self, registries: Arc<Registries>) -> Result<sources::Request> {
        let mut request = sources::Request::of(parse_sources(&self.arguments())?, registries);
        for list in &self.images {
            request.sources.extend(sources::read_image_list(list, &mut request.failures)?);
        }
        Ok(sources::Request {
            aliases: self.alias.clone(),
            platforms: PlatformFilter(self.platform.clone()),
            choice: self.patterns.choice(),
            prefer: self.prefer,
            keeps_going: self.keep_going,
            ..request
        })
    }

    /// The files and folders among them.
    pub fn paths(&self) -> Result<Vec<PathBuf>, WrongCall> {
        paths_in(&self.arguments())
    }

    /// Whether any flag is given that chooses among a source's images, names them or checks them.
    pub fn has_flags(&self) -> bool {
        let Patterns { only, exclude } = &self.patterns;
        [self.platform.len(), self.alias.len(), only.len(), exclude.len(), self.expect_sha256.len()] != [0; 5]
            || self.locked
    }

    pub fn has_any(&self) -> bool {
        [self.sources.len(), self.images.len(), self.files.len(), self.update.len()] != [0; 4]
            || self.has_charts_or_manifests()
    }

    pub fn has_charts_or_manifests(&self) -> bool {
        !self.manifests.is_empty() || !self.charts.is_empty()
    }

    /// Keeps only `platforms`, unless the user has named some, or a checksum that covers all.
    pub fn or_for(&self, platforms: Vec<Platform>) -> Self {
        let is_open = self.platform.is_empty() && self.expect_sha256.is_empty();
        Self { platform: if is_open { platforms } else { self.platform.clone() }, ..self.clone() }
    }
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

#[derive(Args)]
pub struct InjectorFiles {
    /// Use this injector in place of the embedded one
    #[arg(long = "injector", value_name = "ARCH=FILE", value_parser = injector_file)]
    injectors: Vec<(Arch, PathBuf)>,
}

impl InjectorFiles {
    pub fn load(&self) -> Result<Injectors> {
        Injectors::with_files(&self.injectors)
    }
}
