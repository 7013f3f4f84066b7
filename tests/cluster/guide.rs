//! Runs the commands of the guides in `docs/`, as they stand there.

use crate::site::app;
use libtest_mimic::Trial;
use ociseed_tests::cluster::{PAUSE, Testbed};
use ociseed_tests::docker_registry::DockerRegistry;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::pool;
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::server::Server;
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*, hello_program, repository};
use ociseed_tests::vendor::{STABLE, Vendor};
use serde_json::json;

pub fn all() -> Vec<Trial> {
    tests![[Testbed, Tools("docker-registry helm cosign")] =>
        a_permanent_registry_comes_into_an_empty_cluster, the_monthly_update, an_update_with_patches, a_chart_runs_from_a_seed_with_no_mirror, one_stick, one_stick_each_month]
}

fn script_of(guide: &str) -> String {
    let commands: String = guide.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    format!("ociseed() {{ $OCISEED \"$@\"; }}\n{commands}")
}

fn a_permanent_registry_comes_into_an_empty_cluster() {
    let (cluster, layout) = (pool::take(), app("hello"));
    cluster.control().arg("docker").ok();
    let before = cluster.objects(None);
    let script =
        format!("tar -C layout -cf app.tar .; {}", script_of(include_str!("../../docs/permanent-registry.md")));
    let outcome =
        cluster.aim(layout.shell(&script)).ok().says(&["these need the seed", "Deployment registry/registry"]);

    let pull = format!("127.0.0.1:30500/{APP}");
    assert!(outcome.stdout.contains(&pull), "{}", outcome.stdout);
    assert_eq!(cluster.run_on("node2", &pull), "hello");
    let push = |service| cluster.ociseed(&format!("push {} --to-service {service}", layout.path().display()));
    push("registry/registry:1").fails(&["has no port 1", "it has 5000"]);
    push("registry/absent:5000").fails(&["there is no Service"]);
    let named = push("registry/registry:5000 --to images.example.com/site -o json").ok().json();
    assert_eq!(named["images"][0]["pull"], format!("images.example.com/site/{APP}"));
    ociseed_tests::snapshot::assert_shape("push.txt", &named);
    cluster.kubectl("delete namespace registry").ok();
    cluster.assert_holds(&before, None);
}

