//! What one command prints or writes, the next one takes. A name that a source has is used.

use crate::charts::{pod, site, write};
use libtest_mimic::Trial;
use ociseed_tests::docker_registry::DockerRegistry;
use ociseed_tests::layout::{APP, Layout, OCI_MANIFEST, digest};
use ociseed_tests::process::Run;
use ociseed_tests::server::Server;
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::{Value, json};

pub fn all() -> Vec<Trial> {
    tests![[Tools("crane skopeo docker-registry")] =>
        rewrite_gives_the_names_that_push_gives, a_pinned_digest_can_be_pulled_after_a_push,
        an_image_that_is_pushed_by_digest_outlasts_a_clean_up, what_images_prints_is_packed,
        a_faulty_index_or_layer_is_named, a_folder_of_skopeo_sync_names_its_images, a_lock_file_names_its_images]
}

/// Each image's name and digest.
#[track_caller]
fn listed(layout: &Layout, source: &str) -> Vec<(String, String)> {
    let told = layout.shell(&format!("$OCISEED inspect {source} -o json")).ok().never_says("made up").json();
    let entry = |image: &Value| (image["name"].as_str().unwrap().into(), digest(image).into());
    told["images"].as_array().unwrap().iter().map(entry).collect()
}

/// The digest that crane gets for the one image in the rewritten `pod.yaml`.
#[track_caller]
fn pulled(layout: &Layout, flags: &str) -> String {
    let script = format!("crane digest $($OCISEED rewrite pod.yaml {flags} | $OCISEED images -)");
    layout.shell(&script).ok().stdout.trim().into()
}

fn rewrite_gives_the_names_that_push_gives() {
    let ((layout, app), registry) = (Layout::of_data(APP, 100), DockerRegistry::plain());
    write(&layout, "pod.yaml", &pod("a", APP));
    for (number, naming) in ["", "--strip-host", "--flatten"].into_iter().enumerate() {
        let to = format!("{}/site{number}", registry.address);
        layout.shell(&format!("$OCISEED push layout --to {to} --plain-http {naming}")).ok();
        assert_eq!(pulled(&layout, &format!("--registry {to} {naming} --pin layout")), digest(&app));
    }
    write(&layout, "other.yaml", &pod("b", "b.io/other/app:1"));
    layout.shell("$OCISEED rewrite pod.yaml other.yaml --registry r.io --flatten").fails(&["b.io/other/app"]);
}

fn a_pinned_digest_can_be_pulled_after_a_push() {
    let ((mut layout, _, index), registry) = (site(), DockerRegistry::plain());
    let (to, child) = (&registry.address, layout.json_of(&index)["manifests"][0].take());
    let push =
        format!("$OCISEED pack layout --platform linux/amd64 --to usb; $OCISEED push usb --to {to} --plain-http");
    layout.shell(&push).ok().says(&["does not work there"]);
    write(&layout, "pod.yaml", &pod("a", "example.com/team/migration:1"));
    assert_eq!(pulled(&layout, &format!("--registry {to} --pin usb")), digest(&child));

    let by_digest = format!("a.io/pinned@{}", digest(&index));
    layout.list(&index, json!({"io.containerd.image.name": by_digest}));
    layout.shell(&push).fails(&["do not work there", &by_digest]);
}

fn an_image_that_is_pushed_by_digest_outlasts_a_clean_up() {
    let (mut layout, registry) = (Layout::default(), DockerRegistry::plain());
    let image = layout.data_image("amd64", 0, 100);
    let name = format!("a.io/app@{}", digest(&image));
    layout.list(&image, json!({"io.containerd.image.name": name}));
    let (to, config) = (&registry.address, registry.file("config.yml"));
    layout.shell(&format!("$OCISEED push layout --to {to} --plain-http")).ok();
    layout.shell("docker-registry garbage-collect --delete-untagged $0").arg(config).ok();
    layout.shell(&format!("crane pull {to}/{name} pulled.tar")).ok();
    assert_eq!(
        layout.shell(&format!("crane ls {to}/a.io/app")).ok().stdout.trim(),
        digest(&image).replace("sha256:", "digest-")
    );
}

