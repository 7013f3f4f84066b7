//! A seed whose record, or one of whose copies, is lost or out of date.

use crate::site::{Site, app, names_in};
use libtest_mimic::Trial;
use ociseed_tests::cluster::{FOLDERS, Testbed};
use ociseed_tests::layout::{APP, Layout, digest};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::{Value, json};

pub fn all() -> Vec<Trial> {
    tests![[Testbed, Tools("openssl")] => repair_makes_a_lost_record_again, a_seed_in_configmaps_outlives_its_record,
        repair_takes_up_what_came_after_a_backup_of_etcd, a_replica_that_missed_an_add_serves_the_older_images,
        a_copy_goes_only_once_the_other_is_verified, a_tight_quota_costs_no_copy]
}

const NEWER: &str = "a.io/newer:1";
const RECORDS: &str = "configmap/seed-record serviceaccount/seed";

fn add_the_newer(site: &Site) {
    site.ociseed("add --no-probe").arg(Layout::of_app(NEWER, "newer", 1000).0.path()).ok();
}

fn stop_the_replicas(site: &Site) {
    site.kubectl("scale statefulset seed --replicas 0").ok();
    eventually("the replicas to go", || {
        site.items("pods -l app.kubernetes.io/component=registry").is_empty().then_some(())
    });
}

fn repair_makes_a_lost_record_again() {
    let (site, layout) = (Site::new("unrecorded", "privileged"), app("hello"));
    site.up(&layout, "--via stream --no-probe --label team=a").ok();
    add_the_newer(&site);
    layout.shell("openssl genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256 | openssl pkey -pubout >key.pub").ok();
    site.ociseed("add --no-probe").arg("--verify-key").arg(layout.folder().join("key.pub")).ok();
    site.kubectl(&format!("delete {RECORDS}")).ok();

    site.ociseed("status").fails(&["its record is gone", "ociseed repair -n unrecorded"]);
    site.ociseed("down").fails(&["record is gone", "--yes"]);
    site.up(&layout, "--label team=a --no-probe").fails(&[&format!("the image {NEWER}"), "must be signed", "--yes"]);
    site.ociseed("add").arg(layout.path()).fails(&["ociseed repair -n unrecorded"]);
    site.cluster.ociseed("pack seed://unrecorded/seed --to").arg(layout.folder().join("backup")).ok();

    let repaired = site.ociseed("repair -o json").ok().json();
    assert_eq!(names_in(&repaired), [NEWER, APP]);
    assert_eq!(repaired["registry"], format!("127.0.0.1:{}", site.port));
    assert_eq!(site.seed_pod()["metadata"]["labels"]["team"], "a");
    site.ociseed("add").arg(app("unsigned").path()).fails(&["--verify-key refuses"]);
    assert_eq!(site.run_app(), "hello");
    site.down("");
}

fn a_seed_in_configmaps_outlives_its_record() {
    let site = Site::new("unrecorded-chunks", "restricted");
    site.up(&app("hello"), "--no-probe").ok();
    site.kubectl(&format!("delete {RECORDS}")).ok();
    site.kubectl("delete pods --all").ok();
    site.ociseed("down").fails(&["record is gone", "--yes"]);

    let repaired = site.ociseed("repair -o json").ok().json();
    assert_eq!((names_in(&repaired), &repaired["risks"][0]["kind"]), (vec![APP], &json!("keys")));
    assert_eq!(site.run_app(), "hello");
    site.ociseed("add").arg(app("other").path()).fails(&["by which keys", "add --no-keys"]);
    site.ociseed("add --no-keys --no-probe").ok();
    add_the_newer(&site);
    site.down("");
}

fn repair_takes_up_what_came_after_a_backup_of_etcd() {
    let (site, layout) = (Site::new("restored", "restricted"), app("hello"));
    site.up(&layout, "--via stream --no-probe").ok();
    let mut backup = site.kubectl(&format!("get {RECORDS} -o json --show-managed-fields")).ok().json();
    for object in backup["items"].as_array_mut().unwrap() {
        object["metadata"]["resourceVersion"] = Value::Null;
    }
    add_the_newer(&site);
    site.kubectl("replace -f -").ok_with_input(&backup.to_string());

    site.ociseed("status").fails(&["etcd was restored", "ociseed repair -n restored"]);
    site.up(&layout, "--no-probe").fails(&[&format!("the image {NEWER}"), "--yes"]);
    let mut pack = site.cluster.ociseed("pack seed://restored/seed -o json --to");
    assert_eq!(names_in(&pack.arg(layout.folder().join("backup")).ok().json()), [NEWER, APP]);

    assert_eq!(names_in(&site.ociseed("repair -o json").ok().json()), [NEWER, APP]);
    assert_eq!(site.cluster.run_on("node2", &format!("127.0.0.1:{}/{NEWER}", site.port)), "newer");
    site.ociseed(&format!("rm {NEWER} --no-probe")).ok();
    site.down("");
}