fn an_update_with_patches() {
    let (cluster, mut layout) = (pool::borrow(), Layout::default());
    cluster.add_namespace("ociseed", "privileged");
    let before = cluster.objects(Some("ociseed"));
    for tag in ["1", "2", "3"] {
        let layer = layout.layer(&[("hello", hello_program()), ("message", tag.as_bytes())]);
        layout.name(&layout.image(HOST_ARCH, &[layer]), &format!("a.io/app:{tag}"));
    }
    let run = |script: &str| cluster.aim(layout.shell(script));
    run("$OCISEED up layout --only '*:1' --via stream; $OCISEED pack layout --only '*:2' --since seed://seed --to delta2
         $OCISEED pack layout --only '*:2' --to v2; $OCISEED pack layout --only '*:3' --since v2 --to delta3")
        .ok();
    run("$OCISEED add delta3").fails(&["a.io/app:3 lacks 1 blob"]);
    for (command, tag) in [("add delta2", "2"), ("up delta3 --yes", "3")] {
        run(&format!("$OCISEED {command}")).ok().says(&["Rebuilding layers from patches"]);
        assert_eq!(cluster.run_on("node2", &format!("127.0.0.1:30050/a.io/app:{tag}")), tag);
    }
    cluster.down_to(&before, Some("ociseed"), "");
}

/// The part on `apply`, and the part on images alone.
fn monthly_guide() -> (&'static str, &'static str) {
    include_str!("../../docs/monthly-update.md").split_once("## Images without an application").unwrap()
}

fn first_yaml_in(guide: &str) -> &str {
    guide.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap()
}

fn one_stick_each_month() {
    let cluster = pool::borrow();
    let mut vendor = Vendor::new(&[]);
    vendor.publish(&[(STABLE, "hello")]);
    vendor.write("ociseed.yaml", first_yaml_in(monthly_guide().0));
    vendor.write("operator.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: operator}}");
    vendor.write("values.yaml", "{greeting: the vendor's, password: secret}");
    vendor.write("north.yaml", "greeting: north's");
    let said = ["Application: shop 1.5.0 is installed", "shop is back at 1.4.0"];
    vendor.run(&script_of(monthly_guide().0), |script| cluster.aim(script)).exits(0).prints(&said);
    assert_eq!(cluster.kubectl("-n shop logs deployment/shop").ok().stdout, "hello\n");
    assert_eq!(
        cluster.item("configmaps -n shop", "shop").unwrap()["data"],
        json!({"greeting": "north's", "password": "secret"})
    );
    assert!(cluster.item("configmaps -n ops", "operator").is_some());
    assert_eq!(cluster.ociseed("status -o json").ok().json()["keys"].as_array().unwrap().len(), 1);
    cluster.ociseed("down --yes").ok();
}

fn the_monthly_update() {
    let cluster = pool::borrow();
    cluster.add_namespace("ociseed", "privileged");
    let before = cluster.objects(Some("ociseed"));
    cluster.ociseed("up --mirror --via stream").arg(Layout::of_app(APP, "one", 2 << 20).0.path()).ok();
    let container = json!({"name": "app", "image": APP, "env": [{"name": "STAY", "value": "1"}]});
    let pod =
        json!({"containers": [container], "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": false});
    let spec =
        json!({"selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"labels": {"a": "b"}}, "spec": pod}});
    cluster.apply(&[json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "app"}, "spec": spec})]);

    let (next, _) = Layout::of_app("example.com/team/app:2", "two", 2 << 20);
    let script = format!("tar -C layout -cf app-2.tar .; {}", script_of(monthly_guide().1));
    cluster.aim(next.shell(&script)).ok().says(&["leaves out 2 layers", "removed example.com/team/app:1"]);
    let compare = "$OCISEED pack layout --to direct; $OCISEED pack seed://seed --only '*' --to copy; diff -r -x settings.json direct copy";
    cluster.aim(next.shell(compare)).ok();
    cluster.kubectl("rollout status deployment/app").ok();
    assert_eq!(cluster.kubectl("logs deployment/app").ok().stdout, "two\n");

    // A tag moves, and the command that the warning gives makes the node run the new image. Another host comes and goes.
    let (mut moved, image) = Layout::of_app("example.com/team/app:2", "moved", 1000);
    moved.name(&image, "a.io/other:1");
    let run = || cluster.run_with("node2", "example.com/team/app:2", json!({}), "IfNotPresent");
    cluster
        .ociseed("add")
        .arg(moved.path())
        .ok()
        .says(&["`ociseed load --mirror`", "--mirror: example.com -> a.io,example.com"]);
    assert_eq!(run(), "two");
    cluster.ociseed("rm example.com/team/app").fails(&["Deployment default/app"]);
    cluster.kubectl("delete deployment app").ok();
    cluster.ociseed("load --mirror").ok();
    assert_eq!((run(), cluster.run_on("node1", "a.io/other:1")), ("moved".into(), "moved".into()));
    cluster.ociseed("rm a.io/other").ok();
    assert_eq!(cluster.on("node1", "ls /etc/containerd/certs.d").ok().stdout, "example.com\n");
    let registry = DockerRegistry::plain();
    let pushed = cluster
        .ociseed(&format!("push seed://ociseed/seed --to {} --plain-http -o json", registry.address))
        .ok()
        .json();
    assert_eq!(pushed["images"][0]["digest"], image["digest"]);
    cluster.down_to(&before, Some("ociseed"), "");
}

fn a_chart_runs_from_a_seed_with_no_mirror() {
    let (cluster, mut layout) = (pool::borrow(), app("hello"));
    layout.name(&layout.app("migrated", 0), "example.com/team/migration:1");
    ["ociseed", "site"].iter().for_each(|namespace| cluster.add_namespace(namespace, "restricted"));
    let (before, origin) = (cluster.objects(Some("ociseed")), Server::cli([layout.path()]));
    let values = json!({"migration": {"enabled": true}});
    let setting = format!(
        "cp -r $0 chart; echo '{values}' >site.yaml
        export HELM_{{DATA,CACHE,CONFIG}}_HOME=$PWD/helm HELM_NAMESPACE=site PATH=$(dirname $OCISEED):$PATH"
    );
    let pack = format!("pack --from-mirror example.com=http://{} --manifests", origin.address);
    let guide = script_of(include_str!("../../docs/charts.md")).replace("pack --manifests", &pack);
    let mut script = cluster.aim(layout.shell(&format!("{setting}\n{guide}")));
    script.arg(repository().join("tests/fixtures/chart")).ok().says(&["need 2 images, and none is missing"]);

    assert_eq!(cluster.kubectl("-n site logs migration").ok().stdout, "migrated\n");
    assert_eq!(cluster.kubectl("-n site logs deployment/app").ok().stdout, "hello\n");
    for pod in cluster.items("pods -n site") {
        let image = pod["spec"]["containers"][0]["image"].as_str().unwrap();
        assert!(image.starts_with("127.0.0.1:30050/") && image.contains(":1@sha256:"), "{image}");
    }
    for node in ["node1", "node2"] {
        cluster.on(node, "! ls /etc/containerd/certs.d/*").ok();
    }
    cluster.kubectl("-n site delete deployment/app pod/migration secret/sh.helm.release.v1.app.v1").ok();
    cluster.down_to(&before, Some("ociseed"), "");
}

