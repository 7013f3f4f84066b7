//! Parsers of single values. Each error says what was expected.

use anyhow::Result;
use clap::ValueEnum;
use ipnet::IpNet;
use ociseed_cluster::{COMPONENT, EVERYBODY, INSTANCE, MANAGED_BY};
use ociseed_images::pack::MAX_CHUNK_MIB;
use ociseed_kube::{quantity, selector};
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
    if text == "auto" {
        return Ok(Replicas(None));
    }
    match text.parse() {
        Ok(number @ 1..=MAX_REPLICAS) => Ok(Replicas(Some(number))),
        _ => Err(format!("expected auto, or 1 to {MAX_REPLICAS}")),
    }
}

/// Takes 4M, 4Mi, 4MB and 4MiB alike.
pub fn chunk_size(text: &str) -> Result<usize, String> {
    let number = text.trim_end_matches('B').trim_end_matches('i').strip_suffix('M').unwrap_or_default();
    match number.trim().parse() {
        Ok(mib @ 1..=MAX_CHUNK_MIB) => Ok(mib << 20),
        _ => Err(format!("expected 1Mi to {MAX_CHUNK_MIB}Mi")),
    }
}

pub fn injector_file(text: &str) -> Result<(Arch, PathBuf), &'static str> {
    const EXPECTED: &str = "expected amd64=FILE or arm64=FILE";
    let (arch, file) = text.split_once('=').ok_or(EXPECTED)?;
    let arch = Arch::from_str(arch, true).map_err(|_| EXPECTED)?;
    Ok((arch, file.into()))
}

/// Also `localhost:PORT`.
pub fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let first = text.to_socket_addrs().ok().and_then(|all| all.min());
    first.ok_or("expected an address such as 127.0.0.1:5000 or [::]:5000")
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 86400);
    let parsed = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => humantime::parse_duration(text).map_err(|cause| cause.to_string())?,
    };
    if parsed.is_zero() || parsed > YEAR {
        return Err("expected more than nothing and at most a year".into());
    }
    Ok(parsed)
}

/// A path on a node, without doubled or closing slashes.
pub fn node_path(text: &str) -> Result<String, &'static str> {
    let parts: Vec<&str> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if !text.starts_with('/') || parts.is_empty() || parts.contains(&"..") {
        return Err("expected an absolute path on the node, without .. and other than /");
    }
    Ok(format!("/{}", parts.join("/")))
}

/// If the folder is missing, a pod mounts the one above it. That must not be the node's root.
pub fn mirror_folder(text: &str) -> Result<String, &'static str> {
    let path = node_path(text)?;
    if path.matches('/').count() < 2 {
        return Err("expected a folder such as /etc/containerd/certs.d");
    }
    Ok(path)
}

pub fn mirror_port(text: &str) -> Result<u16, &'static str> {
    match text.parse() {
        Ok(port @ 1024..) if !ociseed_node::runtime::NODE_PORTS.contains(&port) => Ok(port),
        _ => Err("expected a port from 1024, outside 30000 to 32767, where any tenant could take it with a NodePort"),
    }
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    if !selector::is_dns_label(text) {
        return Err("use up to 63 lower-case letters, digits and inner hyphens");
    }
    Ok(text.into())
}

pub fn seed_name(text: &str) -> Result<String, String> {
    let starts_with_a_letter = text.starts_with(|first: char| first.is_ascii_lowercase());
    if !selector::is_dns_label(text) || text.len() > MAX_NAME_LEN || !starts_with_a_letter {
        return Err(format!(
            "use up to {MAX_NAME_LEN} lower-case letters, digits and inner hyphens, with a letter first"
        ));
    }
    Ok(text.into())
}

pub fn image(text: &str) -> Result<String, ociseed_registry::Error> {
    ociseed_registry::name::ImageName::full(text).map(|_| text.into())
}

pub fn annotation(text: &str) -> Result<(String, String), &'static str> {
    const EXPECTED: &str = "expected KEY=VALUE, with a key such as example.com/team";
    let (key, value) = text.split_once('=').ok_or(EXPECTED)?;
    if !selector::is_key(key) {
        return Err(EXPECTED);
    }
    if key.starts_with("ociseed/") || [MANAGED_BY, INSTANCE, COMPONENT].contains(&key) {
        return Err("ociseed finds its objects by that key");
    }
    Ok((key.into(), value.into()))
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = annotation(text)?;
    if !selector::is_value(&value) {
        return Err("a label's value has up to 63 letters, digits and inner - _ .");
    }
    Ok((key, value))
}

pub fn resource(text: &str) -> Result<(String, String), &'static str> {
    const EXPECTED: &str = "expected cpu, memory or ephemeral-storage and an amount, as in memory=128Mi";
    let (name, amount) = text.split_once('=').ok_or(EXPECTED)?;
    if !["cpu", "memory", "ephemeral-storage"].contains(&name) || quantity::thousandths(amount).is_none() {
        return Err(EXPECTED);
    }
    Ok((name.into(), amount.into()))
}

pub fn class_name(text: &str) -> Result<String, &'static str> {
    if text.len() > 253 || !text.split('.').all(selector::is_dns_label) {
        return Err("expected the name of a StorageClass, as `kubectl get storageclasses` lists them");
    }
    Ok(text.into())
}

/// In bytes, as a whole number of MiB.
pub fn storage_size(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected a size from 1Mi to 1Pi, such as 50Gi";
    const MIB: u64 = 1 << 20;
    const PIB: u64 = 1 << 50;
    let thousandths = quantity::thousandths(text).ok_or(EXPECTED)?;
    match u64::try_from(thousandths / 1000) {
        Ok(bytes @ MIB..=PIB) => Ok(bytes.next_multiple_of(MIB)),
        _ => Err(EXPECTED),
    }
}

/// A range, one address, `all` or `none`.
pub fn address_range(text: &str) -> Result<String, &'static str> {
    if text == EVERYBODY || text == NOBODY {
        return Ok(text.into());
    }
    if let Ok(range) = text.trim().parse::<IpNet>() {
        return Ok(range.trunc().to_string());
    }
    match text.trim().parse::<std::net::IpAddr>() {
        Ok(address) => Ok(IpNet::from(address).to_string()),
        Err(_) => Err("expected a range such as 10.0.0.0/24, an address, all or none"),
    }
}
