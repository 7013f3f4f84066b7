//! `resolve` and `next` as tables, with the clusters that the testbed cannot be: Windows, arm64 and CRI-O.

use super::case::{Case, PAUSE, case, image, next, node, resolve, running, spec, taint, two_nodes};
use crate::load;
use crate::model::{Access, Expose, Failure, Fault, Health, Node, Purpose, Route, SeedSpec, Via};
use crate::placement::{Tried, hindrance};
use crate::plan::checks::plain_http_advice;
use ociseed_base::Problem;
use ociseed_kube::Refusal;
use ociseed_kube::selector::Selector;
use ociseed_node::Arch;

type Change = fn(&mut Case);

fn summary(spec: &SeedSpec) -> String {
    let (place, carrier) = (spec.placement.preferred.as_deref().unwrap_or("anywhere"), &spec.placement.carrier);
    let remarks = [
        (carrier != PAUSE).then(|| format!(" in {carrier}")),
        spec.storage.has_small_chunks().then(|| " small".into()),
    ];
    format!(
        "{:?} {:?} {} {place}{}",
        spec.via(),
        spec.route(),
        spec.port,
        remarks.map(Option::unwrap_or_default).concat()
    )
}

fn each_node(case: &mut Case, change: fn(&mut Node)) {
    case.observed.nodes.iter_mut().flatten().for_each(change);
}

fn forbid_exec(case: &mut Case) {
    case.observed.rights.gaps.push((Purpose::Stream, "get pods/exec".into()));
}

#[test]
fn resolve_gives_what_was_asked_where_the_facts_allow_it() {
    let table: [(Change, &str); 12] = [
        (|_| {}, "ConfigMap Relayed 30050 a"),
        (|case| case.content.is_small = false, "Stream Relayed 30050 a"),
        (|case| (case.content.is_small, ()) = (false, forbid_exec(case)), "ConfigMap Relayed 30050 a"),
        (|case| (case.request.flags.via, ()) = (Some(Via::Stream), forbid_exec(case)), "cannot be streamed"),
        (
            |case| (case.request.flags.expose, case.request.flags.port) = (Expose::HostNetwork, Some(5000)),
            "ConfigMap Relayed 5000 a",
        ),
        (
            |case| each_node(case, |node| node.addresses = vec!["2001:db8::1".parse().unwrap()]),
            "ConfigMap Relayed 30050 a",
        ),
        (|case| each_node(case, |node| node.health = Health::NoPodNetwork), "ConfigMap Pinned 30050 a"),
        (
            |case| {
                (case.request.flags.expose, ()) =
                    (Expose::NodePort, each_node(case, |node| node.health = Health::NoPodNetwork))
            },
            "try --expose host-network",
        ),
        (|case| case.request.flags.allow_from = Some(vec!["10.0.0.0/8".into()]), "ConfigMap NodePort 30050 a"),
        (|case| case.observed.nodes.as_mut().unwrap()[1].arch = "s390x".into(), "ConfigMap NodePort 30050 a"),
        (|case| case.observed.nodes = None, "no carrier can be chosen"),
        (
            |case| (case.observed.nodes, case.request.flags.carrier) = (None, Some("a.io/c:1".into())),
            "ConfigMap Relayed 30050 anywhere in a.io/c:1",
        ),
    ];
    for (change, expected) in table {
        let mut case = two_nodes();
        change(&mut case);
        match resolve(&case, &Tried::default()) {
            Ok(spec) => assert_eq!(summary(&spec), expected),
            Err(problem) => assert!(problem.to_string().contains(expected), "{problem}"),
        }
    }
}

#[test]
fn resolve_keeps_what_the_running_seed_has_unless_it_is_asked_otherwise() {
    let table: [(Change, Change, &str); 9] = [
        (|first| first.request.flags.via = Some(Via::Stream), |_| {}, "Stream Relayed 30050 a"),
        (
            |first| first.request.flags.via = Some(Via::Secret),
            |then| then.content.is_small = false,
            "Secret Relayed 30050 a",
        ),
        (
            |first| first.request.flags.via = Some(Via::ConfigMap),
            |then| then.content.is_small = false,
            "ConfigMap Relayed 30050 a",
        ),
        (
            |first| first.request.flags.via = Some(Via::Stream),
            |then| then.request.flags.via = Some(Via::Secret),
            "Secret Relayed 30050 a",
        ),
        (|first| first.content.is_small = false, |_| {}, "ConfigMap Relayed 30050 a"),
        (
            |first| (first.request.flags.expose, first.request.flags.port) = (Expose::HostNetwork, Some(5000)),
            |_| {},
            "ConfigMap Relayed 5000 a",
        ),
        (|first| first.request.flags.nodes.names = vec!["b".into()], |_| {}, "ConfigMap Relayed 30050 b"),
        (|_| {}, |then| then.request.flags.nodes.names = vec!["b".into()], "ConfigMap Relayed 30050 b"),
        (
            |_| {},
            |then| then.observed.nodes.as_mut().unwrap()[0].health = Health::Down("silent".into()),
            "ConfigMap Relayed 30050 b",
        ),
    ];
    for (change_first, change_then, expected) in table {
        let (mut first, mut then) = (two_nodes(), two_nodes());
        change_first(&mut first);
        then.observed.running = running(&spec(&first));
        change_then(&mut then);
        assert_eq!(summary(&spec(&then)), expected);
    }
}

