//! A mirror's settings in each distribution's own form, for an operator to apply.

use crate::model::{Distribution, Ledger, Node, SeedSpec, registry_address};
use crate::pods::insecure_entry;
use ociseed_node::runtime::Runtime;
use ociseed_registry::name::Repository;
use serde::Serialize;
use std::collections::BTreeMap;

pub const HINT: &str =
    "--mirror-config manual writes nothing to nodes, and prints the settings in the distribution's own form";
const NODES_NAMED: usize = 5;
/// From this release on, the older setting is deprecated, and a `RegistryMirrorConfig` for the same host replaces it.
const TALOS_DOCUMENTS_SINCE: [u32; 2] = [1, 12];
const TALOS_PATCH: &str = "save this as FILE, and run `talosctl patch machineconfig --nodes NODE --patch @FILE`";
const GKE_MOST_HOSTS: usize = 25;

/// Its JSON form is public.
#[derive(Clone, Debug, Serialize)]
pub struct Instructions {
    pub distribution: Distribution,
    pub nodes: Vec<String>,
    /// What to do with `text`.
    pub how: String,
    pub text: String,
}

/// Both YAML and TOML take its heading for a comment.
impl std::fmt::Display for Instructions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (named, others) = self.nodes.split_at(self.nodes.len().min(NODES_NAMED));
        let more = if others.is_empty() { String::new() } else { format!(" and {} like them", others.len()) };
        write!(f, "# For {}{more}: {}\n{}", named.join(", "), self.how, self.text)
    }
}

/// What decides the form of a node's settings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Form {
    distribution: Distribution,
    runtime: Runtime,
    takes_talos_documents: bool,
}

/// What to do with a text, and that text.
type Advice = (String, String);

/// None unless the mirror is a manual one.
pub fn instructions(spec: &SeedSpec, ledger: Option<&Ledger>, nodes: &[Node]) -> Vec<Instructions> {
    let Some(ledger) = ledger.filter(|ledger| ledger.is_manual) else { return Vec::new() };
    let mut nodes_by_form: BTreeMap<Form, Vec<String>> = BTreeMap::new();
    for node in nodes.iter().filter(|node| node.os == "linux") {
        let Some(runtime) = Runtime::of(&node.runtime) else { continue };
        let form =
            Form { distribution: node.distribution, runtime, takes_talos_documents: takes_talos_documents(node) };
        nodes_by_form.entry(form).or_default().push(node.name.clone());
    }

    let named_folder = spec.mirror.as_ref().and_then(|mirror| mirror.folder.as_deref());
    let mut all = Vec::new();
    for (form, nodes) in nodes_by_form {
        let Form { distribution, runtime, .. } = form;
        let folder = named_folder.or(distribution.folder(runtime)).unwrap_or_default();
        let (how, text) = match runtime {
            Runtime::Containerd => for_containerd(form, &endpoints(ledger, spec.port), folder),
            Runtime::Crio if distribution == Distribution::OpenShift => for_openshift(ledger, spec.port),
            Runtime::Crio => for_crio(ledger, spec.port, folder),
        };
        all.push(Instructions { distribution, nodes, how, text });
    }
    all
}

fn takes_talos_documents(node: &Node) -> bool {
    let Some(version) = node.os_image.strip_prefix("Talos (v") else { return false };
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    numbers[..] >= TALOS_DOCUMENTS_SINCE[..]
}

/// A registry, and where containerd is to ask for its images. A host is a valid part of an image's name, so it needs no escapes.
struct Endpoint {
    host: String,
    url: String,
}

fn endpoints(ledger: &Ledger, seed_port: u16) -> Vec<Endpoint> {
    let seed = registry_address(seed_port);
    let mut endpoints = Vec::new();
    for host in ledger.hosts.iter().filter(|host| **host != seed) {
        endpoints.push(Endpoint { host: host.clone(), url: format!("http://{}", ledger.address()) });
    }
    // The seed's own address is named too, or a mirror for all registries would capture it.
    endpoints.push(Endpoint { url: format!("http://{seed}"), host: seed });
    endpoints
}

fn for_containerd(form: Form, endpoints: &[Endpoint], folder: &str) -> Advice {
    match form.distribution {
        Distribution::K3s => for_rancher("k3s", "k3s or k3s-agent", endpoints),
        Distribution::Rke2 => for_rancher("rke2", "rke2-server or rke2-agent", endpoints),
        Distribution::Talos if form.takes_talos_documents => for_talos(endpoints),
        Distribution::Talos => for_older_talos(endpoints),
        Distribution::Bottlerocket => for_bottlerocket(endpoints),
        Distribution::Gke => for_gke(endpoints),
        _ => for_hosts_files(folder, endpoints),
    }
}

