//! A seed's backup: what it has beside the images, how `up` takes that back, and its guard against `pack`.

use super::cluster::explain_failure;
use super::trust::{Origins, Trust};
use super::{Context, open};
use crate::cli;
use anyhow::Result;
use ociseed_base::Problem;
use ociseed_cluster::history::{Backup, History};
use ociseed_cluster::{Request, key_fingerprint};
use ociseed_images::pack::beside;
use ociseed_images::pack::{SEED_ID, settings_in};
use ociseed_images::{Image, Images};
use ociseed_kube::Api;
use ociseed_registry::digest::Digest;
use std::collections::BTreeSet;

/// The history and the keys of the seed that is this run's source, if one is.
pub async fn of_the_source(context: &Context<'_>) -> Result<Option<Backup>> {
    let Some((api, spec)) = context.source_seed.get() else { return Ok(None) };
    let history = context.history(api, &spec.seed).await;
    context.interrupt.check()?;
    // The images matter more.
    let history = history.unwrap_or_else(|cause| {
        context.events.warning(format!("the backup has no history and no applications: {cause:#}"));
        History::default()
    });
    Ok(Some(Backup::new(history, &spec.settings)))
}

/// `None` unless the only source is a backup that has a history.
pub fn among(origins: &Origins) -> Result<Option<Backup>> {
    let [carrier] = &origins.carriers[..] else { return Ok(None) };
    let Some(payload) = &carrier.payload else { return Ok(None) };
    let Some(bytes) = payload.beside.read(beside::HISTORY)? else { return Ok(None) };
    Ok(Some(Backup::parse(&bytes).map_err(|cause| cause.context(carrier.path.display().to_string()))?))
}

/// What `up` has at hand when its source is a backup.
pub struct Restore<'a> {
    pub api: &'a Api,
    pub backup: &'a Backup,
    /// That of the running seed.
    pub history: &'a History,
    pub origins: &'a Origins,
    /// The keys of the flags.
    pub trust: &'a Trust,
}

impl Restore<'_> {
    /// Gives the `request` the running seed's keys and the backup's. The `images` must pass the running seed's.
    pub async fn keys(&self, request: &mut Request, mut images: Images, context: &Context<'_>) -> Result<Images> {
        let running =
            ociseed_cluster::running_spec(self.api, &request.seed).await.map_err(explain_failure(&request.seed))?;
        let flags = &mut request.flags;
        if let Some(running) = running {
            if !self.origins.is_a_backup_with_its_checksum() {
                let trust = self.trust.clone().with_those_of_the_seed(&running.settings, context);
                images = trust.check(images, self.origins, false, context).await?;
            }
            flags.signed_by.extend(running.settings.signed_by);
            flags.verify_keys.extend(running.settings.verify_keys);
        }

        let Backup { history: its_history, signed_by, verify_keys, .. } = self.backup;
        let mut question = Problem::new("the backup has these keys, and the seed would trust them from now on:")
            .hint("compare them with what `ociseed status` showed, or shows at another site");
        for (signs, keys, trusted) in
            [("payloads", signed_by, &mut flags.signed_by), ("images", verify_keys, &mut flags.verify_keys)]
        {
            let unrevoked = self.history.unrevoked(keys, its_history);
            for key in keys.difference(&unrevoked) {
                context
                    .events
                    .note(format!("Leaving out the backup's key {}, which was revoked", key_fingerprint(key)));
            }
            for key in unrevoked {
                let line = format!("{}, for {signs}", key_fingerprint(&key));
                if trusted.insert(key) {
                    question.details.push(line);
                }
            }
        }
        context.confirm(question, request.is_confirmed || request.dry_run).await?;
        Ok(images)
    }
}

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
