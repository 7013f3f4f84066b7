//! The pull side of the OCI distribution specification, request by request.
#![cfg(test)]

use bytes::Bytes;
use hyper::{Request, Response};
use ociseed_registry::catalog::Catalog;
use ociseed_registry::digest::Digest;
use ociseed_registry::http::respond;
use ociseed_registry::index::{Dialect, NAME};
use ociseed_registry::manifest::{Descriptor, OCI_INDEX, OCI_MANIFEST, write_index};
use ociseed_registry::probe::Probe;
use ociseed_registry::store::Store;
use serde_json::{Value, json};

const DEEP: &str = "a.io/blobs/manifests/tags/list/referrers/x";
const LAYER: &[u8] = b"0123456789";

struct Registry {
    catalog: Catalog,
    image: Descriptor,
    /// With an artifact type of its own, and with its config's.
    referrers: [Descriptor; 2],
}

fn registry() -> Registry {
    let mut store = Store::default();
    let (config, layer) =
        (store.insert("application/vnd.example.config", Vec::new()), store.insert("layer", LAYER.into()));
    let mut manifest = |fields: Value| store.insert(OCI_MANIFEST, fields.to_string().into());
    let image = manifest(json!({"config": config, "layers": [layer]}));
    let referrers = [
        manifest(
            json!({"config": config, "subject": image, "artifactType": "application/sbom+json", "annotations": {"a": "\"b\""}}),
        ),
        manifest(json!({"config": config, "subject": image})),
    ];
    let names = [
        "a.io/app:b",
        "a.io/app:10",
        "a.io/app:2",
        "a.io/app:A",
        &format!("{DEEP}:1"),
        &format!("a.io/pinned@{}", image.digest),
    ];
    let named =
        names.map(|name| Descriptor { annotations: Some([(NAME.into(), name.into())].into()), ..image.clone() });
    store.index = write_index(&named.iter().chain(&referrers).collect::<Vec<_>>()).into();
    Registry { catalog: Catalog::new(store, Dialect::Ociseed, &Probe::Present).unwrap(), image, referrers }
}

