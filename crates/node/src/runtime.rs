//! The container runtimes that can be given a mirror, and what both cluster and bootstrap need to know of them.

use ociseed_images::artifacts::LOCAL_HOST;
use ociseed_images::{Kind, Summary};
use ociseed_registry::name::ImageName;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

/// Kubernetes' default. Any tenant can claim such a port on every node's loopback, so no mirror may point at one.
pub const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Runtime {
    #[serde(rename = "containerd")]
    Containerd,
    #[serde(rename = "cri-o")]
    Crio,
}

impl Runtime {
    /// From a node's runtime version, such as `containerd://1.7.0`.
    pub fn of(version: &str) -> Option<Self> {
        [Self::Containerd, Self::Crio].into_iter().find(|runtime| version.split("://").next() == Some(runtime.name()))
    }

    /// As the injector's `mirror` command takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::Crio => "cri-o",
        }
    }

    pub fn usual_folder(self) -> &'static str {
        match self {
            Self::Containerd => "/etc/containerd/certs.d",
            Self::Crio => "/etc/containers/registries.conf.d",
        }
    }
}

/// `None` for an alias that has no host, and for charts and our own files, which no node pulls.
pub fn host_of(image: &Summary) -> Option<String> {
    let name = ImageName::literal(&image.name).ok().filter(|_| image.kind != Some(Kind::Chart))?;
    name.repository.host().filter(|host| *host != LOCAL_HOST).map(String::from)
}

/// The hosts that a mirror of `images` stands for.
pub fn hosts_of(images: &[Summary]) -> BTreeSet<String> {
    images.iter().filter_map(host_of).collect()
}
