//! `--only`, `--exclude` and `--prefer`.

use crate::sources::{entry, listed};
use libtest_mimic::Trial;
use ociseed_tests::layout::{APP, Layout, digest};
use ociseed_tests::process::Run;
use ociseed_tests::tests;
use serde_json::Value;

pub fn all() -> Vec<Trial> {
    tests![[] => signatures_and_aliases_go_with_their_image, a_clash_is_settled_by_the_order_of_sources]
}

fn signatures_and_aliases_go_with_their_image() {
    let (mut layout, app) = Layout::of_data(APP, 1000);
    let [web, cosigned] = [1, 2].map(|seed| layout.data_image("amd64", seed, 1000));
    let (signature, referrer) =
        (format!("example.com/team/app:{}.sig", digest(&app).replace(':', "-")), layout.artifact("a/b", b"c", &app));
    layout.name(&web, "nginx:1");
    layout.name(&cosigned, &signature);
    layout.list(&referrer, Value::Null);
    let of_app = vec![entry(APP, &app), entry(&signature, &cosigned), entry("short:1", &app)];
    let of_web = vec![entry("docker.io/library/nginx:1", &web)];
    for (flags, expected) in [
        ("--only example.com/team/app:1", &of_app),
        ("--only example.com/team/app", &of_app),
        ("--exclude 'docker.io/*'", &of_app),
        ("--exclude '*/app:?'", &of_web),
        ("--only '*:1' --exclude 'example.com/*'", &of_web),
    ] {
        let arguments = format!("layout --alias short:1={APP} {flags}");
        assert_eq!(&listed(&layout, &arguments), expected, "{flags}");
        let files = layout.shell(&format!("$OCISEED pack {arguments} --to out; cat out/chunk-* | tar tz")).ok().stdout;
        assert_eq!(files.contains(&digest(&referrer)[7..]), expected == &of_app);
    }
    layout
        .shell("$OCISEED inspect layout --exclude 'nginx*'")
        .ok()
        .says(&["--exclude 'nginx*' matches no image", "full names"]);
    layout
        .shell("$OCISEED inspect layout --only nginx")
        .fails(&["--only 'nginx' matches no", "docker.io/library/nginx:1"]);
    layout.shell("$OCISEED inspect layout --only '['").outcome().exits(2);
}

fn a_clash_is_settled_by_the_order_of_sources() {
    let ((mut layout, first), (other, last)) = (Layout::of_data(APP, 1000), Layout::of_data(APP, 2000));
    layout.name(&first, "a.io/b:1");
    let both = format!("layout {}", other.path().display());
    layout.shell(&format!("$OCISEED inspect {both}")).fails(&["two different images", "--prefer"]);
    for (flags, winner) in
        [("--prefer first", Some(&first)), ("--prefer last", Some(&last)), ("--exclude '*/app'", None)]
    {
        assert_eq!(listed(&layout, &format!("{both} {flags}")).get(1), winner.map(|own| entry(APP, own)).as_ref());
    }
}
