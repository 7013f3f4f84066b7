//! Sources as users name and carry them: skopeo's forms, deep folders, and archives that are split into parts.

use crate::sources::{entry, listed};
use libtest_mimic::Trial;
use ociseed_tests::layout::{APP, Layout, noise};
use ociseed_tests::process::Run;
use ociseed_tests::server::Server;
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::json;

pub fn all() -> Vec<Trial> {
    tests![[Tools("zstd skopeo")] =>
        the_forms_of_skopeo_and_helm_are_taken, archives_are_found_far_down, split_archives_are_read_in_place,
        zarfs_checksum_counts_in_either_spelling, a_missing_or_damaged_part_is_named]
}

fn the_forms_of_skopeo_and_helm_are_taken() {
    let mut layout = Layout::default();
    let [one, two] = [1, 2].map(|seed| layout.data_image("amd64", seed, 100));
    layout.list(&one, json!({"org.opencontainers.image.ref.name": "one"}));
    layout.name(&two, APP);
    let skopeo = "skopeo --insecure-policy copy oci:layout:one";
    layout
        .shell(&format!("{skopeo} docker-archive:d.tar:a.io/b:1; {skopeo} dir:plain; tar -C layout -cf o.tar ."))
        .ok();
    let first = entry("docker.io/library/layout:one", &one);
    assert_eq!(listed(&layout, "oci:layout"), [first.clone(), entry(APP, &two)]);
    assert_eq!(listed(&layout, "oci:layout:one"), [first]);
    assert_eq!(listed(&layout, &format!("oci-archive:o.tar:{APP}")), [entry(APP, &two)]);
    assert_eq!(listed(&layout, "b=dir:plain"), [entry("docker.io/library/b:latest", &one)]);
    for source in ["docker-archive:d.tar", "docker-archive:d.tar:a.io/b:1", "docker-archive:d.tar:@0"] {
        assert_eq!(listed(&layout, source), listed(&layout, "d.tar"));
    }
    let origin = Server::cli([layout.path()]);
    let name = format!("{}/team/app:1", origin.address);
    assert_eq!(listed(&layout, &format!("oci://{name} --plain-http")), [entry(&name, &two)]);

    let inspect = |source: &str| layout.shell(&format!("$OCISEED inspect {source}"));
    inspect("oci:layout:three").fails(&["no image called three", "it has one"]);
    inspect("nginx:1.27").fails(&["write docker://nginx:1.27"]);
    inspect("docker-daemon:nginx:1.27").fails(&["docker save nginx:1.27"]);
    inspect("absent.tar").fails(&["No such file"]).never_says("docker://");
}

fn archives_are_found_far_down() {
    let (layout, image) = Layout::of_data(APP, 100);
    let deep = "usb/a/b/c/d/e/f/g/h/i";
    layout.shell(&format!("mkdir -p {deep} usb/z/z/z/z/z/z/z/z; tar -C layout -cf {deep}/app.tar .; ln -s ../.. usb/a/b/up; ln -s . usb/a/same")).ok();
    assert_eq!(listed(&layout, "usb"), [entry(APP, &image)]);
}

/// Twenty layers that do not compress, as `whole.tar` and `whole.tar.zst`.
fn large() -> (Layout, Vec<String>) {
    let mut layout = Layout::default();
    let image =
        layout.image("amd64", &Vec::from_iter((0..20).map(|seed| layout.layer(&[("data", &noise(seed, 130_000))]))));
    layout.name(&image, APP);
    layout.shell("tar -C layout -cf whole.tar .; zstd -qk whole.tar").ok();
    (layout, vec![entry(APP, &image)])
}

