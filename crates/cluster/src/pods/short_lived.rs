//! Pods that last for seconds: what they share, and those that make a node pull images.

use super::draft::Draft;
use super::metadata::{ObjectSettings, selecting, with};
use crate::model::{Component, Node, SeedSpec, mutation};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_kube::Labels;
use ociseed_node::Arch;
use ociseed_registry::probe;
use std::hash::{BuildHasher, RandomState};

/// The node that a pod is for.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub name: &'a str,
    /// `None` if we may not list nodes.
    pub node: Option<&'a Node>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tolerance {
    EveryTaint,
    NoTaint,
}

/// What a pod that only pulls asks of its node, where the user has not said.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Requests {
    /// So that a full node takes it too.
    Zero,
    Usual,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    OfPods,
    /// For a seed that works without a pod network.
    OfTheHost,
}

impl Network {
    pub fn of(spec: &SeedSpec) -> Self {
        if spec.is_pinned() { Self::OfTheHost } else { Self::OfPods }
    }
}

impl<'a> Target<'a> {
    pub fn among(nodes: &'a [Node], name: &'a str) -> Self {
        Self { name, node: nodes.iter().find(|node| node.name == name) }
    }
}

/// A pod of its own as `template` describes it, with a name that no other has.
pub fn pod(settings: ObjectSettings, role: &str, template: core::PodTemplateSpec) -> core::Pod {
    let template = mutation::with_list(template);
    let suffix = format!("-{role}-{:012x}", RandomState::new().hash_one(role) >> 16);
    let ObjectMeta { name, namespace, .. } = settings.metadata(&suffix, Component::Pull);
    core::Pod {
        metadata: ObjectMeta { name, namespace, ..template.metadata.unwrap_or_default() },
        spec: template.spec,
        status: None,
    }
}

/// Runs it once on the target, whatever that node's taints.
pub fn place(pod: &mut Draft, target: Target, network: Network) {
    // It passes the scheduler by, so only NoExecute matters. Many sites' policies forbid tolerating everything.
    if target.node.is_none_or(|node| node.taints.iter().any(|taint| taint.effect == "NoExecute")) {
        pod.tolerate_everything();
    }
    pod.spec.node_name = Some(target.name.into());
    pod.spec.restart_policy = Some("Never".into());
    if network == Network::OfTheHost {
        pod.spec.host_network = Some(true);
    }
}

pub fn finish(pod: &Draft, component: Component) -> core::PodTemplateSpec {
    pod.template(component, &pod.revision(component))
}

/// Pulls the probe image under `tag`. Without a target, it goes where the seed is not.
pub fn probe(spec: &SeedSpec, tag: &str, target: Option<Target>) -> core::Pod {
    let settings = ObjectSettings::of(spec);
    let mut draft = Draft::new(settings, &format!("{}/{}:{tag}", spec.registry(), probe::REPOSITORY));
    draft.container.image_pull_policy = Some("Always".into());
    draft.spec.restart_policy = Some("Never".into());
    if let Some(target) = target {
        place(&mut draft, target, Network::of(spec));
    } else {
        let pod_affinity_term = core::PodAffinityTerm {
            label_selector: Some(selecting(spec.seed.labels(Component::Registry))),
            topology_key: "kubernetes.io/hostname".into(),
            ..Default::default()
        };
        let apart = Some(vec![core::WeightedPodAffinityTerm { weight: 100, pod_affinity_term }]);
        let apart =
            core::PodAntiAffinity { preferred_during_scheduling_ignored_during_execution: apart, ..Default::default() };
        draft.spec.affinity = Some(core::Affinity { pod_anti_affinity: Some(apart), ..Default::default() });
        draft.spec.node_selector = Some(with(&Labels::new(), [("kubernetes.io/os", "linux")]));
    }
    pod(settings, "probe", finish(&draft, Component::Pull))
}

/// Pulls the probe image on any node but the `avoided`.
pub fn scout(spec: &SeedSpec, avoided: &[String], tolerance: Tolerance) -> core::Pod {
    let mut draft = Draft::new(ObjectSettings::of(spec), &format!("{}/{}", spec.registry(), probe::IMAGE));
    draft.spec.restart_policy = Some("Never".into());
    draft.choose_nodes(&Default::default(), avoided, None);
    if tolerance == Tolerance::EveryTaint {
        draft.tolerate_everything();
    }
    pod(ObjectSettings::of(spec), "probe", finish(&draft, Component::Pull))
}

/// Pulls `images`, and runs nothing of theirs.
pub fn pull(spec: &SeedSpec, images: &[&str], target: Target, requests: Requests) -> core::Pod {
    let mut draft = running_nothing_of_its_image(spec, target);
    place(&mut draft, target, Network::of(spec));
    draft.container.image_pull_policy = Some("Always".into());
    for resource in ["cpu", "memory"] {
        if requests == Requests::Zero && !spec.settings.policy.requests.contains_key(resource) {
            draft.resources.requests.insert(resource.into(), "0".into());
        }
    }
    with_a_container_for_each(ObjectSettings::of(spec), &draft, images)
}

/// The same with no spec at hand.
pub fn bare_pull(settings: ObjectSettings, images: &[String], target: Target, network: Network) -> core::Pod {
    let mut draft = running_an_absent_program(settings, target);
    place(&mut draft, target, network);
    draft.container.image_pull_policy = Some("Always".into());
    with_a_container_for_each(settings, &draft, images)
}

fn with_a_container_for_each(settings: ObjectSettings, draft: &Draft, images: &[impl ToString]) -> core::Pod {
    let mut template = finish(draft, Component::Pull);
    let containers = &mut template.spec.get_or_insert_default().containers;
    let model = containers.pop().unwrap_or_default();
    for (number, image) in images.iter().enumerate() {
        containers.push(core::Container {
            name: format!("image-{number}"),
            image: Some(image.to_string()),
            ..model.clone()
        });
    }
    pod(settings, "pull", template)
}

/// Only a container that was created has an image ID, so it runs the injector. If there is none for the node, it names a
/// program that no image has.
fn running_nothing_of_its_image<'a>(spec: &'a SeedSpec, target: Target) -> Draft<'a> {
    let settings = ObjectSettings::of(spec);
    if let Some(arch) = target.node.and_then(|node| Arch::from_name(&node.arch))
        && spec.pods.programs.injectors.contains_key(&arch)
    {
        return Draft::injector(settings, arch, "", &[], &["--version"]);
    }
    running_an_absent_program(settings, target)
}

fn running_an_absent_program<'a>(settings: ObjectSettings<'a>, target: Target) -> Draft<'a> {
    let mut draft = Draft::new(settings, "");
    draft.container.command = Some(vec![format!("/absent-{:x}", RandomState::new().hash_one(target.name))]);
    draft
}
