//! `objects` as tables, with what the testbed cannot show: OpenShift, arm64 and service meshes.

use super::case::{Case, case, image, node, spec, taint, two_nodes};
use crate::model::{Access, Expose, Exposure, Health, MirrorOptions, SeedSpec, StorageChoice, Taint, Via};
use crate::plan::objects;
use crate::pods::{Target, probe};
use ociseed_kube::selector::Selector;
use serde_json::{Value, json};

type Change = fn(&mut Case);

fn changed(change: Change) -> SeedSpec {
    let mut case = two_nodes();
    case.request.flags.expose = Expose::NodePort;
    change(&mut case);
    spec(&case)
}

fn template(spec: &SeedSpec) -> Value {
    json!(objects(spec).template())
}

#[test]
fn each_kind_of_seed_has_its_objects() {
    let always = [
        "ConfigMap seed-injector-amd64-3dcb7cdffbf1",
        "ConfigMap seed-agent-amd64-d4f0bc5a29de-0",
        "ConfigMap seed-record",
        "Secret seed-pull",
        "Secret seed-tls",
        "ServiceAccount seed",
    ];
    let table: [(Change, &[&str]); 5] = [
        (
            |_| {},
            &[
                "Service seed",
                "Deployment seed",
                "ConfigMap seed-chunk-1",
                "ConfigMap seed-chunk-2",
                "ConfigMap seed-payload-3",
            ],
        ),
        (
            |case| case.request.flags.via = Some(Via::Secret),
            &["Service seed", "Deployment seed", "Secret seed-chunk-1", "Secret seed-chunk-2", "Secret seed-payload-3"],
        ),
        (
            |case| (case.content.is_small, case.request.flags.expose) = (false, Expose::HostNetwork),
            &[
                "DaemonSet seed-relay-amd64-6f731803",
                "Service seed",
                "Service seed-port",
                "StatefulSet seed",
                "PodDisruptionBudget seed",
            ],
        ),
        (
            |case| {
                (case.content.is_small, case.request.flags.expose) = (false, Expose::Auto);
                case.observed.nodes = Some(vec![node("a", |node| node.health = Health::NoPodNetwork)]);
            },
            &[
                "DaemonSet seed-relay-amd64-6f731803",
                "Service seed-port",
                "StatefulSet seed",
                "ValidatingAdmissionPolicyBinding seed-drain.site.ociseed",
                "ValidatingAdmissionPolicy seed-drain.site.ociseed",
            ],
        ),
        (
            |case| (case.content.is_small, case.request.flags.mirror) = (false, Some(MirrorOptions::default())),
            &[
                "DaemonSet seed-mirror-5051-amd64-6f731803",
                "Service seed",
                "StatefulSet seed",
                "PodDisruptionBudget seed",
                "ConfigMap seed-mirror",
            ],
        ),
    ];
    for (change, expected) in table {
        let objects = objects(&changed(change));
        let (common, rest): (Vec<_>, Vec<_>) = (objects.keys().iter())
            .map(ToString::to_string)
            .filter(|key| !key.starts_with("PersistentVolume"))
            .partition(|key| always.contains(&key.as_str()));
        assert_eq!(objects.claims.len(), objects.volumes.len());
        assert_eq!(
            (common.len(), &rest[..]),
            (always.len(), &expected.iter().map(ToString::to_string).collect::<Vec<_>>()[..])
        );
    }
}

/// A new revision is a new pod, and a temporary replica's images go with it.
#[test]
fn only_what_the_pod_depends_on_changes_its_revision() {
    type Edit = fn(&mut SeedSpec);
    let table: [(Edit, bool); 7] = [
        (|spec| (spec.catalog.index, spec.catalog.names) = (None, None), true),
        (|spec| spec.port = 30051, true),
        (|spec| spec.exposure = Exposure::Relayed(Default::default()), true),
        (|spec| spec.exposure = spec.exposure.with_cluster_ip(Some([10, 0, 0, 1].into())), true),
        (|spec| spec.exposure = Exposure::Pinned(Vec::new()), false),
        (|spec| spec.settings.policy.labels = [("x".into(), "y".into())].into(), false),
        (|spec| spec.seed.namespace = "other".into(), false),
    ];
    let old = changed(|case| case.request.flags.storage = Some(StorageChoice::Temporary));
    for (number, (edit, is_same)) in table.into_iter().enumerate() {
        let mut new = old.clone();
        edit(&mut new);
        assert_eq!(objects(&new).revision == objects(&old).revision, is_same, "row {number}");
    }
}

