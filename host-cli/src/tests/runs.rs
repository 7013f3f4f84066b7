//! Whole runs against the scripted cluster: retries, undo and the lock.

use super::case::{images, seed};
use super::run::{
    Flags, LABELLED, LONE_STREAM, MIRRORED, PLAIN, RELAYED, Run, STREAM, contents, count, is_change, seeded,
};
use super::scripted::{Call, Cluster, Store, Verdict};
use crate::cluster::model::{Exposure, Fault};
use crate::cluster::survey;
use crate::interrupt::Interrupted;
use serde_json::json;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    Refusal,
    LostAnswer,
    /// The step has its effect, and then the API server is gone for the rest of the run.
    Outage,
    Interrupt,
    Kill,
}

/// Has each mishap strike each step in turn of an `up` with the flags `new`, over a seed with the flags `old`.
fn survives_every_mishap(old: Option<Flags>, new: Flags) {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (start, steps, whole) = runtime().block_on(async {
        let cluster = if let Some(old) = old { seeded(old).await } else { Cluster::start() };
        let start = cluster.snapshot();
        cluster.set_rule(|_, _| Verdict::Pass);
        Run::new(&cluster, new).up(images("new")).await.unwrap();
        let steps = cluster.state().calls.clone();
        sleep(Duration::from_secs(1)).await;
        (start, steps, contents(&cluster))
    });
    assert!(steps.len() > 50, "{steps:?}");
    for mishap in [Mishap::Refusal, Mishap::LostAnswer, Mishap::Outage, Mishap::Interrupt, Mishap::Kill] {
        // A read leaves the cluster as it was, so to be cut off there is the same as at the next change.
        let is_telling = |call: &Call| mishap == Mishap::Refusal || is_change(call) || call.resource == "exec";
        for step in (0..steps.len()).filter(|step| is_telling(&steps[*step])) {
            runtime().block_on(async { survives(Cluster::start_from(start.clone()), new, mishap, step, &whole).await });
        }
    }
}

/// `whole` is what the cluster holds after the same run with no mishap.
async fn survives(cluster: Cluster, new: Flags, mishap: Mishap, step: usize, whole: &[String]) {
    let (before, old_index, new_index) = (contents(&cluster), cluster.served(), Some(images("new").index()));
    let (run, (kill, mut killed), mut seen) = (Run::new(&cluster, new), watch::channel(()), 0..);
    let interrupt = run.interrupt.clone();
    cluster.set_rule(move |_, _| match (seen.next().unwrap().cmp(&step), mishap) {
        (std::cmp::Ordering::Greater, Mishap::Outage) => Verdict::Status(503),
        (std::cmp::Ordering::Equal, Mishap::Refusal) => Verdict::Status(403),
        (std::cmp::Ordering::Equal, Mishap::LostAnswer | Mishap::Outage) => Verdict::LoseAnswer,
        (std::cmp::Ordering::Equal, Mishap::Interrupt) => {
            (interrupt.send_replace(Some(Interrupted::ByUser)), Verdict::Pass).1
        }
        (std::cmp::Ordering::Equal, Mishap::Kill) => (kill.send_replace(()), Verdict::Pass).1,
        _ => Verdict::Pass,
    });
    let outcome = tokio::select! {
        biased;
        _ = killed.changed() => None,
        outcome = run.up(images("new")) => Some(outcome.map(drop).map_err(|failure| failure.fault)),
    };
    let (said, call) = (run.said(), cluster.state().calls.get(step).cloned());
    drop(run);
    cluster.set_rule(|_, _| Verdict::Pass);
    sleep(Duration::from_secs(1)).await;

    let case = format!("{mishap:?} at step {step}, {call:?}, gave {outcome:?}:\n{said}");
    let (served, left) = (cluster.served(), contents(&cluster));
    let is_clean = !said.contains("not everything could be cleaned up");
    match &outcome {
        Some(Ok(())) => assert!(
            served == new_index && (left == whole || !is_clean || mishap == Mishap::Refusal),
            "{case}\n{left:?}"
        ),
        Some(Err(_)) if said.contains("the new seed serves") || said.contains("has replaced the old one") => {
            assert!(served == new_index, "{case}")
        }
        Some(Err(_)) if is_clean && !said.contains("either the old or the new") => {
            assert!(served == old_index && left == before, "{case}\n{left:?}")
        }
        // The run could not end in order. Pulls get one whole seed, and the old pod is there unless the new seed is.
        _ => {
            assert!(old_index.is_none() || served == old_index || served == new_index, "{case}");
            let is_new = survey::status(&cluster.api("site"), &seed()).await.is_ok_and(|status| {
                status.node.is_some()
                    && status.spec.index == new_index.as_deref().map(ociseed_registry::digest::Digest::of)
            }) && served == new_index;
            let has_old = cluster.state().nodes.volumes.values().any(|volume| volume.index == old_index);
            let is_in_doubt = outcome.is_none() || said.contains("either the old or the new");
            assert!(old_index.is_none() || has_old || (is_new && is_in_doubt), "{case}");
        }
    }
    assert!(!said.contains("goes on serving") || served == old_index, "{case}");
    match mishap {
        Mishap::LostAnswer => assert!(outcome == Some(Ok(())) && is_clean, "{case}"),
        Mishap::Interrupt => assert!(matches!(outcome, Some(Ok(()) | Err(Fault::Interrupted))) && is_clean, "{case}"),
        _ => {}
    }

    if is_clean && outcome.is_some() && ["either the old", "the new seed"].iter().all(|words| !said.contains(words)) {
        return;
    }
    let again = Run::new(&cluster, new);
    assert!(again.up(images("new")).await.is_ok(), "{case}\nand then:\n{}", again.said());
    sleep(Duration::from_secs(1)).await;
    // A refusal can rule out an exposure, and the seed then keeps the next.
    let is_whole = contents(&cluster) == whole || (mishap == Mishap::Refusal && outcome == Some(Ok(())));
    assert!(cluster.served() == new_index && is_whole, "{case}\nand then:\n{:?}", contents(&cluster));
}

