//! The script on a host with a real systemd, containerd and kubelet, and no API server.

use crate::AWKWARD;
use libtest_mimic::Trial;
use ociseed_tests::cluster::{PAUSE, Testbed};
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*, command};
use std::process::Command;

pub fn all() -> Vec<Trial> {
    let mut trials = tests![[Testbed, Tools("/lib/systemd/systemd busybox kubeadm")] => kubeadm_pulls_both_ways,
        the_unit_is_confined_and_survives_a_reboot, a_standalone_kubelet_runs_the_static_pod];
    trials.extend(tests![[Testbed, Tools("/lib/systemd/systemd cloud-init")] => cloud_init_runs_the_script_and_the_operators_parts]);
    trials
}

const KUBEADM: &str = "--kubernetes-version v1.34.0";
const FILES: &str =
    "find /etc/containerd /etc/kubernetes /etc/systemd/system /opt /usr/local/bin -type f -o -name '*ociseed*' | sort";

struct Host(Testbed);

impl Host {
    fn bootstrap(&self, layout: &Layout, flags: &str) -> Command {
        let mut bootstrap = self.0.ociseed(&format!("bootstrap {} --to site --timeout 60", layout.path().display()));
        bootstrap.current_dir(self.0.file("")).words(flags);
        bootstrap.args((!flags.contains("--url")).then(|| format!("--url={}", self.0.file("site/public").display())));
        bootstrap
    }

    fn run(&self, script: &str) -> Command {
        self.0.on("host", &format!("cd {}; {script}", self.0.file("").display()))
    }

    fn says(&self, script: &str) -> String {
        self.run(script).ok().stdout.trim().into()
    }

    /// The user of the process that listens, once there is one.
    fn seed_user(&self) -> String {
        eventually("the seed to answer", || {
            self.run("curl -fs http://127.0.0.1:5050/v2/").outcome().is_ok().then_some(())
        });
        self.says("ps -o uid= -C ociseed-injector")
    }
}

fn kubeadm_pulls_both_ways() {
    let (host, mut layout) = (Host(Testbed::host("kubeadm")), Layout::default());
    let names = command("kubeadm").words(&format!("config images list {KUBEADM}")).ok().stdout;
    for (number, name) in names.lines().enumerate() {
        layout.name(&layout.data_image(HOST_ARCH, number as u64, 300_000), name);
    }
    assert!(names.contains("coredns/coredns"));
    let before = host.says(FILES);
    let pull = format!("kubeadm config images pull {KUBEADM} --cri-socket unix:///run/containerd/containerd.sock");
    host.run(&pull).fails(&["failed to pull"]);

    let mirrors =
        "--url http://127.0.0.1:8000/dead --url http://127.0.0.1:8001/bad --url http://127.0.0.1:8001/site/public";
    host.bootstrap(&layout, &format!("{mirrors} --mirror --wait-for /run/containerd/containerd.sock"))
        .args(["--then", &pull])
        .ok();
    host.says(
        "cp -r site/public bad; echo >>bad/chunk-000001; busybox httpd -p 127.0.0.1:8001 </dev/null >/dev/null 2>&1",
    );
    let outcome = host.run("sh site/bootstrap.sh").ok().says(&["cannot fetch", "wrong checksum"]).never_says("warning");
    assert_eq!(outcome.stdout.matches("Pulled registry.k8s.io/").count(), names.lines().count());
    assert!(host.says(&format!("{pull} --image-repository 127.0.0.1:5050")).contains("Pulled 127.0.0.1:5050/coredns:"));

    host.says(&format!("ctr -n k8s.io images rm {PAUSE}"));
    host.run("sh site/bootstrap.sh").ok().says(&[&format!("{PAUSE} is neither present nor in the seed")]);
    layout.name(&layout.data_image(HOST_ARCH, 99, 10), PAUSE);
    host.bootstrap(&layout, "--mirror").ok();
    host.run("sh site/bootstrap.sh").ok().never_says("warning");
    host.says("sh site/bootstrap.sh uninstall");
    assert_eq!(host.says(FILES), before);
    host.run(&pull).fails(&["failed to pull"]);
}

