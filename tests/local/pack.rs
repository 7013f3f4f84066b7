//! The payload's format, and how `pack` treats its folder.

use libtest_mimic::Trial;
use ociseed_registry::digest::Digest;
use ociseed_tests::layout::{APP, Layout, OCI_LAYER, digest};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*};
use serde_json::{Value, json};
use std::fs;

pub fn all() -> Vec<Trial> {
    let mut trials =
        tests![[] => replaces_only_a_payload, an_interrupt_leaves_nothing, a_carried_payload_must_have_the_checksum];
    trials.extend(tests![[Tools("skopeo")] => the_chunks_are_a_standard_layout]);
    trials.extend(tests![[Tools("taskset")] => the_same_images_give_the_same_bytes]);
    trials.extend(tests![[Root, Tools("unshare")] => a_full_disk_leaves_the_old_payload]);
    trials
}

fn the_chunks_are_a_standard_layout() {
    let (layout, image) = Layout::of_data(APP, 2_500_000);
    let printed = layout.shell("$OCISEED pack layout --to payload").ok().stdout;
    let read = |name: &str| fs::read(layout.folder().join(name)).unwrap();
    layout.shell(&format!("mkdir x; cat payload/chunk-* | tee joined | tar -C x -xz; skopeo --insecure-policy copy oci:x:{APP} dir:copy")).ok();
    assert_eq!(Digest::of(&read("copy/manifest.json")).as_str(), digest(&image));

    let chunk = |number| read(&format!("payload/chunk-{number:06}"));
    let chunks: Vec<_> =
        (0..4).map(chunk).map(|bytes| json!({"size": bytes.len(), "sha256": Digest::of(&bytes).hex()})).collect();
    let joined = read("joined");
    let expected = json!({"format": 1, "sha256": printed.trim(), "size": joined.len(), "index": Digest::of(&read("x/index.json")), "chunks": chunks});
    assert_eq!(serde_json::from_slice::<Value>(&read("payload/seed.json")).unwrap(), expected);
    assert_eq!((printed.trim(), chunk(0).len()), (Digest::of(&joined).hex(), 1 << 20));
}

fn the_same_images_give_the_same_bytes() {
    let (other, _) = Layout::of_data("a.io/other:1", 1_500_000);
    let mut layout = Layout::default();
    let text: Vec<u8> = (0..400_000u64).flat_map(|number| format!("{}\n", number * number).into_bytes()).collect();
    layout.name(&layout.image("amd64", &[(layout.blob(OCI_LAYER, &text), Digest::of(&text))]), APP);
    let script = r#"$OCISEED pack layout "$0" --to a; tar -C layout -czf moved .; TZ=Asia/Tokyo taskset -c 0 $OCISEED pack "$0" moved --to b
                    $OCISEED pack a --to c; diff -r a b; diff -r a c"#;
    layout.shell(script).arg(other.path()).ok();
    // The compressor picks its code by the processor. Its output must not depend on that.
    assert_eq!(
        layout.shell("$OCISEED pack layout --to d").ok().stdout.trim(),
        "dcbe1c5c78dc5f9b0652ad1ebf5809a63b95e1d7ed548a3bba6bdf3c98d35fc0"
    );
}

fn replaces_only_a_payload() {
    let [(large, _), (small, _)] = [3 << 20, 10].map(|size| Layout::of_data(APP, size));
    large
        .shell(r#"mkdir p; $OCISEED pack layout --to p; $OCISEED pack p --to p; $OCISEED pack "$0" --to p/"#)
        .arg(small.path())
        .ok();
    assert_eq!(large.shell("ls -A . p | xargs").ok().stdout, ".: layout p p: chunk-000000 seed.json\n");
    for (prepare, target) in [
        ("echo mine >p/notes", "p"),
        ("echo mine >file", "file"),
        ("mkdir own; echo {} >own/seed.json", "own"),
        ("true", "layout"),
    ] {
        let before = large.shell(&format!("{prepare}; find . -type f | sort | xargs cksum")).ok().stdout;
        large.shell(&format!("$OCISEED pack layout --to {target}")).fails(&["is not a payload"]);
        assert_eq!(large.shell("find . -type f | sort | xargs cksum").ok().stdout, before);
    }
}

fn an_interrupt_leaves_nothing() {
    // A sparse layer, long enough to be interrupted. Its digest is never reached.
    let mut layout = Layout::default();
    let mut layer = layout.blob(OCI_LAYER, b"");
    layer["size"] = (64u64 << 30).into();
    fs::File::create(layout.file_of(&layer)).unwrap().set_len(64 << 30).unwrap();
    layout.name(&layout.image(HOST_ARCH, &[(layer, Digest::of(b""))]), APP);

    for (source, signal) in [("layout", libc::SIGINT), ("layout", libc::SIGTERM), ("-", libc::SIGINT)] {
        let mut packing = layout.shell(&format!("TMPDIR=. exec $OCISEED pack {source} --to deep/payload")).start();
        packing.after(if source == "-" { "Reading" } else { "Packing" });
        packing.signal(signal);
        eventually("pack to stop", || packing.has_ended().then_some(()));
        packing.wait().exits(130);
        assert_eq!(layout.shell("ls -A").ok().stdout, "layout\n");
    }
}

fn a_carried_payload_must_have_the_checksum() {
    let (layout, _) = Layout::of_data(APP, 1000);
    let checksum = layout.shell("$OCISEED pack layout --to payload").ok().stdout;
    for source in ["payload", "layout"] {
        layout.shell(&format!("$OCISEED inspect {source} --expect-sha256 {checksum}")).ok();
        layout
            .shell(&format!("$OCISEED pack {source} --to never --expect-sha256 {}", "0".repeat(64)))
            .fails(&[checksum.trim()]);
    }
    assert!(!layout.folder().join("never").exists());
}

fn a_full_disk_leaves_the_old_payload() {
    let [(large, _), (small, _)] = [3 << 20, 10].map(|size| Layout::of_data(APP, size));
    let inside = r#"mount -t tmpfs -o size=1m none usb; $OCISEED pack "$0" --to usb/p >old
                    $OCISEED pack layout --to usb/p; tar -C layout -c . | TMPDIR=usb $OCISEED inspect -
                    $OCISEED inspect -q usb/p --expect-sha256 $(cat old) >&2 && ls -A usb"#;
    let outcome = large.shell(r#"mkdir usb; unshare -m sh -c "$1" "$0""#).arg(small.path()).arg(inside).ok();
    assert_eq!(outcome.says(&["usb/p: cannot write chunk-000000: No space left", "set TMPDIR"]).stdout, "p\n");
}
