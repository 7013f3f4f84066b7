//! Which of a source's images its argument means, and names that only their manifests can confirm.

use super::Source;
use super::listing::{GivenName, Root};
use crate::model::Referrers;
use crate::model::{Content, edit};
use anyhow::{Result, bail};
use ociseed_base::Problem;
use ociseed_registry::index::{BASE_NAME, REF_NAME};
use ociseed_registry::name::{ImageName, Reference};

pub fn apply(mut roots: Vec<Root>, source: &Source, content: &Content) -> Result<Vec<Root>> {
    for root in roots.iter_mut().filter(|root| root.name == GivenName::None && source.name.is_none()) {
        root.name = zarf_name(root, content).map_or(GivenName::None, GivenName::Full);
    }
    let Some(only) = &source.only else { return Ok(roots) };
    let is_meant = |(position, root): &(usize, &Root)| {
        root.descriptor.annotation(REF_NAME) == Some(only)
            || *only == format!("@{position}")
            || ImageName::full(only).is_ok_and(|name| root.name == GivenName::Full(name))
    };
    let Some((_, meant)) = roots.iter().enumerate().find(is_meant).map(|(position, root)| (position, root.clone()))
    else {
        let names = roots.iter().filter_map(|root| match &root.name {
            GivenName::Full(name) => Some(format!("it has {name}")),
            _ => Some(format!("it has {}", root.descriptor.annotation(REF_NAME)?)),
        });
        bail!(
            Problem::new(format!("it has no image called {only}"))
                .details(names)
                .hint("leave the name out, to take all")
        );
    };
    // Its signatures go with it.
    let mut reached = content.reach(&meant.descriptor.digest);
    let attached = Referrers::among(roots.iter().map(|root| &root.descriptor.digest), content).follow(&mut reached);
    let is_attached = |root: &&Root| match &root.name {
        GivenName::Full(ImageName { reference, .. }) | GivenName::Reference(reference @ Reference::Tag(_)) => {
            edit::signed_by(reference).is_some_and(|subject| reached.contains(&subject))
        }
        _ => attached.contains(&&root.descriptor.digest),
    };
    Ok(roots.iter().filter(is_attached).cloned().chain([meant]).collect())
}

/// Zarf keeps an image's own name in the annotation that is meant for its parent's. A builder that means the parent
/// has it in the manifest too, or gives the parent's digest beside it.
fn zarf_name(root: &Root, content: &Content) -> Option<ImageName> {
    let (name, manifest) = (root.descriptor.annotation(BASE_NAME)?, content.manifests.get(&root.descriptor.digest)?);
    let in_manifest = manifest.annotations.as_ref().and_then(|own| own.get(BASE_NAME));
    let has_digest = root.descriptor.annotation("org.opencontainers.image.base.digest").is_some();
    let is_parent = in_manifest.map_or(has_digest, |own| own == name);
    ImageName::full(name).ok().filter(|_| !is_parent)
}
