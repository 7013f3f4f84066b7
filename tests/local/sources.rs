//! Every form in which people bring images gives back the same digest or image ID.

use libtest_mimic::Trial;
use ociseed_registry::digest::{Algorithm, Digest};

use ociseed_tests::layout::{APP, Layout, OCI_LAYER, digest, gzip, tar_of};
use ociseed_tests::process::Run;
use ociseed_tests::server::Server;
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*};
use serde_json::{Value, json};
use std::fs;

pub fn all() -> Vec<Trial> {
    let mut trials = tests![[Tools("zstd pzstd xz bzip2 lz4")] => every_compression_from_a_file_or_a_pipe, a_folder_means_all_its_archives];
    trials.extend(tests![[] =>
        zarf_packages_and_hauler_hauls, docker_archives_of_every_generation, absent_children_are_ordinary,
        a_platform_filter_keeps_the_digest, sha512_content_survives]);
    trials
}

/// `NAME DIGEST` of each image that `ociseed inspect ARGUMENTS` lists.
#[track_caller]
pub fn listed(layout: &Layout, arguments: &str) -> Vec<String> {
    let json = layout.shell(&format!("$OCISEED inspect -o json {arguments}")).ok().json();
    json["images"]
        .as_array()
        .unwrap()
        .iter()
        .map(|image| format!("{} {}", image["name"].as_str().unwrap(), digest(image)))
        .collect()
}

pub fn entry(name: &str, descriptor: &Value) -> String {
    format!("{name} {}", digest(descriptor))
}

fn every_compression_from_a_file_or_a_pipe() {
    let (layout, image) = Layout::of_data(APP, 300_000);
    layout.shell("tar -C layout -cf plain .; tar -cf wrapped layout; $OCISEED pack layout --to payload; tar czf carried payload").ok();
    let expected = [entry(APP, &image)];
    for source in ["plain", "wrapped", "payload", "carried", "- <plain", "- <carried", "<(cat plain)"] {
        assert_eq!(listed(&layout, source), expected, "{source}");
    }
    for compressor in ["gzip", "zstd", "zstd --long=31", "pzstd", "xz", "bzip2", "lz4"] {
        // Named as something else, and once in two members, as parallel compressors write.
        layout.shell(&format!("cat plain | {compressor} -c >one.txt; (head -c 99999 plain | {compressor} -c; tail -c +100000 plain | {compressor} -c) >two.zip")).ok();
        for source in ["one.txt", "two.zip", "- <two.zip"] {
            assert_eq!(listed(&layout, source), expected, "{compressor} {source}");
        }
    }
    assert_eq!(listed(&layout, "<(gzip -c plain; head -c 9000 /dev/zero)"), expected);
    assert_eq!(listed(&layout, "<(lz4 -l -c plain)"), expected);
}

fn a_folder_means_all_its_archives() {
    let [(first, a), (second, b)] = ["a.io/a:1", "a.io/b:1"].map(|name| Layout::of_data(name, 600_000));
    let script = r#"mkdir -p usb/more; tar -C layout -c . | zstd >usb/a; tar -C "$0" -cJf usb/more/b .; echo notes >usb/README; touch usb/._a"#;
    first.shell(script).arg(second.path()).ok();
    assert_eq!(listed(&first, "usb"), [entry("a.io/a:1", &a), entry("a.io/b:1", &b)]);
    let packed =
        first.shell("$OCISEED pack usb --to payload -o json").ok().says(&["skipping usb/README"]).never_says("._a");
    assert!(packed.json()["size"].as_u64().unwrap() < 700_000, "a shared blob is stored once");
    first.shell("truncate -s 300 usb/a; $OCISEED inspect usb").fails(&["usb/a", "truncated"]);
}

