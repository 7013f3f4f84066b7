//! A bad source gets an error that names it, the entry and the cause, and leaves nothing behind.

use libtest_mimic::Trial;
use ociseed_tests::layout::{APP, Layout, digest, tar_of};
use ociseed_tests::process::Run;
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*};
use std::fs;

pub fn all() -> Vec<Trial> {
    let mut trials = tests![[] => what_is_no_image, truncated_archives, absent_and_corrupt_blobs, entries_that_leave_the_archive, a_missing_cluster];
    trials.extend(tests![[Tools("zstd")] => sources_past_the_limits]);
    trials
}

/// Runs `prepare`, which makes `bad`, and packs that.
#[track_caller]
fn refused(layout: &Layout, prepare: &str, words: &[&str]) {
    layout.shell(&format!("rm -rf bad; mkdir -p out; {prepare}")).ok();
    let outcome = layout.shell("TMPDIR=out $OCISEED pack -q bad --to out/payload").fails(words);
    assert!(outcome.stderr.starts_with("error: ") && outcome.stderr.contains("bad"), "{}", outcome.stderr);
    assert_eq!(layout.shell("ls -A out").ok().stdout, "");
}

fn what_is_no_image() {
    let (layout, _) = Layout::of_data(APP, 100);
    for (prepare, words) in [
        ("true", "No such file"),
        ("touch bad", "it is empty"),
        ("mkdir bad", "not an image"),
        ("seq 1000 >bad", "not a tar archive"),
        ("seq 1000 | gzip >bad", "not a tar archive"),
        ("tar cf bad layout/oci-layout", "not an image"),
        (
            "mkdir -p root/{etc,bin}; touch root/etc/passwd; ln -sf /bin/busybox root/bin/sh; touch root/bin/busybox; tar -C root -cf bad .",
            "docker export",
        ),
        (r"printf 'PK\3\4' >bad", "zip"),
        ("mkdir bad; echo null >bad/manifest.json", "lists no images"),
        ("cp -r layout bad; echo '{' >bad/index.json", "index.json is malformed"),
        ("cp -r layout bad; sed -i s/team/Team/ bad/index.json", "not a valid repository name"),
    ] {
        refused(&layout, prepare, &[words]);
    }
}

fn truncated_archives() {
    let (layout, image) = Layout::of_data(APP, 100_000);
    let layer = layout.first_layer(&image);
    layout.shell("tar -C layout -b 1 -cf whole index.json oci-layout blobs; gzip -k whole").ok();
    refused(&layout, "head -c 50000 whole >bad", &["truncated", &digest(&layer)[7..]]);
    for prepare in [
        "head -c 1024 whole",
        "head -c 1100 whole",
        "head -c 2048 whole",
        "head -c 50000 whole.gz",
        "head -c -4 whole.gz",
        "head -c 15 whole.gz",
    ] {
        refused(&layout, &format!("{prepare} >bad"), &["truncated"]);
    }
}

fn absent_and_corrupt_blobs() {
    let (layout, image) = Layout::of_data(APP, 100_000);
    for descriptor in [layout.first_layer(&image), layout.json_of(&image)["config"].clone(), image] {
        let file = format!("bad/blobs/sha256/{}", &digest(&descriptor)[7..]);
        refused(&layout, &format!("cp -r layout bad; rm {file}"), &[digest(&descriptor), "missing"]);
        refused(&layout, &format!("cp -r layout bad; truncate -s 9 {file}"), &[digest(&descriptor), "has 9 bytes"]);
        let corrupt = format!("cp -r layout bad; printf XX | dd of={file} bs=1 seek=50 conv=notrunc");
        refused(&layout, &corrupt, &[digest(&descriptor), "does not match"]);
        layout.shell("$OCISEED inspect bad").fails(&["does not match"]);
        layout.shell("$OCISEED serve bad --listen 127.0.0.1:0").fails(&["does not match"]);
    }
    refused(
        &layout,
        "$OCISEED pack layout --to bad; printf XX | dd of=bad/chunk-000000 bs=1 seek=50 conv=notrunc",
        &["chunk-000000 is corrupt"],
    );
}

fn entries_that_leave_the_archive() {
    let (layout, _) = Layout::of_data(APP, 100);
    refused(&layout, "touch file; tar -C layout -P -cf bad . ../file", &["'../file' leaves"]);
    refused(&layout, "tar -C layout -P -cf bad . $PWD/file", &["/file' leaves"]);
    refused(
        &layout,
        "cp -r layout linked; ln -s ../../file linked/blobs/link; tar -C linked -cf bad .",
        &["blobs/link", "leaves"],
    );
    let pointing_out = r#"mkdir bad; echo '[{"Config": "../file", "Layers": []}]' >bad/manifest.json"#;
    refused(&layout, pointing_out, &["'../file' leaves"]);
    refused(
        &layout,
        r#"mkdir loop; cd loop; ln -s a b; ln -s b a; echo '[{"Config": "a"}]' >manifest.json; tar cf ../bad ."#,
        &["links"],
    );
}

fn sources_past_the_limits() {
    let mut layout = Layout::default();
    let mut nested = layout.data_image(HOST_ARCH, 0, 10);
    // Each level lists the one below twice, so a walk that does not remember takes for ever.
    (0..40).for_each(|_| nested = layout.index(&[&nested, &nested]));
    layout.name(&nested, APP);
    refused(&layout, "cp -r layout bad", &["nested deeper than the limit"]);
    refused(
        &layout,
        "cp -r layout bad; for i in $(seq 8); do tar cf wrapped bad; rm -r bad; mv wrapped bad; done",
        &["nested deeper than the limit"],
    );

    let mut huge = Layout::default();
    huge.name(&huge.blob(ociseed_tests::layout::OCI_MANIFEST, &vec![b' '; 5 << 20]), APP);
    refused(&huge, "cp -r layout bad", &["over the limit"]);

    let mut header = tar::Header::new_gnu();
    header.set_path("zeros").unwrap();
    header.set_size(1 << 40);
    header.set_cksum();
    fs::write(layout.folder().join("header"), header.as_bytes()).unwrap();
    refused(&layout, "(cat header; head -c 10M /dev/zero) | zstd >bad", &["zeros", "expands past the limit"]);
    fs::write(layout.folder().join("many"), tar_of(&[("a", b"")])[..512].repeat(200_010)).unwrap();
    refused(&layout, "mv many bad", &["limit of 200000 entries"]);
}

fn a_missing_cluster() {
    let (layout, _) = Layout::of_data(APP, 100);
    layout.shell("$OCISEED up layout").fails(&["no kubeconfig at /nonexistent", "--kubeconfig"]);
    layout.shell("$OCISEED up layout/oci-layout").fails(&["is not an image"]);
    layout.shell("echo '[' >broken; $OCISEED status --kubeconfig broken").fails(&["cannot read the kubeconfig broken"]);
    let server = format!("https://127.0.0.1:{}", ociseed_tests::process::free_port());
    fs::write(layout.folder().join("config"), ociseed_tests::cluster::kubeconfig(&server, serde_json::json!({})))
        .unwrap();
    layout.shell("$OCISEED up layout --kubeconfig config").fails(&["cannot reach the cluster", &server]);
    layout.shell("$OCISEED down --kubeconfig config --context other").fails(&["no context 'other'", "it has test"]);
    for wrong in [
        "up",
        "up layout --name Big",
        "up layout --label a",
        "render layout",
        "inspect - -",
        "pack layout",
        "up layout --port 80",
    ] {
        layout.shell(&format!("$OCISEED {wrong}")).outcome().exits(2);
    }
}
