//! Replicas on loopback whose disks go bad.

use libtest_mimic::Trial;
use ociseed_registry::digest::Digest;
use ociseed_registry::http::INDEX_PATH;
use ociseed_registry::manifest::OCI_MANIFEST;
use ociseed_tests::layout::{Layout, digest, noise, scratch};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::replica::Replica;
use ociseed_tests::server::{Server, serve_arguments};
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*, agent, injector};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

pub fn all() -> Vec<Trial> {
    tests![[Injector(HOST_ARCH)] => no_wrong_byte_is_served_and_a_peer_mends_it, a_lost_blob_costs_only_its_own_image,
        damage_that_leaves_no_sign_is_found, a_seed_that_has_its_chunks_unpacks_them_again, a_replica_copies_a_blob_that_is_still_arriving,
        a_blob_that_cannot_be_opened_is_kept, a_stream_tells_the_peers_before_the_kubelet_does, a_check_of_more_blobs_than_half_the_maps_works]
}

/// Two images, and two replicas that have only each other.
struct Pair {
    layout: Layout,
    images: [Value; 2],
    index: Digest,
}

impl Pair {
    fn start() -> (Self, [Replica; 2]) {
        let mut layout = Layout::default();
        let images = [0, 1].map(|number| layout.data_image(HOST_ARCH, number, 100_000));
        (0..2).for_each(|number| layout.name(&images[number], &format!("a.io/app:{number}")));
        let (source, replicas) = (Server::cli([layout.path()]), [Replica::start(), Replica::start()]);
        let pair = Self { index: Digest::of(&source.get(INDEX_PATH).body), layout, images };
        replicas.iter().for_each(|own| own.tell(1, &pair.index, &source));
        replicas.iter().for_each(Replica::await_whole);
        pair.introduce(&replicas);
        (pair, replicas)
    }

    fn introduce(&self, [one, other]: &[Replica; 2]) {
        one.tell(1, &self.index, &other.server);
        other.tell(1, &self.index, &one.server);
    }

    fn layer(&self, number: usize) -> Value {
        self.layout.first_layer(&self.images[number])
    }

    /// The status of a request for the blob. Any bytes that it gives must be the right ones.
    fn fetch(&self, server: &Server, blob: &Value) -> u16 {
        let response = server.get(&format!("/v2/a.io/app/blobs/{}", digest(blob)));
        assert!(response.status != 200 || response.body == self.layout.bytes_of(blob));
        response.status
    }
}

fn file_of(data: &Path, blob: &Value) -> PathBuf {
    data.join("blobs").join(digest(blob).replace(':', "/"))
}

fn overwrite(path: &Path) {
    File::options().write(true).open(path).unwrap().write_all(b"oops").unwrap();
}

/// As a disk does it, with no change to the file's time. The replica must not be running, or it might see the moment between.
fn rot(path: &Path) {
    let before = fs::metadata(path).unwrap().modified().unwrap();
    overwrite(path);
    File::open(path).unwrap().set_modified(before).unwrap();
}

fn no_wrong_byte_is_served_and_a_peer_mends_it() {
    let (pair, replicas) = Pair::start();
    let harms: [fn(&Path); 3] =
        [overwrite, |path| drop(File::create(path).unwrap()), |path| fs::remove_file(path).unwrap()];
    for (harm, blob) in harms.iter().flat_map(|harm| [(harm, pair.layer(0)), (harm, pair.images[1].clone())]) {
        let path = file_of(&replicas[0].data(), &blob);
        harm(&path);
        assert!([200, 307].contains(&pair.fetch(&replicas[0].server, &blob)));
        replicas[0].await_whole();
        assert!(
            pair.fetch(&replicas[0].server, &blob) == 200 && fs::read(path).unwrap() == pair.layout.bytes_of(&blob)
        );
    }
    assert_eq!(replicas.each_ref().map(|own| own.metric("damaged_blobs_total")), [6, 0]);

    // Each has lost another blob while both were down, and one its index.json too.
    let folders = replicas.map(Replica::stop);
    (0..2).for_each(|number| overwrite(&file_of(&folders[number].path().join("data"), &pair.layer(number))));
    overwrite(&folders[0].path().join("data/index.json"));
    let replicas = folders.map(Replica::start_in);
    pair.introduce(&replicas);
    replicas.iter().for_each(Replica::await_whole);
    assert!(replicas.iter().all(|own| (0..2).all(|number| pair.fetch(&own.server, &pair.layer(number)) == 200)));
}

