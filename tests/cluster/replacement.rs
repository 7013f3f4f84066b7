//! A second `up` of a seed: it ends as wholly the old one or wholly the new one.

use crate::site::{Site, app, name_of};
use libtest_mimic::Trial;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::json;

pub fn all() -> Vec<Trial> {
    tests![[Testbed] =>
        up_again_changes_only_what_changed, a_failed_replacement_leaves_the_old_seed,
        a_stream_outlasts_an_interrupt_and_a_kill_and_stays_a_stream, a_newer_releases_seed_is_left_alone,
        a_quota_with_no_room_for_the_proof_still_allows_a_replacement]
}

fn up_again_changes_only_what_changed() {
    let site = Site::new("again", "restricted");
    let (mut first, image) = Layout::of_app(APP, "first", 5 << 20);
    first.name(&image, "a.io/dropped:1");
    let api = site.cluster.proxy("");
    let result = site.up(&first, "-o json").ok().json();
    assert_ne!(result["proved"][0], site.seed_pod()["spec"]["nodeName"]);

    let before = site.versions();
    // With no --port, the address stays.
    let again = api.route(site.ociseed(&format!("up {} -o json", first.path().display()))).ok().json();
    assert_eq!((&again["images"], site.versions()), (&result["images"], before));
    assert!(api.proxy.uploaded() < 50_000, "{}", api.proxy.uploaded());

    api.proxy.pass_all();
    let (second, _) = Layout::of_app(APP, "second", 5 << 20);
    api.route(site.up(&second, "--yes")).ok().says(&["went away", "a.io/dropped:1"]);
    assert_eq!(api.proxy.count(|request| request.creates("configmaps")), 2, "the last chunk and seed.json");
    assert_eq!(site.run_app(), "second");
    let mounted = site.seed_pod()["spec"]["volumes"].to_string();
    assert!(
        site.items("configmaps -l app.kubernetes.io/instance=seed,app.kubernetes.io/component!=record")
            .iter()
            .all(|map| mounted.contains(name_of(map)))
    );
    site.down("");
}

fn a_failed_replacement_leaves_the_old_seed() {
    let site = Site::new("replace", "restricted");
    site.up(&app("old"), "").ok();
    let (before, pod) = (site.objects(), site.seed_pod());
    site.up(&app("new"), "--carrier a.io/absent:1 --yes")
        .fails(&["a.io/absent:1 is not on the node", "The old seed goes on serving"]);
    assert_eq!((site.run_app().as_str(), name_of(&site.seed_pod())), ("old", name_of(&pod)));
    eventually("the failed ReplicaSets to go", || (site.objects() == before).then_some(()));
    site.ociseed("status").ok();
    site.down("");
}

fn a_stream_outlasts_an_interrupt_and_a_kill_and_stays_a_stream() {
    let (site, new) = (Site::new("chosen", "restricted"), app("new"));
    site.up(&app("old"), "--storage temporary").ok();
    let pod = site.seed_pod();
    // A label calls for a new pod. Without one, the pod that serves gets the stream.
    for flags in ["--label x=y", ""] {
        let mut up = site.up(&new, &format!("--via stream --yes {flags}")).start();
        up.after("Proving");
        up.signal(libc::SIGINT);
        up.wait().exits(130).says(&["The old seed goes on serving"]);
        assert_eq!((site.run_moved_app().as_str(), name_of(&site.seed_pod())), ("old", name_of(&pod)));
        site.ociseed("status").ok();
    }

    let mut killed = site.up(&new, "--label x=y --yes").start();
    killed.after("Proving");
    drop(killed);
    site.ociseed("status").fails(&["cut short"]);
    site.ociseed("load --node node2").ok();
    assert_eq!(site.run_app(), "old");

    let result = site.up(&new, "--yes -o json").ok().json();
    assert_eq!((&result["via"], name_of(&site.seed_pod())), (&json!("stream"), name_of(&pod)));
    assert_eq!(site.run_app(), "new");
    site.down("");
}

fn a_newer_releases_seed_is_left_alone() {
    let (site, layout) = (Site::new("newer", "restricted"), app("hello"));
    site.up(&layout, "--no-probe --name mine").ok();
    let record = site.cluster.item("configmaps -n newer", "mine-record").unwrap();
    let newer = record["data"]["record.json"].as_str().unwrap().replace(r#""via":"configmap""#, r#""via":"volume""#);
    site.cluster.api().merge(&site.cluster.api().path_of(&record), &json!({"data": {"record.json": newer}})).unwrap();
    let api = site.cluster.proxy("");
    for command in ["status".into(), "load".into(), format!("up {}", layout.path().display()), "down".into()] {
        api.route(site.ociseed(&format!("{command} --name mine --context test"))).fails(&[
            "a newer release",
            "volume",
            "`ociseed down --force -n newer --name mine --context test`",
        ]);
    }
    let is_harmless = |path: &str| ["selfsubject", "leases"].iter().any(|kind| path.contains(kind));
    assert_eq!(api.proxy.count(|request| request.method != "GET" && !is_harmless(&request.path)), 0);
    site.down("--force --yes --name mine");
}

fn a_quota_with_no_room_for_the_proof_still_allows_a_replacement() {
    let mut site = Site::new("two-pods", "restricted");
    let quota = json!({"hard": {"pods": "2"}});
    site.furnish(&[json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "two"}, "spec": quota})]);
    for (used, message) in [("0", "old"), ("1", "new")] {
        let is_counted = || site.items("resourcequotas")[0]["status"]["used"]["pods"] == used;
        eventually("the quota to count", || is_counted().then_some(()));
        let up = site.up(&app(message), "--yes -o json").ok();
        assert_eq!(up.stderr.contains("no room for the proof"), message == "new");
        assert_eq!(up.json()["proved"].as_array().unwrap().len(), 1);
    }
    assert_eq!(site.run_app(), "new");
    site.down("");
}
