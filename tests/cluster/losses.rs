//! The commands that can destroy, on a terminal and with none.

use crate::site::{Site, app, name_of, names_in};
use libtest_mimic::Trial;
use ociseed_tests::cluster::PAUSE;
use ociseed_tests::layout::{APP, Layout, digest};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*};
use serde_json::json;

pub fn all() -> Vec<Trial> {
    tests![[Testbed, Tools("script helm openssl")] => up_and_down_ask_first, prune_spares_all_that_could_pull_again, a_seed_remembers_its_keys_and_a_backup_its_settings,
        a_moved_tag_and_an_injected_sidecar_keep_their_images, a_backup_gives_way_only_to_one_of_the_same_seed, down_asks_for_the_sake_of_a_chart]
}

fn data(names: &[&str]) -> Layout {
    let mut layout = Layout::default();
    for name in names {
        layout.name(&layout.image(HOST_ARCH, &[layout.layer(&[("name", name.as_bytes())])]), name);
    }
    layout
}

fn names(site: &Site) -> Vec<String> {
    names_in(&site.ociseed("status -o json").ok().json()).into_iter().map(String::from).collect()
}

fn up_and_down_ask_first() {
    let (site, oops) = (Site::new("asking", "restricted"), data(&["a.io/oops:1"]));
    site.up(&app("hello"), "--via stream --no-probe").ok();
    site.kubectl(&format!("create deployment web --replicas 0 --image 127.0.0.1:{}/{APP}", site.port)).ok();
    let answering = |answer: &str, line: &str| {
        let script = format!(r#"echo {answer} | script -qec "$OCISEED {line} -n asking" /dev/null"#);
        let outcome = site.cluster.aim(oops.shell(&script)).outcome();
        assert!(outcome.stdout.contains("Go on? [y/N]"), "{}", outcome.stdout);
        outcome
    };
    let before = site.versions();
    let losses = [
        &format!("the image {APP}"),
        "1 of its 2 replicas",
        "its lasting storage",
        "`ociseed add SOURCE… -n asking`",
        "--yes",
    ];
    site.up(&oops, "--storage temporary --replicas 1").fails(&losses);
    site.ociseed("down").fails(&["Deployment asking/web", "--yes"]);
    for (answer, line) in [("n", "up layout"), ("", "down")] {
        assert!(answering(answer, line).exits(1).stdout.contains("nothing was changed"));
    }
    assert_eq!(site.versions(), before);

    site.ociseed("add --no-probe").arg(oops.path()).ok();
    site.ociseed("add --no-probe").arg(app("hello").path()).ok();
    assert!(answering("y", "prune --no-probe").exits(0).stdout.contains("removed a.io/oops:1"));
    answering("yes", "up layout --no-probe").exits(0);
    assert_eq!(names(&site), ["a.io/oops:1"]);
    answering("y", "down").exits(0);
    site.kubectl("delete deployment web --cascade=foreground").ok();
    site.assert_as_found();
}

fn prune_spares_all_that_could_pull_again() {
    let site = Site::new("pruned", "restricted");
    let needed = ["a.io/hook:1", "a.io/operand:1", "a.io/release:1", "a.io/release:2", "a.io/web:1", "a.io/web:2"];
    let layout = data(&[&needed[..], &["b.io/idle:2", "b.io/idle:3", "b.io/other:1"]].concat());
    site.up(&layout, "--no-probe").ok();
    site.ociseed("add --no-probe").arg(data(&["b.io/idle:1"]).path()).ok();

    let seed = format!("127.0.0.1:{}/a.io", site.port);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"plural": "caches", "kind": "Cache"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]});
    site.cluster.apply(&[json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "caches.example.com"}, "spec": spec})]);
    let cache = json!({"apiVersion": "example.com/v1", "kind": "Cache", "metadata": {"name": "c"},
        "spec": {"image": {"repository": format!("{seed}/operand"), "tag": "1"}}});
    let pod = |image: &str| json!({"containers": [{"name": "c", "image": format!("{seed}/{image}")}], "restartPolicy": "Never"});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "held-{{ .Values.tag }}"}, "spec": {"suspend": true, "template": {"spec": pod("release:{{ .Values.tag }}")}}});
    let hook = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "hook", "annotations": {"helm.sh/hook": "test"}}, "spec": pod("hook:1")});
    let script = format!(
        r#"export HELM_{{DATA,CACHE,CONFIG}}_HOME=$PWD/helm HELM_NAMESPACE=pruned
        mkdir -p chart/templates; printf 'apiVersion: v2\nname: shop\nversion: 1.0.0\n' >chart/Chart.yaml
        echo '{job}' >chart/templates/job.yaml; echo '{hook}' >chart/templates/hook.yaml
        helm install shop chart --set tag=1; helm upgrade shop chart --set tag=2
        kubectl wait crd/caches.example.com --for condition=Established; echo '{cache}' | kubectl -n pruned create -f -
        kubectl -n pruned create deployment web --replicas 0 --image {seed}/web:1
        kubectl -n pruned rollout status deployment/web; kubectl -n pruned set image deployment/web web={seed}/web:2"#
    );
    site.cluster.aim(layout.shell(&script)).ok();

    let users =
        ["Deployment pruned/web (an earlier revision)", "Cache pruned/c", "Helm release pruned/shop, revision 1"];
    site.ociseed("rm a.io/*:1").fails(&users).says(&["--force"]);
    let status = site.ociseed("status -o json").ok().json();
    assert_eq!(
        (&status["images"][1]["usedBy"], &status["images"][6]["usedBy"]),
        (&json!(["Cache pruned/c"]), &json!([]))
    );
    assert!(site.ociseed("status").ok().stdout.contains(users[0]));
    site.ociseed("prune").fails(&["Sparing 1 unused image", "nothing in the cluster needs 3 images", "--yes"]);
    let prune =
        |flags: &str| site.ociseed(&format!("prune --yes --no-probe -o json {flags}")).ok().json()["removed"].take();
    assert_eq!(prune("--keep 1"), json!(["b.io/idle:2", "b.io/idle:3"]));
    assert_eq!(prune(""), json!(["b.io/other:1"]));
    let before = site.versions();
    assert_eq!((prune(""), site.versions()), (json!([]), before));
    site.ociseed("rm b.io/idle:1 --no-probe").ok();
    assert_eq!(names(&site), needed);

    site.kubectl("delete deployment/web job/held-2 caches/c").ok();
    site.kubectl("delete secrets -l owner=helm").ok();
    site.kubectl("delete crd caches.example.com").ok();
    eventually("the old ReplicaSets to go", || site.items("replicasets -l app=web").is_empty().then_some(()));
    site.down("");
}

