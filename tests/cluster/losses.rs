//! The commands that can destroy, on a terminal and with none.

use crate::site::{Site, app};
use libtest_mimic::Trial;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*};
use serde_json::{Value, json};

pub fn all() -> Vec<Trial> {
    tests![[Testbed, Tools("script helm openssl")] => up_and_down_ask_first, prune_spares_all_that_could_pull_again, a_seed_remembers_its_keys_and_a_backup_its_settings]
}

fn data(names: &[&str]) -> Layout {
    let mut layout = Layout::default();
    for name in names {
        layout.name(&layout.image(HOST_ARCH, &[layout.layer(&[("name", name.as_bytes())])]), name);
    }
    layout
}

fn names(site: &Site) -> Vec<Value> {
    site.ociseed("status -o json").ok().json()["images"]
        .as_array()
        .unwrap()
        .iter()
        .map(|image| image["name"].clone())
        .collect()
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
    site.ociseed("prune").fails(&["nothing in the cluster needs 4 images", "--yes"]);
    let prune =
        |flags: &str| site.ociseed(&format!("prune --yes --no-probe -o json {flags}")).ok().json()["removed"].take();
    assert_eq!(prune("--keep 1"), json!(["b.io/idle:2", "b.io/idle:3"]));
    assert_eq!(prune(""), json!(["b.io/idle:1", "b.io/other:1"]));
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
    site.ociseed(&format!("up {}/backup --port {} --no-probe", layout.folder().display(), site.port))
        .ok()
        .says(&["not applied", "--label team: a", "--verify-key"])
        .never_says("--port");
    site.down("");
}
