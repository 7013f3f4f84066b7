//! Faults between the CLI and the API server, and in the CLI itself.

use crate::site::{Site, app, name_of};
use libtest_mimic::Trial;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::proxy::{Request, Verdict};
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::{Value, json};
use std::collections::BTreeSet;

pub fn all() -> Vec<Trial> {
    tests![[Testbed] =>
        every_request_backs_off, a_write_whose_answer_is_lost_counts_once,
        a_cap_on_requests_makes_chunks_smaller, the_injectors_own_error_is_shown,
        an_interrupt_removes_what_was_made, up_resumes_after_kill_9, a_changed_injector_is_not_reused,
        a_full_etcd_is_explained_and_down_still_deletes, load_recovers_after_kill_9, a_refused_watch_is_no_timeout]
}

fn is_chunk(request: &Request) -> bool {
    request.creates("configmaps") && request.mentions("seed-chunk-")
}

fn corrupt(request: &mut Request) {
    if is_chunk(request) {
        request.body[5000..5004].copy_from_slice(b"oops");
    }
}

/// Tells whether a request is the first of its kind. The lock's renewals count as one.
fn first_tries() -> impl FnMut(&Request) -> bool + Send {
    let mut seen = BTreeSet::new();
    move |request| {
        let is_renewal = request.path.contains("leases") && request.method != "GET";
        let body = if is_renewal { Vec::new() } else { request.body.clone() };
        !request.is_upgrade() && seen.insert((request.method.clone(), request.path.clone(), body))
    }
}

fn every_request_backs_off() {
    let site = Site::new("back-off", "restricted");
    let api = site.cluster.proxy("/k8s/clusters/c-1");
    let (mut is_first_try, mut faults) = (first_tries(), [Some(429), Some(500), Some(503), None].into_iter().cycle());
    api.proxy.set(move |request| {
        request.path = request.path.strip_prefix("/k8s/clusters/c-1").expect("the path prefix").into();
        if is_first_try(request) {
            faults.next().unwrap().map_or(Verdict::Drop, Verdict::Status)
        } else {
            Verdict::Pass
        }
    });
    api.route(site.up(&Layout::of_app(APP, "hello", 3 << 20).0, "")).ok();
    assert_eq!(site.run_app(), "hello");
    api.route(site.ociseed("status")).ok();
    api.route(site.ociseed("down")).ok();
    site.assert_as_found();
}

/// The second try then meets the first one's object: as a taken name, a taken NodePort or a full quota.
fn a_write_whose_answer_is_lost_counts_once() {
    let mut site = Site::new("lost-answers", "restricted");
    let quota = json!({"hard": {"count/serviceaccounts": "2"}});
    site.furnish(&[json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "tight"}, "spec": quota})]);
    eventually("the quota to count", || site.items("resourcequotas")[0]["status"]["used"].as_object().map(drop));

    let api = site.cluster.proxy("");
    let mut is_first_try = first_tries();
    api.proxy.set(move |request| {
        if request.creates("pods") {
            // As an admission webhook would, so that the stored pod is not the one that was sent.
            let mut pod: Value = serde_json::from_slice(&request.body).unwrap();
            pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "500m".into();
            request.body = pod.to_string().into();
        }
        if is_first_try(request) { Verdict::CutAnswer(0) } else { Verdict::Pass }
    });
    for message in ["first", "second"] {
        api.route(site.up(&app(message), "--yes")).ok().never_says("). Trying ");
    }
    assert_eq!(site.run_app(), "second");
    api.route(site.ociseed("down")).ok();
    site.assert_as_found();
}

fn a_cap_on_requests_makes_chunks_smaller() {
    let (site, (layout, _)) = (Site::new("cap", "restricted"), Layout::of_app(APP, "hello", 2 << 20));
    let api = site.cluster.proxy("");
    let cap = |limit: usize| {
        api.proxy.set(move |request| if request.body.len() > limit { Verdict::Status(413) } else { Verdict::Pass })
    };
    cap(100_000);
    api.route(site.up(&layout, "--no-probe")).fails(&["413", "raise its limit"]);
    site.assert_as_found();
    cap(1 << 20);
    api.route(site.up(&layout, "--no-probe --via secret")).ok().says(&["smaller chunks"]);
    assert_eq!(site.run_moved_app(), "hello");
    cap(1 << 20);
    api.route(site.up(&layout, "--no-probe")).ok();
    assert!(api.proxy.uploaded() < 50_000);
    site.down("");
}

