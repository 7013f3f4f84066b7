//! `add`, `rm` and `prune`: each makes new images from those of the running seed, and then goes on as `up` does.

use crate::chunks::Payload;
use crate::deploy::{self, Outcome, Rollout};
use crate::gate::{Gate, Holding};
use crate::health::{self, advice};
use crate::model::{Command, Failure, Fault, LastAdd, Result, SeedSpec};
use crate::needs::removal;
use crate::run::Session;
use crate::survey;
use ociseed_base::{Problem, count};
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

/// Call it before the [`Base`] is read, so that each of several runs goes on from the one before.
pub async fn lock_for_an_edit(session: &Session) -> Result<()> {
    let lock = async {
        let running = survey::running(&session.api, &session.seed).await?;
        if running.record.is_none() || session.request.dry_run {
            return Ok(());
        }
        // A site's policy may demand the seed's own labels of the Lease.
        match session.lock(&session.request.settings(running.spec()).policy).await {
            // Preflight tells of a refusal, together with all else that is in the way.
            Err(Failure { fault: Fault::Refused(_), .. }) => Ok(()),
            outcome => outcome,
        }
    };
    session.guard(Box::pin(lock)).await
}

impl<'a> Edit<'a> {
    fn new(session: &'a Session, base: &'a Base) -> Self {
        Self { session, base, images: base.images.clone(), last_added: base.last_added.clone(), gate: Gate::default() }
    }

    /// With no `new` images, it changes only settings.
    pub async fn add(session: &'a Session, base: &'a Base, new: Images) -> Result<Self> {
        let mut edit = Self::new(session, base);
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

    pub async fn remove(session: &'a Session, base: &'a Base, names: &[String]) -> Result<Self> {
        let mut edit = Self::new(session, base);
        edit.images = removal::without(&base.images, names, base.spec.port)?;
        edit.checked().await
    }

    /// It also keeps the `keep` last added images of each repository.
    pub async fn prune(session: &'a Session, base: &'a Base, keep: usize) -> Result<Self> {
        let mut edit = Self::new(session, base);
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
    async fn checked(self) -> Result<Self> {
        let seed = &self.base.spec.seed;
        if self.images.named.is_empty() {
            let problem = Problem::new("that would leave the seed with no image");
            return Err(problem.hint(format!("if that is what you want, {} removes it", seed.command("down"))).into());
        }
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
            && self.images.named.len() == self.base.images.named.len()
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
