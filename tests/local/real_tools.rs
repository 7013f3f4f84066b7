//! What real tools write is served under the right name, and pulled back with the same digest or image ID.

use crate::sources::listed;
use libtest_mimic::Trial;
use ociseed_registry::digest::Digest;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{APP, Layout, digest};
use ociseed_tests::process::Run;
use ociseed_tests::server::Server;
use ociseed_tests::tests;
use ociseed_tests::tools::{self, HOST_ARCH, Need::*};
use serde_json::{Value, json};
use std::process::Command;

pub fn all() -> Vec<Trial> {
    let mut trials = tests![[Engine, Tools("crane skopeo oras")] => skopeo_crane_and_oras, docker_and_ctr];
    trials.extend(tests![[Engine, Tools("podman skopeo")] => podman]);
    trials.extend(tests![[Engine, Tools("docker-buildx")] => buildx_and_dockers_containerd_store]);
    trials
}

/// Whose manifest is served.
#[derive(Clone, Copy, PartialEq)]
enum Manifest {
    Original,
    /// The tool wrote another.
    Tools,
    /// The archive has none.
    Ours,
}

struct Sample {
    layout: Layout,
    manifest: String,
    config: String,
}

impl Sample {
    fn new() -> Self {
        let (layout, image) = Layout::of_app(APP, "hello", 100_000);
        layout.shell("tar -C layout -cf layout.tar .").ok();
        Self { manifest: digest(&image).into(), config: digest(&layout.json_of(&image)["config"]).into(), layout }
    }

    fn on(&self, engine: &Testbed, script: &str) -> Command {
        engine.on(
            "docker",
            &format!("cd {}; export HOME=$PWD DOCKER_CONFIG=$PWD/.docker; {script}", self.layout.folder().display()),
        )
    }

    fn assert_pulled_back(&self, sources: &[(&str, &str, Manifest)]) {
        for &(source, name, manifest) in sources {
            let served = Server::cli([self.layout.folder().join(source)]);
            assert_eq!(served.process.stderr().contains("digest is new"), manifest == Manifest::Ours, "{source}");
            let copy = format!("skopeo --insecure-policy copy -q --src-tls-verify=false docker://{}", served.address);
            self.layout.shell(&format!("{copy}/{name} dir:back-{source}")).ok();
            let pulled = std::fs::read(self.layout.folder().join(format!("back-{source}/manifest.json"))).unwrap();
            assert_eq!(serde_json::from_slice::<Value>(&pulled).unwrap()["config"]["digest"], self.config, "{source}");
            assert!(manifest != Manifest::Original || Digest::of(&pulled).as_str() == self.manifest, "{source}");
        }
    }
}

fn newest_engine(name: &str, flags: &str) -> Testbed {
    Testbed::docker(name, tools::releases().last().unwrap(), flags)
}

fn skopeo_crane_and_oras() {
    let sample = Sample::new();
    let server = Server::cli([sample.layout.path()]);
    let (remote, copy) = (format!("{}/team/app:1", server.address), "skopeo --insecure-policy copy -q oci:layout");
    let script = format!(
        "{copy} docker-archive:skopeo-docker:{APP}; {copy} oci-archive:skopeo-oci:{APP}
         {copy} oci:skopeo-tag:1; {copy} dir:skopeo-dir
         crane pull --insecure {remote} crane-tar; crane pull --insecure --format legacy {remote} crane-legacy
         crane pull --insecure --format oci {remote} crane-oci; oras cp --from-plain-http {remote} --to-oci-layout oras:1"
    );
    sample.layout.shell(&script).ok();
    let crane_name = remote.replacen(':', "__", 1);
    sample.assert_pulled_back(&[
        ("skopeo-docker", APP, Manifest::Ours),
        ("skopeo-oci", APP, Manifest::Original),
        ("skopeo-tag", "skopeo-tag:1", Manifest::Original),
        ("skopeo-dir", "skopeo-dir:latest", Manifest::Original),
        ("crane-tar", &crane_name, Manifest::Ours),
        ("crane-legacy", &crane_name, Manifest::Ours),
        ("crane-oci", "crane-oci:latest", Manifest::Original),
        ("oras", "oras:1", Manifest::Original),
    ]);
}

