//! Takes what the replicas have for the running seed. No I/O.

use super::ask::outdated_record;
use super::folders;
use crate::model::{
    Catalog, Command, Failure, Fault, Found, LastAdd, Record, Result, Running, SeedSpec, Settings, StoredSettings,
};
use crate::placement::replicas::USUAL_FOR_A_STREAM;
use crate::storage::Folder;
use ociseed_base::Problem;
use ociseed_images::Summary;
use ociseed_node::runtime;
use ociseed_registry::digest::Digest;

/// The running seed as it would be if the cluster had a true record. `tried` is the record that the run was about to write.
pub fn adopt(running: &Running, found: &Found, tried: Record, command: &Command) -> Result<Running> {
    // Their images and their checks of signatures came from the outdated record.
    if command.is_edit() {
        return Err(outdated_record(&tried.spec.seed).into());
    }
    let mut running = Running { has_asked_replicas: true, ..running.clone() };
    let Some(index) = &found.index else {
        if !command.has_sources() {
            return Err(Failure::new(Fault::NoCopy, Problem::new("the replicas are empty")));
        }
        return Ok(with_empty_replicas(running, found));
    };

    let record = running.finished().cloned().unwrap_or(Record::reconstructed(&tried.spec, &tried.revision));
    let spec = spec_of(&record, found, Digest::of(index), &Summary::from_index(index)?);
    running.record = Some(record.with_spec(spec));
    if command.has_sources() {
        running.images = None;
        running.attachments.clear();
        running.take_in_index(index);
    }
    Ok(running)
}

/// There is nothing to lose only if every folder has been seen.
fn with_empty_replicas(running: Running, found: &Found) -> Running {
    let Some(record) = &running.record else { return running };
    let path = record.spec.storage.folders().map(|folders| &folders.path);
    let was_seen = |folder: &Folder| Some(&folder.path) == path && found.nodes.contains(&folder.host.node);
    if found.nodes.len() < record.spec.replicas as usize || !folders::with_images(&running).iter().all(was_seen) {
        return running;
    }
    let settings = Settings { has_unknown_keys: false, ..record.spec.settings.clone() };
    let record = record.with_spec(SeedSpec { settings, ..record.spec.clone() });
    Running { record: Some(record), images: Some(Vec::new()), ..running }
}

/// The spec of `record`, with the images and the settings that the replicas have.
fn spec_of(record: &Record, found: &Found, index: Digest, images: &[Summary]) -> SeedSpec {
    let known = record.spec.catalog.generations();
    let added: Vec<u64> =
        images.iter().map(|image| known.get(image.name.as_str()).copied().unwrap_or(found.generation)).collect();
    let catalog = Catalog {
        index: Some(index),
        names: Some(images.iter().map(|image| image.name.clone()).collect()),
        // Whatever the record has not named may have come just now.
        last_add: LastAdd::new(added.iter().map(|generation| *generation == found.generation)),
        added,
        generation: found.generation,
    };
    let mut spec = SeedSpec { catalog, ..record.spec.clone() };
    if let Some(stored) = found.settings.as_deref().and_then(StoredSettings::parse) {
        return stored.applied_to(spec);
    }

    // The replicas have stored no settings, so these are a guess.
    if let Some(mirror) = &mut spec.mirror {
        mirror.hosts = runtime::hosts_of(images);
    }
    if record.is_reconstructed {
        spec.settings.has_unknown_keys = true;
        if spec.is_stream() && spec.replicas <= USUAL_FOR_A_STREAM {
            spec.settings.replicas = None;
        }
    }
    spec
}
