//! The plan as tables, including the clusters that the testbed cannot be: OpenShift, Windows, arm64 and CRI-O.

use super::Planner;
use super::placement::{Exclusions, Ranker};
use super::registry::{Cargo, Readiness};
use super::relays::Upstream;
use crate::cluster::api::Object;
use crate::cluster::options::{Expose, Options, Via};
use crate::cluster::preflight::facts::plain_http_advice;
use crate::cluster::record::{Placement, Record, Route, Taint};
use crate::cluster::seed::Seed;
use crate::cluster::selector::Selector;
use crate::cluster::survey::{Access, Health, Node, NodeImage};
use crate::injectors::{Arch, Injectors};
use crate::problem::Problem;
use serde_json::{Value, json};

const PAUSE: &str = "registry.k8s.io/pause:3.10";

fn image(name: &str, access: Access) -> NodeImage {
    NodeImage { names: vec![name.into()], size: Some(1), access }
}

/// A healthy amd64 node with the pause image, as `change` leaves it.
fn node(name: &str, change: impl FnOnce(&mut Node)) -> Node {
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

fn taint(key: &str) -> Taint {
    Taint { key: key.into(), effect: "NoSchedule".into() }
}

struct Case {
    options: Options,
    injectors: Injectors,
    excluded: Exclusions,
    nodes: Vec<Node>,
}

impl Case {
    fn of(nodes: impl Into<Vec<Node>>) -> Self {
        let injectors = Injectors(Arch::ALL.map(|arch| (arch, crate::injectors::Injector::new(arch.name()))).into());
        let options = Options::new(Seed { name: "seed".into(), namespace: "ociseed".into() });
        Self { options, injectors, excluded: Exclusions::default(), nodes: nodes.into() }
    }

    fn ranker(&self) -> Ranker<'_> {
        Ranker { nodes: Some(&self.nodes), options: &self.options, injectors: &self.injectors, disk_bytes: 1000 }
    }

    fn planner(&self, leaves_uid_open: bool) -> Planner<'_> {
        Planner { options: &self.options, injectors: &self.injectors, port: 30050, nodes: &self.nodes, leaves_uid_open }
    }

    fn best(&self) -> Result<Placement, Problem> {
        self.ranker().best(Route::NodePort, &self.excluded)
    }

    fn choice(&self) -> String {
        let placement = self.best().unwrap();
        format!("{} {}", placement.preferred.unwrap(), placement.carrier)
    }

    fn deployment(&self, route: Route, leaves_uid_open: bool) -> Object {
        let record = Record::new(Via::Stream, route, 30050, self.ranker().best(route, &self.excluded).unwrap());
        self.planner(leaves_uid_open).deployment(&record, Cargo::Stream, Readiness::Probe).unwrap()
    }
}

fn pod_spec(workload: &Object) -> &Value {
    &workload.body["spec"]["template"]["spec"]
}

#[test]
fn every_rejected_node_has_its_reason() {
    type Change = fn(&mut Node);
    let table: [(Change, &str); 13] = [
        (|node| node.os = "windows".into(), "runs windows, not Linux"),
        (|node| node.arch = "arm64".into(), "is arm64, and this build has no arm64 injector"),
        (|node| node.arch = "s390x".into(), "is s390x, and injectors exist only for amd64 and arm64"),
        (|node| node.health = Health::Down("silent".into()), "is not ready: silent"),
        (|node| node.health = Health::NoPodNetwork, "has no pod network yet"),
        (|node| node.is_cordoned = true, "is cordoned"),
        (
            |node| node.taints = vec![taint("node.kubernetes.io/disk-pressure")],
            "has the taint node.kubernetes.io/disk-pressure",
        ),
        (|node| node.free = [("cpu".into(), 9)].into(), "has too little cpu free"),
        (|node| node.free = [("pods".into(), 0)].into(), "has no room for another pod"),
        (|node| node.free = [("ephemeral-storage".into(), 999_000)].into(), "has too little disk for 1000 B"),
        (|node| node.images.clear(), "reports no images"),
        (|node| node.images = vec![image("a.io/private:1", Access::NeedsSecret)], "its only images need a pull secret"),
        (
            |node| node.images = vec![image("127.0.0.1:30050/a.io/pause:1", Access::Open)],
            "its only images came from a seed",
        ),
    ];
    for (change, reason) in table {
        let mut case = Case::of([node("a", change)]);
        case.injectors.0.remove(&Arch::Arm64);
        let problem = case.best().unwrap_err();
        assert_eq!(problem.details, [format!("a: {reason}")]);
        assert!(!problem.hints.is_empty(), "{reason}");
    }
}

