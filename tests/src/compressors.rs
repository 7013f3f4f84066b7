//! Layers as real tools compress them.

use crate::layout::{GZIP_LAYER, Layer, Layout, OCI_LAYER};
use crate::process::Run;
use flate2::Compression;
use flate2::write::GzEncoder;
use ociseed_registry::digest::Digest;
use std::io::Write;

#[derive(Clone, Copy, Debug)]
pub enum Compressor {
    /// The gzip of Go before 1.27 at its default level, which Docker, BuildKit and helm use too. Here oras runs it.
    Go,
    /// Its level 1.
    Crane,
    /// At this level. The default is 6.
    Go127(u32),
    Pigz,
    ZlibNg,
    ZlibRs,
    /// At this level.
    Gnu(u32),
    /// skopeo runs the library that podman does.
    PodmanGzip,
    PodmanZstd,
    None,
}

impl Compressor {
    /// The layer for a folder of the layout's scratch folder. Its tar is left there as `FOLDER.tar`.
    pub fn layer(self, layout: &Layout, folder: &str) -> Layer {
        let skopeo = |format: &str| {
            format!(
                r#"printf '{{"os":"linux","architecture":"amd64"}}' >config.json
                oras push --oci-layout raw:1 --config config.json:application/vnd.oci.image.config.v1+json tar:{OCI_LAYER}
                skopeo --insecure-policy copy -q --dest-compress --dest-compress-format {format} oci:raw:1 oci:out:1; largest out"#
            )
        };
        let compress = match self {
            Self::Go => "largest go".into(),
            Self::Crane => "crane append --oci-empty-base -f tar -t a.io/app -o out.tar; tar -xOf out.tar --wildcards '*.tar.gz' >layer".into(),
            Self::Gnu(level) => format!("gzip -{level} -c tar >layer"),
            Self::Go127(level) => format!("go-1.27-gzip {level} <tar >layer"),
            Self::Pigz => "pigz -c tar >layer".into(),
            Self::ZlibNg => "zlib-ng-python -m zlib_ng.gzip_ng -6 <tar >layer".into(),
            Self::PodmanGzip => skopeo("gzip"),
            Self::PodmanZstd => skopeo("zstd"),
            Self::ZlibRs | Self::None => "cp tar layer".into(),
        };
        let script = format!(
            r#"largest() {{ cp -f "$(ls -S $1/blobs/sha256/* | sed -n 1p)" layer; chmod u+w layer; }}
            rm -rf work; mkdir work; cp -a {folder} work/root; cd work
            oras push --oci-layout go:1 root; largest go; gunzip <layer >tar; cp tar ../{folder}.tar
            {compress}"#
        );
        layout.shell(&script).ok();
        let [tar, mut layer] =
            ["tar", "layer"].map(|name| std::fs::read(layout.folder().join("work").join(name)).unwrap());
        if matches!(self, Self::ZlibRs) {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            encoder.write_all(&tar).unwrap();
            layer = encoder.finish().unwrap();
        }
        let media_type = match self {
            Self::None => OCI_LAYER,
            Self::PodmanZstd => "application/vnd.oci.image.layer.v1.tar+zstd",
            _ => GZIP_LAYER,
        };
        (layout.blob(media_type, &layer), Digest::of(&tar))
    }
}
