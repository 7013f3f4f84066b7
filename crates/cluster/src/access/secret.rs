//! The pull secret. It has the password for pods, and the rules that replicas and relays mount.

use crate::model::{Component, POD_PORT, Seed, SeedSpec};
use crate::pods::{Draft, Mount, ObjectSettings, short_hash};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ipnet::IpNet;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{KeyToPath, Secret, SecretVolumeSource};
use ociseed_kube::{Key, Kind, Metadata, Object};
use serde_json::json;
use std::net::SocketAddr;

const SUFFIX: &str = "-pull";
const USER: &str = "ociseed";
const RULES_FILE: &str = "rules";
const FOLDER: &str = "/seed/access";

pub fn key(seed: &Seed) -> Key {
    Key::new(Kind::Secret, format!("{}{SUFFIX}", seed.name))
}

/// A relay may be started for a seed that has no password, so the Secret is optional there.
pub fn mount(pod: &mut Draft, spec: &SeedSpec) {
    let items = Some(vec![KeyToPath { key: RULES_FILE.into(), path: RULES_FILE.into(), mode: None }]);
    let source = SecretVolumeSource {
        secret_name: Some(key(&spec.seed).name),
        items,
        optional: spec.admission.is_none().then_some(true),
        default_mode: None,
    };
    pod.mount("access", FOLDER, Mount::ReadOnly, |volume| volume.secret = Some(source));
    pod.container.args.get_or_insert_default().push(format!("--access={FOLDER}/{RULES_FILE}"));
}

/// The lines of the rules that let somebody in without a password.
fn allowed(spec: &SeedSpec) -> String {
    let mut ranges = Vec::new();
    if let Some(admission) = &spec.admission
        && spec.admits_nodes_by_address()
    {
        ranges.extend(admission.nodes.values().flatten().map(|address| IpNet::from(*address).to_string()));
        ranges.push("gateway".into());
    }
    if spec.settings.is_open() {
        ranges.push("::/0".into());
    } else {
        ranges.extend_from_slice(spec.settings.allowed());
    }
    ranges.iter().map(|range| format!("allow {range}\n")).collect()
}

fn login(password: &str) -> String {
    BASE64_STANDARD.encode(format!("{USER}:{password}"))
}

pub fn rules(spec: &SeedSpec, passwords: &[String]) -> String {
    let logins: String = passwords.iter().map(|password| format!("login {}\n", login(password))).collect();
    logins + &allowed(spec) + &peers(spec)
}

fn peers(spec: &SeedSpec) -> String {
    let addresses = spec.relays.iter().flat_map(|relays| &relays.peers);
    addresses.map(|address| format!("peer {}\n", SocketAddr::new(*address, spec.port))).collect()
}

pub fn rules_in(secret: &Secret) -> &str {
    secret.data.as_ref().and_then(|data| str::from_utf8(&data.get(RULES_FILE)?.0).ok()).unwrap_or_default()
}

/// The first is the one that pods are given.
pub fn passwords(rules: &str) -> Vec<String> {
    rules.lines().filter_map(password_in).collect()
}

fn password_in(line: &str) -> Option<String> {
    let login = BASE64_STANDARD.decode(line.strip_prefix("login ")?).ok()?;
    let (_user, password) = str::from_utf8(&login).ok()?.split_once(':')?;
    Some(password.into())
}

/// With no `passwords` it has only its metadata, which is all that `status` reads of a Secret.
pub fn object(spec: &SeedSpec, passwords: &[String]) -> Object {
    let mut metadata = ObjectSettings::of(spec).metadata(SUFFIX, Component::Access);
    metadata.annotate("ociseed/allowed", short_hash(&allowed(spec)));
    let Some(password) = passwords.first() else { return Object::from(&Secret { metadata, ..Default::default() }) };
    let Seed { name, namespace, .. } = &spec.seed;
    let mut logins = serde_json::Map::new();
    for domain in ["", ".svc", ".svc.cluster.local"] {
        let entry = json!({"username": USER, "password": password, "auth": login(password)});
        logins.insert(format!("{name}.{namespace}{domain}:{POD_PORT}"), entry);
    }
    let config = json!({"auths": logins}).to_string();
    let files = [
        (".dockerconfigjson", config),
        ("username", USER.into()),
        ("password", password.clone()),
        (RULES_FILE, rules(spec, passwords)),
    ];
    let data = Some(files.map(|(name, text)| (name.into(), ByteString(text.into()))).into());
    Object::from(&Secret { metadata, data, type_: Some("kubernetes.io/dockerconfigjson".into()), ..Default::default() })
}
