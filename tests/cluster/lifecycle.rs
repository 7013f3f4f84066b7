//! A seed from `up` to `down`, when nothing is in its way.

use crate::site::{Site, app, name_of};
use libtest_mimic::Trial;
use ociseed_tests::cluster::PAUSE;
use ociseed_tests::layout::{APP, Layout, digest};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::proxy::Request;
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*};
use serde_json::json;

pub fn all() -> Vec<Trial> {
    tests![[Testbed] =>
        seeds_a_restricted_namespace_end_to_end, two_seeds_cannot_both_have_a_port,
        secrets_keep_the_images_out_of_configmaps, rendered_objects_give_a_working_seed, down_touches_nothing_else,
        a_namespace_goes_only_with_its_last_object, two_runs_at_once_give_one_whole_seed]
}

fn seeds_a_restricted_namespace_end_to_end() {
    let (site, (layout, image)) = (Site::new("end-to-end", "restricted"), Layout::of_app(APP, "hello", 3 << 20));
    layout.shell("tar -C layout -cf app.tar .").ok();
    let (archive, pull) = (layout.folder().join("app.tar"), format!("127.0.0.1:{}/{APP}", site.port));
    let api = site.cluster.proxy("");
    let up = api.route(site.ociseed(&format!("up {} --port {}", archive.display(), site.port))).ok();
    assert_eq!(
        up.says(&[
            "Cluster: context test, at http://127.0.0.1:",
            "Anybody else needs the password in the Secret seed-pull"
        ])
        .stdout,
        format!("{pull}\n")
    );
    for node in ["node1", "node2"] {
        assert_eq!(site.cluster.run_on(node, &pull), "hello");
    }

    let pod = site.seed_pod();
    let (spec, resources) = (&pod["spec"], &pod["spec"]["containers"][0]["resources"]);
    assert_eq!(
        (&spec["automountServiceAccountToken"], &spec["containers"][0]["image"]),
        (&json!(false), &json!(PAUSE))
    );
    assert_eq!(
        *resources,
        json!({"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "1", "memory": "64Mi"}})
    );
    let ours = site.items("configmaps -l app.kubernetes.io/managed-by=ociseed,app.kubernetes.io/component!=record");
    assert!(ours.len() > 4 && ours.iter().all(|map| map["immutable"] == true && name_of(map).starts_with("seed-")));

    let mut status = site.ociseed("status -o json").ok().json();
    assert!(status["images"][0]["size"].take().as_u64().unwrap() > 3 << 20);
    let listed = json!({"name": APP, "digest": digest(&image), "platforms": [format!("linux/{HOST_ARCH}")], "pull": pull, "size": null, "usedBy": []});
    let expected = json!({
        "namespace": site.namespace, "name": "seed", "registry": format!("127.0.0.1:{}", site.port), "via": "configmap", "storage": "api",
        "expose": "node-port", "encrypted": false, "requireTls": false, "carrier": PAUSE, "node": spec["nodeName"], "healthy": true, "mirror": null, "images": [listed],
        "keep": false, "damaged": [], "superseded": [], "risks": [], "applications": [], "keys": [],
        "service": "seed.end-to-end.svc:5000", "pullSecret": "seed-pull", "allowFrom": [], "notSearched": [], "missing": [], "problems": [],
        "replicas": {"wanted": 1, "full": 1, "pods": [{"node": spec["nodeName"], "pod": name_of(&pod), "state": "full"}]}});
    assert_eq!(status, expected);

    site.kubectl(&format!("delete pod {}", name_of(&pod))).ok();
    assert_ne!(name_of(&site.seed_pod()), name_of(&pod));
    assert_eq!(site.run_moved_app(), "hello");
    api.route(site.ociseed("down")).ok();
    site.assert_as_found();
    let lists_all_pods = |request: &Request| {
        request.path.contains("/pods?") && !request.path.contains("dryRun") && !request.path.contains("Selector=")
    };
    assert_eq!(api.proxy.count(|request| request.method == "GET" && lists_all_pods(request)), 0);
    site.ociseed("status").fails(&["there is no seed"]);
    site.down("").says(&["nothing to do"]);
}

fn secrets_keep_the_images_out_of_configmaps() {
    let site = Site::new("secret", "restricted");
    site.up(&app("first"), "--via secret --no-probe").ok();
    assert_eq!(site.up(&app("second"), "--yes -o json").ok().json()["via"], "secret");
    let maps = site.items("configmaps -l app.kubernetes.io/instance=seed");
    let kinds: Vec<&str> = maps.iter().map(|map| name_of(map).split('-').nth(1).unwrap()).collect();
    assert_eq!(kinds, ["agent", "agent", "injector", "record"]);
    assert_eq!(site.run_app(), "second");
    site.down("");
}

fn rendered_objects_give_a_working_seed() {
    let (site, layout) = (Site::new("render", "privileged"), app("rendered"));
    let awkward = "no: #'\"$(x)\n---\n  ä\u{2028}\t";
    for flags in ["", "--via secret --expose host-network --no-namespace"] {
        let mut render = site.ociseed(&format!(
            "render {} --carrier {PAUSE} --arch {HOST_ARCH} --port {} {flags}",
            layout.path().display(),
            site.port
        ));
        render
            .env("KUBECONFIG", "/nonexistent")
            .words("--label on=no --label 1_0=0755 --annotation")
            .arg(format!("note={awkward}"));
        site.kubectl("apply --server-side -f -").ok_with_input(&render.ok().never_says("Argo").stdout);
        let pod = site.seed_pod();
        assert_eq!(
            (&pod["metadata"]["annotations"]["note"], &pod["metadata"]["labels"]["on"]),
            (&json!(awkward), &json!("no"))
        );
        assert_eq!(site.run_moved_app(), "rendered");
        let marked = site.items("configmaps,secrets,deployments -l 1_0=0755");
        assert!(
            marked.len() >= 4
                && marked.iter().all(|object| object["metadata"]["annotations"]["argocd.argoproj.io/sync-options"]
                    == "ServerSideApply=true")
        );
        eventually("status", || site.ociseed("status").outcome().is_ok().then_some(()));
        site.down("");
    }
    let (large, _) = Layout::of_data(APP, 8 << 20);
    large.shell(&format!("$OCISEED render layout --carrier {PAUSE} >/dev/null")).ok().says(&["Argo CD"]);
}

fn down_touches_nothing_else() {
    let (mut site, layout) = (Site::new("neighbours", "restricted"), app("hello"));
    let image = format!("127.0.0.1:{}/{APP}", site.port);
    let template = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": image}]}});
    site.furnish(&[
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "seed-notes", "labels": {"app.kubernetes.io/instance": "seed"}}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "taken"}}),
        json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "user"}, "spec": {"schedule": "@yearly", "jobTemplate": {"spec": {"template": template}}}}),
    ]);
    site.up(&layout, "--name taken").fails(&["ServiceAccount taken exists", "--name"]);
    site.down("--name taken");

    site.up(&layout, "--no-probe").ok();
    site.up(&layout, "--name second").fails(&["already taken by the seed neighbours/seed"]);
    site.ociseed(&format!("up {} --name second --no-probe --port {}", layout.path().display(), site.port + 1)).ok();
    let planned = site.ociseed("down --dry-run").ok().says(&["CronJob neighbours/user"]).stdout;
    assert!(
        planned.contains("Deployment seed\n") && !planned.contains("second") && !planned.contains("notes"),
        "{planned}"
    );
    site.ociseed("down --yes").ok().says(&["CronJob neighbours/user", "Removed the seed"]);
    assert_eq!(site.cluster.run_on("node1", &format!("127.0.0.1:{}/{APP}", site.port + 1)), "hello");
    site.down("--name second").never_says("CronJob");
}

