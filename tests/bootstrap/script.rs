//! The script with `--run-as process`, on loopback, with dash and curl, dash and wget, and busybox alone.

use crate::AWKWARD;
use libtest_mimic::Trial;
use ociseed_tests::certificates::make_certificates;
use ociseed_tests::http;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::{Run, Running, eventually, free_port};
use ociseed_tests::proxy::{Proxy, Verdict};
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*, command, ociseed};
use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

pub fn all() -> Vec<Trial> {
    tests![[Injector(HOST_ARCH), Tools("dash busybox curl wget openssl")] => bad_mirrors_are_passed_over, nothing_unverified_runs,
        a_proxy_is_used_or_not, every_value_stays_data, a_new_payload_replaces_the_old, https_is_verified,
        crio_gets_its_own_kind_of_mirror]
}

const SHELLS: [&str; 3] = ["curl", "wget", "busybox"];
/// All that the script may use. With no other on its path, it cannot find this machine's own runtime.
const PROGRAMS: &str =
    "sh base64 cat chmod cp cut grep gzip head ln mkdir mv rm rmdir sed setsid sha256sum sleep timeout tr uname";

/// Dropping it uninstalls the seed.
struct Node {
    layout: Layout,
    address: String,
    /// `public` under `/good` and `/bad`, behind a proxy that counts.
    files: Proxy,
    _server: Running,
}

