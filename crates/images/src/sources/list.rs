//! Finds out what each source lists. One that fails does not keep the others from being tried.

use super::argument::{Location, STANDARD_INPUT};
use super::discover::{self, Found};
use super::listing::{GivenName, Listing, Root};
use super::{Request, Source, formats, pieces, registry, seed};
use crate::artifacts::Artifact;
use crate::remote::PARALLEL;
use crate::spool::Spool;
use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use ociseed_base::{Events, Failures, WrongCall, count};
use ociseed_registry::name::{ImageName, Written};
use std::collections::{BTreeMap, BTreeSet};

pub struct Listed<'a> {
    /// In the order given.
    pub listings: Vec<(Listing, &'a Source)>,
    /// Names in registries that are not chosen, and so were not looked up.
    pub passed_over: Vec<ImageName>,
}

pub fn all<'a>(request: &'a Request, failures: &mut Failures, events: &Events) -> Result<Listed<'a>> {
    if request.sources.iter().filter(|source| source.location == Location::StandardInput).count() > 1 {
        bail!(WrongCall("standard input can be read only once".into()));
    }
    let (spool, runtime) = (Spool::default(), tokio::runtime::Handle::try_current()?);
    let (mut outcomes, mut references, mut passed_over) = (Vec::new(), Vec::new(), request.passed_over.clone());
    let mut joined = BTreeSet::new();
    let mut incomplete = Vec::new();
    let mut keep_the_pieces = |position: usize, found: Found| {
        incomplete.extend(found.pieces.into_iter().map(|piece| (position, piece)));
        found.listings
    };
    for (position, source) in request.sources.iter().enumerate() {
        let (name, found) = match &source.location {
            Location::Registry(reference) if source.name.is_some() => {
                bail!(WrongCall(format!(
                    "docker://{reference} has a name already; --alias NEW={reference} adds another"
                )))
            }
            Location::Registry(reference) => {
                match ImageName::full(reference).ok().filter(|name| !request.choice.takes(name)) {
                    Some(name) => passed_over.push(name),
                    None => references.push((position, reference, source)),
                }
                continue;
            }
            Location::Seed(written) => {
                let open = request.seeds.get(written).with_context(|| format!("seed://{written} is not open"))?;
                events.step(format!("Reading {}", open.label));
                let listing = runtime.block_on(seed::list(open, &request.platforms, &spool, events));
                (open.label.clone(), listing.context(open.label.clone()).map(|listing| vec![listing]))
            }
            Location::Artifact(artifact) => (artifact.origin.clone(), Ok(vec![of_artifact(artifact)])),
            Location::StandardInput => {
                events.step("Reading standard input");
                (
                    STANDARD_INPUT.into(),
                    discover::in_standard_input(&spool, events).map(|found| keep_the_pieces(position, found)),
                )
            }
            Location::Path(path) => {
                events.step(format!("Reading {}", path.display()));
                let found = discover::at_path(path, &spool, &mut joined, events);
                (path.display().to_string(), found.map(|found| keep_the_pieces(position, found)))
            }
        };
        outcomes.push((position, name, found));
    }
    for (position, payload) in pieces::join(incomplete) {
        let name = payload.path.display().to_string();
        let listing = formats::packed::read(&payload, &spool).context(name.clone());
        outcomes.push((position, name, listing.map(|listing| vec![Listing { path: payload.path, ..listing }])));
    }
    if !references.is_empty() {
        events.step(format!("Looking up {}", count(references.len(), "image")));
    }
    let by_digest = sharing_a_tag(references.iter().map(|(_, own, _)| own.as_str()));
    let lookups = references.into_iter().map(async |(position, reference, source)| {
        let listing = registry::list(
            by_digest.get(reference.as_str()).unwrap_or(reference),
            source.pin.as_ref(),
            &request.registries,
            &request.platforms_for(source),
            &spool,
        )
        .await;
        (position, reference.clone(), listing.with_context(|| format!("docker://{reference}")).map(|own| vec![own]))
    });
    outcomes.extend(runtime.block_on(stream::iter(lookups).buffer_unordered(PARALLEL).collect::<Vec<_>>()));
    outcomes.sort_by_key(|(position, ..)| *position);

    let mut listings = Vec::new();
    for (position, name, found) in outcomes {
        let found = failures.note(&name, found).into_iter().flatten();
        listings.extend(found.filter_map(|listing| Some((listing, request.sources.get(position)?))));
    }
    Ok(Listed { listings, passed_over })
}

fn of_artifact(artifact: &Artifact) -> Listing {
    let root = Root {
        descriptor: artifact.manifest.clone(),
        name: GivenName::Full(artifact.name.clone()),
        has_new_digest: false,
    };
    let mut listing = Listing { path: artifact.origin.clone().into(), roots: vec![root], ..Default::default() };
    listing.blobs.known.extend(artifact.blobs.iter().map(|blob| (blob.digest.clone(), blob.clone())));
    listing
}

/// Where one tag is pinned to several digests, or also named alone, a payload can give the tag to only one image. The pinned
/// references then go by their digests, which is how a kubelet pulls them. Gives each of those in its new form.
fn sharing_a_tag<'a>(references: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, String> {
    let mut claims = BTreeMap::<_, BTreeMap<_, Vec<&str>>>::new();
    for (reference, name, written) in
        references.filter_map(|own| Some((own, ImageName::full(own).ok()?, Written::parse(own).ok()?)))
    {
        claims.entry(name).or_default().entry(written.digest).or_default().push(reference);
    }
    let shared = claims.into_iter().filter(|(_, digests)| digests.len() > 1);
    let pinned = shared.flat_map(|(name, digests)| {
        digests.into_iter().filter_map(move |(digest, all)| Some((format!("{}@{}", name.repository, digest?), all)))
    });
    pinned.flat_map(|(new, all)| all.into_iter().map(move |own| (own, new.clone()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_with_several_digests_is_fetched_by_them() {
        let digest = format!("sha256:{}", "1".repeat(64));
        let [shared, alone] = ["a", "b"].map(|name| format!("r.io/{name}:1@{digest}"));
        let changed = sharing_a_tag(["r.io/a:1", &shared, &alone, &alone].into_iter());
        assert_eq!(Vec::from_iter(changed), [(shared.as_str(), format!("r.io/a@{digest}"))]);
    }
}
