//! `--via stream`.

use crate::preflight::grant;
use crate::site::{Site, app, name_of};
use libtest_mimic::Trial;
use ociseed_tests::cluster::PAUSE;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::proxy::Verdict;
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;

const LARGE: usize = 70 << 20;

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => a_stream_resumes_and_sends_only_changes, a_temporary_seed_survives_a_restart_but_not_its_pod, auto_falls_back_to_configmaps]
}

fn a_stream_resumes_and_sends_only_changes() {
    let site = Site::new("stream", "restricted");
    let api = site.cluster.proxy("");
    // After the first cut, the API server is away for longer than a stream that never opened would wait.
    let mut streams = 0;
    api.proxy.set(move |request| {
        streams += usize::from(request.is_upgrade());
        match streams {
            _ if !request.is_upgrade() => Verdict::Pass,
            2..=8 => Verdict::Status(502),
            _ => Verdict::CutUpload(30 << 20),
        }
    });
    let result = api.route(site.up(&Layout::of_app(APP, "first", LARGE).0, "-o json")).ok().says(&["resuming"]).json();
    assert_eq!(result["via"], "stream");
    assert!(api.proxy.uploaded() < (LARGE + (20 << 20)) as u64, "{}", api.proxy.uploaded());
    assert_eq!(
        site.items("configmaps -l app.kubernetes.io/instance=seed").len(),
        4,
        "the injector, two chunks of the agent, and the record"
    );
    assert_eq!(site.run_app(), "first");

    // A corrupt source is found while it is sent, and the old content stays.
    let (pod, (broken, image)) = (site.seed_pod(), Layout::of_app(APP, "broken", LARGE));
    let message = broken.json_of(&image)["layers"][2].clone();
    std::fs::write(broken.file_of(&message), vec![0; message["size"].as_u64().unwrap() as usize]).unwrap();
    site.up(&broken, "--no-probe --yes").fails(&["does not match its digest"]);
    site.ociseed("status").ok();
    assert_eq!(site.run_app(), "first");

    api.proxy.pass_all();
    api.route(site.up(&Layout::of_app(APP, "second", LARGE).0, "--yes")).ok();
    assert!(api.proxy.uploaded() < LARGE as u64 / 100, "{}", api.proxy.uploaded());
    assert_eq!((site.run_app().as_str(), name_of(&site.seed_pod())), ("second", name_of(&pod)));
    assert_eq!(
        site.cluster.blobs_on("node1", site.namespace).unwrap().len(),
        6,
        "three layers, a config, a manifest and the index"
    );
    site.down("");
}

fn a_temporary_seed_survives_a_restart_but_not_its_pod() {
    let (site, layout) = (Site::new("restart", "restricted"), app("hello"));
    // On any other node, its successor could start in time to copy from it.
    site.up(&layout, "--storage temporary --no-probe --replicas 1 --node node1").ok();
    let pod = site.seed_pod();
    let container =
        pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap().trim_start_matches("containerd://");
    site.cluster
        .on(pod["spec"]["nodeName"].as_str().unwrap(), &format!("ctr -n k8s.io tasks kill -s KILL {container}"))
        .ok();
    eventually("the container to restart", || {
        (site.seed_pod()["status"]["containerStatuses"][0]["restartCount"] == 1).then_some(())
    });
    assert_eq!(site.run_moved_app(), "hello");

    site.kubectl(&format!("delete pod {}", name_of(&pod))).ok();
    eventually("status to say why", || {
        site.ociseed("status").fails(&["up SOURCE"]).stderr.contains("its pod is empty").then_some(())
    });
    site.up(&layout, "--via stream").ok();
    assert_eq!(site.run_app(), "hello");

    // A label makes a new pod, which must not take over while its stream is held up.
    let api = site.cluster.proxy("");
    api.proxy.set(|request| if request.is_upgrade() { Verdict::Status(503) } else { Verdict::Pass });
    let new = app("new");
    let mut replacing = api.route(site.up(&new, "--via stream --label a=b --yes")).start();
    replacing.after("The stream broke");
    replacing.signal(libc::SIGSTOP);
    assert_eq!(site.run_app(), "hello");
    api.proxy.pass_all();
    replacing.signal(libc::SIGCONT);
    replacing.wait().exits(0);
    let pod = site.seed_pod();
    site.up(&app("newer"), "--via stream --label a=b --no-probe --yes").ok();
    assert_eq!((site.run_app().as_str(), name_of(&site.seed_pod())), ("newer", name_of(&pod)));
    site.down("");
}

fn auto_falls_back_to_configmaps() {
    let (mut site, (layout, _)) = (Site::new("fallback", "restricted"), Layout::of_app(APP, "hello", LARGE));
    grant(&mut site, &["seed"]);
    let confined = format!("--as fallback --carrier {PAUSE} --dry-run -o json");
    assert_eq!(site.up(&layout, &confined).ok().says(&["pods/exec"]).json()["via"], "configmap");
    site.up(&Layout::of_data(APP, 260 << 20).0, &confined).fails(&["pods/exec", "over 256 MiB", "etcd"]);

    let api = site.cluster.proxy("");
    api.proxy.set(|request| if request.is_upgrade() { Verdict::Status(400) } else { Verdict::Pass });
    api.route(site.up(&app("hello"), "--via stream --no-probe")).fails(&["WebSocket"]);
    assert_eq!(api.route(site.up(&layout, "--no-probe -o json")).ok().says(&["WebSocket"]).json()["via"], "configmap");
    assert_eq!(site.run_moved_app(), "hello");
    site.down("");
}
