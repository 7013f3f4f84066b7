//! Deltas that carry patches for layers.

use crate::sources::{entry, listed};
use libtest_mimic::Trial;
use ociseed_registry::digest::Digest;
use ociseed_registry::payload::{ChunkRecord, SeedFile};
use ociseed_tests::cluster::Testbed;
use ociseed_tests::compressors::Compressor::{self, *};
use ociseed_tests::docker_registry::DockerRegistry;
use ociseed_tests::layout::{GZIP_LAYER, Layout, digest, gzip, noise, tar_of};
use ociseed_tests::process::Run;
use ociseed_tests::proxy::Proxy;
use ociseed_tests::tests;
use ociseed_tests::tools::{self, HOST_ARCH, Need::*, repository};
use serde_json::{Value, json};
use std::fs;

/// Real programs in the folders `1`, `2` and `3`, with a small change from each to the next.
const VERSIONS: &str =
    "for version in 1 2 3; do mkdir $version; cp /bin/bash /bin/ls $version; seq $version 400 >$version/note; done";

pub fn all() -> Vec<Trial> {
    let mut trials = tests![[] =>
        each_site_gets_a_patch_that_it_can_use, patches_build_on_each_other, a_layer_travels_whole_for_a_reason,
        a_damaged_patch_changes_nothing, released_payloads_with_patches_are_read, each_old_layer_is_unpacked_once,
        a_site_gets_only_patches_that_it_reads];
    trials.extend(
        tests![[Tools("oras crane skopeo go-1.27-gzip pigz zlib-ng-python")] => real_compressors_are_predicted],
    );
    trials.extend(tests![[Engine, Tools("docker-buildx docker-registry")] => docker_and_buildkit_are_predicted]);
    trials.extend(tests![[Tools("docker-registry crane")] => registries_give_the_old_layers_at_both_ends,
        an_old_layer_that_the_stick_still_has_is_a_base]);
    trials.extend(tests![[Tools("helm")] => files_and_charts_get_patches]);
    trials
}

/// The payloads `v1`, `v2` and `v3`, each with that tag of one image, and their inventories `v1.txt` and so on. Gives the images.
fn three_months() -> (Layout, [Value; 3]) {
    let (mut layout, data) = (Layout::default(), noise(1, 120_000));
    let images =
        [1, 2, 3].map(|tag| layout.image(HOST_ARCH, &[layout.layer(&[("version", &[tag; 700]), ("data", &data)])]));
    (1..).zip(&images).for_each(|(tag, image)| layout.name(image, &format!("a.io/app:{tag}")));
    let script = "for tag in 1 2 3; do $OCISEED pack layout --only \"*:$tag\" --to v$tag; $OCISEED inspect v$tag --inventory v$tag.txt; done";
    layout.shell(script).ok();
    (layout, images)
}

/// Packs `delta`, checks that with `old` it gives all of `new`, and gives the share of the layers that its patches take.
fn share_of_patches(layout: &Layout, old: &str, new: &str) -> f64 {
    let packed = layout.shell(&format!("$OCISEED pack {new} --since {old} --to delta -o json")).ok().json();
    let rebuild = format!(
        "$OCISEED pack {old} delta --prefer last --to rebuilt; $OCISEED pack {new} --to direct; diff -r direct rebuilt"
    );
    layout.shell(&rebuild).ok();
    packed["patched"]["patchSize"]
        .as_f64()
        .zip(packed["patched"]["size"].as_f64())
        .map_or(1.0, |(patch, all)| patch / all)
}

fn real_compressors_are_predicted() {
    let mut layout = Layout::default();
    layout.shell(VERSIONS).ok();
    let cases: [(Compressor, f64); 12] = [
        (Go, 0.01),
        (Crane, 0.01),
        (Gnu(6), 0.01),
        (Gnu(9), 0.01),
        (Go127(6), 0.02),
        (Go127(1), 0.06),
        (Pigz, 0.02),
        (ZlibNg, 0.02),
        (ZlibRs, 0.02),
        (PodmanGzip, 0.02),
        (None, 0.002),
        (PodmanZstd, 1.0),
    ];
    for (compressor, most) in cases {
        for folder in ["1", "2"] {
            layout.clear();
            layout.name(&layout.image(HOST_ARCH, &[compressor.layer(&layout, folder)]), "a.io/app:1");
            layout.shell(&format!("$OCISEED pack layout --to v{folder}")).ok();
        }
        let share = share_of_patches(&layout, "v1", "v2");
        assert!(share <= most, "{compressor:?}: {share}");
    }
}

