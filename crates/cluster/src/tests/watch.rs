//! `repair --watch` against the scripted cluster, on the paused clock.

use super::case::{ADD, images, seed};
use super::run::{PLAIN, Run, STREAM, count, is_change, seeded};
use super::scripted::{Cluster, Verdict};
use crate::model::{Command, Fault, Initiator, Policy};
use crate::{WatchOptions, health, survey};
use ociseed_base::{Events, Interrupt, Interrupted};
use serde_json::json;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const MINUTE: Duration = Duration::from_secs(60);

async fn while_watching(cluster: &Cluster, story: impl Future<Output = ()>) {
    let run = Run::new(cluster, |request| request.command = Command::Repair);
    let (stop, interrupt) = Interrupt::by_hand();
    let options = WatchOptions { node_grace: 20 * MINUTE, metrics_port: None };
    #[expect(clippy::print_stdout, reason = "a test that fails shows this")]
    let events = Events::new(|event| println!("{event:?}"));
    let watch = Box::pin(crate::watch(&run.api, &run.request, &options, &events, &interrupt));
    let story = async {
        Box::pin(story).await;
        stop.send_replace(Some(Interrupted::Terminated));
    };
    tokio::join!(watch, story).0.unwrap();
}

async fn hosts(cluster: &Cluster) -> Vec<String> {
    let running = survey::running(&cluster.api("site"), &seed()).await.unwrap();
    running.spec().unwrap().storage.folders().unwrap().hosts().map(|host| host.node.clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn it_writes_nothing_while_all_is_well_and_then_repairs() {
    let cluster = seeded(PLAIN).await;
    cluster.set_rule(|_, _| Verdict::Pass);
    while_watching(&cluster, async {
        sleep(12 * MINUTE).await;
        assert_eq!(count(&cluster, is_change), 0);
        cluster.delete("deployments", "seed");
        sleep(MINUTE).await;
        assert_eq!(health::inspect(&cluster.api("site"), &seed()).await.unwrap().trouble(), None);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn it_moves_a_replica_only_after_the_grace() {
    let cluster = Cluster::of(3);
    Run::new(&cluster, STREAM).up(images("old")).await.unwrap();
    let before = hosts(&cluster).await;
    cluster.state().nodes.dead.insert(before[0].clone());
    cluster.state().nodes.unschedulable.insert(before[0].clone());
    {
        let store = &mut cluster.state().store;
        let conditions = json!([{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]);
        let node = store.get("nodes", "", &before[0]).unwrap();
        store.edit("nodes", &node, |node| {
            node["status"]["conditions"] = json!([{"type": "Ready", "status": "Unknown"}])
        });
        for pod in store.seed_pods().iter().filter(|pod| pod["spec"]["nodeName"] == *before[0]) {
            store.edit("pods", pod, |pod| pod["status"]["conditions"] = conditions.clone());
        }
    }
    // This store keeps both kinds of Events in one list.
    cluster.set_rule(
        |call, _| if call.resource == "events" && is_change(call) { Verdict::Status(403) } else { Verdict::Pass },
    );
    while_watching(&cluster, async {
        // Another trouble does not cut the grace short.
        cluster.delete("poddisruptionbudgets", "seed");
        sleep(15 * MINUTE).await;
        assert!(cluster.state().store.get("poddisruptionbudgets", "site", "seed").is_some());
        assert!(hosts(&cluster).await.contains(&before[0]));
        sleep(10 * MINUTE).await;
        let after = hosts(&cluster).await;
        assert!(after.len() == 2 && !after.contains(&before[0]), "{after:?}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn it_leaves_the_old_password_to_a_person() {
    let cluster = seeded(PLAIN).await;
    let new_password = Command::Add { changes_password: true, says_no_keys: false };
    Run::new(&cluster, |request| request.command = new_password).change(images("old")).await.unwrap();
    let secret =
        || cluster.state().store.get("secrets", "site", &crate::pull_secret(&seed()).name).unwrap()["data"].clone();
    let before = secret();
    while_watching(&cluster, async {
        cluster.delete("deployments", "seed");
        sleep(MINUTE).await;
    })
    .await;
    let status = health::inspect(&cluster.api("site"), &seed()).await.unwrap();
    assert_eq!((secret(), status.problems.len()), (before, 1));
    assert!(status.spec.admission.unwrap().has_old_password);
}

#[tokio::test(start_paused = true)]
async fn its_run_yields_the_lock_and_does_not_wait_for_it() {
    let cluster = seeded(PLAIN).await;
    let by_the_watch =
        || Run::new(&cluster, |request| request.initiator = Initiator::Watch { given_up: Default::default() });
    let (watch, person) = (by_the_watch(), Run::new(&cluster, |_| {}));
    let policy = Policy::default();
    watch.session().lock(&policy).await.unwrap();
    // Both are in one process here, and a holder is known by its process.
    let ask_as_another_process = || {
        let store = &mut cluster.state().store;
        let lease = store.get("leases", "site", "seed-lock").unwrap();
        assert_eq!(lease["metadata"]["annotations"]["ociseed/yields"], "true");
        store.edit("leases", &lease, |lease| lease["metadata"]["annotations"]["ociseed/wanted"] = "another".into());
    };
    ask_as_another_process();
    let started = Instant::now();
    let stopped = watch.session().guard(Box::pin(std::future::pending::<crate::model::Result<()>>())).await;
    assert_eq!(stopped.unwrap_err().fault, Fault::Busy);
    assert!(started.elapsed() < Duration::from_secs(5));
    watch.session().close().await.unwrap();

    // Another process holds it, and renews it.
    person.session_of(ADD).lock(&policy).await.unwrap();
    let renew_as_another = async {
        for second in 0.. {
            {
                let store = &mut cluster.state().store;
                let lease = store.get("leases", "site", "seed-lock").unwrap();
                store.edit("leases", &lease, |lease| {
                    lease["spec"] = json!({"holderIdentity": "elsewhere/1 1", "leaseTransitions": second});
                    lease["metadata"]["annotations"] = json!({"ociseed/yields": "true"});
                });
            }
            sleep(Duration::from_secs(3)).await;
        }
    };
    let others = async {
        assert_eq!(by_the_watch().session().lock(&policy).await.unwrap_err().fault, Fault::Busy);
        let second_person = Run::new(&cluster, |_| {});
        let _ = tokio::time::timeout(Duration::from_secs(1), second_person.session().lock(&policy)).await;
        let lease = cluster.state().store.get("leases", "site", "seed-lock").unwrap();
        assert!(lease["metadata"]["annotations"]["ociseed/wanted"].is_string(), "{lease}");
    };
    tokio::select! {
        biased;
        () = renew_as_another => unreachable!(),
        () = others => {}
    }
}
