//! What the scripted cluster's nodes hold, and what their kubelets and the seed's pods do.

use super::store::{Store, is_ready, is_terminating, text};
use crate::model::index_copy;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ociseed_registry::digest::Digest;
use ociseed_registry::stream::Wanted;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::Arc;

pub const REVISION: &str = "metadata labels ociseed/revision";

#[derive(Clone, Default)]
pub struct Nodes {
    /// Their kubelets do nothing, and the API goes on calling them ready.
    pub dead: BTreeSet<String>,
    /// The scheduler passes these over, as it does with a dead node after about a minute.
    pub unschedulable: BTreeSet<String>,
    /// Relays cannot reach the Service.
    pub block_relays: bool,
    /// Those whose registry files have the mirror's block.
    pub mirrored: BTreeSet<String>,
    /// By [`volume_key`].
    pub volumes: BTreeMap<String, Volume>,
}

#[derive(Clone, Default)]
pub struct Volume {
    pub blobs: BTreeMap<Digest, u64>,
    /// Those of `blobs` whose bytes have changed with no sign on the file. Only hashing them tells.
    pub rotten: BTreeSet<Digest>,
    /// Intact files that the replica cannot open for now. They are not among `blobs`.
    pub unreadable: BTreeMap<Digest, u64>,
    pub index: Option<Vec<u8>>,
    pub staged: Option<Vec<u8>>,
    /// The index that another seed has left.
    pub left: Option<Vec<u8>>,
    pub generation: u64,
    pub settings: String,
    /// As a stream has told them, for its next switch.
    pub next_settings: Option<String>,
    /// The argument that named the seed to which it belongs.
    seed: Option<String>,
    /// How many others have copied from it.
    pub feeds: usize,
}

impl Volume {
    /// The index with this digest, whether it is served or staged.
    pub fn find(&self, digest: &Digest) -> Option<Vec<u8>> {
        [&self.index, &self.staged, &self.left]
            .into_iter()
            .flatten()
            .find(|index| Digest::of(index) == *digest)
            .cloned()
    }

    /// The images of `index` that it does not have. Each image of a test is one blob.
    pub fn lacks(&self, index: &[u8]) -> Vec<Digest> {
        let entries = ociseed_registry::index::descriptors(index).unwrap_or_default();
        entries.into_iter().map(|entry| entry.digest).filter(|digest| !self.blobs.contains_key(digest)).collect()
    }

    /// As a replica's own report of its disk.
    pub fn damage(&self) -> String {
        let Some(index) = self.index.as_ref().filter(|_| self.generation > 0) else { return String::new() };
        let is_left_over = |digest: &Digest| !String::from_utf8_lossy(index).contains(digest.as_str());
        let lines = self.lacks(index).into_iter().map(|digest| format!("lacks {digest} {digest}\n"));
        lines.chain(self.blobs.keys().any(is_left_over).then(|| "leftovers\n".into())).collect()
    }

    /// Hashes every blob, and drops the damaged ones.
    pub fn check(&mut self) {
        for digest in std::mem::take(&mut self.rotten) {
            self.blobs.remove(&digest);
        }
    }

    /// What another replica gets that copies from this one. It verifies each blob, and so refuses a rotten one.
    pub fn good_blobs(&self) -> BTreeMap<Digest, u64> {
        let mut good = self.blobs.clone();
        good.retain(|digest, _| !self.rotten.contains(digest));
        good
    }

    pub fn has_intact(&self, digest: &Digest) -> bool {
        self.good_blobs().contains_key(digest) || self.unreadable.contains_key(digest)
    }

    pub fn serve(&mut self, index: Vec<u8>, generation: u64) {
        let is_needed = |digest: &Digest| String::from_utf8_lossy(&index).contains(digest.as_str());
        if self.lacks(&index).is_empty() {
            self.blobs.retain(|digest, _| is_needed(digest));
            self.unreadable.retain(|digest, _| is_needed(digest));
            self.rotten.retain(is_needed);
        }
        self.left = None;
        if let Some(settings) = self.next_settings.take() {
            self.settings = settings;
        }
        (self.index, self.staged, self.generation) = (Some(index), None, generation);
    }
}

impl Nodes {
    /// The volumes that outlast their pods.
    pub fn folders_mut(&mut self) -> impl Iterator<Item = &mut Volume> {
        self.volumes.iter_mut().filter(|(key, _)| key.starts_with("node")).map(|(_, volume)| volume)
    }

    pub fn index_of(&self, pod: &Value) -> Option<Vec<u8>> {
        self.volumes.get(volume_key(pod))?.index.clone()
    }

    pub fn is_alive(&self, pod: &Value) -> bool {
        !self.dead.contains(text(pod, "spec nodeName"))
    }
}

/// That of a node's folder is the node's name, and that of an emptyDir is its pod's UID.
pub fn volume_key(pod: &Value) -> &str {
    text(pod, if claims_of(pod).is_empty() { "metadata uid" } else { "spec nodeName" })
}

pub fn claims_of(pod: &Value) -> Vec<&str> {
    let volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
    volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str()).collect()
}

fn volume<'a>(pod: &'a Value, name: &str) -> Option<&'a Value> {
    pod["spec"]["volumes"].as_array()?.iter().find(|volume| volume["name"] == name)
}

pub fn reconcile(store: &mut Store, nodes: &mut Nodes) {
    for pod in store.seed_pods().into_iter().filter(|pod| !text(pod, "spec nodeName").is_empty()) {
        match nodes.is_alive(&pod) {
            true if is_terminating(&pod) || pod["status"]["phase"] != "Running" => run(store, nodes, &pod),
            _ => {}
        }
    }
    for pod in store.seed_pods().into_iter().filter(|pod| pod["status"]["phase"] == "Running" && !is_terminating(pod)) {
        if nodes.is_alive(&pod) {
            follow(store, nodes, &pod);
        }
    }
    let pods = store.all("pods");
    nodes.volumes.retain(|key, _| key.starts_with("node") || pods.iter().any(|pod| volume_key(pod) == key));
}

