//! How many replicas a seed gets, and what becomes of them in the scripted cluster.

use super::case::{self, Case, case, images, node, running, seed, spec, taint};
use super::run::{LONE_STREAM, PLAIN, Run, STREAM, contents, count, seeded};
use super::scripted::{Cluster, Verdict};
use crate::health::{State, missing};
use crate::model::{Catalog, Health, Keep, Running, SeedSpec, Via};
use crate::plan::{checks, objects};
use crate::{keep, load};
use ociseed_images::Summary;
use ociseed_kube::{Key, Object};
use ociseed_node::Arch;
use ociseed_registry::digest::Digest;
use serde_json::json;

type Change = fn(&mut Case);

fn streamed(count: usize, change: Change) -> Case {
    let mut case = case((0..count).map(|number| node(&format!("n{number}"), |_| {})).collect::<Vec<_>>());
    case.content.is_small = false;
    change(&mut case);
    case
}

fn second(case: &mut Case) -> &mut crate::model::Node {
    &mut case.observed.nodes.as_mut().unwrap()[1]
}

#[test]
fn the_number_follows_the_flag_the_transport_and_the_nodes() {
    let load: Change = |case| case.request.command = case::load(false);
    // The nodes, the change, the replicas that stay, and the pods while the run lasts.
    let table: [(usize, Change, u32, u32); 12] = [
        (1, |_| {}, 1, 1),
        (5, |_| {}, 2, 2),
        (5, |case| case.content.is_small = true, 1, 1),
        (5, |case| (case.content.is_small, case.request.flags.replicas) = (true, Some(3)), 3, 3),
        (3, |case| case.request.flags.replicas = Some(9), 3, 3),
        (2, |case| second(case).taints = vec![taint("a")], 1, 1),
        (2, |case| second(case).images.clear(), 1, 1),
        (2, |case| case.request.flags.nodes.names = vec!["n1".into()], 1, 1),
        (2, |case| (case.observed.running, second(case).is_cordoned) = (running(&spec(case)), true), 2, 2),
        (3, |case| case.observed.nodes.iter_mut().flatten().for_each(|node| node.health = Health::NoPodNetwork), 2, 2),
        (3, load, 1, 1),
        (12, load, 1, 12),
    ];
    for (row, (nodes, change, lasting, meanwhile)) in table.into_iter().enumerate() {
        let case = streamed(nodes, change);
        let spec = spec(&case);
        let scale = spec.replicas + spec.spread.as_ref().map_or(0, |spread| spread.replicas);
        assert_eq!((spec.replicas, scale), (lasting, meanwhile), "row {row}");
    }
}

#[test]
fn only_a_pod_with_nothing_to_lose_leaves_a_silent_node() {
    for (via, seconds) in [(Via::Stream, json!(null)), (Via::ConfigMap, json!(10))] {
        let mut case = streamed(2, |_| {});
        case.request.flags.via = Some(via);
        let tolerations = json!(objects(&spec(&case)).template())["spec"]["tolerations"].take();
        for (toleration, key) in tolerations.as_array().unwrap().iter().zip(["unreachable", "not-ready"]) {
            assert_eq!(
                (&toleration["key"], &toleration["tolerationSeconds"]),
                (&json!(format!("node.kubernetes.io/{key}")), &seconds)
            );
        }
        assert_eq!(tolerations.as_array().unwrap().len(), 2);
    }
}

#[test]
fn the_memory_limit_grows_with_the_blobs() {
    for (blobs, limit) in [(1, "64Mi"), (8000, "64Mi"), (9000, "128Mi"), (50_000, "256Mi")] {
        let mut case = streamed(1, |_| {});
        case.content.blob_sizes = vec![1; blobs];
        let template = json!(objects(&spec(&case)).template());
        assert_eq!(template["spec"]["containers"][0]["resources"]["limits"]["memory"], limit);
    }
}

