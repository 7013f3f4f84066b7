//! A delta's list of the blobs that it leaves out, and of its patches for them.

use super::{Blob, Images, Omission, Patch, Presence};
use anyhow::{Context, Result, ensure};
use ociseed_base::{Failures, Problem, count};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::Repository;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

pub const FILE: &str = "omitted.json";
const BASES: usize = 16;
const NAMES_SHOWN: usize = 20;

#[derive(Deserialize, Serialize)]
struct List {
    blobs: Vec<Entry>,
}

#[derive(Deserialize, Serialize)]
struct Entry {
    digest: Digest,
    size: u64,
    /// One that had the blob at the site. A registry finds a blob only by its repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    repository: Option<String>,
    /// Where the other sites had it.
    #[serde(default, rename = "otherRepositories", skip_serializing_if = "Vec::is_empty")]
    others: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    patches: Vec<PatchEntry>,
}

#[derive(Deserialize, Serialize)]
struct PatchEntry {
    digest: Digest,
    #[serde(default = "first_format", skip_serializing_if = "is_first_format")]
    format: u32,
    bases: Vec<Entry>,
}

fn first_format() -> u32 {
    1
}

fn is_first_format(format: &u32) -> bool {
    *format == first_format()
}

/// `None` if `images` are whole.
pub fn write(images: &Images) -> Result<Option<Vec<u8>>> {
    let list = List { blobs: images.omitted().map(entry).collect() };
    Ok(if list.blobs.is_empty() { None } else { Some(serde_json::to_vec(&list)?) })
}

fn entry(blob: &Blob) -> Entry {
    let omission = if let Presence::Omitted(omission) = &blob.presence { omission.clone() } else { Default::default() };
    let patch = |Patch { file, format, bases }: &Patch| PatchEntry {
        digest: file.digest.clone(),
        format: *format,
        bases: bases.iter().map(entry).collect(),
    };
    let mut repositories = omission.repositories.iter().map(ToString::to_string);
    Entry {
        digest: blob.digest.clone(),
        size: blob.size(),
        repository: repositories.next(),
        others: repositories.collect(),
        patches: omission.patches.iter().map(patch).collect(),
    }
}

/// `find` gives a blob of the delta itself.
pub fn parse(bytes: &[u8], origin: &str, find: &dyn Fn(&Digest) -> Result<Option<Blob>>) -> Result<Vec<Blob>> {
    let list: List = serde_json::from_slice(bytes).with_context(|| format!("{FILE} is malformed"))?;
    let omitted = |Entry { digest, size, repository, others, .. }, patches| {
        let repositories = repository.iter().chain(&others).map(|name| Repository::literal(name));
        let repositories = repositories.collect::<Result<_, _>>()?;
        anyhow::Ok(Blob::omitted(digest, size, origin.into(), Omission { repositories, patches }))
    };
    let patch = |PatchEntry { digest, format, bases }| {
        ensure!((1..=BASES).contains(&bases.len()), "the patch {digest} must have from 1 to {BASES} bases");
        let formats = first_format()..=ociseed_patch::FORMAT;
        ensure!(formats.contains(&format), "the patch {digest} has the unknown format {format}");
        let file = find(&digest)?.with_context(|| format!("the patch {digest} is missing"))?;
        let bases = bases.into_iter().map(|base| omitted(base, Vec::new())).collect::<Result<_>>()?;
        Ok(Patch { file, format, bases })
    };
    let blob = |mut entry: Entry| {
        let patches = entry.patches.drain(..).map(patch).collect::<Result<_>>()?;
        omitted(entry, patches)
    };
    list.blobs.into_iter().map(blob).collect::<Result<_>>().context(FILE)
}

/// Names the images that need any of the omitted blobs that are `is_lacking`.
pub fn lack(images: &Images, is_lacking: impl Fn(&Digest) -> bool) -> Option<Problem> {
    let omitted = images.omitted().map(|blob| blob.digest.clone());
    let lacking = BTreeSet::from_iter(omitted.filter(|digest| is_lacking(digest)));
    lacking.first()?;
    let referrers = images.referrers_by_subject();
    let mut lines = Vec::new();
    for image in &images.named {
        let missing = referrers.needed_by(&image.descriptor.digest).intersection(&lacking).count();
        if missing > 0 {
            lines.push(format!("{} lacks {}", image.name, count(missing, "blob")));
        }
    }
    if lines.len() > NAMES_SHOWN {
        let more = lines.drain(NAMES_SHOWN..).count();
        lines.push(format!("and {more} more"));
    }
    Some(Problem::new("a delta leaves out blobs that these images need:").details(lines))
}

/// Gives the images that need no omitted blob, and the names of the others.
pub fn without_the_incomplete(images: Images) -> (Images, Failures) {
    let why = |blob: &Blob| with_way_out(Problem::new(format!("a delta leaves out the blob {}", blob.digest)), None);
    let omitted = images.omitted().map(|blob| (blob.digest.clone(), why(blob))).collect();
    images.without_users_of(&omitted)
}

/// Fails unless `images` are whole. `elsewhere` says where else the blobs were looked for.
pub fn require_none(images: &Images, elsewhere: Option<&str>) -> Result<(), Problem> {
    lack(images, |_| true).map_or(Ok(()), |problem| Err(with_way_out(problem, elsewhere)))
}

pub fn with_way_out(problem: Problem, elsewhere: Option<&str>) -> Problem {
    let looked = elsewhere.map(|place| format!("{place} does not have them")).into_iter();
    looked.fold(problem, Problem::hint).hint("give its base as another SOURCE, or pack it again without --since")
}
