//! The folder that `bootstrap` writes.

use crate::AWKWARD;
use libtest_mimic::Trial;
use ociseed_registry::digest::Digest;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::Run;
use ociseed_tests::snapshot::assert_shape;
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*};

pub fn all() -> Vec<Trial> {
    let mut trials = tests![[Injector("amd64"), Injector("arm64")] => secrets_stay_out_of_public, user_data_stays_small_or_warns, wrong_calls_write_nothing];
    trials.extend(tests![[Injector(HOST_ARCH), Tools("shellcheck")] => the_script_is_clean_whatever_its_values]);
    trials.extend(tests![[Injector(HOST_ARCH), Tools("ignition-validate jq")] => ignition_accepts_its_config]);
    trials
}

const BOOTSTRAP: &str = "$OCISEED bootstrap layout --to site --url http://files.invalid/seed";

fn secrets_stay_out_of_public() {
    let (layout, _) = Layout::of_data(APP, 1000);
    let plain = layout.shell(&format!("{BOOTSTRAP} -o json --format cloud-init")).ok().never_says("warning");
    assert_shape("bootstrap.txt", &plain.json());
    let listing =
        || layout.shell("cd site/public; sha256sum --quiet -c SHA256SUMS; ls | xargs; cat *  | sha256sum").ok().stdout;
    let before = listing();
    let programs = "ociseed-agent-amd64 ociseed-agent-arm64 ociseed-injector-amd64 ociseed-injector-arm64";
    assert!(before.starts_with(&format!("SHA256SUMS chunk-000000 {programs} seed.json\n")), "{before}");

    layout
        .shell(&format!("echo secret >key; {BOOTSTRAP} --file key:/etc/key --format ignition"))
        .ok()
        .says(&["no safe place for a key"]);
    assert_eq!(
        (listing(), layout.shell("stat -c %a site/bootstrap.sh site/user-data").ok().stdout),
        (before, "600\n600\n".into())
    );
    layout.shell(&format!("touch site/mine; {BOOTSTRAP}")).fails(&["left as it is"]);
}

fn user_data_stays_small_or_warns() {
    let (layout, _) = Layout::of_data(APP, 150 << 20);
    let size = || layout.folder().join("site/user-data").metadata().unwrap().len();
    for flags in [
        "--format ignition",
        "--format cloud-init --run-as static-pod --carrier pause",
        "--format cloud-init",
        "--format cloud-init --install-dir /opt/ä",
    ] {
        layout
            .shell(&format!("{BOOTSTRAP} --url /mnt/usb/seed --mirror --then 'kubeadm init' {flags}"))
            .ok()
            .never_says("over the limit");
        assert!(size() < 16_000, "{flags}: {}", size());
    }
    let (small, _) = Layout::of_data(APP, 1000);
    small
        .shell(&format!("head -c 20000 /dev/urandom >big; {BOOTSTRAP} --format cloud-init --file big:/big"))
        .ok()
        .says(&["AWS"])
        .never_says("Azure");
}

fn wrong_calls_write_nothing() {
    let (layout, _) = Layout::of_data(APP, 1000);
    layout.shell("echo text >notes").ok();
    for (flags, status, words) in [
        ("--url ftp://a.invalid", 2, "https://"),
        ("--run-as static-pod", 2, "--carrier"),
        ("--file notes:relative", 2, "absolute path"),
        ("--file notes:/a:0999", 2, "octal"),
        ("--file notes:/a --file notes://a", 2, "twice"),
        ("--install-dir /", 2, "absolute path"),
        ("--mirror --listen 127.0.0.1:30050", 2, "NodePort"),
        ("--user-data notes", 2, "--format"),
        ("--user-data notes --format cloud-init", 1, "#cloud-config"),
        ("--user-data notes --format ignition", 1, "not an Ignition config"),
        ("--file absent:/a", 1, "--file absent"),
    ] {
        layout.shell(&format!("{BOOTSTRAP} {flags}")).outcome().exits(status).says(&[words]);
    }
    assert_eq!(layout.shell("ls -A | xargs").ok().stdout, "layout notes\n");
}

fn the_script_is_clean_whatever_its_values() {
    let (layout, _) = Layout::of_data(APP, 1000);
    let values = r#"--url "/$0" --install-dir "/$0" --then "$0" --wait-for "$0" --proxy "$0" --file "layout/oci-layout:/$0" --mirror"#;
    for flags in ["--run-as process".into(), values.into(), format!("{values} --run-as static-pod --carrier pause")] {
        layout.shell(&format!("{BOOTSTRAP} {flags}; shellcheck site/bootstrap.sh >&2")).arg(AWKWARD).ok();
    }
}

fn ignition_accepts_its_config() {
    let (layout, _) = Layout::of_data(APP, 1000);
    let own = r#"{"ignition": {"version": "3.3.0"}}"#;
    let script = format!(
        r#"echo '{own}' >own.json; {BOOTSTRAP} --format ignition --user-data own.json --then "$0" >&2; ignition-validate site/user-data
           data() {{ jq -r "$1.source" site/user-data | cut -d, -f2 | base64 -d; }}
           data '.storage.files[0].contents' | gzip -d | cmp - site/bootstrap.sh; data '.ignition.config.merge[0]'"#
    );
    assert_eq!(
        Digest::of(layout.shell(&script).arg(AWKWARD).ok().stdout.trim().as_bytes()),
        Digest::of(own.as_bytes())
    );
}
