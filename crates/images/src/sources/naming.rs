//! Decides what each image is called. `docs/sources.md` gives the rules.

use super::argument::{Fallback, STANDARD_INPUT};
use super::listing::{GivenName, Root};
use crate::model::Referrers;
use crate::model::{Content, Image, Images, edit, legal, superseded_tag};
use anyhow::{Context, Result, bail};
use ociseed_base::{Events, Problem};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::{DOCKER_HUB, ImageName, Reference, Repository, Tag, Written};
use ociseed_registry::probe;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const EXTENSIONS: [&str; 16] = [
    "tar", "gz", "tgz", "zst", "zstd", "tzst", "xz", "txz", "bz2", "tbz", "tbz2", "lz4", "oci", "docker", "img", "bin",
];

/// The complete images of one source.
pub struct Group {
    pub path: PathBuf,
    /// From `NAME=SOURCE`.
    pub name: Option<Fallback>,
    /// The name that its folder's path spells, and whether that has a host.
    pub named_by_path: Option<(ImageName, bool)>,
    pub roots: Vec<Root>,
}

/// `--alias NEW=EXISTING`. Without tags, it stands for every tag of the repository.
#[derive(Clone, Debug)]
pub struct Alias {
    new: (Repository, Option<Reference>),
    existing: (Repository, Option<Reference>),
    written: String,
}

impl Alias {
    pub fn parse(text: &str) -> Result<Self> {
        let (new, existing) = text.split_once('=').context("expected NEW=EXISTING")?;
        let (new, existing) = (Written::parse(new)?, Written::parse(existing)?);
        anyhow::ensure!(new.digest.is_none(), "a new name cannot choose its image's digest");
        Ok(Self {
            new: (Repository::literal(new.repository)?, new.reference()),
            existing: (Repository::full(existing.repository)?, existing.reference()),
            written: existing.repository.into(),
        })
    }
}

/// Which source wins where two give one name to different images.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Prefer {
    First,
    Last,
}

/// A name that stands for two images, and the problem to report if that name is wanted.
pub type Clash = (ImageName, Problem);

/// `unwanted` are manifests that a platform filter dropped; their referrers are dropped with them.
pub fn assign(
    groups: &[Group],
    aliases: &[Alias],
    prefer: Option<Prefer>,
    content: Content,
    unwanted: &BTreeSet<Digest>,
    events: &Events,
) -> Result<(Images, Vec<Clash>)> {
    let mut names = Names { content: &content, images: BTreeMap::new(), prefer, clashes: Vec::new(), events };
    let roots = || groups.iter().flat_map(|group| &group.roots);
    let is_referrer =
        |root: &Root| root.name == GivenName::None && content.subject_of(&root.descriptor.digest).is_some();
    let referrers: Vec<&Digest> =
        roots().filter(|root| is_referrer(root)).map(|root| &root.descriptor.digest).collect();

    let mut reached =
        roots().filter(|root| !is_referrer(root)).flat_map(|root| content.reach(&root.descriptor.digest)).collect();
    let by_subject = Referrers::among(referrers.iter().copied(), &content);
    let attached: BTreeSet<&Digest> = by_subject.follow(&mut reached).into_iter().collect();
    let dropped = by_subject.follow(&mut unwanted.clone());
    let needs_no_name = |root: &Root| {
        let digest = &root.descriptor.digest;
        root.name == GivenName::None && (attached.contains(digest) || dropped.contains(&digest))
    };
    for group in groups {
        names.add_group(group, &group.roots.iter().filter(|root| !needs_no_name(root)).collect::<Vec<_>>())?;
    }
    for alias in aliases {
        names.add_alias(alias)?;
    }

    let (named, clashes) = (names.images.into_values().map(|(image, _)| image).collect(), names.clashes);
    let referrers = attached.iter().filter_map(|digest| content.describe(digest)).collect();
    Ok((edit::tidy(Images { named, referrers, content }), clashes))
}

struct Names<'a> {
    content: &'a Content,
    /// By served name and whether it is an alias, each with where it came from.
    images: BTreeMap<(String, bool), (Image, String)>,
    prefer: Option<Prefer>,
    clashes: Vec<Clash>,
    events: &'a Events,
}

