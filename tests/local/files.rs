//! Files: their download, and `extract`.

use crate::charts::write;
use libtest_mimic::Trial;
use ociseed_tests::layout::{APP, Layout, OCI_MANIFEST, noise};
use ociseed_tests::process::Run;
use ociseed_tests::snapshot::assert_shape;
use ociseed_tests::tests;
use ociseed_tests::web::WebServer;
use serde_json::json;
use std::fs;

pub fn all() -> Vec<Trial> {
    tests![[] => a_file_of_2_gib_is_never_in_memory, a_download_is_resumed_and_cached, extract_replaces_nothing_unasked,
        extract_writes_nothing_outside_its_folder, files_travel_in_deltas]
}

fn a_file_of_2_gib_is_never_in_memory() {
    let layout = Layout::default();
    let web = WebServer::of(layout.folder());
    layout.shell("truncate -s 2G large; echo end >>large").ok();
    let script = format!(
        "export XDG_CACHE_HOME=$PWD/cache; ulimit -d {}; $OCISEED pack --file {}/large --to usb; rm -r cache
        $OCISEED extract usb --to site; cmp large site/large",
        256 << 10,
        web.url
    );
    layout.shell(&script).ok();
}

fn a_download_is_resumed_and_cached() {
    let layout = Layout::default();
    let web = WebServer::of(layout.folder());
    fs::write(layout.folder().join("k3s"), noise(1, 100_000)).unwrap();
    fs::write(layout.folder().join("other"), noise(2, 100_000)).unwrap();
    let sha256 = layout.shell("sha256sum k3s | cut -c-64").ok().stdout;
    let run = |files: &[&str], more: &str, flags: &str| {
        let from = Vec::from_iter(files.iter().map(|own| format!("{}/{own}?token=secret", web.url)));
        write(&layout, "ociseed.yaml", &format!("files:\n- from: {from:?}\n  name: k3s\n  {more}"));
        let extract = format!("XDG_CACHE_HOME=$PWD/cache $OCISEED extract ociseed.yaml --to site {flags}");
        layout.shell(&format!("rm -rf site; {extract}; cmp k3s site/k3s")).outcome().never_says("secret")
    };
    let checked = &format!("sha256: {sha256}");
    for (more, flags) in [("", "--no-cache"), (checked, "--no-cache"), ("", "")] {
        web.cut(&[1000; 12]);
        run(&["k3s"], more, flags).exits(0);
        assert_eq!(web.starts("k3s"), Vec::from_iter((0..=12).map(|own| own * 1000)));
    }
    run(&["k3s"], checked, "").exits(0);
    assert_eq!(web.starts("k3s"), [0; 0]);

    // A later run goes on, but not with another version's bytes.
    for (more, is_replaced, starts) in
        [(checked.as_str(), false, &[0, 5000][..]), ("", false, &[0, 0, 5000]), ("", true, &[0, 0])]
    {
        layout.shell("rm -r cache").ok();
        web.cut(&[5000, 0]);
        run(&["k3s"], more, "").exits(1).says(&["403"]);
        is_replaced.then(|| layout.shell("touch -d yesterday k3s").ok());
        run(&["k3s"], more, "").exits(0);
        assert_eq!(web.starts("k3s"), starts);
    }
    layout.shell("rm -r cache").ok();
    run(&["absent", "other"], checked, "").exits(1).says(&["404", "its sha256 is"]);
    web.cut(&[5000, 0]);
    run(&["other", "k3s"], checked, "").exits(0);
}

fn extract_replaces_nothing_unasked() {
    let (layout, _) = Layout::of_data(APP, 100);
    layout.shell("$OCISEED extract layout --to site").fails(&["no chart and no file"]);
    let make = "mkdir -p docs/{.git,deep}; echo a >'docs/deep/Lies mich ü.txt'; : >docs/empty; : >docs/.git/config; install /bin/true tool";
    layout.shell(&format!("{make}; $OCISEED pack layout --file docs/ --file ./tool --to usb")).ok();
    let extracted = layout.shell("$OCISEED extract usb --to site -o json").ok().json();
    assert_shape("extract.txt", &extracted);
    layout.shell("diff -r -x .git docs site/docs; test ! -e site/docs/.git -a ! -x site/docs/empty; site/tool").ok();
    layout
        .shell(
            "chmod -x site/tool; $OCISEED extract usb --to site; site/tool; rm site/tool; echo mine >site/docs/empty",
        )
        .ok();
    layout.shell("$OCISEED extract usb --to site").fails(&["site/docs/empty", "--yes"]);
    layout.shell("test ! -e site/tool; grep mine site/docs/empty; $OCISEED extract usb --to site --yes; test ! -s site/docs/empty").ok();
    assert_eq!(layout.shell("$OCISEED extract usb --to one --exclude '*/docs'").ok().stdout, "one/tool\n");
}

fn extract_writes_nothing_outside_its_folder() {
    let with_titles = |titles: &[&str]| {
        let mut layout = Layout::default();
        for (number, title) in titles.iter().enumerate() {
            let mut layer = layout.blob("text/plain", &[number as u8]);
            layer["annotations"] =
                json!({"org.opencontainers.image.title": title.replace("HERE", layout.folder().to_str().unwrap())});
            let manifest =
                json!({"config": layout.blob("application/vnd.oci.empty.v1+json", b"{}"), "layers": [layer]});
            layout.name(&layout.document(OCI_MANIFEST, manifest), &format!("a.io/file:{number}"));
        }
        layout
            .shell(
                "mkdir site outside; ln -s ../outside site/link; echo mine >outside/own; ln -s ../outside/own site/own",
            )
            .ok();
        layout
    };
    const UNTOUCHED: &str = "[[ $(ls outside) == own && $(<outside/own) == mine ]]";
    for (titles, cause) in [
        (&["../outside/x"][..], "not a path inside"),
        (&["a/../../outside/x"], "not a path inside"),
        (&["HERE/outside/x"], "not a path inside"),
        (&["."], "not a path inside"),
        (&["a\n\u{1b}[2J"], "not a path inside"),
        (&["link/x"], "a file or a link, where a folder is to be"),
        (&["a", "./a"], "are both a"),
        (&["a", "a/b"], "a is a file of"),
    ] {
        let layout = with_titles(titles);
        layout.shell("$OCISEED extract layout --to site --yes").fails(&[cause]).never_says("\u{1b}");
        layout.shell(&format!("{UNTOUCHED}; [[ $(ls site | wc -l) == 2 ]]")).ok();
    }
    with_titles(&["own"])
        .shell(&format!("$OCISEED extract layout --to site --yes; test ! -L site/own; {UNTOUCHED}"))
        .ok();
}

fn files_travel_in_deltas() {
    let layout = Layout::default();
    layout.shell("echo 1 >same; echo 1 >new; $OCISEED pack --file same --file new --to base").ok();
    layout.shell("echo 2 >new; $OCISEED pack --file same --file new --since base --to delta").ok();
    layout.shell("$OCISEED extract delta --to site").fails(&["files/same:latest lacks 1 blob"]);
    layout.shell("$OCISEED extract base delta --prefer last --to site; cmp new site/new; cmp same site/same").ok();
}
