//! What must hold for any input to our own parsers. The property tests and the fuzz targets both check these.
#![allow(clippy::unwrap_used, clippy::panic, dead_code, reason = "each user checks only some, and fails by panicking")]

use ociseed_registry::catalog::Catalog;
use ociseed_registry::digest::Digest;
use ociseed_registry::http::range::{Selection, select};
use ociseed_registry::http::route::Route;
use ociseed_registry::index::Dialect;
use ociseed_registry::name::{ImageName, is_repository_path};
use ociseed_registry::payload::{Chunks, SeedFile, unpack};
use ociseed_registry::probe::Probe;
use ociseed_registry::store::Store;
use ociseed_registry::stream::{Dial, Receiver, receive};
use std::io::Write;
use std::sync::{Arc, LazyLock};

/// Any target gets an answer, and every answer that says it is JSON is.
pub fn route(target: &str) {
    static CATALOG: LazyLock<Catalog> =
        LazyLock::new(|| Catalog::new(Store::default(), Dialect::Ociseed, &Probe::Present).unwrap());
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    if let Ok(Route::Repository { name, .. }) = Route::parse(path, query) {
        assert!(name.split('/').all(|part| part.starts_with(|c: char| c.is_ascii_alphanumeric())), "{name}");
    }
    let Ok(request) = hyper::Request::get(target).body(()) else { return };
    let reply = ociseed_registry::http::respond(&CATALOG, &request.into_parts().0);
    assert!(!reply.status().is_server_error());
    if reply.headers()["content-type"].as_bytes().ends_with(b"json") {
        serde_json::from_slice::<serde_json::Value>(reply.body()).unwrap();
    }
}

pub fn range(header: &str, size: usize) {
    if let Selection::Part(part) = select(header, size) {
        assert!(part.start < part.end && part.end <= size);
    }
}

/// A name that parses reads back as itself, and can be asked for under the name that it is served as.
pub fn name(text: &str) {
    for parse in [ImageName::full, ImageName::literal] {
        let Ok(name) = parse(text) else { continue };
        assert_eq!(parse(&name.to_string()).unwrap(), name);
        assert!(name.repository.short_names().all(is_repository_path));
        let path = format!("/v2/{}/manifests/{}", name.repository.served(), name.reference.as_str());
        assert!(
            matches!(Route::parse(&path, ""), Ok(Route::Repository { name: asked, .. }) if asked == name.repository.served())
        );
    }
}

/// `bytes` as a payload's tar stream, its `seed.json`, its index, and a stream. Nothing is written outside the
/// layout, and every blob that is kept has its digest.
pub fn payload(bytes: &[u8]) {
    let _ = SeedFile::parse(bytes);
    let mut store = Store::default();
    store.index = bytes.to_vec().into();
    let _ = Catalog::new(store, Dialect::Zarf, &Probe::Absent);

    let folder = tempfile::tempdir().unwrap();
    let [chunks, data, streamed] = ["chunks", "data", "streamed"].map(|name| folder.path().join(name));
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(bytes).unwrap();
    let chunk = encoder.finish().unwrap();
    std::fs::create_dir(&chunks).unwrap();
    std::fs::write(chunks.join("chunk-000000"), &chunk).unwrap();
    if let Ok(store) = unpack(&Chunks::open(Arc::new(chunks), Some(Digest::of(&chunk))).unwrap(), &data) {
        let _ = Catalog::new(store, Dialect::Ociseed, &Probe::Absent);
    }
    let dial: Dial = Box::new(|_, _, _| Err(std::io::ErrorKind::Unsupported.into()));
    receive(
        &mut Receiver::open(&streamed, Probe::Absent, None, dial).unwrap().0,
        &mut &*bytes,
        &mut std::io::sink(),
        &drop,
    );

    assert_eq!(folder.path().read_dir().unwrap().count(), 3);
    for layout in [data, streamed] {
        assert!(layout.read_dir().unwrap().all(|entry| {
            ["blobs", "generation", "index.json", "oci-layout", "seed", "settings", "spare"]
                .iter()
                .any(|name| entry.as_ref().unwrap().file_name() == *name)
        }));
        for blob in layout
            .join("blobs/sha256")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|blob| blob.path().extension().is_none())
        {
            assert_eq!(blob.file_name(), Digest::of(&std::fs::read(blob.path()).unwrap()).hex());
        }
    }
}

/// A valid input for [`payload`], as a tar stream and as a stream, for mutations to start from.
pub fn payload_samples() -> [Vec<u8>; 2] {
    let manifest = format!(r#"{{"config":{{"digest":"{}","size":2}},"layers":[]}}"#, Digest::of(b"{}"));
    let entry = format!(r#""digest":"{}","size":{}"#, Digest::of(manifest.as_bytes()), manifest.len());
    let index = format!(r#"{{"manifests":[{{{entry},"annotations":{{"io.containerd.image.name":"a:1"}}}}]}}"#);
    let (mut tar, mut stream) = (tar::Builder::new(Vec::new()), String::new());
    for content in ["{}", &manifest, &index] {
        let (digest, size, mut header) = (Digest::of(content.as_bytes()), content.len(), tar::Header::new_gnu());
        header.set_size(size as u64);
        let path = if content == index { "index.json".into() } else { digest.layout_path() };
        tar.append_data(&mut header, path, content.as_bytes()).unwrap();
        stream += &format!("blob {digest} 0 {size}\n{content}");
    }
    stream += &format!("reserve 1\nstage {0}\nserve {0} 1\n", Digest::of(index.as_bytes()));
    [tar.into_inner().unwrap(), stream.into()]
}
