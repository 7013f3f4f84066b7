//! Real clients pull every shape of content from the injector, and the Docker image serves as documented.

use libtest_mimic::Trial;
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::{DOCKER_CONFIG, DOCKER_INDEX, DOCKER_MANIFEST};
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{Layout, OCI_LAYER, digest, tar_of};
use ociseed_tests::process::Run;
use ociseed_tests::server::Server;
use ociseed_tests::tests;
use ociseed_tests::tools::{self, HOST_ARCH, Need::*, agent_path, hello_program, injector_path};
use serde_json::{Value, json};

const SBOM: &str = "application/vnd.example.sbom";

pub fn all() -> Vec<Trial> {
    let mut trials =
        tests![[Injector(HOST_ARCH), Tools("crane skopeo oras zstd")] => crane_skopeo_and_oras_pull_every_shape];
    trials
        .extend(tests![[Injector(HOST_ARCH), Tools("skopeo unshare"), Root] => crios_library_follows_the_mirror_file]);
    trials.extend(tests![[Engine, Tools("zstd make")] => docker_and_containerd_pull_every_shape]);
    trials
}

/// The repository `a.io/shapes`: each tag with its descriptor, and an artifact that refers to `single`.
fn shapes() -> (Layout, Vec<(&'static str, Value)>, Value) {
    let mut layout = Layout::default();
    let single = layout.app("single", 100_000);
    let multi = layout.index(&[&layout.data_image("s390x", 1, 1000), &layout.app("multi", 10)]);

    let tar = |message: &str| tar_of(&[("hello", hello_program()), ("message", message.as_bytes())]);
    let (mut layer, diff_id) = layout.layer(&[("hello", hello_program()), ("message", b"schema2")]);
    layer["mediaType"] = "application/vnd.docker.image.rootfs.diff.tar.gzip".into();
    let config = layout.config(DOCKER_CONFIG, HOST_ARCH, &[(layer.clone(), diff_id)]);
    let mut child = layout.document(DOCKER_MANIFEST, json!({"config": config, "layers": [layer]}));
    child["platform"] = single["platform"].clone();
    let schema2 = layout.document(DOCKER_INDEX, json!({"manifests": [child]}));

    std::fs::write(layout.folder().join("layer"), tar("zstd")).unwrap();
    layout.shell("zstd layer").ok();
    let compressed =
        layout.blob(&format!("{OCI_LAYER}+zstd"), &std::fs::read(layout.folder().join("layer.zst")).unwrap());
    let zstd = layout.image(HOST_ARCH, &[(compressed, Digest::of(&tar("zstd")))]);
    let empty = layout
        .image(HOST_ARCH, &[&tar("empty")[..], b""].map(|bytes| (layout.blob(OCI_LAYER, bytes), Digest::of(bytes))));

    let sbom = layout.artifact(SBOM, b"parts", &single);
    layout.list(&sbom, Value::Null);
    let tags = vec![("single", single), ("multi", multi), ("schema2", schema2), ("zstd", zstd), ("empty", empty)];
    tags.iter().for_each(|(tag, descriptor)| layout.name(descriptor, &format!("a.io/shapes:{tag}")));
    layout.pack();
    (layout, tags, sbom)
}

fn crane_skopeo_and_oras_pull_every_shape() {
    let (layout, tags, sbom) = shapes();
    let server = Server::injector(&layout.folder().join("payload"), &layout.folder().join("data"));
    let repository = format!("{}/a.io/shapes", server.address);
    for (tag, descriptor) in &tags {
        let script = format!(
            "crane pull --insecure --format oci {repository}:{tag} crane-{tag}
             skopeo --insecure-policy copy -q --all --preserve-digests --src-tls-verify=false docker://{repository}:{tag} dir:skopeo-{tag}
             oras cp --from-plain-http --recursive {repository}:{tag} --to-oci-layout oras-{tag}:{tag}"
        );
        layout.shell(&script).ok();
        // Reading them back checks every blob that the clients stored.
        for client in ["crane", "skopeo", "oras"] {
            let images = layout.shell(&format!("$OCISEED inspect -o json {client}-{tag}")).ok().json();
            assert_eq!(images["images"][0]["digest"], descriptor["digest"], "{client} {tag}");
        }
    }
    assert_eq!(
        layout.shell(&format!("crane ls --insecure {repository} | xargs")).ok().stdout,
        "empty multi schema2 single zstd\n"
    );
    assert_eq!(layout.shell(&format!("crane catalog --insecure {}", server.address)).ok().stdout, "a.io/shapes\n");
    let discovered = layout
        .shell(&format!("oras discover --plain-http --format json --artifact-type {SBOM} {repository}:single"))
        .ok();
    assert!(discovered.stdout.contains(digest(&sbom)));
    let artifact = format!("{repository}@{}", digest(&sbom));
    let script = format!(
        "oras pull --plain-http {artifact}; test $(cat content) = parts
         crane pull --insecure --format oci {artifact} crane-sbom
         skopeo --insecure-policy copy -q --src-tls-verify=false docker://{artifact} dir:skopeo-sbom"
    );
    layout.shell(&script).ok();
    layout.shell(&format!("crane tag --insecure {repository}:single other")).fails(&["UNSUPPORTED"]);
}

fn docker_and_containerd_pull_every_shape() {
    for release in tools::releases() {
        pull_every_shape(&Testbed::docker("clients", &release, ""));
    }
}

fn pull_every_shape(engine: &Testbed) {
    let (layout, tags, sbom) = shapes();
    let docker = engine.version_on("docker", "dockerd --version");
    let mut make = engine.aim(tools::shell(tools::repository(), "make image"));
    make.env("OCISEED_BIN", tools::ociseed_path()).ok();
    let on_host =
        |script: &str| engine.on("docker", &format!("cd {}; {script}", layout.folder().display())).ok().stdout;
    let image = on_host("docker inspect --format '{{.Config.User}} {{.Size}}' ociseed-injector");
    assert_eq!(image.trim(), format!("65532:65532 {}", injector_path(HOST_ARCH).unwrap().metadata().unwrap().len()));
    on_host(
        r#"docker run -d --name seed -v "$PWD/payload:/seed/chunks:ro" -p 127.0.0.1:5000:5000 ociseed-injector
           curl -fs --retry 8 --retry-all-errors http://127.0.0.1:5000/v2/"#,
    );

    let ctr = "ctr --address /run/docker/containerd/containerd.sock";
    for (tag, descriptor) in &tags {
        let name = format!("127.0.0.1:5000/a.io/shapes:{tag}");
        // containerd refuses a blob of no bytes, from any registry.
        if *tag != "empty" {
            assert!(on_host(&format!("{ctr} images pull --plain-http {name}")).contains(digest(descriptor)));
        }
        if *tag != "zstd" || docker >= (23, 0) {
            assert!(on_host(&format!("docker pull {name}")).contains(digest(descriptor)));
            assert_eq!(on_host(&format!("docker run --rm {name}")).trim(), *tag);
        }
    }
    on_host(&format!("{ctr} content fetch --plain-http 127.0.0.1:5000/a.io/shapes@{}", digest(&sbom)));
    // Had it waited for Docker to kill it, the status would be 137.
    assert_eq!(on_host("docker stop seed; docker wait seed"), "seed\n0\n");
}

/// skopeo reads `registries.conf.d` with the same library as CRI-O.
fn crios_library_follows_the_mirror_file() {
    let (mut layout, image) = Layout::of_data("docker.io/library/web:1", 1000);
    layout.name(&image, "a.invalid:5000/team/app:1");
    let site = "[[registry]]\nlocation = 'a.invalid:5000/team'\nmirror-by-digest-only = true\n[[registry.mirror]]\nlocation = 'site.invalid'\n";
    layout.shell(r#"mkdir -p .config/containers; printf %s "$0" >.config/containers/registries.conf"#).arg(site).ok();
    // In a network of its own, so that a pull that misses the mirror goes nowhere.
    let script = r#"ip link set lo up; export HOME=$PWD; unset XDG_CONFIG_HOME
        "$0" serve --quiet --chunks payload --data data --listen 127.0.0.1:5051 & trap "kill $!" EXIT
        curl -fs --retry 5 --retry-all-errors -o /dev/null http://127.0.0.1:5051/v2/
        "$1" mirror cri-o $HOME/.config/containers/registries.conf.d a/b 127.0.0.1:5051 docker.io a.invalid:5000
        for name in web:1 a.invalid:5000/team/app:1; do skopeo inspect --raw docker://$name | sha256sum | cut -c-64; done"#;
    layout.pack();
    let pulled = layout
        .shell(r#"unshare --net bash -euo pipefail -c "$0" "$@""#)
        .arg(script)
        .args([injector_path(HOST_ARCH).unwrap(), agent_path(HOST_ARCH)])
        .ok();
    assert_eq!(pulled.stdout, format!("{}\n", &digest(&image)[7..]).repeat(2));
}
