//! What all our pods share: Pod Security `restricted`, no token, small resources, no sidecars.

use super::files;
use super::metadata::{ObjectSettings, listed, short_hash, with};
use crate::model::template::{OPT_OUT_ANNOTATIONS, OPT_OUT_LABELS};
use crate::model::{CONTAINER, Component, Policy, REVISION, Selection};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_kube::quantity::thousandths;
use ociseed_kube::selector::Requirement;
use ociseed_kube::{Labels, Metadata};
use ociseed_node::Arch;
use ociseed_registry::payload::chunk_name;
use std::collections::BTreeMap;

pub const INJECTOR_PATH: &str = "/seed/bin/ociseed-injector";
const AGENT_CHUNKS: &str = "/seed/agent-chunks";
const AGENT_FOLDER: &str = "/seed/agent";
const NOBODY: i64 = 65532;

#[derive(Clone)]
pub struct Resources {
    pub requests: Labels,
    pub limits: Labels,
}

/// A default gives way where it would contradict what the user chose.
pub fn resources(policy: &Policy) -> Resources {
    let mut requests = policy.requests.clone();
    let mut limits = policy.limits.clone();
    for (resource, usual_request, usual_limit) in [("cpu", "10m", "1"), ("memory", "16Mi", "64Mi")] {
        let request = match policy.limits.get(resource) {
            Some(limit) if thousandths(limit) < thousandths(usual_request) => limit,
            _ => usual_request,
        };
        let limit = match policy.requests.get(resource) {
            Some(request) if thousandths(request) >= thousandths(usual_limit) => request,
            _ => usual_limit,
        };
        requests.entry(resource.into()).or_insert(request.into());
        limits.entry(resource.into()).or_insert(limit.into());
    }
    Resources { requests, limits }
}

/// A pod of one container, while it is being put together.
#[derive(Clone)]
pub struct Draft<'a> {
    settings: ObjectSettings<'a>,
    pub spec: core::PodSpec,
    pub container: core::Container,
    pub resources: Resources,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mount {
    ReadOnly,
    Writable,
}