fn docker_and_ctr() {
    for release in tools::releases() {
        let (sample, engine) = (Sample::new(), Testbed::docker("sources", &release, ""));
        let (config, ctr) = (&sample.config, "ctr --address /run/docker/containerd/containerd.sock");
        let script = format!(
            "skopeo --insecure-policy copy -q oci:layout docker-archive:skopeo:{APP}; docker load -i skopeo
             docker save -o docker {APP}; docker save -o docker-id {config}; docker export -o export $(docker create {APP})
             {ctr} images import layout.tar; {ctr} images export ctr {APP}"
        );
        sample.on(&engine, &script).ok();
        let saved =
            if engine.version_on("docker", "dockerd --version") < (25, 0) { Manifest::Ours } else { Manifest::Tools };
        sample.assert_pulled_back(&[
            ("docker", APP, saved),
            ("docker-id", "docker-id:latest", saved),
            ("ctr", APP, Manifest::Original),
        ]);
        // Docker itself takes the manifest that is served for its archive, and arrives at the same image ID.
        let round_trip = format!(
            "docker save {APP} | $OCISEED pack - --to piped; docker system prune -af >&2
             $OCISEED serve piped >&2 & trap 'kill $!' EXIT; curl -fs --retry 8 --retry-all-errors http://127.0.0.1:5000/v2/ >&2
             docker run --rm 127.0.0.1:5000/{APP}; docker images -q --no-trunc"
        );
        assert!(sample.on(&engine, &round_trip).ok().stdout.ends_with(&format!("hello\n{config}\n")));
        sample.layout.shell("$OCISEED inspect export").fails(&["docker export", "docker save"]);
    }
}

/// It needs no engine, only a host whose `/var/lib`, `/etc` and `/run` it may write to.
fn podman() {
    let (sample, host) = (Sample::new(), newest_engine("podman", ""));
    let script = format!(
        r#"mkdir -p .config/containers; echo '{{"default": [{{"type": "insecureAcceptAnything"}}]}}' >.config/containers/policy.json
           printf '[engine]\nlock_type = "file"\n' >podman.conf; export CONTAINERS_CONF=$PWD/podman.conf
           podman() {{ command podman --storage-driver vfs --root $PWD/store --cgroup-manager cgroupfs "$@"; }}
           $OCISEED serve layout >&2 & trap 'kill $!' EXIT; curl -fs --retry 8 --retry-all-errors http://127.0.0.1:5000/v2/
           podman pull --tls-verify=false 127.0.0.1:5000/{APP}; podman tag 127.0.0.1:5000/{APP} {APP} mine
           for format in docker-archive oci-archive oci-dir; do podman save --format $format -o $format {APP}; done
           podman save --multi-image-archive -o both {APP} mine"#
    );
    sample.on(&host, &script).ok();
    sample.assert_pulled_back(&[
        ("docker-archive", APP, Manifest::Ours),
        ("oci-archive", APP, Manifest::Tools),
        ("oci-dir", APP, Manifest::Tools),
        ("both", "localhost/mine:latest", Manifest::Ours),
    ]);
}

fn buildx_and_dockers_containerd_store() {
    let sample = Sample::new();
    // A new engine for each step: the builder's store keeps the other platform's blobs until it collects its garbage.
    let run = |script| sample.on(&newest_engine("buildx", "--containerd-store"), script).ok().stdout;
    let build = r"mkdir context; echo hello >context/message; printf 'FROM scratch\nCOPY message /\n' >context/Dockerfile
        docker-buildx build -q context --platform linux/amd64,linux/arm64 --provenance=true -t a.io/built:1 -o type=oci,dest=built";
    let pull = "$OCISEED serve built >&2 & trap 'kill $!' EXIT; curl -fs --retry 8 --retry-all-errors http://127.0.0.1:5000/v2/ >&2
        docker pull 127.0.0.1:5000/built:1 >&2; docker tag 127.0.0.1:5000/built:1 a.io/built:1; docker save -o saved a.io/built:1";
    let printed = run(build);
    let index = printed.trim();
    run(pull);

    // Docker has pulled one platform, and saves the whole index without the other.
    let both = json!(["linux/amd64", "linux/arm64"]);
    for (source, platforms) in [("built", both), ("saved", json!([format!("linux/{HOST_ARCH}")]))] {
        assert_eq!(listed(&sample.layout, source), [format!("a.io/built:1 {index}")]);
        let packed = sample.layout.shell(&format!("$OCISEED pack {source} --to {source}-payload -o json")).ok().json();
        assert_eq!(packed["images"][0]["platforms"], platforms);
    }
    let server = Server::cli([sample.layout.folder().join("built-payload")]);
    let children = server.get("/v2/built/manifests/1").json()["manifests"].as_array().unwrap().clone();
    assert_eq!(
        children.iter().filter(|child| server.digest("built", digest(child)).is_some()).count(),
        4,
        "with attestations"
    );
}
