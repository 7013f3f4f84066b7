//! Seeds that earlier releases made, from the objects and the injectors in `fixtures/seed-record-*`.

use crate::access::status_of;
use crate::mirror::files;
use crate::site::{Site, name_of, names_in};
use base64::{Engine, engine::general_purpose::STANDARD};
use libtest_mimic::Trial;
use ociseed_registry::digest::Digest;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{Layout, digest, scratch};
use ociseed_tests::pool;
use ociseed_tests::process::{Outcome, Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::{Need::*, repository, shell};
use serde_json::{Value, json};
use std::fs;
use std::io::Read;
use std::path::PathBuf;

pub fn all() -> Vec<Trial> {
    tests![[Testbed, Machine("amd64")] => configmaps_of_the_first_release, secrets_of_the_first_release, a_stream_of_the_first_release, configmaps_of_the_second_release,
        secrets_of_the_second_release, a_stream_of_the_second_release, a_mirror_of_either_release,
        configmaps_of_the_third_release, a_stream_of_the_third_release, a_load_mirrors_a_seed_that_has_no_tls]
}

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/fixtures").join(name)
}

/// One of the fixtures.
#[derive(Clone, Copy)]
struct Released {
    release: u16,
    kind: &'static str,
}

impl Released {
    fn namespace(self) -> String {
        match self.release {
            1 => format!("released-{}", self.kind),
            release => format!("released-{release}-{}", self.kind),
        }
    }

    fn read(self, name: &str) -> Vec<u8> {
        fs::read(fixture(&format!("seed-record-{}/{name}", self.release))).unwrap()
    }

    fn is_stream(self) -> bool {
        self.kind == "stream" || (self.kind, self.release) == ("mirror", 2)
    }

    fn create(self, cluster: &Testbed) {
        let mut injector = Vec::new();
        flate2::read::GzDecoder::new(&self.read("injector-amd64.gz")[..]).read_to_end(&mut injector).unwrap();
        let mut list: Value = serde_json::from_slice(&self.read(&format!("{}.json", self.kind))).unwrap();
        for object in list["items"].as_array_mut().unwrap().iter_mut().filter(|own| name_of(own).contains("-injector-"))
        {
            object["binaryData"]["ociseed-injector"] = STANDARD.encode(&injector).into();
        }
        cluster.kubectl("create --field-manager ociseed -f -").ok_with_input(&list.to_string());
        if self.is_stream() {
            self.stream_payload(cluster);
        }
    }

    /// For one of the first two releases. Gives the seed's status once it has settled.
    fn restore(self, cluster: &Testbed) -> Value {
        self.create(cluster);
        let status = eventually("the released seed to settle", || {
            let status = cluster.ociseed(&format!("status -n {} -o json", self.namespace())).outcome().json();
            (status["problems"].as_array()?.len() == 1 + usize::from(self.is_stream())).then_some(status)
        });
        let says = |words| status["problems"].to_string().contains(words);
        assert_eq!((says("has no password"), says("not on lasting storage")), (true, self.is_stream()), "{status}");
        assert_eq!(status["problems"][0]["command"], format!("ociseed repair -n {}", self.namespace()));
        status
    }

    /// In that release's own protocol.
    fn stream_payload(self, cluster: &Testbed) {
        let (folder, mut stream) = (scratch(), Vec::new());
        shell(folder.path(), &format!("cat {}/chunk-* | tar -xz", fixture("payload-format-1").display())).ok();
        let mut send = |head: String, content: &[u8]| stream.extend([head.as_bytes(), b"\n", content].concat());
        let blob_line = |blob: &[u8]| format!("blob {} 0 {}", Digest::of(blob), blob.len());
        for file in fs::read_dir(folder.path().join("blobs/sha256")).unwrap() {
            let blob = fs::read(file.unwrap().path()).unwrap();
            send(blob_line(&blob), &blob);
        }
        let index = fs::read(folder.path().join("index.json")).unwrap();
        if self.release == 1 {
            send(format!("commit {} {}", Digest::of(&index), index.len()), &index);
        } else {
            send(blob_line(&index), &index);
            send(format!("serve {} 1", Digest::of(&index)), b"");
        }
        fs::write(folder.path().join("stream"), stream).unwrap();
        let (namespace, replicas) = (self.namespace(), usize::from(self.release.min(2)));
        let running = format!(
            "pods -n {namespace} -l app.kubernetes.io/component=registry --field-selector status.phase=Running"
        );
        for pod in eventually("the pods to run", || Some(cluster.items(&running)).filter(|pods| pods.len() == replicas))
        {
            let socket = if self.release == 3 { "--socket=/dev/shm/stream.sock" } else { "" };
            let receive = format!(
                "kubectl -n {namespace} exec -i {} -- /seed/bin/ociseed-injector receive {socket} <stream",
                name_of(&pod)
            );
            assert!(cluster.aim(shell(folder.path(), &receive)).ok().stdout.ends_with("done\n"));
        }
    }

