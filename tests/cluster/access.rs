//! Who can read a seed. The host `hub` is on the nodes' network, and is no node.

use crate::site::{Site, app};
use base64::{Engine, prelude::BASE64_STANDARD};
use libtest_mimic::Trial;
use ociseed_tests::cluster::{PAUSE, Testbed};
use ociseed_tests::layout::{APP, Layout, OCI_MANIFEST, digest};
use ociseed_tests::pool;
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::{Need::*, repository};
use serde_json::{Value, json};

pub fn all() -> Vec<Trial> {
    tests![[Testbed, Tools("crane helm")] => a_pod_needs_the_password_which_changes_with_no_failed_pull, a_node_port_admits_nodes_and_refuses_outsiders,
        a_sites_network_policy_is_not_cancelled]
}

const MANIFEST: &str = "/v2/example.com/team/app/manifests/1";

/// A script that prints the HTTP status of `path`, or 000 if nothing answers.
pub fn status_of(address: &str, path: &str) -> String {
    format!("curl -s -m 2 --noproxy '*' -o /dev/null -w '%{{http_code}}' 'http://{address}{path}' || :")
}

pub fn secret(cluster: &Testbed, namespace: &str, key: &str) -> String {
    let secret = cluster.item(&format!("secrets -n {namespace}"), "seed-pull").unwrap();
    String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap()).unwrap()
}

