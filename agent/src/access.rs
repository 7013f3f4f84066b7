//! Reads the rules of access from their mounted file, which the kubelet replaces when the Secret changes.

use ociseed_registry::http::Access;
use std::fs::read_to_string;
use std::path::Path;
use std::time::Duration;

/// How often a mounted file is read again.
pub const LOOK_EVERY: Duration = Duration::from_millis(250);

pub fn read(file: &Path) -> Option<Access> {
    let rules = read_to_string(file).ok()?;
    Some(Access::parse(&rules, &|| read_to_string("/proc/net/route").unwrap_or_default()))
}
