//! Decisions about distributions, kubelets and webhooks that the testbed cannot show.

use super::case::{PAUSE, case, image, load, node, seed, spec};
use crate::mirror::{self, manual};
use crate::model::{Access, Command, Disk, Disks, Distribution, Fault, MirrorConfig, MirrorOptions};
use crate::placement::hazards;
use crate::plan::objects;
use crate::pods::diagnose;
use serde_json::{Value, from_value, json};

#[test]
fn each_distributions_settings_parse_and_lead_to_the_mirror() {
    use Distribution::*;
    let (url, below) = ("http://127.0.0.1:5051", "127.0.0.1:5051/a.io");
    for (distribution, runtime, is_toml, pointer, expected) in [
        (K3s, "containerd", false, "/0/mirrors/a.io/endpoint/0", url),
        (Rke2, "containerd", false, "/0/mirrors/127.0.0.1:30050/endpoint/0", "http://127.0.0.1:30050"),
        (Talos, "containerd", false, "/0/machine/registries/mirrors/a.io/endpoints/0", url),
        (Gke, "containerd", false, "/0/registryHosts/0/hosts/0/host", url),
        (OpenShift, "cri-o", false, "/0/spec/imageDigestMirrors/0/mirrors/0", below),
        (OpenShift, "cri-o", false, "/1/spec/imageTagMirrors/0/mirrors/0", below),
        (Bottlerocket, "containerd", true, "/settings/container-registry/mirrors/0/endpoint/0", url),
        (Other, "cri-o", true, "/registry/0/mirror/0/location", below),
        (K0s, "containerd", true, "/host/http:~1~1127.0.0.1:5051/capabilities/0", "pull"),
    ] {
        let mut case = case([node("a", |node| (node.distribution, node.runtime) = (distribution, runtime.into()))]);
        case.request.flags.mirror = Some(MirrorOptions { config: Some(MirrorConfig::Manual), ..Default::default() });
        let spec = spec(&case);
        let ledger = mirror::planned_ledger(&spec, &case.request.command, &case.observed).unwrap();
        let text = manual::instructions(&spec, Some(&ledger), case.observed.known_nodes())[0].to_string();
        let parsed = match is_toml {
            true => json!(text.parse::<toml::Table>().unwrap()),
            false => json!(serde_saphyr::from_multiple::<Value>(&text).unwrap()),
        };
        assert_eq!((parsed.pointer(pointer), ledger.nodes.len()), (Some(&json!(expected)), 0), "{text}");
    }
}

#[test]
fn the_settings_name_what_applying_them_does() {
    use Distribution::*;
    for (distribution, runtime, hosts, words) in [
        (Rke2, "containerd", 1, "rke2-server or rke2-agent"),
        (Gke, "containerd", 24, "re-creates the pool's nodes\n"),
        (Gke, "containerd", 26, "first take out 2 of these"),
        (OpenShift, "cri-o", 1, "drains every node"),
    ] {
        let mut case = case([node("a", |node| (node.distribution, node.runtime) = (distribution, runtime.into()))]);
        case.request.flags.mirror = Some(MirrorOptions { config: Some(MirrorConfig::Manual), ..Default::default() });
        let spec = spec(&case);
        let mut ledger = mirror::planned_ledger(&spec, &case.request.command, &case.observed).unwrap();
        ledger.hosts = (0..hosts).map(|number| format!("{number}.test")).collect();
        let text = manual::instructions(&spec, Some(&ledger), case.observed.known_nodes())[0].to_string();
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn a_carrier_that_a_pull_would_spoil_comes_last() {
    for (keeps_pull_records, expected) in [(false, PAUSE), (true, "a.io/other:1")] {
        let mut case = case([node("a", |node| {
            node.images.push(image("a.io/other:1", Access::Open));
            node.kubelet.keeps_pull_records = keeps_pull_records;
        })]);
        case.content.images[0].name = PAUSE.into();
        assert_eq!(spec(&case).placement.carrier, expected);
    }
}

#[test]
fn a_load_counts_its_images_beside_the_seed() {
    for (available, is_load, expected) in [
        (5000, false, None),
        (2500, false, Some("garbage")),
        (1500, false, Some("eviction")),
        (5000, true, Some("garbage")),
    ] {
        let disk = Disk { available, collects_below: 2000, evicts_below: 1000 };
        let mut case = case([node("a", |node| node.kubelet.disks = Some(Disks { pods: disk.clone(), images: disk }))]);
        (case.content.images[0].size, case.content.images[0].platforms) = (1000, vec!["linux/amd64".into()]);
        case.request.command = if is_load { load(false) } else { Command::Up };
        let warnings = hazards::warnings(&spec(&case), &case.request.command, &case.content, &case.observed);
        let warnings: String = warnings.iter().map(ToString::to_string).collect();
        assert_eq!(["garbage", "eviction"].into_iter().find(|word| warnings.contains(word)), expected, "{warnings}");
    }
}

#[test]
fn an_added_container_whose_pull_hangs_is_blamed_in_time() {
    let mut pod = json!(objects(&spec(&case([node("a", |_| {})]))).template());
    pod["spec"]["initContainers"] = json!([{"name": "mesh", "image": "a.io/mesh:1"}]);
    pod["status"] =
        json!({"initContainerStatuses": [{"name": "mesh", "state": {"waiting": {"reason": "PodInitializing"}}}]});
    let (pod, about) = (from_value(pod).unwrap(), json!({"fieldPath": "spec.initContainers{mesh}"}));
    let events = ["Pulling", "Pulled"]
        .map(|reason| from_value(json!({"metadata": {}, "involvedObject": about, "reason": reason})).unwrap());
    let after = |count: usize| {
        let stuck = diagnose::pod(&seed(), &pod, &events[..count].iter().collect::<Vec<_>>())?;
        Some((stuck.failure.fault, stuck.patience.as_secs()))
    };
    assert_eq!([0, 1, 2].map(after), [None, Some((Fault::Webhook, 15)), None]);
}
