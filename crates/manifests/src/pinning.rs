//! `rewrite --pin` for `apply`. Helm runs its post-renderer as another process, so all that this needs can be written down.

use super::chart_sources::ChartRegistry;
use super::cover::Held;
use super::gitops::Installer;
use super::input::Input;
use super::list::List;
use super::rewrite::{self, Address, Plan};
use super::search::Reading;
use super::searched::Searched;
use anyhow::Result;
use ociseed_base::{Events, Problem};
use ociseed_images::remote::push::Naming;
use ociseed_images::{Image, Images, Kind};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::{Descriptor, OCI_MANIFEST};
use ociseed_registry::name::{ImageName, Reference};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

const MIRROR_HINT: &str = "with --mirror, the original names work too";

#[derive(Clone, Deserialize, Serialize)]
pub struct Pinning {
    /// Where nodes reach the seed.
    pub registry: String,
    /// Where pods reach it, and the Secret that they need for that.
    pub service: String,
    pub pull_secret: String,
    /// An image whose name cannot be changed can then be pulled all the same.
    pub has_mirror: bool,
    pub names: Vec<Pin>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Pin {
    name: String,
    digest: Digest,
    is_chart: bool,
}

pub struct Pinned {
    pub bytes: Vec<u8>,
    /// What each image is called in there.
    pub names: BTreeSet<String>,
}

/// The images that a rendered text needs.
pub fn list_in(label: &str, text: &str) -> Result<List, Problem> {
    let searched = Searched::of(Input::new(label.into(), true, text.into()))?;
    Ok(List::of(&Reading { searched: vec![searched.into()], ..Reading::default() }, |_| true))
}

impl Pinning {
    /// Each way to pull one of `images`.
    pub fn names_of(images: &Images) -> Vec<Pin> {
        let mut pins = Vec::new();
        for (image, summary) in images.named.iter().zip(images.summaries()) {
            pins.push(Pin { name: summary.name, digest: summary.digest, is_chart: image.kind == Some(Kind::Chart) });
            for digest in summary.children.into_iter().chain([image.descriptor.digest.clone()]) {
                let name = ImageName { reference: Reference::Digest(digest.clone()), ..image.name.clone() };
                pins.push(Pin { name: name.to_string(), digest, is_chart: false });
            }
        }
        pins
    }

    /// Points each image of `text` at the seed, with its digest.
    pub fn rewrite(&self, label: &str, text: Vec<u8>, events: &Events) -> Result<Pinned> {
        let searched = Arc::new(Searched::of(Input::new(label.into(), true, text))?);
        let images = self.as_images()?;
        let mut plan = Plan {
            address: &Address::parse(&self.registry)?,
            charts: &ChartRegistry { address: self.service.clone(), pull_secret: Some(self.pull_secret.clone()) },
            naming: Naming::Full,
            pins: Some(Held::of(&images)),
            is_pinned: &|_| true,
            is_for_a_seed: true,
            is_wanted: &|_| true,
        };
        let unchangeable = rewrite::unchangeable(&searched, &plan);
        if !self.has_mirror {
            Problem::new(format!("{label}: these images cannot be pointed at the seed:"))
                .details(unchangeable.iter().map(ToString::to_string))
                .details(rendered_by_controllers(&searched))
                .hint(MIRROR_HINT)
                .fail_if_it_has_details()?;
        }
        let is_wanted = |name: &ImageName| !unchangeable.contains(name);
        plan.is_wanted = &is_wanted;
        let rewritten = rewrite::rewrite(std::slice::from_ref(&searched), &plan, events)?;
        Ok(Pinned { bytes: rewritten.bytes, names: rewritten.names.into_iter().map(|(_, pull)| pull).collect() })
    }

    /// They have names and digests, and no content.
    fn as_images(&self) -> Result<Images> {
        let mut images = Images::default();
        for pin in &self.names {
            images.named.push(Image {
                name: ImageName::literal(&pin.name)?,
                alias_of: None,
                descriptor: Descriptor::new(OCI_MANIFEST, pin.digest.clone(), 0),
                platforms: BTreeSet::new(),
                kind: if pin.is_chart { Some(Kind::Chart) } else { None },
                size: 0,
                has_new_digest: false,
                superseded_tag: None,
            });
        }
        Ok(images)
    }
}

fn rendered_by_controllers(searched: &Searched) -> Vec<String> {
    let installers = searched.objects.iter().filter(|object| Installer::of(object).is_some());
    installers.map(|object| format!("all that {} installs", super::gitops::label_of(object))).collect()
}
