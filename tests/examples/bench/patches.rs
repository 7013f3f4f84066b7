//! Deltas with patches, for real software, beside `zstd --patch-from` on the tars.

use crate::measure::{Target, compare, medians, peak_memory, seconds, state};
use ociseed_tests::compressors::Compressor::{self, *};
use ociseed_tests::layout::{Layer, Layout};
use ociseed_tests::process::Run;
use ociseed_tests::tools::HOST_ARCH;

const PACK: &str = "exec $OCISEED pack layout --only '*:2' --since base --to delta";
const REBUILD: &str = "exec $OCISEED inspect delta base --only '*:2'";
const MB: f64 = 1e6;

pub fn run() {
    let debian = "cp -a $OCISEED_TOOLS/bases/{old,new} .";
    let counts = "cd $OCISEED_TOOLS/bases; echo $(grep -cvxFf old.txt new.txt) of $(wc -l <new.txt)";
    let what = format!("Debian, {} packages newer", Layout::default().shell(counts).ok().stdout.trim());
    let (layout, size) = delta(&what, debian, Go, Target::AtMost(0.2));
    speeds(&layout, size);

    // A rebuild gives every file a new time.
    let few = "cp -a $OCISEED_TOOLS/bases/new old; cp -r old new; for file in $(find new/etc -type f | sort | sed -n 1,5p); do date >>$file; done";
    let targets = [(Go, Target::AtMost(0.05)), (Crane, Target::AtMost(0.1))];
    for (compressor, target) in
        targets.into_iter().chain([Gnu(6), None, PodmanGzip, PodmanZstd].map(|own| (own, Target::None)))
    {
        delta("Five files changed", few, compressor, target);
    }
    let kubectl = "for age in old new; do mkdir $age; cp -L $OCISEED_TOOLS/conda/kubectl-$age/bin/kubectl $age; done";
    delta("kubectl 1.34.0 to 1.34.3", kubectl, Go, Target::None);
    memory();
}

fn name_both(layout: &mut Layout, layers: [Layer; 2]) {
    for (tag, layer) in (1..).zip(layers) {
        layout.name(&layout.image(HOST_ARCH, &[layer]), &format!("a.io/app:{tag}"));
    }
    layout.shell("$OCISEED pack layout --only '*:1' --to base").ok();
}

/// `script` makes the folders `old` and `new`. Also gives the size of the new layer.
fn delta(what: &str, script: &str, compressor: Compressor, target: Target) -> (Layout, f64) {
    let mut layout = Layout::default();
    layout.shell(script).ok();
    let layers = ["old", "new"].map(|folder| compressor.layer(&layout, folder));
    let size = layers[1].0["size"].as_f64().unwrap() / MB;
    name_both(&mut layout, layers);
    layout.shell(PACK).ok();
    layout.shell(REBUILD).ok().never_says("lacks");
    layout.shell("zstd -q -9 --long=30 --patch-from old.tar new.tar -o peer").ok();
    let [ours, zstd] = ["delta/*", "peer"]
        .map(|files| layout.shell(&format!("cat {files} | wc -c")).ok().stdout.trim().parse::<f64>().unwrap() / MB);
    let name = match compressor {
        Go => "Go's gzip",
        Crane => "crane's gzip",
        Gnu(_) => "GNU gzip",
        PodmanGzip => "podman's gzip",
        PodmanZstd => "podman's zstd",
        None => "raw tar",
    };
    compare(&format!("{what}: {size:.1} MB of {name}"), "MB", ours, ("zstd", zstd), ours / size, target);
    (layout, size)
}

fn speeds(layout: &Layout, size: f64) {
    let [pack, rebuild] = medians(3, [&|| seconds(&mut layout.shell(PACK)), &|| seconds(&mut layout.shell(REBUILD))]);
    state("Making that patch, and trying it, on one core", "MB of layer a second", size / pack, Target::None);
    state("Rebuilding that layer, on one core", "MB a second", size / rebuild, Target::AtLeast(10.0));
}

fn memory() {
    let (mut layout, mut random) = (Layout::default(), 1u64);
    // It never repeats, so that the index of the old layer is as large as it gets.
    let mut next = |_| {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((random >> 32) as u32).to_le_bytes()
    };
    let data = Vec::from_iter((0..1u32 << 29).map(&mut next)).into_flattened();
    let layers = [&b"1"[..], &[b'2'; 1000]].map(|version| layout.layer(&[("version", version), ("data", &data)]));
    name_both(&mut layout, layers);
    for (what, script, words) in [("Patching", PACK, "It has patches"), ("Rebuilding", REBUILD, "Rebuilding")] {
        let mut running = layout.shell(script).start();
        let peak = peak_memory(&mut running, || false);
        running.wait().exits(0).says(&[words]);
        state(&format!("{what} a layer of 2 GiB: anonymous memory"), "MiB", peak, Target::AtMost(1024.0));
    }
}