#[test]
fn next_rules_out_one_thing_for_each_fault() {
    use Fault::*;
    let unrouted = || Exposure(None);
    let table = [
        (vec![Carrier], "Stream Relayed 30050 b"),
        (vec![Carrier, Carrier], "Stream Relayed 30050 a in a.io/other:1"),
        (vec![Node], "Stream Relayed 30050 b"),
        (vec![SilentNode, Node], "no node can run the seed"),
        (vec![Unschedulable { by_taint: false }], "Stream Relayed 30050 b"),
        (vec![Node, unrouted()], "Stream NodePort 30050 b"),
        (vec![unrouted(), unrouted()], "Stream Pinned 30050 a"),
        (vec![unrouted(), unrouted(), unrouted()], "Stream Pinned failed"),
        (
            vec![unrouted(), Exposure(Some(Refusal::PodSecurity)), Exposure(Some(Refusal::PodSecurity))],
            "label namespace site",
        ),
        (vec![Refused(Refusal::OverQuota)], "Stream Relayed failed"),
        (vec![NoPodNetwork], "Stream Pinned 30050 a"),
        (vec![NoStream], "ConfigMap Relayed 30050 a"),
        (vec![NoStream, UploadBroke], "ConfigMap Relayed 30050 a small"),
        (vec![NoStream, TooLarge, TooLarge], "raise its limit"),
        (vec![Pod], "the seed cannot start on a"),
        (vec![Refused(Refusal::PortTaken)], "Stream Relayed failed"),
        (vec![Interrupted], "Stream Relayed failed"),
    ];
    for (faults, expected) in table {
        let (mut case, mut tried) = (two_nodes(), Tried::default());
        case.content.is_small = false;
        case.observed.nodes.as_mut().unwrap()[0].images.push(image("a.io/other:1", Access::Open));
        let outcome = faults.iter().try_fold(spec(&case), |spec, fault| {
            let failure =
                Failure::new(fault.clone(), Problem::new(format!("{:?} {:?} failed", spec.via(), spec.route())));
            next(&spec, Failure { node: spec.placement.preferred.clone(), ..failure }, &case, &mut tried)
        });
        match outcome {
            Ok(spec) => assert_eq!(summary(&spec), expected, "{faults:?}"),
            Err(failure) => assert!(failure.problem.to_string().contains(expected), "{faults:?}: {}", failure.problem),
        }
    }
}

#[test]
fn a_fault_of_every_node_is_not_tried_on_them_all() {
    let (case, mut tried) =
        (case((0..100).map(|number| node(&number.to_string(), |_| {})).collect::<Vec<_>>()), Tried::default());
    let fail = |spec: &SeedSpec| next(spec, Failure::new(Fault::Node, Problem::new("noexec")), &case, &mut tried).ok();
    assert_eq!(std::iter::successors(Some(spec(&case)), fail).count(), 8);
}

#[test]
fn every_rejected_node_has_its_reason() {
    type Flaw = fn(&mut Node);
    let table: [(Flaw, &str); 12] = [
        (|node| node.os = "windows".into(), "runs windows, not Linux"),
        (|node| node.arch = "arm64".into(), "is arm64, and this build has no arm64 injector"),
        (|node| node.arch = "s390x".into(), "is s390x, and injectors exist only for amd64 and arm64"),
        (|node| node.health = Health::Down("silent".into()), "is not ready: silent"),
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
        let mut case = case([node("a", change)]);
        case.request.injectors.0.remove(&Arch::Arm64);
        let problem = resolve(&case, &Tried::default()).unwrap_err();
        assert_eq!(problem.details, [format!("a: {reason}")]);
        assert!(!problem.hints.is_empty(), "{reason}");
    }
}