fn the_unit_is_confined_and_survives_a_reboot() {
    let (host, (layout, _)) = (Host(Testbed::host("unit")), Layout::of_data(APP, 1000));
    let before = host.says(FILES);
    host.says("mkdir /var/lib/noexec; mount -t tmpfs -o noexec none /var/lib/noexec");
    host.bootstrap(&layout, "--install-dir /var/lib/noexec/seed").ok();
    host.run("sh site/bootstrap.sh").fails(&["noexec", "--install-dir"]);

    for folder in [format!("/opt/{AWKWARD}"), "/tmp/seed".into(), "/opt/ociseed".into()] {
        host.bootstrap(&layout, "").args(["--install-dir", &folder]).ok();
        // As on Flatcar, with the first and the second folder.
        let is_writable = folder == "/opt/ociseed";
        host.says(&format!("mount -o remount,bind,{} /usr/local/bin", if is_writable { "rw" } else { "ro" }));
        host.run("umask 077; sh site/bootstrap.sh").ok();
        assert_eq!(host.says("systemctl cat ociseed").contains("ExecStart=/usr/local/bin/"), is_writable);
        assert_ne!(host.seed_user(), "0");
        let process = "systemctl show -p MainPID --value ociseed";
        assert_eq!(host.says(process), host.says(&format!("sh site/bootstrap.sh; {process}")));
        assert_eq!(
            host.says(&format!("grep -cE '^(CapBnd:.0{{16}}|NoNewPrivs:.1|Seccomp:.2)' /proc/$({process})/status")),
            "3"
        );
        if folder == "/opt/ociseed" {
            host.0.control().words("kill host").ok();
            host.0.control().arg("host").ok();
            assert_ne!(host.seed_user(), "0");
        }
        host.says("sh site/bootstrap.sh uninstall");
        assert_eq!(host.says(&format!("{FILES}; pgrep ociseed || true")), before);
    }
}

fn a_standalone_kubelet_runs_the_static_pod() {
    let (host, (layout, _)) = (Host(Testbed::host("static-pod")), Layout::of_data(APP, 1000));
    let before = host.says(&format!("systemctl start kubelet; {FILES}"));
    host.bootstrap(&layout, &format!("--run-as static-pod --carrier {PAUSE}"))
        .arg(format!("--install-dir=/opt/{AWKWARD}"))
        .ok();
    host.says(&format!("sh site/bootstrap.sh; ctr images pull --plain-http 127.0.0.1:5050/{APP}"));
    assert_eq!(host.seed_user(), "65532");
    assert_eq!(host.says(&format!("sh site/bootstrap.sh uninstall; {FILES}")), before);
    eventually("the pod to stop", || (!host.run("pgrep ociseed").outcome().is_ok()).then_some(()));
}

fn cloud_init_runs_the_script_and_the_operators_parts() {
    let (host, (layout, _)) = (Host(Testbed::host("cloud-init")), Layout::of_data(APP, 1000));
    let nested = "Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/x-shellscript\n\n#!/bin/sh\necho nested >/opt/nested\n--b--\n";
    let parts = [
        "\u{feff}#cloud-config\nwrite_files: [{path: /opt/written, content: \"ä\\n\"}]\n",
        "#!/bin/sh\ncurl -fs http://127.0.0.1:5050/v2/_catalog >/opt/catalog\n",
        nested,
    ];
    let mut bootstrap = host.bootstrap(&layout, "--format cloud-init");
    for (number, part) in parts.iter().enumerate() {
        std::fs::write(host.0.file(&format!("part-{number}")), part).unwrap();
        bootstrap.words(&format!("--user-data part-{number}"));
    }
    bootstrap.args(["--then", &format!("cat >/opt/said <<'END'\n{AWKWARD}END")]).ok();

    let config = "{datasource_list: [NoCloud], datasource: {NoCloud: {fs_label: null}}, \
                  network: {config: disabled}, cloud_init_modules: [write-files], \
                  cloud_final_modules: [scripts-user], system_info: {distro: debian}}";
    let boot = format!(
        "seed=/var/lib/cloud/seed/nocloud; mkdir -p $seed /etc/cloud; cp site/user-data $seed; echo 'instance-id: a' >$seed/meta-data
         rm -rf /etc/cloud/*; echo '{config}' >/etc/cloud/cloud.cfg; export PYTHONPATH=$OCISEED_TOOLS/debian/usr/lib/python3/dist-packages
         cloud-init init >&2; cloud-init modules --mode final >&2"
    );
    host.says(&boot);
    let expected = format!("{AWKWARD}ä\nnested\n{{\"repositories\":[\"example.com/team/app\"]}}");
    assert_eq!(host.says("cd /opt; cat said written nested catalog"), expected);

    // A script of plain ASCII travels as it is.
    host.bootstrap(&layout, "--format cloud-init").ok();
    host.says(&format!(
        "rm -r /var/lib/cloud/*; {boot}; cmp site/bootstrap.sh /var/lib/cloud/instance/scripts/00-ociseed.sh"
    ));
}
