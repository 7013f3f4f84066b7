//! A mirror's ledger, and the short-lived pod that edits one node's registry files.

use super::Planner;
use super::pod::mount;
use crate::cluster::api::{Kind, Object};
use crate::cluster::mirror::Ledger;
use crate::cluster::seed::Component;
use crate::runtime::Runtime;
use anyhow::{Context, Result};
use serde_json::json;

impl Planner<'_> {
    pub fn ledger(&self, ledger: &Ledger) -> Result<Object> {
        let data = json!({"data": {Ledger::FILE: serde_json::to_string(ledger)?}});
        Ok(self.object(Kind::ConfigMap, Ledger::SUFFIX, Component::Mirror, data))
    }

    /// Root without capabilities, which may write to one folder of the node. Unless it `writes`, it restores.
    pub fn writer_pod(&self, suffix: &str, ledger: &Ledger, node: &str, writes: bool) -> Result<Object> {
        let entry = ledger.nodes.get(node).with_context(|| format!("{node} is not in the ledger"))?;
        let (owner, address) = (self.options.seed.to_string(), ledger.address());
        // The kubelet expands $(NAME) in arguments.
        let folder = entry.folder.replace('$', "$$");
        let mut arguments = vec!["mirror", entry.runtime.name(), &folder, &owner];
        arguments.extend([&address].into_iter().chain(&ledger.hosts).map(String::as_str).filter(|_| writes));

        let mut spec = self.injector_spec(entry.arch, &entry.carrier, &ledger.pull_secrets, &arguments)?;
        self.place_on(&mut spec, node, ledger.on_host_network);
        spec["securityContext"] = json!({
            "runAsUser": 0, "runAsGroup": 0, "seccompProfile": {"type": "RuntimeDefault"},
            // The only type that SELinux lets write to the node's /etc.
            "seLinuxOptions": {"type": "spc_t"},
        });
        // Each at its own path, so that links mean the same as on the node.
        let above = entry.folder.rsplit_once('/').map_or("", |(above, _)| above);
        let mut share = |name, path: &str, is_read_only| {
            mount(&mut spec, name, path, json!({"hostPath": {"path": path, "type": "Directory"}}), is_read_only);
        };
        if entry.runtime == Runtime::Crio && !entry.makes_folder {
            share("registries-conf", above, true);
        }
        share("registries", if entry.makes_folder { above } else { &entry.folder }, false);
        Ok(self.pod(suffix, &self.template(Component::Writer, spec)))
    }
}
