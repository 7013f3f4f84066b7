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

/// None unless the mirror is a manual one.
pub fn instructions(spec: &SeedSpec, ledger: Option<&Ledger>, nodes: &[Node]) -> Vec<Instructions> {
    let Some(ledger) = ledger.filter(|ledger| ledger.is_manual) else { return Vec::new() };
    let (seed_port, folder) = (spec.port, spec.mirror.as_ref().and_then(|mirror| mirror.folder.as_deref()));
    let mut kinds: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for node in nodes.iter().filter(|node| node.os == "linux") {
        if let Some(runtime) = Runtime::of(&node.runtime) {
            kinds.entry((node.distribution, runtime, takes_talos_documents(node))).or_default().push(node.name.clone());
        }
    }
    let of_kind = |((distribution, runtime, takes_documents), nodes): ((Distribution, Runtime, bool), _)| {
        let folder = folder.or(distribution.folder(runtime)).unwrap_or_default();
        let (how, text) = match runtime {
            Runtime::Containerd => for_containerd(distribution, takes_documents, ledger, seed_port, folder),
            Runtime::Crio if distribution == Distribution::OpenShift => for_openshift(ledger, seed_port),
            Runtime::Crio => for_crio(ledger, seed_port, folder),
        };
        Instructions { distribution, nodes, how, text }
    };
    kinds.into_iter().map(of_kind).collect()
}

fn takes_talos_documents(node: &Node) -> bool {
    let numbers = node.os_image.strip_prefix("Talos (v").into_iter().flat_map(|version| version.split('.'));
    Vec::from_iter(numbers.map_while(|own| own.parse().ok()))[..] >= TALOS_DOCUMENTS_SINCE[..]
}

/// A host is a valid part of an image's name, so it needs no escapes.
fn for_containerd(
    distribution: Distribution,
    takes_documents: bool,
    ledger: &Ledger,
    seed_port: u16,
    folder: &str,
) -> (String, String) {
    let (seed, mirror) = (registry_address(seed_port), ledger.address());
    // The seed's own address is named too, or a mirror for all registries would capture it.
    let pairs = ledger.hosts.iter().filter(|host| **host != seed).map(|host| (host, &mirror)).chain([(&seed, &seed)]);
    let each = |entry: &dyn Fn(&str, &str) -> String| {
        String::from_iter(pairs.clone().map(|(host, address)| entry(host, &format!("http://{address}"))))
    };
    match distribution {
        Distribution::K3s | Distribution::Rke2 => {
            let (name, units) = match distribution {
                Distribution::K3s => ("k3s", "k3s or k3s-agent"),
                _ => ("rke2", "rke2-server or rke2-agent"),
            };
            let entries = each(&|host, url| format!("  \"{host}\":\n    endpoint: [\"{url}\"]\n"));
            (
                format!(
                    "merge this into /etc/rancher/{name}/registries.yaml, and restart {units}, whichever the node runs"
                ),
                format!("mirrors:\n{entries}"),
            )
        }
        Distribution::Talos if takes_documents => {
            let document = |host: &str, url: &str| {
                format!(
                    "---\napiVersion: v1alpha1\nkind: RegistryMirrorConfig\nname: \"{host}\"\nendpoints:\n  - url: \"{url}\"\n"
                )
            };
            (TALOS_PATCH.into(), each(&document))
        }
        Distribution::Talos => {
            let entries = each(&|host, url| format!("      \"{host}\":\n        endpoints: [\"{url}\"]\n"));
            (TALOS_PATCH.into(), format!("machine:\n  registries:\n    mirrors:\n{entries}"))
        }
        Distribution::Bottlerocket => (
            "add this to the user data, or pass it to `apiclient apply` together with the mirrors that you have".into(),
            each(&|host, url| {
                format!("[[settings.container-registry.mirrors]]\nregistry = \"{host}\"\nendpoint = [\"{url}\"]\n")
            }),
        ),
        Distribution::Gke => {
            let capabilities = "      capabilities: [HOST_CAPABILITY_PULL, HOST_CAPABILITY_RESOLVE]";
            let entries =
                each(&|host, url| format!("- server: \"{host}\"\n  hosts:\n    - host: \"{url}\"\n{capabilities}\n"));
            let mut how = "save this as FILE, and run `gcloud container node-pools update POOL --containerd-config-from-file FILE`. \
                           That re-creates the pool's nodes"
                .to_owned();
            if let count @ GKE_MOST_HOSTS.. = pairs.clone().count() - 1 {
                how += &format!(
                    ". GKE takes {GKE_MOST_HOSTS} hosts at most, so first take out {} of these",
                    count + 1 - GKE_MOST_HOSTS
                );
            }
            (how, format!("registryHosts:\n{entries}"))
        }
        _ => (
            format!("add each table to its file, before any other [host]; containerd's config_path must be {folder}"),
            each(&|host, url| {
                format!("# {folder}/{host}/hosts.toml\n[host.\"{url}\"]\n  capabilities = [\"pull\", \"resolve\"]\n")
            }),
        ),
    }
}

/// CRI-O does not say which host it means, so that goes into the path.
fn with_host(ledger: &Ledger, host: &str) -> String {
    let sample = Repository::on_host(host, "a/b");
    let served = sample.as_ref().and_then(|sample| sample.served().split('/').next());
    format!("{}/{}", ledger.address(), served.unwrap_or(host))
}

fn for_crio(ledger: &Ledger, seed_port: u16, folder: &str) -> (String, String) {
    let table = |host: &String| {
        let mirror = with_host(ledger, host);
        format!("[[registry]]\nlocation = \"{host}\"\n[[registry.mirror]]\nlocation = \"{mirror}\"\ninsecure = true\n")
    };
    let text = String::from_iter(ledger.hosts.iter().map(table)) + &insecure_entry(seed_port);
    (format!("save this as {folder}/ociseed.conf, and run `systemctl reload crio`"), text)
}

fn for_openshift(ledger: &Ledger, seed_port: u16) -> (String, String) {
    let entry = |host: &String| format!("    - source: \"{host}\"\n      mirrors: [\"{}\"]\n", with_host(ledger, host));
    let entries = String::from_iter(ledger.hosts.iter().map(entry));
    let set = |by: &str| {
        let heading =
            format!("---\napiVersion: config.openshift.io/v1\nkind: Image{by}MirrorSet\nmetadata:\n  name: ociseed\n");
        format!("{heading}spec:\n  image{by}Mirrors:\n{entries}")
    };
    let how = format!(
        "`oc apply` this, and add {} and {} to spec.registrySources.insecureRegistries with `oc edit image.config.openshift.io/cluster`. \
         The ImageTagMirrorSet drains every node in turn",
        ledger.address(),
        registry_address(seed_port)
    );
    (how, set("Digest") + &set("Tag"))
}