fn a_lost_blob_costs_only_its_own_image() {
    let (pair, [first, second]) = Pair::start();
    drop(second);
    let (lost, lacks) = (pair.layer(0), format!("lacks {} {}\n", digest(&pair.layer(0)), digest(&pair.images[0])));
    overwrite(&file_of(&first.data(), &lost));
    let successor = Replica::start();
    successor.tell(1, &pair.index, &first.server);
    successor.await_ready();
    for replica in [&first, &successor] {
        eventually("the damage to be known", || (replica.damage() == lacks).then_some(()));
        assert_eq!([&lost, &pair.layer(1)].map(|blob| pair.fetch(&replica.server, blob)), [307, 200]);
        assert_eq!(["damaged_images", "replica_full"].map(|name| replica.metric(name)), [1, 0]);
    }
    let mut path = format!("/v2/a.io/app/blobs/{}?ns=a.io", digest(&lost)).replace("/a.io/app", "/app");
    let statuses = [(); 9].map(|()| {
        let response = first.server.get(&path);
        path = response.header("location").unwrap().into();
        response.status
    });
    assert_eq!(statuses[7..], [307, 503]);

    // The map of a deleted file still has its bytes, so that needs no peer.
    let whole = file_of(&first.data(), &pair.layer(1));
    drop(successor);
    fs::remove_file(&whole).unwrap();
    eventually("the file to be back", || (first.damage() == lacks && whole.exists()).then_some(()));
}

fn damage_that_leaves_no_sign_is_found() {
    let (pair, [mut bad, good]) = Pair::start();
    for finder in ["the scrub", "a peer", "a check"] {
        let folder = bad.stop();
        rot(&file_of(&folder.path().join("data"), &pair.layer(0)));
        bad = Replica::start_with(folder, if finder == "the scrub" { "--check-every 1" } else { "" });
        if finder != "the scrub" {
            assert_eq!(bad.metric("checked_bytes_total"), 0, "a start hashes no layer");
        }
        let newcomer = Replica::start();
        match finder {
            "a peer" => newcomer.tell(1, &pair.index, &bad.server),
            "a check" => {
                bad.converse("check\n");
            }
            _ => {}
        }
        eventually(finder, || (bad.metric("damaged_blobs_total") == 1).then_some(()));
        bad.await_whole();
        assert_eq!(pair.fetch(&bad.server, &pair.layer(0)), 200);
        if finder == "a peer" {
            newcomer.await_whole();
        }
    }
    assert_eq!(good.metric("damaged_blobs_total"), 0);
}

fn a_seed_that_has_its_chunks_unpacks_them_again() {
    let ((pair, _), data) = (Pair::start(), scratch());
    let server = Server::of(serve_arguments(&mut agent(), &pair.layout.pack(), data.path()).arg("--access=absent"));
    overwrite(&file_of(data.path(), &pair.layer(0)));
    eventually("the blob to be served again", || (pair.fetch(&server, &pair.layer(0)) == 200).then_some(()));
}

fn a_replica_copies_a_blob_that_is_still_arriving() {
    let ([first, second], bytes) = ([Replica::start(), Replica::start()], noise(1, 300_000));
    let blob = Digest::of(&bytes);
    let part = |replica: &Replica| replica.data().join(blob.layout_path() + ".partial");
    fs::write(part(&first), &bytes[..100_000]).unwrap();
    let fetch = format!("fetch {blob} {} {}\n", bytes.len(), first.server.address);
    let data = second.data();
    let fetching =
        std::thread::spawn(move || injector().arg("receive").arg("--data").arg(data).ok_with_input(&fetch).stdout);
    eventually("the first part to be copied", || (fs::metadata(part(&second)).ok()?.len() == 100_000).then_some(()));
    File::options().append(true).open(part(&first)).unwrap().write_all(&bytes[100_000..]).unwrap();
    assert!(fetching.join().unwrap().contains("staged\n"));
    assert_eq!(fs::read(second.data().join(blob.layout_path())).unwrap(), bytes);
}

