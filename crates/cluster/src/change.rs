//! `add`, `rm` and `prune`: each makes new images from those of the running seed, and then goes on as `up` does.

use crate::chunks::Payload;
use crate::deploy::{self, Outcome, Rollout};
use crate::gate::{Gate, Holding};
use crate::health::{self, advice};
use crate::history::History;
use crate::model::{Command, Failure, Fault, LastAdd, Result, SeedSpec};
use crate::needs::{Scope, applications, removal};
use crate::run::Session;
use crate::{self_repair, survey};
use ociseed_base::{Problem, count};
use ociseed_images::artifacts::application::Application;
use ociseed_images::{Image, Images, edit};
use ociseed_registry::digest::Digest;
use std::collections::BTreeSet;

/// A running seed. Its layers are downloaded only if they are needed.
pub struct Base {
    pub spec: SeedSpec,
    /// A damaged image is among the names, and has no content.
    pub images: Images,
    /// The names that the last `add` has brought.
    pub last_added: BTreeSet<String>,
    /// Also the damaged ones, which `images` lacks.
    pub attachments: BTreeSet<Digest>,
    pub history: History,
}

impl Base {
    /// What to add so that the names of `version` stand for its images again. It fails if one of those has gone.
    pub fn old_names_of(&self, version: &Application) -> Result<Images> {
        Ok(applications::with_their_old_names(&self.images, &self.history, version)?)
    }
}

/// One run of one of those commands.
pub struct Edit<'a> {
    session: &'a Session,
    base: &'a Base,
    /// What the seed is to have.
    pub images: Images,
    last_added: BTreeSet<String>,
    gate: Gate,
}

/// Call it before the [`Base`] is read, so that each of several runs goes on from the one before. Gives whether there is a seed.
pub async fn lock_for_an_edit(session: &Session) -> Result<bool> {
    let lock = async {
        let running = survey::running(&session.api, &session.seed).await?;
        let has_a_seed = running.finished().is_some() || running.unreadable.is_some();
        if running.record.is_none() || session.request.dry_run {
            return Ok(has_a_seed);
        }
        // A site's policy may demand the seed's own labels of the Lease.
        match session.lock(&session.request.settings(running.spec()).policy).await {
            // Preflight tells of a refusal, together with all else that is in the way.
            Ok(()) | Err(Failure { fault: Fault::Refused(_), .. }) => {}
            Err(failure) => return Err(failure),
        }
        // The run that we waited for may have been the first.
        Ok(has_a_seed || survey::running(&session.api, &session.seed).await?.finished().is_some())
    };
    session.guard(Box::pin(lock)).await
}

impl<'a> Edit<'a> {
    /// `workloads` are those whose earlier revisions need no image.
    fn new(session: &'a Session, base: &'a Base, workloads: BTreeSet<String>) -> Result<Self> {
        let scope = Scope { more_users: applications::users(&base.images, &base.history)?, without_history: workloads };
        let gate = Gate::with_scope(scope);
        Ok(Self { session, base, images: base.images.clone(), last_added: base.last_added.clone(), gate })
    }

    /// Removes the older versions of an application, whose `workloads` are like `Deployment shop/web`. `None` if nothing can go.
    pub async fn retire(
        session: &'a Session,
        base: &'a Base,
        application: &str,
        workloads: BTreeSet<String>,
    ) -> Result<Option<Self>> {
        let mut edit = Self::new(session, base, workloads)?;
        let needs = session.guard(Box::pin(async { Ok(edit.gate.needs(session).await) })).await?;
        if !needs.unknown.is_empty() {
            let problem = Problem::new(format!(
                "it is not known what needs them, since you may not list {}",
                needs.unknown.join(", ")
            ));
            return Err(problem.hint("the role ociseed-workloads in docs/rbac/ allows that").into());
        }
        edit.images =
            applications::without_older_versions(&base.images, &base.history, application, needs, base.spec.port)?;
        if self_repair::others_in(&edit.images) == self_repair::others_in(&base.images) {
            return Ok(None);
        }
        Ok(Some(edit.checked().await?))
    }

    /// With no `new` images, it changes only settings.
    pub async fn add(session: &'a Session, base: &'a Base, new: Images) -> Result<Self> {
        let mut edit = Self::new(session, base, BTreeSet::new())?;
        if !new.named.is_empty() {
            if session.request.settings(Some(&base.spec)).has_unknown_keys {
                return Err(advice::unknown_keys(&base.spec.seed).into());
            }
            let current = new.named.iter().filter(|image| image.superseded_tag.is_none());
            edit.last_added = current.map(|image| image.name.to_string()).collect();
            edit.images = edit::merge(edit.images, new);
        }
        edit.checked().await
    }

    /// An application's images need no sparing by `prune`, so what the last `add` has brought stays as it is.
    pub async fn add_for_an_application(session: &'a Session, base: &'a Base, new: Images) -> Result<Self> {
        Ok(Self { last_added: base.last_added.clone(), ..Self::add(session, base, new).await? })
    }

