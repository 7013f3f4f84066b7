//! Parsers of single values. Each error says what was expected.

use anyhow::Result;
use clap::ValueEnum;
use ipnet::IpNet;
use ociseed_cluster::{COMPONENT, EVERYBODY, INSTANCE, MANAGED_BY};
use ociseed_images::pack::MAX_CHUNK_MIB;
use ociseed_kube::selector;
use ociseed_node::Arch;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

/// Leaves room for the suffixes of the seed's objects.
const MAX_NAME_LEN: usize = 30;

/// For `--allow-from`.
pub const NOBODY: &str = "none";
/// The most nodes that Kubernetes supports.
pub const MAX_REPLICAS: u32 = 5000;

/// `None` is `auto`.
#[derive(Clone, Copy)]
pub struct Replicas(pub Option<u32>);

pub fn replicas(text: &str) -> Result<Replicas, String> {
    let number = text.parse().ok().filter(|number| (1..=MAX_REPLICAS).contains(number));
    (text == "auto" || number.is_some())
        .then_some(Replicas(number))
        .ok_or(format!("expected auto, or 1 to {MAX_REPLICAS}"))
}

pub fn chunk_size(text: &str) -> Result<usize, String> {
    let mib =
        text.trim_end_matches('B').trim_end_matches('i').strip_suffix('M').and_then(|mib| mib.trim().parse().ok());
    let fitting = mib.filter(|mib: &usize| (1..=MAX_CHUNK_MIB).contains(mib));
    fitting.map(|mib| mib << 20).ok_or(format!("expected 1Mi to {MAX_CHUNK_MIB}Mi"))
}

pub fn injector_file(text: &str) -> Result<(Arch, PathBuf), &'static str> {
    let parsed = text.split_once('=').and_then(|(arch, file)| Some((Arch::from_str(arch, true).ok()?, file.into())));
    parsed.ok_or("expected amd64=FILE or arm64=FILE")
}

/// Also `localhost:PORT`.
pub fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let first = text.to_socket_addrs().ok().and_then(|all| all.min());
    first.ok_or("expected an address such as 127.0.0.1:5000 or [::]:5000")
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(text))
        .map_err(|cause| cause.to_string())?;
    let is_sensible = !parsed.is_zero() && parsed <= Duration::from_secs(365 * 86400);
    if is_sensible { Ok(parsed) } else { Err("expected more than nothing and at most a year".into()) }
}

/// A path on a node, without doubled or closing slashes.
pub fn node_path(text: &str) -> Result<String, &'static str> {
    let parts: Vec<&str> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let is_valid = text.starts_with('/') && !parts.is_empty() && !parts.contains(&"..");
    is_valid
        .then(|| format!("/{}", parts.join("/")))
        .ok_or("expected an absolute path on the node, without .. and other than /")
}

/// Where it is missing, a pod gets the folder above it, which must not be the node's root.
pub fn mirror_folder(text: &str) -> Result<String, &'static str> {
    Some(node_path(text)?)
        .filter(|path| path.matches('/').count() > 1)
        .ok_or("expected a folder such as /etc/containerd/certs.d")
}

pub fn mirror_port(text: &str) -> Result<u16, &'static str> {
    let port = text.parse().ok().filter(|port| *port >= 1024 && !ociseed_node::runtime::NODE_PORTS.contains(port));
    port.ok_or("expected a port from 1024, outside 30000 to 32767, where any tenant could take it with a NodePort")
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    selector::is_dns_label(text).then(|| text.into()).ok_or("use up to 63 lower-case letters, digits and inner hyphens")
}

pub fn seed_name(text: &str) -> Result<String, String> {
    let is_valid = selector::is_dns_label(text)
        && text.len() <= MAX_NAME_LEN
        && text.starts_with(|c: char| c.is_ascii_lowercase());
    is_valid
        .then(|| text.into())
        .ok_or(format!("use up to {MAX_NAME_LEN} lower-case letters, digits and inner hyphens, with a letter first"))
}

pub fn image(text: &str) -> Result<String, ociseed_registry::Error> {
    ociseed_registry::name::ImageName::full(text).map(|_| text.into())
}

pub fn annotation(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, _)| selector::is_key(key))
        .ok_or("expected KEY=VALUE, with a key such as example.com/team")?;
    let is_reserved = key.starts_with("ociseed/") || [MANAGED_BY, INSTANCE, COMPONENT].contains(&key);
    if is_reserved { Err("ociseed finds its objects by that key") } else { Ok((key.into(), value.into())) }
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = annotation(text)?;
    selector::is_value(&value)
        .then_some((key, value))
        .ok_or("a label's value has up to 63 letters, digits and inner - _ .")
}

pub fn resource(text: &str) -> Result<(String, String), &'static str> {
    let is_valid = |(name, amount): &(&str, &str)| {
        ["cpu", "memory", "ephemeral-storage"].contains(name) && ociseed_kube::quantity::thousandths(amount).is_some()
    };
    let (name, amount) = text
        .split_once('=')
        .filter(is_valid)
        .ok_or("expected cpu, memory or ephemeral-storage and an amount, as in memory=128Mi")?;
    Ok((name.into(), amount.into()))
}

pub fn class_name(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 253 && text.split('.').all(selector::is_dns_label);
    is_valid
        .then(|| text.into())
        .ok_or("expected the name of a StorageClass, as `kubectl get storageclasses` lists them")
}

/// In bytes, as a whole number of MiB.
pub fn storage_size(text: &str) -> Result<u64, &'static str> {
    let bytes = ociseed_kube::quantity::thousandths(text).and_then(|amount| u64::try_from(amount / 1000).ok());
    let fitting = bytes.filter(|bytes| (1 << 20..=1 << 50).contains(bytes));
    fitting.map(|bytes| bytes.next_multiple_of(1 << 20)).ok_or("expected a size from 1Mi to 1Pi, such as 50Gi")
}

/// A range, one address, `all` or `none`.
pub fn address_range(text: &str) -> Result<String, &'static str> {
    let range = text
        .trim()
        .parse::<IpNet>()
        .or_else(|_| text.trim().parse::<std::net::IpAddr>().map(IpNet::from))
        .map(|own| own.trunc().to_string());
    range
        .ok()
        .or([EVERYBODY, NOBODY].contains(&text).then(|| text.into()))
        .ok_or("expected a range such as 10.0.0.0/24, an address, all or none")
}
