//! How the injector starts the agent.

use libtest_mimic::Trial;
use ociseed_registry::digest::Digest;
use ociseed_tests::layout::scratch;
use ociseed_tests::process::Run;
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*, agent_path, injector_path, shell};
use std::process::Command;
use tempfile::TempDir;

pub fn all() -> Vec<Trial> {
    let mut trials = tests![[Injector(HOST_ARCH)] => only_the_agent_with_the_checksum_runs];
    trials.extend(tests![[Injector("amd64"), Injector("arm64")] => the_injectors_keep_room_in_their_configmaps]);
    trials.extend(tests![[Injector(HOST_ARCH), Root, Tools("unshare")] => it_runs_from_memory_only_where_it_must]);
    trials
}

/// The folders `chunks`, with the agent, and `data`.
fn pod() -> TempDir {
    let folder = scratch();
    let cut = r#"mkdir chunks data; gzip -1 <"$0" | split -b 500000 -d -a 6 - chunks/chunk-"#;
    shell(folder.path(), cut).arg(agent_path(HOST_ARCH)).ok();
    folder
}

/// `script` gets the command that starts the agent as `$@`.
fn start(pod: &TempDir, script: &str) -> Command {
    let sha256 = Digest::of(&std::fs::read(agent_path(HOST_ARCH)).unwrap());
    let mut command = shell(pod.path(), script);
    command.arg(injector_path(HOST_ARCH).unwrap());
    command.words(&format!("--chunks chunks --data data --sha256 {} agent --version", sha256.hex()));
    command
}

const RUN: &str = r#"exec "$0" "$@""#;

fn only_the_agent_with_the_checksum_runs() {
    let pod = pod();
    start(&pod, RUN).ok().prints(&["ociseed-agent"]).never_says("memory");

    // What an earlier start has left in the volume is not trusted.
    let plant = r#"for file in data/*; do rm $file; printf '#!/bin/sh\necho planted\n' >$file; chmod +x $file; done"#;
    shell(pod.path(), &format!("{plant}; : >data/ociseed-agent-older")).ok();
    start(&pod, RUN).ok().prints(&["ociseed-agent"]);
    assert_eq!(pod.path().join("data").read_dir().unwrap().count(), 1);

    for (damage, cause) in [
        ("rm chunks/chunk-000001", "malformed"),
        (r"rm chunks/*; printf '#!/bin/sh\necho planted\n' | gzip >chunks/chunk-000000", "its checksum is"),
    ] {
        shell(pod.path(), damage).ok();
        assert_eq!(start(&pod, RUN).fails(&["cannot start the agent", cause]).stdout, "");
    }
}

fn it_runs_from_memory_only_where_it_must() {
    let pod = pod();
    for (options, is_in_memory) in [("exec", false), ("noexec", true), ("size=64k", true), ("ro", true)] {
        let script =
            format!(r#"unshare -m bash -ec 'mount -t tmpfs -o {options} none data; "$0" "$@"; ls data' "$0" "$@""#);
        let outcome = start(&pod, &script).ok().prints(&["ociseed-agent "]);
        assert_eq!(outcome.stderr.contains("runs from memory"), is_in_memory, "{options}");
        assert_eq!(outcome.stdout.contains("ociseed-agent-"), !is_in_memory, "{options}");
    }
}

fn the_injectors_keep_room_in_their_configmaps() {
    for arch in ["amd64", "arm64"] {
        let size = injector_path(arch).unwrap().metadata().unwrap().len();
        assert!(size <= 750_000, "the {arch} injector has {size} bytes");
    }
}