fn zarf_packages_and_hauler_hauls() {
    let mut zarf = Layout::default();
    let [old, new] = [1, 2].map(|seed| zarf.data_image(HOST_ARCH, seed, 100));
    zarf.list(&old, json!({"org.opencontainers.image.base.name": "a.io/old:1"}));
    zarf.list(
        &new,
        json!({"org.opencontainers.image.base.name": "a.io/base:1", "org.opencontainers.image.ref.name": "a.io/new:1"}),
    );
    zarf.shell("mkdir -p p/components; cp -r layout p/images; touch p/zarf.yaml; tar cf p/components/c.tar p/zarf.yaml; tar -C p -czf package .").ok();
    assert_eq!(listed(&zarf, "package"), [entry("a.io/new:1", &new), entry("a.io/old:1", &old)]);
    assert_eq!(listed(&zarf, "p/images"), listed(&zarf, "package"));
    assert_eq!(listed(&zarf, "b.io/given:1=p/images")[1], entry("b.io/given:1", &old));
    // A builder means the parent image by that annotation, and has it in the manifest too.
    let (parent, mut built) = (json!({"org.opencontainers.image.base.name": "a.io/base:1"}), zarf.json_of(&old));
    built["annotations"] = parent.clone();
    let built = zarf.document(ociseed_tests::layout::OCI_MANIFEST, built);
    zarf.clear();
    zarf.list(&built, parent);
    assert_eq!(listed(&zarf, "layout"), [entry("docker.io/library/layout:latest", &built)]);

    let mut haul = Layout::default();
    let [image, signature] = [1, 2].map(|seed| haul.data_image(HOST_ARCH, seed, 100));
    for (descriptor, kind) in [(&signature, "sigs"), (&image, "image")] {
        let kind = format!("dev.cosignproject.cosign/{kind}");
        haul.list(
            descriptor,
            json!({"kind": kind, "io.containerd.image.name": APP, "org.opencontainers.image.ref.name": "team/app:1"}),
        );
    }
    haul.shell("tar -C layout -cf haul blobs index.json").ok();
    let signature_name = format!("example.com/team/app:{}.sig", digest(&image).replace(':', "-"));
    assert_eq!(listed(&haul, "haul"), [entry(APP, &image), entry(&signature_name, &signature)]);
}