fn a_seed_remembers_its_keys_and_a_backup_its_settings() {
    let (site, layout) = (Site::new("remembering", "restricted"), app("hello"));
    let run = |script: &str| site.cluster.aim(layout.shell(&format!("$OCISEED {script}")));
    site.up(&layout, "--no-probe").ok();
    layout.shell("openssl genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256 | openssl pkey -pubout >key.pub").ok();
    run("add -n remembering --alias a=b").outcome().exits(2);
    run("add -n remembering --no-probe --verify-key key.pub --label team=a").ok().says(&["--label team: (none) -> a"]);
    site.ociseed("add").arg(data(&["a.io/unsigned:1"]).path()).fails(&["--verify-key refuses", "a.io/unsigned:1"]);
    site.up(&layout, "").fails(&["by which new images must be signed"]);

    run("pack seed://remembering/seed --to backup").ok();
    site.down("");
    let restore = format!("up {}/backup --port {} --no-probe", layout.folder().display(), site.port);
    site.ociseed(&restore).fails(&["the backup has these keys"]);
    site.ociseed(&format!("{restore} --yes")).ok().says(&["not applied", "--label team: a"]).never_says("--port");
    site.ociseed("add").arg(data(&["a.io/unsigned:1"]).path()).fails(&["--verify-key refuses"]);
    site.down("");
}

