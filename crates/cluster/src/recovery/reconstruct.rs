//! Pieces a record together from what is left of a seed. It has no index, and only the settings that the objects show.

use super::folders;
use crate::access::{keys, secret};
use crate::model::{
    Admission, Catalog, Claims, Component, DEFAULT_PORT, Exposure, Folders, Keep, Placement, PodOptions, QuotaFit,
    REVISION, Record, Result, Running, Safeguards, Seed, SeedSpec, Selection, ServiceState, Settings, Storage, Via,
    cluster_ip, node_port, template,
};
use crate::pods::short_hash;
use crate::{storage, survey};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PodTemplateSpec};
use ociseed_kube::quantity::thousandths;
use ociseed_kube::{Api, Kind, Metadata, Object};
use ociseed_node::Arch;
use std::collections::BTreeMap;

/// A seed has moved to new claims far less often than this.
const MOST_SERIALS: u32 = 1000;

/// The seed as it is now, with a reconstructed record if it has lost its own.
pub async fn running(api: &Api, seed: &Seed) -> Result<Running> {
    let running = Box::pin(survey::running(api, seed)).await?;
    Ok(with_a_record(seed, running))
}

/// It changes nothing where there is a record, where there may be one, or where nothing is left that holds images.
pub fn with_a_record(seed: &Seed, running: Running) -> Running {
    let may_have_one = running.unreadable.is_some() || running.inventory.hidden.contains(&Kind::ConfigMap);
    if running.record.is_some() || may_have_one {
        return running;
    }
    let Some((spec, revision)) = of_workloads(seed, &running).or_else(|| of_volumes(seed, &running)) else {
        return running;
    };
    let record = Record::reconstructed(&with_surroundings(spec, &running), &revision);
    Running { record: Some(record), ..running }
}

fn revision_of(workload: &Object) -> Option<String> {
    workload.template()?.metadata?.label(REVISION).map(String::from)
}

/// Also gives the revision.
fn of_workloads(seed: &Seed, running: &Running) -> Option<(SeedSpec, String)> {
    let is_lasting = |object: &&Object| {
        matches!(object.kind, Kind::Deployment | Kind::StatefulSet)
            && !Component::Repair.includes(&object.metadata)
            && !object.is_terminating()
            && object.metadata.name() != format!("{}-spread", seed.name)
    };
    let workloads: Vec<&Object> = running.inventory.objects.values().filter(is_lasting).collect();
    // A run that was cut short may have left others beside those that take the pulls.
    let selector = running.service.as_ref().and_then(|service| service.spec.as_ref()?.selector.as_ref());
    let selected = selector.and_then(|selector| selector.get(REVISION));
    let first = workloads.iter().min_by_key(|workload| {
        (revision_of(workload).as_ref() != selected, workload.metadata.creation_timestamp.clone())
    })?;
    let revision = revision_of(first)?;
    let suffix = first.metadata.name().strip_prefix(&seed.name)?;
    let mut spec = of_template(seed, first.template()?)?;

    if let Some(deployment) = first.typed::<Deployment>() {
        spec.id = short_hash(deployment.metadata.uid.as_deref().unwrap_or_default());
        spec.pods.deployment_suffix = suffix.into();
        spec.replicas = deployment.spec?.replicas.unwrap_or(1).max(1).unsigned_abs();
        return Some((spec, revision));
    }
    let alike = workloads.iter().filter(|workload| revision_of(workload).as_ref() == Some(&revision));
    let sets: Vec<StatefulSet> = alike.filter_map(|workload| workload.typed()).collect();
    let spec = match folders::of_stateful_sets(seed, &sets, running) {
        Some(folders) => on_folders(spec, folders, running),
        None => on_claims(spec, sets.first()?, suffix, &revision, running)?,
    };
    Some((spec, revision))
}

fn of_template(seed: &Seed, template: PodTemplateSpec) -> Option<SeedSpec> {
    let pod = template.spec.clone()?;
    let container = template::container(&pod)?;
    let arch = Arch::from_name(pod.node_selector.as_ref()?.get("kubernetes.io/arch")?)?;
    let mut spec = template::completed(blank(seed, arch, container.image.clone()?), template);
    spec.placement.pull_secrets = pod.image_pull_secrets.iter().flatten().map(|secret| secret.name.clone()).collect();

    let mut arguments = container.args.iter().flatten();
    spec.id = arguments.find_map(|argument| argument.strip_prefix("--seed=")).unwrap_or_default().into();
    if let Some(address) = template::argument_after(container, "--listen")
        && let Some((_, port)) = address.rsplit_once(':')
    {
        spec.exposure = Exposure::Pinned(Vec::new());
        spec.port = port.parse().ok()?;
    }
    Some(spec)
}

/// The seed's ID is lost. Under a new one the replicas do not serve the images, but they tell of them.
fn of_volumes(seed: &Seed, running: &Running) -> Option<(SeedSpec, String)> {
    let id = short_hash(running.volumes.first()?.metadata.uid.as_deref().unwrap_or_default());
    let folders = folders::of_volumes(&id, running)?;
    let set = folders.sets.first()?;
    let spec = SeedSpec { id, ..blank(seed, set.arch, set.carrier.clone()) };
    let spec = on_folders(spec, folders, running);
    let revision = storage::revision(&spec)?;
    Some((spec, revision))
}

