//! Compares the running seed with the one that is about to be committed.

use super::holding::{Holding, Knowledge, TrustedKey};
use crate::needs::{Needs, Spelling, below_the_seed};
use ociseed_base::count;
use ociseed_images::{Kind, Summary};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::{ImageName, Reference};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lost {
    /// The name goes. `kind` is `image`, `chart` or `file`.
    Name {
        kind: &'static str,
        name: String,
    },
    /// The name stays, and what it stood for goes.
    Replaced {
        kind: &'static str,
        name: String,
        digest: Digest,
    },
    Platform {
        platform: String,
        name: String,
    },
    Attachments(usize),
    /// The seed does not tell what it has.
    UnknownImages,
    Copies {
        before: u32,
        after: u32,
    },
    Mirror(BTreeSet<String>),
    Key {
        key: TrustedKey,
        /// No other is left that signs the same.
        is_last: bool,
    },
    /// A lost record may have had some.
    UnknownKeys,
    LastingStorage,
    SelfRepair,
    /// This tag moves back to an image that it has left.
    NewerImage(String),
    /// A Helm release of an application, by its namespace and name.
    Release(String),
    /// A claim, a volume, a namespace or a definition of custom resources that Helm would delete.
    Object(String),
    /// Those for this entry of an application, or all.
    SiteValues(Option<String>),
    /// All of it, as by `down`.
    Seed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub what: Lost,
    /// What in the cluster is known to need it.
    pub users: BTreeSet<String>,
}

impl Lost {
    /// Whether it is some of what the seed serves, so that something in the cluster may need it.
    pub fn is_content(&self) -> bool {
        matches!(
            self,
            Self::Name { .. }
                | Self::Replaced { .. }
                | Self::Platform { .. }
                | Self::Attachments(_)
                | Self::UnknownImages
                | Self::Seed
        )
    }
}

impl From<Lost> for Loss {
    fn from(what: Lost) -> Self {
        Self { what, users: BTreeSet::new() }
    }
}

/// What `old` has and `new` has not. With no `new`, the seed is removed.
pub fn losses(old: &Holding, new: Option<&Holding>, needs: &Needs) -> Vec<Loss> {
    let Some(new) = new else { return of_the_whole(old, needs) };
    let mut losses = of_images(old, new, needs);
    // Those of an image that goes are part of that loss.
    let attachments = old.attachments.difference(&new.attachments).count();
    if attachments > 0 && losses.is_empty() {
        losses.push(Lost::Attachments(attachments).into());
    }
    if old.knowledge != Knowledge::Digests {
        losses.push(Lost::UnknownImages.into());
    }
    if let (Some(before), Some(after)) = (old.copies, new.copies)
        && after < before
    {
        losses.push(Lost::Copies { before, after }.into());
    }
    if let (Some(hosts), None) = (&old.mirror, &new.mirror) {
        losses.push(Lost::Mirror(hosts.clone()).into());
    }
    for key in old.keys.difference(&new.keys) {
        let is_last = new.keys.iter().all(|other| other.signs != key.signs);
        losses.push(Lost::Key { key: key.clone(), is_last }.into());
    }
    if old.has_unknown_keys && !new.has_unknown_keys && new.keys.is_empty() {
        losses.push(Lost::UnknownKeys.into());
    }
    if old.has_lasting_storage && !new.has_lasting_storage {
        losses.push(Lost::LastingStorage.into());
    }
    if old.has_self_repair && !new.has_self_repair {
        losses.push(Lost::SelfRepair.into());
    }
    losses
}

