use super::lock::Lock;
use super::model::{Declaration, schema};
use super::read::parse;
use glob::Pattern;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use std::path::Path;

/// This folder has `Cargo.toml` and `src`.
fn parsed(text: &str) -> Result<Declaration, Vec<String>> {
    parse(text, Path::new(env!("CARGO_MANIFEST_DIR"))).map_err(|problem| problem.lines())
}

#[track_caller]
fn assert_faults(text: &str, expected: &[&str]) {
    let lines = parsed(text).err().unwrap();
    assert_eq!(lines.len() - 1, expected.len(), "{lines:#?}");
    lines[1..].iter().zip(expected).for_each(|(line, start)| assert!(line.trim().starts_with(start), "{line}"));
}

#[test]
fn every_mistake_is_reported_with_its_line() {
    let text = "\
platform: [linux/amd64]
images:
  - redis:7.2
  - Redis
charts:
  - {from: ./absent}
  - from: https://charts.example.com
    value: [Cargo.toml]
  - {from: src, version: 1, images: maybe, set: [a]}
  - ./shop
files:
  - {from: [Cargo.toml, 'ftp://a.io/b'], sha256: abc}
  - {from: 'https://a.io/'}
  - {name: ../x}
exclude: '*'
verifyKeys: []
verifyKeys: [[]]
";
    assert_faults(
        text,
        &[
            "line 1: platform: there is no such key; there are platforms, images,",
            "line 4: images: 'Redis'",
            "line 6: from: cannot read",
            "line 7: charts: `name` is missing",
            "line 8: value: there is no such key",
            "line 9: version: a chart at a path has its own",
            "line 9: images: expected true or false",
            "line 9: set: expected a mapping",
            "line 10: charts: expected a mapping, as in {from: ./chart}",
            "line 12: from: expected a path, or a URL",
            "line 12: sha256:",
            "line 13: files: `name` is missing",
            "line 14: files: `from` is missing",
            "line 14: name: expected a relative path",
            "line 15: exclude: expected a list",
            "line 17: verifyKeys: expected one value",
            "line 17: verifyKeys: this key is there twice",
        ],
    );
    assert_faults("images: [a]\nfiles: [\n", &["line "]);
    assert!(parsed("# nothing\n").err().unwrap()[0].contains("names no image"));
    assert!(parsed("apiVersion: v1\nkind: Pod").err().unwrap()[0].contains("not Hauler's"));
}

