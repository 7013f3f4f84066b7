//! What a run changes of a seed: its names and its settings.

use crate::model::{Inputs, Ledger, MirrorConfig, SeedSpec, Settings};
use crate::pods::short_hash;
use serde::Serialize;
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

pub fn changes(inputs: &Inputs, spec: &SeedSpec) -> Changes {
    let new: BTreeMap<_, _> = inputs.content.images.iter().map(|image| (&image.name, &image.digest)).collect();
    let current = inputs.content.images.iter().filter(|image| !image.is_superseded());
    let current_names: Vec<&String> = current.map(|image| &image.name).collect();
    let Some(old) = inputs.running.finished().map(|old| &old.spec) else {
        return Changes { added: current_names.into_iter().cloned().collect(), ..Default::default() };
    };
    let (before, after) = (settings(old, inputs.running.ledger.as_ref()), settings(spec, None));
    let all = BTreeMap::from_iter(before.iter().chain(&after));
    let setting =
        |name: &String| Setting { name: name.clone(), from: before.get(name).cloned(), to: after.get(name).cloned() };
    let settings = all.into_keys().map(setting).filter(|setting| setting.from != setting.to).collect();
    if old.index == spec.index && inputs.running.images.is_none() {
        return Changes { settings, ..Default::default() };
    }

    let served = match &inputs.running.images {
        Some(images) => BTreeMap::from_iter(images.iter().map(|image| (&image.name, Some(&image.digest)))),
        None => old.names.iter().flatten().map(|name| (name, None)).collect(),
    };
    let has_moved =
        |name: &&&String| served.get(*name).copied().flatten().is_some_and(|old| new.get(*name) != Some(&old));
    // A superseded image that gets a tag again loses only its name by digest.
    let digests: BTreeSet<_> = new.values().collect();
    let old_images = inputs.running.images.iter().flatten();
    let retagged = old_images.filter(|image| image.is_superseded() && digests.contains(&&image.digest));
    let retagged: BTreeSet<&String> = retagged.map(|image| &image.name).collect();
    let is_removed = |name: &&String| !new.contains_key(name) && !retagged.contains(name);
    Changes {
        added: current_names.into_iter().filter(|name| !served.contains_key(name)).cloned().collect(),
        moved: new.keys().filter(has_moved).copied().cloned().collect(),
        removed: served.keys().copied().filter(is_removed).cloned().collect(),
        may_have_moved: new.keys().any(|name| served.get(name) == Some(&None)),
        settings,
    }
}

/// By the flag that sets each.
pub fn settings(spec: &SeedSpec, ledger: Option<&Ledger>) -> BTreeMap<String, String> {
    let Settings { nodes, policy, mirror, carrier, arch, pull_secrets, verify_keys, signed_by, .. } =
        spec.settings.clone();
    let word = |value: serde_json::Value| value.as_str().map(String::from);
    let list = |items: Vec<String>| (!items.is_empty()).then(|| items.join(","));
    let hosts = ledger.map(|ledger| &ledger.hosts).or(spec.mirror.as_ref().map(|mirror| &mirror.hosts));
    let single = [
        ("--via", word(serde_json::json!(spec.via))),
        ("--storage", spec.storage.as_ref().map(|_| spec.medium().to_string())),
        ("--storage-path", spec.folders().map(|own| own.path.clone())),
        ("--storage-class", spec.claims().map(|own| own.class.clone())),
        ("--storage-size", spec.claims().map(|own| format!("{}Mi", own.size.div_ceil(1 << 20)))),
        ("--expose", word(serde_json::json!(spec.exposure.flag()))),
        ("--port", Some(spec.port.to_string())),
        ("--replicas", Some(spec.replicas.to_string())),
        ("--allow-from", list(spec.settings.allowed().to_vec())),
        ("--carrier", carrier),
        ("--arch", arch.map(|arch| arch.to_string())),
        ("--node", list(nodes.names)),
        ("--selector", list(nodes.labels.0.iter().map(ToString::to_string).collect())),
        ("--pull-secret", list(pull_secrets)),
        ("--priority-class", policy.priority_class),
        ("--mirror", mirror.as_ref().and(hosts).and_then(|hosts| list(hosts.iter().cloned().collect()))),
        (
            "--mirror-port",
            mirror
                .as_ref()
                .and(ledger.map(|own| own.port).or(spec.mirror.as_ref().map(|own| own.port)))
                .map(|port| port.to_string()),
        ),
        (
            "--mirror-config",
            mirror.as_ref().filter(|mirror| mirror.config == Some(MirrorConfig::Manual)).map(|_| "manual".into()),
        ),
        ("--mirror-dir", mirror.and_then(|mirror| mirror.folder)),
    ];
    let maps = [
        ("--label", policy.labels),
        ("--annotation", policy.annotations),
        ("--requests", policy.requests),
        ("--limits", policy.limits),
    ];
    let keyed = maps
        .into_iter()
        .flat_map(|(flag, map)| map.into_iter().map(move |(key, value)| (format!("{flag} {key}"), value)));
    single
        .into_iter()
        .filter_map(|(flag, value)| Some((flag.into(), value?)))
        .chain(keyed)
        .chain(verify_keys.iter().map(|key| (format!("--verify-key {}", short_hash(key)), "required".into())))
        .chain(signed_by.iter().map(|key| (format!("--signed-by {}", short_hash(key)), "required".into())))
        .collect()
}
