//! Downloads one chart: with helm, or with `registry` where that needs nothing of helm.

use super::flags::{self, DownloadFlags};
use super::registry;
use super::remote::{Asker, ChartPin, Remote};
use super::repositories::{Entry, Repositories};
use crate::memo::Memo;
use crate::programs::{self, Ended};
use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ociseed_base::{Events, Problem};
use ociseed_images::artifacts::chart::{Metadata, Packaged};
use ociseed_images::remote::{ForHost, Options, Registries};
use ociseed_net::tls;
use ociseed_registry::digest::Digest;
use ociseed_registry::name::Written;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use tempfile::TempDir;
use tokio::runtime::Handle;

/// What helm is told that the one repository of a download is called.
const REPOSITORY: &str = "repository";

#[derive(Clone)]
pub struct Fetched {
    pub chart: Packaged,
    pub pin: ChartPin,
}

pub struct Puller {
    options: Options,
    registries: Registries,
    runtime: Option<Handle>,
    added: OnceLock<Result<Repositories, Problem>>,
    /// The folder with each repository's index, which is large, and is downloaded once.
    indexes: Memo<Entry, Result<Arc<TempDir>, Problem>>,
    /// The file of certificate authorities for each host.
    authorities: Memo<String, Result<Arc<TempDir>, Problem>>,
}

impl Puller {
    pub fn new(options: Options, events: &Events) -> Self {
        Self {
            registries: Registries::new(options.clone(), &events.without_progress()),
            options,
            runtime: Handle::try_current().ok(),
            added: OnceLock::new(),
            indexes: Memo::default(),
            authorities: Memo::default(),
        }
    }

    pub fn added_repositories(&self, flags: &DownloadFlags) -> Result<&Repositories, Problem> {
        self.added.get_or_init(|| Ok(Repositories::of_the_user(flags)?)).as_ref().map_err(Clone::clone)
    }

    pub fn pull(&self, chart: &Remote, flags: DownloadFlags) -> Result<Fetched> {
        if !chart.url.starts_with("oci://") {
            return self.pull_with_helm(chart, flags);
        }
        let runtime = self.runtime.as_ref().context("no registry can be asked here")?;
        // Only helm can heed the user's arguments for it, and a login in the address becomes such.
        if flags.is_empty() && Url::parse(&chart.url).is_ok_and(|url| url.username().is_empty()) {
            return runtime.block_on(registry::pull(chart, &self.registries));
        }
        if chart.asker == Asker::Helm {
            return self.pull_with_helm(chart, flags);
        }
        self.pull_with_helm(&runtime.block_on(registry::with_its_tag(chart, &self.registries))?, flags)
    }

    fn pull_with_helm(&self, chart: &Remote, mut flags: DownloadFlags) -> Result<Fetched> {
        let (scheme, rest) = chart.url.split_once("://").context("its repository is not a URL")?;
        let path = rest.split_once('/').map_or("", |(_, path)| path);
        let (host, path) = self.options.through_mirror(chart.host(), path);
        if host == chart.host() {
            add_login_of_url(&chart.url, &mut flags);
        }
        let is_plain = self.options.is_plain(&host);
        let url = format!("{}://{host}/{path}", if is_plain && scheme == "https" { "http" } else { scheme });

        self.add_certificates(&host, &mut flags)?;
        if !chart.version.is_empty() {
            flags.insert("--version", chart.version.clone().into());
        }
        // In a registry the provenance file is a layer of the chart, and so travels with it.
        if scheme != "oci" {
            flags.insert("--prov", "true".into());
        } else if is_plain {
            flags.insert("--plain-http", "true".into());
        }
        let folder = programs::private_folder()?;
        let ended = match &chart.name {
            Some(name) => self.pull_from_repository(&url, name, flags, folder.path())?,
            None => helm_pull(&url, &flags, folder.path())?,
        };
        let chart = saved_in(folder.path())?;
        Ok(Fetched { pin: pin_of(&chart, &ended)?, chart })
    }

    /// `helm pull --repo` would ignore the logins of `helm repo add`, and send a password to any host that the index names. So
    /// helm gets a list with this one repository. That also keeps the password off its command line.
    fn pull_from_repository(&self, url: &str, name: &str, mut flags: DownloadFlags, folder: &Path) -> Result<Ended> {
        let added = self.added_repositories(&flags)?.at(url).cloned().unwrap_or_default();
        let mut entry = Entry { name: REPOSITORY.into(), url: url.into(), ..added };
        entry.take_from(&mut flags);
        let list = tempfile::Builder::new().suffix(".yaml").tempfile()?;
        serde_json::to_writer(&list, &Repositories { repositories: Some(vec![entry.clone()]) })?;

        let cache = self.indexes.get(entry, || Ok(download_index(list.path())?.into()))?;
        flags.insert("--repository-config", list.path().into());
        flags.insert("--repository-cache", cache.path().into());
        helm_pull(&format!("{REPOSITORY}/{name}"), &flags, folder)
    }