#[test]
fn values_reach_helm_as_they_are_written() {
    let chart =
        "{from: 'oci://a.io/b', version: 1.10, set: {image: {tag: 1.10, a.b: 'x,y'}, 'list[0]': [on], off: null}}";
    let chart = parsed(&format!("charts: [{chart}]")).ok().unwrap().charts.remove(0);
    assert_eq!(chart.version.as_deref(), Some("1.10"));
    assert_eq!(
        Vec::from_iter(chart.set.iter().map(|(flag, value)| format!("{flag} {}", value.display()))),
        ["--set image.tag=1.10", r#"--set-json image.a\.b="x,y""#, "--set-json list[0]=[true]", "--set-json off=null"]
    );
}

#[test]
fn haulers_fields_are_honoured_or_refused() {
    let document = |kind: &str, annotations: &str, entries: &str| {
        let head = format!(
            "apiVersion: content.hauler.cattle.io/v1\nkind: {kind}\nmetadata: {{name: a, annotations: {{{annotations}}}}}"
        );
        format!("---\n{head}\nspec:\n  {}:\n  - {entries}\n", kind.to_lowercase())
    };
    let all = [
        document(
            "Images",
            "hauler.dev/platform: arm64, hauler.dev/registry: r.io, owner: me",
            "name: a/b:1\n  - {name: c.io/d, platform: all, key: Cargo.toml, local: false}",
        ),
        document(
            "Charts",
            "",
            "{name: web, repoURL: 'oci://a.io/charts', version: 1.x}\n  - {name: src, repoURL: ., add-images: true}",
        ),
        document("Files", "", "{path: 'https://get.a.io', name: install.sh}"),
    ];
    let Declaration { images, charts, files, .. } = parsed(&all.concat()).ok().unwrap();
    let image = |number: usize| {
        (images[number].reference.as_str(), images[number].platforms.len(), images[number].key.is_some())
    };
    assert_eq!([image(0), image(1)], [("r.io/a/b:1", 1, false), ("c.io/d", 0, true)]);
    assert_eq!((charts[0].name.as_deref(), charts[0].images, charts[1].images), (Some("web"), false, true));
    assert_eq!(files[0].name, "install.sh");

    let refused = [
        document("Images", "hauler.dev/new: x", "{name: a, certificate-oidc-issuer: b, tag: c}"),
        document("Charts", "", "{name: src, rewrite: b}"),
        document("ThickCharts", "", "{name: a}"),
    ];
    assert_faults(
        &refused.concat(),
        &[
            "line 4: hauler.dev/new: there is no such key",
            "line 7: certificate-oidc-issuer: ociseed cannot honour it",
            "line 7: tag: there is no such key",
            "line 14: rewrite: ociseed cannot honour it: --alias",
            "line 17: kind: only Hauler's",
        ],
    );
}

#[test]
fn the_schema_has_the_keys_that_are_read_and_is_shipped() {
    let schema_text = schema();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/ociseed.schema.json");
    assert_eq!(std::fs::read_to_string(path).unwrap(), schema_text, "write it again with `ociseed schema`");
    let schema: Value = serde_json::from_str(&schema_text).unwrap();
    for (text, object) in [
        ("x: 1", &schema),
        ("charts: [{from: src, x: 1}]", &schema["properties"]["charts"]["items"]),
        ("files: [{from: src, x: 1}]", &schema["properties"]["files"]["items"]),
    ] {
        let fault = parsed(text).err().unwrap().remove(1);
        let mut known = Vec::from_iter(fault.split("there are ").nth(1).unwrap().split(", "));
        known.sort();
        assert_eq!(known, Vec::from_iter(object["properties"].as_object().unwrap().keys()));
    }
}

#[test]
fn a_glob_updates_what_a_user_would_mean_by_it() {
    let digest = format!("sha256:{}", "0".repeat(64));
    let text = format!(
        "ociseedLock: 1
charts: {{'proxy 1.x from https://a.io': {{version: 1.2.3, archive: '{digest}'}}, 'oci://a.io/till 4.x': {{version: 4.0.0, archive: '{digest}'}}}}
files: {{./tool: '{digest}', 'https://a.io/v1/k3s': '{digest}'}}
images: {{'docker.io/library/redis:7.2': {{digest: '{digest}'}}}}"
    );
    for (glob, left) in [
        ("*", 0),
        ("proxy", 4),
        ("till", 4),
        ("redis", 4),
        ("*/redis", 4),
        ("*:7.2", 4),
        ("k3s", 4),
        ("tool", 4),
        ("red", 5),
    ] {
        let Lock { charts, files, images, .. } = Lock::parse(&text).unwrap().without(&[Pattern::new(glob).unwrap()]);
        assert_eq!(charts.len() + files.len() + images.len(), left, "{glob}");
    }
    for (text, cause) in
        [("ociseedLock: 3\nnew: 1", "newer ociseed"), ("<<<<<<< HEAD\na: 1", "not a lock"), ("", "not a lock")]
    {
        assert!(Lock::parse(text).unwrap_err().to_string().contains(cause), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_text_causes_a_panic(words in prop::collection::vec("images|charts|files|from|set|name|src|é|: |, |\\[|\\]|\\{|\\}|\n|- |&a |\\*a|https://", 0..24)) {
        let _ = parsed(&words.concat());
    }
}
