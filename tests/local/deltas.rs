//! Inventories and deltas, and what else `pack` does for a USB stick.

use crate::sources::{entry, listed};
use libtest_mimic::Trial;
use ociseed_tests::docker_registry::DockerRegistry;
use ociseed_tests::layout::{APP, Layout, digest, noise};
use ociseed_tests::process::Run;
use ociseed_tests::proxy::{Proxy, Verdict};
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*, repository, shell};
use serde_json::{Value, json};
use std::fs;

const NEXT: &str = "example.com/team/next:1";

pub fn all() -> Vec<Trial> {
    let mut trials = tests![[] =>
        a_delta_and_its_base_give_the_whole, an_inventory_is_read_as_it_was_saved, a_format_2_payload_is_read,
        last_months_delta_is_a_base,
        litter_is_harmless_and_other_files_are_named, each_payload_has_its_own_checksum,
        pack_keeps_what_its_result_needs_and_clears_what_a_killed_one_left];
    trials.extend(tests![[Tools("docker-registry crane")] => a_registry_sends_and_gets_only_what_is_missing,
        one_delta_works_at_every_site]);
    trials.extend(tests![[Tools("strace")] => a_payload_is_flushed_before_it_is_called_done]);
    trials
}

/// `APP` in the folder `old`, and in `new` the image `NEXT`, which has one more layer. Gives that and the shared layer.
fn two_months() -> (Layout, Value, Value) {
    let mut layout = Layout::default();
    let layers = [(1, 3 << 20), (2, 100_000)].map(|(seed, size)| layout.layer(&[("data", &noise(seed, size))]));
    let (old, new) = (layout.image(HOST_ARCH, &layers[..1]), layout.image(HOST_ARCH, &layers));
    layout.name(&old, APP);
    layout.name(&new, NEXT);
    layout
        .shell(&format!("$OCISEED pack layout --only {APP} --to old; $OCISEED pack layout --only {NEXT} --to new"))
        .ok();
    (layout, new, layers[0].0.clone())
}

