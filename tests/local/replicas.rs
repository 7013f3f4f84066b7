//! Injectors on loopback as replicas: what they copy, from whom, and what they refuse.

use libtest_mimic::Trial;
use ociseed_registry::digest::Digest;
use ociseed_registry::http::{INDEX_PATH, MAX_MISSING_NAMES, MISSING_PATH, READY_PATH};
use ociseed_registry::stream::{INDEX_COPY_FILE, SETTINGS_FILE};
use ociseed_tests::http::{self, Response};
use ociseed_tests::layout::{APP, Layout, digest, scratch};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::replica::Replica;
use ociseed_tests::server::Server;
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*, injector};
use std::fs;
use std::io::Write;

const REPOSITORY: &str = "example.com/team/app";

pub fn all() -> Vec<Trial> {
    tests![[Injector(HOST_ARCH), Tools("crane")] => a_replica_copies_all_and_trusts_only_the_digest, a_replica_follows_only_a_later_generation,
        a_replica_feeds_two_at_once, the_missing_names_are_few_and_valid, a_replica_that_missed_a_change_serves_what_it_has,
        a_folder_tells_what_an_earlier_seed_has_left, a_refused_push_is_not_a_missing_image]
}

fn index_of(server: &Server) -> Digest {
    Digest::of(&server.get(INDEX_PATH).body)
}

fn a_replica_copies_all_and_trusts_only_the_digest() {
    let mut layout = Layout::default();
    let [amd64, arm64] = ["amd64", "arm64"].map(|arch| layout.data_image(arch, 1, 100_000));
    let (both, signature) = (layout.index(&[&amd64, &arm64]), layout.artifact("a/signature", b"signed", &arm64));
    layout.name(&layout.data_image(HOST_ARCH, 2, 10), "a.io/first:1");
    layout.name(&both, APP);
    layout.list(&signature, serde_json::json!({}));
    let (payload, data) = (layout.pack(), scratch());
    let peer = Server::injector(&payload, data.path());
    let index = index_of(&peer);

    let replica = Replica::start();
    let refuses = |peer: &Server, words: &str| {
        replica.tell(1, &index, peer);
        eventually(words, || replica.server.process.stderr().contains(words).then_some(()));
        assert_eq!((replica.server.get(READY_PATH).status, replica.server.digest(REPOSITORY, "1")), (503, None));
    };
    refuses(&Server::cli([Layout::of_data(APP, 10).0.path()]), "it has other images");

    // The peer serves from a map of this file, so it now lies.
    let layer = layout.first_layer(&arm64);
    let file = data.path().join("blobs").join(digest(&layer).replace(':', "/"));
    let overwrite = |bytes: &[u8]| {
        std::io::Write::write_all(&mut fs::File::options().write(true).open(&file).unwrap(), bytes).unwrap()
    };
    overwrite(b"oops");
    refuses(&peer, "does not match its digest");
    overwrite(&layout.bytes_of(&layer));
    replica.await_ready();
    let referrers = replica.server.get(&format!("/v2/{REPOSITORY}/referrers/{}", digest(&arm64))).json();
    assert_eq!(referrers["manifests"][0]["digest"], signature["digest"]);
    assert_eq!(replica.server.request("PUT", &format!("/v2/{REPOSITORY}/manifests/2"), &[]).status, 405);

    // An index may lack a platform, so only its stated size tells that this one is lost.
    let folder = replica.stop();
    fs::remove_file(folder.path().join("data/blobs").join(digest(&arm64).replace(':', "/"))).unwrap();
    fs::remove_file(folder.path().join("wanted")).unwrap();
    let restarted = Replica::start_in(folder);
    assert!(restarted.damage().contains(&format!("lacks {} {}", digest(&arm64), digest(&both))));
    restarted.tell(1, &index, &peer);
    restarted.await_whole();
    assert!(restarted.server.digest(REPOSITORY, digest(&arm64)).is_some());
}

fn a_replica_follows_only_a_later_generation() {
    let [(old, old_image), (new, new_image)] = [10, 20].map(|size| Layout::of_data(APP, size));
    let ([old_peer, new_peer], replica) = ([&old, &new].map(|layout| Server::cli([layout.path()])), Replica::start());
    let serves = |image| replica.server.digest(REPOSITORY, "1").as_deref() == Some(digest(image));
    let has_layer = |layout: &Layout, image| {
        replica.server.get(&format!("/v2/{REPOSITORY}/blobs/{}", digest(&layout.first_layer(image)))).status == 200
    };
    replica.tell(1, &index_of(&old_peer), &old_peer);
    replica.await_ready();

    let mut receive = injector();
    let stage = format!("stage {} {}\n", index_of(&new_peer), new_peer.address);
    assert!(receive.arg("receive").arg("--data").arg(replica.data()).ok_with_input(&stage).stdout.contains("staged\n"));
    assert!(serves(&old_image) && has_layer(&new, &new_image), "another replica may already name the new image");
    // It needs no peer for what is staged.
    replica.tell(2, &index_of(&new_peer), &old_peer);
    eventually("the new image", || serves(&new_image).then_some(()));
    assert!(has_layer(&old, &old_image), "a pull may be in flight");
    let (newest, newest_image) = Layout::of_data(APP, 30);
    let newest_peer = Server::cli([newest.path()]);
    replica.tell(3, &index_of(&newest_peer), &newest_peer);
    eventually("the newest image", || serves(&newest_image).then_some(()));
    assert!(has_layer(&old, &old_image) && has_layer(&new, &new_image), "that pull may still be in flight");

    // As from a kubelet whose copy of the file is late.
    replica.tell(1, &index_of(&old_peer), &old_peer);
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert!(serves(&newest_image) && replica.server.get(READY_PATH).status == 200);
}