/// Where the injector writes the agent in order to run it.
#[derive(Clone, Copy)]
pub enum AgentFolder {
    /// A volume that the pod has anyway, by its path. An emptyDir would make a drain ask for a flag.
    Mounted(&'static str),
    /// For the pod of a DaemonSet, which a drain leaves alone.
    EmptyDir,
}

impl<'a> Draft<'a> {
    pub fn new(settings: ObjectSettings<'a>, image: &str) -> Self {
        // A number, because an image's own user may be root or a name.
        let user = (!settings.leaves_uid_open).then_some(NOBODY);
        let spec = core::PodSpec {
            service_account_name: Some(settings.seed.name.clone()),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            priority_class_name: settings.policy.priority_class.clone(),
            termination_grace_period_seconds: Some(10),
            security_context: Some(core::PodSecurityContext { run_as_non_root: Some(true), ..run_as(user) }),
            ..Default::default()
        };
        let container = core::Container {
            name: CONTAINER.into(),
            image: Some(image.into()),
            working_dir: Some("/".into()),
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            security_context: Some(core::SecurityContext {
                allow_privilege_escalation: Some(false),
                read_only_root_filesystem: Some(true),
                capabilities: Some(core::Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
                ..Default::default()
            }),
            ..Default::default()
        };
        Self { settings, spec, container, resources: resources(settings.policy) }
    }

    /// One that runs the injector inside `carrier`.
    pub fn injector(
        settings: ObjectSettings<'a>,
        arch: Arch,
        carrier: &str,
        pull_secrets: &[String],
        arguments: &[&str],
    ) -> Self {
        let mut pod = Self::new(settings, carrier);
        pod.spec.node_selector =
            Some(with(&Labels::new(), [("kubernetes.io/os", "linux"), ("kubernetes.io/arch", arch.name())]));
        pod.spec.image_pull_secrets =
            listed(pull_secrets.iter().map(|name| core::LocalObjectReference { name: name.clone() }));
        // A missing carrier then fails at once, and not after a time-out on a registry that is not there.
        pod.container.image_pull_policy = Some("Never".into());
        pod.container.command = Some(vec![INJECTOR_PATH.into()]);
        pod.container.args = listed(arguments.iter().map(ToString::to_string));
        let name =
            files::injector_file(settings, arch).map(|file| file.object.metadata.name().into()).unwrap_or_default();
        let map = core::ConfigMapVolumeSource { name, default_mode: Some(0o555), ..Default::default() };
        pod.mount("injector", "/seed/bin", Mount::ReadOnly, |volume| volume.config_map = Some(map));
        pod
    }

    /// Has the injector start the agent, which gets the arguments. In the seed of an earlier release it has none to start.
    pub fn start_agent(&mut self, arch: Arch, folder: AgentFolder) {
        let Some(agent) = self.settings.programs.agents.get(&arch) else { return };
        let mut sources = Vec::new();
        for (number, file) in files::agent_files(self.settings, arch).iter().enumerate() {
            let item = core::KeyToPath { key: file.source.key().into(), path: chunk_name(number), mode: None };
            let name = file.object.metadata.name().into();
            let config_map = Some(core::ConfigMapProjection { name, items: Some(vec![item]), optional: None });
            sources.push(core::VolumeProjection { config_map, ..Default::default() });
        }
        let chunks = core::ProjectedVolumeSource { sources: Some(sources), default_mode: None };
        self.mount("agent-chunks", AGENT_CHUNKS, Mount::ReadOnly, |volume| volume.projected = Some(chunks));
        let folder = match folder {
            AgentFolder::Mounted(path) => path,
            AgentFolder::EmptyDir => {
                self.mount("agent", AGENT_FOLDER, Mount::Writable, |volume| {
                    volume.empty_dir = Some(Default::default())
                });
                AGENT_FOLDER
            }
        };
        self.container.command = Some(vec![
            INJECTOR_PATH.into(),
            format!("--chunks={AGENT_CHUNKS}"),
            format!("--sha256={}", agent.sha256.hex()),
            format!("--data={folder}"),
            "agent".into(),
        ]);
    }

    pub fn mount(&mut self, name: &str, path: &str, access: Mount, set_source: impl FnOnce(&mut core::Volume)) {
        let mut volume = core::Volume { name: name.into(), ..Default::default() };
        set_source(&mut volume);
        self.spec.volumes.get_or_insert_default().push(volume);
        let read_only = (access == Mount::ReadOnly).then_some(true);
        let mount = core::VolumeMount { name: name.into(), mount_path: path.into(), read_only, ..Default::default() };
        self.container.volume_mounts.get_or_insert_default().push(mount);
    }

    /// No kubelet then evicts it. A class that the user has named stays.
    pub fn make_critical(&mut self) {
        self.spec.priority_class_name.get_or_insert("system-node-critical".into());
    }

    pub fn tolerate_everything(&mut self) {
        self.spec.tolerations = Some(vec![core::Toleration { operator: Some("Exists".into()), ..Default::default() }]);
    }

    pub fn choose_nodes(&mut self, allowed: &Selection, avoided: &[String], preferred: Option<&str>) {
        let mut affinity = core::NodeAffinity::default();
        if let Some(node_selector_terms) = listed(node_terms(allowed, avoided)) {
            affinity.required_during_scheduling_ignored_during_execution =
                Some(core::NodeSelector { node_selector_terms });
        }
        if let Some(name) = preferred {
            let preference = node_term(vec![by_name("In", name)], &[]);
            affinity.preferred_during_scheduling_ignored_during_execution =
                Some(vec![core::PreferredSchedulingTerm { weight: 100, preference }]);
        }
        if affinity != core::NodeAffinity::default() {
            self.spec.affinity = Some(core::Affinity { node_affinity: Some(affinity), ..Default::default() });
        }
    }

    /// A hash of all that is set so far. It covers the seed's namespace, so that no two seeds share one.
    pub fn revision(&self, component: Component) -> String {
        short_hash(&serde_json::json!([self.settings.seed.to_string(), self.template(component, "")]).to_string())
    }

    pub fn template(&self, component: Component, revision: &str) -> core::PodTemplateSpec {
        let labels = with(&with(&self.settings.labels(component), OPT_OUT_LABELS), [(REVISION, revision)]);
        let annotations = with(&self.settings.policy.annotations, OPT_OUT_ANNOTATIONS);
        core::PodTemplateSpec {
            metadata: Some(ObjectMeta { labels: Some(labels), annotations: Some(annotations), ..Default::default() }),
            spec: Some(core::PodSpec { containers: vec![self.finished_container()], ..self.spec.clone() }),
        }
    }

    pub fn finished_container(&self) -> core::Container {
        let amounts = |given: &Labels| -> BTreeMap<_, _> {
            given.iter().map(|(key, amount)| (key.clone(), Quantity(amount.clone()))).collect()
        };
        let requests = Some(amounts(&self.resources.requests));
        let limits = Some(amounts(&self.resources.limits));
        let resources = Some(core::ResourceRequirements { requests, limits, claims: None });
        core::Container { resources, ..self.container.clone() }
    }

    /// Its container, for a pod that otherwise runs as root.
    pub fn as_user(&self) -> core::Container {
        let mut container = self.finished_container();
        let context = container.security_context.get_or_insert_default();
        context.run_as_user = Some(NOBODY);
        context.run_as_group = Some(NOBODY);
        context.run_as_non_root = Some(true);
        container
    }
}

pub fn run_as(user: Option<i64>) -> core::PodSecurityContext {
    let seccomp_profile = Some(core::SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None });
    core::PodSecurityContext { run_as_user: user, run_as_group: user, seccomp_profile, ..Default::default() }
}

fn requirement(key: &str, operator: &str, values: &[String]) -> core::NodeSelectorRequirement {
    core::NodeSelectorRequirement { key: key.into(), operator: operator.into(), values: listed(values.to_vec()) }
}

/// A node must match any one of these. A requirement of a field takes a single value, so each allowed name needs a term.
fn node_terms(allowed: &Selection, avoided: &[String]) -> Vec<core::NodeSelectorTerm> {
    let labels = &allowed.labels.0;
    if !allowed.names.is_empty() {
        let names = allowed.names.iter().filter(|name| !avoided.contains(name));
        return names.map(|name| node_term(vec![by_name("In", name)], labels)).collect();
    }
    if avoided.is_empty() && labels.is_empty() {
        return Vec::new();
    }
    vec![node_term(avoided.iter().map(|name| by_name("NotIn", name)).collect(), labels)]
}

fn node_term(fields: Vec<core::NodeSelectorRequirement>, labels: &[Requirement]) -> core::NodeSelectorTerm {
    let expressions =
        labels.iter().map(|label| requirement(&label.key, &format!("{:?}", label.operator), &label.values));
    core::NodeSelectorTerm { match_fields: listed(fields), match_expressions: listed(expressions) }
}

/// A node's hostname label may differ from its name.
fn by_name(operator: &str, name: &str) -> core::NodeSelectorRequirement {
    requirement("metadata.name", operator, &[name.into()])
}
