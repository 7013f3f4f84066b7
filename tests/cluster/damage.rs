//! Bad disks, full disks, and what a failed run leaves on them.

use crate::site::{Site, app};
use libtest_mimic::Trial;
use ociseed_tests::cluster::FOLDERS;
use ociseed_tests::layout::{APP, Layout, digest};
use ociseed_tests::pool;
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::proxy::Verdict;
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*};
use serde_json::{Value, json};

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => damage_is_mended_or_named, rm_works_on_a_full_disk, a_failed_add_leaves_nothing_and_a_delta_keeps_going,
        a_report_has_no_password_and_no_image]
}

const NODES: [&str; 2] = ["node1", "node2"];

fn damage_is_mended_or_named() {
    let (site, mut layout) = (Site::new("damaged", "privileged"), Layout::default());
    let [first, second] = ["first", "second"].map(|word| layout.app(word, 1000));
    layout.name(&first, APP);
    layout.name(&second, "a.io/second:1");
    site.up(&layout, "--via stream").ok();
    let own_layer = |image: &Value| layout.json_of(image)["layers"][2].clone();
    let harm = |node: &str, blob: &Value, script: &str| {
        let file = format!("{FOLDERS}/damaged_seed/blobs/sha256/{}", &digest(blob)[7..]);
        site.cluster.on(node, script).arg(file).ok();
    };
    let overwrite = "printf oops | dd of=$0 conv=notrunc status=none";
    let await_health =
        || eventually("the seed to be healthy", || site.ociseed("status").outcome().is_ok().then_some(()));

    // No CLI runs, and the pull at once gets the right bytes.
    harm("node1", &own_layer(&first), overwrite);
    assert_eq!(site.run_app(), "first");
    await_health();

    // Nothing shows this, and a restart does not hash the files.
    site.kubectl("scale statefulset seed --replicas 0").ok();
    eventually("the replicas to go", || {
        site.items("pods -l app.kubernetes.io/component=registry").is_empty().then_some(())
    });
    for (node, image) in NODES.into_iter().zip([&first, &second]) {
        harm(node, &own_layer(image), &format!("touch -r $0 /run/then; {overwrite}; touch -r /run/then $0"));
    }
    site.kubectl("scale statefulset seed --replicas 2").ok();
    await_health();
    site.ociseed("repair --probe none").ok();
    let check =
        format!("cd {FOLDERS}/damaged_seed/blobs/sha256; for name in *; do echo \"$name  $name\"; done | sha256sum -c");
    NODES.iter().for_each(|node| drop(site.cluster.on(node, &check).ok()));

    let paths = NODES.map(|_| format!("{FOLDERS}/damaged_seed/blobs/sha256/{}", &digest(&second)[7..]));
    let stop_and_harm = || {
        site.kubectl("scale statefulset seed --replicas 0").ok();
        eventually("the replicas to go", || {
            site.items("pods -l app.kubernetes.io/component=registry").is_empty().then_some(())
        });
        NODES.iter().zip(&paths).for_each(|(node, path)| drop(site.cluster.on(node, overwrite).arg(path).ok()));
        site.ociseed("repair --probe none -o json").fails(&["damaged", "a.io/second:1", "add SOURCE…"]).json()
    };
    let status = stop_and_harm();
    assert_eq!(
        (&status["damaged"], &status["replicas"]["pods"][0]["state"]),
        (&json!(["a.io/second:1"]), &json!("damaged"))
    );
    let backup =
        |flags: &str| site.cluster.aim(layout.shell(&format!("$OCISEED pack seed://damaged/seed --to backup {flags}")));
    backup("").fails(&["a.io/second:1 is damaged", "--keep-going"]);
    backup("--exclude a.io/second:1").ok();
    site.ociseed("add").arg(Layout::of_data("a.io/other:1", 10).0.path()).fails(&[
        "damaged",
        "a.io/second:1",
        "rm NAME",
    ]);
    site.ociseed("add --no-probe --only a.io/second:1").arg(layout.path()).ok();
    site.ociseed("status").ok();
    assert_eq!(site.cluster.run_on("node2", &format!("127.0.0.1:{}/a.io/second:1", site.port)), "second");

    stop_and_harm();
    site.ociseed("rm a.io/second --no-probe").ok();
    site.ociseed("status").ok();
    site.down("");
}

