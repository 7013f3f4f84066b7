//! The connected side of an application: its chart, a registry with its images, and the sticks that it packs.

use crate::layout::Layout;
use crate::process::{Outcome, Run};
use crate::server::Server;
use crate::tools::repository;
use std::process::Command;

/// The image of the chart in `fixtures/shop`. Each version moves this tag.
pub const STABLE: &str = "example.com/team/app:stable";

pub struct Vendor {
    pub layout: Layout,
}

impl Vendor {
    /// Its folder has the chart as `shop`, and a pair of cosign's keys for each of `keys`.
    pub fn new(keys: &[&str]) -> Self {
        let vendor = Self { layout: Layout::default() };
        vendor.shell("cp -r $0 shop").arg(repository().join("tests/fixtures/shop")).ok();
        for key in keys {
            vendor.shell(&format!("cosign generate-key-pair --output-key-prefix {key}")).ok();
        }
        vendor
    }

    /// `ociseed` is on its path.
    pub fn shell(&self, script: &str) -> Command {
        let setting =
            "export HELM_{DATA,CACHE,CONFIG}_HOME=$PWD/helm-home COSIGN_PASSWORD= PATH=$(dirname $OCISEED):$PATH";
        self.layout.shell(&format!("{setting}\n{script}"))
    }

    pub fn write(&self, file: &str, text: &str) {
        std::fs::write(self.layout.folder().join(file), text).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.layout.folder().join(file)).unwrap()
    }

    /// Its registry then has only these images: each name with the message that it prints.
    pub fn publish(&mut self, images: &[(&str, &str)]) {
        self.layout.clear();
        for (name, message) in images {
            let image = self.layout.app(message, 50_000);
            self.layout.name(&image, name);
        }
    }

    /// Runs a `script` in which `pack ociseed.yaml` reaches that registry.
    pub fn run(&self, script: &str, aim: impl FnOnce(Command) -> Command) -> Outcome {
        let origin = Server::cli([self.layout.path()]);
        let pack = format!("pack ociseed.yaml --from-mirror example.com=http://{}", origin.address);
        aim(self.shell(&script.replace("pack ociseed.yaml", &pack))).outcome()
    }

    /// Packs this `declaration`, and resolves each tag afresh.
    pub fn pack(&self, declaration: &str, flags: &str) -> Outcome {
        self.write("ociseed.yaml", declaration);
        self.run(&format!("ociseed pack ociseed.yaml {flags} --update"), |command| command)
    }
}
