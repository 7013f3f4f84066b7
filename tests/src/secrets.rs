//! The files that a replica and a relay get from their Secrets, for agents on loopback.

use crate::certificates::make_certificates;
use crate::process::Run;
use crate::tools::shell;
use std::fs;
use std::path::Path;

/// Of the user `ociseed` and the password `sesame`.
pub const LOGIN: &str = "b2Npc2VlZDpzZXNhbWU=";

/// Makes `ca.crt`, `replica.pem` and `rules`.
pub fn make(folder: &Path) {
    make_certificates(folder);
    shell(folder, "cat server.crt server.key >next; mv next replica.pem").ok();
    set_rules(folder, &format!("certificate {}", certificate(folder)));
}

/// The digest of the one in `replica.pem`.
pub fn certificate(folder: &Path) -> String {
    let sum = shell(folder, "openssl x509 -in replica.pem -outform der | sha256sum").ok().stdout;
    format!("sha256:{}", &sum[..64])
}

/// They have the password and these lines. As a kubelet does, it replaces the file in one step.
pub fn set_rules(folder: &Path, lines: &str) {
    fs::write(folder.join("next"), format!("login {LOGIN}\n{lines}\n")).unwrap();
    fs::rename(folder.join("next"), folder.join("rules")).unwrap();
}
