//! Which of the nodes' folders are a seed's, where no record says so. No I/O.

use crate::model::{FolderSet, Folders, Running, Seed};
use crate::pods::free_suffix;
use crate::storage::{Folder, Role};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use ociseed_kube::Metadata;
use std::collections::BTreeMap;

/// Those that nobody has given up.
pub fn with_images(running: &Running) -> Vec<Folder> {
    let mut folders = Folder::all_of(&running.volumes, Vec::new());
    folders.retain(|folder| !folder.is_given_up);
    folders
}

/// The folders to which the claims of `sets` are bound, each in the place that it has there.
pub fn of_stateful_sets(seed: &Seed, sets: &[StatefulSet], running: &Running) -> Option<Folders> {
    let folders = with_images(running);
    let mut path = None;
    let mut folder_sets = Vec::new();
    for set in sets {
        let by_ordinal = bound_folders(seed, set, &folders, running);
        let Some((first_ordinal, first)) = by_ordinal.first_key_value() else { continue };
        path = Some(first.path.clone());
        folder_sets.push(FolderSet {
            suffix: set.metadata.name().strip_prefix(&seed.name)?.into(),
            arch: first.arch,
            carrier: first.carrier.clone(),
            first_ordinal: *first_ordinal,
            hosts: by_ordinal.values().map(|folder| folder.host.clone()).collect(),
        });
    }
    Some(Folders { path: path?, sets: folder_sets })
}

fn bound_folders<'a>(
    seed: &Seed,
    set: &StatefulSet,
    folders: &'a [Folder],
    running: &Running,
) -> BTreeMap<u32, &'a Folder> {
    let templates = set.spec.iter().flat_map(|spec| spec.volume_claim_templates.iter().flatten());
    let prefixes: Vec<String> =
        templates.map(|template| format!("{}-{}-", template.metadata.name(), set.metadata.name())).collect();
    let mut by_ordinal = BTreeMap::new();
    for claim in running.inventory.all::<PersistentVolumeClaim>() {
        let ordinal = prefixes.iter().find_map(|prefix| claim.metadata.name().strip_prefix(prefix)?.parse().ok());
        let volume = claim.spec.and_then(|spec| spec.volume_name);
        let folder = folders.iter().find(|folder| Some(folder.volume_name(seed, Role::Data)) == volume);
        if let (Some(ordinal), Some(folder)) = (ordinal, folder) {
            by_ordinal.insert(ordinal, folder);
        }
    }
    by_ordinal
}

/// For a seed of which only the volumes are left. If they lead to several paths, it is the one that most nodes have.
pub fn of_volumes(seed_id: &str, running: &Running) -> Option<Folders> {
    let folders = with_images(running);
    let nodes_with = |path: &String| folders.iter().filter(|folder| folder.path == *path).count();
    let path = folders.iter().map(|folder| folder.path.clone()).max_by_key(nodes_with)?;
    let mut sets: Vec<FolderSet> = Vec::new();
    for folder in folders.into_iter().filter(|folder| folder.path == path) {
        if let Some(set) = sets.iter_mut().find(|set| set.arch == folder.arch && set.carrier == folder.carrier) {
            set.hosts.push(folder.host);
            continue;
        }
        let taken: Vec<&str> = sets.iter().map(|set| set.suffix.as_str()).collect();
        let suffix = free_suffix(seed_id, &taken);
        sets.push(FolderSet {
            suffix,
            arch: folder.arch,
            carrier: folder.carrier,
            first_ordinal: 0,
            hosts: vec![folder.host],
        });
    }
    Some(Folders { path, sets })
}