#[test]
fn three_hundred_images_are_kept_by_ten_pods() {
    let mut case = streamed(1, |case| case.request.command = case::load(true));
    let image = |number| Summary {
        kind: None,
        pull: Some(format!("a.io/{number}")),
        platforms: vec!["linux/amd64".into()],
        ..case.content.images[0].clone()
    };
    case.content.images = (0..300).map(image).collect();
    let spec = spec(&case);
    assert_eq!(spec.keep, Some(Keep { nodes: Default::default(), pods: [(Arch::Amd64, 10)].into() }));
    let all = keep::keepers(&spec, spec.keep.as_ref().unwrap(), &case.content.images, keep::Priority::Critical);
    let held = all.iter().flat_map(|(_, keeper)| {
        json!(keeper)["spec"]["template"]["spec"]["initContainers"].as_array().cloned().unwrap()
    });
    assert!(
        held.map(|container| container["image"].clone()).eq((0..300).map(|number| json!(format!("a.io/{number}"))))
    );
    assert!(all.iter().map(|(_, keeper)| Key::of(keeper)).eq(objects(&spec).keys_of_features));

    let mut running = Running::default();
    running.inventory.objects.extend(all.iter().map(|(_, keeper)| (Key::of(keeper), Object::from(keeper))));
    let changed =
        SeedSpec { catalog: Catalog { index: Some(Digest::of(b"other")), ..spec.catalog.clone() }, ..spec.clone() };
    assert_eq!([&spec, &changed].map(|spec| keep::stale(spec, &running).is_some()), [false, true]);
    for (room, fits) in [(10, true), (9, false)] {
        case.observed.nodes.iter_mut().flatten().for_each(|node| node.free.extend([("pods".into(), room * 1000)]));
        let problems = checks::problems(&case.request, &case.content, &case.observed);
        assert_eq!(problems.iter().all(|problem| !problem.to_string().contains("would need 10")), fits, "{problems:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_is_sent_once_and_no_replica_feeds_more_than_log_n() {
    let cluster = Cluster::of(32);
    let most = std::sync::Arc::new(std::sync::Mutex::new((0, 0)));
    let (seen, watched) = (most.clone(), cluster.clone());
    tokio::spawn(async move {
        loop {
            let feeds: Vec<_> = watched.state().nodes.volumes.values().map(|volume| volume.feeds).collect();
            let now = (feeds.iter().sum::<usize>(), feeds.iter().copied().max().unwrap_or(0));
            let before = *seen.lock().unwrap();
            *seen.lock().unwrap() = before.max(now);
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    });
    let run = Run::new(&cluster, |request| request.command = case::load(false));
    load::load(run.session(), images("new")).await.unwrap();
    assert_eq!((*most.lock().unwrap(), contents(&cluster).len()), ((31, 5), 0));
}

async fn states(cluster: &Cluster) -> Vec<(String, State)> {
    let replicas = crate::inspect(&cluster.api("site"), &seed()).await.unwrap().replicas;
    let mut states: Vec<_> = replicas.into_iter().map(|replica| (replica.node.unwrap(), replica.state)).collect();
    states.sort_by(|one, other| one.0.cmp(&other.0));
    states
}

#[tokio::test(start_paused = true)]
async fn repair_replaces_a_dead_replica_only_where_another_node_fits() {
    for (nodes, expected) in [
        (2, [("node1", State::Unknown), ("node2", State::Full)]),
        (3, [("node2", State::Full), ("node3", State::Full)]),
    ] {
        let cluster = Cluster::of(nodes);
        Run::new(&cluster, STREAM).up(images("old")).await.unwrap();
        cluster.state().nodes.dead.insert("node1".into());
        cluster.state().nodes.unschedulable.insert("node1".into());
        Run::new(&cluster, PLAIN).repair().await.unwrap();
        assert_eq!(states(&cluster).await, expected.map(|(node, state)| (node.to_owned(), state)));
    }
}

#[tokio::test(start_paused = true)]
async fn repair_never_deletes_the_last_copies() {
    let cluster = Cluster::of(3);
    Run::new(&cluster, STREAM).up(images("old")).await.unwrap();
    let before = contents(&cluster);
    cluster.state().nodes.dead.extend(["node1".into(), "node2".into()]);
    let run = Run::new(&cluster, PLAIN);
    assert!(run.repair().await.is_err() && run.said().contains("node1 and node2 may still have one"), "{}", run.said());
    cluster.state().nodes.dead.clear();
    assert_eq!((contents(&cluster), cluster.served()), (before, Some(images("old").index())));
}

#[tokio::test(start_paused = true)]
async fn another_number_of_replicas_keeps_the_pod_and_sends_nothing_again() {
    let cluster = seeded(LONE_STREAM).await;
    let first = cluster.state().store.get("pods", "site", "seed-0").unwrap()["metadata"]["uid"].clone();
    cluster.set_rule(|_, _| Verdict::Pass);
    assert_eq!(Run::new(&cluster, PLAIN).up(images("old")).await.unwrap().full, 2);
    // The index and its line, and then `stage`, the settings and `serve` for each pod.
    assert_eq!(count(&cluster, |call| call.verb == "frame"), 8);
    assert!(cluster.state().store.all("pods").iter().any(|pod| pod["metadata"]["uid"] == first));

    Run::new(&cluster, LONE_STREAM).up(images("old")).await.unwrap();
    assert_eq!(
        cluster.state().nodes.volumes.keys().filter(|key| key.starts_with("node")).collect::<Vec<_>>(),
        ["node1"]
    );
}

#[test]
fn missing_names_are_added_up_and_only_valid_ones_are_shown() {
    let held = streamed(1, |_| {}).content.images;
    let hostile = "9 a.io/\u{1b}[2J:1\n9 a.io/b:1;reboot\n9 $(reboot)\n-1 a.io/c:1\n";
    let lists = [format!("1 a.io/b:1\n2 a.io/c:1\n7 {}\n", held[0].name), format!("{} a.io/c:1\n{hostile}", u64::MAX)];
    assert_eq!(
        json!(missing::total(lists.iter().map(String::as_str), &held)),
        json!([{"name": "a.io/c:1", "requests": u64::MAX}, {"name": "a.io/b:1", "requests": 1}])
    );
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_does_not_answer_after_the_commit_leaves_the_seed_proved() {
    for silent in [&["seed-1"][..], &["seed-0", "seed-1"]] {
        let cluster = seeded(STREAM).await;
        let (mut has_committed, mut broken_streams) = (false, 0);
        cluster.set_rule(move |call, _| {
            has_committed |= call.verb == "apply" && call.name == "seed-record";
            if has_committed && call.verb == "frame" && broken_streams < 2 {
                broken_streams += 1;
                return Verdict::Status(500);
            }
            let is_silent = has_committed && call.resource == "exec" && silent.contains(&call.name.as_str());
            if is_silent { Verdict::Status(403) } else { Verdict::Pass }
        });
        let run = Run::new(&cluster, STREAM);
        assert_eq!(run.up(images("new")).await.is_ok(), silent.len() == 1);
        assert!(run.said().contains("not seen to switch") && !run.said().contains("not proved"), "{}", run.said());
        assert_eq!(cluster.served(), Some(images("new").index()));
    }
}
