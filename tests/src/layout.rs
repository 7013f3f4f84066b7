//! Builds OCI layouts, without any of the product's code but its digests.

use crate::process::Run;
use crate::tools::{self, HOST_ARCH, ociseed};
use flate2::{Compression, write::GzEncoder};
use ociseed_registry::digest::{Algorithm, Digest};
pub use ociseed_registry::manifest::{OCI_CONFIG, OCI_INDEX, OCI_LAYER, OCI_MANIFEST};
use serde_json::{Value, json};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

pub const GZIP_LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
pub const APP: &str = "example.com/team/app:1";

/// Not in `/tmp`, which may be memory. Others may read it, as a container's user must.
pub fn scratch() -> TempDir {
    let readable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    tempfile::Builder::new().prefix("ociseed-test-").permissions(readable).tempdir_in("/var/tmp").unwrap()
}

/// Bytes that do not compress. The same seed gives the same ones.
pub fn noise(seed: u64, size: usize) -> Vec<u8> {
    // Longer than any compressor's window here, so repeating it is as good as going on.
    let block: Vec<u8> = (0..4099u64)
        .flat_map(|count| {
            Digest::of(format!("{seed} {count}").as_bytes())
                .hex()
                .as_bytes()
                .chunks(2)
                .map(hex_byte)
                .collect::<Vec<_>>()
        })
        .collect();
    let mut bytes = block.repeat(size.div_ceil(block.len()));
    bytes.truncate(size);
    bytes
}

fn hex_byte(pair: &[u8]) -> u8 {
    u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap()
}

pub fn tar_of(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        builder.append_data(&mut header, name, *content).unwrap();
    }
    builder.into_inner().unwrap()
}

/// Stored, not deflated: it only has to be gzip.
pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn digest(descriptor: &Value) -> &str {
    descriptor["digest"].as_str().unwrap()
}

/// A layer's descriptor and diff ID.
pub type Layer = (Value, Digest);

/// A layout in the folder `layout` of its own scratch folder.
pub struct Layout {
    folder: TempDir,
    entries: Vec<Value>,
    pub algorithm: Algorithm,
}

impl Default for Layout {
    fn default() -> Self {
        let layout = Self { folder: scratch(), entries: Vec::new(), algorithm: Algorithm::Sha256 };
        fs::create_dir(layout.path()).unwrap();
        fs::write(layout.path().join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#).unwrap();
        layout
    }
}

impl Layout {
    /// One image that runs on this machine and prints `message`, with `ballast` bytes in a layer of their own.
    pub fn of_app(name: &str, message: &str, ballast: usize) -> (Self, Value) {
        let mut layout = Self::default();
        let image = layout.app(message, ballast);
        layout.name(&image, name);
        (layout, image)
    }

    /// One image that cannot run, with a layer of `size` bytes.
    pub fn of_data(name: &str, size: usize) -> (Self, Value) {
        let mut layout = Self::default();
        let image = layout.data_image(HOST_ARCH, 0, size);
        layout.name(&image, name);
        (layout, image)
    }

    /// The scratch folder, for whatever else a test writes.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self) -> PathBuf {
        self.folder().join("layout")
    }

    pub fn file_of(&self, descriptor: &Value) -> PathBuf {
        self.path().join("blobs").join(digest(descriptor).replace(':', "/"))
    }

    pub fn bytes_of(&self, descriptor: &Value) -> Vec<u8> {
        fs::read(self.file_of(descriptor)).unwrap()
    }

    pub fn json_of(&self, descriptor: &Value) -> Value {
        serde_json::from_slice(&self.bytes_of(descriptor)).unwrap()
    }

    pub fn first_layer(&self, image: &Value) -> Value {
        self.json_of(image)["layers"][0].clone()
    }

