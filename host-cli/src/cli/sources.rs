//! The SOURCE arguments, and the flags that choose among their images or check them.

use super::RegistryAccess;
use anyhow::Result;
use clap::{Args, ValueEnum};
use glob::Pattern;
use ociseed_base::WrongCall;
use ociseed_declaration::{Locking, is_declaration};
use ociseed_images::platform::{self, PlatformFilter};
use ociseed_images::remote::Registries;
use ociseed_images::sources::{self, Alias, Choice, Prefer, Source};
use ociseed_manifests::Values;
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Platform;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Args, Clone, Default)]
pub struct Sources {
    /// An archive, a folder, a payload, ociseed.yaml or docker://REFERENCE
    ///
    /// Also - for standard input, and seed://[NAMESPACE/]NAME for a running seed. NAME=SOURCE names unnamed images.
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
    fn is_empty(&self) -> bool {
        self.only.is_empty() && self.exclude.is_empty()
    }
    pub fn choice(&self) -> Choice {
        Choice { only: self.only.clone(), exclude: self.exclude.clone() }
    }
}

pub fn paths_in(arguments: &[OsString]) -> Result<Vec<PathBuf>, WrongCall> {
    let mut paths = Vec::new();
    for source in parse_sources(arguments)? {
        if let sources::Location::Path(path) = source.location {
            paths.push(path);
        }
    }
    Ok(paths)
}

fn parse_sources(arguments: &[OsString]) -> Result<Vec<Source>, WrongCall> {
    let sources = arguments.iter().map(|argument| Source::parse(argument, &|path| path.exists()));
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
        let mut settings = Vec::new();
        for (flag, given) in [("--values", &self.values), ("--set", &self.set), ("--set-string", &self.set_string)] {
            settings.extend(given.iter().map(|value| (flag, value.as_os_str())));
        }
        Values::new(settings.into_iter(), self.helm_arg.clone())
    }
}

impl Sources {
    /// For a flag whose value is a SOURCE.
    pub fn only(arguments: &[OsString], access: &RegistryAccess) -> Self {
        Self { sources: arguments.into(), access: access.clone(), ..Self::default() }
    }

    /// In `--update ociseed.yaml`, the file is a SOURCE.
    fn arguments(&self) -> Vec<OsString> {
        let mut arguments = self.sources.clone();
        for value in &self.update {
            if is_declaration(value.as_ref()) {
                arguments.push(value.into());
            }
        }
        arguments
    }

    pub fn locking(&self) -> Result<Locking, WrongCall> {
        let mut update = Vec::new();
        for value in &self.update {
            let glob = if is_declaration(value.as_ref()) { "*" } else { value };
            update.push(Pattern::new(glob).map_err(|cause| WrongCall(format!("--update: {cause}")))?);
        }
        if (self.locked || !update.is_empty()) && !self.has_declaration()? {
            let message = "--locked and --update are about the lock of an ociseed.yaml, and no SOURCE is one";
            return Err(WrongCall(message.into()));
        }
        Ok(Locking { is_strict: self.locked, update })
    }

    pub fn has_declaration(&self) -> Result<bool, WrongCall> {
        Ok(self.paths()?.iter().any(|path| is_declaration(path)))
    }

    pub fn chooses_a_part(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// Whether the flags may leave out something that a declaration asks for.
    pub fn may_be_partial(&self) -> bool {
        self.keep_going || !self.waive.is_empty() || !self.patterns.is_empty()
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
        !self.platform.is_empty()
            || !self.alias.is_empty()
            || !self.patterns.is_empty()
            || !self.expect_sha256.is_empty()
            || self.locked
    }

    pub fn has_any(&self) -> bool {
        !self.sources.is_empty()
            || !self.images.is_empty()
            || !self.files.is_empty()
            || !self.update.is_empty()
            || self.has_charts_or_manifests()
    }

    pub fn has_charts_or_manifests(&self) -> bool {
        !self.manifests.is_empty() || !self.charts.is_empty()
    }

    /// Keeps only `platforms`, unless the user has named some, or a checksum that covers all.
    pub fn with_default_platforms(&self, platforms: Vec<Platform>) -> Self {
        let mut sources = self.clone();
        if self.platform.is_empty() && self.expect_sha256.is_empty() {
            sources.platform = platforms;
        }
        sources
    }
}