    fn up(self, cluster: &Testbed, flags: &str) -> std::process::Command {
        cluster.ociseed(&format!(
            "up {} --any-platform -n {} {flags}",
            fixture("payload-format-1").display(),
            self.namespace()
        ))
    }

    /// Runs `command` while a node pulls, and checks that it leaves the seed in today's form.
    fn assert_moves(self, cluster: &Testbed, found: &Value, mut command: std::process::Command) -> Value {
        let (registry, pull) = found["images"][0]["pull"].as_str().unwrap().split_once('/').unwrap();
        let path = format!("/v2/{}/manifests/{}", pull.rsplit_once(':').unwrap().0, digest(&found["images"][0]));
        let port = found["registry"].as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap();
        let path = if found["registry"] == registry { path } else { format!("{path}?ns={registry}") };
        let pulls = || {
            cluster
                .on("node1", &format!("curl -fsS -m 2 --noproxy '*' http://127.0.0.1:{port}{path}"))
                .outcome()
                .is_ok()
        };
        eventually("a route to the seed", || pulls().then_some(()));
        let mut result = Value::Null;
        cluster.while_pulling("node1", port, &path, || {
            result = command.words("-o json").ok().never_says("went away").json()
        });
        let now = cluster.ociseed(&format!("status -n {} -o json", self.namespace())).ok().json();
        let (storage, replicas) = if self.is_stream() { ("node", 2) } else { ("api", 1) };
        assert_eq!(
            (&now["registry"], &now["storage"], &now["replicas"]["full"]),
            (&found["registry"], &json!(storage), &json!(replicas))
        );
        assert_eq!(now["images"].as_array().unwrap()[..3], found["images"].as_array().unwrap()[..]);
        assert!(cluster.item(&format!("configmaps -n {}", self.namespace()), "seed-record").is_some());
        let pods = cluster.seed_pods(&self.namespace());
        assert_eq!(
            cluster
                .on("hub", &status_of(&format!("{}:{port}", pods[0]["status"]["hostIP"].as_str().unwrap()), &path))
                .ok()
                .stdout,
            if self.kind == "mirror" { "000" } else { "401" }
        );
        result
    }
}

fn is_taken_over(release: u16, kind: &'static str, port: u16) {
    let released = Released { release, kind };
    let site = Site::new(released.namespace().leak(), "restricted");
    let (cluster, found) = (&site.cluster, released.restore(&site.cluster));
    assert_eq!((&found["via"], &found["registry"]), (&json!(kind), &json!(format!("127.0.0.1:{port}"))));
    assert_eq!(found["images"].as_array().unwrap().len(), 3);
    released.up(cluster, "--carrier a.io/absent:1").fails(&["The old seed goes on serving"]);
    assert_eq!(site.ociseed("status -o json").outcome().json(), found);
    site.down("");

    let (new, _) = Layout::of_data("z.io/new:1", 1000);
    let labelled = if release == 2 { "--label team=a" } else { "" };
    for command in [released.up(cluster, labelled), site.ociseed("repair")] {
        released.assert_moves(cluster, &released.restore(cluster), command);
        site.down("");
    }
    let added = released.assert_moves(
        cluster,
        &released.restore(cluster),
        site.ociseed(&format!("add {}", new.path().display())),
    );
    assert_eq!((&added["changes"]["added"], &added["via"]), (&json!(["z.io/new:1"]), &json!(kind)));
    assert_has_a_history(&site);
    site.down("");
}

fn configmaps_of_the_first_release() {
    is_taken_over(1, "configmap", 31001);
}

fn secrets_of_the_first_release() {
    is_taken_over(1, "secret", 31002);
}

fn a_stream_of_the_first_release() {
    is_taken_over(1, "stream", 31003);
}

fn configmaps_of_the_second_release() {
    is_taken_over(2, "configmap", 31011);
}

fn secrets_of_the_second_release() {
    is_taken_over(2, "secret", 31012);
}

fn a_stream_of_the_second_release() {
    is_taken_over(2, "stream", 31013);
}

fn a_mirror_of_either_release() {
    let cluster = pool::borrow();
    for released in [1, 2].map(|release| Released { release, kind: "mirror" }) {
        let namespace = &released.namespace();
        cluster.add_namespace(namespace, "privileged");
        let (before, files_before) = (cluster.objects(Some(namespace)), files(&cluster));
        let texts: Value = serde_json::from_slice(&released.read("hosts-files.json")).unwrap();
        for is_moved in [false, true] {
            for (host, text) in texts.as_object().unwrap() {
                for node in ["node1", "node2"] {
                    let write = format!("cd /etc/containerd/certs.d; mkdir {host}; cat >{host}/hosts.toml");
                    cluster.on(node, &write).ok_with_input(text.as_str().unwrap());
                }
            }
            let (found, mirrored) = (released.restore(&cluster), files(&cluster));
            assert_eq!(
                found["mirror"],
                json!({"registry": "127.0.0.1:5051", "hosts": ["docker.io", "example.com:5000"]})
            );
            if is_moved {
                let repair = cluster.ociseed(&format!("repair -n {namespace}"));
                let mut repaired = Value::Null;
                while_relays_change(&cluster, &found, || repaired = released.assert_moves(&cluster, &found, repair));
                assert_eq!((&repaired["mirror"], files(&cluster)), (&found["mirror"], mirrored));
            }
            cluster.down_to(&before, Some(namespace), "");
            assert_eq!(files(&cluster), files_before);
        }
    }
}

