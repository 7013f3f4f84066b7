//! What a seed's applications need of it, and what their older versions leave behind. No I/O.

use super::users::User;
use super::{Needs, Spelling};
use crate::history::History;
use anyhow::Result;
use ociseed_images::artifacts::application::{self, Application, by_digest};
use ociseed_images::{Image, Images, Summary, edit};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::ImageName;
use std::collections::{BTreeMap, BTreeSet};

fn is_kept(version: &Application, history: &History) -> bool {
    let known = history.applications.get(&version.listing.name);
    known.is_some_and(|known| known.kept_versions().any(|kept| kept.artifact == version.digest))
}

/// One for each version that the seed keeps whole.
pub fn users(images: &Images, history: &History) -> Result<Vec<User>> {
    let mut users = Vec::new();
    for version in application::all_in(images)? {
        if is_kept(&version, history) {
            users.push(User {
                name: format!("the application {} {}", version.listing.name, version.listing.version),
                owner: None,
                images: version.references().into_iter().collect(),
                charts: Vec::new(),
            });
        }
    }
    Ok(users)
}

/// Whether the seed has a version of the application `name` that it need not keep.
pub fn has_older_versions(images: &Images, history: &History, name: &str) -> Result<bool> {
    Ok(application::all_in(images)?.iter().any(|version| version.listing.name == name && !is_kept(version, history)))
}

/// Tells which images of a seed some versions list.
#[derive(Default)]
struct Listed {
    names: BTreeSet<(String, Digest)>,
    references: BTreeSet<String>,
}

impl Listed {
    fn by<'a>(versions: impl IntoIterator<Item = &'a Application>) -> Self {
        let mut listed = Self::default();
        for version in versions {
            listed.names.extend(version.listing.contents.clone());
            listed.references.extend(version.references());
        }
        listed
    }

    fn has(&self, image: &Image) -> bool {
        let digest = &image.descriptor.digest;
        if image.superseded_tag.is_some() {
            return self.references.contains(&by_digest(&image.name, digest));
        }
        self.names.contains(&(image.name.to_string(), digest.clone()))
    }
}

/// Without what belonged only to the older versions of the application `name`, and that nothing else needs.
pub fn without_older_versions(
    images: &Images,
    history: &History,
    name: &str,
    needs: &Needs,
    port: u16,
) -> Result<Images> {
    let (older, others): (Vec<Application>, Vec<Application>) = application::all_in(images)?
        .into_iter()
        .partition(|version| version.listing.name == name && !is_kept(version, history));
    let of_the_older = Listed::by(&older);
    let of_the_others = Listed::by(&others);
    let is_candidate = |image: &Image| {
        let is_added_alone = history.added_alone.contains(&by_digest(&image.name, &image.descriptor.digest));
        let is_an_older_artifact = older.iter().any(|version| version.artifact == image.name);
        of_the_older.has(image) && !of_the_others.has(image) && !is_added_alone && !is_an_older_artifact
    };
    let (candidates, staying): (Vec<_>, Vec<_>) =
        images.named.iter().zip(images.summaries()).partition(|(image, _)| is_candidate(image));

    // An image may have several names, and only those that go with this one count.
    let still_pulled_by: BTreeSet<Spelling> =
        staying.iter().flat_map(|(_, summary)| Spelling::all_of(summary)).collect();
    let pullers = needs.pullers(port);
    let is_needed = |summary: &Summary| {
        let mut lost = Spelling::all_of(summary);
        lost.retain(|spelling| !still_pulled_by.contains(spelling));
        !pullers.users_by(&lost).is_empty() || needs.users_of_chart(summary).next().is_some()
    };
    let mut needed = Vec::new();
    let mut to_remove = BTreeSet::new();
    for (image, summary) in candidates {
        let has_a_needed_alias = staying.iter().any(|(alias, summary)| {
            alias.alias_of.as_ref() == Some(&image.name) && !pullers.users_of(summary).is_empty()
        });
        if is_needed(&summary) || has_a_needed_alias {
            needed.push(image);
        } else if edit::signed_digest(image).is_none() {
            // A signature goes with its image, and stays with it too.
            to_remove.insert(&image.name);
        }
    }
    // While something of a version is needed, its list stays, so that a later run can take the rest.
    for version in &older {
        let listed = Listed::by([version]);
        if !needed.iter().any(|image| listed.has(image)) {
            to_remove.insert(&version.artifact);
        }
    }
    Ok(edit::keep(images.clone(), |_| true, |image| to_remove.contains(&image.name)))
}

/// The images of a `version` of an application under the names that it gave them, as far as those have moved since.
///
/// A name stays where another application's current version has put it.
pub fn with_their_old_names(images: &Images, history: &History, version: &Application) -> Result<Images> {
    let mut current_ones = application::all_in(images)?;
    current_ones.retain(|other| {
        let known = history.applications.get(&other.listing.name);
        other.listing.name != version.listing.name && known.is_some_and(|known| known.current.artifact == other.digest)
    });
    let of_other_applications = Listed::by(&current_ones);
    let originals = || images.named.iter().filter(|image| image.alias_of.is_none());
    let by_name: BTreeMap<&ImageName, &Image> = originals().map(|image| (&image.name, image)).collect();
    let by_reference: BTreeMap<String, &Image> =
        originals().map(|image| (by_digest(&image.name, &image.descriptor.digest), image)).collect();

    let mut renamed = Images { content: images.content.clone(), ..Images::default() };
    let mut gone = ociseed_base::Problem::new(format!(
        "the seed no longer has all of {} {}:",
        version.listing.name, version.listing.version
    ));
    for (name, digest) in &version.listing.contents {
        let name = ImageName::literal(name)?;
        let Some(&image) = by_reference.get(&by_digest(&name, digest)) else {
            gone.details.push(name.to_string());
            continue;
        };
        let stays =
            by_name.get(&name).is_some_and(|now| now.descriptor.digest == *digest || of_other_applications.has(now));
        if !stays {
            renamed.named.push(Image { name, superseded_tag: None, ..image.clone() });
        }
    }
    gone.hint("apply that version's stick with --force").fail_if_it_has_details()?;
    Ok(renamed)
}