fn a_replica_feeds_two_at_once() {
    let replica = Replica::start();
    let peer = &replica.server;
    let copy = || {
        let mut connection =
            http::connect(&peer.address, format!("GET {INDEX_PATH}?digest=a HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes());
        (Response::read_head(&mut connection).status, connection)
    };
    let [first, second, third] = [(); 3].map(|()| copy());
    assert_eq!([first.0, second.0, third.0, peer.get(INDEX_PATH).status], [200, 200, 429, 200]);
    drop(first);
    eventually("its place to be free", || (copy().0 == 200).then_some(()));
}

fn a_refused_push_is_not_a_missing_image() {
    let (layout, _) = Layout::of_data(APP, 10);
    let server = Server::cli([layout.path()]);
    layout.shell(&format!("crane push --insecure layout {}/a.io/pushed:1", server.address)).fails(&["read-only"]);
    server.request("HEAD", "/v2/a.io/pulled/manifests/1", &["User-Agent: containerd/v1.7.0"]);
    assert_eq!(String::from_utf8(server.get(MISSING_PATH).body).unwrap(), "1 a.io/pulled:1\n");
}

fn the_missing_names_are_few_and_valid() {
    let server = Server::cli([Layout::of_data(APP, 10).0.path()]);
    for number in 0..MAX_MISSING_NAMES + 10 {
        server.get(&format!("/v2/a.io/absent/manifests/{number}"));
    }
    for hostile in
        ["a/manifests/1?ns=%1b%5b2J", "a/manifests/1?ns=a%0a1%20b.io", "a%0ab/manifests/1", "a/manifests/$(id)"]
    {
        server.get(&format!("/v2/{hostile}"));
    }
    let expected = String::from_iter((10..MAX_MISSING_NAMES + 10).map(|number| format!("1 a.io/absent:{number}\n")));
    assert_eq!(String::from_utf8(server.get(MISSING_PATH).body).unwrap(), expected);
    let metrics = String::from_utf8(server.get("/metrics").body).unwrap();
    for line in ["requests_total 214", "request_failures_total 214", "missing_images_total 210", "replica_full 1"] {
        assert!(metrics.contains(&format!("\nociseed_{line}\n")), "{metrics}");
    }
}

fn a_replica_that_missed_a_change_serves_what_it_has() {
    let layout_of = |images: &[(&str, u64)]| {
        let mut layout = Layout::default();
        for (tag, content) in images {
            layout.name(&layout.data_image(HOST_ARCH, *content, 1000), &format!("{REPOSITORY}:{tag}"));
        }
        Server::cli([layout.path()])
    };
    let old = layout_of(&[("kept", 1), ("moved", 2), ("removed", 3)]);
    let new = layout_of(&[("kept", 1), ("moved", 4), ("added", 5)]);
    let (behind, empty) = (Replica::start(), Replica::start());
    behind.tell(1, &index_of(&old), &old);
    behind.await_whole();

    // The one replica that had the new images has lost its folder.
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&new.get(INDEX_PATH).body).unwrap();
    let gzip = gzip.finish().unwrap();
    for (replica, other) in [(&behind, &empty), (&empty, &behind)] {
        replica.mount(INDEX_COPY_FILE, &gzip);
        replica.tell(2, &index_of(&new), &other.server);
    }
    for replica in [&behind, &empty] {
        eventually("the new index to be served", || (index_of(&replica.server) == index_of(&new)).then_some(()));
        replica.await_ready();
        let status = |tag| replica.server.get(&format!("/v2/{REPOSITORY}/manifests/{tag}")).status;
        assert_eq!(["kept", "moved", "added", "removed"].map(status), [200, 307, 307, 404]);
        assert_eq!(replica.metric("damaged_images"), 2);
    }
    behind.tell(2, &index_of(&new), &new);
    eventually("the rest to be copied", || (behind.metric("replica_full") == 1).then_some(()));
}

fn a_folder_tells_what_an_earlier_seed_has_left() {
    let source = Server::cli([Layout::of_data(APP, 10).0.path()]);
    let (index, replica) = (index_of(&source), Replica::start_with(scratch(), "--seed=first"));
    replica.mount(SETTINGS_FILE, b"mounted text");
    replica.tell(7, &index, &source);
    replica.await_whole();
    assert!(replica.converse("").contains(&format!("serving {index}\ngeneration 7\nsettings mounted text\n")));
    replica.converse(&format!("settings streamed  text\nserve {index} 8\n"));

    let folder = replica.stop();
    fs::remove_file(folder.path().join("wanted")).unwrap();
    let successor = Replica::start_with(folder, "--seed=second");
    let replies = successor.converse(&format!("show {index}\n"));
    assert!(replies.contains(&format!("left {index}\ngeneration 8\nsettings streamed  text\n")), "{replies}");
    assert!(replies.contains(&format!("index {}\n", String::from_utf8(source.get(INDEX_PATH).body).unwrap())));
    assert_eq!(successor.server.digest(REPOSITORY, "1"), None);
}
