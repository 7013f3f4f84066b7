//! Long lists of images, `--keep-going`, and the download cache.

use crate::quirks::Site;
use libtest_mimic::Trial;
use ociseed_tests::layout::{Layout, digest};
use ociseed_tests::process::Run;
use ociseed_tests::snapshot::assert_shape;
use ociseed_tests::stand_in::{Quirk::*, StandIn};
use ociseed_tests::tests;

pub fn all() -> Vec<Trial> {
    tests![[] =>
        a_list_reports_all_its_faults, a_thousand_images_need_few_descriptors, the_cache_spares_downloads,
        a_broken_download_resumes_in_the_next_run, the_cache_is_shown_and_pruned, a_corrupt_download_spoils_no_later_run]
}

fn blob_bytes(site: &Site) -> usize {
    site.registry.log("GET", "/blobs/").iter().map(|own| own.bytes).sum()
}

fn a_list_reports_all_its_faults() {
    let site = Site::new();
    site.run(r"push; printf '%s\n' a.io/gone:1 'two words' a.io/team/app:0 UPPER >list").ok();
    let faults = ["a.io/gone:1", "list: line 2", "a.io/team/app:0", "list: line 4", "absent.tar"];
    site.run("pull --images list absent.tar").fails(&faults).says(&["5 of the images", "--keep-going"]);
    assert!(!site.layout.folder().join("pulled").exists());
    let done = site
        .run("pull --images list absent.tar --keep-going -o json")
        .fails(&faults)
        .says(&["done without 5 images"])
        .json();
    site.run("diff -r pulled payload").ok();
    assert_eq!(done["failed"][2]["name"], "absent.tar");
    assert_shape("keep-going.txt", &done["failed"]);
    site.run("$OCISEED inspect --images list --from-mirror a.io=http://$R --keep-going")
        .fails(&["4 of the images cannot be had"]);

    // The layer that only the first image has. Its signature and referrers go with it.
    let layer = site.layout.json_of(&site.app)["layers"][1].clone();
    for (content, words) in
        [(Some(vec![0; layer["size"].as_u64().unwrap() as usize]), "does not match its digest"), (None, "is missing")]
    {
        site.registry.replace_blob(digest(&layer), content);
        site.run("rm -r pulled .cache; pull").fails(&[words]);
        assert!(!site.layout.folder().join("pulled").exists());
        site.run("pull --keep-going").fails(&["without 1 image", "a.io/team/app:1", words]);
        site.run("$OCISEED pack layout --only '*/tool' --to tool; diff -r pulled tool").ok();
    }
}

fn a_corrupt_download_spoils_no_later_run() {
    // The layer is large enough to be packed while it arrives.
    let (layout, image) = Layout::of_data("a.io/app:1", 4 << 20);
    let registry = StandIn::default();
    layout.shell("$OCISEED push layout --strip-host --to $0 --plain-http").arg(&registry.address).ok();
    let pack = || {
        let script = "$OCISEED pack docker://a.io/app:1 --from-mirror a.io=http://$0 --to pulled";
        layout.shell(script).arg(&registry.address).outcome()
    };
    let layer = layout.first_layer(&image);
    let good = std::fs::read(layout.file_of(&layer)).unwrap();
    let mut corrupt = good.clone();
    corrupt[100] ^= 1;

    registry.replace_blob(digest(&layer), Some(corrupt));
    pack().exits(1).says(&[digest(&layer), "does not match its digest", "the registry's copy is corrupt"]);
    assert!(!layout.folder().join("pulled").exists());
    registry.replace_blob(digest(&layer), Some(good));
    assert_eq!(pack().exits(0).stdout, layout.shell("$OCISEED pack layout --to direct").ok().stdout);
}

