//! A seed for a node that has no cluster yet: a folder to publish, and a script that fetches and starts it.
//! The script can be wrapped as [`user_data`] for cloud-init or Ignition. Start with [`write()`].

mod public;
mod script;
mod service;
pub mod user_data;

use anyhow::{Context, Result};
use ociseed_base::Events;
use ociseed_images::staging::{self, Staging};
use ociseed_images::{Image, Images};
use ociseed_node::Injectors;
use ociseed_registry::digest::Digest;
use ociseed_registry::name::{ImageName, Repository};
use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;
use user_data::Format;

pub const PUBLIC: &str = "public";
pub const SCRIPT: &str = "bootstrap.sh";
pub const USER_DATA: &str = "user-data";

#[derive(Clone, Debug)]
pub enum RunAs {
    Systemd,
    StaticPod { carrier: String },
    Process,
}

#[derive(Clone, Debug)]
pub struct PlacedFile {
    pub path: String,
    pub mode: u32,
    pub content: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// HTTP, HTTPS or a path, with no closing slash.
    pub urls: Vec<String>,
    pub proxy: Option<String>,
    pub no_proxy: Vec<String>,
    pub listen: SocketAddr,
    pub install_dir: String,
    pub run_as: RunAs,
    pub timeout: Duration,
    pub files: Vec<PlacedFile>,
    pub mirror: bool,
    pub mirror_dir: Option<String>,
    pub wait_for: Vec<String>,
    pub then: Option<String>,
    pub unless_exists: Option<String>,
    pub format: Format,
    /// The operator's own, ready to be merged.
    pub user_data: Vec<user_data::Part>,
}

impl Options {
    /// As the node's runtime reaches the seed.
    pub fn address(&self) -> SocketAddr {
        if self.listen.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, self.listen.port()).into() } else { self.listen }
    }

    fn holds_secrets(&self) -> bool {
        !self.files.is_empty()
            || self.urls.iter().chain(&self.proxy).any(|url| url.starts_with("http") && url.contains('@'))
    }
}

/// Fails if [`write()`] would refuse `to`.
pub fn check_folder(to: &Path) -> Result<()> {
    stage(to).map(drop)
}

fn stage(to: &Path) -> Result<Staging<'static>> {
    Staging::beside(to, "the output of an earlier bootstrap", &foreign_files)
}

fn foreign_files(folder: &Path) -> std::io::Result<Vec<String>> {
    let mut names = staging::names_in(folder)?;
    if fs::read(folder.join(SCRIPT)).is_ok_and(|text| text.starts_with(script::OPENING.as_bytes())) {
        names.retain(|name| ![PUBLIC, SCRIPT, USER_DATA].contains(&name.as_str()));
        names.extend(public::foreign_files(&folder.join(PUBLIC))?.iter().map(|name| format!("{PUBLIC}/{name}")));
    }
    Ok(names)
}

/// Writes the folder whole or not at all, and gives the payload's checksum. `proceed` can stop the work.
pub fn write(
    images: &Images,
    injectors: &Injectors,
    options: &Options,
    to: &Path,
    events: &Events,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<Digest> {
    let staging = stage(to)?;
    let write_all = || {
        let published = public::write(images, injectors, &staging.path().join(PUBLIC), events, proceed)?;
        let script = script::generate(options, &published, &ociseed_node::runtime::hosts_of(&images.summaries()))?;
        let is_private = options.holds_secrets();
        create(&staging.path().join(SCRIPT), &script, if is_private { 0o600 } else { 0o755 })?;
        if let Some(text) = user_data::wrap(options.format, &script, &options.user_data)? {
            let mode = if is_private || !options.user_data.is_empty() { 0o600 } else { 0o644 };
            create(&staging.path().join(USER_DATA), &text, mode)?;
            user_data::size_warning(text.len()).into_iter().for_each(|warning| events.warning(warning));
        }
        anyhow::Ok(published.seed_file.sha256)
    };
    let sha256 = write_all().with_context(|| format!("cannot write {}", to.display()))?;
    staging.commit()?;
    if options.holds_secrets() {
        events.warning(format!(
            "{SCRIPT} holds your files or passwords, so only you may read it. User data is no safe place for a key: \
             any process on the node, and anybody who may describe the machine, can read it"
        ));
    }
    Ok(sha256)
}

fn create(path: &Path, text: &str, mode: u32) -> std::io::Result<()> {
    fs::File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(text.as_bytes())
}

/// With `--image-repository`, kubeadm asks for `coredns`, which is no short name of `coredns/coredns`.
pub fn add_kubeadm_alias(images: &mut Images) -> Result<()> {
    let coredns = Repository::literal("coredns")?;
    let has_that_name = |image: &Image| {
        image.name.repository == coredns || image.name.repository.short_names().any(|short| short == "coredns")
    };
    if images.named.iter().any(has_that_name) {
        return Ok(());
    }
    let is_coredns =
        |image: &&Image| image.alias_of.is_none() && image.name.repository.served().ends_with("/coredns/coredns");
    // Kubernetes' own build, where there are several.
    let original = images
        .named
        .iter()
        .filter(is_coredns)
        .map(|image| &image.name.repository)
        .max_by_key(|own| own.host() == Some("registry.k8s.io"));
    let alias = |image: &Image| Image {
        name: ImageName { repository: coredns.clone(), ..image.name.clone() },
        alias_of: Some(image.name.clone()),
        ..image.clone()
    };
    let aliases: Vec<Image> =
        images.named.iter().filter(|image| Some(&image.name.repository) == original).map(alias).collect();
    images.named.extend(aliases);
    images.named.sort_by_key(|image| image.name.to_string());
    Ok(())
}