fn a_namespace_goes_only_with_its_last_object() {
    let (site, layout) = (Site::new("owner", "restricted"), app("hello"));
    let cluster = &site.cluster;
    cluster
        .ociseed(&format!(
            "up {} -n made --pod-security restricted --no-probe --port {}",
            layout.path().display(),
            site.port
        ))
        .ok();
    assert_eq!(
        cluster
            .items("namespaces -l pod-security.kubernetes.io/enforce=restricted,app.kubernetes.io/managed-by=ociseed")
            .len(),
        1
    );
    cluster.kubectl("-n made create role mine --verb get --resource pods").ok();
    cluster.ociseed("down -n made").ok().says(&["stays", "Role mine"]);
    cluster.kubectl("-n made delete role mine").ok();

    // Somebody's finalizer holds the namespace, which `down` neither waits for nor strips.
    let set_finalizers = |list: &str| {
        cluster
            .kubectl("patch namespace made --type merge -p")
            .arg(format!(r#"{{"metadata": {{"finalizers": {list}}}}}"#))
            .ok();
    };
    set_finalizers(r#"["example.com/hold"]"#);
    cluster.ociseed("down -n made").ok();
    let namespace = cluster.item("namespaces", "made").unwrap();
    assert_eq!(namespace["status"]["phase"], "Terminating");
    assert_eq!(namespace["metadata"]["finalizers"][0], "example.com/hold");
    let up = format!("up {} -n made --no-probe --port {}", layout.path().display(), site.port);
    let mut up = cluster.ociseed(&up).start();
    up.after("Waiting for the old namespace");
    set_finalizers("null");
    up.wait().exits(0);
    cluster.ociseed("status -n made").ok();
    cluster.ociseed("down -n made").ok();
    cluster.kubectl("wait --for delete namespace/made").ok();
}

fn two_seeds_cannot_both_have_a_port() {
    let (sites, layout) = (["port-a", "port-b"].map(|name| Site::new(name, "privileged")), app("hello"));
    for exposures in [["auto", "auto"], ["auto", "host-network"]] {
        let start = |number: usize| {
            let flags = format!("--port {} --expose {}", sites[0].port, exposures[number]);
            sites[number].ociseed(&format!("up {} {flags}", layout.path().display())).start()
        };
        let outcomes = [0, 1].map(start).map(|run| run.wait());
        assert_eq!(
            outcomes.iter().filter(|outcome| outcome.is_ok()).count(),
            1,
            "{}{}",
            outcomes[0].stderr,
            outcomes[1].stderr
        );
        for (site, outcome) in sites.iter().zip(outcomes) {
            if outcome.is_ok() {
                site.ociseed("status").ok();
            } else {
                outcome.exits(1).says(&["already", "--port"]);
                site.assert_as_found();
            }
        }
        sites.iter().for_each(|site| drop(site.down("")));
    }
}

fn two_runs_at_once_give_one_whole_seed() {
    let site = Site::new("race", "restricted");
    let layouts = ["a", "b"].map(app);
    let outcomes =
        layouts.each_ref().map(|layout| site.up(layout, "--no-probe --yes").start()).map(|run| run.wait().exits(0));
    let last = if outcomes[0].stderr.contains("Waiting for another run") { "a" } else { "b" };
    site.ociseed("status").ok();
    assert_eq!(site.run_moved_app(), last);
    assert_eq!(site.items("configmaps -l app.kubernetes.io/instance=seed").len(), 6);
    site.down("");
}