/// Each makes the folder `usb` of `whole.tar$0`, with three parts of data, and is followed by their names.
const SPLITS: [(&str, [&str; 3]); 3] = [
    (
        r#"split -b 1000000 --numeric-suffixes=1 -a 3 whole.tar$0 usb/p.tar$0.part
        printf '{"Sha256Sum":"%.64s","Bytes":%d,"Count":3}' "$(sha256sum whole.tar$0)" $(stat -c %s whole.tar$0) >usb/p.tar$0.part000"#,
        ["p.tar$0.part001", "p.tar$0.part002", "p.tar$0.part003"],
    ),
    (
        "split -b 1000000 --numeric-suffixes=1 -a 3 whole.tar$0 usb/h.tar$0.",
        ["h.tar$0.001", "h.tar$0.002", "h.tar$0.003"],
    ),
    (
        "split -b 1000000 -d -a 1 --additional-suffix .tar$0 whole.tar$0 usb/haul_",
        ["haul_0.tar$0", "haul_1.tar$0", "haul_2.tar$0"],
    ),
];

fn split_archives_are_read_in_place() {
    let (layout, expected) = large();
    for ((split, _), ending) in SPLITS.iter().flat_map(|split| [(split, ""), (split, ".zst")]) {
        layout.shell(&format!("rm -rf usb; mkdir usb; {split}")).arg(ending).ok();
        for source in ["$(ls usb/* | head -1)", "usb", "usb/*"] {
            assert_eq!(listed(&layout, source), expected);
        }
        if ending.is_empty() {
            layout.shell("TMPDIR=/nonexistent $OCISEED inspect usb").ok().never_says("skipping");
        }
    }
    // This part000 holds data, and the next part begins with a tar header, as Zarf's part001 would.
    let at_a_header = "rm usb/*; head -c 512 whole.tar >usb/p.tar.part000
        tail -c +513 whole.tar | split -b 1000000 --numeric-suffixes=1 -a 3 - usb/p.tar.part";
    layout.shell(at_a_header).ok();
    assert_eq!(listed(&layout, "usb"), expected);
    let (other, image) = Layout::of_data("a.io/other:1", 10);
    layout.shell("rm usb/*; cp whole.tar usb/app_0.tar; tar -C $0 -cf usb/app_1.tar .").arg(other.path()).ok();
    assert_eq!(listed(&layout, "usb"), [entry("a.io/other:1", &image), expected[0].clone()]);
    assert_eq!(listed(&layout, "usb/app_0.tar"), expected);
}

fn zarfs_checksum_counts_in_either_spelling() {
    let (layout, expected) = large();
    for respell in ["", "s/Sha256Sum/sha256Sum/; s/Bytes/bytes/; s/Count/count/"] {
        let split = format!("rm -rf usb; mkdir usb; {}\nsed -i '{respell}' usb/*.part000", SPLITS[0].0);
        layout.shell(&split).arg("").ok();
        assert_eq!(listed(&layout, "usb"), expected);
        let other_sum = format!("sed -i -E 's/[0-9a-f]{{64}}/{}/' usb/*.part000; $OCISEED inspect usb", "0".repeat(64));
        layout.shell(&other_sum).fails(&["checksum that part000 gives"]);
    }
}

fn a_missing_or_damaged_part_is_named() {
    let (layout, expected) = large();
    for size in [0, 30] {
        let split = format!("rm -rf usb; mkdir usb; {}\ntruncate -s {size} usb/*.part000", SPLITS[0].0);
        layout
            .shell(&format!("{split}; $OCISEED inspect usb"))
            .arg(".zst")
            .fails(&["part000 is damaged", "move it away"]);
        layout.shell("rm usb/*.part000").ok();
        assert_eq!(listed(&layout, "usb"), expected);
    }
    for (split, [first, middle, last]) in SPLITS {
        for (damage, part, words) in [
            ("rm", first, "missing"),
            ("rm", middle, "missing"),
            ("rm", last, "missing"),
            ("truncate -s -100", middle, "damaged"),
            ("truncate -s -100000", last, "damaged"),
            ("printf 0123456789 | dd bs=1 seek=500000 conv=notrunc of=/dev/fd/3 3<>", middle, "is damaged"),
        ] {
            let script =
                format!("rm -rf usb; mkdir usb; {split}\n{damage} usb/{part}; $OCISEED inspect $(ls usb/* | head -1)");
            layout.shell(&script).arg(".zst").fails(&[&part.replace("$0", ".zst"), words]);
        }
    }
}
