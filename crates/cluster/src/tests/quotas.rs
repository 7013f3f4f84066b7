//! What `resolve` gives up for a quota.

use super::case::{ADD, Case, running, spec, two_nodes};
use crate::model::{Probe, ProofTime, Route, Via};
use ociseed_registry::digest::Digest;
use serde_json::{Value, from_value, json};

fn under(mut case: Case, quota: Value) -> (Route, u32, ProofTime) {
    case.observed.quotas = Some(vec![from_value(quota).unwrap()]);
    let spec = spec(&case);
    (spec.route(), spec.replicas, spec.quota_fit.proof)
}

fn stream() -> Case {
    let mut case = two_nodes();
    case.request.flags.via = Some(Via::Stream);
    case
}

fn hard(resource: &str, amount: &str) -> Value {
    json!({"spec": {"hard": {resource: amount}}})
}

#[test]
fn a_new_seed_gives_up_its_relays_then_a_replica_then_the_proof() {
    for (resource, amounts) in [
        ("pods", ["5", "4", "2", "1"]),
        ("count/pods", ["5", "3", "2", "1"]),
        ("cpu", ["50m", "49m", "20m", "19m"]),
        ("limits.memory", ["320Mi", "192Mi", "128Mi", "64Mi"]),
    ] {
        let expected = [
            (Route::Relayed, 2, ProofTime::BeforeTheCommit),
            (Route::NodePort, 2, ProofTime::BeforeTheCommit),
            (Route::NodePort, 1, ProofTime::BeforeTheCommit),
            (Route::NodePort, 1, ProofTime::Never),
        ];
        assert_eq!(amounts.map(|amount| under(stream(), hard(resource, amount))), expected, "{resource}");
    }
}

#[test]
fn a_proof_that_was_asked_for_is_not_given_up() {
    let mut case = stream();
    case.request.probe = Probe::All;
    assert_eq!(under(case, hard("pods", "1")).2, ProofTime::BeforeTheCommit);
}

#[test]
fn only_what_others_use_counts_against_a_running_seed() {
    let mut case = stream();
    case.observed.running = running(&spec(&case));
    case.request.command = ADD;
    case.request.flags.replicas = Some(2);
    let with_used = |used: &str| json!({"spec": {"hard": {"pods": "5"}}, "status": {"used": {"pods": used}}});
    assert_eq!(under(case.clone(), with_used("2")), (Route::Relayed, 2, ProofTime::BeforeTheCommit));
    // It keeps its relays and both copies.
    assert_eq!(under(case, with_used("3")), (Route::Relayed, 2, ProofTime::Never));
}

#[test]
fn a_replacement_is_proved_late_only_if_it_has_new_pods() {
    let mut case = two_nodes();
    case.observed.running = running(&spec(&case));
    assert_eq!(under(case.clone(), hard("pods", "4")).2, ProofTime::BeforeTheCommit);
    case.content.index = Digest::of(b"other images");
    assert_eq!(under(case.clone(), hard("pods", "4")).2, ProofTime::AfterTheOldPods);
    assert_eq!(under(case, hard("pods", "5")).2, ProofTime::BeforeTheCommit);
}

#[test]
fn a_quota_for_other_pods_costs_nothing() {
    let of_class = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]});
    for (key, scope, class, replicas) in [
        ("scopes", json!(["BestEffort"]), None, 2),
        ("scopes", json!(["NotTerminating"]), None, 1),
        ("scopeSelector", of_class.clone(), None, 2),
        ("scopeSelector", of_class, Some("high"), 1),
    ] {
        let mut case = stream();
        case.request.flags.policy.priority_class = class.map(String::from);
        assert_eq!(under(case, json!({"spec": {"hard": {"pods": "2"}, key: scope}})).1, replicas, "{scope}");
    }
}
