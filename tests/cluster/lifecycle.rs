//! A seed from `up` to `down`, when nothing is in its way.

use crate::site::{Site, app, name_of};
use libtest_mimic::Trial;
use ociseed_tests::cluster::PAUSE;
use ociseed_tests::layout::{APP, Layout, digest};
use ociseed_tests::process::Run;
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*};
use serde_json::json;

pub fn all() -> Vec<Trial> {
    tests![[Testbed] =>
        seeds_a_restricted_namespace_end_to_end, up_again_changes_only_what_changed, a_failed_replacement_leaves_the_old_seed,
        secrets_keep_the_images_out_of_configmaps, rendered_objects_give_a_working_seed, down_touches_nothing_else,
        a_namespace_goes_only_with_its_last_object, two_runs_at_once_give_one_whole_seed]
}

fn seeds_a_restricted_namespace_end_to_end() {
    let (site, (layout, image)) = (Site::new("end-to-end", "restricted"), Layout::of_app(APP, "hello", 3 << 20));
    layout.shell("tar -C layout -cf app.tar .").ok();
    let (archive, pull) = (layout.folder().join("app.tar"), format!("127.0.0.1:{}/{APP}", site.port));
    let up = site.ociseed(&format!("up {} --port {}", archive.display(), site.port)).ok();
    assert_eq!(up.says(&["open on every node address, without a password"]).stdout, format!("{pull}\n"));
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
    let ours = site.items("configmaps -l app.kubernetes.io/managed-by=ociseed");
    assert!(ours.len() > 4 && ours.iter().all(|map| map["immutable"] == true && name_of(map).starts_with("seed-")));

    let mut status = site.ociseed("status -o json").ok().json();
    assert!(status["images"][0]["size"].take().as_u64().unwrap() > 3 << 20);
    let listed = json!({"name": APP, "digest": digest(&image), "platforms": [format!("linux/{HOST_ARCH}")], "pull": pull, "size": null});
    let expected = json!({
        "namespace": site.namespace, "name": "seed", "registry": format!("127.0.0.1:{}", site.port), "via": "configmap",
        "expose": "node-port", "carrier": PAUSE, "node": spec["nodeName"], "healthy": true, "mirror": null, "images": [listed]});
    assert_eq!(status, expected);

    site.kubectl(&format!("delete pod {}", name_of(&pod))).ok();
    assert_ne!(name_of(&site.seed_pod()), name_of(&pod));
    assert_eq!(site.run_app(), "hello");
    site.down("");
    site.ociseed("status").fails(&["there is no seed"]);
    site.down("").says(&["nothing to do"]);
}

fn up_again_changes_only_what_changed() {
    let site = Site::new("again", "restricted");
    let (mut first, image) = Layout::of_app(APP, "first", 5 << 20);
    first.name(&image, "a.io/dropped:1");
    let api = site.cluster.proxy("");
    let result = site.up(&first, "-o json").ok().json();
    assert_ne!(result["proved"][0], site.seed_pod()["spec"]["nodeName"]);

    let versions = || {
        let objects = site.items("configmaps,services,serviceaccounts,networkpolicies,deployments,pods");
        objects.iter().map(|object| object["metadata"]["resourceVersion"].clone()).collect::<Vec<_>>()
    };
    let before = versions();
    // With no --port, the address stays.
    let again = api.route(site.ociseed(&format!("up {} -o json", first.path().display()))).ok().json();
    assert_eq!((&again["images"], versions()), (&result["images"], before));
    assert!(api.proxy.uploaded() < 50_000, "{}", api.proxy.uploaded());

    api.proxy.pass_all();
    let (second, _) = Layout::of_app(APP, "second", 5 << 20);
    api.route(site.up(&second, "")).ok().says(&["went away", "a.io/dropped:1"]);
    assert_eq!(api.proxy.count(|request| request.creates("configmaps")), 2, "the last chunk and seed.json");
    assert_eq!(site.run_app(), "second");
    let mounted = site.seed_pod()["spec"]["volumes"].to_string();
    assert!(
        site.items("configmaps -l app.kubernetes.io/instance=seed").iter().all(|map| mounted.contains(name_of(map)))
    );
    site.down("");
}

fn a_failed_replacement_leaves_the_old_seed() {
    let site = Site::new("replace", "restricted");
    site.up(&app("old"), "--no-probe").ok();
    let (before, pod) = (site.objects(), site.seed_pod());
    site.up(&app("new"), "--carrier a.io/absent:1")
        .fails(&["a.io/absent:1 is not on the node", "The old seed goes on serving"]);
    assert_eq!((site.run_app().as_str(), name_of(&site.seed_pod())), ("old", name_of(&pod)));
    ociseed_tests::process::eventually("the failed ReplicaSets to go", || (site.objects() == before).then_some(()));
    site.ociseed("status").ok();
    site.down("");
}

fn secrets_keep_the_images_out_of_configmaps() {
    let site = Site::new("secret", "restricted");
    site.up(&app("first"), "--via secret --no-probe").ok().says(&["can still pull"]);
    assert_eq!(site.up(&app("second"), "-o json").ok().json()["via"], "secret");
    let maps = site.items("configmaps -l app.kubernetes.io/instance=seed");
    assert!(matches!(&maps[..], [only] if name_of(only).starts_with("seed-injector-")));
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
        assert_eq!(site.run_app(), "rendered");
        let marked = site.items("configmaps,secrets,deployments -l 1_0=0755");
        assert!(
            marked.len() >= 4
                && marked.iter().all(|object| object["metadata"]["annotations"]["argocd.argoproj.io/sync-options"]
                    == "ServerSideApply=true")
        );
        ociseed_tests::process::eventually("status", || site.ociseed("status").outcome().is_ok().then_some(()));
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
    site.ociseed("down").ok().says(&["CronJob neighbours/user", "Removed the seed"]);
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
    cluster.ociseed("down -n made").ok();
    cluster.kubectl("get namespace made").fails(&["NotFound"]);
}

fn two_runs_at_once_give_one_whole_seed() {
    let site = Site::new("race", "restricted");
    let layouts = ["a", "b"].map(app);
    let outcomes =
        layouts.each_ref().map(|layout| site.up(layout, "--no-probe").start()).map(|run| run.wait().exits(0));
    let last = if outcomes[0].stderr.contains("Waiting for another run") { "a" } else { "b" };
    site.ociseed("status").ok();
    assert_eq!(site.run_app(), last);
    assert_eq!(site.items("configmaps -l app.kubernetes.io/instance=seed").len(), 3);
    site.down("");
}
