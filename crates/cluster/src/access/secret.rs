//! The pull secret. It has the password and the authority for pods, and the rules that replicas and relays mount.

use super::keys::{AUTHORITY_FILE, host_names};
use crate::model::{Component, EVERYBODY, POD_PORT, Route, Seed, SeedSpec};
use crate::pods::{Draft, Mount, ObjectSettings, short_hash};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ipnet::IpNet;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{KeyToPath, Secret, SecretVolumeSource};
use ociseed_kube::{Key, Kind, Metadata, Object};
use ociseed_registry::digest::Digest;
use serde_json::json;
use std::net::SocketAddr;

const SUFFIX: &str = "-pull";
const USER: &str = "ociseed";
const RULES_FILE: &str = "rules";
const FOLDER: &str = "/seed/access";

/// Says on the Secret itself that the seed has `--require-tls`, for when its record is lost.
pub const REQUIRES_TLS: &str = "ociseed/requires-tls";

#[derive(Clone, PartialEq)]
pub struct Credentials {
    /// The first is the one that pods are given. There are two while it changes.
    pub passwords: Vec<String>,
    /// Those by which relays know a replica. There are two while the key changes.
    pub certificates: Vec<Digest>,
    pub authority: String,
}

impl Credentials {
    pub fn in_rules(rules: &str, authority: &str) -> Self {
        Self {
            passwords: rules.lines().filter_map(password_in).collect(),
            certificates: rules.lines().filter_map(|line| line.strip_prefix("certificate ")?.parse().ok()).collect(),
            authority: authority.into(),
        }
    }
}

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

/// For a pod that gives it to the node's runtime.
pub fn mount_authority(pod: &mut Draft, seed: &Seed) {
    let items = Some(vec![KeyToPath { key: AUTHORITY_FILE.into(), path: AUTHORITY_FILE.into(), mode: None }]);
    let source = SecretVolumeSource { secret_name: Some(key(seed).name), items, ..Default::default() };
    pod.mount("authority", FOLDER, Mount::ReadOnly, |volume| volume.secret = Some(source));
    pod.container.args.get_or_insert_default().push(format!("--authority={FOLDER}/{AUTHORITY_FILE}"));
}

/// `spec` with the rules that hold until its relays run. They still let in whatever the nodes of the `old` seed pull through.
/// `None` if its own rules do.
pub fn until_the_relays_run(spec: &SeedSpec, old: &SeedSpec) -> Option<SeedSpec> {
    let mut settings = spec.settings.clone();
    // The first release's record does not list its relays.
    let has_relays = old.route() != Route::NodePort || old.settings.mirror.is_some();
    if has_relays && old.admission.is_none() {
        settings.allow_from = Some(vec![EVERYBODY.into()]);
    }
    if !old.is_encrypted() {
        settings.require_tls = None;
    }
    if settings == spec.settings { None } else { Some(SeedSpec { settings, ..spec.clone() }) }
}

/// The lines of the rules that say who gets in without a password, and how.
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
    let mut lines: String = ranges.iter().map(|range| format!("allow {range}\n")).collect();
    if spec.settings.requires_tls() {
        lines += "tls required\n";
    }
    if spec.has_tls_on_loopback() {
        lines += "tls loopback\n";
    }
    lines
}

fn login(password: &str) -> String {
    BASE64_STANDARD.encode(format!("{USER}:{password}"))
}

pub fn rules(spec: &SeedSpec, credentials: &Credentials) -> String {
    let mut rules = String::new();
    for password in &credentials.passwords {
        rules += &format!("login {}\n", login(password));
    }
    for certificate in &credentials.certificates {
        rules += &format!("certificate {certificate}\n");
    }
    rules + &allowed(spec) + &peers(spec)
}

fn peers(spec: &SeedSpec) -> String {
    let addresses = spec.relays.iter().flat_map(|relays| &relays.peers);
    addresses.map(|address| format!("peer {}\n", SocketAddr::new(*address, spec.port))).collect()
}

pub fn rules_in(secret: &Secret) -> &str {
    secret.data.as_ref().and_then(|data| str::from_utf8(&data.get(RULES_FILE)?.0).ok()).unwrap_or_default()
}

fn password_in(line: &str) -> Option<String> {
    let login = BASE64_STANDARD.decode(line.strip_prefix("login ")?).ok()?;
    let (_user, password) = str::from_utf8(&login).ok()?.split_once(':')?;
    Some(password.into())
}

/// With no `credentials` it has only its metadata, which is all that `status` reads of a Secret.
pub fn object(spec: &SeedSpec, credentials: Option<&Credentials>) -> Object {
    let mut metadata = ObjectSettings::of(spec).metadata(SUFFIX, Component::Access);
    metadata.annotate("ociseed/allowed", short_hash(&allowed(spec)));
    if spec.settings.requires_tls() {
        metadata.annotate(REQUIRES_TLS, "true");
    }
    let Some(credentials @ Credentials { passwords, .. }) = credentials else {
        return Object::from(&Secret { metadata, ..Default::default() });
    };
    let password = passwords.first().map_or("", String::as_str);
    let mut logins = serde_json::Map::new();
    for host in host_names(&spec.seed) {
        let entry = json!({"username": USER, "password": password, "auth": login(password)});
        logins.insert(format!("{host}:{POD_PORT}"), entry);
    }
    let config = json!({"auths": logins}).to_string();
    let files = [
        (".dockerconfigjson", config),
        ("username", USER.into()),
        ("password", password.into()),
        (RULES_FILE, rules(spec, credentials)),
        (AUTHORITY_FILE, credentials.authority.clone()),
    ];
    let data = Some(files.map(|(name, text)| (name.into(), ByteString(text.into()))).into());
    Object::from(&Secret { metadata, data, type_: Some("kubernetes.io/dockerconfigjson".into()), ..Default::default() })
}