#[test]
fn the_seeds_pod_follows_the_spec() {
    let required = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    let table: [(Change, &str, Value); 6] = [
        (|_| {}, "/spec/securityContext/runAsUser", json!(65532)),
        (
            |case| case.observed.is_openshift = true,
            "/spec/securityContext",
            json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}),
        ),
        (
            |case| case.request.flags.pull_secrets = vec!["key".into()],
            "/spec/imagePullSecrets",
            json!([{"name": "key"}]),
        ),
        (
            |case| case.request.flags.nodes.labels = Selector::parse("pool!=x").unwrap(),
            required,
            json!([{"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["x"]}]}]),
        ),
        (|_| {}, "/spec/containers/0/lifecycle", Value::Null),
        (
            |_| {},
            "/spec/volumes/4/projected/sources/2/configMap",
            json!({"name": "seed-chunk-1", "items": [{"key": "data", "path": "chunk-000002"}]}),
        ),
    ];
    for (change, pointer, expected) in table {
        assert_eq!(template(&changed(change)).pointer(pointer).unwrap_or_default(), &expected, "{pointer}");
    }
}

#[test]
fn meshes_and_zarfs_agent_are_kept_out() {
    let spec = changed(|_| {});
    for pod in [template(&spec), json!(probe(&spec, "1", None))] {
        let (labels, annotations) = (&pod["metadata"]["labels"], &pod["metadata"]["annotations"]);
        let opt_outs =
            [&labels["sidecar.istio.io/inject"], &annotations["linkerd.io/inject"], &labels["zarf.dev/agent"]];
        assert_eq!(opt_outs, ["false", "disabled", "ignore"]);
    }
}

#[test]
fn a_short_lived_pod_tolerates_taints_only_where_they_might_evict_it() {
    let evicting = Taint { key: "a".into(), effect: "NoExecute".into() };
    let nodes = [node("n1", |node| node.taints = vec![taint("a")]), node("n2", |node| node.taints = vec![evicting])];
    let everything = json!([{"operator": "Exists"}]);
    for (name, expected) in [("n1", &Value::Null), ("n2", &everything), ("unlisted", &everything)] {
        assert_eq!(
            &json!(probe(&changed(|_| {}), "1", Some(Target::among(&nodes, name))))["spec"]["tolerations"],
            expected
        );
    }
}

#[test]
fn each_node_of_a_mixed_cluster_gets_one_relay_with_its_own_injector() {
    let mut case = case([
        node("a", |_| {}),
        node("b", |_| {}),
        node("c", |node| node.images = vec![image("a.io/own:1", Access::Open)]),
        node("d", |node| node.arch = "arm64".into()),
        node("e", |node| node.os = "windows".into()),
        node("f", |node| node.images.clear()),
    ]);
    case.request.flags.expose = Expose::HostNetwork;
    let spec = spec(&case);
    assert_eq!(spec.relays.as_ref().unwrap().uncovered, [("f".into(), "reports no images".into())].into());
    let expected = [("amd64", "In c"), ("amd64", "NotIn c NotIn f"), ("arm64", "NotIn f")];
    assert_eq!((objects(&spec).relays.len(), objects(&spec).programs.len()), (3, 4));
    for (relay, (arch, nodes)) in objects(&spec).relays.iter().zip(expected) {
        let pod = json!(relay.daemon_set)["spec"]["template"]["spec"].take();
        assert_eq!(pod["nodeSelector"], json!({"kubernetes.io/os": "linux", "kubernetes.io/arch": arch}));
        assert_eq!(pod["volumes"][0]["configMap"]["name"], format!("seed-injector-{arch}-3dcb7cdffbf1"));
        let term =
            &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"][0];
        let words =
            term["matchFields"].as_array().unwrap().iter().flat_map(|field| [&field["operator"], &field["values"][0]]);
        assert_eq!(words.filter_map(Value::as_str).collect::<Vec<_>>().join(" "), nodes);
    }
}