fn configmaps_of_the_third_release() {
    keeps_its_images(Released { release: 3, kind: "configmap" });
}

fn a_stream_of_the_third_release() {
    keeps_its_images(Released { release: 3, kind: "stream" });
}

fn a_load_mirrors_a_seed_that_has_no_tls() {
    let cluster = pool::borrow();
    let released = Released { release: 3, kind: "configmap" };
    let namespace = &released.namespace();
    cluster.add_namespace(namespace, "privileged");
    let before = cluster.objects(Some(namespace));
    released.create(&cluster);
    let status = || cluster.ociseed(&format!("status -n {namespace} -o json")).outcome();
    eventually("the released seed to be healthy", || Some(status()).filter(Outcome::is_ok));
    cluster.ociseed(&format!("load --mirror --any-platform -n {namespace}")).ok();
    assert_eq!(status().exits(0).json()["encrypted"], false);
    cluster.down_to(&before, Some(namespace), "");
}

/// Through an `add`, and through the loss of its record.
fn keeps_its_images(released: Released) {
    let site = Site::new(released.namespace().leak(), "privileged");
    let create = || {
        released.create(&site.cluster);
        eventually("the released seed to be healthy", || {
            Some(site.ociseed("status -o json").outcome()).filter(Outcome::is_ok)
        })
        .json()
    };
    let found = create();
    assert_eq!((names_in(&found).len(), &found["risks"][0]["kind"]), (3, &json!("port")));
    let (new, _) = Layout::of_app("z.io/new:1", "new", 1000);
    assert_eq!(found["encrypted"], false);
    let mut added = Value::Null;
    while_relays_change(&site.cluster, &found, || added = site.ociseed("add -o json").arg(new.path()).ok().json());
    assert_eq!(added["encrypted"], true);
    assert_eq!((&added["changes"]["added"], &added["changes"]["settings"]), (&json!(["z.io/new:1"]), &json!([])));
    assert_has_a_history(&site);
    let now = site.ociseed("status -o json").ok().json();
    assert_eq!(
        (&now["images"].as_array().unwrap()[..3], &now["risks"]),
        (&found["images"].as_array().unwrap()[..], &json!([]))
    );
    assert_eq!(site.cluster.run_on("node2", now["images"][3]["pull"].as_str().unwrap()), "new");
    site.down("");

    // The old relays speak plain HTTP until they are replaced.
    let found = create();
    while_relays_change(&site.cluster, &found, || {
        site.ociseed("add --require-tls").ok();
    });
    site.down("");

    create();
    site.kubectl("delete configmap/seed-record serviceaccount/seed").ok();
    let repaired = site.ociseed("repair -o json").ok().json();
    assert_eq!((names_in(&repaired), &repaired["registry"]), (names_in(&found), &found["registry"]));
    assert_eq!(repaired["risks"][0]["kind"], "keys");
    site.down("");
}

/// Runs `work` while a node pulls through its relay.
///
/// The relay of an earlier release ends at once when it is told to stop, and cuts a request that is in flight at that moment. So
/// one request may need a second try, which comes sooner than any pod could start.
fn while_relays_change(cluster: &Testbed, status: &Value, work: impl FnOnce()) {
    let (registry, name) = status["images"][0]["pull"].as_str().unwrap().split_once('/').unwrap();
    let path = format!("{}/manifests/{}", name.rsplit_once(':').unwrap().0, digest(&status["images"][0]));
    let relay = status["mirror"]["registry"].as_str().unwrap_or(registry);
    let url = format!("http://{relay}/v2/{path}");
    let folder = scratch();
    let script = format!(
        "pull() {{ curl -fsS -m 5 --noproxy '*' -o /dev/null '{url}'; }}
         until pull; do sleep 0.2; done; echo begun >&2
         until [[ -e {}/stop ]]; do pull || {{ echo again; sleep 0.05; pull; }}; sleep 0.1; done",
        folder.path().display()
    );
    let mut pulls = cluster.on("node1", &script).start();
    pulls.after("begun");
    work();
    fs::write(folder.path().join("stop"), "").unwrap();
    assert!(pulls.wait().exits(0).stdout.lines().count() <= 1);
}

fn assert_has_a_history(site: &Site) {
    let history = site.ociseed("history -o json").ok().json();
    let revisions = history["revisions"].as_array().unwrap();
    let last = revisions.last().unwrap();
    assert_eq!(
        (&revisions[0]["number"], &last["verb"], &last["added"]),
        (&json!(1), &json!("add"), &json!(["z.io/new:1"]))
    );
    assert!(last["user"].is_string(), "{history}");
}
