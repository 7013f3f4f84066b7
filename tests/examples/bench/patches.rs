//! Deltas with patches, for real software, beside `zstd --patch-from` on the tars.

use crate::measure::{Target, compare, medians, peak_memory, seconds};
use ociseed_tests::compressors::Compressor::{self, *};
use ociseed_tests::layout::{Layer, Layout};
use ociseed_tests::process::Run;
use ociseed_tests::tools::HOST_ARCH;

const PACK: &str = "exec $OCISEED pack layout --only '*:2' --since base --to delta";
const REBUILD: &str = "exec $OCISEED inspect delta base --only '*:2'";
const PREVIOUS_PACK: &str = "exec ociseed-0.3.0 pack layout --only '*:2' --since base --to previous";
const PREVIOUS_REBUILD: &str = "exec ociseed-0.3.0 inspect previous base --only '*:2'";
const PREVIOUS: &str = "0.3.0";
const MB: f64 = 1e6;

/// Changes five files of the folder `old`. A rebuild also gives every file a new time.
const FIVE_FILES: &str = r#"cp -r old new; find new -type f -size +2k | sort >files
    for file in $(awk -v step=$(($(wc -l <files) / 6)) 'NR % step == 0 && NR <= 5 * step' files); do date >>$file; done"#;

pub fn run() {
    let debian = "cp -a $OCISEED_TOOLS/bases/{old,new} .";
    let counts = "cd $OCISEED_TOOLS/bases; echo $(grep -cvxFf old.txt new.txt) of $(wc -l <new.txt)";
    let what = format!("Debian, {} packages newer", Layout::default().shell(counts).ok().stdout.trim());
    let (layout, size) = delta(&what, debian, [Go; 2], Target::AtMost(0.1));
    speeds(&layout, size);
    delta(&what, debian, [Go127(6); 2], Target::AtMost(0.1));
    delta(&what, debian, [Go, Go127(6)], Target::None);

    let programs = format!("cp -a $OCISEED_TOOLS/bases/new old; {FIVE_FILES}");
    let sources = format!("cp -a $OCISEED_TOOLS/go/usr/share/go-1.27/src/cmd/compile old; {FIVE_FILES}");
    for (what, script) in [("Programs", &programs), ("Sources", &sources)] {
        let what = format!("{what}, five files changed");
        for compressor in [Go127(6), PodmanGzip, Pigz, ZlibNg, ZlibRs, Go, Crane, Gnu(6)] {
            delta(&what, script, [compressor; 2], Target::AtMost(0.02));
        }
        delta(&what, script, [Go127(1); 2], Target::AtMost(0.06));
    }
    for compressor in [None, PodmanZstd] {
        delta("Programs, five files changed", &programs, [compressor; 2], Target::None);
    }
    let kubectl = "for age in old new; do mkdir $age; cp -L $OCISEED_TOOLS/conda/kubectl-$age/bin/kubectl $age; done";
    delta("kubectl 1.34.0 to 1.34.3", kubectl, [Go; 2], Target::None);
}

fn name_both(layout: &mut Layout, layers: [Layer; 2]) {
    for (tag, layer) in (1..).zip(layers) {
        layout.name(&layout.image(HOST_ARCH, &[layer]), &format!("a.io/app:{tag}"));
    }
    layout.shell("$OCISEED pack layout --only '*:1' --to base").ok();
}

fn name_of(compressor: Compressor) -> &'static str {
    match compressor {
        Go => "Go 1.26",
        Crane => "Go 1.26 at level 1",
        Go127(1) => "Go 1.27 at level 1",
        Go127(_) => "Go 1.27",
        Gnu(_) => "GNU gzip",
        Pigz => "pigz",
        ZlibNg => "zlib-ng",
        ZlibRs => "zlib-rs",
        PodmanGzip => "podman's gzip",
        PodmanZstd => "podman's zstd",
        None => "raw tar",
    }
}

/// `script` makes the folders `old` and `new`, and each has its compressor. Also gives the size of the new layer.
fn delta(what: &str, script: &str, [old, new]: [Compressor; 2], target: Target) -> (Layout, f64) {
    let mut layout = Layout::default();
    layout.shell(script).ok();
    let layers = [old.layer(&layout, "old"), new.layer(&layout, "new")];
    let size = layers[1].0["size"].as_f64().unwrap() / MB;
    name_both(&mut layout, layers);
    layout.shell(PACK).ok();
    layout.shell(REBUILD).ok().never_says("lacks");
    layout.shell(PREVIOUS_PACK).ok();
    layout.shell("zstd -q -9 --long=30 --patch-from old.tar new.tar -o peer").ok();
    let [ours, previous, zstd] = ["delta/*", "previous/*", "peer"]
        .map(|files| layout.shell(&format!("cat {files} | wc -c")).ok().stdout.trim().parse::<f64>().unwrap() / MB);
    let mut measure = format!("{what}: {size:.1} MB, {}", name_of(new));
    if name_of(old) != name_of(new) {
        measure += &format!(" after {}", name_of(old));
    }
    compare(&measure, "MB", ours, (&format!("zstd: {zstd:.2} MB; {PREVIOUS}"), previous), ours / size, target);
    (layout, size)
}

fn speeds(layout: &Layout, size: f64) {
    let cases = [
        ("Making that patch, and trying it", PACK, PREVIOUS_PACK, 3.0),
        ("Rebuilding that layer", REBUILD, PREVIOUS_REBUILD, 2.0),
    ];
    for (what, ours, previous, target) in cases {
        let rate = |script: &str| size / seconds(&mut layout.shell(script));
        let [ours, previous] = medians(3, [&|| rate(ours), &|| rate(previous)]);
        compare(what, "MB/s", ours, (PREVIOUS, previous), ours / previous, Target::AtLeast(target));
    }
}

pub fn memory() {
    let (mut layout, mut random) = (Layout::default(), 1u64);
    // It never repeats, so that the index of the old layer is as large as it gets.
    let mut next = |_| {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((random >> 32) as u32).to_le_bytes()
    };
    let data = Vec::from_iter((0..1u32 << 29).map(&mut next)).into_flattened();
    let layers = [&b"1"[..], &[b'2'; 1000]].map(|version| layout.layer(&[("version", version), ("data", &data)]));
    name_both(&mut layout, layers);
    let peak = |script: &str, words: &str| {
        let mut running = layout.shell(script).start();
        let peak = peak_memory(&mut running, || false);
        running.wait().exits(0).says(&[words]);
        peak
    };
    let cases =
        [("Patching", PACK, PREVIOUS_PACK, "It has patches"), ("Rebuilding", REBUILD, PREVIOUS_REBUILD, "Rebuilding")];
    for (what, ours, previous, words) in cases {
        let (ours, previous) = (peak(ours, words), peak(previous, words));
        let what = format!("{what} a layer of 2 GiB: anonymous memory");
        compare(&what, "MiB", ours, (PREVIOUS, previous), ours / previous, Target::AtMost(1.0));
    }
}