#[test]
fn a_node_that_changes_after_the_choice_is_awaited_only_for_readiness() {
    const NOT_READY: &str = "node.kubernetes.io/not-ready";
    let placement = spec(&case([node("a", |node| node.taints = vec![taint("control-plane")])])).placement;
    let down = || Health::Down("starting".into());
    for (health, taints, is_cordoned, expected) in [
        (Health::Ready, vec!["control-plane"], false, None),
        (down(), vec!["control-plane", NOT_READY], false, Some(("is not ready: starting", true))),
        (Health::Ready, vec![NOT_READY], false, Some(("has the taint node.kubernetes.io/not-ready", true))),
        (Health::Ready, vec![NOT_READY, "repair"], false, Some(("has the taint repair", false))),
        (down(), vec!["node.kubernetes.io/unreachable"], false, Some(("is not ready: starting", false))),
        (down(), vec![NOT_READY], true, Some(("is cordoned", false))),
    ] {
        let changed =
            Node { health, taints: taints.into_iter().map(taint).collect(), is_cordoned, ..node("a", |_| {}) };
        let found = hindrance(&changed, &placement);
        assert_eq!(found.as_ref().map(|cause| (cause.reason.as_str(), cause.may_pass)), expected);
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
    for (best, carrier) in expected.into_iter().enumerate() {
        for nodes in [ranked[best..].to_vec(), ranked[best..].iter().rev().cloned().collect()] {
            let mut case = case(nodes);
            case.request.flags.pull_secrets = vec!["key".into()];
            let placement = spec(&case).placement;
            assert_eq!((placement.preferred.as_ref(), placement.carrier.as_str()), (Some(&ranked[best].name), carrier));
        }
    }
}

#[test]
fn taints_are_tolerated_only_where_every_node_has_some() {
    let mut case = case(["a", "b"].map(|name| node(name, |node| node.taints = vec![taint(name)])));
    assert_eq!(spec(&case).placement.tolerated, [taint("a"), taint("b")]);
    case.observed.nodes.as_mut().unwrap().push(node("c", |_| {}));
    assert_eq!(spec(&case).placement.tolerated, []);
}

#[test]
fn relays_overlap_only_where_room_has_been_seen() {
    let table: [(Change, bool); 6] = [
        (|_| {}, true),
        (|case| each_node(case, |node| node.free = [("pods".into(), 4000)].into()), true),
        (|case| each_node(case, |node| node.free = [("pods".into(), 3000)].into()), false),
        (|case| each_node(case, |node| node.free = [("cpu".into(), 39)].into()), false),
        (|case| case.observed.knows_free_room = false, false),
        (|case| case.observed.quotas = None, false),
    ];
    for (row, (change, expected)) in table.into_iter().enumerate() {
        let mut case = two_nodes();
        case.observed.quotas = Some(Vec::new());
        case.observed.knows_free_room = true;
        change(&mut case);
        assert_eq!(spec(&case).relays.unwrap().may_overlap, expected, "row {row}");
    }
}

#[test]
fn nodes_are_chosen_by_name_and_label() {
    let mut case = case([node("a", |_| {}), node("b", |node| node.labels = [("pool".into(), "x".into())].into())]);
    case.request.flags.nodes.labels = Selector::parse("pool=x").unwrap();
    assert_eq!(spec(&case).placement.preferred.as_deref(), Some("b"));
    case.request.flags.nodes.names = vec!["b".into(), "typo".into()];
    assert_eq!(resolve(&case, &Tried::default()).unwrap_err().details, ["typo: there is no such node"]);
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
fn each_node_loads_only_what_it_can_run() {
    use load::plan::Outcome::*;
    let nodes = [
        node("amd", |_| {}),
        node("arm", |node| node.arch = "arm64".into()),
        node("dead", |node| node.health = Health::Down("gone".into())),
        node("windows", |node| node.os = "windows".into()),
    ];
    let image = |platforms: &[&str]| ociseed_images::Summary {
        kind: None,
        name: "a.io:1/b:1".into(),
        digest: ociseed_registry::digest::Digest::of(b""),
        platforms: platforms.iter().map(ToString::to_string).collect(),
        size: 1,
        alias_of: None,
        new_digest: false,
        superseded_tag: None,
        children: Default::default(),
        pull: None,
        served: String::new(),
    };
    let images = [image(&["linux/amd64", "linux/arm64/v8", "windows/amd64"]), image(&["linux/arm64"]), image(&[])];
    let loads = load::plan::plan(Some(&nodes), &Default::default(), &images, Route::Relayed);
    let outcomes: Vec<Vec<_>> =
        loads.iter().map(|node| node.images.iter().map(|image| image.outcome).collect()).collect();
    assert_eq!(
        outcomes,
        [[Planned, Skipped, Skipped], [Planned, Planned, Skipped], [Failed, Skipped, Skipped], [Skipped; 3]]
    );
    assert_eq!(loads[0].images[0].by_digest, format!("a.io:1/b@{}", images[0].digest));
}
