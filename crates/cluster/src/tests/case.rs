//! Inputs for the tests: images, nodes, and a cluster with no seed yet.

use crate::model::{
    Access, Chunks, Command, Content, Failure, Load, Node, NodeImage, Observed, Record, Request, Running, Seed,
    SeedSpec, Taint,
};
use crate::placement::Tried;
use crate::plan::{self, objects};
use crate::storage;
use ociseed_base::Problem;
use ociseed_images::{Blob, Image, Images};
use ociseed_node::{Agent, Arch, Injector, Injectors};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::{Descriptor, OCI_MANIFEST};
use ociseed_registry::name::ImageName;
use serde_json::{from_value, json};
use std::cell::RefCell;
use std::collections::BTreeMap;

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
        kind: None,
        size: blob.size(),
        has_new_digest: false,
        superseded_tag: None,
    };
    let mut images = Images { named: vec![image], ..Default::default() };
    images.content.blobs.insert(blob.digest.clone(), blob);
    images
}

thread_local! {
    static CONTENTS: RefCell<BTreeMap<Digest, String>> = RefCell::default();
}

/// Of an image that this test has made with [`named`].
pub fn content_of(digest: &Digest) -> String {
    CONTENTS.with_borrow(|contents| contents[digest].clone())
}

/// The same under another name.
pub fn named(name: &str, content: &str) -> Images {
    CONTENTS.with_borrow_mut(|contents| contents.insert(Digest::of(content.as_bytes()), content.into()));
    let mut images = images(content);
    images.named[0].name = ImageName::literal(name).unwrap();
    images
}

pub fn image(name: &str, access: Access) -> NodeImage {
    NodeImage { names: vec![name.into()], size: Some(1), access }
}

/// A healthy amd64 node with the pause image, as `change` leaves it.
pub fn node(name: &str, change: impl FnOnce(&mut Node)) -> Node {
    let mut node = Node {
        name: name.into(),
        labels: [("kubernetes.io/hostname".into(), name.into())].into(),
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

/// All that `resolve` looks at.
#[derive(Clone)]
pub struct Case {
    pub request: Request,
    pub content: Content,
    pub observed: Observed,
}

pub const ADD: Command = Command::Add { changes_password: false, says_no_keys: false };

pub fn resolve(case: &Case, tried: &Tried) -> Result<SeedSpec, Problem> {
    plan::resolve(&case.request, &case.content, &case.observed, tried)
}

/// The spec that a run tries after `spec` has failed.
pub fn next(spec: &SeedSpec, failure: Failure, case: &Case, tried: &mut Tried) -> Result<SeedSpec, Failure> {
    plan::learn(failure, spec, &case.request, &case.observed, tried)?;
    Ok(resolve(case, tried)?)
}

pub fn case(nodes: impl Into<Vec<Node>>) -> Case {
    let injectors = Injectors(Arch::ALL.map(|arch| (arch, injector())).into());
    Case {
        request: Request { injectors, new_id: "id".into(), ..Request::new(seed(), Command::Up) },
        content: Content {
            index: Digest::of(b""),
            index_bytes: Default::default(),
            images: images("a").summaries(),
            last_add: Default::default(),
            blob_sizes: vec![1000],
            bytes_to_send: 1000,
            is_small: true,
        },
        observed: Observed { nodes: Some(nodes.into()), ..Default::default() },
    }
}

pub fn two_nodes() -> Case {
    case(["a", "b"].map(|name| node(name, |_| {})))
}

/// The first spec, with chunks where it needs some. Two of the three are alike.
pub fn spec(case: &Case) -> SeedSpec {
    let spec = resolve(case, &Tried::default()).unwrap();
    let chunks = Chunks {
        sha256: Digest::of(b""),
        ids: ["1", "2", "1"].map(String::from).into(),
        seed_file_id: "3".into(),
        memory_mib: 5,
    };
    SeedSpec { storage: spec.storage.with_chunks(chunks), ..spec }
}

/// A finished seed of `spec`, with its pods running.
pub fn running(spec: &SeedSpec) -> Running {
    let objects = objects(spec);
    let pod = |name: String, node: Option<&str>| {
        let mut pod = json!(objects.template());
        (pod["metadata"]["name"], pod["spec"]["nodeName"]) =
            (name.into(), json!(node.or(spec.placement.preferred.as_deref())));
        pod["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{"name": "injector", "state": {"running": {}}}]});
        from_value(pod).unwrap()
    };
    let mut pods: Vec<_> = storage::slots(spec).iter().map(|slot| pod(slot.pod_name(), slot.node())).collect();
    pods.extend(pods.is_empty().then(|| pod("seed-a".into(), None)));
    Running { record: Some(Record::finished(spec, &objects.revision)), pods, ..Default::default() }
}

/// A `load` of sources.
pub fn load(keeps: bool) -> Command {
    Command::Load(Load { has_sources: true, parallel: 10, keeps, ..Default::default() })
}

pub fn injector() -> Injector {
    Injector::new("injector", Agent::of(b"agent").unwrap())
}
