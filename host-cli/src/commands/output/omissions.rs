//! What a delta leaves out, for `pack` and `inspect`.

use indicatif::HumanBytes;
use ociseed_base::count;
use ociseed_images::patches::Report;
use ociseed_images::{Blob, Images};
use serde_json::{Value, json};
use std::fmt;

#[derive(Default)]
struct Layers {
    count: usize,
    size: u64,
}

impl fmt::Display for Layers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", count(self.count, "layer"), HumanBytes(self.size))
    }
}

#[derive(Default)]
pub struct Omissions {
    at_the_site: Layers,
    /// Those that travel as patches.
    patched: Layers,
    patch_bytes: u64,
    /// Some patch has a format that release 0.3.0 cannot read.
    needs_new_release: bool,
}

impl Omissions {
    pub fn of(images: &Images) -> Self {
        let mut omissions = Self { patch_bytes: images.patch_files().map(Blob::size).sum(), ..Self::default() };
        for blob in images.omitted() {
            let layers = if blob.patches().is_empty() { &mut omissions.at_the_site } else { &mut omissions.patched };
            layers.count += 1;
            layers.size += blob.size();
            omissions.needs_new_release |= blob.patches().iter().any(|patch| patch.format > 1);
        }
        omissions
    }

    fn is_empty(&self) -> bool {
        self.at_the_site.count == 0 && self.patched.count == 0
    }

    pub fn add_to(&self, json: &mut Value) {
        let Self { at_the_site, patched, patch_bytes, .. } = self;
        if !self.is_empty() {
            json["omitted"] =
                json!({"blobs": at_the_site.count + patched.count, "size": at_the_site.size + patched.size});
        }
        if patched.count > 0 {
            json["patched"] = json!({"blobs": patched.count, "size": patched.size, "patchSize": patch_bytes});
        }
    }

    /// What `pack` says at its end. `sites` is how many the payload is for.
    pub fn describe(&self, unpatched: &Report, sites: usize) -> Vec<String> {
        let mut lines = Vec::new();
        if self.at_the_site.count > 0 {
            let site = if sites > 1 { "every site" } else { "the site" };
            lines.push(format!("It is a delta, which leaves out {} that {site} has", self.at_the_site));
        }
        if self.patched.count > 0 {
            let mut line = format!("It has patches of {} for {}", HumanBytes(self.patch_bytes), self.patched);
            if self.needs_new_release {
                line += ", which need ociseed 0.4.0 or later at the site";
            }
            lines.push(line);
        }
        if self.is_empty() && sites > 1 {
            lines.push("None of these layers is at every site of --since, so the payload is whole".into());
        } else if self.is_empty() && sites == 1 {
            lines.push("--since has none of these layers, so the payload is whole".into());
        }
        for (why, &(count, size)) in unpatched {
            lines.push(format!("It has {} whole: {why}", Layers { count, size }));
        }
        lines
    }
}
