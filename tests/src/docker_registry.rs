//! Debian's docker-registry on loopback.

use crate::certificates::make_certificates;
use crate::layout::scratch;
use crate::process::{Run, Running, eventually, free_port};
use crate::tools::command;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// `user:secret`, as htpasswd and as Docker's configuration hold it.
const HTPASSWD: &str = "user:$2b$04$QDibTZZaMAa99NFDHrXNVulygDWC5odlE.dHcTncLDEX0H8/vJ2iO";
pub const BASIC_AUTH: &str = "dXNlcjpzZWNyZXQ=";

pub struct DockerRegistry {
    pub process: Running,
    pub address: String,
    folder: TempDir,
}

impl DockerRegistry {
    pub fn plain() -> Self {
        Self::start(|_, _| {})
    }

    /// With TLS and a password. Its folder holds `ca.crt`, and a `config.json` that is logged in.
    pub fn secured() -> Self {
        Self::secured_with("server", make_certificates)
    }

    /// `make` writes `STEM.crt` and `STEM.key` into its folder.
    pub fn secured_with(stem: &str, make: fn(&Path)) -> Self {
        let registry = Self::start(|folder, config| {
            make(folder);
            std::fs::write(folder.join("htpasswd"), HTPASSWD).unwrap();
            config["http"]["tls"] =
                json!({"certificate": folder.join(format!("{stem}.crt")), "key": folder.join(format!("{stem}.key"))});
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": folder.join("htpasswd")}});
        });
        std::fs::write(
            registry.file("config.json"),
            json!({"auths": {&registry.address: {"auth": BASIC_AUTH}}}).to_string(),
        )
        .unwrap();
        registry
    }

    pub fn start(adjust: impl FnOnce(&Path, &mut Value)) -> Self {
        let (folder, address) = (scratch(), format!("127.0.0.1:{}", free_port()));
        let storage = json!({"filesystem": {"rootdirectory": folder.path().join("storage")}});
        let mut config =
            json!({"version": "0.1", "log": {"level": "error"}, "storage": storage, "http": {"addr": address}});
        adjust(folder.path(), &mut config);
        std::fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        let process = command("docker-registry").arg("serve").arg(folder.path().join("config.yml")).start();
        eventually("docker-registry to listen", || std::net::TcpStream::connect(&address).ok());
        Self { process, address, folder }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
