//! What the controllers and kubelets of the scripted cluster do with a seed's objects.

use super::store::{Store, text};
use base64::{Engine, engine::general_purpose::STANDARD};
use ociseed_registry::digest::Digest;
use ociseed_registry::stream::Wanted;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::Arc;

const REVISION: &str = "metadata labels ociseed/revision";

#[derive(Clone, Default)]
pub struct Nodes {
    /// Their kubelets do nothing, and the API goes on calling them ready.
    pub dead: BTreeSet<String>,
    /// The scheduler passes these over, as it does with a dead node after about a minute.
    pub unschedulable: BTreeSet<String>,
    /// A NodePort does not answer on loopback, as under nftables.
    pub lack_node_ports: bool,
    /// Those whose registry files have the mirror's block.
    pub mirrored: BTreeSet<String>,
    /// What each of the seed's pods holds, by UID.
    pub volumes: BTreeMap<String, Volume>,
}

#[derive(Clone, Default)]
pub struct Volume {
    pub blobs: BTreeMap<Digest, u64>,
    pub index: Option<Vec<u8>>,
    pub staged: Option<Vec<u8>>,
    pub generation: u64,
    /// How many others have copied from it.
    pub feeds: usize,
}

impl Volume {
    /// The index with this digest, whether it is served or staged.
    pub fn find(&self, digest: &Digest) -> Option<Vec<u8>> {
        [&self.index, &self.staged].into_iter().flatten().find(|index| Digest::of(index) == *digest).cloned()
    }

    pub fn serve(&mut self, index: Vec<u8>, generation: u64) {
        self.blobs.retain(|digest, _| String::from_utf8_lossy(&index).contains(digest.as_str()));
        (self.index, self.staged, self.generation) = (Some(index), None, generation);
    }
}

impl Nodes {
    pub fn index_of(&self, pod: &Value) -> Option<Vec<u8>> {
        self.volumes.get(text(pod, "metadata uid"))?.index.clone()
    }

    pub fn is_alive(&self, pod: &Value) -> bool {
        !self.dead.contains(text(pod, "spec nodeName"))
    }
}

pub fn add_nodes(store: &mut Store, count: usize) {
    for name in (1..=count).map(|number| format!("node{number}")) {
        let status = json!({
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}],
            "images": [{"names": ["registry.k8s.io/pause:3.10"]}],
            "nodeInfo": {"kubeletVersion": "v1.34.0", "operatingSystem": "linux", "architecture": "amd64", "containerRuntimeVersion": "containerd://2.0.0"}});
        store.put("nodes", json!({"metadata": {"name": name}, "status": status}));
    }
    store.put("namespaces", json!({"metadata": {"name": "site"}}));
}

