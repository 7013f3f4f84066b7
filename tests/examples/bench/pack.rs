//! `pack` beside `openssl dgst` and `tar czf`.

use crate::measure::{MIB, Target, compare, image_of, medians, peak_memory, seconds, state};
use ociseed_registry::digest::Digest;
use ociseed_tests::layout::{APP, Layout, OCI_LAYER, noise};
use ociseed_tests::process::Run;
use ociseed_tests::tools::HOST_ARCH;

const PACK: &str = "exec $OCISEED pack source.tar --to payload";

fn pack(layout: &Layout) -> f64 {
    layout.shell("rm -rf payload").ok();
    seconds(&mut layout.shell(PACK))
}

pub fn run() {
    compressed();
    raw();
    delta();
    let layout = image_of(5 << 10, 20, "");
    let mut packing = layout.shell("exec $OCISEED pack layout --to payload").start();
    state("`pack`: anonymous memory, 5 GiB", "MiB", peak_memory(&mut packing, || false), Target::AtMost(64.0));
    packing.wait().exits(0);
}

fn compressed() {
    let layout = image_of(500, 10, "");
    layout.shell("tar -C layout -cf source.tar .").ok();
    let [ours, openssl] =
        medians(7, [&|| pack(&layout), &|| seconds(&mut layout.shell("exec openssl dgst -sha256 source.tar"))]);
    compare(
        "`pack`: time, 500 MiB of compressed layers",
        "s",
        ours,
        ("openssl", openssl),
        ours / openssl,
        Target::AtMost(3.0),
    );
}

fn delta() {
    let mut layout = Layout::default();
    let sizes = [512 * MIB, 512 * MIB, 5 * MIB];
    let layers = Vec::from_iter((0..).zip(sizes).map(|(seed, size)| layout.layer(&[("data", &noise(seed, size))])));
    layout.name(&layout.image(HOST_ARCH, &layers[..2]), "a.io/app:1");
    layout.name(&layout.image(HOST_ARCH, &layers), "a.io/app:2");
    let script = "$OCISEED inspect layout --only '*:1' --inventory site.txt >&2
        $OCISEED pack layout --only '*:2' --since site.txt --to delta >&2; cat delta/* | wc -c";
    let size = layout.shell(script).ok().stdout.trim().parse::<f64>().unwrap() / MIB as f64;
    state("`pack --since`: size, a new layer of 5 MiB on 1 GiB", "MiB", size, Target::AtMost(6.0));
}

/// Real programs: those that the set-up unpacked.
fn raw() {
    let mut layout = Layout::default();
    layout.shell("tar -C $(dirname $(readlink -f $(command -v containerd))) -cf layer .").ok();
    let bytes = std::fs::read(layout.folder().join("layer")).unwrap();
    layout.name(&layout.image(HOST_ARCH, &[(layout.blob(OCI_LAYER, &bytes), Digest::of(&bytes))]), APP);
    layout.shell("tar -C layout -cf source.tar .").ok();
    let [ours, tar] =
        medians(3, [&|| pack(&layout), &|| seconds(&mut layout.shell("exec tar -C layout -czf peer.tgz ."))]);
    let what = format!("{} MiB of raw layers", bytes.len() / MIB);
    compare(&format!("`pack`: speed, {what}"), "s", ours, ("tar czf", tar), tar / ours, Target::AtLeast(3.0));
    let [ours, tar] = ["payload/chunk-*", "peer.tgz"].map(|files| {
        layout.shell(&format!("cat {files} | wc -c")).ok().stdout.trim().parse::<f64>().unwrap() / MIB as f64
    });
    compare(&format!("`pack`: size, {what}"), "MiB", ours, ("tar czf", tar), ours / tar, Target::AtMost(1.05));
}