fn a_blob_that_cannot_be_opened_is_kept() {
    let (pair, [first, second]) = Pair::start();
    drop(second);
    let folder = first.stop();
    let manifest = file_of(&folder.path().join("data"), &pair.images[0]);
    // Root may open a file of any mode. Nobody can open a link that leads to itself, nor follow it to what it replaces.
    let aside = folder.path().join("aside");
    fs::rename(&manifest, &aside).unwrap();
    std::os::unix::fs::symlink(&manifest, &manifest).unwrap();
    let replica = Replica::start_in(folder);
    let replies = replica.converse(&format!("check\nserve {} 1\n", pair.index));
    assert!(replies.ends_with("damaged\ndone\n"), "{replies}");

    assert!(manifest.is_symlink() && file_of(&replica.data(), &pair.layer(0)).exists());
    assert!(replica.damage().contains("unreadable cannot read") && replica.damage().contains("(os error 40)"));
    eventually("the error to be logged", || replica.server.process.stderr().contains("(os error 40)").then_some(()));
    assert_eq!(replica.metric("damaged_blobs_total"), 0);

    fs::rename(aside, manifest).unwrap();
    replica.await_whole();
    assert_eq!(pair.fetch(&replica.server, &pair.layer(0)), 200);
}

/// Linux allows a process 65,530 maps by default. This counts them, since a machine may allow more.
fn a_check_of_more_blobs_than_half_the_maps_works() {
    const BLOBS: usize = 36_000;
    let folder = scratch();
    let blobs = folder.path().join("data/blobs/sha256");
    fs::create_dir_all(&blobs).unwrap();
    let store = |bytes: &[u8]| {
        let digest = Digest::of(bytes);
        let mut file = File::create(blobs.join(digest.hex())).unwrap();
        file.write_all(bytes).unwrap();
        // The mark of a verified file, which spares this test a flush of each.
        file.set_modified(UNIX_EPOCH + Duration::from_secs(946_684_800)).unwrap();
        json!({"mediaType": OCI_MANIFEST, "digest": digest, "size": bytes.len()})
    };
    let mut entries = Vec::new();
    for image in 0..BLOBS / 1000 {
        let layers: Vec<Value> = (0..1000).map(|layer| store(format!("{image} {layer}").as_bytes())).collect();
        let manifest = json!({"schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": store(b"{}"), "layers": layers});
        let mut entry = store(manifest.to_string().as_bytes());
        entry["annotations"] = json!({"io.containerd.image.name": format!("a.io/app:{image}")});
        entries.push(entry);
    }
    fs::write(folder.path().join("data/index.json"), json!({"schemaVersion": 2, "manifests": entries}).to_string())
        .unwrap();
    let replica = Replica::start_in(folder);

    let maps = format!("/proc/{}/maps", replica.server.process.id());
    let most_maps_during_a_check = || {
        let data = replica.data();
        let check = std::thread::spawn(|| injector().arg("receive").arg("--data").arg(data).ok_with_input("check\n"));
        let mut most = 0;
        while !check.is_finished() {
            most = most.max(fs::read_to_string(&maps).unwrap().lines().count());
        }
        assert!(check.join().unwrap().stdout.contains("staged\n"));
        most
    };
    assert!((BLOBS..BLOBS + 1000).contains(&most_maps_during_a_check()));

    // A file whose time has changed is mapped anew.
    for file in fs::read_dir(&blobs).unwrap() {
        let time = UNIX_EPOCH + Duration::new(946_684_800, 1);
        File::open(file.unwrap().path()).unwrap().set_modified(time).unwrap();
    }
    assert!((BLOBS..BLOBS + 3000).contains(&most_maps_during_a_check()));
    assert_eq!((replica.damage().as_str(), replica.metric("damaged_blobs_total")), ("", 0));
}

fn a_stream_tells_the_peers_before_the_kubelet_does() {
    let (pair, [first, second]) = Pair::start();
    // As after a first `up`, until the kubelet shows the finished record.
    first.mount("wanted", b"0 none");
    overwrite(&file_of(&first.data(), &pair.layer(0)));
    let has_complained = || first.server.process.stderr().contains("no other replica has given them");
    eventually("the replica to say what it waits for", || has_complained().then_some(()));

    first.converse(&format!("peers {}\nserve {} 1\n", second.server.address, pair.index));
    first.await_whole();
}
