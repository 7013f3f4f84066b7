//! Which safeguards a seed gets, by the cluster's release and the user's rights.

use super::case::{Case, case, images, node, spec, two_nodes};
use super::run::{RELAYED, Run};
use super::scripted::Cluster;
use crate::model::{Probe, Safeguard};
use crate::plan::objects;
use crate::safeguards::{RiskKind, of_safeguards};
use ociseed_kube::Kind;

fn lone_stream(minor_version: u32) -> Case {
    let mut case = case([node("a", |_| {})]);
    case.content.is_small = false;
    case.observed.minor_version = Some(minor_version);
    case
}

#[test]
fn an_old_cluster_gets_a_budget_without_the_field_that_it_refuses() {
    for (minor_version, has_the_field) in [(25, false), (26, false), (27, true)] {
        let mut case = two_nodes();
        case.content.is_small = false;
        case.observed.minor_version = Some(minor_version);
        let budget = objects(&spec(&case)).budget.unwrap().to_json();
        assert_eq!(budget["spec"]["minAvailable"], 1);
        assert_eq!(budget["spec"].get("unhealthyPodEvictionPolicy").is_some(), has_the_field);
    }
}

#[test]
fn a_lone_copy_has_a_hold_on_drains_or_a_risk() {
    let held = spec(&lone_stream(30));
    assert_eq!((objects(&held).drain_hold.len(), of_safeguards(&held)), (2, Vec::new()));

    let mut unpermitted = lone_stream(34);
    unpermitted.observed.running.inventory.hidden.push(Kind::ValidatingAdmissionPolicy);
    for (case, reason) in [(lone_stream(29), "Kubernetes 1.30"), (unpermitted, "ociseed-drain-hold")] {
        let spec = spec(&case);
        assert!(objects(&spec).drain_hold.is_empty());
        assert!(of_safeguards(&spec).iter().any(|risk| risk.kind == RiskKind::Drain && risk.message.contains(reason)));
    }
}

#[tokio::test(start_paused = true)]
async fn the_port_is_reserved_only_by_a_run_that_proves_that() {
    let cluster = Cluster::start();
    let up = async |probe| {
        let run = Run::new(&cluster, |request| {
            RELAYED(request);
            request.probe = probe;
        });
        let reservation = run.up(images("new")).await.unwrap().spec.safeguards.port_reservation;
        assert_eq!(cluster.state().store.get("services", "site", "seed-port").is_some(), reservation.is_held());
        reservation
    };
    assert!(matches!(up(Probe::None).await, Safeguard::Missing(_)));
    assert_eq!(up(Probe::One).await, Safeguard::Held);
    assert_eq!(up(Probe::None).await, Safeguard::Held);
}
