//! Namespaces with quotas and limit ranges, and limits that the user gives.

use crate::site::{Site, app, name_of};
use libtest_mimic::Trial;
use ociseed_tests::cluster::PAUSE;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*};
use serde_json::json;

pub fn all() -> Vec<Trial> {
    tests![[Testbed] =>
        too_little_memory_is_explained, a_disk_limit_that_would_evict_the_seed_is_refused, pods_take_turns_under_a_quota]
}

fn too_little_memory_is_explained() {
    let site = Site::new("memory", "restricted");
    site.up(&Layout::of_data(APP, 20 << 20).0, "--limits memory=20Mi")
        .fails(&["chunks in memory", "--limits memory=22Mi"]);
    site.up(&app("hello"), "--limits memory=100Ki --via stream").fails(&["out of memory", "--limits memory="]);
    site.assert_as_found();
}

fn a_disk_limit_that_would_evict_the_seed_is_refused() {
    let mut site = Site::new("disk", "restricted");
    let words = ["would be evicted", "limit is 13Mi", "--limits ephemeral-storage="];
    let (large, _) = Layout::of_data(APP, 10 << 20);
    site.up(&large, "--limits ephemeral-storage=13Mi").fails(&words).never_says("Uploading");
    let render =
        format!("render {} --carrier {PAUSE} --limits ephemeral-storage=13Mi,memory=8Mi", large.path().display());
    assert_eq!(site.ociseed(&render).fails(&words).says(&["chunks in memory"]).stdout, "");

    let limits = json!([{"type": "Container", "default": {"ephemeral-storage": "13Mi"}}]);
    site.furnish(&[
        json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "small"}, "spec": {"limits": limits}}),
    ]);
    eventually("the default to hold", || (!site.up(&large, "--dry-run").outcome().is_ok()).then_some(()));
    site.up(&large, "").fails(&words).never_says("Uploading");

    // Each of these fits, but a stream keeps the old until the new is whole.
    site.up(&Layout::of_app(APP, "old", 4 << 20).0, "--storage temporary").ok();
    let (pod, (other, _)) = (site.seed_pod(), Layout::of_data(APP, (4 << 20) + 1));
    site.up(&other, "--via stream --no-probe --yes").fails(&words).never_says("Streaming");
    assert_eq!((site.run_app().as_str(), name_of(&site.seed_pod())), ("old", name_of(&pod)));
    site.up(&large, "--via stream --no-probe --yes --limits ephemeral-storage=67Mi").ok();
    site.down("");
}

fn pods_take_turns_under_a_quota() {
    let (mut site, mut layout) = (Site::new("turns", "privileged"), Layout::default());
    for seed in 0..3 {
        layout.name(&layout.data_image(HOST_ARCH, seed, 1000), &format!("a.io/turn:{seed}"));
    }
    // Room for the seed and one more container, which must ask for some memory.
    site.furnish(&[
        json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "least"}, "spec": {"limits": [{"type": "Container", "min": {"memory": "8Mi"}}]}}),
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "two"}, "spec": {"hard": {"limits.cpu": "2"}}}),
    ]);
    let until_unused = || {
        let is_unused = || site.items("resourcequotas")[0]["status"]["used"]["limits.cpu"] == "0";
        eventually("the quota to be counted", || is_unused().then_some(()));
    };
    until_unused();
    let load = format!("load {} --port {} --probe all", layout.path().display(), site.port);
    assert_eq!(site.ociseed(&load).ok().stdout.matches(" loaded").count(), 6);

    until_unused();
    site.up(&layout, "--limits cpu=2 --probe all").fails(&["exceeded quota", "--limits", "--no-probe"]);
    until_unused();
    site.up(&layout, "--expose host-network --no-probe")
        .fails(&["the relay cannot start", "exceeded quota"])
        .never_says("not ready within");
    site.assert_as_found();
}