impl Registry {
    fn ask(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> Response<Bytes> {
        let request = headers
            .iter()
            .fold(Request::builder().method(method).uri(path), |request, (name, value)| request.header(*name, *value));
        respond(&self.catalog, &request.body(()).unwrap().into_parts().0)
    }

    fn json(&self, path: &str) -> Value {
        serde_json::from_slice(self.ask("GET", path, &[]).body()).unwrap()
    }
}

#[test]
fn head_has_the_headers_of_get_and_no_body() {
    let registry = registry();
    let (manifest, layer, empty) = (&registry.image.digest, &Digest::of(LAYER), &Digest::of(b""));
    for (path, digest, media_type) in [
        ("/v2/a.io/app/manifests/b".into(), manifest, OCI_MANIFEST),
        (format!("/v2/{DEEP}/manifests/{manifest}"), manifest, OCI_MANIFEST),
        (format!("/v2/{DEEP}/blobs/sha256%3A{}", layer.hex()), layer, "application/octet-stream"),
        (format!("/v2/app/blobs/{empty}?ns=a.io"), empty, "application/octet-stream"),
    ] {
        let (get, head) = (registry.ask("GET", &path, &[]), registry.ask("HEAD", &path, &[]));
        assert_eq!((get.status().as_u16(), &Digest::of(get.body())), (200, digest), "{path}");
        assert!(head.headers() == get.headers() && head.body().is_empty());
        let values =
            ["content-type", "content-length", "docker-content-digest", "etag"].map(|name| &get.headers()[name]);
        assert_eq!(values, [media_type, &get.body().len().to_string(), digest.as_str(), &format!("\"{digest}\"")]);
    }
    assert_eq!(registry.ask("GET", "/v2/", &[]).headers()["docker-distribution-api-version"], "registry/2.0");
}

#[test]
fn ranges_and_conditions() {
    let (registry, digest) = (registry(), Digest::of(LAYER));
    let (path, etag) = (format!("/v2/app/blobs/{digest}"), format!("\"{digest}\""));
    for (headers, status, body, content_range) in [
        (vec![("range", "bytes=2-4")], 206, Some("234"), Some("bytes 2-4/10")),
        (vec![("range", "bytes=-2"), ("if-range", &etag)], 206, Some("89"), Some("bytes 8-9/10")),
        (vec![("range", "bytes=-2"), ("if-range", "\"other\"")], 200, Some("0123456789"), None),
        (vec![("range", "bytes=10-")], 416, None, Some("bytes */10")),
        (vec![("if-none-match", &format!("\"other\", W/{etag}"))], 304, Some(""), None),
        (vec![("if-none-match", "*"), ("range", "bytes=0-1")], 304, Some(""), None),
        (vec![("if-none-match", "\"other\"")], 200, Some("0123456789"), None),
    ] {
        let reply = registry.ask("GET", &path, &headers);
        assert_eq!(
            (reply.status().as_u16(), reply.headers().get("content-range").map(|value| value.to_str().unwrap())),
            (status, content_range)
        );
        assert!(body.is_none_or(|body| reply.body() == body && reply.headers()["etag"] == etag), "{headers:?}");
    }
}

#[test]
fn lists_are_sorted_and_paged() {
    let registry = registry();
    assert_eq!(registry.json("/v2/a.io/app/tags/list"), json!({"name": "a.io/app", "tags": ["10", "2", "A", "b"]}));
    assert_eq!(registry.json("/v2/pinned/tags/list")["tags"], json!([]));
    assert_eq!(registry.json("/v2/_catalog"), json!({"repositories": ["a.io/app", DEEP, "a.io/pinned"]}));
    for (path, field, items, link) in [
        (
            "/v2/app/tags/list?n=3&ns=a.io",
            "tags",
            json!(["10", "2", "A"]),
            Some("/v2/app/tags/list?ns=a.io&n=3&last=A"),
        ),
        ("/v2/app/tags/list?ns=a.io&n=3&last=A", "tags", json!(["b"]), None),
        ("/v2/app/tags/list?n=4", "tags", json!(["10", "2", "A", "b"]), None),
        ("/v2/app/tags/list?last=3", "tags", json!(["A", "b"]), None),
        ("/v2/app/tags/list?n=0", "tags", json!([]), None),
        ("/v2/_catalog?n=1", "repositories", json!(["a.io/app"]), Some("/v2/_catalog?n=1&last=a.io/app")),
        ("/v2/_catalog?n=9&last=a.io%2Fc", "repositories", json!(["a.io/pinned"]), None),
    ] {
        assert_eq!(registry.json(path)[field], items, "{path}");
        let given =
            registry.ask("GET", path, &[]).headers().get("link").map(|value| value.to_str().unwrap().to_owned());
        assert_eq!(given, link.map(|link| format!("<{link}>; rel=\"next\"")));
    }
}

#[test]
fn referrers_are_listed_and_filtered() {
    let registry = registry();
    let path = format!("/v2/app/referrers/{}", registry.image.digest);
    let [mut own_type, mut config_type] = registry.referrers.each_ref().map(|referrer| json!(referrer));
    (own_type["artifactType"], own_type["annotations"]) = (json!("application/sbom+json"), json!({"a": "\"b\""}));
    config_type["artifactType"] = json!("application/vnd.example.config");

    let all = registry.json(&path)["manifests"].as_array().unwrap().clone();
    assert!(all.len() == 2 && all.contains(&own_type) && all.contains(&config_type));
    assert!(!registry.ask("GET", &path, &[]).headers().contains_key("oci-filters-applied"));
    for filter in ["application/sbom+json", "application%2Fsbom%2Bjson"] {
        let path = format!("{path}?artifactType={filter}");
        assert_eq!(registry.json(&path)["manifests"], json!([own_type]));
        assert_eq!(registry.ask("GET", &path, &[]).headers()["oci-filters-applied"], "artifactType");
    }
    let none = format!("/v2/app/referrers/{}", Digest::of(b"nothing"));
    assert_eq!(registry.json(&none), json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": []}));
    assert_eq!(registry.ask("GET", &none, &[]).headers()["content-type"], OCI_INDEX);
}

#[test]
fn errors_have_the_specifications_codes() {
    let (registry, absent, layer) = (registry(), Digest::of(b"nothing"), Digest::of(LAYER));
    for (method, path, status, code) in [
        ("GET", "/v2/other/manifests/1", 404, "NAME_UNKNOWN"),
        ("GET", "/v2/other/tags/list", 404, "NAME_UNKNOWN"),
        ("GET", "/v2/app/manifests/b?ns=b.io", 404, "NAME_UNKNOWN"),
        ("GET", "/v2/App/manifests/b", 400, "NAME_INVALID"),
        ("GET", "/v2/a/../app/manifests/b", 400, "NAME_INVALID"),
        ("GET", "/v2/app/manifests/c", 404, "MANIFEST_UNKNOWN"),
        ("GET", "/v2/app/manifests/.INVALID", 404, "MANIFEST_UNKNOWN"),
        ("GET", &format!("/v2/app/manifests/{layer}"), 404, "MANIFEST_UNKNOWN"),
        ("GET", &format!("/v2/app/blobs/{absent}"), 404, "BLOB_UNKNOWN"),
        ("GET", &format!("/v2/ociseed.invalid/probe/blobs/{layer}"), 404, "BLOB_UNKNOWN"),
        ("GET", "/v2/app/blobs/sha256:00", 400, "DIGEST_INVALID"),
        ("GET", "/v2/app/manifests/sha256:totallywrong", 400, "DIGEST_INVALID"),
        ("GET", "/v2/app/referrers/b", 400, "DIGEST_INVALID"),
        ("GET", "/v2/app/tags/list?n=-1", 400, "UNSUPPORTED"),
        ("GET", "/v2/app/blobs/uploads/1", 405, "UNSUPPORTED"),
        ("POST", "/v2/app/blobs/uploads/", 405, "UNSUPPORTED"),
        ("PATCH", "/v2/app/blobs/uploads/1", 405, "UNSUPPORTED"),
        ("PUT", "/v2/app/manifests/b", 405, "UNSUPPORTED"),
        ("DELETE", &format!("/v2/app/blobs/{layer}"), 405, "UNSUPPORTED"),
    ] {
        let reply = registry.ask(method, path, &[]);
        let body: Value = serde_json::from_slice(reply.body()).unwrap();
        assert_eq!(
            (reply.status().as_u16(), body["errors"][0]["code"].as_str()),
            (status, Some(code)),
            "{method} {path}"
        );
    }
}