pub fn reconcile(store: &mut Store, nodes: &mut Nodes) {
    let needs_a_look = |pod: &Value| is_terminating(pod) || pod["status"]["phase"] != "Running";
    for pod in Vec::from_iter(store.all("pods").into_iter().filter(|pod| nodes.is_alive(pod) && needs_a_look(pod))) {
        run(store, nodes, &pod);
    }
    for pod in Vec::from_iter(store.all("pods").into_iter().filter(|pod| nodes.is_alive(pod) && !needs_a_look(pod))) {
        follow(store, nodes, &pod);
    }
    let names = Vec::from_iter(store.all("nodes").iter().map(|node| text(node, "metadata name").to_owned()));
    for (resource, owner_kind) in [("deployments", "ReplicaSet"), ("daemonsets", "DaemonSet")] {
        let owned =
            store.all("pods").into_iter().filter(|pod| text(pod, "metadata ownerReferences 0 kind") == owner_kind);
        let mut unwanted = Vec::from_iter(owned.filter(|pod| !is_terminating(pod)));
        for workload in store.all(resource) {
            let is_its = |pod: &Value| text(pod, "metadata ownerReferences 0 uid") == text(&workload, "metadata uid");
            let template = &workload["spec"]["template"];
            let mut current = Vec::from_iter(
                unwanted.extract_if(.., |pod| is_its(pod) && text(pod, REVISION) == text(template, REVISION)),
            );
            let preferred = "spec affinity nodeAffinity preferredDuringSchedulingIgnoredDuringExecution 0 preference matchFields 0 values 0";
            let count = workload["spec"]["replicas"].as_u64().map_or(names.len(), |count| count as usize);
            current.sort_by_key(|pod| !is_ready(pod));
            let surplus = current.split_off(count.min(current.len()));
            let mut places = Vec::from_iter(
                names.iter().filter(|node| current.iter().all(|pod| text(pod, "spec nodeName") != *node)),
            );
            places.retain(|node| owner_kind == "DaemonSet" || !nodes.unschedulable.contains(*node));
            places.sort_by_key(|node| (*node != text(template, preferred), nodes.dead.contains(*node)));
            for node in places.into_iter().take(count - current.len()) {
                let (mut pod, own) = (template.clone(), &workload["metadata"]);
                pod["metadata"]["name"] = format!("{}-{}", text(own, "name"), store.history.len()).into();
                pod["metadata"]["ownerReferences"] =
                    json!([{"apiVersion": "apps/v1", "kind": owner_kind, "name": own["name"], "uid": own["uid"]}]);
                (pod["metadata"]["namespace"], pod["spec"]["nodeName"]) =
                    (own["namespace"].clone(), node.as_str().into());
                store.put("pods", pod);
            }
            // A Deployment keeps the revision of its oldest ready pod until a pod of its template is available.
            let is_available = current.iter().any(|pod| is_ready(pod)) && workload["spec"]["minReadySeconds"].is_null();
            let age = |pod: &Value| text(pod, "metadata uid")[4..].parse::<usize>().unwrap();
            let oldest = unwanted.iter().filter(|pod| is_its(pod) && is_ready(pod)).min_by_key(|pod| age(pod)).cloned();
            let is_old =
                |pod: &Value| oldest.as_ref().is_some_and(|oldest| text(oldest, REVISION) == text(pod, REVISION));
            unwanted.retain(|pod| owner_kind == "DaemonSet" || is_available || !is_old(pod));
            unwanted.extend(surplus);
        }
        for mut pod in unwanted.into_iter().map(Arc::unwrap_or_clone) {
            pod["metadata"]["deletionTimestamp"] = "2000-01-01T00:00:00Z".into();
            store.put("pods", pod);
        }
    }
}

/// The pods that the seed's Service leads to.
pub fn endpoints(store: &Store, nodes: &Nodes) -> Vec<Arc<Value>> {
    let Some(service) = store.get("services", "site", "seed") else { return Vec::new() };
    let selector = service["spec"]["selector"].as_object().unwrap();
    let is_selected = |pod: &Value| selector.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value);
    store.all("pods").into_iter().filter(|pod| is_selected(pod) && is_ready(pod) && nodes.is_alive(pod)).collect()
}

fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

fn is_ready(pod: &Value) -> bool {
    pod["status"]["conditions"][0]["status"] == "True" && !is_terminating(pod)
}

/// What a streamed replica does by itself.
fn follow(store: &mut Store, nodes: &mut Nodes, pod: &Value) {
    if text(pod, "spec volumes 2 name") != "wanted" {
        return;
    }
    let file = store.get("configmaps", "site", text(pod, "spec volumes 2 configMap name"));
    let (wanted, uid) = (file.and_then(|file| Wanted::parse(text(&file, "data wanted"))), text(pod, "metadata uid"));
    let own = &nodes.volumes[uid];
    let is_due = |wanted: &Wanted| own.index.is_none() || wanted.generation > own.generation;
    let is_full = match wanted {
        Some(ref wanted @ Wanted { index: Some(ref digest), generation, .. }) if is_due(wanted) => {
            let peers = endpoints(store, nodes).into_iter().map(|peer| &nodes.volumes[text(&peer, "metadata uid")]);
            let found = [own].into_iter().chain(peers).find_map(|volume| volume.find(digest));
            found.map(|index| nodes.volumes.get_mut(uid).unwrap().serve(index, generation)).is_some()
        }
        wanted => wanted.is_some() || own.index.is_some(),
    };
    if is_full != is_ready(pod) {
        let mut pod = pod.clone();
        pod["status"]["conditions"][0]["status"] = if is_full { "True" } else { "False" }.into();
        store.put("pods", pod);
    }
}

