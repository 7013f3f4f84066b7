//! Whatever becomes of a seed's objects, `status` tells of it and `repair` mends it.

use crate::site::{Site, app, name_of};
use libtest_mimic::Trial;
use ociseed_tests::pool;
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::json;

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => any_one_object_may_be_deleted, replicas_refill_after_a_change_of_exposure_or_a_new_service, a_dropped_label_leaves_every_object,
        a_kept_mirror_stays_on_the_nodes_that_were_named]
}

const KINDS: &str =
    "statefulsets,services,configmaps,serviceaccounts,secrets,poddisruptionbudgets,persistentvolumeclaims";

fn any_one_object_may_be_deleted() {
    let site = Site::new("any-object", "restricted");
    site.up(&app("hello"), "--via stream --no-probe").ok();
    let all = || {
        let volumes = site.cluster.items("persistentvolumes -l ociseed/namespace=any-object");
        [site.items(&format!("{KINDS} -l app.kubernetes.io/instance=seed")), volumes].concat()
    };
    let paths = || Vec::from_iter(all().iter().map(|object| site.cluster.api().path_of(object)));
    let (whole, mut objects) = (paths(), all());
    // Only a backup could bring that back.
    objects.retain(|object| name_of(object) != "seed-history");
    // The claims of one replica are like those of the other.
    objects.dedup_by(|one, other| one["kind"] == other["kind"] && one["kind"] != "ConfigMap");
    assert_eq!(objects.len(), 11);
    for object in objects {
        site.cluster.api().delete(&site.cluster.api().path_of(&object)).unwrap();
        let status = site.ociseed("status -o json").fails(&[name_of(&object)]).json();
        assert_eq!(status["problems"][0]["command"], "ociseed repair -n any-object");
        assert_eq!(site.ociseed("repair --probe none -o json").ok().json()["replicas"]["full"], 2);
        assert_eq!(paths(), whole);
    }
    assert_eq!(site.run_moved_app(), "hello");

    site.kubectl("scale statefulset seed --replicas 0").ok();
    site.ociseed("status").fails(&["were changed", "StatefulSet seed"]);
    site.ociseed("repair").ok();
    site.down("");
}

fn replicas_refill_after_a_change_of_exposure_or_a_new_service() {
    let (site, layout) = (Site::new("peers", "privileged"), app("hello"));
    site.up(&layout, "--via stream --expose node-port --no-probe").ok();
    site.up(&layout, "--expose host-network").ok();
    site.cluster.replace_each_replica(site.namespace);
    site.kubectl("delete service seed").ok();
    site.ociseed("repair").ok();
    site.cluster.replace_each_replica(site.namespace);
    assert_eq!(site.run_moved_app(), "hello");
    site.down("");
}

fn a_dropped_label_leaves_every_object() {
    let (site, layout) = (Site::new("labels", "restricted"), app("hello"));
    let labelled = || {
        site.items(&format!("{KINDS},deployments,pods -l dropped")).len()
            + site.cluster.items("persistentvolumes -l dropped").len()
    };
    for via in ["configmap", "stream"] {
        site.up(&layout, &format!("--via {via} --no-probe --label dropped=soon")).ok();
        assert!(labelled() > 6);
        site.kubectl("label --overwrite service seed theirs=stays").ok();
        site.up(&layout, "--no-probe").ok();
        assert_eq!((labelled(), site.items("services -l theirs").len()), (0, 1));
    }
    let budget = site.items("poddisruptionbudgets").remove(0);
    assert_eq!(
        (
            budget["spec"]["selector"]["matchLabels"].get("ociseed/revision"),
            &budget["spec"]["unhealthyPodEvictionPolicy"]
        ),
        (None, &json!("AlwaysAllow"))
    );
    site.down("");
}

fn a_kept_mirror_stays_on_the_nodes_that_were_named() {
    let (cluster, layout) = (pool::borrow(), app("hello"));
    cluster.add_namespace("ociseed", "privileged");
    let (before, api) = (cluster.objects(Some("ociseed")), cluster.proxy(""));
    api.route(cluster.ociseed("load --mirror --keep --node node2")).arg(layout.path()).ok();
    assert!(
        api.proxy
            .count(|request| request.path.contains("/events?")
                && request.path.contains("involvedObject.name%3Dseed-writer"))
            > 0
    );
    let is_settled =
        |set: &serde_json::Value| set["status"]["desiredNumberScheduled"] == 1 && set["status"]["numberReady"] == 1;
    let sets = "daemonsets -n ociseed -l app.kubernetes.io/component!=relay";
    eventually("one pod of each DaemonSet", || cluster.items(sets).iter().all(is_settled).then_some(()));
    cluster.ociseed("repair").ok();
    assert_eq!(
        ["node1", "node2"].map(|node| cluster.on(node, "ls /etc/containerd/certs.d").ok().stdout),
        ["", "example.com\n"]
    );
    cluster.down_to(&before, Some("ociseed"), "");
}