fn rm_works_on_a_full_disk() {
    let (cluster, mut layout) = (pool::take(), Layout::default());
    for number in 1..4 {
        layout.name(&layout.data_image(HOST_ARCH, number, 2 << 20), &format!("a.io/data:{number}"));
    }
    NODES
        .iter()
        .for_each(|node| drop(cluster.on(node, "mkdir /run/small; mount -t tmpfs -o size=12m none /run/small").ok()));
    cluster.ociseed("up --storage-path /run/small --no-probe").arg(layout.path()).ok();
    let fill = || NODES.iter().for_each(|node| drop(cluster.on(node, "! cat /dev/zero >>/run/small/filler").ok()));
    for number in [1, 2] {
        fill();
        cluster.ociseed(&format!("rm a.io/data:{number} --no-probe")).ok();
    }
    let add = |size| cluster.ociseed("add --no-probe").arg(Layout::of_data("a.io/new:1", size).0.path()).outcome();
    add(8 << 20).exits(1).says(&["too little disk"]).never_says("--data");
    add(1 << 20).exits(0);
    cluster.kubectl("delete pods -n ociseed -l app.kubernetes.io/component=registry").ok();
    let status = eventually("the seed to be back", || {
        Some(cluster.ociseed("status -o json").outcome()).filter(|own| own.is_ok())
    });
    assert_eq!(status.json()["images"].as_array().unwrap().len(), 2);
}

fn a_failed_add_leaves_nothing_and_a_delta_keeps_going() {
    let (site, (large, _)) = (Site::new("leftovers", "restricted"), Layout::of_data("a.io/large:1", 9 << 20));
    site.up(&app("hello"), "--via stream --no-probe").ok();
    let (held, api) = (|| NODES.map(|node| site.cluster.blobs_on(node, "leftovers")), site.cluster.proxy(""));
    let (before, add) =
        (held(), |flags: &str| site.ociseed(&format!("add {} --no-probe {flags}", large.path().display())));
    api.proxy.set(|request| {
        if request.applies("configmaps") && request.path.contains("seed-record") {
            Verdict::Status(403)
        } else {
            Verdict::Pass
        }
    });
    api.route(add("")).fails(&["The old seed goes on serving"]);
    assert_eq!(held(), before);
    api.route(add("--keep-on-failure")).fails(&["is kept"]);
    site.ociseed("status").fails(&["blobs of a run", "ociseed repair"]);
    site.ociseed("repair --probe none").ok();
    assert_eq!(held(), before);
    let (planned, sent) = (add("--dry-run").ok().stderr, add("").ok().stderr);
    assert!(planned.contains("9.00 MiB would be sent") && sent.contains("Streaming (9.00 MiB)"), "{planned}{sent}");

    let mut next = Layout::default();
    for (seed, name) in [(1, "a.io/whole:1"), (2, "a.io/baseless:1")] {
        next.name(&next.data_image(HOST_ARCH, 100 + seed, 1000), name);
    }
    let script = "$OCISEED inspect layout --only a.io/baseless:1 --inventory other.txt; $OCISEED pack layout --since other.txt --to delta
        $OCISEED add delta -n leftovers --no-probe --keep-going";
    site.cluster.aim(next.shell(script)).fails(&["added   a.io/whole:1", "going on without a.io/baseless:1"]);
    site.down("");
}

fn a_report_has_no_password_and_no_image() {
    let (site, (layout, _)) = (Site::new("reported", "restricted"), Layout::of_data(APP, 3 << 20));
    site.up(&layout, "--via secret").ok();
    // A client-side apply copies the Secret's data into an annotation.
    let script = r#"kubectl -n reported get secret seed-pull -o json | kubectl apply -f - >&2
        kubectl -n reported delete service seed >&2
        ! $OCISEED status -n reported --report report.tgz >&2; tar xzf report.tgz; cd ociseed-report
        password=$(kubectl -n reported get secret seed-pull -o jsonpath={.data.password})
        ! grep -r -F -e "$password" -e "$(base64 -d <<<"$password")" . || exit 1
        [ "$(cat ./*.* logs/* | wc -c)" -lt 500000 ]
        grep -q 'its Service is gone' status.json; grep -q 'serving on' logs/*; grep -q v1.34 kubernetes.json
        grep -q Started events.json; grep -q seed-chunk objects.json; cat unread.txt; ls"#;
    let files =
        "events.json kubernetes.json logs nodes.json objects.json ociseed.txt record.json status.json unread.txt ";
    assert_eq!(site.cluster.aim(layout.shell(script)).ok().stdout.replace('\n', " "), files);
    site.down("");
}