impl Node {
    fn new(shell: &str) -> Self {
        let ((layout, _), port) = (Layout::of_data(APP, 2 << 20), free_port());
        let link = match shell {
            "busybox" => format!("for name in {PROGRAMS} wget; do ln -s $(command -v busybox) bin/$name; done"),
            _ => format!(
                "for name in {PROGRAMS} {shell}; do ln -s $(type -P $name) bin/; done; ln -sf $(command -v dash) bin/sh"
            ),
        };
        layout.shell(&format!("mkdir bin www root; ln -s ../site/public www/good; {link}")).ok();
        let server = layout.shell(&format!("exec busybox httpd -f -p 127.0.0.1:{port} -h www")).start();
        eventually("httpd to listen", || TcpStream::connect(("127.0.0.1", port)).ok());
        Self {
            layout,
            address: format!("127.0.0.1:{}", free_port()),
            files: Proxy::to(&format!("127.0.0.1:{port}")),
            _server: server,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.layout.folder().join(name)
    }

    /// In `flags`, `FILES` stands for the file server.
    fn bootstrap(&self, flags: &str) -> Command {
        let mut bootstrap = ociseed();
        bootstrap
            .current_dir(self.layout.folder())
            .words("bootstrap layout --to site --run-as process --listen")
            .arg(&self.address);
        bootstrap.arg("--install-dir").arg(self.path("root/opt").join(AWKWARD));
        bootstrap.args((!flags.contains("--timeout")).then_some("--timeout=60"));
        bootstrap.words(&flags.replace("FILES", &format!("http://{}", self.files.address)));
        bootstrap
    }

    fn script(&self, arguments: &str) -> Command {
        let mut script = Command::new(self.path("bin/sh"));
        script
            .env_clear()
            .env("PATH", self.path("bin"))
            .current_dir(self.layout.folder())
            .arg("site/bootstrap.sh")
            .words(arguments);
        script
    }

    fn has(&self, repository: &str) -> bool {
        let request = http::request_text("GET", &format!("/v2/{repository}/manifests/1"), &[]);
        http::exchange(&self.address, request.as_bytes()).status == 200
    }

    /// Gives what is left below `root`.
    fn uninstall(&self, flags: &str) -> String {
        self.script(&format!("uninstall {flags}")).ok();
        assert!(TcpStream::connect(&self.address).is_err());
        self.layout.shell("cd root; find . -mindepth 1 | sort").ok().stdout
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.script("uninstall").outcome();
    }
}

fn bad_mirrors_are_passed_over() {
    for node in SHELLS.map(Node::new) {
        node.bootstrap(&format!(
            "--url http://127.0.0.1:{} --url /nonexistent --url FILES/bad --url FILES/good/",
            free_port()
        ))
        .ok();
        node.layout.shell("cp -r site/public www/bad; echo x >>www/bad/chunk-000001").ok();
        node.script("").ok().says(&["cannot fetch", "chunk-000001 from", "wrong checksum", "the seed answers"]);
        assert!(node.has("team/app"));
        assert_eq!(node.files.count(|request| request.path.contains("chunk-000000")), 1);

        let process = || fs::read(node.path("root/opt").join(AWKWARD).join("ociseed-state/pid")).unwrap();
        let first = process();
        node.files.pass_all();
        node.script("").ok();
        assert_eq!((node.files.count(|_| true), process()), (0, first));
        assert_eq!(node.uninstall(""), "");
        node.script("uninstall").ok().says(&["nothing is installed"]);
    }
}

fn nothing_unverified_runs() {
    let node = Node::new("busybox");
    node.bootstrap("--url www/bad --timeout 3").ok();
    for (name, content) in [(format!("ociseed-injector-{HOST_ARCH}"), "#!/bin/sh\n: >ran"), ("SHA256SUMS".into(), "")] {
        node.layout
            .shell(&format!("rm -rf www/bad; cp -r site/public www/bad; printf '{content}' >www/bad/{name}"))
            .ok();
        let outcome = node.script("").fails(&[&format!("no mirror gave a good {name}")]);
        assert!((2..5).contains(&outcome.stderr.matches("wrong checksum").count()), "it backs off: {}", outcome.stderr);
    }
    assert!(!node.path("ran").exists());

    let squatter = std::net::TcpListener::bind(&node.address).unwrap();
    node.bootstrap("--url site/public").ok();
    node.script("").fails(&["cannot listen"]);
    drop(squatter);
    assert_eq!(node.uninstall(""), "");
}

fn a_proxy_is_used_or_not() {
    for node in SHELLS.map(Node::new) {
        node.files.set(|request| {
            request.path = request.path.replace("http://files.invalid", "");
            Verdict::Pass
        });
        node.bootstrap("--url http://files.invalid/good --proxy FILES --timeout 5").ok();
        node.script("").ok();
        node.uninstall("");
        node.bootstrap(&format!(
            "--url FILES/good --proxy 127.0.0.1:{} --no-proxy .a.invalid,127.0.0.1 --timeout 5",
            free_port()
        ))
        .ok();
        node.script("").ok();
    }
}

fn https_is_verified() {
    let (node, port) = (Node::new("curl"), free_port());
    make_certificates(node.layout.folder());
    let mut server = command("openssl");
    let _server = server
        .words(&format!("s_server -quiet -WWW -accept 127.0.0.1:{port} -cert ../server.crt -key ../server.key"))
        .current_dir(node.path("www"))
        .start();
    eventually("openssl to listen", || TcpStream::connect(("127.0.0.1", port)).ok());
    node.bootstrap(&format!("--url https://127.0.0.1:{port}/good --timeout 1")).ok();
    node.script("").fails(&["certificate"]);
    node.script("").env("CURL_CA_BUNDLE", node.path("ca.crt")).ok();
}

fn every_value_stays_data() {
    for node in ["curl", "busybox"].map(Node::new) {
        let [new, guard, mirror] = ["root/new/deep", "guard", "usb"].map(|folder| node.path(folder).join(AWKWARD));
        let (replaced, edited) = (node.path("root/replaced"), node.path("root/edited"));
        node.layout
            .shell(r#"printf %s "$0" >key; echo old >root/replaced; chmod 640 root/replaced; mkdir guard usb"#)
            .arg(AWKWARD)
            .ok();
        std::os::unix::fs::symlink(node.path("site/public"), &mirror).unwrap();
        let then = format!("printf %s '{}' >said; exit 7", AWKWARD.replace('\'', r"'\''"));
        let mut bootstrap =
            node.bootstrap(&format!("--file key:{}:0444 --file key:{}", replaced.display(), edited.display()));
        bootstrap.args(["--file", &format!("key:{}", new.display()), "--then", &then]);
        bootstrap.arg("--url").arg(&mirror).arg("--unless-exists").arg(&guard).words("--wait-for awaited").ok();

        let mut script = node.script("").start();
        script.after("the seed answers");
        assert!(!script.has_ended() && !node.path("said").exists());
        fs::write(node.path("awaited"), "").unwrap();
        script.wait().exits(7);
        for file in [&new, &replaced, &node.path("said")] {
            assert_eq!(fs::read_to_string(file).unwrap(), AWKWARD);
        }
        assert_eq!(node.layout.shell("stat -c %a root/replaced root/edited").ok().stdout, "444\n600\n");

        fs::write(&edited, "by the operator").unwrap();
        fs::write(&guard, "").unwrap();
        node.script("").ok().says(&["is skipped"]);
        assert_eq!(node.uninstall(""), "./edited\n./replaced\n");
        assert_eq!(
            node.layout.shell("stat -c %a root/replaced; cat root/*; find . -name pwned").ok().stdout,
            "640\nby the operatorold\n"
        );
    }
}

fn a_new_payload_replaces_the_old() {
    let node = Node::new("curl");
    let flags = format!("--url site/public --file layout/oci-layout:{}", node.path("root/kept").display());
    node.bootstrap(&flags).ok();
    node.script("").ok();
    node.bootstrap(&format!("{flags} --alias second:1={APP}")).ok();
    assert!(!node.has("second"));
    node.script("").ok();
    assert!(node.has("second"));
    assert_eq!(fs::read_dir(node.path("root/opt").join(AWKWARD)).unwrap().count(), 2, "the state and one release");
    assert_eq!(node.uninstall("--keep-files"), "./kept\n");
}

/// CRI-O is only a stand-in here, which prints its configuration as the real one does.
fn crio_gets_its_own_kind_of_mirror() {
    let node = Node::new("busybox");
    let crio = "#!/bin/sh\necho '# pause_image = \"registry.k8s.io/pause:3.10\"'";
    node.layout.shell(r#"echo "$0" >bin/crio; chmod +x bin/crio"#).arg(crio).ok();
    let folder = node.path("root/containers/registries.conf.d");
    node.bootstrap("--url site/public --mirror --mirror-dir").arg(&folder).ok();
    node.script("").ok().says(&["CRI-O uses the mirror once", "pause:3.10 is neither present nor in the seed"]);
    let written = node.layout.shell(r#"cat "$0"/*.conf"#).arg(&folder).ok().stdout;
    assert!(
        ["[[registry.mirror]]", "example.com", &node.address].iter().all(|words| written.contains(words)),
        "{written}"
    );
    assert_eq!(node.uninstall(""), "");
}
