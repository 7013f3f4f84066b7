use super::*;
use serde_json::{Value, from_value, json};

fn diagnosis(status: Value, event: Option<(&str, &str)>) -> Option<Stuck> {
    let spec = json!({"containers": [{"name": "injector", "image": "a.io/c:1"}]});
    let event = event.map(|(reason, message)| json!({"metadata": {}, "involvedObject": {"uid": "u"}, "reason": reason, "message": message}));
    let events: Vec<Event> = event.into_iter().map(|event| from_value(event).unwrap()).collect();
    let stuck_pod = from_value(json!({"metadata": {"uid": "u"}, "spec": spec, "status": status})).unwrap();
    pod(&Seed::default(), &stuck_pod, &events.iter().collect::<Vec<_>>())
}

fn container(state: Value) -> Value {
    json!({"containerStatuses": [{"name": "injector", "state": state}]})
}

fn ended(reason: &str, message: &str) -> Value {
    container(json!({"terminated": {"exitCode": 1, "reason": reason, "message": message}}))
}

#[test]
fn each_way_of_being_stuck_has_its_cause_and_a_hint() {
    let creating = || container(json!({"waiting": {"reason": "ContainerCreating"}}));
    for (status, event, fault, words) in [
        (
            ended("Error", "exec /seed/bin/ociseed-injector: exec format error\n"),
            None,
            Fault::Node,
            "another architecture",
        ),
        (ended("StartError", "exec: \"/seed/bin/ociseed-injector\": permission denied"), None, Fault::Node, "noexec"),
        (
            ended("Error", "error: cannot write /seed/data/blobs: Permission denied [denied]"),
            None,
            Fault::Node,
            "SELinux",
        ),
        (
            container(
                json!({"terminated": {"exitCode": 137, "reason": "Error", "message": "10.0.0.1 GET /v2/ 200 2"}}),
            ),
            None,
            Fault::Node,
            "killed by signal 9",
        ),
        (ended("Unknown", "10.0.0.1 GET /v2/ 200 2"), None, Fault::Node, "ended with its node"),
        (ended("OOMKilled", ""), None, Fault::Pod, "--limits memory"),
        (ended("Error", "error: chunk-000002 is corrupt"), None, Fault::Pod, "chunk-000002 is corrupt"),
        (ended("StartError", "mkdir /seed: not a directory"), None, Fault::Carrier, "a.io/c:1 cannot be used"),
        (container(json!({"waiting": {"reason": "ErrImageNeverPull"}})), None, Fault::Carrier, "is not on the node"),
        (
            json!({"phase": "Failed", "reason": "Evicted", "message": "low on ephemeral-storage"}),
            None,
            Fault::Node,
            "evicted",
        ),
        (
            json!({"phase": "Failed", "reason": "Evicted", "message": "Container injector exceeded its local limit"}),
            None,
            Fault::Pod,
            "--limits ephemeral-storage",
        ),
        (
            json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}),
            None,
            Fault::Unschedulable { by_taint: false },
            "scheduled",
        ),
        (
            json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable",
                "message": "0/1 nodes are available: 1 node(s) had untolerated taint(s)."}]}),
            None,
            Fault::Unschedulable { by_taint: true },
            "taint",
        ),
        (
            creating(),
            Some(("FailedCreatePodSandBox", "failed to setup network for sandbox")),
            Fault::NoPodNetwork,
            "host-network",
        ),
    ] {
        let stuck = diagnosis(status, event).unwrap().failure;
        assert!(
            stuck.fault == fault && stuck.problem.to_string().contains(words) && !stuck.problem.hints.is_empty(),
            "{stuck:?}"
        );
    }
    assert_eq!(diagnosis(creating(), Some(("FailedMount", "failed to sync configmap cache"))), None);
    assert_eq!(diagnosis(container(json!({"running": {}})), Some(("FailedCreatePodSandBox", "network"))), None);
}
