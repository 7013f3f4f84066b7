//! A stick that `pack` and `--covers` have passed can be used at the site, however it is handled on the way.

use crate::workshop::Workshop;
use libtest_mimic::Trial;
use ociseed_tests::docker_registry::DockerRegistry;
use ociseed_tests::layout::{APP, Layout, digest, noise};
use ociseed_tests::process::Run;
use ociseed_tests::proxy::{Proxy, Verdict};
use ociseed_tests::server::Server;
use ociseed_tests::tests;
use ociseed_tests::tools::{Need::*, repository};
use std::fs;

/// What the release that wrote `fixtures/lock-1` packed from it.
const FIRST_LOCKS_CHECKSUM: &str = "42b958e9c3e667f0e687629e82dacff93b4667fae4e8d6aec1bc7110bc0e6713";

pub fn all() -> Vec<Trial> {
    let mut all = tests![[] => a_payload_may_lie_in_several_folders, a_git_lfs_pointer_is_refused, the_lock_has_the_modes,
        extract_keeps_a_file_private_and_clears_up, ctrl_c_ends_any_download];
    all.extend(tests![[Tools("helm cosign docker-registry")] => pack_refuses_what_extract_would, extract_takes_the_rest_from_its_folder,
        a_carried_folder_holds_neither_lock_nor_output, a_lock_of_the_first_format_gives_the_same_stick, a_signature_never_goes_in_silence,
        images_and_covers_follow_a_declaration, push_fails_for_a_name_that_cannot_be_pulled]);
    all
}

fn pack_refuses_what_extract_would() {
    let shop = Workshop::new();
    shop.chart("shop", "shop", "1.0.0", "");
    for path in ["amd64/tool", "arm64/tool", "docs/v", "odd/a\nb"] {
        shop.write(path, path);
    }
    for (declaration, words) in [
        ("files: [{from: amd64/tool}, {from: arm64/tool}]", "amd64/tool and arm64/tool"),
        (
            "files: [{from: amd64, name: bin}, {from: arm64/tool, name: bin/tool}]",
            "arm64/tool and amd64 are both bin/tool",
        ),
        (
            "files: [{from: amd64/tool, name: x}, {from: docs/v, name: x/v}]",
            "x is a file of amd64/tool, and a folder of docs/v",
        ),
        (
            "files: [{from: docs/v, name: shop-1.0.0.tgz}]\ncharts: [{from: shop, images: false}]",
            "are both shop-1.0.0.tgz",
        ),
        ("files: [{from: odd}]", r"odd/a\nb"),
    ] {
        shop.write("ociseed.yaml", declaration);
        shop.run("ociseed pack ociseed.yaml --to usb").fails(&[words, "the key `name`"]).never_says("--prefer");
        shop.run("test ! -e usb -a ! -e ociseed.lock").ok();
    }
    shop.run("ociseed pack --file amd64/tool --file arm64/tool --to usb").fails(&["the key `name`"]);
    shop.run("ociseed pack --file odd/a* --to usb").fails(&["the key `name`"]);

    // Two publishers' charts cannot be renamed, so `extract` keeps them apart.
    shop.run("publish shop; echo 'tag: mine' >shop/values.yaml").ok();
    shop.write(
        "ociseed.yaml",
        "charts: [{from: shop, images: false}, {from: 'https://charts.test', name: shop, images: false}]",
    );
    let written = shop
        .run("ociseed pack ociseed.yaml --from-mirror charts.test=$W --to usb >&2; ociseed extract usb --to site")
        .ok();
    assert_eq!(written.stdout, "site/charts.test/shop/shop-1.0.0.tgz\nsite/ociseed.local/charts/shop/shop-1.0.0.tgz\n");
}

fn extract_takes_the_rest_from_its_folder() {
    let shop = Workshop::new();
    shop.chart("shop", "shop", "1.0.0", "");
    shop.write("ociseed.yaml", "charts: [{from: shop, images: false}]\nfiles: [{from: app}]");
    shop.run("mkdir app").ok();
    for (seed, name) in ["large", "left", "right", "same"].into_iter().enumerate() {
        fs::write(shop.layout.folder().join("app").join(name), noise(seed as u64, 500_000)).unwrap();
    }
    let months = "ociseed pack ociseed.yaml --to first; ociseed extract first --to site
        cd app; echo more >>large; mv left swap; mv right left; mv swap right; cp same twin; cd ..
        ociseed pack ociseed.yaml --update --since first --to second; rm -r first .cache; test $(du -sk second | cut -f1) -lt 100";
    shop.run(months).ok();
    shop.run("ociseed extract second --to empty").fails(&["empty does not have them"]);
    shop.run("cp -r site damaged; echo >>damaged/app/same; ociseed extract second --to damaged --yes")
        .fails(&["files/app:latest lacks"]);
    shop.run("ociseed extract second --to site --yes; diff -r app site/app; helm show chart site/shop-1.0.0.tgz").ok();
}