impl Names<'_> {
    fn add_group(&mut self, group: &Group, roots: &[&Root]) -> Result<()> {
        let origin = group.path.display().to_string();
        let repository = match &group.name {
            Some(name) => name.repository.clone(),
            None if let Some((name, _)) = &group.named_by_path => name.repository.clone(),
            None => {
                legal_repository(&group.path).with_context(|| format!("{origin} gives no name; use NAME=SOURCE"))?
            }
        };
        let here = |reference| ImageName { repository: repository.clone(), reference };
        let by_digest = |root: &Root| Reference::Digest(root.descriptor.digest.clone());
        let chosen_tag = group.name.as_ref().and_then(|name| name.tag.clone());

        let unnamed = self.unnamed(roots);
        let tagged: Vec<&Root> =
            roots.iter().copied().filter(|root| matches!(root.name, GivenName::Reference(Reference::Tag(_)))).collect();
        for root in roots {
            match &root.name {
                GivenName::Full(name) => self.add(name.clone(), None, root, &origin)?,
                GivenName::Alias { name, of } => self.add(name.clone(), Some(of.clone()), root, &origin)?,
                GivenName::Reference(reference) => self.add(here(reference.clone()), None, root, &origin)?,
                GivenName::None => {}
            }
        }

        let in_path = group.named_by_path.as_ref().filter(|_| group.name.is_none());
        let default = in_path
            .map_or(Reference::Tag(chosen_tag.clone().unwrap_or(Tag::latest())), |(name, _)| name.reference.clone());
        let uses_it = !unnamed.is_empty()
            || roots.iter().any(|root| matches!(root.name, GivenName::Reference(Reference::Tag(_))));
        if uses_it && group.name.is_none() && !in_path.is_some_and(|(_, has_host)| *has_host) {
            self.events.warning(format!("{origin} does not say what its image is called, so the name {repository} is made up; NAME=SOURCE gives another"));
        }
        let is_taken = tagged.iter().any(|root| root.name == GivenName::Reference(default.clone()));
        match (&unnamed[..], &tagged[..]) {
            ([only], _) if !is_taken => self.add(here(default), None, only, &origin)?,
            ([], [only]) if chosen_tag.is_some() => self.add(here(default), None, only, &origin)?,
            ([], []) if group.name.is_some() => {
                self.events.warning(format!(
                    "{origin} names its own images, so {repository} is not used; --alias adds a name"
                ));
            }
            ([], _) => {}
            (several, _) => {
                self.events
                    .warning(format!("{origin} has images that one tag cannot name, so they are served by digest"));
                several.iter().try_for_each(|root| self.add(here(by_digest(root)), None, root, &origin))?;
            }
        }
        Ok(())
    }

    /// oras and others also list the children of an index, and an image both with and without its name.
    fn unnamed<'r>(&self, roots: &[&'r Root]) -> Vec<&'r Root> {
        if roots.iter().all(|root| root.name != GivenName::None) {
            return Vec::new();
        }
        let mut covered = BTreeSet::new();
        for root in roots {
            let is_itself = |digest: &Digest| *digest == root.descriptor.digest && root.name == GivenName::None;
            covered.extend(self.content.reach(&root.descriptor.digest).into_iter().filter(|digest| !is_itself(digest)));
        }
        roots
            .iter()
            .copied()
            .filter(|root| root.name == GivenName::None && covered.insert(root.descriptor.digest.clone()))
            .collect()
    }

    fn add(&mut self, mut name: ImageName, alias_of: Option<ImageName>, root: &Root, origin: &str) -> Result<()> {
        let digest = &root.descriptor.digest;
        if matches!(&name.reference, Reference::Digest(stated) if stated != digest) {
            self.events
                .warning(format!("{origin} does not hold the manifest of {name}, so that image is served as {digest}"));
            name.reference = Reference::Digest(digest.clone());
        }
        let superseded_tag = match name.reference {
            Reference::Digest(_) => superseded_tag(&root.descriptor),
            Reference::Tag(_) => None,
        };
        // `edit::tidy` fills in the platforms, the kind and the size.
        let image = Image {
            name,
            alias_of,
            descriptor: self
                .content
                .describe(digest)
                .with_context(|| format!("{origin}: {digest} is not a manifest"))?,
            platforms: BTreeSet::new(),
            kind: None,
            size: 0,
            has_new_digest: root.has_new_digest,
            superseded_tag,
        };
        self.insert(image, origin)
    }

    fn insert(&mut self, image: Image, origin: &str) -> Result<()> {
        anyhow::ensure!(
            image.name.repository.served() != probe::REPOSITORY,
            "{origin}: the name {} is reserved",
            image.name
        );
        let key = (image.name.served(), image.alias_of.is_some());
        match self.images.get(&key) {
            Some((other, other_origin)) if other.descriptor.digest != image.descriptor.digest => match self.prefer {
                Some(Prefer::First) => {}
                Some(Prefer::Last) => drop(self.images.insert(key, (image, origin.into()))),
                None => {
                    let problem = Problem::new(format!("{} names two different images", image.name))
                        .details([
                            format!("{other_origin}: {}", other.descriptor.digest),
                            format!("{origin}: {}", image.descriptor.digest),
                        ])
                        .hint("choose one with --prefer first or --prefer last, or tag it differently")
                        .hint("NAME=SOURCE names a source that has no name of its own");
                    self.clashes.push((image.name, problem));
                }
            },
            // Two aliases for one image: keep the same one whatever the order of the arguments.
            Some((other, _)) if (&other.alias_of, &other.name) <= (&image.alias_of, &image.name) => {}
            _ => drop(self.images.insert(key, (image, origin.into()))),
        }
        Ok(())
    }

    fn add_alias(&mut self, alias: &Alias) -> Result<()> {
        let originals = || self.images.values().map(|(image, _)| image).filter(|image| image.alias_of.is_none());
        let (repository, reference) = &alias.existing;
        let has_reference = |image: &&Image| match reference {
            Some(Reference::Digest(digest)) => image.descriptor.digest == *digest,
            Some(tag) => image.name.reference == *tag,
            None => true,
        };
        let mut found: Vec<&Image> = originals().filter(|image| image.name.repository == *repository).collect();
        if found.is_empty() {
            found = originals()
                .filter(|image| image.name.repository.short_names().any(|short| short == alias.written))
                .collect();
        }
        let is_ambiguous = found.windows(2).any(|pair| pair[0].name.repository != pair[1].name.repository);
        found.retain(has_reference);
        // One new tag needs one image: the only one, or else `latest`.
        if alias.new.1.is_some() && reference.is_none() && found.len() > 1 {
            found.retain(|image| image.name.reference == Reference::Tag(Tag::latest()));
        }
        if found.is_empty() || is_ambiguous {
            let wanted =
                format!("{}{}", alias.written, reference.as_ref().map(ToString::to_string).unwrap_or_default());
            bail!(
                Problem::new(format!("--alias: {wanted} does not name one of these images"))
                    .details(originals().take(20).map(|image| image.name.to_string()))
                    .hint("write the existing name in full")
            );
        }
        let renamed = |image: &Image| {
            let reference = alias.new.1.clone().unwrap_or_else(|| image.name.reference.clone());
            let name = ImageName { repository: alias.new.0.clone(), reference };
            Image { name, alias_of: Some(image.name.clone()), ..image.clone() }
        };
        let images: Vec<Image> = found.into_iter().map(renamed).collect();
        images.into_iter().try_for_each(|image| self.insert(image, "--alias"))
    }
}

