//! Reads Hauler's `Images`, `Charts` and `Files`. A field that we cannot honour is a fault, and never passed over.

use super::fields::{Field, Fields};
use super::model::{Chart, Declaration, File, Image, Origin};
use ociseed_images::platform;
use ociseed_manifests::yaml::to_json;
use ociseed_registry::manifest::Platform;
use std::path::{Path, PathBuf};

/// Keys, and what to do in their place.
type Refused = &'static [(&'static [&'static str], &'static str)];

const KEYLESS: &str = "only keys are checked; use `cosign verify` before you pack";
const REWRITE: &str = "--alias gives another name";
const EXTRAS: &str = "signatures and attachments always come along";
const AUTHORITY: &str = "give it with --ca-file";
const INSECURE: &str = "trust the server's certificate with --ca-file";

const OF_ANNOTATIONS: Refused = &[
    (
        &[
            "hauler.dev/use-tlog-verify",
            "hauler.dev/certificate-identity",
            "hauler.dev/certificate-identity-regexp",
            "hauler.dev/certificate-oidc-issuer",
            "hauler.dev/certificate-oidc-issuer-regexp",
            "hauler.dev/certificate-github-workflow-repository",
        ],
        KEYLESS,
    ),
    (&["hauler.dev/rewrite"], REWRITE),
    (&["hauler.dev/exclude-extras"], EXTRAS),
    (&["hauler.dev/ca-file"], AUTHORITY),
    (&["hauler.dev/insecure-skip-tls-verify"], INSECURE),
    (&["hauler.dev/store"], "--to says where the payload goes"),
    (&["hauler.dev/retries"], "each download is tried for as long as it gets further"),
];
const OF_IMAGES: Refused = &[
    (
        &[
            "use-tlog-verify",
            "certificate-identity",
            "certificate-identity-regexp",
            "certificate-oidc-issuer",
            "certificate-oidc-issuer-regexp",
            "certificate-github-workflow-repository",
        ],
        KEYLESS,
    ),
    (&["rewrite"], REWRITE),
    (&["exclude-extras"], EXTRAS),
    (&["local"], "give the output of `docker save` as another SOURCE"),
    (&["ca-file"], AUTHORITY),
    (&["insecure-skip-tls-verify"], INSECURE),
];
const OF_CHARTS: Refused = &[
    (&["rewrite"], REWRITE),
    (&["exclude-extras"], EXTRAS),
    (&["verify", "keyring"], "pass --helm-arg=--verify"),
    (&["usernameEnv", "passwordEnv", "passCredentialsAll"], "pass helm's own flags with --helm-arg"),
    (&["certFile", "keyFile"], "give it with --cert-file and --key-file"),
    (&["caFile"], AUTHORITY),
    (&["insecureSkipTLSVerify"], INSECURE),
    (&["plainHTTP"], "pass --plain-http"),
];
const OF_FILES: Refused = &[(&["ca-file"], AUTHORITY), (&["insecure-skip-tls-verify"], INSECURE)];

/// What a document's annotations say of all its entries.
#[derive(Default)]
struct Defaults {
    platforms: Vec<Platform>,
    key: Option<PathBuf>,
    registry: Option<String>,
}

pub fn read(document: Field, folder: &Path, all: &mut Declaration) -> Option<()> {
    let fields = document.fields("kind: Images")?;
    let (_, kind, spec) = (fields.get("apiVersion"), fields.required("kind"), fields.required("spec"));
    let defaults = fields.get("metadata").and_then(|own| defaults(own, folder)).unwrap_or_default();
    let spec = spec?;
    match kind?.text()?.as_str() {
        "Images" => all.images.extend(spec.fields("images: []")?.list("images", |own| image(own, &defaults, folder))),
        "Charts" => all.charts.extend(spec.fields("charts: []")?.list("charts", |own| chart(own, &defaults, folder))),
        "Files" => all.files.extend(spec.fields("files: []")?.list("files", |own| file(own, folder))),
        _ => kind?.fault("only Hauler's Images, Charts and Files are taken")?,
    }
    Some(())
}