fn for_rancher(name: &str, units: &str, endpoints: &[Endpoint]) -> Advice {
    let mut text = "mirrors:\n".to_owned();
    for Endpoint { host, url } in endpoints {
        text += &format!("  \"{host}\":\n    endpoint: [\"{url}\"]\n");
    }
    (format!("merge this into /etc/rancher/{name}/registries.yaml, and restart {units}, whichever the node runs"), text)
}

fn for_talos(endpoints: &[Endpoint]) -> Advice {
    let mut text = String::new();
    for Endpoint { host, url } in endpoints {
        text += "---\napiVersion: v1alpha1\nkind: RegistryMirrorConfig\n";
        text += &format!("name: \"{host}\"\nendpoints:\n  - url: \"{url}\"\n");
    }
    (TALOS_PATCH.into(), text)
}

fn for_older_talos(endpoints: &[Endpoint]) -> Advice {
    let mut text = "machine:\n  registries:\n    mirrors:\n".to_owned();
    for Endpoint { host, url } in endpoints {
        text += &format!("      \"{host}\":\n        endpoints: [\"{url}\"]\n");
    }
    (TALOS_PATCH.into(), text)
}

fn for_bottlerocket(endpoints: &[Endpoint]) -> Advice {
    let mut text = String::new();
    for Endpoint { host, url } in endpoints {
        text += &format!("[[settings.container-registry.mirrors]]\nregistry = \"{host}\"\nendpoint = [\"{url}\"]\n");
    }
    ("add this to the user data, or pass it to `apiclient apply` together with the mirrors that you have".into(), text)
}

fn for_gke(endpoints: &[Endpoint]) -> Advice {
    let mut text = "registryHosts:\n".to_owned();
    for Endpoint { host, url } in endpoints {
        text += &format!("- server: \"{host}\"\n  hosts:\n    - host: \"{url}\"\n");
        text += "      capabilities: [HOST_CAPABILITY_PULL, HOST_CAPABILITY_RESOLVE]\n";
    }
    let mut how =
        "save this as FILE, and run `gcloud container node-pools update POOL --containerd-config-from-file FILE`. \
                   That re-creates the pool's nodes"
            .to_owned();
    if endpoints.len() > GKE_MOST_HOSTS {
        let excess = endpoints.len() - GKE_MOST_HOSTS;
        how += &format!(". GKE takes {GKE_MOST_HOSTS} hosts at most, so first take out {excess} of these");
    }
    (how, text)
}

fn for_hosts_files(folder: &str, endpoints: &[Endpoint]) -> Advice {
    let mut text = String::new();
    for Endpoint { host, url } in endpoints {
        text += &format!("# {folder}/{host}/hosts.toml\n[host.\"{url}\"]\n  capabilities = [\"pull\", \"resolve\"]\n");
    }
    (format!("add each table to its file, before any other [host]; containerd's config_path must be {folder}"), text)
}

/// CRI-O does not say which host it means, so that goes into the path.
fn with_host(ledger: &Ledger, host: &str) -> String {
    let sample = Repository::on_host(host, "a/b");
    let served = sample.as_ref().and_then(|sample| sample.served().split('/').next());
    format!("{}/{}", ledger.address(), served.unwrap_or(host))
}

fn for_crio(ledger: &Ledger, seed_port: u16, folder: &str) -> Advice {
    let mut text = String::new();
    for host in &ledger.hosts {
        text += &format!("[[registry]]\nlocation = \"{host}\"\n");
        text += &format!("[[registry.mirror]]\nlocation = \"{}\"\ninsecure = true\n", with_host(ledger, host));
    }
    text += &insecure_entry(seed_port);
    (format!("save this as {folder}/ociseed.conf, and run `systemctl reload crio`"), text)
}

fn for_openshift(ledger: &Ledger, seed_port: u16) -> Advice {
    let mut text = String::new();
    for kind in ["Digest", "Tag"] {
        text += &format!("---\napiVersion: config.openshift.io/v1\nkind: Image{kind}MirrorSet\n");
        text += &format!("metadata:\n  name: ociseed\nspec:\n  image{kind}Mirrors:\n");
        for host in &ledger.hosts {
            text += &format!("    - source: \"{host}\"\n      mirrors: [\"{}\"]\n", with_host(ledger, host));
        }
    }
    let how = format!(
        "`oc apply` this, and add {} and {} to spec.registrySources.insecureRegistries with `oc edit image.config.openshift.io/cluster`. \
         The ImageTagMirrorSet drains every node in turn",
        ledger.address(),
        registry_address(seed_port)
    );
    (how, text)
}
