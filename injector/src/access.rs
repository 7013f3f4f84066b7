//! Reads the rules of access from their mounted file, which the kubelet replaces when the Secret changes.

use crate::pump::spawn;
use ociseed_registry::http::{Access, Replica};
use std::fs::read_to_string;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_millis(250);

pub fn read(file: &Path) -> Option<Access> {
    Some(Access::parse(&read_to_string(file).ok()?, &|| read_to_string("/proc/net/route").unwrap_or_default()))
}

/// Without the file, the last rules hold. Until there are any, only a port-forward gets in.
pub fn follow(replica: Arc<Replica>, file: PathBuf) -> Result<(), String> {
    replica.guard.set(read(&file).unwrap_or_default());
    let look = move || loop {
        std::thread::sleep(LOOK_EVERY);
        read(&file).into_iter().for_each(|access| replica.guard.set(access));
    };
    spawn(Box::new(look)).map_err(|cause| cause.to_string())
}
