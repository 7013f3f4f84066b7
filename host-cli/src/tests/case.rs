//! Inputs for the tests: images, nodes, and a cluster with no seed yet.

use crate::cluster::model::node::{Access, NodeImage, Taint};
use crate::cluster::model::options::Via;
use crate::cluster::model::spec::Chunks;
use crate::cluster::model::{Content, Facts, Inputs, Node, Options, Record, Running, Seed, SeedSpec};
use crate::cluster::objects::objects;
use crate::cluster::plan::{Tried, resolve};
use crate::images::{Blob, Image, Images};
use crate::injectors::Arch;
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::{Descriptor, OCI_MANIFEST};
use ociseed_registry::name::ImageName;
use serde_json::{from_value, json};

pub const PAUSE: &str = "registry.k8s.io/pause:3.10";

pub fn seed() -> Seed {
    Seed { name: "seed".into(), namespace: "site".into(), login_flags: String::new() }
}

/// One image, which consists of one blob.
pub fn images(content: impl Into<Vec<u8>>) -> Images {
    let blob = Blob::made(content.into());
    let image = Image {
        name: ImageName::full("a.io/app:1").unwrap(),
        alias_of: None,
        descriptor: Descriptor::new(OCI_MANIFEST, blob.digest.clone(), blob.size()),
        platforms: Default::default(),
        size: blob.size(),
        has_new_digest: false,
    };
    let mut images = Images { named: vec![image], ..Default::default() };
    images.content.blobs.insert(blob.digest.clone(), blob);
    images
}

pub fn image(name: &str, access: Access) -> NodeImage {
    NodeImage { names: vec![name.into()], size: Some(1), access }
}

/// A healthy amd64 node with the pause image, as `change` leaves it.
pub fn node(name: &str, change: impl FnOnce(&mut Node)) -> Node {
    let mut node = Node {
        name: name.into(),
        os: "linux".into(),
        arch: "amd64".into(),
        addresses: vec!["192.0.2.1".parse().unwrap()],
        images: vec![image(PAUSE, Access::Unknown)],
        ..Default::default()
    };
    change(&mut node);
    node
}

pub fn taint(key: &str) -> Taint {
    Taint { key: key.into(), effect: "NoSchedule".into() }
}

pub fn inputs(nodes: impl Into<Vec<Node>>) -> Inputs {
    Inputs {
        options: Options::new(seed()),
        injectors: Arch::ALL.map(|arch| (arch, "0123".into())).into(),
        content: Content {
            index: Digest::of(b""),
            images: images("a").summaries(),
            blob_sizes: vec![1000],
            is_small: true,
        },
        facts: Facts { nodes: Some(nodes.into()), ..Default::default() },
        running: Running::default(),
    }
}

pub fn two_nodes() -> Inputs {
    inputs(["a", "b"].map(|name| node(name, |_| {})))
}

/// The first spec, with chunks where it needs some. Two of the three are alike.
pub fn spec(inputs: &Inputs) -> SeedSpec {
    let spec = resolve(inputs, &Tried::default()).unwrap();
    let chunks = Chunks {
        sha256: Digest::of(b""),
        ids: ["1", "2", "1"].map(String::from).into(),
        seed_file_id: "3".into(),
        memory_mib: 5,
    };
    SeedSpec { chunks: (spec.via != Via::Stream).then_some(chunks), ..spec }
}

/// A finished seed of `spec`, with its pod running.
pub fn running(spec: &SeedSpec) -> Running {
    let deployment = objects(spec).deployment;
    let mut pod = json!(deployment.spec.as_ref().unwrap().template);
    pod["spec"]["nodeName"] = json!(spec.placement.preferred);
    pod["status"] = json!({"containerStatuses": [{"name": "injector", "state": {"running": {}}}]});
    let record = Record::parse(&spec.seed, &deployment, &[]).unwrap();
    Running { record: Some(record), pods: vec![from_value(pod).unwrap()], ..Default::default() }
}