fn extract_keeps_a_file_private_and_clears_up() {
    let shop = Workshop::new();
    let script = "mkdir app; echo 1 >app/key; ociseed pack --file app --to usb; ociseed extract usb --to site; chmod 600 site/app/key
        touch site/app/.ociseed-partial-{killed,running} site/app/.ociseed-config; echo 2 >app/key; ociseed pack --file app --to usb
        flock site/app/.ociseed-partial-running ociseed extract usb --to site --yes";
    shop.run(script).ok();
    let found = shop.run("cd site/app; stat -c %a key; cat key; LC_ALL=C ls -A").ok().stdout;
    assert_eq!(found, "600\n2\n.ociseed-config\n.ociseed-partial-running\nkey\n");
}

fn a_carried_folder_holds_neither_lock_nor_output() {
    let shop = Workshop::new();
    shop.chart("app", "shop", "1.0.0", "");
    shop.write("app/ociseed.yaml", "charts: [{from: ., images: false}]\nfiles: [{from: ., name: all}]");
    let pack = || shop.run("cd app; ociseed pack ociseed.yaml --to usb").ok().stdout;
    assert_eq!(pack(), pack());
    let listed = shop.run("ociseed extract app/usb --to site; tar -tf site/shop-1.0.0.tgz").ok().stdout;
    assert!(
        listed.contains("site/all/values.yaml") && !listed.contains("ociseed.lock") && !listed.contains("usb"),
        "{listed}"
    );
}

fn the_lock_has_the_modes() {
    let shop = Workshop::new();
    shop.write("app/bin/tool", "");
    shop.write("ociseed.yaml", "files: [{from: app}]");
    let pack = |before: &str, flags: &str| shop.run(&format!("{before}; ociseed pack ociseed.yaml {flags} --to usb"));
    let first = pack("chmod +x app/bin/tool", "").ok().stdout;
    pack("chmod -x app/bin/tool", "--locked").fails(&["app/bin/tool has lost its x bit", "--update"]);
    assert_ne!(pack(":", "--update").ok().stdout, first);
    pack("chmod +x app/bin/tool", "--locked").fails(&["has gained its x bit"]);
    assert_eq!(pack(":", "").ok().stdout, first);
    shop.write("ociseed.yaml", "files: [{from: app, executable: true}]");
    assert_eq!(pack("chmod -x app/bin/tool", "--locked").ok().stdout, first);
}

