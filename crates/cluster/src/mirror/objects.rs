//! A mirror's objects: its relays, the ledger, and the pod that edits a node's registry files.

use crate::access::{self, Relay, secret};
use crate::model::{Component, Entry, Ledger, Mirror, Seed, SeedSpec, registry_address};
use crate::pods::short_lived::Network;
use crate::pods::{AgentFolder, Draft, Mount, ObjectSettings, Target, run_as, short_lived};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use ociseed_kube::Object;
use ociseed_node::runtime::Runtime;
use serde_json::json;

/// Every container has this one of its own, and root may write to it even with a read-only root.
const ROOTS_TMPFS: &str = "/dev";

/// What a pod does to a node's registry files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Write,
    /// The same, as the init container of a joiner.
    Join,
    Restore,
}

/// With the port, so that the relays of an old mirror hold theirs until no node points at it.
pub fn mirror_prefix(seed: &Seed, port: u16) -> String {
    format!("{}-mirror-{port}-", seed.name)
}

pub fn relays(spec: &SeedSpec) -> Vec<Relay> {
    let Some(Mirror { port, nodes, .. }) = &spec.mirror else { return Vec::new() };
    access::relays_on(spec, Component::Mirror, *port, &mirror_prefix(&spec.seed, *port), nodes)
}

pub fn ledger_map(settings: ObjectSettings, ledger: &Ledger) -> Object {
    let data = Some([(Ledger::FILE.into(), json!(ledger).to_string())].into());
    let metadata = ObjectSettings { policy: &ledger.policy, ..settings }.metadata(Ledger::SUFFIX, Component::Mirror);
    Object::from(&ConfigMap { metadata, data, ..Default::default() })
}

/// A pod that runs as root, and may write to one folder of the node.
pub fn writer(settings: ObjectSettings, ledger: &Ledger, entry: &Entry, target: Target, job: Job) -> Pod {
    let settings = ObjectSettings { policy: &ledger.policy, ..settings };
    let mut draft = writer_draft(settings, ledger, entry, job);
    let network = if ledger.on_host_network { Network::OfTheHost } else { Network::OfPods };
    short_lived::place(&mut draft, target, network);
    short_lived::pod(settings, "writer", short_lived::finish(&draft, Component::Writer))
}

pub fn writer_draft<'a>(settings: ObjectSettings<'a>, ledger: &Ledger, entry: &Entry, job: Job) -> Draft<'a> {
    let arguments = arguments(settings.seed, ledger, entry, job);
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let mut draft = Draft::injector(settings, entry.arch, &entry.carrier, &ledger.pull_secrets, &arguments);
    draft.start_agent(entry.arch, AgentFolder::Mounted(ROOTS_TMPFS));
    if entry.has_certs_beside() && ledger.has_authority && job != Job::Restore {
        secret::mount_authority(&mut draft, settings.seed);
    }
    // The only type that SELinux lets write to the node's /etc.
    let se_linux_options = Some(core::SELinuxOptions { type_: Some("spc_t".into()), ..Default::default() });
    draft.spec.security_context = Some(core::PodSecurityContext { se_linux_options, ..run_as(Some(0)) });
    if entry.needs_capabilities {
        let capabilities =
            draft.container.security_context.get_or_insert_default().capabilities.get_or_insert_default();
        capabilities.add = Some(vec!["CHOWN".into(), "DAC_OVERRIDE".into()]);
    }

    // Each folder is mounted at its own path, so that links mean the same as on the node.
    let host_path =
        |path: &str| Some(core::HostPathVolumeSource { path: path.into(), type_: Some("Directory".into()) });
    let above = entry.folder.rsplit_once('/').map_or("", |(above, _)| above);
    if entry.runtime == Runtime::Crio && !entry.makes_folder {
        draft.mount("registries-conf", above, Mount::ReadOnly, |volume| volume.host_path = host_path(above));
    }
    let writable = if entry.makes_folder { above } else { &entry.folder };
    draft.mount("registries", writable, Mount::Writable, |volume| volume.host_path = host_path(writable));
    draft
}

fn arguments(seed: &Seed, ledger: &Ledger, entry: &Entry, job: Job) -> Vec<String> {
    let command = if job == Job::Join { "join" } else { "mirror" };
    // The kubelet expands $(NAME) in arguments.
    let folder = entry.folder.replace('$', "$$");
    let mut arguments = vec![command.into(), entry.runtime.name().into(), folder, seed.to_string()];
    // With no address, the agent takes the seed's block out.
    if job == Job::Restore {
        return arguments;
    }
    arguments.push(ledger.address());
    arguments.extend(ledger.hosts.iter().cloned());
    if let Some(port) = ledger.seed_port {
        arguments.push(format!("seed={}", registry_address(port)));
    }
    if entry.runtime == Runtime::Crio {
        arguments.extend(ledger.marker_host.clone());
        arguments.extend(ledger.short_names.iter().map(|name| format!("short={name}")));
    }
    if entry.is_distributions {
        arguments.push("generated=refuse".into());
    }
    arguments
}
