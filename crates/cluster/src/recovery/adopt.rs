//! Takes what the replicas have for the running seed. No I/O.

use super::ask::outdated_record;
use super::folders;
use crate::model::{
    Command, Content, Failure, Fault, Found, Inputs, LastAdd, Options, Record, Result, Running, SeedSpec,
    StoredSettings, Via,
};
use crate::placement::replicas::USUAL_FOR_A_STREAM;
use ociseed_base::Problem;
use ociseed_images::Summary;
use ociseed_node::runtime;
use ociseed_registry::digest::Digest;

/// `tried` is the record that the run was about to write. Afterwards `inputs` are as if the cluster had a true one.
pub fn adopt(inputs: &mut Inputs, found: Found, tried: Record) -> Result<()> {
    // Their images and their checks of signatures came from the outdated record.
    if matches!(inputs.options.command, Command::Change(_)) {
        return Err(outdated_record(&inputs.options.seed).into());
    }
    inputs.running.has_asked_replicas = true;
    let Some(index) = found.index.clone() else {
        if !inputs.options.has_sources() {
            return Err(Failure::new(Fault::NoCopy, Problem::new("the replicas are empty")));
        }
        note_empty_replicas(&mut inputs.running, &found);
        return Ok(());
    };

    let old = inputs.running.finished().cloned();
    let mut record = old.unwrap_or(Record { is_reconstructed: true, ..tried });
    take_up(&mut record, &found, Digest::of(&index), &Summary::from_index(&index)?);
    if inputs.options.has_sources() {
        inputs.running.images = None;
        inputs.running.attachments.clear();
        inputs.running.take_in_index(&index);
    } else {
        let given = Options { settings: inputs.options.flags.clone(), ..inputs.options.clone() };
        inputs.options = given.continuing(&record.spec.settings);
        inputs.content = Content::of_the_running(&record.spec, index);
    }
    inputs.running.record = Some(record);
    Ok(())
}

/// There is nothing to lose only if every folder has been seen.
fn note_empty_replicas(running: &mut Running, found: &Found) {
    let Some(spec) = running.spec() else { return };
    let path = spec.folders().map(|folders| &folders.path);
    let mut all = folders::with_images(running).into_iter();
    let has_seen_all = found.nodes.len() >= spec.replicas as usize
        && all.all(|folder| Some(&folder.path) == path && found.nodes.contains(&folder.host.node));
    if has_seen_all && let Some(record) = &mut running.record {
        record.spec.settings.has_unknown_keys = false;
        running.images = Some(Vec::new());
    }
}

fn take_up(record: &mut Record, found: &Found, index: Digest, images: &[Summary]) {
    let spec = &mut record.spec;
    let known = spec.generations();
    let added =
        images.iter().map(|image| known.get(image.name.as_str()).copied().unwrap_or(found.generation)).collect();
    spec.added = added;
    spec.names = Some(images.iter().map(|image| image.name.clone()).collect());
    spec.index = Some(index);
    spec.generation = found.generation;
    match found.settings.as_deref().and_then(StoredSettings::parse) {
        Some(settings) => settings.apply_to(spec),
        None => guess_settings(spec, images, record.is_reconstructed),
    }
}

/// For replicas that have stored none.
fn guess_settings(spec: &mut SeedSpec, images: &[Summary], is_reconstructed: bool) {
    // Whatever the record has not named may have come just now.
    spec.last_add = LastAdd::new(spec.added.iter().map(|generation| *generation == spec.generation));
    if let Some(mirror) = &mut spec.mirror {
        mirror.hosts = runtime::hosts_of(images);
    }
    if is_reconstructed {
        spec.settings.has_unknown_keys = true;
        if spec.via == Via::Stream && spec.replicas <= USUAL_FOR_A_STREAM {
            spec.settings.replicas = None;
        }
    }
}
