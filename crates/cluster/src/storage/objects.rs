//! The StatefulSets and claims of a seed on volumes.

use super::folder::{self, Folder, Role};
use crate::model::{Claims, Component, FolderSet, GROUP, Running, Seed, SeedSpec, Storage};
use crate::pods::{self, Draft, Mount, ObjectSettings, selecting, short_hash, with};
use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetOrdinals, StatefulSetSpec};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_kube::Metadata;
use ociseed_node::Arch;
use serde_json::json;

pub const DATA_FOLDER: &str = "/seed/data";

/// One StatefulSet.
pub struct Set {
    pub suffix: String,
    pub arch: Arch,
    pub carrier: String,
    pub slots: Vec<Slot>,
}

/// One replica's place in a StatefulSet.
pub struct Slot {
    pub set: String,
    pub ordinal: u32,
    /// `None` for a claim of a class.
    pub folder: Option<Folder>,
}

impl Slot {
    pub fn pod_name(&self) -> String {
        format!("{}-{}", self.set, self.ordinal)
    }

    pub fn node(&self) -> Option<&str> {
        self.folder.as_ref().map(|folder| folder.host.node.as_str())
    }

    /// As the StatefulSet's controller names it.
    pub fn claim_name(&self, spec: &SeedSpec, role: Role) -> String {
        format!("{}-{}", template_name(spec, role), self.pod_name())
    }
}

/// The revision of a seed on volumes. It follows the volumes and not the pods' template, since a new pod on the same
/// volume has the same images.
pub fn revision(spec: &SeedSpec) -> Option<String> {
    let place = match &spec.storage {
        Storage::Etcd(_) | Storage::Temporary => return None,
        Storage::Node(folders) => json!(folders.path),
        Storage::Class(claims) => json!([claims.class, claims.serial, claims.first_size]),
    };
    Some(short_hash(&json!([spec.seed.to_string(), spec.id, place]).to_string()))
}

/// None for a seed without volumes.
pub fn sets(spec: &SeedSpec) -> Vec<Set> {
    match &spec.storage {
        Storage::Node(folders) => folders.sets.iter().map(|set| set_on_folders(spec, &folders.path, set)).collect(),
        Storage::Class(claims) => vec![set_on_claims(spec, claims)],
        Storage::Etcd(_) | Storage::Temporary => Vec::new(),
    }
}

fn set_on_folders(spec: &SeedSpec, path: &str, set: &FolderSet) -> Set {
    let mut slots = Vec::new();
    for (ordinal, host) in (set.first_ordinal..).zip(&set.hosts) {
        let folder = Folder {
            host: host.clone(),
            path: path.into(),
            arch: set.arch,
            carrier: set.carrier.clone(),
            pull_secrets: spec.placement.pull_secrets.clone(),
            policy: spec.settings.policy.clone(),
            on_host_network: spec.is_pinned(),
            leaves_uid_open: spec.pods.leaves_uid_open,
            port: Some(spec.port),
            is_given_up: false,
        };
        slots.push(Slot { set: format!("{}{}", spec.seed.name, set.suffix), ordinal, folder: Some(folder) });
    }
    Set { suffix: set.suffix.clone(), arch: set.arch, carrier: set.carrier.clone(), slots }
}

fn set_on_claims(spec: &SeedSpec, claims: &Claims) -> Set {
    let name = format!("{}{}", spec.seed.name, claims.suffix);
    let slots = (0..spec.replicas).map(|ordinal| Slot { set: name.clone(), ordinal, folder: None }).collect();
    Set { suffix: claims.suffix.clone(), arch: spec.placement.arch, carrier: spec.placement.carrier.clone(), slots }
}

pub fn slots(spec: &SeedSpec) -> Vec<Slot> {
    sets(spec).into_iter().flat_map(|set| set.slots).collect()
}

pub fn folders_of(spec: &SeedSpec) -> Vec<Folder> {
    slots(spec).into_iter().filter_map(|slot| slot.folder).collect()
}

/// Those that the running seed's record names, and those that its volumes lead to.
pub fn known_folders(running: &Running) -> Vec<Folder> {
    Folder::all_of(&running.volumes, running.spec().map(folders_of).unwrap_or_default())
}

/// Of the seed's own folder, as its nodes call it.
pub fn folder_path(spec: &SeedSpec) -> Option<String> {
    Some(folders_of(spec).first()?.full_path(&spec.seed))
}

fn roles(spec: &SeedSpec) -> &'static [Role] {
    if spec.storage.folders().is_some() { &Role::BOTH } else { &[Role::Data] }
}

/// With part of the revision, so that a seed on other volumes never meets these claims.
fn template_name(spec: &SeedSpec, role: Role) -> String {
    format!("{}-{}-{:.5}", spec.seed.name, role.word(), revision(spec).unwrap_or_default())
}

