//! The ways in which kubectl finds a cluster.

use crate::site::{Site, app};
use libtest_mimic::Trial;
use ociseed_tests::certificates::{NO_AUTHORITIES, self_signed_front};
use ociseed_tests::cluster::kubeconfig;
use ociseed_tests::process::Run;
use ociseed_tests::proxy::Proxy;
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::{Value, json};

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => kubectls_habits_hold, certificates_that_kubectl_takes_are_taken]
}

fn kubectls_habits_hold() {
    let (site, layout) = (Site::new("habits", "restricted"), app("hello"));
    let quiet = site.up(&layout, "--no-probe -q").ok();
    assert_eq!((quiet.stderr.as_str(), quiet.stdout.lines().count()), ("", 1));
    site.ociseed("status -v").ok().says(&["GET /apis/apps/v1"]);

    let original = site.cluster.kubectl("config view --flatten -o json").ok().json();
    let write = |name: &str, config: &Value| {
        std::fs::write(layout.folder().join(name), config.to_string()).unwrap();
        layout.folder().join(name).display().to_string()
    };
    let status = |kubeconfig: &str, flags: &str| {
        let mut status = site.ociseed(&format!("status {flags}"));
        status.env("KUBECONFIG", kubeconfig);
        status
    };

    // A list, in which the first file names a context that leads nowhere, and an exec plugin gives the credentials.
    let read = |name| std::fs::read_to_string(site.cluster.file(name)).unwrap();
    let (version, cluster) = ("client.authentication.k8s.io/v1", &original["clusters"][0]["name"]);
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"clientCertificateData": read("admin.crt"), "clientKeyData": read("admin.key")}});
    let exec = json!({"apiVersion": version, "command": "cat", "args": [write("credential", &credential)], "interactiveMode": "Never"});
    let contexts = json!([{"name": "plugin", "context": {"cluster": cluster, "user": "plugin"}}]);
    let first = json!({"current-context": "absent", "contexts": contexts, "users": [{"name": "plugin", "user": {"exec": exec}}]});
    let list = format!("{}:/nonexistent:{}", write("first", &first), write("second", &original));
    status(&list, "").fails(&["no context 'absent'", "it has plugin"]);
    status(&list, "--context plugin").ok();

    let address = original["clusters"][0]["cluster"]["server"].as_str().unwrap().trim_start_matches("https://");
    let proxy = Proxy::to(address);
    let (url, mut config) = (format!("http://{}", proxy.address), original.clone());
    let mut connections = |server: &str, proxy_url: Value, variables: &[(&str, &str)]| {
        let cluster = &mut config["clusters"][0]["cluster"];
        (cluster["server"], cluster["tls-server-name"], cluster["proxy-url"]) =
            (format!("https://{server}").into(), "127.0.0.1".into(), proxy_url);
        proxy.pass_all();
        status(&write("proxied", &config), "").envs(variables.iter().copied()).ok();
        proxy.count(|request| request.method == "CONNECT")
    };
    assert!(connections(address, url.as_str().into(), &[]) > 0);
    for value in [&url, &proxy.address] {
        assert!(connections("cluster.invalid", Value::Null, &[("HTTPS_PROXY", value)]) > 0, "{value}");
    }
    assert_eq!(connections(address, Value::Null, &[("HTTPS_PROXY", &url)]), 0, "loopback is never proxied");

    // Inside a pod there is no kubeconfig, only the account's files and two variables.
    let token = site.kubectl("create token default").ok().stdout;
    let files = format!(
        "printf %s {} >token; cp {} .; printf habits >namespace",
        token.trim(),
        site.cluster.file("ca.crt").display()
    );
    let script = format!(
        "folder=/run/secrets/kubernetes.io/serviceaccount; mkdir -p $folder; cd $folder; {files}
         KUBECONFIG= HOME=/nonexistent KUBERNETES_SERVICE_HOST=10.213.0.1 KUBERNETES_SERVICE_PORT=6443 \
         HTTPS_PROXY=http://127.0.0.1:1 NO_PROXY=10.213.0.0/24 $OCISEED status -n habits"
    );
    site.cluster.on("hub", &script).fails(&[r#"User "system:serviceaccount:habits:default" cannot get"#]);

    site.kubectl("create rolebinding own --clusterrole cluster-admin --user tenant").ok();
    let mut tenants = original.clone();
    tenants["contexts"][0]["context"]["namespace"] = "habits".into();
    let mut up = site.cluster.ociseed(&format!("up {} --as tenant", layout.path().display()));
    up.env("KUBECONFIG", write("tenants", &tenants)).fails(&["you lack the permission", "pass -n habits"]);
    site.kubectl("delete rolebinding own").ok();
    site.down("");
}

fn certificates_that_kubectl_takes_are_taken() {
    let (site, layout) = (Site::new("certificates", "restricted"), app("hello"));
    let original = site.cluster.kubectl("config view --flatten -o json").ok().json();
    let (cluster, admin) = (&original["clusters"][0]["cluster"], &original["users"][0]["user"]);
    let with = |mut ociseed: std::process::Command, cluster: &Value, user: &Value| {
        let mut config: Value = serde_json::from_str(&kubeconfig("", user.clone())).unwrap();
        config["clusters"][0]["cluster"] = cluster.clone();
        std::fs::write(layout.folder().join("kubeconfig"), config.to_string()).unwrap();
        ociseed.env("KUBECONFIG", layout.folder().join("kubeconfig")).envs(NO_AUTHORITIES);
        ociseed
    };
    let status = |cluster: &Value, user: &Value| with(site.ociseed("status"), cluster, user);

    // A load balancer whose certificate is its own authority. It logs in for us.
    let (server, keys) = (cluster["server"].as_str().unwrap().trim_start_matches("https://"), site.cluster.file(""));
    let upstream = format!("OPENSSL:{server},cert={0}admin.crt,key={0}admin.key,cafile={0}ca.crt", keys.display());
    let (address, _balancer) = self_signed_front(layout.folder(), &upstream);
    let mut balanced = json!({"server": format!("https://{address}"), "certificate-authority": "self.crt"});
    with(site.up(&layout, "--via stream --no-probe"), &balanced, &json!({})).ok();
    balanced["certificate-authority"] = json!(site.cluster.file("ca.crt"));
    status(&balanced, &json!({})).fails(&["UnknownIssuer"]);

    // With no extensions, OpenSSL before 3.2 makes a certificate of version 1.
    for curve in ["P-256", "P-521"] {
        let request =
            format!("openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:{curve} -nodes -keyout {curve}.key");
        let sign = format!("openssl x509 -req -CA {0}ca.crt -CAkey {0}ca.key -set_serial 7", keys.display());
        layout.shell(&format!("{request} -subj /O=system:masters/CN=user | {sign} -out {curve}.crt")).ok();
    }
    let user = |curve| json!({"client-certificate": format!("{curve}.crt"), "client-key": format!("{curve}.key")});
    status(cluster, &user("P-256")).ok();
    status(cluster, &user("P-521")).fails(&["kubectl proxy"]);

    status(&json!({"server": cluster["server"], "insecure-skip-tls-verify": true}), admin).ok();
    status(&json!({"server": server}), admin).fails(&["no credentials without TLS", "https://HOST:PORT"]);
    site.down("");
}
