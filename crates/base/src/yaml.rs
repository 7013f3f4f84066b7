//! YAML that every parser reads as the same data.

use anyhow::Result;

pub fn to_string(value: &serde_json::Value) -> Result<String> {
    // Kubernetes and cloud-init read YAML 1.1, where `no`, `1_000` and `0755` are not strings unless quoted.
    let options = serde_saphyr::ser_options! { quote_all: true, prefer_block_scalars: false };
    Ok(serde_saphyr::to_string_with_options(value, options)?)
}
