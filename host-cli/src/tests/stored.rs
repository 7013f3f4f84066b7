//! What a release has stored with a seed: the first release's, this one's, and a later one's.

use super::case::{seed, spec, two_nodes};
use crate::cluster::model::options::{MirrorOptions, Via};
use crate::cluster::model::record::{self, Progress};
use crate::cluster::model::{Exposure, Ledger, Record, Unreadable};
use crate::cluster::objects::short_lived::{Target, writer};
use crate::cluster::objects::{Settings, objects};
use serde_json::{Value, from_value, json};

const PLACEMENT: &str = r#"{"arch":"arm64","carrier":"a.io/pause:1","pullSecrets":["s"],"preferred":"n","address":"192.0.2.1",
    "allowed":{"names":["n"],"labels":[{"key":"k","operator":"In","values":["v"]}]},"avoided":[],"tolerated":[{"key":"k","effect":"NoSchedule"}]}"#;
const CRIO_LEDGER: &str = r#"{"port":5051,"hosts":["a.io"],"pullSecrets":[],"onHostNetwork":false,
    "nodes":{"n":{"runtime":"cri-o","folder":"/etc/containers/registries.conf.d","makesFolder":false,"arch":"arm64","carrier":"pause"}},
    "policy":{"labels":{"a":"b"},"annotations":{},"priorityClass":null,"requests":{},"limits":{},"podSecurity":null}}"#;

fn parse(text: &str) -> Result<Record, Unreadable> {
    Record::parse(&seed(), &from_value(json!({"metadata": {"annotations": {record::ANNOTATION: text}}})).unwrap(), &[])
}

#[test]
fn the_first_releases_record_reads_as_a_spec() {
    let index = json!(ociseed_registry::digest::Digest::of(b""));
    for (via, index, expected) in [
        ("configmap", &index, (Via::ConfigMap, false, Progress::Finished)),
        ("secret", &index, (Via::Secret, true, Progress::Finished)),
        ("stream", &Value::Null, (Via::Stream, true, Progress::Unfinished)),
    ] {
        let text = format!(
            r#"{{"via":"{via}","route":"pinned","port":30050,"placement":{PLACEMENT},"index":{index},"names":["a.io/b:1"],"hasSmallChunks":true,"holdsBack":false}}"#
        );
        let Record { spec, progress, .. } = parse(&text).unwrap();
        assert_eq!((spec.via, spec.is_via_chosen, progress), expected);
        assert_eq!((spec.version, spec.exposure, spec.has_small_chunks), (1, Exposure::Pinned, true));
        assert_eq!(json!(spec.placement), PLACEMENT.parse::<Value>().unwrap());
    }
}

#[test]
fn a_spec_is_read_as_it_was_stored_and_gives_the_same_objects() {
    let mut inputs = two_nodes();
    inputs.options.mirror = Some(MirrorOptions::default());
    inputs.options.policy.annotations = [("note".into(), "\"ä\"\n".into())].into();
    let (stored, deployment) = (spec(&inputs), objects(&spec(&inputs)).deployment);
    let read = Record::parse(&seed(), &deployment, &[]).unwrap().spec;
    assert_eq!((&read, objects(&read).deployment), (&stored, deployment));
}

#[test]
fn a_later_releases_record_is_told_from_a_damaged_one() {
    let text = record::encode(&spec(&two_nodes()));
    for (from, to, is_newer) in [
        (r#""version":2"#, r#""version":3"#, true),
        (r#""via":"configmap""#, r#""via":"volume""#, true),
        (r#""arch":"amd64""#, r#""arch":"riscv64""#, true),
        (r#""port":"#, r#""volumeClaim":"a","port":"#, true),
        (r#""port":"#, r#""port""#, false),
    ] {
        let why = parse(&text.replace(from, to)).unwrap_err();
        assert_eq!(matches!(why, Unreadable::Newer(_)), is_newer, "{to}: {why:?}");
    }
}

#[test]
fn the_first_releases_ledger_gives_a_writer_for_only_crios_drop_ins() {
    let (ledger, spec): (Ledger, _) = (serde_json::from_str(CRIO_LEDGER).unwrap(), spec(&two_nodes()));
    assert_eq!(json!(ledger), CRIO_LEDGER.parse::<Value>().unwrap());
    let container = |writes| {
        json!(writer(Settings::of(&spec), &ledger, &ledger.nodes["n"], Target::among(&[], "n"), writes))["spec"]["containers"][0].take()
    };
    let folder = "/etc/containers/registries.conf.d";
    assert_eq!(container(true)["args"], json!(["mirror", "cri-o", folder, "site/seed", "127.0.0.1:5051", "a.io"]));
    assert_eq!(container(false)["args"], json!(["mirror", "cri-o", folder, "site/seed"]));
    let mounts = container(true)["volumeMounts"].take();
    let writable = mounts.as_array().unwrap().iter().filter(|mount| mount["readOnly"] != true);
    assert_eq!(Vec::from_iter(writable.map(|mount| &mount["mountPath"])), [folder]);
}