    /// The user's own arguments for helm win.
    fn add_certificates(&self, host: &str, flags: &mut DownloadFlags) -> Result<()> {
        let given = self.options.ca_files.iter().filter(|file| file.applies_to(host));
        let files: Vec<&PathBuf> = given.map(|file| &file.path).collect();
        if !files.is_empty() {
            let folder = self.authorities.get(host.into(), || Ok(join_authorities(&files)?.into()))?;
            flags.entry("--ca-file").or_insert(folder.path().join("ca.pem").into());
        }
        if let Some(certificate) = ForHost::best(&self.options.cert_files, host) {
            let key = ForHost::best(&self.options.key_files, host).unwrap_or(certificate);
            flags.entry("--cert-file").or_insert(certificate.into());
            flags.entry("--key-file").or_insert(key.into());
        }
        Ok(())
    }
}

/// helm would print the URL with its password, and hand that on to whatever host the index names.
fn add_login_of_url(url: &str, flags: &mut DownloadFlags) {
    let Some(url) = Url::parse(url).ok().filter(|url| !url.username().is_empty()) else { return };
    for (flag, written) in [("--username", url.username()), ("--password", url.password().unwrap_or_default())] {
        flags.insert(flag, percent_decode_str(written).decode_utf8_lossy().into_owned().into());
    }
}

/// helm takes one file of authorities, which then replaces the machine's.
fn join_authorities(files: &[&PathBuf]) -> Result<TempDir> {
    let mut all = String::new();
    for file in files {
        all += &encoding_rs::UTF_8.decode(&std::fs::read(file)?).0;
        all += "\n";
    }
    for certificate in tls::machine_authorities().iter() {
        let encoded = BASE64_STANDARD.encode(certificate);
        all += &format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n");
    }
    let folder = programs::private_folder()?;
    std::fs::write(folder.path().join("ca.pem"), all)?;
    Ok(folder)
}

fn download_index(list: &Path) -> Result<TempDir> {
    let cache = programs::private_folder()?;
    let flags =
        DownloadFlags::from([("--repository-config", list.into()), ("--repository-cache", cache.path().into())]);
    let arguments = [vec!["repo".into(), "update".into()], flags::as_arguments(&flags)].concat();
    // Helm 3 exits with 0 when it fails, and both releases give the cause on standard output.
    let ended = programs::helm_whatever_its_status(arguments)?;
    let cause = ended.lines().into_iter().filter(|line| line.starts_with(['\t', 'E'])).map(|line| line.trim().into());
    let has_index = cache.path().join(format!("{REPOSITORY}-index.yaml")).exists();
    ensure!(has_index, Problem::new("helm cannot fetch the index of its repository").details(cause));
    Ok(cache)
}

fn helm_pull(reference: &str, flags: &DownloadFlags, folder: &Path) -> Result<Ended> {
    let mut arguments: Vec<OsString> = vec!["pull".into(), "--destination".into(), folder.into()];
    arguments.extend(flags::as_arguments(flags));
    arguments.extend(["--".into(), reference.into()]);
    programs::helm("fetch", arguments)
}

fn saved_in(folder: &Path) -> Result<Packaged> {
    let mut archive = None;
    let mut provenance = None;
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        let content = std::fs::read(&path)?;
        if path.extension().is_none_or(|extension| extension != "prov") {
            archive = Some(content);
        } else if content.starts_with(b"-----BEGIN PGP SIGNED MESSAGE-----") {
            // Some web servers answer every path with a page.
            provenance = Some(content);
        }
    }
    Ok(Packaged { archive: archive.context("helm has saved nothing")?, provenance })
}

fn pin_of(chart: &Packaged, ended: &Ended) -> Result<ChartPin> {
    let archive = Digest::of(&chart.archive);
    // Only helm knows which tag it has chosen for a range.
    let lines = ended.lines();
    let after = |key: &str| lines.iter().find_map(|line| line.strip_prefix(key)).map(str::trim);
    if let Some((name, digest)) = after("Pulled:").zip(after("Digest:")) {
        let version = Written::parse(name)?.tag.map(|tag| tag.as_str().to_owned()).unwrap_or_default();
        return Ok(ChartPin { version, archive, manifest: Some(digest.parse()?), provenance: None });
    }
    let provenance = chart.provenance.as_deref().map(Digest::of);
    Ok(ChartPin { version: Metadata::of(&chart.archive)?.version, archive, manifest: None, provenance })
}
