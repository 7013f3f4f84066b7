//! The injector's start: what it accepts, and what stops it before it listens.

use libtest_mimic::Trial;
use ociseed_registry::digest::Digest;
use ociseed_tests::layout::{APP, Layout, OCI_MANIFEST, digest, gzip, noise, scratch, tar_of};
use ociseed_tests::process::Run;
use ociseed_tests::server::{Server, serve_arguments};
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*, agent_path, command, injector, injector_path, shell};
use serde_json::json;
use std::fs;
use std::path::Path;
use std::process::Command;

const REPOSITORY: &str = "example.com/team/app";

pub fn all() -> Vec<Trial> {
    let mut trials = tests![[Injector(HOST_ARCH)] =>
        serves_a_payload_of_links, names_the_chunk_that_is_wrong, names_the_blob_that_is_wrong, writes_nothing_outside_its_folder,
        refuses_sizes_past_its_limits, starts_cleanly_after_a_kill_at_any_moment, stands_in_for_zarfs_injector];
    trials.extend(tests![[Injector("arm64"), Tools("qemu-aarch64-static")] => runs_on_arm64]);
    trials.extend(tests![[Injector(HOST_ARCH), Root, Tools("unshare")] =>
        names_a_full_disk, needs_nothing_of_its_image, listens_on_both_families_by_default]);
    trials
}