fn docker_and_buildkit_are_predicted() {
    let (layout, engine) =
        (Layout::default(), Testbed::docker("patches", tools::releases().last().unwrap(), "--containerd-store"));
    let script = format!(
        r"cd {}; export HOME=$PWD DOCKER_CONFIG=$PWD/.docker; {VERSIONS}; printf 'FROM scratch\nCOPY . /\n' >Dockerfile
        for version in 1 2; do
            docker-buildx build -q $version -f Dockerfile --provenance=false -t a.io/app:1 -o type=oci,dest=built-$version
            tar -C $version -c . | docker import - a.io/app:1; docker save -o saved-$version a.io/app:1
        done",
        layout.folder().display()
    );
    engine.on("docker", &script).ok();
    for tool in ["built", "saved"] {
        let share = share_of_patches(&layout, &format!("{tool}-1"), &format!("{tool}-2"));
        assert!(share <= 0.015, "{tool}: {share}");
    }
}

fn each_site_gets_a_patch_that_it_can_use() {
    let (layout, images) = three_months();
    let delta =
        layout.shell("$OCISEED pack v3 --since v1 --since v2 --since v1.txt --since v3 --to delta -o json").ok().json();
    assert!(delta["size"].as_u64().unwrap() < 3000, "{delta}");
    layout.shell(r#"grep -q '"format":4' delta/seed.json"#).ok();
    for site in ["v1", "v2", "v3"] {
        layout.shell(&format!("$OCISEED pack delta {site} --only '*:3' --to whole; diff -r v3 whole")).ok();
    }
    assert_eq!(listed(&layout, "delta"), [entry("a.io/app:3", &images[2])]);
    layout.shell("$OCISEED pack delta --to out").fails(&["a.io/app:3 lacks 1 blob", "its base"]);
    // It can be packed again, as for a signature, but only for sites that can use it.
    layout.shell("$OCISEED pack delta --since v2.txt --to again; diff -r delta again").ok();
    layout.shell("$OCISEED pack delta --since v2.txt --no-patch --to again").fails(&["lacks 1 blob"]);
}

fn patches_build_on_each_other() {
    let (layout, _) = three_months();
    let script = "$OCISEED pack v2 --since v1 --to d2; $OCISEED pack v3 --since v2 --to d3
        $OCISEED pack d3 d2 v1 --only '*:3' --to whole; diff -r v3 whole";
    layout.shell(script).ok().says(&["Rebuilding layers from patches"]);
    layout.shell("$OCISEED pack d3 v1 --to out").fails(&["a.io/app:3 lacks 1 blob"]);
}

fn a_layer_travels_whole_for_a_reason() {
    let (mut layout, _) = three_months();
    let whole = |layout: &Layout, arguments: &str| {
        layout.shell(&format!("$OCISEED pack {arguments} --to delta; diff -r delta $0"))
    };
    whole(&layout, "v2 --since v1 --no-patch").arg("v2").ok().never_says("patch");
    whole(&layout, "v2 --since v1.txt").arg("v2").ok().says(&["1 layer", "whole: the old layers are in no source"]);
    for older in ["1s/3/2/", "s/ [0-9]*$//; 1s/$/ 1/"] {
        layout.shell(&format!("sed '{older}' v1.txt >older.txt")).ok();
        whole(&layout, "v2 --since v1 --since older.txt").arg("v2").ok().says(&["from a release before 0.4.0"]);
    }

    let (data, other) = (noise(1, 120_000), noise(2, 120_000));
    let mut odd = gzip(&data);
    odd.extend([0; 100]);
    let cases = [
        (layout.layer(&[("data", &other)]), "no old layer is alike"),
        (layout.layer(&[("data", &[&data[..12_000], &other].concat())]), "would save too little"),
        ((layout.blob(GZIP_LAYER, &odd), Digest::of(&data)), "no patch can be made"),
    ];
    for (layer, why) in cases {
        layout.clear();
        layout.name(&layout.image(HOST_ARCH, &[layer]), "a.io/app:4");
        layout.pack();
        whole(&layout, "layout --since v1").arg("payload").ok().says(&[why]);
    }
}

fn registries_give_the_old_layers_at_both_ends() {
    let ((layout, images), far, site) = (three_months(), DockerRegistry::plain(), DockerRegistry::plain());
    let (from, to) = (Proxy::to(&far.address), Proxy::to(&site.address));
    let run = |line: &str| layout.shell(&format!("$OCISEED {line} --plain-http"));
    run(&format!("push layout --to {} --strip-host", far.address)).ok();
    let fetch =
        format!("pack docker://a.io/app:2 --from-mirror a.io=http://{} --since v1.txt --to delta", from.address);
    run(&fetch).ok().says(&["It has patches", "for 1 layer"]);
    // The cache has the old layer now.
    run("pack v2 --since v1.txt --to cached").ok();
    run("pack v2 --since v1.txt --to uncached --no-cache").ok().says(&["in no source"]);
    layout.shell("diff -r delta cached").ok();

    let push = |source: &str| run(&format!("push {source} --to {}", to.address));
    push("delta").fails(&["a.io/app:2 lacks 1 blob", "does not have them"]);
    assert_eq!(to.count(|request| !["GET", "HEAD"].contains(&request.method.as_str())), 0);
    push("v1").ok();
    push("delta").ok().says(&["Rebuilding"]);
    push("delta").ok().never_says("Rebuilding");
    let pull = format!("crane pull {0}/a.io/app:2 out.tar; crane digest {0}/a.io/app:2", site.address);
    assert_eq!(layout.shell(&pull).ok().stdout.trim(), digest(&images[1]));
}

/// The stick has the old version too, for a way back. Its base layer is no candidate, and so is not downloaded.
fn an_old_layer_that_the_stick_still_has_is_a_base() {
    let (mut layout, registry) = (Layout::default(), DockerRegistry::plain());
    let base = layout.layer(&[("base", &noise(2, 120_000))]);
    for tag in [1, 2] {
        let layer = layout.layer(&[("version", &[tag; 700]), ("data", &noise(1, 120_000))]);
        layout.name(&layout.image(HOST_ARCH, &[base.clone(), layer]), &format!("a.io/app:{tag}"));
    }
    let prepare = "$OCISEED inspect layout --only '*:1' --inventory site.txt; $OCISEED push layout --strip-host --plain-http --to $0";
    layout.shell(prepare).arg(&registry.address).ok();
    let proxy = Proxy::to(&registry.address);
    let pack =
        "$OCISEED pack docker://a.io/app:{1,2} --from-mirror a.io=http://$0 --since site.txt --no-cache --to delta";
    layout.shell(pack).arg(&proxy.address).ok().says(&["It has patches", "for 1 layer"]).never_says("whole");
    assert_eq!(proxy.count(|request| request.path.ends_with(digest(&base.0))), 0);
}

fn each_old_layer_is_unpacked_once() {
    const ZEROS: usize = 20 << 20;
    let (mut layout, data) = (Layout::default(), noise(1, 120_000));
    fs::write(layout.folder().join("old.tar"), tar_of(&[("data", &data), ("zeros", &vec![0; ZEROS])])).unwrap();
    layout.shell("gzip -k old.tar").ok();
    let [tar, packed] = ["old.tar", "old.tar.gz"].map(|name| fs::read(layout.folder().join(name)).unwrap());
    layout.name(&layout.image(HOST_ARCH, &[(layout.blob(GZIP_LAYER, &packed), Digest::of(&tar))]), "a.io/app:old");
    for tag in 0..10 {
        let layer = layout.layer(&[("version", &[tag; 700]), ("data", &data)]);
        layout.name(&layout.image(HOST_ARCH, &[layer]), &format!("a.io/app:new-{tag}"));
    }
    layout.shell("$OCISEED pack layout --only '*:old' --to old").ok();
    for command in ["pack layout --only '*:new-*' --since old --to delta", "inspect delta old"] {
        // A shell's count includes that of the programs that it has run.
        let script = format!("$OCISEED {command} >&2; sed -n 's/^wchar: //p' /proc/$$/io; true");
        let written: usize = layout.shell(&script).ok().says(&["patches"]).stdout.trim().parse().unwrap();
        assert!((ZEROS..2 * ZEROS).contains(&written), "{command}: {written}");
    }
}

/// A delta that is packed again keeps its patches, and so the format that its sites need.
fn a_site_gets_only_patches_that_it_reads() {
    let layout = Layout::default();
    let script = r#"cp -r $0/payload-format-{3,4}{,-base} .
        for format in 3 4; do $OCISEED inspect payload-format-$format-base --inventory older-$format.txt; done; sed -i '1s/3/2/' older-*
        $OCISEED pack payload-format-3 --since older-3.txt --to again; grep -q '"format":3' again/seed.json"#;
    layout.shell(script).arg(repository().join("tests/fixtures")).ok();
    layout.shell("$OCISEED pack payload-format-4 --since older-4.txt --to refused").fails(&["lacks 1 blob"]);
}

fn files_and_charts_get_patches() {
    let layout = Layout::default();
    let script = r"mkdir -p shop/templates; head -c 200000 /bin/bash >shop/data; cp /bin/bash tool
        echo '{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}' >shop/templates/a.yaml
        for version in 1 2; do
            printf 'apiVersion: v2\nname: shop\nversion: %s.0.0\n' $version >shop/Chart.yaml; echo $version >>tool
            $OCISEED pack --chart shop --file tool --to v$version >&2
        done
        $OCISEED pack v2 --since v1 --to delta -o json; $OCISEED extract v1 delta --prefer last --to out >&2; cmp tool out/tool
        tar -xOf out/shop-2.0.0.tgz shop/data | cmp - shop/data";
    let patched = &layout.shell(script).ok().json()["patched"];
    assert!(
        patched["blobs"] == 2 && patched["patchSize"].as_u64().unwrap() * 50 < patched["size"].as_u64().unwrap(),
        "{patched}"
    );
}

/// Whoever has changed it has also mended the checksums.
fn a_damaged_patch_changes_nothing() {
    let (layout, images) = three_months();
    layout.shell("$OCISEED pack v2 --since v1 --to delta; mkdir open; cat delta/chunk-* | tar -C open -xz").ok();
    let open = layout.folder().join("open");
    let list: Value = serde_json::from_slice(&fs::read(open.join("omitted.json")).unwrap()).unwrap();
    let file = |digest: &str| open.join("blobs").join(digest.replace(':', "/"));
    let good = fs::read(file(digest(&list["blobs"][0]["patches"][0]))).unwrap();
    let with = |patch: &[u8], change: &dyn Fn(&mut Value)| {
        let mut list = list.clone();
        fs::write(file(Digest::of(patch).as_str()), patch).unwrap();
        list["blobs"][0]["patches"][0]["digest"] = json!(Digest::of(patch));
        change(&mut list["blobs"][0]);
        fs::write(open.join("omitted.json"), list.to_string()).unwrap();
        layout.shell("cd open; tar -czf ../delta/chunk-000000 $(find * -type f)").ok();
        let [chunk, index] =
            ["delta/chunk-000000", "open/index.json"].map(|own| fs::read(layout.folder().join(own)).unwrap());
        let (sha256, size) = (Digest::of(&chunk), chunk.len() as u64);
        let chunks = vec![ChunkRecord { size, sha256: sha256.clone() }];
        let seed_file = SeedFile { format: 4, sha256, size, index: Digest::of(&index), chunks };
        fs::write(layout.folder().join("delta/seed.json"), seed_file.to_bytes()).unwrap();
        layout.shell("$OCISEED pack delta v1 v3 --only '*:2' --to out")
    };
    let mut flipped = good.clone();
    flipped[good.len() - 20] ^= 1;
    for bad in [&good[..good.len() / 2], &flipped, &good[1..], &[&good[..], &good[16..]].concat()] {
        with(bad, &|_| {}).fails(&["the patch for the layer", "is damaged", "--no-patch"]);
    }
    let other = layout.first_layer(&images[2]);
    with(&good, &|own| own["patches"][0]["bases"][0]["digest"] = json!(Digest::of(b""))).fails(&["lacks 1 blob"]);
    with(&good, &|own| own["patches"][0]["bases"] = json!([own.clone()])).fails(&["lacks 1 blob"]);
    with(&good, &|own| own["patches"][0]["digest"] = other["digest"].clone()).fails(&["the patch", "is missing"]);
    with(&good, &|own| own["size"] = json!(1u64 << 32)).fails(&["bytes instead of"]);
    assert!(!layout.folder().join("out").exists());
    with(&good, &|_| {}).ok();
}

/// Each has a layer for each predictor, and each layer is checked against its digest.
fn released_payloads_with_patches_are_read() {
    for (payload, layers) in [("payload-format-3", 8), ("payload-format-4", 9)] {
        let script = "$OCISEED inspect $0 -o json; $OCISEED inspect $0 $0-base >&2";
        let outcome =
            tools::shell(&repository().join("tests/fixtures"), script).arg(payload).ok().says(&["Rebuilding"]);
        assert_eq!(outcome.stderr.matches("warning").count(), 1, "{}", outcome.stderr);
        assert_eq!(outcome.json()["patched"]["blobs"], layers);
    }
}
