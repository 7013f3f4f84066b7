//! Makes a controller's own changes to what it has rendered, with the real kustomize.

use crate::events::Events;
use crate::manifests::programs;
use anyhow::Result;
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};

/// `fields` are those of a kustomization. Its components are relative to `base`.
pub fn apply(manifests: Vec<u8>, fields: &Value, base: &Path, events: &Events) -> Result<Vec<u8>> {
    let folder = tempfile::Builder::new().permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700)).tempdir()?;
    let mut fields = fields.clone();
    // kustomize takes no absolute path for a folder.
    let to_the_top = PathBuf::from_iter(folder.path().canonicalize()?.iter().skip(1).map(|_| ".."));
    for component in fields.get_mut("components").and_then(Value::as_array_mut).into_iter().flatten() {
        let path = std::path::absolute(base.join(component.as_str().unwrap_or_default()))?;
        *component = to_the_top.join(path.strip_prefix("/")?).to_string_lossy().into();
    }
    fields["resources"] = json!(["all.yaml"]);
    fs::write(folder.path().join("all.yaml"), manifests)?;
    fs::write(folder.path().join("kustomization.yaml"), fields.to_string())?;
    programs::kustomize(folder.path(), true, events)
}