fn a_delta_and_its_base_give_the_whole() {
    let (layout, new, shared) = two_months();
    layout.shell("$OCISEED inspect old --inventory site.txt").ok();
    let delta = layout.shell("$OCISEED pack new --since site.txt --to delta -o json").ok().json();
    assert!(delta["size"].as_u64().unwrap() < 110_000);
    assert_eq!(delta["omitted"], json!({"blobs": 1, "size": shared["size"]}));
    layout
        .shell(r#"grep -q '"format":2' delta/seed.json; $OCISEED pack new --since old --to again; diff -r delta again"#)
        .ok();
    layout.shell(&format!("$OCISEED pack delta old --only {NEXT} --to whole; diff -r new whole")).ok();
    // With nothing to leave out, any release can read it.
    layout
        .shell(
            "echo 'ociseed inventory 1' >none.txt; $OCISEED pack new --since none.txt --to delta2; diff -r new delta2",
        )
        .ok();

    assert_eq!(listed(&layout, "delta"), [entry(NEXT, &new)]);
    layout.shell("$OCISEED inspect delta --inventory -").ok().says(&[NEXT, "lacks 1 blob"]).never_says(digest(&shared));
    for command in
        ["pack delta --to out", "serve delta", "bootstrap delta --to out --url /a", "render delta --carrier a"]
    {
        layout.shell(&format!("$OCISEED {command}")).fails(&[&format!("{NEXT} lacks 1 blob"), "its base"]);
    }
    assert!(!layout.folder().join("out").exists());
    layout.shell("$OCISEED pack delta --since site.txt --to again; diff -r delta again").ok();
}

fn last_months_delta_is_a_base() {
    let (layout, ..) = two_months();
    layout.shell("$OCISEED pack new --since old --to delta").ok();
    layout.shell("$OCISEED pack new --since delta --to a; $OCISEED pack new --since new --to b; diff -r a b").ok();
}

fn one_delta_works_at_every_site() {
    let mut layout = Layout::default();
    let [shared, east, west] = [1, 2, 3].map(|seed| layout.layer(&[("data", &noise(seed, 100_000))]));
    for (site, own) in [("east", &east), ("west", &west)] {
        let image = layout.image(HOST_ARCH, &[shared.clone(), own.clone()]);
        layout.name(&image, &format!("example.com/{site}:1"));
    }
    let new = layout.image(HOST_ARCH, &[shared.clone(), east, west]);
    layout.name(&new, NEXT);
    let script = format!(
        "for site in east west; do
            $OCISEED pack layout --only example.com/$site:1 --to $site >&2; $OCISEED inspect $site --inventory $site.txt >&2
         done
         $OCISEED pack layout --only {NEXT} --since east.txt --since west.txt --to delta -o json"
    );
    let delta = layout.shell(&script).ok().says(&["that every site has"]).json();
    assert_eq!(delta["omitted"], json!({"blobs": 1, "size": shared.0["size"]}));

    // Each site has the shared layer in another repository.
    let registry = DockerRegistry::plain();
    for site in ["east", "west"] {
        let (to, pushed) =
            (format!("--to {}/{site} --plain-http", registry.address), format!("{}/{site}/{NEXT}", registry.address));
        layout
            .shell(&format!(
                "$OCISEED pack delta {site} --to whole; $OCISEED push {site} {to}; $OCISEED push delta {to}"
            ))
            .ok();
        let pulled = layout.shell(&format!("crane pull {pushed} out.tar; crane digest {pushed}")).ok();
        assert_eq!(pulled.stdout.trim(), digest(&new));
    }
}

fn an_inventory_is_read_as_it_was_saved() {
    let (layout, _, shared) = two_months();
    let text = layout.shell("$OCISEED inspect old --inventory -").ok().stdout;
    assert!(text.contains(&format!("image {APP}\n")) && text.contains(digest(&shared)) && text.len() < 600, "{text}");
    let pack = |bytes: &[u8]| {
        fs::write(layout.folder().join("site.txt"), bytes).unwrap();
        layout.shell("$OCISEED pack new --since site.txt --to delta")
    };
    let (expected, windows) =
        (pack(text.as_bytes()).ok().stdout, format!("\u{feff}# approved\n{text}").replace('\n', "\r\n"));
    for bytes in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        assert_eq!(pack(&bytes).ok().stdout, expected);
    }
    pack(&text.as_bytes()[..text.rfind("sha256:").unwrap() + 60]).fails(&["site.txt", "line 8"]);
    pack(format!("{} many", &text[..text.rfind("sha256:").unwrap() + 71]).as_bytes()).fails(&["line 8", "not a size"]);
    pack(text.replace("inventory 3", "inventory 4").as_bytes()).fails(&["newer ociseed"]);
    layout.shell("$OCISEED pack new --since absent.txt --to delta").fails(&["absent.txt"]);
}

fn a_format_2_payload_is_read() {
    let (layout, fixtures) = (Layout::default(), repository().join("tests/fixtures"));
    let script = format!(
        "$OCISEED inspect payload-format-2 2>&1 | grep -q lacks
         $OCISEED pack payload-format-2 payload-format-1 --only example.com:5000/team/app:2 --to {} -o json",
        layout.folder().join("whole").display()
    );
    let whole = shell(&fixtures, &script).ok().json();
    assert_eq!((&whole["images"][0]["name"], &whole["omitted"]), (&json!("example.com:5000/team/app:2"), &Value::Null));
}

fn a_registry_sends_and_gets_only_what_is_missing() {
    let ((layout, new, shared), far, site) = (two_months(), DockerRegistry::plain(), DockerRegistry::plain());
    let (from, to) = (Proxy::to(&far.address), Proxy::to(&site.address));
    let run = |line: &str| layout.shell(&format!("$OCISEED {line} --plain-http"));
    run(&format!("push layout --to {} --strip-host", far.address)).ok();
    let at = |name: &str| format!("docker://{}/team/{name}:1", from.address);
    run(&format!("pack {} --since {} --to unused", at("next"), at("app"))).ok().says(&["leaves out 1 layer"]);
    run(&format!("pack {} {} --exclude '*/absent' --since old --to unused", at("next"), at("absent"))).ok();
    assert_eq!(from.count(|request| request.path.contains(digest(&shared)) || request.path.contains("absent")), 0);

    run("pack new --since old --to delta").ok();
    let push = |source: &str, prefix: &str| run(&format!("push {source} --to {}/{prefix}", to.address));
    push("delta", "a").fails(&[&format!("{NEXT} lacks 1 blob"), "does not have them"]);
    assert_eq!(to.count(|request| !["GET", "HEAD"].contains(&request.method.as_str())), 0);
    // The layer is in another repository. The second time, the registry does not link it.
    for prefix in ["a", "b"] {
        push("old", prefix).ok();
        push("delta", prefix).ok().says(&[if prefix == "a" { "Sent 2 blobs" } else { "Sent 3 blobs" }]);
        let pushed = format!("{}/{prefix}/{NEXT}", site.address);
        assert_eq!(
            layout.shell(&format!("crane pull {pushed} out.tar; crane digest {pushed}")).ok().stdout.trim(),
            digest(&new)
        );
        to.set(|request| if request.path.contains("mount=") { Verdict::Status(403) } else { Verdict::Pass });
    }
}