fn refuse(fields: &Fields, refused: Refused) {
    for (field, way_out) in
        refused.iter().flat_map(|(keys, why)| keys.iter().filter_map(move |key| Some((fields.get(key)?, why))))
    {
        if to_json(field.node) != false && to_json(field.node) != "false" {
            field.fault::<()>(format!("ociseed cannot honour it: {way_out}"));
        }
    }
}

fn defaults(metadata: Field, folder: &Path) -> Option<Defaults> {
    let metadata = metadata.fields("{name: app}")?;
    let annotations = metadata.get("annotations");
    metadata.allow_others(|_| false);
    let fields = annotations?.fields("{hauler.dev/platform: linux/amd64}")?;
    let defaults = Defaults {
        platforms: fields.get("hauler.dev/platform").map(platforms).unwrap_or_default(),
        key: fields.get("hauler.dev/key").and_then(|own| own.path(folder)),
        registry: fields.get("hauler.dev/registry").and_then(Field::text),
    };
    refuse(&fields, OF_ANNOTATIONS);
    fields.allow_others(|key| key.starts_with("hauler.dev/"));
    Some(defaults)
}

fn platforms(field: Field) -> Vec<Platform> {
    let parse = |text: &str| if text == "all" { Ok(None) } else { platform::parse(text).map(Some) };
    Vec::from_iter(field.parsed(parse).flatten())
}

fn image(entry: Field, defaults: &Defaults, folder: &Path) -> Option<Image> {
    let fields = entry.fields("{name: nginx:1.27}")?;
    let reference = fields.required("name").and_then(Field::reference);
    let platforms = fields.get("platform").map_or(defaults.platforms.clone(), platforms);
    let key = fields.get("key").and_then(|own| own.path(folder)).or(defaults.key.clone());
    refuse(&fields, OF_IMAGES);
    let reference = reference?;
    let has_host =
        reference.split_once('/').is_some_and(|(first, _)| first.contains(['.', ':']) || first == "localhost");
    let reference =
        defaults.registry.as_ref().filter(|_| !has_host).map(|own| format!("{own}/{reference}")).unwrap_or(reference);
    Some(Image { reference, platforms, key })
}

fn chart(entry: Field, defaults: &Defaults, folder: &Path) -> Option<Chart> {
    let fields = entry.fields("{name: web, repoURL: https://charts.example.com}")?;
    let schemes = &["oci", "https", "http"];
    let (name, version) = (fields.required("name"), fields.get("version").and_then(Field::text));
    let repository = fields.get("repoURL").map(|own| own.origin(folder, schemes));
    let values = fields.list("valuesFiles", |own| own.path(folder));
    let platforms = fields.get("platform").map_or(defaults.platforms.clone(), platforms);
    let images = fields.get("add-images").and_then(Field::boolean).unwrap_or(false);
    // A chart's dependencies are always in its archive.
    fields.get("add-dependencies").and_then(Field::boolean);
    refuse(&fields, OF_CHARTS);
    if let Some(own) = fields.get("add-images").filter(|_| images && defaults.registry.is_some()) {
        own.fault::<()>("ociseed cannot honour it with hauler.dev/registry: pass --from-mirror in place of that");
    }
    let (from, name) = match repository {
        Some(Some(Origin::Path(written, path))) => {
            (Origin::Path(format!("{written}/{}", name?.text()?), name?.path(&path)?), None)
        }
        Some(url) => (url?, Some(name?.text()?)),
        None => (name?.origin(folder, schemes)?, None),
    };
    Some(Chart { from, name, version, values, set: Vec::new(), images, platforms })
}

fn file(entry: Field, folder: &Path) -> Option<File> {
    let fields = entry.fields("{path: ./tool}")?;
    let from = fields.required("path").and_then(|own| own.origin(folder, &["https", "http"]));
    let name = entry.file_name(fields.get("name"), from.as_ref());
    refuse(&fields, OF_FILES);
    Some(File { from: vec![from?], name: name?, sha256: None, executable: None })
}