/// One look of a kubelet at a pod.
fn run(store: &mut Store, nodes: &mut Nodes, pod: &Value) {
    let mut pod = pod.clone();
    if is_terminating(&pod) && pod["metadata"]["finalizers"].is_null() {
        nodes.volumes.remove(text(&pod, "metadata uid"));
        return store.remove("pods", &pod);
    }
    if is_terminating(&pod) {
        return;
    }
    let (container, node) = (pod["spec"]["containers"][0].clone(), text(&pod, "spec nodeName").to_owned());
    let waiting = |reason| (json!({"waiting": {"reason": reason}}), "");
    let (state, image_id) = match text(&pod, "metadata labels app.kubernetes.io/component") {
        "pull" if can_pull(store, nodes, &node, text(&container, "image")) => {
            (json!({"terminated": {"exitCode": 0}}), "id")
        }
        "pull" => waiting("ErrImagePull"),
        "writer" => {
            nodes.mirrored.remove(&node);
            nodes.mirrored.extend(container["args"].get(4).map(|_| node.clone()));
            (json!({"terminated": {"exitCode": 0}}), "id")
        }
        _ => match unpack(store, &pod) {
            None => waiting("ContainerCreating"),
            Some(index) => {
                nodes.volumes.insert(text(&pod, "metadata uid").into(), Volume { index, ..Default::default() });
                (json!({"running": {}}), "id")
            }
        },
    };
    let is_running = state["running"].is_object() && text(&pod, "spec volumes 2 name") != "wanted";
    let address = std::net::Ipv4Addr::from_bits(text(&pod, "metadata uid")[4..].parse().unwrap());
    pod["status"] = json!({
        "phase": if state["waiting"]["reason"] == "ContainerCreating" { "Pending" } else { "Running" },
        "podIP": address,
        "startTime": "2000-01-01T00:00:00Z",
        "conditions": [{"type": "Ready", "status": if is_running { "True" } else { "False" }}],
        "containerStatuses": [{"name": container["name"], "state": state, "imageID": image_id}]});
    store.put("pods", pod);
}

fn can_pull(store: &Store, nodes: &Nodes, node: &str, image: &str) -> bool {
    let has = |infix: &str| store.all("daemonsets").iter().any(|own| text(own, "metadata name").contains(infix));
    let is_node_port =
        store.get("services", "site", "seed").is_some_and(|service| service["spec"]["type"] == "NodePort");
    let is_routed = match image.starts_with("127.0.0.1:") {
        true if is_node_port => !nodes.lack_node_ports,
        true => has("-relay-"),
        false => has("-mirror-") && nodes.mirrored.contains(node),
    };
    let tag = image.rsplit(':').next().unwrap();
    is_routed && endpoints(store, nodes).iter().any(|pod| tag == "1" || tag == text(pod, REVISION))
}

/// `None` while a ConfigMap is missing, and otherwise the index in the pod's chunks, if it has any.
fn unpack(store: &Store, pod: &Value) -> Option<Option<Vec<u8>>> {
    let map = |source: &Value| store.get("configmaps", "site", text(source, "configMap name"));
    map(&pod["spec"]["volumes"][0])?;
    let Some([chunks @ .., _seed_file]) =
        pod["spec"]["volumes"][2]["projected"]["sources"].as_array().map(Vec::as_slice)
    else {
        return Some(None);
    };
    let mut joined = Vec::new();
    for source in chunks {
        joined.extend(STANDARD.decode(text(&*map(source)?, "binaryData data")).unwrap());
    }
    let (mut archive, mut index) = (tar::Archive::new(flate2::read::MultiGzDecoder::new(&joined[..])), Vec::new());
    let mut entry = archive.entries().unwrap().flatten().find(|entry| *entry.path_bytes() == *b"index.json").unwrap();
    entry.read_to_end(&mut index).unwrap();
    Some(Some(index))
}
