//! Whatever kubeconfig kubectl takes, we reach the same server, by the same way, as the same user.

use libtest_mimic::Trial;
use ociseed_tests::certificates::make_certificates;
use ociseed_tests::layout::scratch;
use ociseed_tests::process::{Run, Running, eventually, free_port};
use ociseed_tests::proxy::{Proxy, Verdict};
use ociseed_tests::tests;
use ociseed_tests::tools::{Need::*, command, shell};
use std::sync::{Arc, Mutex};

pub fn all() -> Vec<Trial> {
    tests![[Root, Tools("kubectl socat openssl unshare")] => users_are_kubectls, ways_are_kubectls, bad_kubeconfigs_are_explained]
}

/// `config CLUSTER USER` writes a kubeconfig from the fields of each. The name of the server leads to loopback.
const PRELUDE: &str = r#"
    echo '127.0.0.1 api.corp.test' >hosts; mount --bind hosts /etc/hosts
    unset NO_PROXY no_proxy; export KUBECONFIG=config HOME=$PWD
    config() {
        printf 'apiVersion: v1\nkind: Config\ncurrent-context: c\ncontexts:\n- {name: c, context: {cluster: k, user: u}}\n'
        printf 'clusters:\n- {name: k, cluster: {%s}}\nusers:\n- {name: u, user: {%s}}\n' "$1" "$2"
    }
    TLS="server: 'https://127.0.0.1:$PORT', certificate-authority: ca.crt"
    FAR="server: 'https://api.corp.test:$PORT', insecure-skip-tls-verify: true"
    MUTUAL="server: 'https://127.0.0.1:$MUTUAL_PORT', certificate-authority: ca.crt"
    V=client.authentication.k8s.io/v1
    echo "{\"apiVersion\": \"$V\", \"kind\": \"ExecCredential\", \"status\": {\"token\": \"of-plugin\"}}" >credential
    EXEC="exec: {apiVersion: $V, command: cat, args: [credential], interactiveMode: Never}"
    CERT="client-certificate: server.crt, client-key: server.key"
    echo of-file >token; printf bare >bare; FLAGS="#;

/// A server that refuses everybody, on three ports: plain, with TLS, and only for a client certificate.
struct Server {
    folder: tempfile::TempDir,
    recorder: Proxy,
    proxy: Proxy,
    ports: [u16; 2],
    _fronts: [Running; 2],
}