fn docker_archives_of_every_generation() {
    let mut layout = Layout::default();
    let tars = ["a", "b"].map(|name| tar_of(&[(name, b"")]));
    let layers = tars.each_ref().map(|tar| (layout.blob(OCI_LAYER, tar), Digest::of(tar)));
    let config = layout.config(ociseed_tests::layout::OCI_CONFIG, HOST_ARCH, &layers);
    let in_order = json!([layers[0].0, layers[1].0]);
    let served = |source: &std::path::Path| {
        let server = Server::cli([source]);
        assert!(server.process.stderr().contains("digest is new"));
        server.get("/v2/old/manifests/1").json()
    };

    // 25.0.0 lists layers out of order, and for an untagged image writes no entry at all.
    let path = |descriptor: &Value| format!("blobs/{}", digest(descriptor).replace(':', "/"));
    let saved =
        json!([{"Config": path(&config), "RepoTags": ["old:1"], "Layers": [path(&layers[0].0), path(&layers[1].0)]}]);
    fs::write(layout.path().join("manifest.json"), saved.to_string()).unwrap();
    let shuffled = layout
        .document(ociseed_tests::layout::OCI_MANIFEST, json!({"config": config, "layers": [layers[1].0, layers[0].0]}));
    layout.name(&shuffled, "docker.io/library/old:1");
    let repaired = served(&layout.path());
    assert_eq!((&repaired["config"], &repaired["layers"]), (&config, &in_order));
    fs::write(layout.path().join("index.json"), r#"{"schemaVersion":2,"manifests":null}"#).unwrap();
    assert_eq!(served(&layout.path()), repaired);

    // From 1.10 to 24: a repeated layer is a link, a layer may be compressed, and metadata comes last.
    let saved =
        json!([{"Config": "c.json", "RepoTags": ["old:1"], "Layers": ["1/layer.tar", "2/layer.tar"]}]).to_string();
    let files: [(&str, &[u8]); 4] = [
        ("0/layer.tar", &tars[0]),
        ("2/layer.tar", &gzip(&tars[1])),
        ("c.json", &layout.bytes_of(&config)),
        ("manifest.json", saved.as_bytes()),
    ];
    fs::write(layout.folder().join("classic"), tar_of(&files)).unwrap();
    layout.shell("mkdir 1; ln -s ../0/layer.tar 1/layer.tar; tar rf classic ./1").ok();
    let classic = served(&layout.folder().join("classic"));
    assert_eq!((&classic["config"], &classic["layers"][0]), (&config, &in_order[0]));
    assert_eq!(classic["layers"][1]["mediaType"], format!("{OCI_LAYER}+gzip"));

    // Before 1.10 there is no config, only a chain of parents.
    let files: [(&str, &[u8]); 5] = [
        ("repositories", br#"{"old": {"1": "top"}}"#),
        ("top/json", br#"{"id": "top", "parent": "base", "config": {"Cmd": ["/b"]}}"#),
        ("top/layer.tar", &tars[1]),
        ("base/json", br#"{"id": "base"}"#),
        ("base/layer.tar", &tars[0]),
    ];
    fs::write(layout.folder().join("ancient"), tar_of(&files)).unwrap();
    assert_eq!(served(&layout.folder().join("ancient"))["layers"], in_order);
}

fn absent_children_are_ordinary() {
    let mut layout = Layout::default();
    let shared = layout.layer(&[("shared", b"")]);
    let [present, hollow, absent] =
        ["amd64", "arm64", "s390x"].map(|arch| layout.image(arch, &[shared.clone(), layout.layer(&[(arch, b"")])]));
    let index = layout.index(&[&present, &hollow, &absent]);
    layout.name(&index, APP);
    let parts = layout.json_of(&hollow);
    fs::remove_file(layout.file_of(&absent)).unwrap();
    fs::remove_file(layout.file_of(&parts["config"])).unwrap();
    // With some of its own blobs, it is damaged and not absent.
    layout.shell("$OCISEED inspect layout").fails(&[digest(&parts["config"]), "missing"]);
    fs::remove_file(layout.file_of(&parts["layers"][1])).unwrap();

    let server = Server::cli([layout.pack()]);
    let found =
        [&index, &present, &hollow, &absent].map(|descriptor| server.digest("team/app", digest(descriptor)).is_some());
    assert_eq!(found, [true, true, false, false]);
    assert_eq!(
        layout.shell("$OCISEED inspect layout -o json").ok().json()["images"][0]["platforms"],
        json!(["linux/amd64"])
    );
    fs::remove_file(layout.file_of(&present)).unwrap();
    layout.shell("$OCISEED inspect layout").outcome().exits(1);
}

fn a_platform_filter_keeps_the_digest() {
    let mut layout = Layout::default();
    let [amd64, arm64] = ["amd64", "arm64"].map(|arch| layout.data_image(arch, 0, 1000));
    let [amd64_attestation, arm64_attestation] = [(1, &amd64), (2, &arm64)].map(|(seed, image)| {
        let mut attestation = layout.data_image("unknown", seed, 10);
        attestation["annotations"] = json!({"vnd.docker.reference.digest": image["digest"]});
        attestation
    });
    let index = layout.index(&[&amd64, &arm64, &amd64_attestation, &arm64_attestation]);
    let signatures = [&index, &amd64, &arm64]
        .map(|subject| layout.artifact("application/vnd.example.signature", b"signed", subject));
    layout.name(&index, APP);
    signatures.iter().for_each(|signature| layout.list(signature, Value::Null));

    let packed = layout.shell("$OCISEED pack layout --platform linux/arm64 --to payload -o json").ok().json();
    assert_eq!(packed["images"].as_array().unwrap().len(), 1);
    assert_eq!(
        (&packed["images"][0]["digest"], &packed["images"][0]["platforms"]),
        (&index["digest"], &json!(["linux/arm64"]))
    );
    let files = layout.shell("cat payload/chunk-* | tar tz").ok().stdout;
    let is_packed = |descriptor: &Value| files.contains(&digest(descriptor)[7..]);
    assert!([&arm64, &arm64_attestation, &signatures[0], &signatures[2]].into_iter().all(is_packed));
    assert!(![&amd64, &layout.first_layer(&amd64), &amd64_attestation, &signatures[1]].into_iter().any(is_packed));
    layout
        .shell("$OCISEED inspect layout --platform linux/s390x")
        .fails(&["no image for linux/s390x", "linux/amd64, linux/arm64"]);
}

fn sha512_content_survives() {
    let mut layout = Layout::default();
    layout.algorithm = Algorithm::Sha512;
    let image = layout.data_image(HOST_ARCH, 0, 1000);
    layout.name(&image, APP);
    let (server, layer) = (Server::cli([layout.pack()]), layout.first_layer(&image));
    assert_eq!(server.digest("team/app", "1").unwrap(), digest(&image));
    assert_eq!(server.get(&format!("/v2/team/app/blobs/{}", digest(&layer))).body, layout.bytes_of(&layer));
}
