//! Which repository of the destination each image goes to.

use crate::model::{Image, Images};
use crate::remote::Address;
use anyhow::{Context, Result};
use ociseed_base::{Problem, refuse_for};
use ociseed_registry::name::Repository;
use std::collections::{BTreeMap, BTreeSet};

/// How much of its own repository's name an image keeps.
#[derive(Clone, Copy)]
pub enum Naming {
    Full,
    WithoutHost,
    LastPart,
}

impl Naming {
    pub fn of(strips_host: bool, flattens: bool) -> Self {
        match (flattens, strips_host) {
            (true, _) => Self::LastPart,
            (false, true) => Self::WithoutHost,
            (false, false) => Self::Full,
        }
    }

    /// What follows the destination's address.
    pub fn path(self, own: &Repository) -> &str {
        match self {
            Self::Full => own.served(),
            Self::WithoutHost => own.path(),
            Self::LastPart => own.path().rsplit('/').next().unwrap_or_default(),
        }
    }

    pub fn at(self, to: &Address, own: &Repository) -> Result<Repository> {
        let name = self.path(own);
        to.repository(name).with_context(|| format!("{}{name} is too long for a repository", to.prefix))
    }
}

/// Within each repository, aliases come last, since they beat full names.
pub fn by_repository<'a>(
    images: &'a Images,
    to: &Address,
    naming: Naming,
) -> Result<BTreeMap<Repository, Vec<&'a Image>>> {
    let mut repositories: BTreeMap<Repository, Vec<&Image>> = BTreeMap::new();
    for image in &images.named {
        repositories.entry(naming.at(to, &image.name.repository)?).or_default().push(image);
    }
    let clash = |(repository, sharers): (&Repository, &mut Vec<&Image>)| {
        sharers.sort_by_key(|image| image.alias_of.is_some());
        let originals = sharers.iter().filter(|image| image.alias_of.is_none());
        let own = Vec::from_iter(BTreeSet::from_iter(originals.map(|image| image.name.repository.to_string())));
        let problem = Problem::new(format!(
            "{} would {} be {repository}",
            own.join(" and "),
            if own.len() > 2 { "all" } else { "both" }
        ));
        let flag = if let Naming::LastPart = naming { "--flatten" } else { "--strip-host" };
        (own.len() > 1)
            .then(|| problem.hint(format!("leave out {flag}, or push them apart with --only and two prefixes")))
    };
    refuse_for(repositories.iter_mut().filter_map(clash).collect())?;
    Ok(repositories)
}
