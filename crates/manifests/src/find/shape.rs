//! Whether a string is an image, from its shape and from the hint that its place gives.

use super::key::Hint;
use crate::name::{Name, written_host};

/// Values of switches, and words that stand where a controller will fill in an image.
const NOT_NAMES: [&str; 19] = [
    "true",
    "false",
    "yes",
    "no",
    "on",
    "off",
    "none",
    "null",
    "nil",
    "auto",
    "default",
    "always",
    "never",
    "enabled",
    "disabled",
    "latest",
    "placeholder",
    "unused",
    "string",
];
const FILE_ENDINGS: [&str; 17] = [
    "png", "jpg", "jpeg", "gif", "svg", "ico", "webp", "iso", "img", "qcow2", "raw", "tar", "gz", "tgz", "yaml",
    "json", "txt",
];
const TAINT_EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
/// A tag that is a smaller number is a major version, such as `postgres:17`.
const LOWEST_PORT: u16 = 53;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// Its place says so.
    ByPlace(Name),
    /// It can hardly be anything else, for this reason.
    ByShape(Name, &'static str),
    Doubtful(&'static str),
    /// It has a host and a path and nothing more, like a label's key or an API group.
    HostAndPath(Name),
    No,
}

pub fn judge(text: &str, hint: Hint) -> Verdict {
    if hint < Hint::Named && !text.contains(['/', ':']) {
        return Verdict::No;
    }
    let Some(name) = Name::parse(text) else { return judge_malformed(text, hint) };
    let (host, path) = (written_host(text), name.repository.path());
    match hint {
        Hint::Container if NOT_NAMES.contains(&text) => Verdict::Doubtful("it looks like a placeholder"),
        Hint::Container => Verdict::ByPlace(name),
        _ if host.is_some_and(|host| !can_be_registry(host)) || text.starts_with("sha256:") => Verdict::No,
        _ if !last_part(path).contains(|c: char| c.is_ascii_lowercase()) => Verdict::No,
        _ if name.digest.is_some() && hint >= Hint::Named => Verdict::ByPlace(name),
        _ if name.digest.is_some() => Verdict::ByShape(name, "it has a digest"),
        _ if name.tag.is_some() => judge_tagged(text, name, hint),
        _ => judge_untagged(text, name, hint),
    }
}

fn judge_malformed(text: &str, hint: Hint) -> Verdict {
    let is_variable = text.strip_prefix("$(").is_some_and(|rest| rest.find(')') == Some(rest.len() - 1));
    match text.split_once("://") {
        Some(("docker" | "oci", name)) if Name::parse(name).is_some() => {
            Verdict::Doubtful("it is a registry's URL, which a controller may fetch")
        }
        _ if hint == Hint::Container => Verdict::Doubtful("it is not a valid image name"),
        None if hint >= Hint::Named && !is_variable && text.contains('/') && !text.starts_with(['/', '.']) => {
            Verdict::Doubtful("it is not a valid image name")
        }
        None if text.split_once(":$").is_some_and(|(name, _)| name.contains('/') && Name::parse(name).is_some()) => {
            Verdict::Doubtful("its tag is a variable")
        }
        _ => Verdict::No,
    }
}

fn judge_tagged(text: &str, name: Name, hint: Hint) -> Verdict {
    let tag = name.tag.as_ref().map_or("", |tag| tag.as_str());
    let (has_host, slashes) = (written_host(text).is_some(), text.matches('/').count());
    let is_port = tag.parse::<u16>().is_ok_and(|number| number >= LOWEST_PORT);
    let is_address = slashes == 0 && is_port && (text.contains('.') || text.starts_with("localhost:"));
    match hint {
        _ if is_address || TAINT_EFFECTS.contains(&tag) => Verdict::No,
        _ if tag.ends_with(['.', '-']) => Verdict::Doubtful("its tag looks cut short"),
        Hint::Named | Hint::Plain => Verdict::ByPlace(name),
        Hint::Near if has_host || is_version(tag) || !is_port && (slashes > 0 || tag.parse::<u16>().is_ok()) => {
            Verdict::ByPlace(name)
        }
        // A label's key has one slash at most.
        _ if has_host && (slashes > 1 || is_version(tag)) => {
            Verdict::ByShape(name, "it has a registry, a path and a tag")
        }
        _ if slashes > 0 && is_version(tag) => Verdict::ByShape(name, "it has a path and a version"),
        _ if slashes > 0 && (has_host || !is_port) || is_version(tag) && !is_dotted_number(text) => {
            Verdict::Doubtful("nothing around it says that it is an image")
        }
        _ => Verdict::No,
    }
}

fn judge_untagged(text: &str, name: Name, hint: Hint) -> Verdict {
    let has_host = written_host(text).is_some();
    match hint {
        _ if is_no_name(text) => Verdict::No,
        // Only a runtime is known to take a missing tag for `latest`.
        Hint::Named | Hint::Plain if text.contains('/') => {
            Verdict::Doubtful("it has no tag, and a program may add one")
        }
        Hint::Named | Hint::Plain => Verdict::Doubtful("it has neither a registry nor a tag"),
        Hint::Near if has_host => Verdict::Doubtful("it has no tag, so it may be only a part of a name"),
        _ if has_host => Verdict::HostAndPath(name),
        _ => Verdict::No,
    }
}

/// A file, or the value of a switch.
pub fn is_no_name(text: &str) -> bool {
    NOT_NAMES.contains(&text) || text.rsplit_once('.').is_some_and(|(_, ending)| FILE_ENDINGS.contains(&ending))
}

pub fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Not a version such as `v1.2`, nor the domain that Kubernetes keeps for its labels.
fn can_be_registry(host: &str) -> bool {
    let last = host.rsplit('.').next().unwrap_or(host);
    let is_domain = last.len() > 1 && last.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_label_domain = host == "kubernetes.io" || host.ends_with(".kubernetes.io");
    host.contains(':') || host.parse::<std::net::Ipv4Addr>().is_ok() || is_domain && !is_label_domain
}

/// `1.2`, `v3`, `2024-01-05`, `release-1.2`, a commit, or `latest`.
pub fn is_version(tag: &str) -> bool {
    let is_dotted = |three: &[u8]| three[0].is_ascii_digit() && b".-".contains(&three[1]) && three[2].is_ascii_digit();
    let is_commit = tag.len() >= 7 && tag.bytes().all(|byte| byte.is_ascii_hexdigit());
    let has_v = tag.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    tag == "latest" || has_v || is_commit || tag.as_bytes().windows(3).any(is_dotted)
}

/// Such as the `host:10.0.0.1` of a setting.
fn is_dotted_number(text: &str) -> bool {
    text.rsplit(':').next().is_some_and(|tag| tag.parse::<std::net::Ipv4Addr>().is_ok())
}
