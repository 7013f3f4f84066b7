//! What a declaration says. The comments on these types are the descriptions in its JSON Schema.

use glob::Pattern;
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Platform;
use reqwest::Url;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use std::ffi::OsString;
use std::path::PathBuf;

/// All that one payload is to hold. Paths are relative to this file.
#[derive(Default, JsonSchema)]
#[schemars(title = "ociseed.yaml", rename_all = "camelCase", deny_unknown_fields)]
pub struct Declaration {
    /// With a version, it makes the stick an application that `ociseed apply` installs.
    #[schemars(pattern("^[a-z0-9]([-a-z0-9]{0,51}[a-z0-9])?$"))]
    pub name: Option<String>,
    /// The application's version, in SemVer, such as 1.4.0. A site refuses a lower one than it has.
    #[schemars(with = "Option<String>")]
    pub version: Option<semver::Version>,
    /// What `ociseed apply` installs, in this order, each as a Helm release. Their charts and images are carried.
    #[schemars(with = "Option<Vec<InstallSchema>>")]
    pub install: Vec<Install>,
    /// Keep only these platforms of each image, such as linux/amd64.
    #[schemars(with = "Option<Vec<String>>")]
    pub platforms: Vec<Platform>,
    /// Images in registries, such as docker.io/library/redis:7.2.
    #[schemars(with = "Option<Vec<String>>")]
    pub images: Vec<Image>,
    /// Charts to carry, with the images that they need.
    #[schemars(with = "Option<Vec<Chart>>")]
    pub charts: Vec<Chart>,
    /// Manifests, kustomizations and GitOps repositories. The images and the charts that they need are carried.
    #[schemars(with = "Option<Vec<String>>")]
    pub manifests: Vec<PathBuf>,
    /// Files and folders to carry.
    #[schemars(with = "Option<Vec<File>>")]
    pub files: Vec<File>,
    /// Leave out all whose full name matches one of these globs.
    #[schemars(with = "Option<Vec<String>>")]
    pub exclude: Vec<Pattern>,
    /// Files of cosign's public keys. All that comes from a registry must be signed by one of them.
    #[schemars(with = "Option<Vec<String>>")]
    pub verify_keys: Vec<PathBuf>,
}

/// Only Hauler's manifests give one its own platforms or key.
pub struct Image {
    pub reference: String,
    pub platforms: Vec<Platform>,
    pub key: Option<PathBuf>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Chart {
    /// A folder, an archive, oci://REFERENCE, or the URL of a Helm repository or of an archive.
    #[schemars(with = "String")]
    pub from: Origin,
    /// Its name in that Helm repository.
    pub name: Option<String>,
    /// A version, or a range such as 4.x. Without it, the newest release.
    #[schemars(with = "Option<Version>")]
    pub version: Option<String>,
    /// Files of values, by which its images are found. To carry one, name it in `files` too.
    #[schemars(with = "Option<Vec<String>>")]
    pub values: Vec<PathBuf>,
    /// Values as for `helm --set`. They win over the files.
    #[schemars(with = "Option<std::collections::BTreeMap<String, serde_json::Value>>")]
    pub set: Vec<(&'static str, OsString)>,
    /// With false, the chart is carried without its images.
    #[schemars(with = "Option<bool>")]
    pub images: bool,
    #[schemars(skip)]
    pub platforms: Vec<Platform>,
}

pub struct Install {
    pub what: Installed,
    /// `None` for a chart that is installed under its own name.
    pub release: Option<String>,
    pub namespace: String,
}

pub enum Installed {
    Chart(Chart),
    Manifests(PathBuf),
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
#[expect(dead_code, reason = "it only describes the keys of an `Install`")]
struct InstallSchema {
    /// A chart as in `charts`, or a file, a folder or a kustomization of manifests.
    from: String,
    /// The chart's name in that Helm repository.
    name: Option<String>,
    /// The chart's version, or a range such as 4.x. Without it, the newest release.
    version: Option<Version>,
    /// Files of values. They travel on the stick, and never go into the seed.
    values: Option<Vec<String>>,
    /// Values as for `helm --set`. They win over the files, and the site's own values win over them.
    set: Option<std::collections::BTreeMap<String, serde_json::Value>>,
    /// With false, the chart is carried without its images.
    images: Option<bool>,
    /// The name of the Helm release. Without it, that of the chart or the file.
    r#as: Option<String>,
    /// It is created if it is absent. Without it, `default`.
    namespace: Option<String>,
}

#[derive(Clone, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct File {
    /// A file, a folder or a URL. Those of a list are tried in turn.
    #[schemars(schema_with = "one_or_more")]
    pub from: Vec<Origin>,
    /// The path that `extract` gives it. Without it, the last part of `from`.
    #[schemars(with = "Option<String>")]
    pub name: String,
    /// What its checksum must be.
    #[schemars(with = "Option<String>", pattern("^(sha256:)?[0-9a-fA-F]{64}$"))]
    pub sha256: Option<Digest>,
    /// Whether it gets the x bit. Without it, a file keeps its own, and a download has none.
    pub executable: Option<bool>,
}

#[derive(Clone)]
pub enum Origin {
    /// As it is written, and where that is.
    Path(String, PathBuf),
    Url(String),
}

/// YAML takes `1.2` for a number.
struct Version;

impl JsonSchema for Version {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Version".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number"]})
    }
}

fn one_or_more(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["string", "array"], "items": {"type": "string"}, "minItems": 1})
}

impl Declaration {
    /// Those of `charts`, and then those of `install`.
    pub fn all_charts(&self) -> impl Iterator<Item = &Chart> {
        let installed = self.install.iter().filter_map(|entry| match &entry.what {
            Installed::Chart(chart) => Some(chart),
            Installed::Manifests(_) => None,
        });
        self.charts.iter().chain(installed)
    }
}

impl Origin {
    /// What a file from here is called, if that says.
    pub fn last_part(&self) -> Option<String> {
        let last = match self {
            Self::Path(_, path) => {
                path.file_name().map(Into::into).or_else(|| Some(path.canonicalize().ok()?.file_name()?.to_owned()))?
            }
            Self::Url(url) => {
                let last = Url::parse(url).ok()?.path_segments()?.next_back()?.to_owned();
                percent_encoding::percent_decode_str(&last).decode_utf8().ok()?.into_owned().into()
            }
        };
        last.into_string().ok().filter(|own| !own.is_empty() && !own.contains('/'))
    }

    /// Its key in a lock, which has no password.
    pub fn key(&self) -> String {
        match self {
            Self::Url(url)
                if let Ok(mut url) = Url::parse(url)
                    && url.set_password(None).is_ok() =>
            {
                url.into()
            }
            Self::Path(written, _) | Self::Url(written) => written.clone(),
        }
    }
}

/// Of `ociseed.yaml`, for editors.
pub fn schema() -> String {
    let settings = SchemaSettings::draft07().with(|own| own.inline_subschemas = true);
    format!("{:#}\n", settings.into_generator().into_root_schema_for::<Declaration>().as_value())
}