#[test]
fn the_ranking_does_not_depend_on_the_order_of_nodes() {
    let private = || vec![image("a.io/private:1", Access::NeedsSecret)];
    let ranked = [
        node("f", |node| node.free = [("memory".into(), 1 << 50)].into()),
        node("d", |_| {}),
        node("e", |_| {}),
        node("c", |node| {
            node.images = vec![image("a.io/idle:1", Access::Unknown), image("a.io/running:1", Access::Open)]
        }),
        node("b", |node| node.images = private()),
        node("a", |node| node.taints = vec![taint("control-plane")]),
    ];
    let expected = [PAUSE, PAUSE, PAUSE, "a.io/running:1", "a.io/private:1", PAUSE];
    for (best, carrier) in expected.iter().enumerate() {
        let mut case = Case::of(&ranked[best..]);
        case.options.pull_secrets = vec!["key".into()];
        assert_eq!(case.choice(), format!("{} {carrier}", ranked[best].name));
        case.nodes.reverse();
        assert_eq!(case.choice(), format!("{} {carrier}", ranked[best].name));
        assert_eq!(pod_spec(&case.deployment(Route::NodePort, false))["imagePullSecrets"], json!([{"name": "key"}]));
    }
}

#[test]
fn a_failure_gives_way_to_the_next_carrier_and_then_the_next_node() {
    let mut case = Case::of([
        node("a", |node| node.images.push(image("a.io/other:1", Access::Open))),
        node("b", |node| node.taints = vec![taint("x")]),
    ]);
    case.excluded.carriers.insert(("a".into(), PAUSE.into()), "unusable".into());
    assert_eq!(case.choice(), "a a.io/other:1");
    case.excluded.nodes.insert("a".into(), "noexec".into());
    assert_eq!(case.choice(), format!("b {PAUSE}"));
    assert_eq!(case.best().unwrap().allowed.names, ["b"]);
}

#[test]
fn a_short_lived_pod_tolerates_taints_only_where_they_might_evict_it() {
    let evicting = Taint { key: "a".into(), effect: "NoExecute".into() };
    let case =
        Case::of([node("n1", |node| node.taints = vec![taint("a")]), node("n2", |node| node.taints = vec![evicting])]);
    let everything = json!([{"operator": "Exists"}]);
    for (node, expected) in [("n1", &Value::Null), ("n2", &everything), ("unlisted", &everything)] {
        assert_eq!(
            &case.planner(false).probe_pod("-p", PAUSE, Some(node), false).body["spec"]["tolerations"],
            expected
        );
    }
}

#[test]
fn taints_are_tolerated_only_where_every_node_has_some() {
    let mut case = Case::of(["a", "b"].map(|name| node(name, |node| node.taints = vec![taint(name)])));
    assert_eq!(case.best().unwrap().tolerated, [taint("a"), taint("b")]);
    case.nodes.push(node("c", |_| {}));
    assert_eq!(case.best().unwrap().tolerated, []);
}

