//! Where a stream's images are put, as tables.

use super::case::{Case, case, image, load, node, resolve, running, spec, two_nodes};
use crate::model::{Access, Command, Health, Medium, Node, Purpose, StorageChoice, Via};
use crate::placement::Tried;
use crate::plan::objects;
use crate::storage::{self, WantedClaims};
use serde_json::json;

type Change = fn(&mut Case);

fn nodes(case: &mut Case) -> &mut Vec<Node> {
    case.observed.nodes.as_mut().unwrap()
}

#[test]
fn auto_chooses_what_lasts_or_stops() {
    let class: Change = |case| case.observed.classes.default = Some("usual".into());
    let cloud: Change = |case| nodes(case)[0].gets_replaced = true;
    let no_volumes: Change =
        |case| case.observed.rights.gaps.push((Purpose::Volumes, "create persistentvolumes".into()));
    let stream: Change = |case| case.request.flags.via = Some(Via::Stream);
    let table: [(&[Change], Option<Medium>); 9] = [
        (&[], Some(Medium::Node)),
        (&[class], Some(Medium::Node)),
        (&[cloud], Some(Medium::Node)),
        (&[class, cloud], Some(Medium::Class)),
        (&[class, no_volumes], Some(Medium::Class)),
        (&[no_volumes], Some(Medium::Api)),
        (&[no_volumes, stream], None),
        (&[|case| case.request.command = load(false)], Some(Medium::Temporary)),
        (&[|case| case.request.command = load(true)], Some(Medium::Node)),
    ];
    for (row, (changes, expected)) in table.into_iter().enumerate() {
        let mut case = two_nodes();
        case.content.is_small = false;
        for change in changes {
            change(&mut case);
        }
        assert_eq!(resolve(&case, &Tried::default()).ok().map(|spec| spec.storage.medium()), expected, "row {row}");
    }
}

#[test]
fn a_replica_keeps_its_pod_and_waits_for_its_node_until_a_repair() {
    let down: Change = |case| nodes(case)[0].health = Health::Down("silent".into());
    let gone: Change = |case| drop(nodes(case).remove(0));
    let other_carrier: Change = |case| nodes(case)[1].images = vec![image("a.io/pause:4", Access::Open)];
    let table: [(&[Change], Command, &str); 6] = [
        (&[], Command::Repair, "seed-0 a, seed-1 b"),
        (&[down], super::case::ADD, "seed-0 a, seed-1 b"),
        (&[down], Command::Repair, "seed-0 c, seed-1 b"),
        (&[gone], super::case::ADD, "seed-0 c, seed-1 b"),
        (&[gone, other_carrier], Command::Repair, "seed-1 b, seed-*-0 c"),
        (&[|case| case.request.flags.nodes.names = vec!["b".into()]], Command::Up, "seed-1 b"),
    ];
    for (changes, command, expected) in table {
        let mut case = case(["a", "b", "c"].map(|name| node(name, |_| {})));
        case.request.flags.via = Some(Via::Stream);
        (case.observed.running, case.request.command) = (running(&spec(&case)), command);
        for change in changes {
            change(&mut case);
        }
        let slot = |slot: &storage::Slot| {
            format!("seed{}-{} {}", if slot.set == "seed" { "" } else { "-*" }, slot.ordinal, slot.node().unwrap())
        };
        assert_eq!(storage::slots(&spec(&case)).iter().map(slot).collect::<Vec<_>>().join(", "), expected);
    }
}

#[test]
fn claims_hold_two_payloads_and_grow_where_they_can() {
    for (gibibytes, cannot_grow, expected) in [(1, false, (3, 0)), (2, false, (5, 0)), (2, true, (5, 1))] {
        let mut case = two_nodes();
        (case.request.flags.storage, case.content.blob_sizes) =
            (Some(StorageChoice::Class("usual".into())), vec![1 << 30]);
        (case.observed.running, case.content.blob_sizes) = (running(&spec(&case)), vec![gibibytes << 30]);
        let wanted = WantedClaims {
            class: "usual".into(),
            size: case.request.flags.storage_size,
            content_size: case.content.size(),
        };
        let claims =
            storage::class_claims(wanted, &case.request, &case.observed, &Tried { cannot_grow, ..Default::default() });
        assert_eq!((claims.size >> 30, claims.serial), expected);
    }
}

#[test]
fn the_eviction_threshold_is_told_from_the_node_object() {
    for (disk_size, disk_held_back, expected) in
        [(0, 0, 1500), (10_000, 1000, 1500), (10_000, 3000, 3000), (50_000, 5000, 0)]
    {
        assert_eq!(
            storage::floor(Some(&Node { disk_size, disk_held_back, ..Default::default() }), Medium::Node, 10_000),
            expected
        );
    }
}

#[test]
fn only_a_pod_with_images_to_lose_holds_up_a_node() {
    let class = StorageChoice::Class("usual".into());
    for (count, storage, expected) in [
        (2, None, (json!("true"), json!(null), false)),
        (1, Some(StorageChoice::Node(None)), (json!(null), json!("true"), false)),
        (2, Some(StorageChoice::Node(None)), (json!(null), json!("true"), true)),
        (2, Some(class), (json!(null), json!(null), false)),
    ] {
        let mut case = case(["a", "b"][..count].iter().map(|name| node(name, |_| {})).collect::<Vec<_>>());
        (case.request.flags.storage, case.request.flags.replicas) = (storage, Some(1));
        let objects = objects(&spec(&case));
        let mut notes = json!(objects.template())["metadata"]["annotations"].take();
        let (evictable, held) = (
            notes["cluster-autoscaler.kubernetes.io/safe-to-evict"].take(),
            notes["karpenter.sh/do-not-disrupt"].take(),
        );
        assert_eq!((evictable, held, objects.budget.is_some()), expected);
    }
}
