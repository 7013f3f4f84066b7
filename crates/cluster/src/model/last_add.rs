//! Which images the last `add` has brought. `prune` spares them, since nobody may have installed them yet.

use ociseed_images::Summary;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// One character for each image, in the order of the index: `1` for one that it has brought. Their names would not fit
/// in the record of a large seed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct LastAdd(String);

impl LastAdd {
    /// `brought` tells of each image of the index in turn.
    pub fn new(brought: impl Iterator<Item = bool>) -> Self {
        let marks: String = brought.map(|is_brought| if is_brought { '1' } else { '0' }).collect();
        Self(marks.trim_end_matches('0').into())
    }

    /// `images` are all those of the index.
    pub fn names(&self, images: &[Summary]) -> BTreeSet<String> {
        let brought = images.iter().zip(self.0.chars()).filter(|(_, mark)| *mark == '1');
        brought.map(|(image, _)| image.name.clone()).collect()
    }
}