fn a_thousand_images_need_few_descriptors() {
    let (mut layout, registry) = (Layout::default(), StandIn::default());
    let base = layout.layer(&[("base", b"")]);
    let images = (0..1000)
        .map(|number| (layout.image("amd64", &[base.clone(), layout.layer(&[(&number.to_string(), b"")])]), number));
    layout
        .name_all(Vec::from_iter(images.map(|(image, number)| (image, format!("a.io/app-{}:{number}", number % 500)))));
    registry.set(&[Tokens]);
    let script = "ulimit -n 256; $OCISEED push layout --to $0 --plain-http >list; $OCISEED pack --images list --plain-http --to usb -o json";
    let packed = layout.shell(script).arg(&registry.address).ok().json();
    assert_eq!(packed["images"].as_array().unwrap().len(), 1000);
    assert_eq!(registry.log("GET", "/v2/").iter().filter(|own| own.path == "/v2/").count(), 2);
}

fn the_cache_spares_downloads() {
    let mut site = Site::new();
    site.run("push").ok();
    site.registry.set(&[]);
    site.run("pull --no-cache; test ! -e .cache").ok();
    let once = site.registry.log("GET", "/blobs/").iter().map(|own| own.bytes).max().unwrap();
    site.registry.set(&[]);
    site.run("pull & $OCISEED inspect docker://$R/team/tool:1 --plain-http; wait $!; diff -r pulled payload").ok();
    assert_eq!(blob_bytes(&site) / once, 1);
    site.registry.set(&[]);
    site.run("pull; diff -r pulled payload").ok();
    assert_eq!(blob_bytes(&site), 0);

    let spoil = "for file in .cache/ociseed/blobs/sha256/*; do printf '~' | dd of=$file conv=notrunc status=none; done";
    site.run(&format!("{spoil}; pull; diff -r pulled payload")).ok();
    site.run("XDG_CACHE_HOME=$PWD/layout/index.json pull").ok().says(&["going on without the download cache"]);

    let moved = site.layout.data_image("amd64", 7, 10);
    site.layout.clear();
    site.layout.name(&moved, "a.io/team/app:1");
    assert!(site.run("push >&2; pull -o json").ok().stdout.contains(digest(&moved)));
    site.registry.empty();
    site.run(&format!("$OCISEED inspect docker://$R/team/app@{} --plain-http", digest(&moved)))
        .fails(&["no such image"]);
}

fn a_broken_download_resumes_in_the_next_run() {
    let site = Site::new();
    site.run("push").ok();
    let spoil = "printf '~' | dd of=$(find .cache -name '*.partial' -size +1k) conv=notrunc";
    let size = site.layout.first_layer(&site.app)["size"].as_u64().unwrap() as usize;
    for (meanwhile, quirks, expected) in
        [("", &[][..], size - (1 << 20)), (spoil, &[], 2 * size - (1 << 20)), ("", &[NoRange], size)]
    {
        site.registry.set(&[Outage]);
        site.run("rm -rf .cache; pull").fails(&["it is down"]);
        site.registry.set(quirks);
        site.run(&format!("{meanwhile}\npull; diff -r pulled payload")).ok();
        let large = site.registry.log("GET", digest(&site.layout.first_layer(&site.app)));
        assert_eq!(large.iter().map(|own| own.bytes).sum::<usize>(), expected);
    }
}

fn the_cache_is_shown_and_pruned() {
    let site = Site::new();
    let cache = |flags: &str| site.run(&format!("$OCISEED cache -o json {flags}")).ok().json();
    assert_eq!(cache("--prune")["blobs"], 0);
    site.run("push; pull; touch .cache/ociseed/other; touch -d '40 days ago' .cache/ociseed/blobs/*/*").ok();
    let full = cache("");
    assert_shape("cache.txt", &full);
    let mut serving = site.run("exec $OCISEED serve docker://$R/team/tool:1 --plain-http --listen 127.0.0.1:0").start();
    serving.after("Serving ");
    site.run("$OCISEED cache --prune").fails(&["another ociseed is using the cache"]);
    drop(serving);

    // The manifest, the note that its tag has been fetched, the config and the two layers that were just used.
    let pruned = cache("--prune --older-than 30d");
    assert_eq!(
        (pruned["blobs"].as_u64(), pruned["removed"]["blobs"].as_u64()),
        (Some(5), full["blobs"].as_u64().map(|all| all - 5))
    );
    assert_eq!(cache("--prune")["size"], 0);
    site.run("test -e .cache/ociseed/other").ok();
}