/// Of a class with this size, or else for one of the seed's own volumes.
pub fn claim_spec(seed: &Seed, class: Option<(&str, u64)>) -> core::PersistentVolumeClaimSpec {
    let size = class.map_or(folder::NOMINAL_SIZE.into(), |(_, bytes)| format!("{}Mi", bytes.div_ceil(1 << 20)));
    core::PersistentVolumeClaimSpec {
        access_modes: Some(vec!["ReadWriteOnce".into()]),
        resources: Some(core::VolumeResourceRequirements {
            requests: Some([("storage".into(), Quantity(size))].into()),
            limits: None,
        }),
        storage_class_name: Some(class.map_or("", |(name, _)| name).into()),
        // Without it, a claim whose volume is missing would take any of the site's that has no class.
        selector: class.is_none().then(|| selecting(folder::volume_labels(seed))),
        ..Default::default()
    }
}

pub fn claim(spec: &SeedSpec, slot: &Slot, role: Role) -> PersistentVolumeClaim {
    let metadata = ObjectMeta {
        name: Some(slot.claim_name(spec, role)),
        ..ObjectSettings::of(spec).metadata("", Component::Registry)
    };
    let class = spec.storage.claims().map(|claims| (claims.class.as_str(), claims.size));
    PersistentVolumeClaim { metadata, spec: Some(claim_spec(&spec.seed, class)), status: None }
}

pub fn claims(spec: &SeedSpec) -> Vec<PersistentVolumeClaim> {
    slots(spec).iter().flat_map(|slot| roles(spec).iter().map(|role| claim(spec, slot, *role))).collect()
}

pub fn volumes(spec: &SeedSpec) -> Vec<PersistentVolume> {
    let mut volumes = Vec::new();
    for slot in slots(spec) {
        let Some(folder) = &slot.folder else { continue };
        for role in Role::BOTH {
            volumes.push(folder.volume(&spec.seed, role, &slot.claim_name(spec, role)));
        }
    }
    volumes
}

/// Gives `pod` the claims with these names, and the right to write there.
pub fn mount_claims(pod: &mut Draft, claims: impl Iterator<Item = (Role, String)>) {
    for (role, name) in claims {
        // The kubelet prepares only a volume that some container mounts.
        let (path, access) =
            if role == Role::Data { (DATA_FOLDER, Mount::Writable) } else { ("/seed/folder", Mount::ReadOnly) };
        let source = core::PersistentVolumeClaimVolumeSource { claim_name: name.clone(), read_only: None };
        pod.mount(&name, path, access, |volume| volume.persistent_volume_claim = Some(source));
    }
    let context = pod.spec.security_context.get_or_insert_default();
    context.fs_group = context.run_as_group;
    context.fs_group_change_policy = Some("OnRootMismatch".into());
}

/// For a StatefulSet's template, in which the controller replaces each claim's name with the pod's own.
pub fn mount(pod: &mut Draft, spec: &SeedSpec) {
    mount_claims(pod, roles(spec).iter().map(|role| (*role, template_name(spec, *role))));
}

pub fn stateful_set(spec: &SeedSpec, set: &Set, mut template: PodTemplateSpec) -> StatefulSet {
    let metadata = ObjectSettings::of(spec).metadata(&set.suffix, Component::Registry);
    let selected =
        with(&pods::of_revision(&spec.seed, &revision(spec).unwrap_or_default()), [(GROUP, metadata.name())]);
    template.metadata.get_or_insert_default().labels.get_or_insert_default().extend(selected.clone());
    let claim_template = |role: &Role| PersistentVolumeClaim {
        metadata: ObjectMeta { name: Some(template_name(spec, *role)), ..Default::default() },
        spec: Some(claim_spec(
            &spec.seed,
            spec.storage.claims().map(|claims| (claims.class.as_str(), claims.first_size)),
        )),
        status: None,
    };
    let start = set.slots.first().and_then(|slot| slot.ordinal.try_into().ok()).filter(|ordinal| *ordinal > 0);
    let set_spec = StatefulSetSpec {
        replicas: set.slots.len().try_into().ok(),
        ordinals: start.is_some().then_some(StatefulSetOrdinals { start }),
        // A replica whose node is away must not hold up the others.
        pod_management_policy: Some("Parallel".into()),
        // An older template may name an injector that is gone, so there is none for `kubectl rollout undo` to go back to.
        revision_history_limit: Some(0),
        selector: selecting(selected),
        service_name: spec.seed.name.clone().into(),
        template,
        volume_claim_templates: Some(roles(spec).iter().map(claim_template).collect()),
        ..Default::default()
    };
    StatefulSet { metadata, spec: Some(set_spec), status: None }
}