/// Fails with one line that holds `words`, and leaves no file.
#[track_caller]
fn refuses(command: &mut Command, data: &Path, words: &[&str]) {
    let outcome = command.fails(words);
    assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
    assert_eq!(shell(Path::new("/"), r#"[[ ! -d $0 ]] || find "$0" -type f"#).arg(data).ok().stdout, "");
}

/// Makes a payload of any tar stream, and gives the command that serves it.
fn serving_tar(folder: &Path, tar: &[u8]) -> Command {
    let (chunks, stream) = (folder.join("chunks"), gzip(tar));
    fs::create_dir_all(&chunks).unwrap();
    fs::write(chunks.join("chunk-000000"), &stream).unwrap();
    let mut command = injector();
    serve_arguments(&mut command, &chunks, &folder.join("data")).args(["--sha256", Digest::of(&stream).hex()]);
    command
}

fn tar_of_layout(layout: &Layout) -> Vec<u8> {
    layout.shell("tar -C layout -cf layout.tar .").ok();
    fs::read(layout.folder().join("layout.tar")).unwrap()
}

fn serves_a_payload_of_links() {
    let (layout, image) = Layout::of_data(APP, 3 << 20);
    layout.pack();
    layout.shell("mkdir volume; mv payload volume/..2024; cd volume; ln -s ..2024 ..data; for f in ..data/*; do ln -s $f .; done").ok();
    let server = Server::injector(&layout.folder().join("volume"), &layout.folder().join("data"));

    for reference in ["1", digest(&image)] {
        let manifest = server.get(&format!("/v2/{REPOSITORY}/manifests/{reference}"));
        assert_eq!((manifest.header("content-type"), &manifest.body), (Some(OCI_MANIFEST), &layout.bytes_of(&image)));
    }
    let layer = layout.first_layer(&image);
    assert!(server.get(&format!("/v2/{REPOSITORY}/blobs/{}", digest(&layer))).body == layout.bytes_of(&layer));
    let maps = fs::read_to_string(format!("/proc/{}/maps", server.process.id())).unwrap();
    assert!(maps.contains(&digest(&layer)[7..]));
    assert_eq!(server.get("/v2/ociseed.invalid/probe/manifests/1").status, 404);
}

fn names_the_chunk_that_is_wrong() {
    let (layout, _) = Layout::of_data(APP, 3 << 20);
    layout.pack();
    let (damaged, data) = (layout.folder().join("damaged"), layout.folder().join("data"));
    for (damage, words) in [
        ("rm chunk-000001", "chunk-000001 is missing"),
        ("rm chunk-000004", "chunk-000004 is missing"),
        ("truncate -s 1000 chunk-000002", "chunk-000002 has 1000 bytes"),
        ("printf XXXX | dd of=chunk-000002 bs=1 seek=9000 conv=notrunc", "chunk-000002 is corrupt"),
        ("printf XXXX | dd of=chunk-000000 conv=notrunc", "chunk-000000 is corrupt"),
        ("cp chunk-000000 chunk-000009", "chunk-000009 is not a chunk"),
        ("cp chunk-000001 chunk-1", "chunk-1 is not a chunk"),
        ("cp chunk-000001 chunk-000001.bak", "chunk-000001.bak is not a chunk"),
        ("ln -sf nowhere chunk-000003", "chunk-000003: No such file"),
        ("rm chunk-000003; mkfifo chunk-000003", "chunk-000003: it is not a file"),
        (r#"sed -i 's/"format":1/"format":2/' seed.json"#, "format 2"),
        (
            r#"sed -i -E 's/"index":"sha256:.{8}/"index":"sha256:00000000/' seed.json"#,
            "index.json does not have the digest",
        ),
        ("echo { >seed.json", "seed.json is malformed"),
        ("rm seed.json", "no seed.json"),
    ] {
        layout.shell(&format!("rm -rf damaged; cp -r payload damaged; cd damaged; {damage}")).ok();
        refuses(serve_arguments(&mut injector(), &damaged, &data), &data, &[words]);
    }
    let mut wrong_checksum = injector();
    serve_arguments(&mut wrong_checksum, &layout.folder().join("payload"), &data).args(["--sha256", &"0".repeat(64)]);
    refuses(&mut wrong_checksum, &data, &["checksum mismatch"]);

    layout.shell(r#"sed -i 's/^{/{"later":[1],/' payload/seed.json"#).ok();
    assert_eq!(Server::injector(&layout.folder().join("payload"), &data).get("/v2/").status, 200);
}

fn names_the_blob_that_is_wrong() {
    let (layout, image) = Layout::of_data(APP, 1000);
    let layer = layout.first_layer(&image);
    fs::write(layout.file_of(&layer), "something else").unwrap();
    refuses(
        &mut serving_tar(layout.folder(), &tar_of_layout(&layout)),
        &layout.folder().join("data"),
        &[digest(&layer), "does not match"],
    );
    for absent in [&layer, &image] {
        fs::remove_file(layout.file_of(absent)).unwrap();
        let outcome = serving_tar(layout.folder(), &tar_of_layout(&layout)).fails(&[digest(absent), "is missing"]);
        assert_eq!(outcome.stderr.lines().count(), 1);
    }
}

/// An entry that the tar crate would refuse to write.
fn raw_entry(name: &str, kind: tar::EntryType, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.as_old_mut().linkname[..2].copy_from_slice(b"..");
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

fn writes_nothing_outside_its_folder() {
    use tar::EntryType::{Char, Link, Regular, Symlink};
    let (layout, image) = Layout::of_data(APP, 1000);
    let (tar, data) = (tar_of_layout(&layout), layout.folder().join("data"));
    let absolute = layout.folder().join("escaped").display().to_string();
    for (name, kind) in
        [("../escaped", Regular), (&absolute, Regular), ("blobs", Symlink), ("index.json", Link), ("null", Char)]
    {
        refuses(&mut serving_tar(layout.folder(), &[raw_entry(name, kind, 0), tar.clone()].concat()), &data, &[name]);
    }
    assert!(!Path::new(&absolute).exists());

    // Links that were there before are not followed either.
    layout.shell("rm -rf data; mkdir data outside; echo mine >outside/file; ln -s ../outside data/blobs; ln -s ../outside/file data/index.json").ok();
    serving_tar(layout.folder(), &tar).fails(&["data/blobs", "link"]);
    layout.shell("rm data/blobs; ln -sf ../outside/file data/index.json").ok();
    let server = Server::of(&mut serving_tar(layout.folder(), &[raw_entry("notes.txt", Regular, 0), tar].concat()));
    assert_eq!(server.digest(REPOSITORY, "1").unwrap(), digest(&image));
    assert_eq!(
        layout.shell("ls data outside | xargs; cat outside/file").ok().stdout,
        "data: blobs index.json oci-layout outside: file\nmine\n"
    );
}

fn refuses_sizes_past_its_limits() {
    use tar::EntryType::{GNULongName, Regular};
    let folder = scratch();
    let blob = Digest::of(b"").layout_path();
    for (tar, words) in [
        (raw_entry(&blob, Regular, 1 << 60), "the disk is full"),
        (raw_entry(&blob, Regular, 5000), "ends inside"),
        (raw_entry("index.json", Regular, 1 << 30), "over the limit"),
        (raw_entry("filler", Regular, 1 << 30), "over the limit"),
        ([raw_entry("././@LongLink", GNULongName, 1 << 40), vec![b'a'; 1 << 20]].concat(), "over the limit"),
        (tar_of(&[("readme", b"")]), "no index.json"),
        (noise(1, 5000), "malformed"),
    ] {
        refuses(&mut serving_tar(folder.path(), &tar), &folder.path().join("data"), &[words]);
    }
}

fn starts_cleanly_after_a_kill_at_any_moment() {
    let (layout, image) = Layout::of_data(APP, 24 << 20);
    let (payload, data, layer) = (layout.pack(), layout.folder().join("data"), layout.first_layer(&image));
    for delay in (0..60).step_by(5) {
        let doomed = serve_arguments(&mut injector(), &payload, &data).start();
        std::thread::sleep(std::time::Duration::from_millis(delay));
        drop(doomed);
        let served = Server::injector(&payload, &data).get(&format!("/v2/{REPOSITORY}/blobs/{}", digest(&layer))).body;
        assert_eq!(Digest::of(&served).as_str(), digest(&layer));
    }
}

fn stands_in_for_zarfs_injector() {
    let mut layout = Layout::default();
    let image = layout.data_image(HOST_ARCH, 0, 110_000);
    layout.list(&image, json!({"org.opencontainers.image.base.name": "library/registry:3.0.0"}));
    let (stream, init) = (gzip(&tar_of_layout(&layout)), layout.folder().join("init"));
    fs::create_dir(&init).unwrap();
    fs::copy(injector_path(HOST_ARCH).unwrap(), init.join("zarf-injector")).unwrap();
    for (number, chunk) in stream.chunks(100).enumerate() {
        fs::write(init.join(format!("zarf-payload-{number:03}")), chunk).unwrap();
    }
    let (mut zarf, seed) = (injector(), layout.folder().join("seed"));
    zarf.args([Digest::of(&stream).hex(), "127.0.0.1:0"])
        .env("ZARF_INJECTOR_INIT_ROOT", &init)
        .env("ZARF_INJECTOR_SEED_ROOT", &seed);

    fs::rename(init.join("zarf-payload-1001"), init.join("aside")).unwrap();
    refuses(&mut zarf, &seed, &["zarf-payload-1001 is missing"]);
    fs::rename(init.join("aside"), init.join("zarf-payload-1001")).unwrap();
    assert_eq!(Server::of(&mut zarf).digest("library/registry", "3.0.0").unwrap(), digest(&image));
    assert!(seed.join("index.json").is_file());
}

fn runs_on_arm64() {
    let (layout, image) = Layout::of_data(APP, 3 << 20);
    let start = |program: std::path::PathBuf, flags: &[&str]| {
        let mut qemu = command("qemu-aarch64-static");
        let server =
            Server::of(serve_arguments(qemu.arg(program), &layout.pack(), &layout.folder().join("data")).args(flags));
        let layer = layout.first_layer(&image);
        assert_eq!(server.digest(REPOSITORY, "1").unwrap(), digest(&image));
        assert!(server.get(&format!("/v2/{REPOSITORY}/blobs/{}", digest(&layer))).body == layout.bytes_of(&layer));
        server
    };
    start(injector_path("arm64").unwrap(), &[]);
    let server = start(agent_path("arm64"), &["--probe"]);

    // The probe image is unlisted, and its arm64 program runs.
    assert_eq!(server.get("/v2/_catalog").json(), json!({"repositories": [REPOSITORY]}));
    let probe = |path: String| server.get(&format!("/v2/ociseed.invalid/probe/{path}"));
    let child = &probe("manifests/1".into()).json()["manifests"][1];
    assert_eq!(child["platform"]["architecture"], "arm64");
    let manifest = probe(format!("manifests/{}", digest(child))).json();
    fs::write(layout.folder().join("probe.tar"), probe(format!("blobs/{}", digest(&manifest["layers"][0]))).body)
        .unwrap();
    layout.shell("tar xf probe.tar; qemu-aarch64-static ./probe").ok();
    server.process.signal(libc::SIGTERM);
    server.process.wait().exits(0);
}

fn names_a_full_disk() {
    let (layout, _) = Layout::of_data(APP, 3 << 20);
    layout.pack();
    let script = r#"mkdir data; unshare -m sh -c 'mount -t tmpfs -o size=1m none data; exec "$0" serve --chunks payload --data data' "$0""#;
    layout.shell(script).arg(injector_path(HOST_ARCH).unwrap()).fails(&["the disk is full"]);
}

fn needs_nothing_of_its_image() {
    let (layout, image) = Layout::of_data(APP, 1000);
    layout.pack();
    let prepare = r#"mkdir -p root/{seed/data,dev}; cp "$0" root/injector; mv payload root/seed/chunks
                     touch root/dev/termination-log; chmod 777 root/seed/data root/dev/termination-log"#;
    layout.shell(prepare).arg(injector_path(HOST_ARCH).unwrap()).ok();
    let mut jailed = layout.shell("exec chroot --userspec 4242:4242 root /injector serve --listen 127.0.0.1:0");
    assert_eq!(Server::of(&mut jailed).digest(REPOSITORY, "1").unwrap(), digest(&image));

    layout.shell("rm root/seed/chunks/chunk-000000").ok();
    let said = jailed.fails(&["chunk-000000"]).stderr;
    assert_eq!(fs::read_to_string(layout.folder().join("root/dev/termination-log")).unwrap(), said.trim_end());
}

fn listens_on_both_families_by_default() {
    let (layout, _) = Layout::of_data(APP, 1000);
    layout.pack();
    let inside = r#"ip link set lo up; "$0" serve --chunks payload --data data &
                    for host in 127.0.0.1 [::1]; do curl -fsg --retry 8 --retry-connrefused http://$host:5000/v2/; done"#;
    let mut isolated = command("unshare");
    isolated
        .words("--net --pid --fork sh -fc")
        .arg(inside)
        .arg(injector_path(HOST_ARCH).unwrap())
        .current_dir(layout.folder());
    assert_eq!(isolated.ok().stdout, "{}{}");
}
