//! What a delta leaves out, for `pack` and `inspect`.

use crate::images::Images;
use serde_json::{Value, json};

/// How many layers a delta leaves out, and their size.
pub fn omissions(images: &Images) -> Option<(usize, u64)> {
    Some((images.omitted().count(), images.omitted().map(|blob| blob.size()).sum())).filter(|(blobs, _)| *blobs > 0)
}

pub fn with_omissions(mut json: Value, omissions: Option<(usize, u64)>) -> Value {
    if let Some((blobs, size)) = omissions {
        json["omitted"] = json!({"blobs": blobs, "size": size});
    }
    json
}
