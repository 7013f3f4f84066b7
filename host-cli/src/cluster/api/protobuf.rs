//! A ConfigMap or Secret in Kubernetes' protobuf encoding. Without base64, the API server takes a chunk faster, and the
//! injector fits through a proxy that caps requests at 1 MiB.

use super::{Kind, Object};
use std::io;

pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";

/// Field numbers are those of `core/v1/generated.proto` and its imports.
pub fn encode(object: &Object) -> io::Result<Vec<u8>> {
    let given = &object.body["metadata"];
    let mut metadata =
        [field(1, object.key.name.as_bytes()), field(3, given["namespace"].as_str().unwrap_or_default().as_bytes())]
            .concat();
    for (number, map) in [(11, "labels"), (12, "annotations")] {
        for (key, value) in given[map].as_object().into_iter().flatten() {
            metadata.extend(entry(number, key, value.as_str().unwrap_or_default().as_bytes()));
        }
    }
    let (kind, data, immutable) = if object.key.kind == Kind::Secret { ("Secret", 2, 5) } else { ("ConfigMap", 3, 4) };
    let mut body = [field(1, &metadata), vec![immutable << 3, 1]].concat();
    if let Some((name, content)) = &object.file {
        body.extend(entry(data, name, &content.to_vec()?));
    }
    let type_meta = [field(1, b"v1"), field(2, kind.as_bytes())].concat();
    Ok([b"k8s\0".to_vec(), field(1, &type_meta), field(2, &body)].concat())
}

fn entry(number: u8, key: &str, value: &[u8]) -> Vec<u8> {
    field(number, &[field(1, key.as_bytes()), field(2, value)].concat())
}

/// A length-delimited field with a number below 16.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    let mut encoded = vec![number << 3 | 2];
    let mut length = content.len();
    while length >= 0x80 {
        encoded.push(length as u8 | 0x80);
        length >>= 7;
    }
    encoded.push(length as u8);
    encoded.extend_from_slice(content);
    encoded
}
