//! Whole runs against the scripted cluster: retries, undo and the lock.

use super::case::{images, seed};
use super::run::{LONE_STREAM, MIRRORED, NODE_PORT, PLAIN, RELAYED, Run, STREAM, contents, count, is_change, seeded};
use super::scripted::{Cluster, Store, Verdict};
use crate::model::Route;
use serde_json::json;
use std::time::Duration;
use tokio::time::{Instant, sleep};

#[tokio::test(start_paused = true)]
async fn a_wrong_exposure_or_node_costs_no_second_upload() {
    for flags in [PLAIN, LONE_STREAM] {
        let cluster = Cluster::start();
        cluster.state().nodes.block_relays = true;
        cluster.state().nodes.dead.insert("node1".into());
        let spec = Run::new(&cluster, flags).up(images("new")).await.unwrap().spec;
        assert_eq!((spec.route(), spec.placement.preferred.as_deref()), (Route::NodePort, Some("node2")));
        assert_eq!(cluster.served(), Some(images("new").index()));
        let chunks = spec.storage.chunks().map_or(0, |chunks| chunks.ids.len());
        assert_eq!(count(&cluster, |call| call.verb == "POST" && call.name.contains("-chunk-")), chunks);
    }
}

#[tokio::test(start_paused = true)]
async fn the_undo_log_lists_what_a_run_has_changed_in_order() {
    let cluster = seeded(PLAIN).await;
    let run = Run::new(&cluster, super::run::LABELLED);
    run.up(images("new")).await.unwrap();
    let printed: Vec<String> = run.session().log.changes().iter().map(ToString::to_string).collect();
    let expected = [
        "changed Secret seed-pull",
        "changed Secret seed-tls",
        "changed Service seed",
        "changed Service seed-port",
        "changed DaemonSet seed-relay-amd64-6f731803",
        "changed ConfigMap seed-record",
        "changed ServiceAccount seed",
    ];
    assert_eq!(printed, expected);
}