#[test]
fn nodes_are_chosen_by_name_and_label() {
    let mut case = Case::of([node("a", |_| {}), node("b", |node| node.labels = [("pool".into(), "x".into())].into())]);
    case.options.nodes.labels = Selector::parse("pool=x").unwrap();
    assert_eq!(case.choice(), format!("b {PAUSE}"));
    let required = &pod_spec(&case.deployment(Route::NodePort, false))["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].clone();
    assert_eq!(
        required["nodeSelectorTerms"],
        json!([{"matchExpressions": [{"key": "pool", "operator": "In", "values": ["x"]}]}])
    );
    case.options.nodes.names = vec!["b".into(), "typo".into()];
    assert_eq!(case.best().unwrap_err().details, ["typo: there is no such node"]);
}

#[test]
fn each_node_of_a_mixed_cluster_gets_one_relay_with_its_own_injector() {
    let case = Case::of([
        node("a", |_| {}),
        node("b", |_| {}),
        node("c", |node| node.images = vec![image("a.io/own:1", Access::Open)]),
        node("d", |node| node.arch = "arm64".into()),
        node("e", |node| node.os = "windows".into()),
        node("f", |node| node.images.clear()),
    ]);
    let (groups, uncovered) = case.ranker().groups(&case.best().unwrap(), &case.excluded);
    assert_eq!(uncovered, [("f".into(), "reports no images".into())]);
    let shapes: Vec<_> = groups
        .iter()
        .map(|group| (group.arch, group.nodes.join(""), group.all_but.as_ref().map(|others| others.join(""))))
        .collect();
    assert_eq!(
        shapes,
        [
            (Arch::Amd64, "c".into(), None),
            (Arch::Amd64, "ab".into(), Some("cf".into())),
            (Arch::Arm64, "d".into(), Some("f".into()))
        ]
    );
    for group in &groups {
        let planner = case.planner(false);
        let relay = planner.relay(group, &[], super::relays::Door::Seed, &Upstream::Service).unwrap();
        assert_eq!(
            pod_spec(&relay)["nodeSelector"],
            json!({"kubernetes.io/os": "linux", "kubernetes.io/arch": group.arch})
        );
        let injector = planner.injector(group.arch).unwrap();
        assert_eq!(pod_spec(&relay)["volumes"][0]["configMap"]["name"], injector.key.name);
        assert_eq!(injector.file.unwrap().1.to_vec().unwrap(), group.arch.name().as_bytes());
    }
}

#[test]
fn openshift_chooses_the_uid_and_meshes_are_kept_out() {
    let case = Case::of([node("a", |_| {})]);
    let [plain, openshift] = [false, true].map(|is_openshift| case.deployment(Route::NodePort, is_openshift));
    assert_eq!(pod_spec(&plain)["securityContext"]["runAsUser"], 65532);
    assert_eq!(
        pod_spec(&openshift)["securityContext"],
        json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})
    );
    for metadata in [
        &plain.body["spec"]["template"]["metadata"],
        &case.planner(false).probe_pod("-p", "x", None, false).body["metadata"],
    ] {
        let opt_outs = [
            &metadata["labels"]["sidecar.istio.io/inject"],
            &metadata["annotations"]["linkerd.io/inject"],
            &metadata["labels"]["zarf.dev/agent"],
        ];
        assert_eq!(opt_outs, ["false", "disabled", "ignore"]);
    }
}

/// The API server drops a misspelt field in silence, and so does this round trip.
#[test]
fn every_field_is_one_that_kubernetes_knows() {
    let case = Case::of([node("a", |node| node.taints = vec![taint("x")])]);
    for route in [Route::NodePort, Route::Pinned] {
        let body = case.deployment(route, false).body;
        let typed: k8s_openapi::api::apps::v1::Deployment = serde_json::from_value(body.clone()).unwrap();
        assert_eq!(serde_json::to_value(typed).unwrap(), body);
    }
}

#[test]
fn the_facts_rule_out_some_routes() {
    let open = |expose, nodes: Option<&[Node]>, current| {
        super::routes::candidates(expose, nodes, current)
            .into_iter()
            .filter(|(_, obstacle)| obstacle.is_none())
            .map(|(route, _)| route)
            .collect::<Vec<_>>()
    };
    let ipv6 = [node("a", |node| node.addresses = vec!["2001:db8::1".parse().unwrap()])];
    let bare = [node("a", |node| node.health = Health::NoPodNetwork)];
    assert_eq!(open(Expose::Auto, Some(&ipv6), None), [Route::Relayed, Route::Pinned]);
    assert_eq!(open(Expose::Auto, Some(&bare), None), [Route::Pinned]);
    assert_eq!(open(Expose::NodePort, Some(&bare), None), []);
    assert_eq!(open(Expose::Auto, None, Some(Route::Relayed)), [Route::Relayed, Route::NodePort]);
}

