//! Guards a backup of a seed against `pack`, since it may be the only copy of its images.

use super::{Context, open};
use crate::cli;
use anyhow::Result;
use ociseed_base::Problem;
use ociseed_images::pack::{SEED_ID, settings_in};
use ociseed_images::{Image, Images};
use ociseed_registry::digest::Digest;
use std::collections::BTreeSet;

/// Asks before a backup at `--to` is replaced, unless the new payload is a whole backup of the same seed or has all its images.
///
/// `whole` is the new payload's images, or `None` if it is a delta.
pub async fn confirm_replacing(arguments: &cli::Pack, whole: Option<&Images>, context: &Context<'_>) -> Result<()> {
    let old_settings = settings_in(&arguments.to);
    if old_settings.is_empty() {
        return Ok(());
    }
    let new_settings = context.seed_settings.get();
    let old_id = old_settings.get(SEED_ID);
    let new_id = new_settings.and_then(|settings| settings.get(SEED_ID));
    let is_of_the_same_seed = old_id.is_some() && old_id == new_id;
    // With --keep-going, the new backup lacks what is damaged in the seed, and the old one may have that.
    if whole.is_some() && is_of_the_same_seed && !arguments.sources.keep_going {
        return Ok(());
    }

    let to = [arguments.to.clone().into_os_string()];
    let old = open::unchanged(&to, &arguments.sources.access, &arguments.login, context).await;
    context.interrupt.check()?;
    let mut losses = match old {
        Ok(old) => names_only_in(&old, whole),
        Err(cause) => vec![format!("whatever can still be read of it: {cause:#}")],
    };
    if new_settings.is_none() {
        losses.push("the seed's settings".into());
    }
    let heading =
        format!("{} is a backup of a seed, and may be the only copy. Replacing it loses:", arguments.to.display());
    context.confirm(Problem::new(heading).details(losses).hint("name another folder with --to"), arguments.yes).await
}

fn names_only_in(old: &Images, new: Option<&Images>) -> Vec<String> {
    let kept: BTreeSet<_> = new.iter().flat_map(|new| &new.named).map(identity).collect();
    let lost = old.named.iter().filter(|image| !kept.contains(&identity(image)));
    lost.map(|image| image.name.to_string()).collect()
}

fn identity(image: &Image) -> (String, &Digest) {
    (image.name.to_string(), &image.descriptor.digest)
}
