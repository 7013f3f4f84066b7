//! Debian's docker-registry on loopback.

use crate::layout::scratch;
use crate::process::{Run, Running, eventually, free_port};
use crate::tools::{command, shell};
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
        let registry = Self::start(|folder, config| {
            make_certificates(folder);
            std::fs::write(folder.join("htpasswd"), HTPASSWD).unwrap();
            config["http"]["tls"] = json!({"certificate": folder.join("server.crt"), "key": folder.join("server.key")});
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

/// `ca.crt`, and `server.crt` with `server.key` for 127.0.0.1.
pub fn make_certificates(folder: &Path) {
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let server = "-subj /CN=server -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    shell(folder, &format!("{new} -keyout ca.key -out ca.crt -subj /CN=ca; {new} -CA ca.crt -CAkey ca.key -keyout server.key -out server.crt {server}")).ok();
}