    pub async fn remove(session: &'a Session, base: &'a Base, names: &[String]) -> Result<Self> {
        let mut edit = Self::new(session, base, BTreeSet::new())?;
        edit.images = removal::without(&base.images, names, base.spec.port)?;
        self_repair::refuse_to_remove_only_its_image(&base.spec, &base.images, &edit.images)?;
        edit.checked().await
    }

    /// It also keeps the `keep` last added images of each repository.
    pub async fn prune(session: &'a Session, base: &'a Base, keep: usize) -> Result<Self> {
        let mut edit = Self::new(session, base, BTreeSet::new())?;
        let needs = session.guard(Box::pin(async { Ok(edit.gate.needs(session).await) })).await?;
        edit.images = removal::pruned(&base.images, needs, &base.spec, &base.last_added, keep);
        let without_sparing = removal::pruned(&base.images, needs, &base.spec, &BTreeSet::new(), keep);
        let spared = edit.images.named.len().saturating_sub(without_sparing.named.len());
        if spared > 0 {
            let rm = base.spec.seed.command("rm NAME…");
            session.events.note(format!(
                "Sparing {} that the last `add` brought; {rm} takes those",
                count(spared, "unused image")
            ));
        }
        edit.checked().await
    }

    /// The gate sees the whole change later. This tells of the images at once, before any is downloaded.
    async fn checked(mut self) -> Result<Self> {
        let seed = &self.base.spec.seed;
        if self.images.named.iter().all(self_repair::is_its_image) {
            let problem = Problem::new("that would leave the seed with no image");
            return Err(problem.hint(format!("if that is what you want, {} removes it", seed.command("down"))).into());
        }
        self.images = self_repair::with_its_image(&self.session.request, self.images, Some(self.base))?;
        let content = &self.images.content;
        let damaged = self.images.named.iter().filter(|image| !content.blobs.contains_key(&image.descriptor.digest));
        let damaged: Vec<String> = damaged.map(|image| image.name.to_string()).collect();
        if !damaged.is_empty() && !self.is_idle_prune() {
            return Err(advice::damaged_images(seed, damaged).into());
        }
        let before = Holding::of_images(self.base.images.summaries(), self.base.spec.port);
        let after = Holding::of_images(self.images.summaries(), self.base.spec.port);
        self.session.guard(Box::pin(self.gate.confirm(self.session, &before, Some(&after)))).await?;
        Ok(self)
    }

    /// Such a run changes nothing, not even the release of the seed's pods.
    pub fn is_idle_prune(&self) -> bool {
        matches!(self.session.request.command, Command::Prune { .. })
            && self_repair::others_in(&self.images) == self_repair::others_in(&self.base.images)
    }

    /// `bytes_to_send` is the size of the blobs that the running seed does not have.
    pub async fn commit(self, bytes_to_send: u64) -> Result<Outcome> {
        let Self { session, base, .. } = self;
        if self.is_idle_prune() {
            session.events.note("There is nothing to prune");
            let status = session.guard(Box::pin(health::inspect(&session.api, &session.seed))).await?;
            return Ok(Outcome::unchanged(status));
        }
        let mut rollout = Rollout::survey(session, &self.gate, self.images.clone(), Some(&base.spec)).await?;
        let running = &mut rollout.observed.running;
        if running.spec() != Some(&base.spec) {
            return Err(deploy::changed_meanwhile().into());
        }
        running.images = Some(base.images.summaries());
        running.attachments = base.attachments.clone();
        session.guard(Box::pin(self.make_room_in_etcd(&mut rollout))).await?;

        let content = &mut rollout.content;
        content.bytes_to_send = bytes_to_send;
        content.last_add = LastAdd::new(content.images.iter().map(|image| self.last_added.contains(&image.name)));
        Box::pin(rollout.run()).await
    }

    /// Superseded images must not keep new ones out. This leaves out those that nothing needs, and the gate asks about them.
    async fn make_room_in_etcd(&self, rollout: &mut Rollout<'_>) -> Result<()> {
        let session = self.session;
        let is_current = |image: &Image| image.superseded_tag.is_none();
        if self.images.named.iter().all(is_current) {
            return Ok(());
        }
        // Only packing tells. The payload keeps its chunks, so that costs nothing where they fit.
        if !rollout.next_spec().await.is_err_and(|failure| failure.fault == Fault::TooLargeForEtcd) {
            return Ok(());
        }
        let needs = self.gate.needs(session).await;
        if !needs.unknown.is_empty() {
            return Ok(());
        }
        session.events.note("The superseded images take the seed past what it may put into etcd");
        let fewer = removal::without_the_unneeded(&self.images, needs, self.base.spec.port, is_current);
        let via = session.request.settings(Some(&self.base.spec)).chosen_via();
        rollout.payload = Payload::new(fewer, via, &session.events).await?;
        rollout.content = rollout.payload.content();
        Ok(())
    }
}