fn of_images(old: &Holding, new: &Holding, needs: &Needs) -> Vec<Loss> {
    let by_name: BTreeMap<&str, &Summary> = new.images.iter().map(|image| (image.name.as_str(), image)).collect();
    let is_unchanged = |image: &Summary| {
        let successor = by_name.get(image.name.as_str());
        successor.is_some_and(|successor| successor.digest == image.digest && successor.platforms == image.platforms)
    };
    let of_the_user = old.images.iter().filter(|image| !crate::self_repair::is_its_name(&image.name));
    let changed: Vec<&Summary> = of_the_user.filter(|image| !is_unchanged(image)).collect();
    if changed.is_empty() {
        return Vec::new();
    }

    let pullers = needs.pullers(old.port);
    let kept: BTreeSet<Spelling> = new.images.iter().flat_map(Spelling::all_of).collect();
    let mut losses = BTreeMap::<Lost, BTreeSet<String>>::new();
    for image in changed {
        let gone: Vec<Spelling> = Spelling::all_of(image).into_iter().filter(|way| !kept.contains(way)).collect();
        let by_digest = Reference::Digest(image.digest.clone());
        let loses_digest = gone.iter().any(|way| !way.is_at_the_seed && way.reference == by_digest);
        let (kind, name) = (image.kind.map_or("image", Kind::word), image.name.clone());
        match by_name.get(image.name.as_str()) {
            // It has a tag again.
            None if image.is_superseded() && !loses_digest => {}
            None => {
                let users = losses.entry(Lost::Name { kind, name }).or_default();
                users.extend(pullers.users_by(&gone));
                users.extend(needs.users_of_chart(image).cloned());
            }
            Some(_) if old.knowledge != Knowledge::Digests => {}
            Some(successor) if successor.digest == image.digest => {
                for platform in image.platforms.iter().filter(|platform| !successor.platforms.contains(platform)) {
                    let lost = Lost::Platform { platform: platform.clone(), name: name.clone() };
                    losses.insert(lost, pullers.users_of(image));
                }
            }
            Some(_) if loses_digest => {
                losses.insert(Lost::Replaced { kind, name, digest: image.digest.clone() }, pullers.users_by(&gone));
            }
            Some(_) => {}
        }
    }
    losses.into_iter().map(|(what, users)| Loss { what, users }).collect()
}

/// Whatever pulls from the seed needs it: by its address or, with a mirror, by an original name.
fn of_the_whole(old: &Holding, needs: &Needs) -> Vec<Loss> {
    let names = old.images.iter().filter_map(|image| ImageName::literal(&image.name).ok());
    // The digests below an index may not be known, so a repository stands for all of its own.
    let known: BTreeSet<String> = names.flat_map(|name| [name.to_string(), name.repository.to_string()]).collect();
    let is_mirrored = |name: ImageName| {
        let has_mirror =
            old.mirror.as_ref().zip(name.repository.host()).is_some_and(|(hosts, host)| hosts.contains(host));
        let key = match name.reference {
            Reference::Tag(_) => name.to_string(),
            Reference::Digest(_) => name.repository.to_string(),
        };
        has_mirror && (old.knowledge == Knowledge::Nothing || known.contains(&key))
    };

    let mut users = BTreeSet::new();
    for (image, users_of_image) in needs.images() {
        if below_the_seed(image, old.port).is_some() || ImageName::full(image).is_ok_and(is_mirrored) {
            users.extend(users_of_image.iter().cloned());
        }
    }
    for image in &old.images {
        users.extend(needs.users_of_chart(image).cloned());
    }
    if old.knowledge == Knowledge::Nothing {
        users.extend(needs.users_of_any_chart().cloned());
    }
    let mut losses = vec![Loss { what: Lost::Seed, users }];
    if old.is_unrecorded {
        losses.push(Lost::UnknownImages.into());
    }
    if old.has_site_values {
        losses.push(Lost::SiteValues(None).into());
    }
    losses
}

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name { kind, name } => write!(f, "the {kind} {name}"),
            Self::Replaced { kind, name, digest } => write!(f, "the {kind} that {name} names now, {digest}"),
            Self::Platform { platform, name } => write!(f, "the platform {platform} of {name}"),
            Self::Attachments(number) => write!(f, "{}, such as a signature", count(*number, "attachment")),
            Self::UnknownImages => f.write_str("perhaps some images, since the seed does not tell what it has"),
            Self::Copies { before, after } => write!(f, "{} of its {before} replicas", before - after),
            Self::Mirror(hosts) => write!(f, "the mirror of {}", hosts.iter().cloned().collect::<Vec<_>>().join(",")),
            Self::Key { key: TrustedKey { signs, fingerprint }, .. } => {
                write!(f, "the key {fingerprint}, by which new {signs} must be signed")
            }
            Self::UnknownKeys => f.write_str("perhaps some keys, by which its lost record had new images signed"),
            Self::LastingStorage => f.write_str("its lasting storage"),
            Self::SelfRepair => f.write_str("its self-repair"),
            Self::NewerImage(name) => write!(f, "the newer image of {name}"),
            Self::Release(name) => write!(f, "the Helm release {name}, with all its objects"),
            Self::Object(name) => write!(f, "{name}, with all that is in it"),
            Self::SiteValues(Some(entry)) => write!(f, "the site's values for {entry}"),
            Self::SiteValues(None) => f.write_str("the site's values for its applications, which no backup has"),
            Self::Seed => f.write_str("all its images"),
        }
    }
}
