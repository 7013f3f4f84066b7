//! Pods that hold images on a node. The kubelet spares an image as long as a container of it exists, even one that has
//! ended. So each image is an init container that ends at once, and a quota counts only one of those.

use crate::model::{Component, Keep, SeedSpec};
use crate::pods::{Draft, ObjectSettings, daemon_set, short_hash};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Container, PodTemplateSpec};
use ociseed_images::Summary;
use ociseed_kube::{Key, Kind, Metadata};
use ociseed_node::Arch;
use ociseed_registry::manifest::Platform;

/// A pod's init containers run one after the other, at about one a second.
pub const IMAGES_IN_A_POD: usize = 30;
/// An annotation of each DaemonSet: the index whose images it keeps.
pub const INDEX: &str = "ociseed/index";

/// For where the user has named no priority class.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// The kubelet never evicts such a pod. It would evict any other just when the disk runs low.
    Critical,
    Usual,
}

/// The images of each pod on a node of `arch`.
pub fn shares(images: &[Summary], arch: Arch) -> Vec<Vec<&Summary>> {
    let platform = Platform { os: "linux".into(), architecture: arch.name().into(), variant: None };
    let runnable: Vec<&Summary> =
        images.iter().filter(|image| image.runs_on(&platform) && !image.is_superseded()).collect();
    runnable.chunks(IMAGES_IN_A_POD).map(Vec::from).collect()
}

fn id(arch: Arch, number: usize) -> String {
    format!("keeper-{arch}-{number}")
}

pub fn keys(spec: &SeedSpec) -> Vec<Key> {
    let mut keys = Vec::new();
    let Some(keep) = &spec.keep else { return keys };
    for (arch, pods) in &keep.pods {
        for number in 0..*pods {
            keys.push(Key::new(Kind::DaemonSet, format!("{}-{}", spec.seed.name, id(*arch, number))));
        }
    }
    keys
}

/// Each of `images` has its `pull` name.
pub fn keepers(spec: &SeedSpec, keep: &Keep, images: &[Summary], priority: Priority) -> Vec<(Arch, DaemonSet)> {
    let mut keepers = Vec::new();
    let Some(index) = &spec.catalog.index else { return keepers };
    for arch in keep.pods.keys().copied() {
        for (number, share) in shares(images, arch).iter().enumerate() {
            let Some(template) = template(spec, keep, arch, share, priority) else { continue };
            let mut keeper = daemon_set(ObjectSettings::of(spec), Component::Keeper, &id(arch, number), template);
            keeper.metadata.annotate(INDEX, index.as_str());
            keepers.push((arch, keeper));
        }
    }
    keepers
}

fn template(
    spec: &SeedSpec,
    keep: &Keep,
    arch: Arch,
    images: &[&Summary],
    priority: Priority,
) -> Option<PodTemplateSpec> {
    let names: Vec<&String> = images.iter().filter_map(|image| image.pull.as_ref()).collect();
    let mut pod = Draft::injector(ObjectSettings::of(spec), arch, names.first()?, &[], &["sleep"]);
    pod.container.image_pull_policy = Some("IfNotPresent".into());
    pod.spec.host_network = spec.is_pinned().then_some(true);
    if priority == Priority::Critical {
        pod.make_critical();
    }
    pod.tolerate_everything();
    pod.choose_nodes(&keep.nodes, &[], None);

    let mut holders = Vec::new();
    for (number, name) in names.into_iter().enumerate() {
        holders.push(Container {
            name: format!("image-{number}"),
            image: Some(name.clone()),
            // The node may have an older image under that name.
            image_pull_policy: Some("Always".into()),
            args: Some(vec!["--version".into()]),
            ..pod.finished_container()
        });
    }
    pod.spec.init_containers = Some(holders);
    // A tag that has moved needs a new pod too.
    let digests: String = images.iter().map(|image| image.digest.as_str()).collect();
    let revision = short_hash(&(pod.revision(Component::Keeper) + &digests));
    Some(pod.template(Component::Keeper, &revision))
}
