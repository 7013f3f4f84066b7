//! What a release has stored with a seed: the first release's, this one's, and a later one's.

use super::case::{seed, spec, two_nodes};
use crate::mirror::writer;
use crate::model::{
    Exposure, Ledger, MirrorOptions, Record, Running, StorageChoice, Unreadable, Via, earlier_records, record,
};
use crate::pods::{ObjectSettings, Target};
use crate::recovery::reconstruct;
use crate::seed::objects;
use serde_json::{Value, from_value, json};

const PLACEMENT: &str = r#"{"arch":"arm64","carrier":"a.io/pause:1","pullSecrets":["s"],"preferred":"n","address":"192.0.2.1",
    "allowed":{"names":["n"],"labels":[{"key":"k","operator":"In","values":["v"]}]},"avoided":[],"tolerated":[{"key":"k","effect":"NoSchedule"}]}"#;
const CRIO_LEDGER: &str = r#"{"port":5051,"hosts":["a.io"],"pullSecrets":[],"onHostNetwork":false,
    "nodes":{"n":{"runtime":"cri-o","folder":"/etc/containers/registries.conf.d","makesFolder":false,"arch":"arm64","carrier":"pause"}},
    "policy":{"labels":{"a":"b"},"annotations":{},"priorityClass":null,"requests":{},"limits":{},"podSecurity":null}}"#;

fn on_deployment(text: &str) -> Record {
    let deployment = from_value(json!({"metadata": {"annotations": {record::ANNOTATION: text}}})).unwrap();
    earlier_records::on_deployment(&seed(), &deployment, &[], None).unwrap().unwrap()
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
        let Record { spec, is_finished, version, .. } = on_deployment(&text);
        assert_eq!((spec.via, spec.settings.via.is_some(), is_finished), expected);
        assert_eq!((version, spec.exposure, spec.has_small_chunks), (1, Exposure::Pinned, true));
        assert_eq!(json!(spec.placement), PLACEMENT.parse::<Value>().unwrap());
    }
}

#[test]
fn a_spec_is_read_as_it_was_stored_and_gives_the_same_objects() {
    let mut inputs = two_nodes();
    inputs.options.settings.mirror = Some(MirrorOptions::default());
    inputs.options.settings.policy.annotations = [("note".into(), "\"ä\"\n".into())].into();
    inputs.content.is_small = false;
    let stored = spec(&inputs);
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
    let container = |writes| {
        json!(writer(ObjectSettings::of(&spec), &ledger, &ledger.nodes["n"], Target::among(&[], "n"), writes))["spec"]["containers"][0].take()
    };
    let folder = "/etc/containers/registries.conf.d";
    assert_eq!(container(true)["args"], json!(["mirror", "cri-o", folder, "site/seed", "127.0.0.1:5051", "a.io"]));
    assert_eq!(container(false)["args"], json!(["mirror", "cri-o", folder, "site/seed"]));
    let mounts = container(true)["volumeMounts"].take();
    let writable = mounts.as_array().unwrap().iter().filter(|mount| mount["readOnly"] != true);
    assert_eq!(Vec::from_iter(writable.map(|mount| &mount["mountPath"])), [folder]);
}

#[test]
fn the_stateful_set_and_the_claims_of_a_class_tell_a_lost_record() {
    let mut inputs = two_nodes();
    inputs.options.settings.storage = Some(StorageChoice::Class("fast".into()));
    let stored = spec(&inputs);
    let made = objects(&stored);
    let mut running = Running::default();
    running
        .inventory
        .objects
        .extend(made.workloads.iter().chain(&made.claims).map(|object| (object.key(), object.clone())));

    reconstruct(&seed(), &mut running);
    let record = running.record.unwrap();
    assert_eq!((record.revision, record.spec.id, record.spec.replicas), (made.revision, stored.id, 2));
    assert_eq!(record.spec.storage, stored.storage);
}
