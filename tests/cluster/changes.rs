//! `add`, `rm` and `seed://`: next month's images, with last month's files gone.

use crate::site::{Site, app, name_of};
use libtest_mimic::Trial;
use ociseed_tests::layout::{APP, Layout, digest, noise};
use ociseed_tests::process::Run;
use ociseed_tests::snapshot::assert_shape;
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*};
use serde_json::{Value, json};

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => a_stream_gets_only_what_is_new, a_seed_in_etcd_keeps_its_settings_and_may_outgrow_it]
}

fn a_stream_gets_only_what_is_new() {
    let site = Site::new("monthly", "restricted");
    let (mut old, first) = Layout::of_app(APP, "old", 8 << 20);
    let referrer = old.artifact("application/vnd.example.signature", b"signed", &first);
    old.name(&first, "a.io/kept:1");
    let partial = old.index(&[&first, &Layout::default().data_image("s390x", 1, 1)]);
    old.name(&partial, "a.io/kept:partial");
    old.list(&referrer, Value::Null);
    site.up(&old, "--via stream --label a=b --alias short:1=a.io/kept:1").ok();
    let run = |layout: &Layout, script: &str| site.cluster.aim(layout.shell(script));
    let export =
        "$OCISEED pack seed://monthly/seed --to backup; $OCISEED pack layout --alias short:1=a.io/kept:1 --to direct";
    // A backup also has the history, and a copy of chosen images has not.
    let copy = "$OCISEED pack seed://monthly/seed --only '*' --to copy; diff -r -x settings.json copy direct";
    run(&old, &format!("{export}; {copy}; diff <($OCISEED inspect backup) <($OCISEED inspect direct)")).ok();
    assert_eq!(site.ociseed("status -o json").ok().json()["missing"], json!([]));
    drop(old);

    // The tag moves to an image with the same large layer.
    let (new, api) = (Layout::of_app(APP, "new", 8 << 20).0, site.cluster.proxy(""));
    let pods = || Vec::from_iter(site.cluster.seed_pods(site.namespace).iter().map(|pod| name_of(pod).to_owned()));
    let (before, add) = (pods(), |flags: &str| site.ociseed(&format!("add {} {flags}", new.path().display())));
    let planned = add("--dry-run -o json").ok().says(&["would change", "IfNotPresent"]).json();
    assert_eq!((&planned["changes"]["moved"], &planned["changes"]["settings"]), (&json!([APP]), &json!([])));
    assert!(planned["changes"]["bytes"].as_u64().unwrap() < 10_000);
    let mut interrupted = add("").start();
    interrupted.after("Proving");
    interrupted.signal(libc::SIGINT);
    interrupted.wait().exits(130).says(&["The old seed goes on serving"]);
    assert_eq!(site.run_app(), "old");
    site.cluster.while_pulling("node1", site.port, "/v2/example.com/team/app/manifests/1", || {
        api.route(add("")).ok().never_says("Downloading");
    });
    assert!(api.proxy.uploaded() < 200_000, "{}", api.proxy.uploaded());
    assert_eq!((site.run_app(), pods()), ("new".into(), before));

    // A delta with a new label. The pods restart, and still have the layer that it leaves out.
    let (third, _) = Layout::of_app("a.io/third:1", "third", 8 << 20);
    run(
        &third,
        "$OCISEED pack layout --since seed://monthly/seed --to delta; $OCISEED up delta -n monthly --name other",
    )
    .fails(&["a.io/third:1 lacks", "there is no seed"]);
    let added = run(&third, "$OCISEED add delta -n monthly --label c=d -o json").ok().json();
    assert_shape("add.txt", &added);
    assert_eq!(added["changes"]["settings"], json!([{"name": "--label c", "from": null, "to": "d"}]));
    assert_eq!(site.cluster.run_on("node2", &format!("127.0.0.1:{}/a.io/third:1", site.port)), "third");

    let pinned = format!("127.0.0.1:{}/kept@{}", site.port, digest(&first));
    site.kubectl(&format!("create deployment idle --replicas 0 --image {pinned}")).ok();
    site.ociseed("rm a.io/kept").fails(&["Deployment monthly/idle", "--force"]);
    site.ociseed("rm a.io/kept:2").fails(&["has no image a.io/kept:2", "a.io/kept:1"]);
    let removed = site.ociseed("rm a.io/kept --force -o json").ok().json();
    assert_eq!(removed["changes"]["removed"], json!(["a.io/kept:1", "a.io/kept:partial", "short:1"]));
    site.kubectl("delete deployment idle").ok();
    let held = || site.cluster.blobs_on("node1", site.namespace).unwrap();
    assert!(held().contains(&digest(&referrer)[7..]), "the superseded image keeps its signature");
    site.ociseed(&format!("rm example.com/team/app@{} --no-probe", digest(&first))).ok();
    let held = held();
    assert_eq!(
        [&first, &referrer, &added["images"][2]].map(|blob| held.contains(&digest(blob)[7..])),
        [false, false, true]
    );

    run(&third, "$OCISEED up delta -n monthly --yes").ok().says(&[
        "names and settings went away",
        APP,
        "--label a",
        "add SOURCE",
    ]);

    let layouts = ["a.io/one:1", "a.io/two:1", "a.io/three:1"].map(|name| Layout::of_data(name, 1000).0);
    for run in layouts.each_ref().map(|own| site.ociseed("add --no-probe").arg(own.path()).start()) {
        run.wait().exits(0);
    }
    assert_eq!(
        site.ociseed("status -o json").ok().json()["images"].as_array().unwrap().len(),
        4,
        "all that ran at once have landed"
    );
    site.ociseed("rm third:1 --no-probe").ok();
    site.down("");
}