fn on_folders(mut spec: SeedSpec, folders: Folders, running: &Running) -> SeedSpec {
    let is_used = |folder: &storage::Folder| folder.path == folders.path && folders.is_on(&folder.host.node);
    if let Some(folder) = folders::with_images(running).into_iter().find(is_used) {
        spec.settings.policy = folder.policy;
        spec.placement.pull_secrets = folder.pull_secrets;
        spec.pods.leaves_uid_open = folder.leaves_uid_open;
        spec.port = folder.port.unwrap_or(spec.port);
        if folder.on_host_network {
            spec.exposure = Exposure::Pinned(Vec::new());
        }
    }
    SeedSpec { replicas: folders.hosts().count() as u32, storage: Storage::Node(folders), ..spec }
}

/// `None` if the set's claims are of no StorageClass.
fn on_claims(spec: SeedSpec, set: &StatefulSet, suffix: &str, revision: &str, running: &Running) -> Option<SeedSpec> {
    let template = set.spec.as_ref()?.volume_claim_templates.as_ref()?.first()?;
    let asked = template.spec.as_ref()?;
    let class = asked.storage_class_name.clone().filter(|class| !class.is_empty())?;
    let size = asked.resources.as_ref()?.requests.as_ref()?.get("storage")?;
    let size = (thousandths(&size.0)? / 1000).try_into().ok()?;
    let claims = running.inventory.all::<PersistentVolumeClaim>();
    let replicas = claims.filter(|claim| claim.metadata.name().starts_with(template.metadata.name())).count().max(1);
    // The serial is stored nowhere else, but the revision follows from it.
    for serial in 0..MOST_SERIALS {
        let claims = Claims { class: class.clone(), suffix: suffix.into(), serial, size, first_size: size };
        let candidate = SeedSpec { replicas: replicas as u32, storage: Storage::Class(claims), ..spec.clone() };
        if storage::revision(&candidate).as_deref() == Some(revision) {
            return Some(candidate);
        }
    }
    None
}

/// Adds what the Service, the relays, the mirror's ledger and the keepers tell.
fn with_surroundings(mut spec: SeedSpec, running: &Running) -> SeedSpec {
    let objects = &running.inventory.objects;
    let of_component = |component: Component| objects.values().find(|object| component.includes(&object.metadata));
    if let Some(port) = of_component(Component::Relay).and_then(relay_port) {
        spec.port = port;
    }
    if let Some(service) = &running.service {
        if let Some(port) = node_port(service) {
            spec.exposure = Exposure::NodePort(ServiceState::default());
            spec.port = port;
        }
        spec.exposure = spec.exposure.with_cluster_ip(cluster_ip(service));
    }
    if objects.keys().any(|key| key.kind == Kind::Secret) {
        let has_tls = objects.contains_key(&keys::key(&spec.seed));
        spec.admission = Some(Admission { has_tls, ..Admission::default() });
    }
    if objects
        .get(&secret::key(&spec.seed))
        .is_some_and(|pull| pull.metadata.annotation(secret::REQUIRES_TLS).is_some())
    {
        spec.settings.require_tls = Some(true);
    }
    if of_component(Component::Keeper).is_some() {
        spec.keep = Some(Keep { nodes: Selection::default(), pods: BTreeMap::new() });
    }
    spec.settings.mirror = running.ledger.as_ref().map(|ledger| ledger.options());
    spec.settings.pull_secrets = spec.placement.pull_secrets.clone();
    // Until the replicas have told what was asked, the seed stays as it is.
    if spec.via() != Via::ConfigMap {
        spec.settings.via = Some(spec.via());
    }
    if spec.is_stream() || spec.replicas > 1 {
        spec.settings.replicas = Some(spec.replicas);
    }
    spec.settings.has_unknown_keys = true;
    spec
}

fn relay_port(relays: &Object) -> Option<u16> {
    let pod = relays.template()?.spec?;
    let address = template::argument_after(template::container(&pod)?, "relay")?;
    address.rsplit_once(':')?.1.parse().ok()
}

fn blank(seed: &Seed, arch: Arch, carrier: String) -> SeedSpec {
    SeedSpec {
        seed: seed.clone(),
        id: String::new(),
        settings: Settings::default(),
        port: DEFAULT_PORT,
        catalog: Catalog::default(),
        storage: Storage::Temporary,
        exposure: Exposure::Relayed(ServiceState::default()),
        relays: None,
        admission: None,
        placement: Placement::anywhere(arch, carrier),
        replicas: 1,
        spread: None,
        quota_fit: QuotaFit::default(),
        pods: PodOptions::default(),
        safeguards: Safeguards::default(),
        mirror: None,
        keep: None,
        self_repair: None,
        is_rendered: false,
    }
}