/// The base name of `path` without extensions, made legal.
fn legal_repository(path: &Path) -> Option<Repository> {
    // `.` and `..` have a name too.
    let name = path.file_name().map(Into::into).or_else(|| Some(path.canonicalize().ok()?.file_name()?.to_owned()));
    let name = name.unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let mut stem = if name == STANDARD_INPUT { "stdin" } else { &name };
    while let Some((rest, _)) = stem.rsplit_once('.').filter(|(_, extension)| EXTENSIONS.contains(extension)) {
        stem = rest;
    }
    let legal = legal::component(stem);
    Repository::on_host(DOCKER_HUB, if legal.is_empty() { "image" } else { &legal })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn a_file_name_becomes_a_repository() {
        for (path, expected) in [
            ("/usb/app.tar", "app"),
            ("My App (2).OCI.tar.gz", "my-app-2"),
            ("app-1.2_rc.tar.zst", "app-1.2_rc"),
            ("layout/", "layout"),
            ("镜像.tar", "image"),
            ("standard input", "stdin"),
        ] {
            assert_eq!(legal_repository(Path::new(path)).unwrap().served(), format!("docker.io/library/{expected}"));
        }
        assert_eq!(legal::tag("1.0+build").as_str(), "1.0_build");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_file_name_gives_a_name_that_reads_back(name in "[^/]{1,300}|[a-zA-Z0-9._ -]{1,20}") {
            let repository = legal_repository(Path::new(&name)).unwrap();
            let name = ImageName { repository, reference: Reference::Tag(legal::tag(&name)) };
            prop_assert_eq!(ImageName::full(&name.to_string()).unwrap(), name);
        }
    }
}