fn a_lock_of_the_first_format_gives_the_same_stick() {
    let shop = Workshop::new();
    shop.run(r#"cp -r "$0" app"#).arg(repository().join("tests/fixtures/lock-1")).ok();
    for flags in ["--locked", ""] {
        assert_eq!(
            shop.run(&format!("ociseed pack app/ociseed.yaml {flags} --to usb")).ok().stdout.trim(),
            FIRST_LOCKS_CHECKSUM
        );
    }
    shop.run("grep -x 'ociseedLock: 2' app/ociseed.lock").ok();
    // That format says nothing of modes.
    let script = r#"cp "$0" app; chmod +x app/notes/check; ociseed pack app/ociseed.yaml --locked --to usb"#;
    shop.run(script).arg(repository().join("tests/fixtures/lock-1/ociseed.lock")).ok();
}

fn a_payload_may_lie_in_several_folders() {
    let shop = Workshop::new();
    for (seed, name) in ["a", "b"].into_iter().enumerate() {
        fs::write(shop.layout.folder().join(name), noise(seed as u64, 4 << 20)).unwrap();
        let split = format!(
            "ociseed pack --file {name} --to {name}1; cp -r {name}1 {name}-whole; mkdir {name}2; mv {name}1/chunk-00000[1-3] {name}2"
        );
        shop.run(&split).ok();
    }
    let extract = |sources: &str| shop.run(&format!("rm -rf site; ociseed extract {sources} --to site; cmp a site/a"));
    extract("a1").fails(&["chunk-000001 is missing", "give them all"]);
    extract("a1 b2").fails(&["chunk-000001 is missing", "seed.json is missing"]);
    extract("b2 a2 a1 b1").ok();
    shop.run("cmp b site/b; mkdir both; cp a1/seed.json a2; cp -r a1 a2 both").ok();
    extract("both").ok();

    // As the two oldest levels of ISO 9660 name them.
    shop.run("cp -r a-whole disc; cd disc; for file in *; do name=${file^^}; mv $file \"${name/-/_};1\"; done").ok();
    extract("disc").ok();
    shop.run(
        "cd a-whole; mv seed.json SEED.JSO; number=99; for file in chunk-*; do mv $file CHUNK0$((number--)); done",
    )
    .ok();
    extract("a-whole").ok();
}

fn a_signature_never_goes_in_silence() {
    let shop = Workshop::new();
    fs::write(shop.layout.folder().join("large"), noise(1, 3 << 20)).unwrap();
    shop.run(
        "export COSIGN_PASSWORD=; cosign generate-key-pair; ociseed pack --file large --sign-key cosign.key --to usb",
    )
    .ok();
    shop.run("ociseed pack usb --to copy; ociseed inspect copy --signed-by cosign.pub").ok().never_says("warning");
    shop.run("ociseed pack usb layout --to more").ok().says(&["has no signature", "usb is signed", "--sign-key"]);
    shop.run("ociseed pack layout --to copy").ok().says(&["what it replaces in copy is signed"]);
    shop.run("ociseed pack usb --chunk-size 16Mi --to usb").fails(&["the signature of usb", "--yes"]);
    shop.run("ociseed inspect usb --signed-by cosign.pub; ociseed pack usb --chunk-size 16Mi --to usb --yes").ok();

    // A later cosign will have dropped the deprecated flag.
    shop.write("bin/cosign", "#!/bin/sh\ncase \"$*\" in *tlog-upload*) exit 1;; esac\nexec $REAL \"$@\"");
    let sign = "chmod +x bin/cosign; COSIGN_PASSWORD= REAL=$(which cosign) PATH=$PWD/bin:$PATH unshare -rn ociseed pack usb --sign-key cosign.key --to usb";
    shop.run(&format!("{sign}; ociseed inspect usb --signed-by cosign.pub")).ok();
}

fn a_git_lfs_pointer_is_refused() {
    let shop = Workshop::new();
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 100000\n", "0".repeat(64));
    shop.chart("shop", "shop", "1.0.0", "");
    for path in ["www/disk.img", "shop/charts/db-1.0.0.tgz", "manifests/large.yaml", "layouts/images.tar"] {
        shop.write(path, &pointer);
    }
    shop.run("cp -r layout layouts").ok();
    for source in ["--file www", "--file $W/disk.img", "--chart shop", "--manifests manifests", "layouts"] {
        shop.run(&format!("ociseed pack {source} --to usb")).fails(&["Git LFS pointer", "git lfs pull"]);
    }
}

fn images_and_covers_follow_a_declaration() {
    let mut shop = Workshop::new();
    for (seed, name) in ["tools:1", "tools:2", "shop:site", "db:1.0.0"].into_iter().enumerate() {
        shop.layout.name(&shop.layout.data_image("amd64", seed as u64, 10), &format!("a.io/{name}"));
    }
    shop.chart("app/shop", "shop", "1.0.0", "");
    shop.publish("db", "1.0.0");
    shop.write("www/k3s", "k3s");
    shop.write("app/notes", "notes");
    let declaration =
        "images: [a.io/tools:1, a.io/unwanted:1]\nexclude: ['*/unwanted']\nfiles: [{from: notes}, {from: $W/k3s}]
charts: [{from: shop, set: {tag: site}}, {from: $W, name: db, version: 1.x}]\n";
    shop.write("app/site.yaml", declaration);
    assert_eq!(shop.images("app/site.yaml"), "db:1.0.0 shop:site tools:1");
    shop.run("test ! -e app/site.lock; ociseed pack --manifests app/site.yaml --to usb")
        .fails(&["is a declaration", "as a SOURCE"]);

    let registry = Server::cli([shop.layout.path()]);
    shop.run(&format!("ociseed pack app/site.yaml --from-mirror a.io=http://{}/a.io --to usb", registry.address)).ok();
    shop.publish("db", "1.1.0");
    assert_eq!(shop.images("app/site.yaml"), "db:1.0.0 shop:site tools:1");
    let covers = |change: &str, sources: &str| {
        shop.run(&format!(
            "rm -rf copy; cp -r app copy; {change}; unshare -rn ociseed inspect {sources} --covers copy/site.yaml"
        ))
    };
    covers(":", "usb --no-cache").ok().says(&["need 3 images"]);
    covers(":", "layout").fails(&[
        "charts/shop:1.0.0: no source",
        "files/notes:latest: no",
        "files/k3s:latest: no",
        "db 1.x from",
    ]);
    covers("echo >>copy/shop/values.yaml", "usb").fails(&["charts/shop:1.0.0: the sources have other content"]);
    covers("echo >>copy/notes; rm copy/site.lock", "usb")
        .fails(&["files/notes:latest: the sources have other content"]);
    covers("echo 'platforms: [linux/arm64]' >>copy/site.yaml", "usb").fails(&["lack it for linux/arm64"]);
    let move_the_tag =
        "ociseed pack layout --only '*:2' --to two; ociseed pack two --alias a.io/tools:1=a.io/tools:2 --to moved";
    shop.run(move_the_tag).ok();
    assert_eq!(covers(":", "usb moved --prefer last").fails(&["and the lock as sha256:"]).stdout, "a.io/tools:1\n");
}

fn push_fails_for_a_name_that_cannot_be_pulled() {
    let (layout, _, index) = crate::charts::site();
    let origin = Server::cli([layout.path()]);
    let registry = DockerRegistry::plain();
    let pinned = format!(
        "docker://example.com/team/migration:1@{} --from-mirror example.com=http://{}/example.com",
        digest(&index),
        origin.address
    );
    let script = format!(
        "$OCISEED pack {pinned} --platform linux/amd64 --to usb; $OCISEED push usb --to {} --plain-http",
        registry.address
    );
    layout.shell(&script).fails(&["do not work there", digest(&index)]);

    let forgetful = Proxy::to(&registry.address);
    forgetful.set(|request| {
        if request.method == "PUT" && request.path.ends_with("/manifests/1") {
            request.path += "-held-back";
        }
        Verdict::Pass
    });
    let push = format!("$OCISEED push layout --only '*/app' --to {} --plain-http", forgetful.address);
    layout.shell(&push).fails(&["does not serve them", "team/app:1 is not there"]);
}

/// The process stays for a while after the interrupt, because its standard error is a pipe that is full.
fn ctrl_c_ends_any_download() {
    let (layout, app) = Layout::of_data(APP, 1 << 20);
    let registry = Server::cli([layout.path()]);
    let proxy = Proxy::to(&registry.address);
    let layer = digest(&layout.first_layer(&app)).to_owned();
    let file = format!("--file http://{}/v2/example.com/team/app/blobs/{layer}", proxy.address);
    for source in [file, format!("docker://{}/{APP} --plain-http", proxy.address)] {
        let (hold, held) = std::sync::mpsc::channel::<()>();
        let marker = layout.folder().join("stalled");
        let layer = layer.clone();
        proxy.set(move |request| match (request.path.ends_with(&layer), request.header("range")) {
            (false, _) => Verdict::Pass,
            (true, None) => Verdict::CutAnswer(10_000),
            (true, Some(_)) => {
                fs::write(&marker, "").unwrap();
                held.recv().map_or(Verdict::Drop, |()| Verdict::Pass)
            }
        });
        let script = format!(
            "rm -rf stalled pipe .cache; mkfifo pipe; exec 3<>pipe 4<pipe; $OCISEED pack {source} --to usb 2>&3 &
            until [[ -e stalled ]]; do kill -0 $!; sleep 0.02; done
            dd if=/dev/zero of=pipe bs=1 oflag=nonblock 2>/dev/null || :
            exec 3>&-; kill -INT $!; sleep 0.2; tr -d '\\0' <&4 >&2; test ! -e usb; wait $!"
        );
        layout.shell(&script).outcome().exits(130).says(&["interrupted"]).never_says("panicked");
        drop(hold);
    }
}
