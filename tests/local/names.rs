//! What images are called, and what each name leads to.

use crate::sources::{entry, listed};
use libtest_mimic::Trial;
use ociseed_tests::layout::{Layout, digest};
use ociseed_tests::process::Run;
use ociseed_tests::server::Server;
use ociseed_tests::tests;
use ociseed_tests::tools::HOST_ARCH;
use serde_json::{Value, json};

pub fn all() -> Vec<Trial> {
    tests![[] => full_short_and_mirror_names, aliases_beat_other_names, unnamed_images_take_the_sources_name, one_name_for_two_images_is_refused]
}

/// A different image under each name.
fn named<const N: usize>(names: [&str; N]) -> (Layout, [Value; N]) {
    let mut layout = Layout::default();
    let images: [Value; N] = std::array::from_fn(|seed| layout.data_image(HOST_ARCH, seed as u64, 10));
    images.iter().zip(names).for_each(|(image, name)| layout.name(image, name));
    (layout, images)
}

fn full_short_and_mirror_names() {
    let (layout, [nginx, quay, ghcr, local, nested]) = named([
        "nginx:1",
        "quay.io/team/app:1",
        "ghcr.io/team/app:1",
        "localhost:5000/tool:1",
        "a.io/quay.io/team/app:1",
    ]);
    let server = Server::cli([layout.pack()]);
    for (repository, reference, expected) in [
        ("docker.io/library/nginx", "1", Some(&nginx)),
        ("library/nginx", "1", Some(&nginx)),
        ("nginx", "1", Some(&nginx)),
        ("localhost__5000/tool", "1", Some(&local)),
        ("tool", "1", Some(&local)),
        ("quay.io/team/app", "1", Some(&quay)),
        ("team/app", "1", None),
        ("team/app", "1?ns=ghcr.io", Some(&ghcr)),
        ("quay.io/team/app", "1?ns=a.io", Some(&nested)),
        ("library/nginx", "1?ns=docker.io", Some(&nginx)),
        ("library/nginx", "1?ns=quay.io", None),
        ("tool", "1?ns=localhost%3A5000", Some(&local)),
        ("nginx", digest(&quay), None),
    ] {
        assert_eq!(server.digest(repository, reference).as_deref(), expected.map(digest), "{repository} {reference}");
    }
    let clash = server.get("/v2/team/app/manifests/1").json()["errors"][0]["message"].to_string();
    assert!(clash.contains("quay.io/team/app") && clash.contains("ghcr.io/team/app"), "{clash}");
    assert_eq!(server.get(&format!("/v2/nginx/blobs/{}", digest(&layout.first_layer(&quay)))).status, 404);
    let full_names = [
        "a.io/quay.io/team/app",
        "docker.io/library/nginx",
        "ghcr.io/team/app",
        "localhost__5000/tool",
        "quay.io/team/app",
    ];
    assert_eq!(server.get("/v2/_catalog").json()["repositories"], json!(full_names));
}

fn aliases_beat_other_names() {
    let (layout, [one, two, dns, other]) = named(["nginx:1", "nginx:2", "a.io/coredns/coredns:v1", "b.io/other:1"]);
    let aliases =
        "--alias coredns=a.io/coredns/coredns --alias nginx:1=other:1 --alias docker.io/library/nginx:2=b.io/other:1";
    let checksum = layout.shell(&format!("$OCISEED pack layout {aliases} --to payload")).ok().stdout;
    assert_eq!(layout.shell("$OCISEED pack payload --to again").ok().stdout, checksum);
    let server = Server::cli([layout.folder().join("payload")]);
    for (repository, reference, expected) in [
        ("coredns", "v1", &dns),
        ("nginx", "1", &other),
        ("docker.io/library/nginx", "1", &one),
        ("docker.io/library/nginx", "2", &other),
        ("docker.io/library/nginx", digest(&two), &two),
    ] {
        assert_eq!(server.digest(repository, reference).unwrap(), digest(expected), "{repository} {reference}");
    }
    layout.shell("$OCISEED inspect layout --alias a:1=missing:1").fails(&["missing:1", "b.io/other:1"]);
    layout.shell("$OCISEED inspect layout --alias a:1=nginx:1 --alias a:1=nginx:2").fails(&["two different images"]);
}

fn unnamed_images_take_the_sources_name() {
    let mut layout = Layout::default();
    let child = layout.data_image(HOST_ARCH, 0, 10);
    let index = layout.index(&[&child]);
    [&child, &index].into_iter().for_each(|descriptor| layout.list(descriptor, Value::Null));
    layout.shell("tar -C layout -czf 'My App.oci.tar.gz' .").ok();
    for (source, name) in [
        ("My*", "docker.io/library/my-app:latest"),
        ("a.io/app:2=layout", "a.io/app:2"),
        ("app=- <My*", "docker.io/library/app:latest"),
    ] {
        assert_eq!(listed(&layout, source), [entry(name, &index)]);
    }
    layout.list(&index, json!({"org.opencontainers.image.ref.name": "v1"}));
    assert_eq!(listed(&layout, "a.io/app=layout"), [entry("a.io/app:v1", &index)]);

    let others = [1, 2].map(|seed| layout.data_image(HOST_ARCH, seed, 10));
    others.iter().for_each(|image| layout.list(image, Value::Null));
    let names = listed(&layout, "a.io/app=layout");
    assert!(
        others.iter().all(|image| names.contains(&entry(&format!("a.io/app@{}", digest(image)), image))),
        "{names:?}"
    );
}

fn one_name_for_two_images_is_refused() {
    let [(first, a), (second, b)] = [10, 20].map(|size| Layout::of_data("nginx:1", size));
    let paths = [&first, &second].map(|layout| layout.path().display().to_string());
    first.shell(&format!("$OCISEED inspect {}", paths.join(" "))).fails(&[
        "docker.io/library/nginx:1",
        &paths[0],
        &paths[1],
        digest(&a),
        digest(&b),
    ]);
    assert_eq!(listed(&first, "layout layout").len(), 1);
}
