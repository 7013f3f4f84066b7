//! An image that holds one static program, and nothing else.

use super::{Artifact, describe};
use crate::model::{Blob, Images, edit};
use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Platform;
use ociseed_registry::name::ImageName;
use serde_json::json;
use std::io::Write;

/// Where the program lies in the image.
pub const PATH: &str = "/ociseed";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";

/// `architecture` is as OCI spells it. The same program always gives the same digest.
pub fn image(name: ImageName, program: &[u8], architecture: &str) -> Result<Images> {
    let mut header = tar::Header::new_gnu();
    header.set_size(program.len() as u64);
    header.set_mode(0o555);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, PATH.trim_start_matches('/'), program)?;
    let archive = archive.into_inner()?;
    let mut compressed = GzEncoder::new(Vec::new(), Compression::default());
    compressed.write_all(&archive)?;
    let layer = Blob::made(compressed.finish()?);

    let config = json!({
        "os": "linux",
        "architecture": architecture,
        "config": {"Entrypoint": [PATH]},
        "rootfs": {"type": "layers", "diff_ids": [Digest::of(&archive)]},
    });
    let config = Blob::made(config.to_string().into_bytes());
    let fields = json!({"config": describe(CONFIG, &config)});
    let layers = vec![describe(LAYER, &layer)];
    let mut images = Artifact::new(name, PATH.into(), fields, layers, vec![layer, config]).into_images()?;

    let platform = Platform { os: "linux".into(), architecture: architecture.into(), variant: None };
    for image in &images.named {
        images.content.platforms.insert(image.descriptor.digest.clone(), platform.clone());
    }
    Ok(edit::tidy(images))
}