#[test]
fn crio_from_1_35_gets_its_registries_entry() {
    for (runtime, is_advised) in
        [("cri-o://1.34.9", false), ("cri-o://1.35.0-rc", true), ("cri-o://2.0.0", true), ("containerd://2.2.0", false)]
    {
        let advice = plain_http_advice(&[node("a", |node| node.runtime = runtime.into())], 30050);
        assert_eq!(
            advice.is_some_and(|text| text.contains("location = \"127.0.0.1:30050\"\n  insecure = true")),
            is_advised,
            "{runtime}"
        );
    }
}

#[test]
fn what_a_released_seed_stored_is_still_read() {
    let placement = r#"{"arch":"arm64","carrier":"a.io/pause:1","pullSecrets":["s"],"preferred":"n","address":"192.0.2.1",
        "allowed":{"names":["n"],"labels":[{"key":"k","operator":"In","values":["v"]}]},"avoided":[],"tolerated":[{"key":"k","effect":"NoSchedule"}]}"#;
    let record = format!(
        r#"{{"via":"configmap","route":"node-port","port":30050,"placement":{placement},"index":null,"names":["a.io/b:1"],"hasSmallChunks":false,"holdsBack":false}}"#
    );
    assert_eq!(
        json!(serde_json::from_str::<Record>(&record).unwrap()),
        serde_json::from_str::<Value>(&record).unwrap()
    );
    assert_eq!(json!(crio_ledger()), serde_json::from_str::<Value>(CRIO_LEDGER).unwrap());
}

const CRIO_LEDGER: &str = r#"{"port":5051,"hosts":["a.io"],"pullSecrets":[],"onHostNetwork":false,
    "nodes":{"n":{"runtime":"cri-o","folder":"/etc/containers/registries.conf.d","makesFolder":false,"arch":"arm64","carrier":"pause"}},
    "policy":{"labels":{"a":"b"},"annotations":{},"priorityClass":null,"requests":{},"limits":{},"podSecurity":null}}"#;

fn crio_ledger() -> crate::cluster::mirror::Ledger {
    serde_json::from_str(CRIO_LEDGER).unwrap()
}

#[test]
fn a_writer_for_crio_may_write_only_to_the_drop_ins() {
    let case = Case::of([]);
    let container = |writes| {
        case.planner(true).writer_pod("-w", &crio_ledger(), "n", writes).unwrap().body["spec"]["containers"][0].take()
    };
    let folder = "/etc/containers/registries.conf.d";
    assert_eq!(container(true)["args"], json!(["mirror", "cri-o", folder, "ociseed/seed", "127.0.0.1:5051", "a.io"]));
    assert_eq!(container(false)["args"], json!(["mirror", "cri-o", folder, "ociseed/seed"]));
    let mounts = container(true)["volumeMounts"].as_array().unwrap().clone();
    assert_eq!(
        mounts.iter().filter(|mount| mount["readOnly"] != true).map(|mount| &mount["mountPath"]).collect::<Vec<_>>(),
        [folder]
    );
}

#[test]
fn each_node_loads_only_what_it_can_run() {
    use super::load::{Outcome::*, plan};
    let nodes = [
        node("amd", |_| {}),
        node("arm", |node| node.arch = "arm64".into()),
        node("dead", |node| node.health = Health::Down("gone".into())),
        node("windows", |node| node.os = "windows".into()),
    ];
    let image = |platforms: &[&str]| crate::images::Summary {
        name: "a.io:1/b:1".into(),
        digest: ociseed_registry::digest::Digest::of(b""),
        platforms: platforms.iter().map(ToString::to_string).collect(),
        size: 1,
        alias_of: None,
        new_digest: false,
        pull: None,
        served: String::new(),
    };
    let images = [image(&["linux/amd64", "linux/arm64/v8", "windows/amd64"]), image(&["linux/arm64"]), image(&[])];
    let loads = plan(Some(&nodes), &Default::default(), &images, Route::NodePort);
    let outcomes: Vec<Vec<_>> =
        loads.iter().map(|node| node.images.iter().map(|image| image.outcome).collect()).collect();
    assert_eq!(
        outcomes,
        [[Planned, Skipped, Skipped], [Planned, Planned, Skipped], [Failed, Skipped, Skipped], [Skipped; 3]]
    );
    assert_eq!(loads[0].images[0].pinned, format!("a.io:1/b@{}", images[0].digest));
}