fn one_stick() {
    let (reference, guide) = include_str!("../../docs/declaration.md").split_once("## Install by hand").unwrap();
    let (cluster, mut layout) = (pool::borrow(), app("hello"));
    layout.name(&layout.app("migrated", 0), "example.com/team/migration:1");
    layout.name(&layout.app("tools", 0), "example.com/team/tools:1");
    cluster.add_namespace("ociseed", "privileged");
    let (before, origin) = (cluster.objects(Some("ociseed")), Server::cli([layout.path()]));
    let declaration = first_yaml_in(guide);
    std::fs::write(layout.folder().join("ociseed.yaml"), declaration).unwrap();
    let setting = "export HELM_{DATA,CACHE,CONFIG}_HOME=$PWD/helm HELM_NAMESPACE=ociseed COSIGN_PASSWORD=";
    let run = |script: &str| {
        let script = script.replace(
            "pack ociseed.yaml",
            &format!("pack ociseed.yaml --from-mirror example.com=http://{}", origin.address),
        );
        cluster.aim(layout.shell(&format!("{setting}\n{script}")))
    };
    let files =
        "cp -r $0 shop; sed -i 's/^name:.*/name: shop/' shop/Chart.yaml; echo 'migration: {enabled: true}' >site.yaml";
    run(files).arg(repository().join("tests/fixtures/chart")).ok();
    run(&(script_of(guide) + &script_of(reference))).ok().says(&["signature is valid"]).never_says("warning");
    assert_eq!(cluster.kubectl("-n ociseed logs deployment/app").ok().stdout, "hello\n");
    assert_eq!(cluster.on("node1", "ls /etc/containerd/certs.d").ok().stdout, "example.com\n");

    // The seed remembers the key, gives the files back, and has nodes pull only images.
    run("$OCISEED add layout").fails(&["The seed was given --signed-by", "it is not a payload"]);
    run("$OCISEED up usb/seed --mirror").fails(&["by which new payloads must be signed"]);
    run("$OCISEED extract seed://seed --to again; diff -r app again; $OCISEED load --mirror").ok();
    run("helm uninstall shop --wait; kubectl -n ociseed delete pod migration").ok();
    install_from_a_pod(&cluster);
    let pruned = run("$OCISEED prune --yes -o json").ok().json();
    assert_eq!(pruned["changes"]["removed"], json!(["example.com/team/migration:1", "example.com/team/tools:1"]));
    run("$OCISEED rm charts/shop").fails(&["Helm release ociseed/shop"]);
    run("helm uninstall shop --wait; kubectl -n ociseed delete pod/helm rolebinding/helm").ok();
    cluster.down_to(&before, Some("ociseed"), "");
}

/// The pod borrows the node's helm, and the cluster has no DNS.
fn install_from_a_pod(cluster: &Testbed) {
    let helm = ociseed_tests::tools::command("sh").args(["-c", "readlink -f $(command -v helm)"]).ok().stdout;
    let borrowed = ["/lib", "/lib64", helm.trim()].into_iter().filter(|path| std::path::Path::new(path).exists());
    let mut volumes = vec![json!({"name": "login", "secret": {"secretName": "seed-pull"}})];
    let mut mounts = vec![json!({"name": "login", "mountPath": "/login"})];
    for (number, path) in borrowed.enumerate() {
        volumes.push(json!({"name": format!("host-{number}"), "hostPath": {"path": path}}));
        mounts.push(json!({"name": format!("host-{number}"), "mountPath": path, "readOnly": true}));
    }
    let arguments = "install shop oci://seed.ociseed.svc:5000/charts/shop --ca-file /login/ca.crt --registry-config /login/.dockerconfigjson --wait";
    let container = json!({
        "name": "helm", "image": PAUSE, "command": [helm.trim()], "args": Vec::from_iter(arguments.split(' ')), "volumeMounts": mounts,
        "env": [{"name": "KUBERNETES_SERVICE_HOST", "value": "10.213.0.1"}, {"name": "KUBERNETES_SERVICE_PORT", "value": "6443"}],
        "securityContext": {"runAsUser": 0},
    });
    let address = &cluster.item("services -n ociseed", "seed").unwrap()["spec"]["clusterIP"];
    let spec = json!({"containers": [container], "volumes": volumes, "restartPolicy": "Never", "nodeName": "node1",
        "hostAliases": [{"ip": address, "hostnames": ["seed.ociseed.svc"]}]});
    // The testbed's API server has no route back to pods.
    cluster.on("hub", "ip route replace 10.214.1.0/24 via 10.213.0.11").ok();
    cluster
        .kubectl("-n ociseed create rolebinding helm --clusterrole cluster-admin --serviceaccount ociseed:default")
        .ok();
    cluster.apply(&[
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "helm", "namespace": "ociseed"}, "spec": spec}),
    ]);
    let phase = eventually("helm to end", || {
        let phase = cluster.item("pods -n ociseed", "helm")?["status"]["phase"].clone();
        (phase == "Succeeded" || phase == "Failed").then_some(phase)
    });
    assert_eq!(phase, "Succeeded", "{}", cluster.kubectl("-n ociseed logs helm").ok().stdout);
    assert_eq!(cluster.kubectl("-n ociseed logs deployment/app").ok().stdout, "hello\n");
}