fn what_images_prints_is_packed() {
    let (mut layout, new) = Layout::of_data(APP, 100);
    let old = layout.data_image("amd64", 9, 100);
    layout.name(&old, "example.com/team/app:0");
    let pinned = [("a", &old), ("b", &new)].map(|(name, image)| pod(name, &format!("{APP}@{}", digest(image))));
    write(&layout, "pods.yaml", &pinned.join("---\n"));
    let origin = Server::cli([layout.path()]);
    let pack = format!("$OCISEED pack --from-mirror example.com=http://{}/example.com", origin.address);
    layout.shell(&format!("$OCISEED images pods.yaml >list; {pack} --images list --to usb")).ok();
    layout.shell("$OCISEED inspect usb --covers pods.yaml").ok().says(&["need 2 images, and none is missing"]);
    layout.shell(&format!("{pack} --manifests pods.yaml --to same; diff -r usb same")).ok();
}

fn a_faulty_index_or_layer_is_named() {
    let (mut layout, registry) = (Layout::default(), DockerRegistry::plain());
    let mut child = layout.data_image("amd64", 0, 100);
    let mut foreign = layout.json_of(&child);
    child["size"] = 7.into();
    layout.name(&layout.index(&[&child]), APP);
    layout.shell("$OCISEED inspect layout").fails(&["publisher's index is wrong", &format!("@{}", digest(&child))]);

    foreign["layers"][0] = json!({"mediaType": "application/vnd.oci.image.layer.nondistributable.v1.tar+gzip", "size": 1,
        "digest": format!("sha256:{}", "0".repeat(64)), "urls": ["https://a.test/base"]});
    layout.clear();
    layout.name(&layout.document(OCI_MANIFEST, foreign), APP);
    let push = format!("$OCISEED push layout --to {} --plain-http", registry.address);
    layout.shell(&push).fails(&["only a URL", "https://a.test/base", "--platform"]);
}

fn a_folder_of_skopeo_sync_names_its_images() {
    let (layout, app) = Layout::of_data(APP, 100);
    let origin = Server::cli([layout.path()]);
    let name = format!("{}/{APP}", origin.address);
    let sync = format!("skopeo --insecure-policy sync --src docker --dest dir --src-tls-verify=false {name}");
    layout.shell(&format!("{sync} scoped --scoped; {sync} flat; cp -r flat/app:1 unnamed")).ok();
    assert_eq!(listed(&layout, "scoped"), [(APP.into(), digest(&app).into())]);
    for (source, name) in [("flat", "docker.io/library/app:1"), ("unnamed", "docker.io/library/unnamed:latest")] {
        let told =
            layout.shell(&format!("$OCISEED inspect {source} -o json")).ok().says(&["is made up", "NAME=SOURCE"]);
        assert_eq!(told.json()["images"][0]["name"], name);
    }
    assert_eq!(listed(&layout, "a.io/given:1=unnamed")[0].0, "a.io/given:1");
}

fn a_lock_file_names_its_images() {
    let mut layout = Layout::default();
    let [amd64, arm64] = ["amd64", "arm64"].map(|arch| layout.data_image(arch, 0, 100));
    [&amd64, &arm64].into_iter().for_each(|image| layout.list(image, Value::Null));
    layout.shell("mkdir -p wrap/images bundle; cp -r layout wrap/images/all; cp -r layout bundle/all").ok();

    let digests = [(&amd64, "linux/amd64"), (&arm64, "linux/arm64")]
        .map(|(own, arch)| json!({"digest": digest(own), "arch": arch}));
    write(
        &layout,
        "wrap/Images.lock",
        &json!({"kind": "ImagesLock", "images": [{"image": APP, "digests": digests}]}).to_string(),
    );
    let told = layout.shell("$OCISEED inspect wrap -o json").ok().never_says("made up").json()["images"].take();
    assert_eq!(
        (&told[0]["name"], &told[0]["platforms"], told.get(1)),
        (&json!(APP), &json!(["linux/amd64", "linux/arm64"]), None)
    );

    let pinned = [("a", &amd64), ("b", &arm64)]
        .map(|(name, own)| (format!("a.io/{name}@{}", digest(own)), digest(own).to_owned()));
    let images = pinned.each_ref().map(|(name, _)| json!({"image": name}));
    write(&layout, "bundle/.imgpkg/images.yml", &json!({"kind": "ImagesLock", "images": images}).to_string());
    assert_eq!(listed(&layout, "bundle"), pinned);
}
