//! What a run changes of a seed: its names and its settings.

use crate::features::Features;
use crate::model::{Running, SeedSpec, Settings};
use ociseed_images::Summary;
use ociseed_registry::digest::Digest;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// Its JSON form is public.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Changes {
    pub added: Vec<String>,
    /// The names that now stand for another image.
    pub moved: Vec<String>,
    pub removed: Vec<String>,
    pub settings: Vec<Setting>,
    /// The old seed did not tell its digests, so more names may have moved.
    #[serde(skip)]
    pub may_have_moved: bool,
    /// For each of `moved`, the image that it stood for before.
    #[serde(skip)]
    pub replaced: BTreeMap<String, Digest>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Setting {
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Changes {
    /// The flags that the old seed had and the new one lacks.
    pub fn dropped(&self) -> impl Iterator<Item = &Setting> {
        // Where the images lie follows from the transport and the storage, which are never dropped but only changed.
        self.settings.iter().filter(|setting| setting.to.is_none() && !setting.name.starts_with("--storage"))
    }
}

/// `images` are those of `spec`.
pub fn changes(spec: &SeedSpec, images: &[Summary], running: &Running) -> Changes {
    let current_names = images.iter().filter(|image| !image.is_superseded()).map(|image| image.name.clone());
    let Some(old) = running.finished_spec() else {
        return Changes { added: current_names.collect(), ..Default::default() };
    };
    let mut changes = Changes { settings: changed_settings(old, running, spec), ..Default::default() };
    if old.catalog.index == spec.catalog.index && running.images.is_none() {
        return changes;
    }

    let old_images: BTreeMap<&String, Option<&Summary>> = match &running.images {
        Some(images) => images.iter().map(|image| (&image.name, Some(image))).collect(),
        None => old.catalog.names.iter().flatten().map(|name| (name, None)).collect(),
    };
    let new_digests: BTreeMap<&String, &Digest> = images.iter().map(|image| (&image.name, &image.digest)).collect();
    let kept_digests: BTreeSet<&Digest> = new_digests.values().copied().collect();
    changes.added = current_names.filter(|name| !old_images.contains_key(name)).collect();
    for (name, old_image) in old_images {
        match (old_image, new_digests.get(name)) {
            (None, Some(_)) => changes.may_have_moved = true,
            (Some(old), Some(new)) if old.digest != **new => {
                changes.moved.push(name.clone());
                changes.replaced.insert(name.clone(), old.digest.clone());
            }
            (Some(_), Some(_)) => {}
            // A superseded image that gets a tag again loses only its name by digest.
            (Some(old), None) if old.is_superseded() && kept_digests.contains(&old.digest) => {}
            (_, None) => changes.removed.push(name.clone()),
        }
    }
    changes
}

fn changed_settings(old: &SeedSpec, running: &Running, new: &SeedSpec) -> Vec<Setting> {
    let before = flags_of_the_running(old, running);
    let after = flags_of(new);
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let changed = names.into_iter().filter(|name| before.get(*name) != after.get(*name));
    changed
        .map(|name| Setting { name: name.clone(), from: before.get(name).cloned(), to: after.get(name).cloned() })
        .collect()
}

/// The seed's settings, by the flag that sets each.
pub fn flags_of(spec: &SeedSpec) -> BTreeMap<String, String> {
    flags_of_the_running(spec, &Running::default())
}

fn flags_of_the_running(spec: &SeedSpec, running: &Running) -> BTreeMap<String, String> {
    let Settings { nodes, policy, .. } = &spec.settings;
    let mut flags = BTreeMap::new();
    let mut set = |flag: &str, value: String| {
        if !value.is_empty() {
            flags.insert(flag.to_owned(), value);
        }
    };
    let word = |value: Value| value.as_str().unwrap_or_default().to_owned();
    set("--via", word(json!(spec.via())));
    if spec.is_stream() {
        set("--storage", spec.storage.medium().to_string());
    }
    if let Some(folders) = spec.storage.folders() {
        set("--storage-path", folders.path.clone());
    }
    if let Some(claims) = spec.storage.claims() {
        set("--storage-class", claims.class.clone());
        set("--storage-size", format!("{}Mi", claims.size.div_ceil(1 << 20)));
    }
    set("--expose", word(json!(spec.route().flag())));
    set("--port", spec.port.to_string());
    set("--replicas", spec.replicas.to_string());
    set("--allow-from", spec.settings.allowed().join(","));
    if spec.settings.requires_tls() {
        set("--require-tls", "on".into());
    }
    set("--carrier", spec.settings.carrier.clone().unwrap_or_default());
    set("--arch", spec.settings.arch.map(|arch| arch.to_string()).unwrap_or_default());
    set("--node", nodes.names.join(","));
    set("--selector", nodes.labels.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(","));
    set("--pull-secret", spec.settings.pull_secrets.join(","));
    set("--priority-class", policy.priority_class.clone().unwrap_or_default());
    for feature in Features::default().all() {
        for (flag, value) in feature.flags(spec, running) {
            set(flag, value);
        }
    }

    let maps = [
        ("--label", &policy.labels),
        ("--annotation", &policy.annotations),
        ("--requests", &policy.requests),
        ("--limits", &policy.limits),
    ];
    for (flag, map) in maps {
        flags.extend(map.iter().map(|(key, value)| (format!("{flag} {key}"), value.clone())));
    }
    for (flag, keys) in [("--verify-key", &spec.settings.verify_keys), ("--signed-by", &spec.settings.signed_by)] {
        flags.extend(
            keys.iter().map(|key| (format!("{flag} {}", crate::model::key_fingerprint(key)), "required".into())),
        );
    }
    flags
}
