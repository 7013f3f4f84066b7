//! The images that pods use. A webhook may have added some that no workload names, and a pod goes on running the image
//! that its tag named when it started.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_kube::Metadata;
use ociseed_manifests as manifests;
use ociseed_registry::name::{ImageName, Reference};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// For each image. One more stands for the rest, so that memory does not grow with the pods.
const MOST_HOLDERS: usize = 100;

/// Each list of containers in a pod's spec, with that of their statuses.
const CONTAINER_LISTS: [(&str, &str); 3] = [
    ("containers", "containerStatuses"),
    ("initContainers", "initContainerStatuses"),
    ("ephemeralContainers", "ephemeralContainerStatuses"),
];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// The object that has made some pods, such as `ReplicaSet shop/web-5d4f`.
    Controller {
        kind: String,
        name: String,
    },
    /// Such as `Pod shop/debug`.
    Pod(String),
    More,
}

/// Who holds each image.
#[derive(Default)]
pub struct PodImages(pub BTreeMap<String, BTreeSet<Holder>>);

impl PodImages {
    pub fn take_in(&mut self, metadata: &ObjectMeta, pod: &Value) {
        let namespace = metadata.namespace.as_deref().unwrap_or_default();
        for image in images_of(pod) {
            let holders = self.0.entry(image).or_default();
            holders.insert(match metadata.owner() {
                _ if holders.len() >= MOST_HOLDERS => Holder::More,
                Some((kind, name)) => {
                    Holder::Controller { kind: kind.into(), name: format!("{kind} {namespace}/{name}") }
                }
                None => Holder::Pod(format!("Pod {namespace}/{}", metadata.name())),
            });
        }
    }
}

fn images_of(pod: &Value) -> BTreeSet<String> {
    // This also finds the images that a container's settings name, as an operator's do.
    let spec = json!({"kind": "Pod", "spec": pod["spec"]});
    let mut images = manifests::possible_images(&spec.to_string()).unwrap_or_default();
    for (containers, statuses) in CONTAINER_LISTS {
        for container in items(&pod["spec"][containers]) {
            let Some(written) = container["image"].as_str() else { continue };
            images.insert(written.into());
            let status = items(&pod["status"][statuses]).iter().find(|status| status["name"] == container["name"]);
            images.extend(status.and_then(|status| running_image(written, status["imageID"].as_str()?)));
        }
    }
    images
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A runtime reports the digest under any name that the node has for it, so the repository is the container's own.
fn running_image(written: &str, image_id: &str) -> Option<String> {
    let (_, digest) = image_id.rsplit_once('@')?;
    let repository = ImageName::full(written).ok()?.repository;
    Some(ImageName { repository, reference: Reference::Digest(digest.parse().ok()?) }.to_string())
}