fn a_replica_that_missed_an_add_serves_the_older_images() {
    let (site, mut layout) = (Site::new("missed", "privileged"), app("hello"));
    layout.name(&layout.app("removed", 1000), "a.io/removed:1");
    layout.name(&layout.app("old build", 1000), "a.io/moved:1");
    site.up(&layout, "--via stream --no-probe").ok();
    let folder = format!("{FOLDERS}/missed_seed");
    site.cluster.on("node1", &format!("cp -a {folder} {folder}.then")).ok();
    site.ociseed("rm a.io/removed:1 --no-probe").ok();
    site.ociseed("add --no-probe").arg(Layout::of_app("a.io/moved:1", "new build", 1000).0.path()).ok();

    stop_the_replicas(&site);
    site.cluster.on("node1", &format!("rm -r {folder}/*; mv {folder}.then/* {folder}; rmdir {folder}.then")).ok();
    site.cluster.on("node2", &format!("rm -r {folder}/*")).ok();
    site.kubectl("scale statefulset seed --replicas 2").ok();
    let answer_to = |path: &str| {
        let url = format!("http://127.0.0.1:{}/v2/{path}", site.port);
        site.cluster
            .on("node2", &format!("curl -s -m 5 --noproxy '*' -o /dev/null -w %{{http_code}} {url}"))
            .outcome()
            .stdout
    };
    let (repository, tag) = APP.rsplit_once(':').unwrap();
    eventually("the older images to be served", || {
        (answer_to(&format!("{repository}/manifests/{tag}")) == "200").then_some(())
    });
    assert_eq!(site.run_moved_app(), "hello");
    assert_ne!(answer_to("a.io/moved/manifests/1"), "200");
    assert_eq!(answer_to("a.io/removed/manifests/1"), "404");

    let status = site.ociseed("repair --probe none -o json").fails(&["damaged", "a.io/moved:1"]).json();
    assert_eq!(status["damaged"], json!(["a.io/moved:1"]));
    let mut pack = site.cluster.ociseed("pack seed://missed/seed --exclude a.io/moved -o json --to");
    assert_eq!(names_in(&pack.arg(layout.folder().join("backup")).ok().json()), [APP]);
    site.down("");
}

fn a_tight_quota_costs_no_copy() {
    let cluster = Testbed::cluster("tight", "--nodes 3");
    cluster.ociseed("up --via stream").arg(app("hello").path()).ok();
    let holders = || {
        ["node1", "node2", "node3"].map(|node| cluster.blobs_on(node, "ociseed").is_some_and(|blobs| !blobs.is_empty()))
    };
    let before = holders();
    // Two replicas and three relays leave room for a third replica or for the proof, and not for both.
    cluster.kubectl("create quota pods -n ociseed --hard pods=6").ok();
    eventually("the quota to count", || {
        (cluster.items("resourcequotas -n ociseed")[0]["status"]["used"]["pods"] == "5").then_some(())
    });

    cluster.ociseed("add --replicas 3").ok().says(&["2 replicas and not 3", "quota"]);
    let status = cluster.ociseed("status -o json").ok().json();
    assert_eq!(
        (holders(), &status["replicas"]["full"], &status["risks"][0]["kind"]),
        (before, &json!(2), &json!("replicas"))
    );
}

fn a_copy_goes_only_once_the_other_is_verified() {
    let (site, (layout, image)) = (Site::new("verified", "privileged"), Layout::of_app(APP, "hello", 1000));
    site.up(&layout, "--via stream --no-probe").ok();

    // Nothing shows this damage, which is on the node that stays.
    let layer = layout.json_of(&image)["layers"][2].clone();
    let file = format!("{FOLDERS}/verified_seed/blobs/sha256/{}", &digest(&layer)[7..]);
    stop_the_replicas(&site);
    let harm = "touch -r $0 /run/before; printf oops | dd of=$0 conv=notrunc status=none; touch -r /run/before $0";
    site.cluster.on("node1", harm).arg(&file).ok();
    site.kubectl("scale statefulset seed --replicas 2").ok();
    eventually("the seed to be healthy", || site.ociseed("status").outcome().is_ok().then_some(()));

    site.ociseed("add --replicas 1 --node node1 --no-probe").ok();
    assert!(site.cluster.on("node1", "sha256sum $0").arg(&file).ok().stdout.starts_with(&digest(&layer)[7..]));
    assert_eq!(site.cluster.blobs_on("node2", "verified").unwrap().len(), 0);
    site.down("");
}
