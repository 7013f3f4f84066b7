//! A ConfigMap or Secret in Kubernetes' protobuf encoding. Without base64, the API server takes a chunk faster, and the
//! injector fits through a proxy that caps requests at 1 MiB.

use crate::k8s::{Kind, Metadata, Object};

pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";

/// Field numbers are those of `core/v1/generated.proto` and its imports.
pub fn encode(object: &Object, file_name: &str, content: &[u8]) -> Vec<u8> {
    let given = &object.metadata;
    let namespace = given.namespace.as_deref().unwrap_or_default();
    let mut metadata = [field(1, given.name().as_bytes()), field(3, namespace.as_bytes())].concat();
    for (number, map) in [(11, &given.labels), (12, &given.annotations)] {
        metadata.extend(map.iter().flatten().flat_map(|(key, value)| entry(number, key, value.as_bytes())));
    }
    let (kind, data, immutable) = if object.kind == Kind::Secret { ("Secret", 2, 5) } else { ("ConfigMap", 3, 4) };
    // The content ends each field that holds it, so it is copied only once.
    let size = content.len();
    let file = [field(1, file_name.as_bytes()), open_field(2, &[], size)].concat();
    let body = [field(1, &metadata), vec![immutable << 3, 1], open_field(data, &file, size)].concat();
    let type_meta = [field(1, b"v1"), field(2, kind.as_bytes())].concat();
    [&b"k8s\0"[..], &field(1, &type_meta), &open_field(2, &body, size), content].concat()
}

fn entry(number: u8, key: &str, value: &[u8]) -> Vec<u8> {
    field(number, &[field(1, key.as_bytes()), field(2, value)].concat())
}

fn field(number: u8, content: &[u8]) -> Vec<u8> {
    open_field(number, content, 0)
}

/// A length-delimited field with a number below 16, without the last `to_follow` bytes of its content.
fn open_field(number: u8, content: &[u8], to_follow: usize) -> Vec<u8> {
    let mut encoded = vec![number << 3 | 2];
    let mut length = content.len() + to_follow;
    while length >= 0x80 {
        encoded.push(length as u8 | 0x80);
        length >>= 7;
    }
    encoded.push(length as u8);
    encoded.extend_from_slice(content);
    encoded
}