fn add_chart(layout: &mut Layout) {
    layout.shell("helm package $0 && mv *.tgz chart.tgz").arg(repository().join("tests/fixtures/chart")).ok();
    let config = layout
        .blob("application/vnd.cncf.helm.config.v1+json", br#"{"apiVersion":"v2","name":"app","version":"1.0.0"}"#);
    let layer = layout.blob(
        "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
        &std::fs::read(layout.folder().join("chart.tgz")).unwrap(),
    );
    layout.name(&layout.document(OCI_MANIFEST, json!({"config": config, "layers": [layer]})), "a.io/charts/app:1.0.0");
}

fn a_pod_needs_the_password_which_changes_with_no_failed_pull() {
    let (site, (mut layout, image)) = (Site::new("closed", "privileged"), Layout::of_app(APP, "hello", 1000));
    add_chart(&mut layout);
    let (cluster, up) = (&site.cluster, site.up(&layout, "--via stream -v -o json").ok());
    assert_eq!((&up.json()["expose"], site.run_app().as_str()), (&json!("host-network"), "hello"));
    assert_eq!(cluster.on("hub", &status_of(&format!("10.213.0.11:{}", site.port), MANIFEST)).ok().stdout, "000");

    // The pod has no programs and the cluster no DNS, so these run in its network with a hosts file.
    site.kubectl(&format!(r#"run tenant --image {PAUSE} --overrides {{"spec":{{"nodeName":"node1"}}}}"#)).ok();
    let id = eventually("the tenant to run", || {
        let pod = cluster.item("pods -n closed", "tenant")?;
        Some(
            pod["status"]["containerStatuses"][0]["containerID"]
                .as_str()?
                .trim_start_matches("containerd://")
                .to_owned(),
        )
    });
    let address = &site.ociseed("status -o json").ok().json()["service"].as_str().unwrap().to_owned();
    let hosts = format!(
        "{} {}\n",
        site.items("services")[0]["spec"]["clusterIP"].as_str().unwrap(),
        address.trim_end_matches(":5000")
    );
    std::fs::write(layout.folder().join("hosts"), hosts).unwrap();
    let in_pod = |script: &str| {
        let enter = format!("nsenter -n -t $(ctr -n k8s.io tasks ls | awk '/{id}/ {{print $2}}') unshare -m bash -euc");
        let setting = format!("cd {}; export DOCKER_CONFIG=$PWD HOME=$PWD; {enter}", layout.folder().display());
        let mut command = cluster.on("node1", &format!(r#"{setting} "mount --bind hosts /etc/hosts; $0""#));
        command.arg(script).outcome()
    };
    let blob = format!("/v2/team/app/blobs/{}", digest(&layout.first_layer(&image)));
    for path in [
        "/v2/",
        "/v2/_catalog",
        MANIFEST,
        &blob,
        "/v2/team/app/tags/list",
        &blob.replace("blobs", "referrers"),
        "/v2/_ociseed/seed/index",
        "/v2/_ociseed/seed/missing",
        "/v2/_ociseed/seed/login",
        "/v2/_ociseed/seed/access",
    ] {
        assert_eq!(in_pod(&status_of(address, path)).stdout, "401", "{path}");
    }
    assert_eq!(
        ["/metrics", "/v2/_ociseed/seed/ready"].map(|path| in_pod(&status_of(address, path)).stdout),
        ["200", "200"]
    );

    // It is copied only once, since the authority outlasts a new password.
    std::fs::write(layout.folder().join("ca.crt"), secret(cluster, "closed", "ca.crt")).unwrap();
    let crane = || in_pod(&format!("SSL_CERT_FILE=ca.crt crane export {address}/{APP} - | tar -xO message"));
    in_pod(&format!("crane export {address}/{APP} -")).says(&["unknown authority"]);
    let take_the_secret =
        || std::fs::write(layout.folder().join("config.json"), secret(cluster, "closed", ".dockerconfigjson")).unwrap();
    crane().says(&["UNAUTHORIZED"]);
    take_the_secret();
    assert_eq!(crane().exits(0).stdout, "hello");
    for way in ["--ca-file ca.crt", "--plain-http"] {
        let pull =
            format!("helm pull oci://{address}/a.io/charts/app --version 1.0.0 {way} --registry-config config.json");
        in_pod(&format!("{pull}; cmp chart.tgz app-1.0.0.tgz; rm app-1.0.0.tgz")).exits(0);
    }
    let replicas_key = || site.cluster.item("secrets -n closed", "seed-tls").unwrap()["data"]["replica.pem"].take();
    let old_key = replicas_key();

    let (old, mut said) = (secret(cluster, "closed", "password"), vec![up]);
    cluster.while_pulling("node2", site.port, MANIFEST, || {
        said.push(site.ociseed("add --new-password -v -o json").ok().says(&["The password is new"]));
        assert_eq!(crane().exits(0).stdout, "hello");
        said.push(site.ociseed("status -o json").fails(&["old password still works"]));
        said.push(site.ociseed("repair -v -o json").ok());
        crane().says(&["UNAUTHORIZED"]);
    });
    take_the_secret();
    assert_eq!(crane().exits(0).stdout, "hello");
    assert_ne!(replicas_key(), old_key);
    assert_eq!(secret(cluster, "closed", "rules").matches("certificate ").count(), 1);
    said.push(site.kubectl("logs -l app.kubernetes.io/instance=seed --tail -1").ok());
    let all = format!("{said:?} {}", json!(site.items("pods,configmaps,statefulsets,daemonsets,serviceaccounts")));
    assert!(!all.contains("PRIVATE KEY"));
    for password in [old, secret(cluster, "closed", "password")] {
        assert!(
            password.len() == 40
                && !all.contains(&password)
                && !all.contains(&BASE64_STANDARD.encode(format!("ociseed:{password}")))
        );
    }
    site.kubectl("delete pod tenant").ok();
    site.down("");
}

fn a_node_port_admits_nodes_and_refuses_outsiders() {
    let (cluster, image) = (pool::take(), format!("127.0.0.1:30050/{APP}"));
    cluster.add_namespace("ociseed", "restricted");
    assert_eq!(
        cluster.ociseed("up --via stream --probe all -o json").arg(app("hello").path()).ok().json()["expose"],
        "node-port"
    );
    let outsider = |login: &str| {
        ["11", "12"]
            .map(|node| cluster.on("hub", &status_of(&format!("{login}10.213.0.{node}:30050"), MANIFEST)).ok().stdout)
    };
    assert_eq!(outsider(""), ["401", "401"]);
    assert_eq!(outsider(&format!("ociseed:{}@", secret(&cluster, "ociseed", "password"))), ["200", "200"]);

    let pods = cluster.seed_pods("ociseed");
    let of_node3 = || cluster.on("node3", &status_of("127.0.0.1:30050", MANIFEST)).ok().stdout;
    cluster.control().words("join 3").ok();
    eventually("node3 to be refused", || (of_node3() == "401").then_some(()));
    cluster.ociseed("status").fails(&["does not admit these nodes", "node3", "`ociseed repair`"]);
    cluster.ociseed("repair").ok();
    assert_eq!(cluster.run_on("node3", &image), "hello");

    // As in an overlay network, node3 now shows an address that its Node object does not have.
    let tunnel =
        "ip addr add 10.214.3.250/32 dev lo; iptables -t nat -I POSTROUTING -d 10.214.0.0/22 -j SNAT --to 10.214.3.250";
    cluster.on("node3", tunnel).ok();
    let status = cluster.ociseed("status --nodes -o json").fails(&["node3: it is asked for a password"]).json();
    assert_eq!(status["problems"][0]["command"], "ociseed repair --probe all");
    cluster.ociseed("repair --probe all").ok().says(&["Learning the nodes' addresses"]);
    assert_eq!((of_node3(), outsider("")), ("200".into(), ["401", "401"].map(String::from)));

    for (range, expected) in
        [("10.213.0.0/29", "200"), ("10.213.0.2,192.0.2.0/24", "401"), ("all", "200"), ("none", "401")]
    {
        cluster.ociseed(&format!("add --allow-from {range} --expose node-port --no-probe")).ok();
        eventually(&format!("--allow-from {range} to hold"), || (outsider("") == [expected; 2]).then_some(()));
    }
    let uids = |pods: &[Value]| Vec::from_iter(pods.iter().map(|pod| pod["metadata"]["uid"].clone()));
    assert_eq!(uids(&cluster.seed_pods("ociseed")), uids(&pods));
}

fn a_sites_network_policy_is_not_cancelled() {
    let site = Site::new("isolated", "restricted");
    site.up(&app("hello"), "--no-probe").ok();
    assert_eq!(site.items("networkpolicies").len(), 0, "one of ours would isolate the seed");
    let metadata = json!({"name": "deny", "namespace": site.namespace});
    site.cluster.apply(&[json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": {"podSelector": {}}})]);
    site.ociseed("status").fails(&["NetworkPolicies of its namespace have changed"]);
    site.ociseed("repair").ok();
    let spec = site.cluster.item("networkpolicies -n isolated", "seed").unwrap()["spec"].take();
    let replicas = json!({"podSelector": spec["podSelector"]});
    assert_eq!(
        spec["ingress"][0]["from"],
        json!([replicas, {"ipBlock": {"cidr": "10.213.0.11/32"}}, {"ipBlock": {"cidr": "10.213.0.12/32"}}])
    );
    site.kubectl("delete networkpolicy deny").ok();
    site.down("");
}
