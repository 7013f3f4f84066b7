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

fn allowed(spec: &SeedSpec) -> String {
    let nodes =
        spec.admission.iter().filter(|_| spec.admits_nodes_by_address()).flat_map(|own| own.nodes.values().flatten());
    let asked = if spec.settings.is_open() { vec!["::/0".into()] } else { spec.settings.allowed().to_vec() };
    let all = nodes
        .map(|address| IpNet::from(*address).to_string())
        .chain(spec.admits_nodes_by_address().then(|| "gateway".into()))
        .chain(asked);
    all.map(|range| format!("allow {range}\n")).collect()
}

fn login(password: &str) -> String {
    BASE64_STANDARD.encode(format!("{USER}:{password}"))
}

pub fn rules(spec: &SeedSpec, passwords: &[String]) -> String {
    String::from_iter(passwords.iter().map(|password| format!("login {}\n", login(password)))) + &allowed(spec)
}

pub fn rules_in(secret: &Secret) -> &str {
    secret.data.as_ref().and_then(|data| str::from_utf8(&data.get(RULES_FILE)?.0).ok()).unwrap_or_default()
}

/// The first is the one that pods are given.
pub fn passwords(rules: &str) -> Vec<String> {
    let logins = rules
        .lines()
        .filter_map(|line| String::from_utf8(BASE64_STANDARD.decode(line.strip_prefix("login ")?).ok()?).ok());
    logins.filter_map(|login| Some(login.split_once(':')?.1.into())).collect()
}

/// With no `passwords` it has only its metadata, which is all that `status` reads of a Secret.
pub fn object(spec: &SeedSpec, passwords: &[String]) -> Object {
    let mut metadata = ObjectSettings::of(spec).metadata(SUFFIX, Component::Access);
    metadata.annotate("ociseed/allowed", short_hash(&allowed(spec)));
    let Some(password) = passwords.first() else { return Object::from(&Secret { metadata, ..Default::default() }) };
    let (Seed { name, namespace, .. }, entry) =
        (&spec.seed, json!({"username": USER, "password": password, "auth": login(password)}));
    let hosts = ["", ".svc", ".svc.cluster.local"]
        .map(|domain| (format!("{name}.{namespace}{domain}:{POD_PORT}"), entry.clone()));
    let config = json!({"auths": serde_json::Map::from_iter(hosts)}).to_string();
    let files = [
        (".dockerconfigjson", config),
        ("username", USER.into()),
        ("password", password.clone()),
        (RULES_FILE, rules(spec, passwords)),
    ];
    let data = Some(files.map(|(name, text)| (name.into(), ByteString(text.into()))).into());
    Object::from(&Secret { metadata, data, type_: Some("kubernetes.io/dockerconfigjson".into()), ..Default::default() })
}
