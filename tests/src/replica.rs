//! An agent on loopback that runs as a streamed replica does.

use crate::layout::scratch;
use crate::process::{Run, eventually};
use crate::server::Server;
use crate::tools::{agent, injector};
use ociseed_registry::digest::Digest;
use ociseed_registry::http::{DAMAGE_PATH, READY_PATH};
use std::fs;
use std::path::PathBuf;
use tempfile::TempDir;

pub struct Replica {
    pub server: Server,
    folder: TempDir,
}

impl Replica {
    pub fn start() -> Self {
        Self::start_in(scratch())
    }

    pub fn start_in(folder: TempDir) -> Self {
        Self::start_with(folder, "")
    }

    pub fn start_with(folder: TempDir, flags: &str) -> Self {
        let mut serve = agent();
        serve
            .words(&format!("serve --stream --listen 127.0.0.1:0 --data data --wanted wanted {flags}"))
            .current_dir(folder.path());
        Self { server: Server::of(&mut serve), folder }
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// As a kubelet does, it replaces the file in one step.
    pub fn tell(&self, generation: u64, index: &Digest, peer: &Server) {
        fs::write(self.folder.path().join("next"), format!("{generation} {index} {}", peer.address)).unwrap();
        fs::rename(self.folder.path().join("next"), self.folder.path().join("wanted")).unwrap();
    }

    /// Puts another file beside the one that [`Self::tell`] writes.
    pub fn mount(&self, name: &str, content: &[u8]) {
        fs::write(self.folder.path().join(name), content).unwrap();
    }

    /// Sends these lines of a stream, and gives the replies.
    pub fn converse(&self, commands: &str) -> String {
        injector().arg("receive").arg("--data").arg(self.data()).ok_with_input(commands).stdout
    }

    pub fn is_ready(&self) -> bool {
        self.server.get(READY_PATH).status == 200
    }

    pub fn await_ready(&self) {
        eventually("the replica to be full", || self.is_ready().then_some(()));
    }

    /// What it says of its disk.
    pub fn damage(&self) -> String {
        String::from_utf8(self.server.get(DAMAGE_PATH).body).unwrap()
    }

    pub fn await_whole(&self) {
        eventually("the replica to be whole", || (self.is_ready() && self.damage().is_empty()).then_some(()));
    }

    pub fn metric(&self, name: &str) -> u64 {
        let text = String::from_utf8(self.server.get("/metrics").body).unwrap();
        text.lines().find_map(|line| line.strip_prefix(&format!("ociseed_{name} "))).unwrap().parse().unwrap()
    }

    /// Kills it, and gives its folder.
    pub fn stop(self) -> TempDir {
        self.folder
    }
}
