//! Replicas that refill each other, `repair`, and what `status` knows.

use crate::preflight::grant;
use crate::site::{Site, app, name_of};
use libtest_mimic::Trial;
use ociseed_registry::digest::Digest;
use ociseed_tests::cluster::PAUSE;
use ociseed_tests::layout::{APP, Layout, tar_of};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::snapshot::assert_shape;
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*, hello_program};
use serde_json::json;

/// By its label, since a repair that prefers another node gives it another name. Other tests change which node has most room.
const DELETE_DEPLOYMENT: &str = "delete deployment -l app.kubernetes.io/instance=seed --cascade=foreground";

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => replicas_refill_each_other_and_repair_restores_the_rest, repair_brings_back_a_seed_in_configmaps,
        a_tenants_roles_and_a_quota_of_one_pod_suffice]
}

/// As `docker save` writes it, with 16 MiB of text.
fn raw_app(message: &str) -> Layout {
    let (mut layout, text) = (Layout::default(), String::from_iter((0..1 << 20).map(|line| format!("{line:15}\n"))));
    let tar = tar_of(&[("text", text.as_bytes()), ("hello", hello_program()), ("message", message.as_bytes())]);
    let layer = (layout.blob(ociseed_registry::manifest::OCI_LAYER, &tar), Digest::of(&tar));
    layout.name(&layout.image(HOST_ARCH, &[layer]), APP);
    layout
}

fn replicas_refill_each_other_and_repair_restores_the_rest() {
    let site = Site::new("replicas", "restricted");
    let api = site.cluster.proxy("");
    let up = api.route(site.up(&raw_app("hello"), "--storage temporary -o json")).ok().json();
    assert_eq!(up["replicas"], json!({"wanted": 2, "full": 2}));
    assert!(api.proxy.uploaded() < 6 << 20, "it travels once, and compressed: {}", api.proxy.uploaded());
    let pods = site.cluster.seed_pods(site.namespace);
    assert_ne!(pods[0]["spec"]["nodeName"], pods[1]["spec"]["nodeName"]);

    let manifest = "/v2/example.com/team/app/manifests/1";
    site.cluster.while_pulling("node1", site.port, manifest, || site.cluster.replace_each_replica(site.namespace));
    // containerd 1.6 and 1.7 each take the layer as gzip, from replicas that got it from replicas.
    for node in ["node1", "node2"] {
        assert_eq!(site.cluster.run_on(node, &format!("127.0.0.1:{}/{APP}", site.port)), "hello");
    }
    let curl = |path: &str| site.cluster.on("node1", &format!("curl -sS --noproxy '*' http://{path}")).ok().stdout;
    let metrics = site
        .cluster
        .seed_pods(site.namespace)
        .into_iter()
        .map(|pod| curl(&format!("{}:5000/metrics", pod["status"]["podIP"].as_str().unwrap())));
    let sent = metrics.map(|text| {
        assert!(text.contains("\nociseed_replica_full 1\n"), "{text}");
        text.lines().find_map(|line| line.strip_prefix("ociseed_response_bytes_total ")?.parse::<u64>().ok()).unwrap()
    });
    assert!((1 << 20..16 << 20).contains(&sent.sum::<u64>()));

    for path in [
        "library/nginx/manifests/1.27?ns=docker.io",
        "example.com/team/app/manifests/2",
        "example.com/team/app/manifests/2",
    ] {
        curl(&format!("127.0.0.1:{}/v2/{path}", site.port));
    }
    let status = site.ociseed("status --nodes -o json").ok().json();
    let missing = json!([{"name": "example.com/team/app:2", "requests": 2}, {"name": "docker.io/library/nginx:1.27", "requests": 1}]);
    assert_eq!(
        (&status["missing"], &status["nodes"][1]),
        (&missing, &json!({"name": "node2", "reach": true, "mirror": null}))
    );
    assert!(site.ociseed("status").ok().stdout.contains("2 of 2 full"));

    let whole = site.items("deployments,services,configmaps,poddisruptionbudgets").len();
    site.kubectl("delete service/seed poddisruptionbudget/seed  configmap/seed-record").ok();
    // This one's successor has nowhere to copy from.
    site.kubectl(&format!("delete pod {}", name_of(&site.seed_pod()))).ok();
    let broken = site.ociseed("status --nodes -o json").fails(&["objects are gone", "cannot pull"]).json();
    assert_eq!(broken["problems"][0]["command"], "ociseed repair -n replicas");
    assert_shape("status.txt", &json!([status, broken["problems"]]));
    assert_eq!(site.ociseed("repair -o json").ok().json()["replicas"]["full"], 2);
    assert_eq!(site.items("deployments,services,configmaps,poddisruptionbudgets").len(), whole);

    site.kubectl(DELETE_DEPLOYMENT).ok();
    assert_eq!(
        site.ociseed("status -o json").fails(&[]).json()["problems"][0]["command"],
        "ociseed up SOURCE… -n replicas"
    );
    site.ociseed("repair").fails(&["no whole copy", "`ociseed up SOURCE… -n replicas`"]);
    site.down("");
}

