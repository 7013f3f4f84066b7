//! Short-lived pods that make a node pull images.

use super::Planner;
use super::pod::INJECTOR_PATH;
use crate::cluster::api::Object;
use crate::cluster::seed::Component;
use crate::injectors::Arch;
use anyhow::Result;
use serde_json::{Value, json};

impl Planner<'_> {
    /// Makes `node` pull the probe image. Without a node, it goes where the seed is not.
    pub fn probe_pod(&self, suffix: &str, image: &str, node: Option<&str>, on_host_network: bool) -> Object {
        let mut spec = self.pod_spec(image);
        spec["containers"][0]["imagePullPolicy"] = "Always".into();
        spec["restartPolicy"] = "Never".into();
        if let Some(node) = node {
            self.place_on(&mut spec, node, on_host_network);
        } else {
            let seed = json!({"matchLabels": self.options.seed.labels(Component::Registry)});
            let apart = json!({"weight": 100, "podAffinityTerm": {"labelSelector": seed, "topologyKey": "kubernetes.io/hostname"}});
            spec["affinity"] = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}});
            spec["nodeSelector"] = json!({"kubernetes.io/os": "linux"});
        }
        self.pod(suffix, &self.template(Component::Pull, spec))
    }

    /// Makes `node` pull `images`, and runs nothing of theirs.
    ///
    /// Only a container that was created has an image ID, so each runs the injector. Without one for the node, each
    /// names a program that no image has.
    pub fn pull_pod(
        &self,
        suffix: &str,
        images: &[&str],
        node: &str,
        arch: Option<Arch>,
        on_host_network: bool,
    ) -> Result<Object> {
        let mut spec = match arch {
            Some(arch) => self.injector_spec(arch, "", &[], &[])?,
            None => self.pod_spec(""),
        };
        self.place_on(&mut spec, node, on_host_network);
        let mut model = spec["containers"][0].take();
        model["command"] =
            if arch.is_some() { json!([INJECTOR_PATH, "--version"]) } else { json!([format!("/absent{suffix}")]) };
        model["imagePullPolicy"] = "Always".into();
        let container = |(number, image): (usize, &&str)| {
            let mut container = model.clone();
            (container["name"], container["image"]) = (format!("image-{number}").into(), (*image).into());
            container
        };
        spec["containers"] = images.iter().enumerate().map(container).collect::<Value>();
        Ok(self.pod(suffix, &self.template(Component::Pull, spec)))
    }

    /// Without our default requests, so that a full node takes it too.
    pub fn asking_nothing(&self, mut pod: Object) -> Object {
        let is_ours = |resource: &&str| !self.options.policy.requests.contains_key(*resource);
        for container in pod.body["spec"]["containers"].as_array_mut().into_iter().flatten() {
            for resource in ["cpu", "memory"].into_iter().filter(is_ours) {
                container["resources"]["requests"][resource] = "0".into();
            }
        }
        pod
    }
}