fn the_injectors_own_error_is_shown() {
    let (site, layout) = (Site::new("corrupt", "restricted"), app("hello"));
    let api = site.cluster.proxy("");
    api.proxy.set(|request| (corrupt(request), Verdict::Pass).1);
    api.route(site.up(&layout, "--no-probe")).fails(&["chunk-000000 is corrupt"]).never_says("within");
    site.assert_as_found();

    api.route(site.up(&layout, "--no-probe --keep-on-failure")).fails(&["is kept"]);
    eventually("status to explain it", || {
        site.ociseed("status").fails(&["unhealthy"]).stderr.contains("chunk-000000 is corrupt").then_some(())
    });
    site.down("");

    // The runtime then fails as it does under noexec or SELinux.
    api.proxy.set(|request| {
        if request.applies("deployments") {
            request.body =
                String::from_utf8_lossy(&request.body).replace(r#""defaultMode":365"#, r#""defaultMode":292"#).into();
        }
        Verdict::Pass
    });
    api.route(site.up(&layout, "--no-probe --node node1")).fails(&["permission denied", "noexec"]);
    site.assert_as_found();

    let is_refused = |request: &Request| request.method == "DELETE" && request.path.contains("configmaps");
    api.proxy.set(move |request| {
        (corrupt(request), if is_refused(request) { Verdict::Status(403) } else { Verdict::Pass }).1
    });
    let failed = api.route(site.up(&layout, "--no-probe")).fails(&["not everything could be cleaned up"]);
    let left = site.items("configmaps -l app.kubernetes.io/instance=seed");
    assert_eq!(left.len(), 6);
    failed.says(&left.iter().map(name_of).collect::<Vec<_>>());
    site.down("");
}

fn an_interrupt_removes_what_was_made() {
    let (site, (layout, _)) = (Site::new("interrupt", "restricted"), Layout::of_app(APP, "hello", 12 << 20));
    for (moment, signal) in [("Uploading", libc::SIGINT), ("Proving", libc::SIGTERM)] {
        let mut up = site.up(&layout, if moment == "Uploading" { "--no-probe" } else { "" }).start();
        up.after(moment);
        up.signal(signal);
        up.wait().exits(130);
        site.assert_as_found();
    }
}

fn up_resumes_after_kill_9() {
    let (site, (layout, _)) = (Site::new("killed", "restricted"), Layout::of_app(APP, "hello", 7 << 20));
    let api = site.cluster.proxy("");
    let stored = || site.items("configmaps -l app.kubernetes.io/component=payload").len();
    let kill_midway = || {
        let mut chunks = 0;
        api.proxy.set(move |request| {
            let is_payload = is_chunk(request) || (request.creates("configmaps") && request.mentions("seed-payload-"));
            chunks += usize::from(is_payload);
            if is_payload && chunks > 4 { Verdict::Status(503) } else { Verdict::Pass }
        });
        let _up = api.route(site.up(&layout, "--no-probe")).start();
        eventually("four chunks to be stored", || (stored() == 4).then_some(()));
    };
    kill_midway();
    site.down("");

    kill_midway();
    // As if it had run on another machine, so that its lock has to expire.
    site.kubectl(r#"patch lease seed-lock --type merge -p {"spec":{"holderIdentity":"elsewhere"}}"#).ok();
    api.proxy.pass_all();
    api.route(site.up(&layout, "")).ok().says(&["Waiting for another run"]);
    assert_eq!(api.proxy.count(|request| request.creates("configmaps")), stored() - 4);
    assert_eq!(site.run_app(), "hello");
    site.down("");
}

fn load_recovers_after_kill_9() {
    let (site, layout) = (Site::new("killed-load", "restricted"), app("hello"));
    let line = |command| format!("{command} {} --port {} --node node2", layout.path().display(), site.port);
    for (command, moment) in [("up", "Proving"), ("load", "Loading")] {
        site.ociseed(&line(command)).start().after(moment);
        assert!(site.ociseed(&line("load")).ok().stdout.contains("loaded"));
        site.assert_as_found();
    }
}

fn a_refused_watch_is_no_timeout() {
    let site = Site::new("no-watch", "restricted");
    let api = site.cluster.proxy("");
    api.proxy.set(|request| if request.path.contains("watch=true") { Verdict::Status(403) } else { Verdict::Pass });
    api.route(site.up(&app("hello"), "")).fails(&["cannot watch the pods"]).never_says("within");
    site.down("");
}

fn a_changed_injector_is_not_reused() {
    let (site, layout) = (Site::new("tampered", "restricted"), app("hello"));
    let rendered = site.ociseed(&format!("render {} --carrier x -o json", layout.path().display())).ok().json();
    let is_injector = |object: &&Value| name_of(object).starts_with("seed-injector-");
    let mut injector = rendered["items"].as_array().unwrap().iter().find(is_injector).unwrap().clone();
    let genuine = std::mem::replace(&mut injector["binaryData"]["ociseed-injector"], "b29wcw==".into());
    site.cluster.apply(&[injector]);
    site.up(&layout, "--no-probe").ok();
    assert!(site.items("configmaps").iter().find(is_injector).unwrap()["binaryData"]["ociseed-injector"] == genuine);
    site.down("");
}

fn a_full_etcd_is_explained_and_down_still_deletes() {
    let site = Site::new("etcd-full", "restricted");
    site.up(&app("hello"), "--no-probe").ok();
    let api = site.cluster.proxy("");
    api.proxy.set(|request| {
        let body = json!({"kind": "Status", "message": "etcdserver: mvcc: database space exceeded"}).to_string();
        let full =
            Verdict::Answer(format!("500 Internal Server Error\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
        if request.creates("leases") || request.creates("configmaps") { full } else { Verdict::Pass }
    });
    api.route(site.up(&app("second"), "")).fails(&["etcd is full", "alarm disarm", "--via stream"]);
    assert_eq!(api.proxy.count(|request| request.creates("leases")), 1);
    api.route(site.ociseed("down")).ok();
    site.assert_as_found();
}