fn a_moved_tag_and_an_injected_sidecar_keep_their_images() {
    let site = Site::new("superseding", "privileged");
    let (mut layout, first) = Layout::of_app(APP, "build 1", 1000);
    layout.name(&layout.app("sidecar", 1000), "a.io/sidecar:1");
    site.up(&layout, "--via stream --no-probe").ok();
    let registry = format!("127.0.0.1:{}", site.port);
    let pinned = format!("{registry}/{}@{}", APP.rsplit_once(':').unwrap().0, digest(&first));
    site.kubectl(&format!("create deployment pinned --replicas 0 --image {pinned}")).ok();
    // No workload names the image of an ephemeral container, nor that of an injected one.
    site.kubectl(&format!("create deployment web --image {PAUSE}")).ok();
    site.kubectl("rollout status deployment/web").ok();
    let pod = site.items("pods -l app=web").remove(0);
    site.kubectl(&format!("debug {} --image {registry}/a.io/sidecar:1", name_of(&pod))).ok();

    for build in ["build 2", "build 3"] {
        site.ociseed("add --no-probe").arg(app(build).path()).ok().says(&["superseded"]);
    }
    assert_eq!(site.cluster.run_on("node2", &pinned), "build 1");
    site.ociseed("prune --yes --no-probe").ok();
    let status = site.ociseed("status -o json").ok().json();
    assert_eq!(names_in(&status), ["a.io/sidecar:1", APP]);
    assert_eq!(status["superseded"].as_array().unwrap().len(), 1, "{status}");
    assert_eq!(status["superseded"][0]["usedBy"], json!(["Deployment superseding/pinned"]));
    assert_eq!(site.run_app(), "build 3");

    site.kubectl("delete deployments pinned web --cascade=foreground").ok();
    site.down("");
}

fn a_backup_gives_way_only_to_one_of_the_same_seed() {
    let (site, layout) = (Site::new("backed-up", "restricted"), data(&["a.io/one:1", "a.io/two:1"]));
    let pack = |words: &str| site.cluster.aim(layout.shell(&format!("$OCISEED pack {words} --to backup")));
    site.up(&layout, "--no-probe").ok();
    pack("seed://backed-up/seed").ok();
    pack("layout --only a.io/one:1").fails(&["is a backup", "a.io/two:1", "the seed's settings", "--yes"]);
    pack("seed://backed-up/seed --since layout").fails(&["is a backup", "a.io/one:1"]);
    site.ociseed("rm a.io/two:1 --no-probe").ok();
    pack("seed://backed-up/seed").ok();

    site.down("");
    site.up(&data(&["a.io/other:1"]), "--no-probe").ok();
    pack("seed://backed-up/seed").fails(&["is a backup", "a.io/one:1"]);
    pack("seed://backed-up/seed --yes").ok();
    site.down("");
}

fn down_asks_for_the_sake_of_a_chart() {
    let (site, folder) = (Site::new("charted", "restricted"), Layout::default());
    let script = format!(
        r#"mkdir -p chart/templates; printf 'apiVersion: v2\nname: wiki\nversion: 1.0.0\n' >chart/Chart.yaml
        printf 'apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: wiki\n' >chart/templates/map.yaml
        HELM_CACHE_HOME=$PWD/helm helm package chart; $OCISEED up --chart wiki-1.0.0.tgz --waive no-images -n charted --port {} --no-probe"#,
        site.port
    );
    site.cluster.aim(folder.shell(&script)).ok();
    let name = names(&site).remove(0);
    let (repository, _) = name.rsplit_once("/wiki:").unwrap();

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let kinds = [("helmreleases", "HelmRelease", "helm", "v2"), ("helmrepositories", "HelmRepository", "source", "v1")];
    let mut definitions = Vec::new();
    for (plural, kind, part, version) in kinds {
        let group = format!("{part}.toolkit.fluxcd.io");
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"plural": plural, "kind": kind},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}]});
        definitions.push(format!("crd/{plural}.{group}"));
        site.cluster.apply(&[json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")}, "spec": spec})]);
    }
    let definitions = definitions.join(" ");
    site.kubectl(&format!("wait {definitions} --for condition=Established")).ok();
    let source = json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "HelmRepository", "metadata": {"name": "seed"},
        "spec": {"type": "oci", "url": format!("oci://seed.charted.svc:5000/{repository}")}});
    let chart = json!({"chart": "wiki", "version": "1.0.0", "sourceRef": {"kind": "HelmRepository", "name": "seed"}});
    let release = json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": "wiki"},
        "spec": {"chart": {"spec": chart}}});
    site.kubectl("create -f -").ok_with_input(&format!("{source}{release}"));

    site.ociseed("down").fails(&["HelmRelease charted/wiki", "--yes"]);
    site.kubectl(&format!("delete {definitions}")).ok();
    site.down("");
}