/// The pods that the seed's Service leads to.
pub fn endpoints(store: &Store, nodes: &Nodes) -> Vec<Arc<Value>> {
    let Some(service) = store.get("services", "site", "seed") else { return Vec::new() };
    let selector = service["spec"]["selector"].as_object().unwrap();
    let is_selected = |pod: &Value| selector.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value);
    store.all("pods").into_iter().filter(|pod| is_selected(pod) && is_ready(pod) && nodes.is_alive(pod)).collect()
}

/// What a streamed replica does by itself.
fn follow(store: &mut Store, nodes: &mut Nodes, pod: &Value) {
    let Some(mounted) =
        volume(pod, "wanted").filter(|_| pod["status"]["containerStatuses"][0]["state"]["running"].is_object())
    else {
        return;
    };
    let file = store.get("configmaps", "site", text(mounted, "configMap name"));
    let file = file.unwrap_or_default();
    let (wanted, key) = (Wanted::parse(text(&file, "data wanted")), volume_key(pod));
    let volume = &nodes.volumes[key];
    let is_due = |wanted: &Wanted| {
        volume
            .index
            .as_ref()
            .is_none_or(|index| Some(Digest::of(index)) != wanted.index && wanted.generation >= volume.generation)
            || wanted.generation > volume.generation
    };
    let is_full = match wanted {
        Some(ref wanted @ Wanted { index: Some(ref digest), generation, .. }) if is_due(wanted) => {
            let service = store.get("services", "site", "seed").unwrap_or_default();
            let is_told = wanted.peers.iter().any(|peer| peer.ip().to_string() == text(&service, "spec clusterIP"));
            let peers = endpoints(store, nodes)
                .into_iter()
                .filter(|_| is_told)
                .filter_map(|peer| nodes.volumes.get(volume_key(&peer)));
            let found =
                [volume].into_iter().chain(peers).find_map(|volume| Some((volume.find(digest)?, volume.good_blobs())));
            let record = serde_json::from_value((*file).clone()).unwrap_or_default();
            let copy = volume.index.as_ref().and_then(|_| index_copy::read(&record, digest));
            let found = found.or(copy.map(|index| (index.to_vec(), BTreeMap::new())));
            let take = |(index, blobs)| {
                let volume = nodes.volumes.get_mut(key).unwrap();
                volume.next_settings = Some(text(&file, "data settings").into());
                volume.blobs.extend::<BTreeMap<_, _>>(blobs);
                volume.serve(index, generation);
            };
            found.map(take).is_some()
        }
        wanted => wanted.is_some() || volume.index.is_some(),
    };
    let lacking = nodes.volumes[key].index.as_ref().map(|index| nodes.volumes[key].lacks(index)).unwrap_or_default();
    for digest in lacking {
        let found = endpoints(store, nodes)
            .iter()
            .find_map(|peer| nodes.volumes.get(volume_key(peer))?.good_blobs().get(&digest).copied());
        nodes.volumes.get_mut(key).unwrap().blobs.extend(found.map(|size| (digest, size)));
    }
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
        "helper" => {
            let is_anothers = |folder: &Volume, id: &str| {
                folder.left.is_some() || (folder.index.is_some() && folder.seed != Some(format!("--seed={id}")))
            };
            let spared = nodes.volumes.get(&node).zip(container["args"][2].as_str());
            if container["args"][0] == "clear" && !spared.is_some_and(|(folder, id)| is_anothers(folder, id)) {
                nodes.volumes.remove(&node);
            }
            (json!({"terminated": {"exitCode": 0}}), "id")
        }
        "writer" => {
            nodes.mirrored.remove(&node);
            nodes.mirrored.extend(container["args"].get(4).map(|_| node.clone()));
            (json!({"terminated": {"exitCode": 0}}), "id")
        }
        _ => match unpack(store, &pod) {
            None => waiting("ContainerCreating"),
            Some(index) => {
                let seed = container["args"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter_map(Value::as_str)
                    .find(|argument| argument.starts_with("--seed="));
                let volume = nodes.volumes.entry(volume_key(&pod).into()).or_default();
                if seed.is_none() {
                    (volume.index, volume.generation) = (index, 0);
                } else if volume.seed.as_deref() != seed {
                    volume.left = volume.index.take().or(volume.left.take());
                    volume.seed = seed.map(String::from);
                }
                (json!({"running": {}}), "id")
            }
        },
    };
    let is_running = state["running"].is_object() && volume(&pod, "wanted").is_none();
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
        true => is_node_port || (has("-relay-") && !nodes.block_relays),
        false => has("-mirror-") && nodes.mirrored.contains(node),
    };
    let tag = image.rsplit(':').next().unwrap();
    is_routed && endpoints(store, nodes).iter().any(|pod| tag == "1" || tag == text(pod, REVISION))
}

/// `None` while a ConfigMap is missing, and otherwise the index in the pod's chunks, if it has any.
fn unpack(store: &Store, pod: &Value) -> Option<Option<Vec<u8>>> {
    let map = |source: &Value| store.get("configmaps", "site", text(source, "configMap name"));
    map(&pod["spec"]["volumes"][0])?;
    let sources = volume(pod, "chunks").and_then(|own| own["projected"]["sources"].as_array());
    let Some([chunks @ .., _seed_file]) = sources.map(Vec::as_slice) else {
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