impl Server {
    fn new() -> Self {
        let (folder, recorder, ports) = (scratch(), Proxy::to("127.0.0.1:1"), [free_port(), free_port()]);
        make_certificates(folder.path());
        let fronts = [(ports[0], "verify=0"), (ports[1], "cafile=ca.crt")].map(|(port, check)| {
            let listen =
                format!("OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr,cert=server.crt,key=server.key,{check}");
            let socat =
                command("socat").current_dir(&folder).args([listen, format!("TCP:{}", recorder.address)]).start();
            eventually("socat to listen", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
            socat
        });
        Self { folder, recorder, proxy: Proxy::to(&format!("127.0.0.1:{}", ports[0])), ports, _fronts: fronts }
    }

    fn run(&self, setup: &str, client: &str) -> std::process::Command {
        let mut own = shell(self.folder.path(), r#"unshare --mount bash -euc "$0""#);
        own.arg(format!("{PRELUDE}\n{setup}\n{client} $FLAGS"));
        own.env("PORT", self.ports[0].to_string()).env("MUTUAL_PORT", self.ports[1].to_string());
        own.env("PLAIN", &self.recorder.address).env("PROXY", &self.proxy.address);
        own
    }

    /// The first request, and whether it came by the proxy.
    fn seen(&self, setup: &str, client: &str) -> String {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        self.recorder.set(move |request| {
            let headers = ["authorization", "impersonate-user", "impersonate-group"]
                .map(|name| request.header(name).unwrap_or("-"));
            log.lock().unwrap().push(format!("{} {}", request.path.split('?').next().unwrap(), headers.join(" ")));
            Verdict::Status(401)
        });
        self.proxy.pass_all();
        let outcome = self.run(setup, client).outcome();
        let first = requests.lock().unwrap().first().cloned().unwrap_or_else(|| panic!("{setup}: {}", outcome.stderr));
        format!("{first} {}", if self.proxy.count(|_| true) > 0 { "proxied" } else { "direct" })
    }

    /// Each case has a part of what kubectl is known to do, so that it cannot pass by testing nothing.
    fn assert_as_kubectl(&self, cases: &[(&str, &str)]) {
        for (setup, expected) in cases {
            let kubectls = self.seen(setup, "kubectl get --raw /api");
            assert!(kubectls.contains(expected), "{setup}: {kubectls}");
            assert_eq!(self.seen(setup, "$OCISEED status"), kubectls, "{setup}");
        }
    }
}

fn users_are_kubectls() {
    Server::new().assert_as_kubectl(&[
        (r#"config "$TLS" "tokenFile: token" >config"#, "Bearer of-file"),
        (r#"config "$TLS" "token: a, tokenFile: token" >config"#, "Bearer of-file"),
        (r#"config "$TLS" "token: a, tokenFile: bare" >config"#, "Bearer bare"),
        (r#"config "$TLS" "token: a, tokenFile: absent" >config"#, "Bearer a"),
        (r#"config "$TLS" "token: a, token: b" >config"#, "Bearer b"),
        (r#"config "$TLS" "token: '', $EXEC" >config"#, "of-plugin"),
        (r#"config "$TLS" "token: a, $EXEC" >config"#, "Bearer a"),
        (r#"config "$TLS" "username: '', password: '', token: a" >config"#, "Bearer a"),
        (r#"config "$TLS" "username: a, password: b" >config"#, "Basic YTpi"),
        (r#"config "$TLS" "username: a" >config"#, "Basic YTo="),
        (r#"config "$TLS" "client-certificate-data: '', client-key-data: '', token: a" >config"#, "Bearer a"),
        (r#"config "$TLS" "client-key: server.key, token: a" >config"#, "Bearer a"),
        (r#"config "$TLS" "token: a, auth-provider: null, exec: null, as: '', extensions: []" >config"#, "Bearer a - -"),
        (r#"config "$TLS, tls-server-name: '', proxy-url: '', certificate-authority-data: ''" "token: a" >config"#, "Bearer a"),
        (r#"config "$MUTUAL" "$CERT, $EXEC" >config"#, "/api - - -"),
        (r#"config "$MUTUAL" "$CERT, token: a" >config"#, "Bearer a"),
        (r#"wrap() { base64 $1 | sed 's/$/\\n/' | tr -d '\n'; }
            config "${MUTUAL%,*}, certificate-authority-data: \"$(wrap ca.crt)\"" \
                "client-certificate-data: \"$(wrap server.crt)\", client-key-data: \"$(wrap server.key)\"" >config"#, "/api - - -"),
        (r#"config "server: 'http://$PLAIN'" "token: a, as: b" >config"#, "/api - "),
        (r#"config "server: 'http://$PLAIN'" "$EXEC" >config"#, "/api - - -"),
        (r#"config "server: '$PLAIN'" "token: a" >config"#, "/api - - -"),
        (r#"config "$TLS" "token: a, as: b, as-groups: [c]" >config"#, "Bearer a b c"),
        (r#"config "$TLS" "token: a, as: b, as-groups: [c]" >config; FLAGS="--as d""#, "Bearer a d c"),
        (r#"config "$TLS" "token: a, as: b, as-groups: [c]" >config; FLAGS="--as-group e""#, "Bearer a b e"),
        (r#"config "$TLS" "token: a" | sed 's/^contexts:/&\n- {name: unused, context: {}}\n- {name: bare}/' >config"#, "Bearer a"),
        (r#"config "$TLS" "token: a" | sed '1s/^/\xef\xbb\xbf/; s/$/\r/' >config"#, "Bearer a"),
        (r#"config "$TLS" "token: a" | iconv -t UTF-16 >config"#, "Bearer a"),
        (r#"config "$TLS" "token: a" >config; echo 'current-context: ""' >first; : >empty; KUBECONFIG=first::empty:absent:config"#, "Bearer a"),
        (r#"config "$TLS" "token: a" >config; mkdir -p sub; echo below >sub/token
            echo 'users: [{name: u, user: {tokenFile: token}}]' >sub/first; KUBECONFIG=sub/first:config"#, "Bearer below"),
        (r#"mkdir -p sub; printf '#!/bin/sh\ncat credential' >sub/plugin; chmod +x sub/plugin
            config "${TLS/ca.crt/../ca.crt}" "${EXEC/ cat/ ./plugin}" >sub/config; FLAGS="--kubeconfig sub/config""#, "of-plugin"),
    ]);
}

fn ways_are_kubectls() {
    let ways = [
        ("", "direct"),
        ("HTTPS_PROXY=http://$PROXY", "proxied"),
        ("HTTPS_PROXY= https_proxy=$PROXY", "proxied"),
        ("HTTP_PROXY=$PROXY ALL_PROXY=$PROXY", "direct"),
        ("HTTPS_PROXY=$PROXY NO_PROXY=corp.test", "direct"),
        ("HTTPS_PROXY=$PROXY NO_PROXY=API.Corp.Test", "direct"),
        ("HTTPS_PROXY=$PROXY no_proxy='a.io, .corp.test,'", "direct"),
        ("HTTPS_PROXY=$PROXY NO_PROXY=*.test:$PORT", "direct"),
        ("HTTPS_PROXY=$PROXY NO_PROXY=api.corp.test:1,.api.corp.test,orp.test,10.0.0.0/33,", "proxied"),
        ("HTTPS_PROXY=$PROXY NO_PROXY='*'", "direct"),
        ("HTTPS_PROXY=$PROXY FAR=\"$TLS\"", "direct"),
        ("HTTPS_PROXY=$PROXY FAR=\"${FAR/api.corp.test/0.0.0.0}\"", "proxied"),
        ("HTTPS_PROXY=$PROXY FAR=\"${FAR/api.corp.test/0.0.0.0}\" NO_PROXY=0.0.0.0:$PORT", "direct"),
        ("HTTPS_PROXY=$PROXY FAR=\"${FAR/api.corp.test/0.0.0.0}\" NO_PROXY=0.0.0.0/8", "direct"),
        ("NO_PROXY='*' FAR=\"$FAR, proxy-url: 'http://$PROXY'\"", "proxied"),
        ("HTTPS_PROXY=$PROXY FAR=\"$FAR, proxy-url: ''\"", "proxied"),
    ];
    let setups =
        ways.map(|(variables, way)| (format!(r#"export X=1 {variables}; config "$FAR" "token: a" >config"#), way));
    Server::new().assert_as_kubectl(&setups.each_ref().map(|(setup, way)| (setup.as_str(), *way)));
}

fn bad_kubeconfigs_are_explained() {
    let server = Server::new();
    for (setup, words) in [
        (r#"config "$TLS" 'token: "secret\n"' >config"#, "holds a line break"),
        (r#"sed -i 's/of-plugin/secret\\n/' credential; config "$TLS" "$EXEC" >config"#, "holds a line break"),
        (r#"config "$TLS" "tokenFile: absent" >config"#, "cannot read its tokenFile"),
        (r#"config "$TLS" "token: secret, username: a" >config"#, "both a token and a username"),
        (r#"config "$TLS" "token: secret}" >config"#, "line 9"),
        (r#"config "server: 'ftp://a'" "" >config"#, "is not a URL"),
        (r#"config "${TLS/ca.crt/token}" "" >config"#, "holds no PEM certificate"),
        (r#"config "$TLS" "" | sed 's/name: k/name: other/' >config"#, "no cluster 'k'"),
        (r#"echo secret >config"#, "not a YAML mapping"),
    ] {
        server.run(setup, "$OCISEED status").outcome().exits(1).says(&[words]).never_says("secret");
    }
}