#[test]
fn a_first_up_with_configmaps_survives_every_mishap() {
    survives_every_mishap(None, PLAIN);
}

#[test]
fn a_first_up_with_a_stream_and_a_mirror_survives_every_mishap() {
    survives_every_mishap(None, |options| [STREAM, MIRRORED].iter().for_each(|flags| flags(options)));
}

#[test]
fn a_replacement_with_another_exposure_survives_every_mishap() {
    survives_every_mishap(Some(PLAIN), RELAYED);
}

#[test]
fn a_stream_to_the_pod_that_serves_survives_every_mishap() {
    survives_every_mishap(Some(STREAM), MIRRORED);
}

#[test]
fn a_stream_to_a_new_pod_survives_every_mishap() {
    survives_every_mishap(Some(STREAM), LABELLED);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_exposure_or_node_costs_no_second_upload() {
    for flags in [PLAIN, LONE_STREAM] {
        let cluster = Cluster::start();
        cluster.state().nodes.lack_node_ports = true;
        cluster.state().nodes.dead.insert("node1".into());
        let spec = Run::new(&cluster, flags).up(images("new")).await.unwrap().spec;
        assert_eq!((spec.exposure, spec.placement.preferred.as_deref()), (Exposure::Relayed, Some("node2")));
        assert_eq!(cluster.served(), Some(images("new").index()));
        let chunks = spec.chunks.map_or(0, |chunks| chunks.ids.len());
        assert_eq!(count(&cluster, |call| call.verb == "POST" && call.name.contains("-chunk-")), chunks);
    }
}

#[tokio::test(start_paused = true)]
async fn a_seed_on_a_silent_node_moves_within_a_minute() {
    for flags in [PLAIN, LONE_STREAM, RELAYED] {
        let (cluster, started) = (seeded(flags).await, Instant::now());
        let old = survey::status(&cluster.api("site"), &seed()).await.unwrap().spec;
        cluster.state().nodes.dead.insert("node1".into());
        let new = Run::new(&cluster, PLAIN).up(images("old")).await.unwrap().spec;
        assert_eq!((new.exposure, new.via, new.placement.preferred.as_deref()), (old.exposure, old.via, Some("node2")));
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
    let run = Run::new(&cluster, |options| options.timeout = Duration::from_secs(30));
    let started = Instant::now();
    let spec =
        run.up(images([0x1f, 0x8b, 8].into_iter().chain(noise.take(7 << 20)).collect::<Vec<_>>())).await.unwrap().spec;
    // The bytes alone need 117 seconds, so none was sent twice.
    assert!(!spec.has_small_chunks && (117..125).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
}

fn hand_the_lock_over(store: &mut Store) {
    let labels = json!(seed().labels(crate::cluster::model::Component::Lock));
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
    let cluster = seeded(PLAIN).await;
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
    assert_eq!(contents(&cluster), [""; 0]);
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
    assert_eq!(Vec::from_iter(cluster.state().nodes.mirrored.clone()), ["node2"]);
}

#[tokio::test(start_paused = true)]
async fn the_same_up_again_leaves_the_record_alone() {
    for flags in [PLAIN, STREAM, RELAYED, MIRRORED] {
        let cluster = seeded(flags).await;
        let is_record = |call: &Call| is_change(call) && ["deployments", "serviceaccounts"].contains(&&*call.resource);
        let before = count(&cluster, is_record);
        Run::new(&cluster, flags).up(images("old")).await.unwrap();
        assert_eq!(count(&cluster, is_record), before);
    }
}
