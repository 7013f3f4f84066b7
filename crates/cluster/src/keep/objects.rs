//! Pods that hold images on a node. The kubelet spares an image as long as a container of it exists, even one that has
//! ended. So each image is an init container that ends at once, and a quota counts only one of those.

use crate::model::{Component, Keep, SeedSpec};
use crate::pods::{Draft, ObjectSettings, daemon_set, short_hash};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Container;
use ociseed_images::Summary;
use ociseed_kube::{Key, Kind, Metadata};
use ociseed_node::Arch;
use ociseed_registry::manifest::Platform;

/// A pod's init containers run one after the other, at about one a second.
pub const IMAGES_IN_A_POD: usize = 30;
/// An annotation of each DaemonSet: the index whose images it keeps.
pub const INDEX: &str = "ociseed/index";
/// The kubelet never evicts such a pod. It would evict any other just when the disk runs low.
const CRITICAL: &str = "system-node-critical";

/// The images of each pod on a node of `arch`.
pub fn shares(images: &[Summary], arch: Arch) -> Vec<Vec<&Summary>> {
    let platform = Platform { os: "linux".into(), architecture: arch.name().into(), variant: None };
    let runnable = Vec::from_iter(images.iter().filter(|image| image.runs_on(&platform) && !image.is_superseded()));
    runnable.chunks(IMAGES_IN_A_POD).map(Vec::from).collect()
}

fn id(arch: Arch, number: usize) -> String {
    format!("keeper-{arch}-{number}")
}

pub fn keys(spec: &SeedSpec) -> Vec<Key> {
    let pods = spec.keep.iter().flat_map(|keep| &keep.pods);
    let ids = pods.flat_map(|(arch, count)| (0..*count).map(|number| id(*arch, number)));
    ids.map(|id| Key::new(Kind::DaemonSet, format!("{}-{id}", spec.seed.name))).collect()
}

/// Each of `images` has its `pull` name. `is_critical` yields to the user's own priority class.
pub fn keepers(spec: &SeedSpec, keep: &Keep, images: &[Summary], is_critical: bool) -> Vec<(Arch, DaemonSet)> {
    let numbered = |arch: &Arch| {
        (0..).zip(shares(images, *arch)).map(|(number, share)| (*arch, number, share)).collect::<Vec<_>>()
    };
    let keeper = |(arch, number, share): (Arch, usize, Vec<&Summary>)| {
        let (settings, names) =
            (ObjectSettings::of(spec), Vec::from_iter(share.iter().filter_map(|image| image.pull.clone())));
        let mut pod = Draft::injector(settings, arch, names.first()?, &[], &["sleep"]);
        pod.container.image_pull_policy = Some("IfNotPresent".into());
        pod.spec.host_network = spec.is_pinned().then_some(true);
        pod.spec.priority_class_name = pod.spec.priority_class_name.or(is_critical.then(|| CRITICAL.into()));
        pod.tolerate_everything();
        pod.choose_nodes(&keep.nodes, &[], None);
        let holder = |(number, name): (usize, &String)| Container {
            name: format!("image-{number}"),
            image: Some(name.clone()),
            // The node may have an older image under that name.
            image_pull_policy: Some("Always".into()),
            args: Some(vec!["--version".into()]),
            ..pod.finished_container()
        };
        pod.spec.init_containers = Some(names.iter().enumerate().map(holder).collect());
        // A tag that has moved needs a new pod too.
        let digests = String::from_iter(share.iter().map(|image| image.digest.as_str()));
        let revision = short_hash(&(pod.revision(Component::Keeper) + &digests));
        let template = pod.template(Component::Keeper, &revision);
        let mut own = daemon_set(settings, Component::Keeper, &id(arch, number), template);
        own.metadata.annotate(INDEX, spec.index.as_ref()?.as_str());
        Some((arch, own))
    };
    keep.pods.keys().flat_map(numbered).filter_map(keeper).collect()
}
