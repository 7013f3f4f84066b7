//! Keeps a replica's rules and key as their mounted files have them.

use crate::access::{self, LOOK_EVERY};
use crate::threads::spawn;
use crate::tls::server::Port;
use ociseed_registry::fatal::Fatal;
use ociseed_registry::http::Replica;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// While a file is missing or bad, the last good one holds. Until there are any rules, only a port-forward gets in.
pub fn follow(
    replica: &Arc<Replica>,
    port: &Port,
    rules_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
) -> Result<(), Fatal> {
    let mut key = Key { replica: replica.clone(), port: port.clone(), pem: Vec::new() };
    if let Some(file) = &key_file {
        key.load(file).map_err(|cause| format!("cannot use the key in {}: {cause}", file.display()))?;
    }
    if let Some(file) = &rules_file {
        replica.guard.set(access::read(file).unwrap_or_default());
    }
    let replica = replica.clone();
    spawn(move || {
        loop {
            std::thread::sleep(LOOK_EVERY);
            if let Some(rules) = rules_file.as_deref().and_then(access::read) {
                replica.guard.set(rules);
            }
            if let Some(file) = &key_file {
                let _ = key.load(file);
            }
        }
    })
}

struct Key {
    replica: Arc<Replica>,
    port: Port,
    /// The one that is in use.
    pem: Vec<u8>,
}

impl Key {
    fn load(&mut self, file: &Path) -> Result<(), Box<dyn Error>> {
        let pem = std::fs::read(file)?;
        if pem.is_empty() || pem != self.pem {
            self.replica.guard.note_certificate(self.port.set_key(&pem)?);
            self.pem = pem;
        }
        Ok(())
    }
}