fn a_seed_in_etcd_keeps_its_settings_and_may_outgrow_it() {
    let site = Site::new("outgrown", "restricted");
    let (small, _) = Layout::of_data("a.io/small:1", 1000);
    let add = |layout: &Layout, flags: &str| site.ociseed(&format!("add {} {flags}", layout.path().display()));
    add(&small, "").fails(&["there is no seed"]);
    site.up(&Layout::of_app(APP, "hello", 3 << 20).0, "--annotation a=b --limits cpu=2").ok();
    let api = site.cluster.proxy("");
    let added = api.route(add(&small, "-o json")).ok().json();
    let expected = json!({"added": ["a.io/small:1"], "moved": [], "removed": [], "settings": [], "bytes": null});
    assert_eq!((&added["changes"], &added["via"]), (&expected, &json!("configmap")));
    assert_eq!(api.proxy.count(|request| request.creates("configmaps")), 2, "the last chunk and seed.json");

    let mut large = Layout::default();
    let image = large.image(HOST_ARCH, &[large.layer(&[("data", &noise(1, 64 << 20))])]);
    large.name(&image, "a.io/large:1");
    let grown = add(&large, "-o json").ok().says(&["becomes a stream", "--via: configmap -> stream"]).json();
    assert_eq!((grown["images"].as_array().unwrap().len(), site.run_app()), (3, "hello".into()));
    assert_eq!(grown["storage"], "node");
    assert_eq!(site.seed_pod()["metadata"]["annotations"]["a"], "b");
    assert_eq!(site.ociseed("rm a.io/large:1 -o json").ok().json()["via"], "stream");

    let served =
        site.ociseed("up --via secret --yes -o json").arg(app("secret").path()).ok().says(&["IfNotPresent"]).json();
    let pinned = format!("example.com/team/app@{}", digest(&served["images"][0]));
    site.kubectl(&format!("create deployment pinned --replicas 0 --image {pinned}")).ok();
    add(&app("moved"), "").arg(small.path()).ok().says(&["stay as superseded"]);
    let superseded = site.ociseed("status -o json").ok().json()["superseded"].take();
    assert_eq!(
        (&superseded[0]["name"], &superseded[0]["usedBy"]),
        (&json!(pinned), &json!(["Deployment outgrown/pinned"]))
    );
    site.kubectl("delete deployment pinned").ok();
    let confined = "rm small:1 --as system:serviceaccount:outgrown:default";
    site.kubectl("create role all --verb * --resource *.*").ok();
    site.kubectl("create rolebinding all --role all --serviceaccount outgrown:default").ok();
    site.ociseed(confined).fails(&["you may not list", "ociseed-workloads", "--force"]);
    site.kubectl("delete role,rolebinding all").ok();
    assert_eq!(site.ociseed("rm example.com/team/app -o json").ok().json()["via"], "secret");
    site.ociseed("rm small:1").fails(&["no image", "down"]);
    site.down("");
}