    pub fn blob(&self, media_type: &str, bytes: &[u8]) -> Value {
        let descriptor =
            json!({"mediaType": media_type, "digest": Digest::with(self.algorithm, bytes), "size": bytes.len()});
        let file = self.file_of(&descriptor);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, bytes).unwrap();
        descriptor
    }

    /// Indented, so that anything that serialises it again changes its digest.
    pub fn document(&self, media_type: &str, mut fields: Value) -> Value {
        (fields["schemaVersion"], fields["mediaType"]) = (2.into(), media_type.into());
        self.blob(media_type, format!("{fields:#}\n").as_bytes())
    }

    pub fn layer(&self, files: &[(&str, &[u8])]) -> Layer {
        let tar = tar_of(files);
        (self.blob(GZIP_LAYER, &gzip(&tar)), Digest::of(&tar))
    }

    pub fn config(&self, media_type: &str, arch: &str, layers: &[Layer]) -> Value {
        let diff_ids: Vec<_> = layers.iter().map(|(_, id)| id).collect();
        let config = json!({"os": "linux", "architecture": arch, "config": {"Entrypoint": ["/hello"], "User": "1000"}, "rootfs": {"type": "layers", "diff_ids": diff_ids}});
        self.blob(media_type, config.to_string().as_bytes())
    }

    /// The descriptor has the platform, for an index.
    pub fn image(&self, arch: &str, layers: &[Layer]) -> Value {
        let descriptors: Vec<_> = layers.iter().map(|(descriptor, _)| descriptor).collect();
        let mut image = self
            .document(OCI_MANIFEST, json!({"config": self.config(OCI_CONFIG, arch, layers), "layers": descriptors}));
        image["platform"] = json!({"os": "linux", "architecture": arch});
        image
    }

    pub fn data_image(&self, arch: &str, seed: u64, size: usize) -> Value {
        self.image(arch, &[self.layer(&[(arch, &noise(seed, size))])])
    }

    pub fn app(&self, message: &str, ballast: usize) -> Value {
        let files: [(&str, &[u8]); 3] =
            [("ballast", &noise(0, ballast)), ("hello", tools::hello_program()), ("message", message.as_bytes())];
        self.image(HOST_ARCH, &files.map(|file| self.layer(&[file])))
    }

    pub fn index(&self, children: &[&Value]) -> Value {
        self.document(OCI_INDEX, json!({"manifests": children}))
    }

    pub fn artifact(&self, artifact_type: &str, content: &[u8], subject: &Value) -> Value {
        let subject = json!({"mediaType": subject["mediaType"], "digest": subject["digest"], "size": subject["size"]});
        let mut layer = self.blob("application/octet-stream", content);
        layer["annotations"] = json!({"org.opencontainers.image.title": "content"});
        let config = self.blob("application/vnd.oci.empty.v1+json", b"{}");
        let fields = json!({"artifactType": artifact_type, "config": config, "layers": [layer], "subject": subject, "annotations": {"made": "here"}});
        self.document(OCI_MANIFEST, fields)
    }

    /// Lists a manifest in `index.json`.
    pub fn list(&mut self, descriptor: &Value, annotations: Value) {
        self.list_all([(descriptor.clone(), annotations)]);
    }

    fn list_all(&mut self, entries: impl IntoIterator<Item = (Value, Value)>) {
        for (mut entry, annotations) in entries {
            entry["annotations"] = annotations;
            self.entries.push(entry);
        }
        fs::write(self.path().join("index.json"), json!({"schemaVersion": 2, "manifests": self.entries}).to_string())
            .unwrap();
    }

    /// The next `list` or `name` starts `index.json` anew. The blobs stay.
    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// As containerd does.
    pub fn name(&mut self, descriptor: &Value, name: &str) {
        self.name_all([(descriptor.clone(), name.into())]);
    }

    pub fn name_all(&mut self, images: impl IntoIterator<Item = (Value, String)>) {
        self.list_all(images.into_iter().map(|(descriptor, name)| {
            let tag = name.rsplit(':').next();
            (descriptor, json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag}))
        }));
    }

    /// Packs it into the folder `payload`.
    pub fn pack(&self) -> PathBuf {
        let payload = self.folder().join("payload");
        ociseed().arg("pack").arg(self.path()).arg("--to").arg(&payload).ok();
        payload
    }

    pub fn shell(&self, script: &str) -> std::process::Command {
        tools::shell(self.folder(), script)
    }
}
