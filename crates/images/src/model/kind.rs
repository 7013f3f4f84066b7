//! What a name stands for, where that is not an image.

use ociseed_registry::manifest::{DOCKER_CONFIG, Manifest, OCI_CONFIG};
use serde::Serialize;

pub const CHART_CONFIG: &str = "application/vnd.cncf.helm.config.v1+json";
pub const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
pub const CHART_PROVENANCE: &str = "application/vnd.cncf.helm.chart.provenance.v1.prov";
pub const APPLICATION_TYPE: &str = "application/vnd.ociseed.application.v1";
/// On a layer, the path of the file that it is.
pub const TITLE: &str = "org.opencontainers.image.title";

/// Its JSON form is public.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Chart,
    File,
    /// The list of all that belongs to one version of an application.
    Application,
}

impl Kind {
    /// Files are what `oras pull` would write, whoever has packed them.
    pub fn of(manifest: &Manifest) -> Option<Self> {
        let layers = manifest.layers();
        match manifest.config.as_ref().map(|own| own.media_type.as_str()) {
            Some(CHART_CONFIG) => layers.iter().any(|own| own.media_type == CHART_LAYER).then_some(Self::Chart),
            Some(OCI_CONFIG | DOCKER_CONFIG) => None,
            _ if manifest.artifact_type() == Some(APPLICATION_TYPE) => Some(Self::Application),
            _ if layers.is_empty() || manifest.subject.is_some() => None,
            _ => layers.iter().all(|own| own.annotation(TITLE).is_some()).then_some(Self::File),
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Chart => "chart",
            Self::File => "file",
            Self::Application => "application",
        }
    }

    pub fn from_word(word: &str) -> Option<Self> {
        [Self::Chart, Self::File, Self::Application].into_iter().find(|own| own.word() == word)
    }
}
