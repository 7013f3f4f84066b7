//! Zarf's procedure, replayed with our injector in its drop-in mode: 768 KiB ConfigMaps, made one at a time with a
//! pause of 250 ms, a `subPath` mount for each, a readiness probe every 2 s, and a limit of 256 MiB.

use base64::{Engine, engine::general_purpose::STANDARD};
use ociseed_registry::digest::Digest;
use ociseed_tests::cluster::{PAUSE, Testbed};
use ociseed_tests::http;
use ociseed_tests::layout::Layout;
use ociseed_tests::process::Run;
use ociseed_tests::tools::{HOST_ARCH, injector_path};
use serde_json::{Value, json};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// From the first request until the pod is ready. Packing and encoding are not counted.
pub fn seconds(cluster: &Testbed, layout: &Layout) -> f64 {
    layout.pack();
    layout.shell("cat payload/chunk-* >joined").ok();
    let payload = std::fs::read(layout.folder().join("joined")).unwrap();
    let injector = std::fs::read(injector_path(HOST_ARCH).unwrap()).unwrap();
    let chunks =
        payload.chunks(768 << 10).enumerate().map(|(number, chunk)| (format!("zarf-payload-{number:03}"), chunk));
    let files: Vec<(String, &[u8])> = chunks.chain([("zarf-injector".into(), &injector[..])]).collect();
    let map = |(name, bytes): &(String, &[u8])| json!({"metadata": {"name": name, "labels": {"baseline": ""}}, "binaryData": {name: STANDARD.encode(bytes)}});
    let maps: Vec<String> = files.iter().map(|file| map(file).to_string()).collect();
    let pod = pod(files.iter().map(|(name, _)| name), &Digest::of(&payload)).to_string();

    // Starting kubectl for each request would count against the baseline.
    let api = cluster.proxy("");
    let send = |method: &str, path: &str, body: &str| {
        let headers = ["Content-Type: application/json", &format!("Content-Length: {}", body.len())];
        let request = http::request_text(method, &format!("/api/v1/namespaces/default/{path}"), &headers) + body;
        let response = http::exchange(&api.proxy.address, request.as_bytes());
        assert!(response.status < 300, "{}", String::from_utf8_lossy(&response.body));
        response
    };
    let start = Instant::now();
    for map in &maps {
        send("POST", "configmaps", map);
        sleep(Duration::from_millis(250));
    }
    send("POST", "pods", &pod);
    while send("GET", "pods/injector", "").json()["status"]["containerStatuses"][0]["ready"] != true {
        assert!(start.elapsed().as_secs() < 600, "the baseline's pod does not get ready");
        sleep(Duration::from_millis(100));
    }
    let taken = start.elapsed().as_secs_f64();
    cluster.kubectl("delete pod/injector").ok();
    cluster.kubectl("delete --raw /api/v1/namespaces/default/configmaps?labelSelector=baseline").ok();
    taken
}

fn pod<'a>(files: impl Iterator<Item = &'a String>, sha256: &Digest) -> Value {
    let (mut volumes, mut mounts) =
        (vec![json!({"name": "seed", "emptyDir": {}})], vec![json!({"name": "seed", "mountPath": "/zarf-seed"})]);
    for name in files {
        volumes.push(json!({"name": name, "configMap": {"name": name, "defaultMode": 0o777}}));
        mounts.push(json!({"name": name, "mountPath": format!("/zarf-init/{name}"), "subPath": name}));
    }
    let container = json!({
        "name": "injector", "image": PAUSE, "command": ["/zarf-init/zarf-injector", sha256.hex()], "volumeMounts": mounts,
        "readinessProbe": {"httpGet": {"path": "/v2/", "port": 5000}, "periodSeconds": 2},
        "resources": {"limits": {"memory": "256Mi"}},
    });
    json!({"metadata": {"name": "injector"}, "spec": {"nodeName": "node1", "containers": [container], "volumes": volumes}})
}