#[tokio::test(start_paused = true)]
async fn a_seed_on_a_silent_node_moves_within_a_minute() {
    for flags in [PLAIN, LONE_STREAM, RELAYED] {
        let (cluster, started) = (seeded(flags).await, Instant::now());
        let old = crate::inspect(&cluster.api("site"), &seed()).await.unwrap().spec;
        cluster.state().nodes.dead.insert("node1".into());
        let new = Run::new(&cluster, PLAIN).up(images("old")).await.unwrap().spec;
        let has_moved = cluster.state().store.all("pods").iter().any(|pod| pod["spec"]["nodeName"] == "node2");
        assert_eq!((new.route(), new.via(), has_moved), (old.route(), old.via(), true));
        assert!(cluster.served() == Some(images("old").index()) && started.elapsed() < Duration::from_secs(60));
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_over_half_a_megabit_does_not_time_out() {
    let (cluster, mut state) = (Cluster::start(), 1u64);
    cluster.state().bytes_a_second = Some(500_000 / 8);
    let noise = std::iter::repeat_with(|| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (state >> 56) as u8
    });
    let run = Run::new(&cluster, |request| request.timeout = Duration::from_secs(30));
    let started = Instant::now();
    let spec =
        run.up(images([0x1f, 0x8b, 8].into_iter().chain(noise.take(7 << 20)).collect::<Vec<_>>())).await.unwrap().spec;
    // The bytes alone need 117 seconds, so none was sent twice.
    assert!(
        !spec.storage.has_small_chunks() && (117..125).contains(&started.elapsed().as_secs()),
        "{:?}",
        started.elapsed()
    );
}

fn hand_the_lock_over(store: &mut Store) {
    let labels = json!(seed().labels(crate::model::Component::Lock));
    let spec = json!({"holderIdentity": "elsewhere", "leaseTransitions": store.history.len()});
    store
        .put("leases", json!({"metadata": {"name": "seed-lock", "namespace": "site", "labels": labels}, "spec": spec}));
}

#[tokio::test(start_paused = true)]
async fn a_lock_is_waited_for_while_it_is_renewed_and_taken_when_it_is_not() {
    let cluster = Cluster::start();
    cluster.set_rule(|_, store| (hand_the_lock_over(store), Verdict::Pass).1);
    let run = Run::new(&cluster, PLAIN);
    assert!(
        run.up(images("new")).await.is_err()
            && run.said().contains("another run is changing the seed site/seed: elsewhere")
    );
    assert_eq!(count(&cluster, |call| is_change(call) && call.resource != "leases"), 0);

    cluster.set_rule(|_, _| Verdict::Pass);
    let started = Instant::now();
    Run::new(&cluster, PLAIN).up(images("new")).await.unwrap();
    assert!((15..20).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_run_that_cannot_renew_its_lock_stops() {
    for is_taken_over in [false, true] {
        let cluster = seeded(LONE_STREAM).await;
        let before = contents(&cluster);
        // The proof then hangs on a dead witness, so the run lasts until a renewal is due.
        cluster.state().nodes.dead.insert("node2".into());
        cluster.set_rule(move |call, store| match (call.verb.as_str(), call.name.as_str()) {
            ("PUT", "seed-lock") if is_taken_over => (hand_the_lock_over(store), Verdict::Pass).1,
            ("PUT", "seed-lock") => Verdict::Status(403),
            _ => Verdict::Pass,
        });
        let run = Run::new(&cluster, LONE_STREAM);
        assert!(run.up(images("new")).await.is_err() && run.said().contains("lost its lock"), "{}", run.said());
        assert_eq!(cluster.served(), Some(images("old").index()));

        let calls = cluster.state().calls.clone();
        let afterwards =
            calls.iter().skip_while(|call| (call.verb.as_str(), call.name.as_str()) != ("PUT", "seed-lock")).skip(1);
        // It takes its changes back only as long as no other run has begun.
        assert_eq!(afterwards.filter(|call| is_change(call)).count() == 0, is_taken_over);
        assert_eq!(contents(&cluster) == before, !is_taken_over);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_fails_is_reported_as_such() {
    for code in [401, 403, 503] {
        let cluster = Cluster::start();
        cluster.set_rule(move |call, _| if call.verb == "watch" { Verdict::Status(code) } else { Verdict::Pass });
        let failure = Run::new(&cluster, PLAIN).up(images("new")).await.err().unwrap();
        assert_eq!(failure.problem.message, format!("cannot watch the pods: scripted {code}"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_on_a_live_node_is_deleted_by_force_only_on_request() {
    let cluster = seeded(NODE_PORT).await;
    let mut pod = (*cluster.state().store.all("pods")[0]).clone();
    pod["metadata"]["finalizers"] = json!(["a.io/slow"]);
    cluster.state().store.put("pods", pod);
    for force in [false, true] {
        cluster.set_rule(|_, _| Verdict::Pass);
        let run = Run::new(&cluster, PLAIN);
        let outcome = run.down(force).await.map_err(|failure| failure.problem.to_string());
        assert_eq!(run.said().contains("did not stop in time, so it was deleted by force"), force);
        assert_eq!(outcome.is_err_and(|said| said.contains("have not stopped within 3m") && said.contains("down --force -n site")), !force);
        assert_eq!(count(&cluster, |call| call.verb == "DELETE" && call.resource == "pods"), usize::from(force));
    }
    assert_eq!(contents(&cluster), [].into());
}

#[tokio::test(start_paused = true)]
async fn a_joiner_that_does_not_stop_holds_up_only_its_own_node() {
    let cluster = seeded(MIRRORED).await;
    sleep(Duration::from_secs(5)).await;
    cluster.state().nodes.dead.insert("node2".into());
    let pods = cluster.state().store.all("pods");
    let is_joiner = |pod: &serde_json::Value| pod["metadata"]["name"].to_string().contains("joiner");
    let mut pod = (**pods.iter().find(|pod| is_joiner(pod) && pod["spec"]["nodeName"] == "node2").unwrap()).clone();
    pod["status"]["phase"] = json!("Pending");
    cluster.state().store.put("pods", pod);

    let said = Run::new(&cluster, PLAIN).down(false).await.unwrap_err().problem.to_string();
    assert!(said.contains("node2: its pod") && said.contains("--force"), "{said}");
    assert_eq!(cluster.state().nodes.mirrored.iter().collect::<Vec<_>>(), ["node2"]);
}

#[tokio::test(start_paused = true)]
async fn the_same_up_again_leaves_the_record_alone() {
    for flags in [PLAIN, STREAM, RELAYED, MIRRORED] {
        let cluster = seeded(flags).await;
        let versions = || {
            ["configmaps", "serviceaccounts", "deployments", "statefulsets"]
                .map(|resource| cluster.state().store.all(resource))
        };
        let before = versions();
        Run::new(&cluster, flags).up(images("old")).await.unwrap();
        assert_eq!(versions(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn the_network_policy_is_there_before_any_replica_copies() {
    let cluster = seeded(PLAIN).await;
    let denial = json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]});
    cluster
        .state()
        .store
        .put("networkpolicies", json!({"metadata": {"name": "deny", "namespace": "site"}, "spec": denial}));
    cluster.set_rule(|call, store| {
        assert!(
            call.resource != "exec"
                || store.get("networkpolicies", "site", "seed").unwrap()["spec"]["egress"].is_array()
        );
        Verdict::Pass
    });
    Run::new(&cluster, STREAM).up(images("old")).await.unwrap();
    assert!(count(&cluster, |call| call.resource == "exec") > 0);
}

#[tokio::test(start_paused = true)]
async fn replicas_learn_of_a_new_services_address() {
    let cluster = seeded(STREAM).await;
    cluster.delete("services", "seed");
    cluster.state().store.service_number = 9;
    Run::new(&cluster, PLAIN).repair().await.unwrap();
    cluster.state().nodes.volumes.remove("node1");
    cluster.delete("pods", "seed-0");
    sleep(Duration::from_secs(2)).await;
    assert_eq!(cluster.state().nodes.volumes["node1"].index, Some(images("old").index()));
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_called_that_and_ends_a_run_in_its_time() {
    // Before any stream is open, and in the middle of one.
    for verb in ["GET", "frame"] {
        let (cluster, mut is_away) = (seeded(STREAM).await, None);
        let (since, heard) = std::sync::mpsc::channel();
        cluster.set_rule(move |call, _| {
            if is_away.is_none() && call.resource == "exec" && call.verb == verb {
                is_away = Some(since.send(tokio::time::Instant::now()));
            }
            if is_away.is_some() { Verdict::Status(503) } else { Verdict::Pass }
        });
        let run = Run::new(&cluster, |request| request.timeout = Duration::from_secs(10));
        assert!(run.change(images("new")).await.is_err());
        let took = heard.recv().unwrap().elapsed();
        assert!(took < Duration::from_secs(30) && !run.said().contains("pods/exec"), "{took:?}: {}", run.said());
    }
}