fn litter_is_harmless_and_other_files_are_named() {
    let (layout, _) = Layout::of_data(APP, 1000);
    for (command, inner) in [("pack layout --to a", "a"), ("bootstrap layout --url /a --to b", "b/public")] {
        let litter = format!(
            "for folder in {} {inner}; do touch $folder/{{.DS_Store,Thumbs.db,._chunk-000000}}; done",
            &inner[..1]
        );
        layout.shell(&format!("$OCISEED {command}; {litter}; $OCISEED inspect {inner}; $OCISEED {command}")).ok();
        layout
            .shell(&format!("touch {inner}/notes.txt; {litter}; $OCISEED {command}"))
            .fails(&["notes.txt"])
            .never_says("Thumbs");
        assert!(layout.folder().join(inner).join("notes.txt").exists());
    }
    layout.shell("mkdir shown; touch shown/.DS_Store; $OCISEED pack layout --to shown").ok();
}

fn a_payload_is_flushed_before_it_is_called_done() {
    let (layout, _) = Layout::of_data(APP, 1 << 20);
    let script = "strace -f -y -e trace=fsync,rename,renameat,renameat2,write -o calls $OCISEED pack layout --to stick/seed >sum; cat calls";
    let calls = layout.shell(script).ok().stdout;
    let line = |call: &str, subject: &str| {
        calls
            .lines()
            .position(|line| line.contains(call) && line.contains(subject))
            .unwrap_or_else(|| panic!("no {call} of {subject}"))
    };
    let (moved, done) = (line("rename", "stick/seed"), line("write(1", "/sum>"));
    assert!(["chunk-000000>", "chunk-000001>", "seed.json>"].iter().all(|file| line("fsync", file) < moved));
    assert!((moved..done).contains(&line("fsync", "/stick>")));
}

fn each_payload_has_its_own_checksum() {
    let (layout, ..) = two_months();
    let sums =
        "old=$($OCISEED pack old --to old) new=$($OCISEED pack new --to new) both=$($OCISEED pack old new --to both)";
    let inspect = |arguments: &str| {
        layout.shell(&format!("{sums}; $OCISEED inspect {}", arguments.replace('$', "--expect-sha256 $")))
    };
    inspect("old new $new $old").ok();
    inspect("old new $both").ok();
    inspect("old new $old").fails(&["new has the checksum", "once for each payload"]);
    inspect("old new $old $both").fails(&["new has the checksum", "none has the checksum"]);
    inspect("old $old $new").fails(&["none has the checksum"]);
    inspect("old new layout $old $new").fails(&["layout is not a payload"]);
}

fn pack_keeps_what_its_result_needs_and_clears_what_a_killed_one_left() {
    let (layout, ..) = two_months();
    layout.shell("cp -r old old-copy; cp -r new new-copy; $OCISEED inspect old --inventory site.txt").ok();
    for line in ["new --since old --to old", "new --since old --to ./new/../old/", "new --since site.txt --to new"] {
        layout.shell(&format!("$OCISEED pack {line}")).fails(&["--to would replace", "another folder"]);
    }
    layout.shell("diff -r old old-copy; diff -r new new-copy").ok();

    let script = "mkdir -p stick/.ociseed-partial-x; echo half >stick/.ociseed-partial-x/chunk-000000
        $OCISEED pack new --to stick/seed >/dev/null; ls -A stick";
    assert_eq!(layout.shell(script).ok().stdout, "seed\n");
}
