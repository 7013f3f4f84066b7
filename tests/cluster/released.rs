//! Seeds that the first release made, from the objects and the injector in `fixtures/seed-record-1`.

use crate::mirror::files;
use crate::site::{Site, name_of};
use base64::{Engine, engine::general_purpose::STANDARD};
use libtest_mimic::Trial;
use ociseed_registry::digest::Digest;
use ociseed_registry::stream::Command;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{Layout, scratch};
use ociseed_tests::pool;
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::{Need::*, repository, shell};
use serde_json::{Value, json};
use std::fs;
use std::io::Read;
use std::path::PathBuf;

pub fn all() -> Vec<Trial> {
    tests![[Testbed, Machine("amd64")] =>
        a_released_seed_in_configmaps_is_taken_over, a_released_seed_in_secrets_is_taken_over,
        a_released_stream_is_taken_over, a_released_mirror_is_taken_over_and_removed]
}

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/fixtures").join(name)
}

fn read_json(name: &str) -> Value {
    serde_json::from_slice(&fs::read(fixture("seed-record-1").join(name)).unwrap()).unwrap()
}

/// Creates the objects of `kind` in the namespace `released-KIND`, and gives the status of the seed once it is healthy.
fn restore(cluster: &Testbed, kind: &str) -> Value {
    let mut injector = Vec::new();
    let packed = fs::File::open(fixture("seed-record-1/injector-amd64.gz")).unwrap();
    flate2::read::GzDecoder::new(packed).read_to_end(&mut injector).unwrap();
    let mut list = read_json(&format!("{kind}.json"));
    for object in list["items"].as_array_mut().unwrap().iter_mut().filter(|own| name_of(own).contains("-injector-")) {
        object["binaryData"]["ociseed-injector"] = STANDARD.encode(&injector).into();
    }
    cluster.kubectl("create -f -").ok_with_input(&list.to_string());
    let namespace = format!("released-{kind}");
    if kind == "stream" {
        stream_payload(cluster, &namespace);
    }
    let status =
        || Some(cluster.ociseed(&format!("status -n {namespace} -o json")).outcome()).filter(|own| own.is_ok());
    eventually("the released seed to be healthy", status).json()
}

fn stream_payload(cluster: &Testbed, namespace: &str) {
    let (folder, mut stream) = (scratch(), Vec::new());
    shell(folder.path(), &format!("cat {}/chunk-* | tar -xz", fixture("payload-format-1").display())).ok();
    for file in fs::read_dir(folder.path().join("blobs/sha256")).unwrap() {
        let blob = fs::read(file.unwrap().path()).unwrap();
        stream.extend(
            Command::Blob { digest: Digest::of(&blob), offset: 0, size: blob.len() as u64 }.to_string().bytes(),
        );
        stream.extend(blob);
    }
    let index = fs::read(folder.path().join("index.json")).unwrap();
    stream.extend(
        Command::Commit { digest: Digest::of(&index), size: index.len() as u64 }.to_string().bytes().chain(index),
    );
    fs::write(folder.path().join("stream"), stream).unwrap();
    let pod = cluster.seed_pod(namespace);
    let receive =
        format!("kubectl -n {namespace} exec -i {} -- /seed/bin/ociseed-injector receive <stream", name_of(&pod));
    assert!(cluster.aim(shell(folder.path(), &receive)).ok().stdout.ends_with("done\n"));
}

fn up(cluster: &Testbed, kind: &str, flags: &str) -> std::process::Command {
    cluster.ociseed(&format!("up {} --any-platform -n released-{kind} {flags}", fixture("payload-format-1").display()))
}

fn is_taken_over(namespace: &'static str, port: u16) {
    let (site, via) = (Site::new(namespace, "restricted"), namespace.trim_start_matches("released-"));
    let found = restore(&site.cluster, via);
    assert_eq!((&found["via"], &found["registry"]), (&json!(via), &json!(format!("127.0.0.1:{port}"))));
    assert_eq!(found["images"].as_array().unwrap().len(), 3);

    up(&site.cluster, via, "--carrier a.io/absent:1").fails(&["The old seed goes on serving"]);
    assert_eq!(site.ociseed("status -o json").ok().json(), found);
    up(&site.cluster, via, "").ok().never_says("went away");
    let (now, replicas) = (site.ociseed("status -o json").ok().json(), json!(if via == "stream" { 2 } else { 1 }));
    assert_eq!(
        (&now["images"], &now["registry"], &now["replicas"]["full"]),
        (&found["images"], &found["registry"], &replicas)
    );
    site.down("");

    restore(&site.cluster, via);
    if via != "secret" {
        let repaired = site.ociseed("repair -o json").ok().json();
        assert_eq!((&repaired["images"], &repaired["replicas"]["full"]), (&found["images"], &replicas));
        site.down("");
        restore(&site.cluster, via);
    }
    let added = site.ociseed("add -o json").arg(Layout::of_data("z.io/new:1", 1000).0.path()).ok().json();
    assert_eq!(added["images"].as_array().unwrap()[..3], found["images"].as_array().unwrap()[..]);
    assert_eq!((&added["changes"]["added"], &added["via"]), (&json!(["z.io/new:1"]), &json!(via)));
    site.down("");
}

fn a_released_seed_in_configmaps_is_taken_over() {
    is_taken_over("released-configmap", 31001);
}

fn a_released_seed_in_secrets_is_taken_over() {
    is_taken_over("released-secret", 31002);
}

fn a_released_stream_is_taken_over() {
    is_taken_over("released-stream", 31003);
}

fn a_released_mirror_is_taken_over_and_removed() {
    let (cluster, namespace) = (pool::borrow(), "released-mirror");
    cluster.add_namespace(namespace, "privileged");
    let (before, files_before) = (cluster.objects(Some(namespace)), files(&cluster));
    for is_taken_over in [false, true] {
        for (host, text) in read_json("hosts-files.json").as_object().unwrap() {
            for node in ["node1", "node2"] {
                let write = format!("cd /etc/containerd/certs.d; mkdir {host}; cat >{host}/hosts.toml");
                cluster.on(node, &write).ok_with_input(text.as_str().unwrap());
            }
        }
        let (found, mirrored) = (restore(&cluster, "mirror"), files(&cluster));
        assert_eq!(found["mirror"], json!({"registry": "127.0.0.1:5051", "hosts": ["docker.io", "example.com:5000"]}));
        if is_taken_over {
            assert_eq!(up(&cluster, "mirror", "--mirror -o json").ok().json()["mirror"], found["mirror"]);
            assert_eq!(files(&cluster), mirrored);
        }
        cluster.down_to(&before, Some(namespace), "");
        assert_eq!(files(&cluster), files_before);
    }
}
