//! What a delta leaves out, for `pack` and `inspect`.

use indicatif::HumanBytes;
use ociseed_base::count;
use ociseed_images::patches::Report;
use ociseed_images::{Blob, Images};
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Omissions {
    /// How many layers the site has, and their size.
    held: (usize, u64),
    /// The same for those that travel as patches.
    patched: (usize, u64),
    patch_bytes: u64,
}

pub fn omissions(images: &Images) -> Option<Omissions> {
    let sum = |is_patched: bool| {
        let blobs = images.omitted().filter(|blob| blob.patches().is_empty() != is_patched);
        blobs.fold((0, 0), |(count, size), blob| (count + 1, size + blob.size()))
    };
    let patch_bytes = images.patch_files().map(Blob::size).sum();
    images.omitted().next().map(|_| Omissions { held: sum(false), patched: sum(true), patch_bytes })
}

pub fn with_omissions(mut json: Value, omissions: Option<Omissions>) -> Value {
    if let Some(Omissions { held, patched, patch_bytes }) = omissions {
        json["omitted"] = json!({"blobs": held.0 + patched.0, "size": held.1 + patched.1});
        if patched.0 > 0 {
            json["patched"] = json!({"blobs": patched.0, "size": patched.1, "patchSize": patch_bytes});
        }
    }
    json
}

/// What `pack` says at its end, if it was given so many `sites`.
pub fn describe_delta(omissions: Option<Omissions>, whole: &Report, sites: usize) -> Vec<String> {
    let layers = |(blobs, size): (usize, u64)| format!("{} ({})", count(blobs, "layer"), HumanBytes(size));
    let (mut lines, site) = (Vec::new(), if sites > 1 { "every site" } else { "the site" });
    match omissions {
        Some(Omissions { held, patched, patch_bytes }) => {
            lines.extend(
                (held.0 > 0).then(|| format!("It is a delta, which leaves out {} that {site} has", layers(held))),
            );
            lines.extend(
                (patched.0 > 0)
                    .then(|| format!("It has patches of {} for {}", HumanBytes(patch_bytes), layers(patched))),
            );
        }
        None if sites > 1 => {
            lines.push("None of these layers is at every site of --since, so the payload is whole".into())
        }
        None if sites > 0 => lines.push("--since has none of these layers, so the payload is whole".into()),
        None => {}
    }
    lines.extend(whole.iter().map(|(why, these)| format!("It has {} whole: {why}", layers(*these))));
    lines
}