fn repair_brings_back_a_seed_in_configmaps() {
    let site = Site::new("repaired", "restricted");
    site.up(&app("hello"), "--no-probe --replicas 2 --label team=a").ok();
    site.kubectl("delete deployment/seed service/seed --cascade=foreground").ok();
    let all = site.cluster.ociseed("status -A -o json").fails(&["repaired/seed is unhealthy"]).json();
    let own = all["seeds"].as_array().unwrap().iter().find(|seed| seed["namespace"] == "repaired").unwrap();
    assert_eq!(
        (&own["healthy"], &own["problems"][0]["command"]),
        (&json!(false), &json!("ociseed repair -n repaired"))
    );

    assert_eq!(site.ociseed("repair -o json").ok().json()["replicas"]["full"], 2);
    assert_eq!((site.run_app().as_str(), &site.seed_pod()["metadata"]["labels"]["team"]), ("hello", &json!("a")));
    let chunk = site.items("configmaps -l app.kubernetes.io/component=payload").remove(0);
    site.kubectl(&format!("delete configmap {}", name_of(&chunk))).ok();
    site.ociseed("repair").fails(&["a pod still has the images", name_of(&chunk), "`ociseed add -n repaired`"]);
    assert_eq!(site.ociseed("status -o json").fails(&[]).json()["problems"][0]["command"], "ociseed add -n repaired");
    site.ociseed("add").ok();
    site.ociseed("status").ok();
    site.kubectl(&format!("delete configmap {}", name_of(&chunk))).ok();
    site.kubectl(DELETE_DEPLOYMENT).ok();
    site.ociseed("repair").fails(&["no whole copy", name_of(&chunk), "up SOURCE"]);
    site.down("");
}

fn a_tenants_roles_and_a_quota_of_one_pod_suffice() {
    let mut site = Site::new("narrow", "restricted");
    grant(&mut site, &["seed", "via-stream"]);
    let confined = format!("--as narrow --carrier {PAUSE} --storage temporary --yes -o json");
    let refusal = ["no lasting storage", "persistentvolumes", "no default StorageClass", "--storage temporary"];
    site.up(&app("hello"), &format!("--as narrow --carrier {PAUSE} --via stream")).fails(&refusal);
    for message in ["first", "second"] {
        let up = site.up(&app(message), &confined).ok().says(&["no PodDisruptionBudget"]).json();
        assert_eq!(up["replicas"]["full"], 2);
    }
    site.ociseed("status --as narrow").ok();
    site.down("--as narrow --yes");

    site.furnish(&[json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "one"}, "spec": {"hard": {"pods": "1"}}})]);
    eventually("the quota to count", || site.items("resourcequotas")[0]["status"]["used"].as_object().map(drop));
    let up = site
        .up(&app("hello"), "--via stream -o json")
        .ok()
        .says(&["1 replica and not 2", "no room for the proof"])
        .json();
    assert_eq!((&up["proved"], site.run_moved_app().as_str()), (&json!([]), "hello"));
    site.ociseed("status").ok();
    site.down("");
}
