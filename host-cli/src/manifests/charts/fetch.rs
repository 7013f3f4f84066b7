//! Gets a chart from its repository with helm or, where no network may be used, from the sources or the cache.

use super::remote::{ChartPin, Remote};
use super::version;
use crate::artifacts::chart::Metadata;
use crate::cache::Cache;
use crate::events::Events;
use crate::images::kind::CHART_LAYER;
use crate::images::{Image, Images};
use crate::manifests::programs;
use crate::problem::Problem;
use crate::remote::{ForHost, Options};
use crate::tls;
use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::{ImageName, Written};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

const CHART_BYTES: u64 = 64 << 20;
/// The arguments of `helm template` that are about the download, and whether each takes a value.
const PULL_FLAGS: [(&str, bool); 14] = [
    ("--version", true),
    ("--username", true),
    ("--password", true),
    ("--ca-file", true),
    ("--cert-file", true),
    ("--key-file", true),
    ("--keyring", true),
    ("--registry-config", true),
    ("--repository-config", true),
    ("--devel", false),
    ("--verify", false),
    ("--plain-http", false),
    ("--pass-credentials", false),
    ("--insecure-skip-tls-verify", false),
];

#[derive(Clone)]
pub struct Fetched {
    pub archive: Vec<u8>,
    pub pin: ChartPin,
}

pub struct Charts<'a> {
    options: Options,
    /// With these, no network is used.
    sources: Option<&'a Images>,
    /// From a lock, by what each chart is shown as.
    pins: BTreeMap<String, ChartPin>,
    fetched: RefCell<BTreeMap<Remote, Fetched>>,
    events: &'a Events,
}

impl<'a> Charts<'a> {
    pub fn new(options: Options, sources: Option<&'a Images>, events: &'a Events) -> Self {
        Self { options, sources, pins: BTreeMap::new(), fetched: RefCell::default(), events }
    }

    pub fn keeping_to(self, pins: BTreeMap<String, ChartPin>) -> Self {
        Self { pins, ..self }
    }

    /// All that it has downloaded, or would have but for a lock.
    pub fn into_fetched(self) -> BTreeMap<Remote, Fetched> {
        self.fetched.into_inner()
    }

    pub fn is_offline(&self) -> bool {
        self.sources.is_some()
    }

    /// Gives its archive. `arguments` are the user's for helm.
    pub fn get(&self, chart: &Remote, arguments: &[OsString]) -> Result<Vec<u8>> {
        let (mut chart, mut flags) = (chart.clone(), pull_flags(arguments));
        let versions = flags.extract_if(.., |own| own.as_encoded_bytes().starts_with(b"--version=")).last();
        if let Some(given) = versions.filter(|_| chart.version.is_empty()) {
            chart.version = given.to_string_lossy().trim_start_matches("--version=").into();
        }
        if let Some(known) = self.fetched.borrow().get(&chart) {
            return Ok(known.archive.clone());
        }
        let (cache, key) =
            (self.options.uses_cache.then(|| Cache::open(self.events)).flatten(), format!("chart {chart}"));
        let Some(sources) = self.sources else {
            let fetched = self.fetch(&chart, flags, cache.as_ref()).with_context(|| chart.to_string())?;
            cache.iter().for_each(|cache| cache.write_as(&key, &fetched.archive));
            return Ok(self.fetched.borrow_mut().entry(chart).or_insert(fetched).archive.clone());
        };
        let found = among(sources, &chart).or_else(|| cache?.read_as(&key, CHART_BYTES));
        found.with_context(|| {
            format!("neither the sources nor the cache has the chart {chart}; `ociseed images` puts it into the cache")
        })
    }

    fn fetch(&self, chart: &Remote, flags: Vec<OsString>, cache: Option<&Cache>) -> Result<Fetched> {
        let Some(pin) = self.pins.get(&chart.to_string()).cloned() else { return self.pull(chart, flags) };
        let archive = match cache.and_then(|cache| cache.read(&pin.archive, CHART_BYTES)) {
            Some(archive) => archive,
            None => self.pull(&chart.exactly(&pin), flags)?.archive,
        };
        let changed = Problem::new(format!("its version {} is no longer the archive that the lock has", pin.version));
        ensure!(
            Digest::of(&archive) == pin.archive,
            changed.hint("if that is as it should be, --update takes the new one")
        );
        Ok(Fetched { archive, pin })
    }

    fn pull(&self, chart: &Remote, flags: Vec<OsString>) -> Result<Fetched> {
        self.events.step(format!("Fetching the chart {chart}"));
        let (scheme, rest) = chart.url.split_once("://").context("its repository is not a URL")?;
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, path) = self.options.through_mirror(host, path);
        let is_plain = self.options.is_plain(&host);
        let url = format!("{}://{host}/{path}", if is_plain && scheme == "https" { "http" } else { scheme });

