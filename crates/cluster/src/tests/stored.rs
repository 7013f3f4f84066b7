//! What a release has stored with a seed: the first release's, this one's, and a later one's.

use super::case::{seed, spec, two_nodes};
use crate::mirror::{Job, writer};
use crate::model::{Ledger, MirrorOptions, Record, Route, Running, StorageChoice, Unreadable, Via, record};
use crate::plan::objects;
use crate::pods::{ObjectSettings, Target};
use crate::recovery::with_a_record;
use serde_json::{Value, from_value, json};

const PLACEMENT: &str = r#"{"arch":"arm64","carrier":"a.io/pause:1","pullSecrets":["s"],"preferred":"n","address":"192.0.2.1",
    "allowed":{"names":["n"],"labels":[{"key":"k","operator":"In","values":["v"]}]},"avoided":[],"tolerated":[{"key":"k","effect":"NoSchedule"}]}"#;
const CRIO_LEDGER: &str = r#"{"port":5051,"hosts":["a.io"],"pullSecrets":[],"onHostNetwork":false,
    "nodes":{"n":{"runtime":"cri-o","folder":"/etc/containers/registries.conf.d","makesFolder":false,"arch":"arm64","carrier":"pause"}},
    "policy":{"labels":{"a":"b"},"annotations":{},"priorityClass":null,"requests":{},"limits":{},"podSecurity":null}}"#;

fn on_deployment(text: &str) -> Record {
    let deployment = from_value(json!({"metadata": {"annotations": {record::ANNOTATION: text}}})).unwrap();
    record::earlier::on_deployment(&seed(), &deployment, &[], None).unwrap().unwrap()
}

#[test]
fn the_first_releases_record_reads_as_a_spec() {
    let index = json!(ociseed_registry::digest::Digest::of(b""));
    for (via, index, expected) in [
        ("configmap", &index, (Via::ConfigMap, false, true)),
        ("secret", &index, (Via::Secret, true, true)),
        ("stream", &Value::Null, (Via::Stream, true, false)),
    ] {
        let text = format!(
            r#"{{"via":"{via}","route":"pinned","port":30050,"placement":{PLACEMENT},"index":{index},"names":["a.io/b:1"],"hasSmallChunks":true,"holdsBack":false}}"#
        );
        let record = on_deployment(&text);
        let stored: Value = record.encode().parse().unwrap();
        let Record { spec, is_finished, .. } = record;
        assert_eq!((spec.via(), spec.settings.via.is_some(), is_finished), expected);
        // Only chunks have a size.
        assert_eq!(
            (&stored["version"], spec.route(), spec.storage.has_small_chunks()),
            (&json!(1), Route::Pinned, !spec.is_stream())
        );
        assert_eq!(stored["spec"]["placement"], PLACEMENT.parse::<Value>().unwrap());
    }
}

#[test]
fn a_spec_is_read_as_it_was_stored_and_gives_the_same_objects() {
    let mut case = two_nodes();
    case.request.flags.mirror = Some(MirrorOptions::default());
    case.request.flags.policy.annotations = [("note".into(), "\"ä\"\n".into())].into();
    case.content.is_small = false;
    let stored = spec(&case);
    let read = Record::parse(&seed(), &objects(&stored).record.typed().unwrap()).unwrap().spec;
    assert_eq!((&read, objects(&read).template()), (&stored, objects(&stored).template()));
}

#[test]
fn a_later_releases_record_is_told_from_a_damaged_one() {
    let text = Record::finished(&spec(&two_nodes()), "1").encode();
    for (from, to, is_newer) in [
        (r#""version":4"#, r#""version":5"#, true),
        (r#""via":"configmap""#, r#""via":"volume""#, true),
        (r#""arch":"amd64""#, r#""arch":"riscv64""#, true),
        (r#""port":"#, r#""volumeClaim":"a","port":"#, true),
        (r#""port":"#, r#""port""#, false),
    ] {
        let why = Record::decode(&seed(), &text.replace(from, to)).unwrap_err();
        assert_eq!(matches!(why, Unreadable::Newer(_)), is_newer, "{to}: {why:?}");
    }
}

#[test]
fn the_first_releases_ledger_gives_a_writer_for_only_crios_drop_ins() {
    let (ledger, spec): (Ledger, _) = (serde_json::from_str(CRIO_LEDGER).unwrap(), spec(&two_nodes()));
    assert_eq!(json!(ledger), CRIO_LEDGER.parse::<Value>().unwrap());
    let container = |job| {
        json!(writer(ObjectSettings::of(&spec), &ledger, &ledger.nodes["n"], Target::among(&[], "n"), job))["spec"]["containers"][0].take()
    };
    let folder = "/etc/containers/registries.conf.d";
    assert_eq!(
        container(Job::Write)["args"],
        json!(["mirror", "cri-o", folder, "site/seed", "127.0.0.1:5051", "a.io"])
    );
    assert_eq!(container(Job::Restore)["args"], json!(["mirror", "cri-o", folder, "site/seed"]));
    let mounts = container(Job::Write)["volumeMounts"].take();
    let writable = mounts.as_array().unwrap().iter().filter(|mount| mount["readOnly"] != true);
    assert_eq!(writable.map(|mount| &mount["mountPath"]).collect::<Vec<_>>(), [folder]);
}

#[test]
fn the_stateful_set_and_the_claims_of_a_class_tell_a_lost_record() {
    let mut case = two_nodes();
    case.request.flags.storage = Some(StorageChoice::Class("fast".into()));
    let stored = spec(&case);
    let made = objects(&stored);
    let mut running = Running::default();
    running
        .inventory
        .objects
        .extend(made.workloads.iter().chain(&made.claims).map(|object| (object.key(), object.clone())));

    let record = with_a_record(&seed(), running).record.unwrap();
    assert_eq!((record.revision, record.spec.id, record.spec.replicas), (made.revision, stored.id, 2));
    assert_eq!(record.spec.storage, stored.storage);
}