        let (folder, settings) = (tempfile::tempdir()?, tempfile::tempdir()?);
        let mut arguments = vec!["pull".into(), "--destination".into(), folder.path().into()];
        arguments.extend(chart.name.as_ref().map(|_| format!("--repo={url}").into()));
        arguments.extend((!chart.version.is_empty()).then(|| format!("--version={}", chart.version).into()));
        arguments.extend((is_plain && scheme == "oci").then(|| "--plain-http".into()));
        arguments.extend(self.certificates(&host, settings.path())?.into_iter().chain(flags));
        arguments.extend(["--".into(), chart.name.clone().unwrap_or(url).into()]);
        let said = programs::helm_for_its_words("fetch", arguments)?;
        let mut files = std::fs::read_dir(folder.path())?.flatten().map(|entry| entry.path());
        let file =
            files.find(|path| path.extension().is_none_or(|own| own != "prov")).context("helm has saved nothing")?;
        let archive = std::fs::read(file)?;
        // Only helm knows which tag it has chosen for a range.
        let told = |key: &str| said.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let (version, manifest) = match told("Pulled:").zip(told("Digest:")) {
            Some((name, digest)) => (
                Written::parse(name)?.tag.map(|own| own.as_str().to_owned()).unwrap_or_default(),
                Some(digest.parse()?),
            ),
            None => (Metadata::of(&archive)?.version, None),
        };
        Ok(Fetched { pin: ChartPin { version, archive: Digest::of(&archive), manifest }, archive })
    }

    /// helm's flags for them. It takes one file of authorities, which then replaces the machine's.
    fn certificates(&self, host: &str, folder: &Path) -> Result<Vec<OsString>> {
        let (mut arguments, mut authorities) = (Vec::new(), String::new());
        for given in self.options.ca_files.iter().filter(|own| own.applies_to(host)) {
            authorities += &(encoding_rs::UTF_8.decode(&std::fs::read(&given.path)?).0 + "\n");
        }
        if !authorities.is_empty() {
            let as_pem = |own| {
                format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(own))
            };
            authorities.extend(tls::machine_authorities().iter().map(as_pem));
            std::fs::write(folder.join("ca.pem"), authorities)?;
            arguments.extend(["--ca-file".into(), folder.join("ca.pem").into()]);
        }
        if let Some(certificate) = ForHost::best(&self.options.cert_files, host) {
            let key = ForHost::best(&self.options.key_files, host).unwrap_or(certificate);
            arguments.extend(["--cert-file".into(), certificate.into(), "--key-file".into(), key.into()]);
        }
        Ok(arguments)
    }
}

/// Each as one word.
fn pull_flags(arguments: &[OsString]) -> Vec<OsString> {
    let (mut flags, mut rest) = (Vec::new(), arguments.iter());
    while let Some(argument) = rest.next() {
        let text = argument.to_string_lossy();
        let Some((flag, takes_value)) = PULL_FLAGS.iter().find(|(flag, _)| text.split('=').next() == Some(flag)) else {
            continue;
        };
        let mut word = argument.clone();
        if let Some(value) = (*takes_value && text == *flag).then(|| rest.next()).flatten() {
            word.push("=");
            word.push(value);
        }
        flags.push(word);
    }
    flags
}

/// The highest version of the chart that the sources have as an artifact. One of a Helm repository goes by its name alone.
fn among(sources: &Images, chart: &Remote) -> Option<Vec<u8>> {
    let reference = chart.url.strip_prefix("oci://");
    let (full, written) =
        (reference.and_then(|own| ImageName::full(own).ok()), reference.and_then(|own| Written::parse(own).ok()));
    let (tag, digest): (_, Option<Digest>) = written.map(|own| (own.tag, own.digest)).unwrap_or_default();
    let version_of = |image: &Image| version::parse(image.name.reference.as_str());
    let is_it = |image: &&Image| {
        let has_its_name = match &full {
            Some(full) => full.repository == image.name.repository,
            None => image.name.repository.path().rsplit('/').next() == chart.name.as_deref(),
        };
        has_its_name
            && match (&digest, &tag) {
                (Some(digest), _) => image.descriptor.digest == *digest,
                (_, Some(tag)) => image.name.reference.as_str() == tag.as_str(),
                _ => version_of(image).is_some_and(|own| version::is_in(&own, &chart.version)),
            }
    };
    let manifest = sources
        .content
        .manifests
        .get(&sources.named.iter().filter(is_it).max_by_key(|own| version_of(own))?.descriptor.digest)?;
    let layer = manifest.layers().iter().find(|layer| layer.media_type == CHART_LAYER)?;
    sources.content.blobs.get(&layer.digest).filter(|blob| blob.is_local())?.read(CHART_BYTES).ok()
}
