//! `add`, `rm` and `prune`: each makes new images from those of the running seed, and then goes on as `up` does.

use crate::chunks::Payload;
use crate::gate::{Gate, Holding};
use crate::model::{Change, Command, Fault, Inputs, LastAdd, Options, Result, SeedSpec};
use crate::needs::removal;
use crate::placement::Tried;
use crate::run::Session;
use crate::seed::{self, health, inspect, open};
use crate::up::{self, Outcome};
use ociseed_base::{Problem, count};
use ociseed_images::{Images, edit};
use ociseed_node::Injectors;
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
    pub options: Options,
    /// What the seed is to have.
    pub images: Images,
    last_added: BTreeSet<String>,
    gate: Gate,
}

impl<'a> Edit<'a> {
    /// `given` are the options as the command line has them.
    fn new(session: &'a Session, given: &Options, base: &'a Base, change: Change) -> Self {
        Self {
            session,
            base,
            options: Options { command: Command::Change(change), ..given.continuing(&base.spec.settings) },
            images: base.images.clone(),
            last_added: base.last_added.clone(),
            gate: Gate::default(),
        }
    }

    /// With no `new` images, it changes only settings.
    pub async fn add(session: &'a Session, given: &Options, base: &'a Base, new: Images) -> Result<Self> {
        let mut edit = Self::new(session, given, base, Change::Add);
        if !new.named.is_empty() {
            if edit.options.settings.has_unknown_keys {
                return Err(health::unknown_keys(&base.spec.seed).into());
            }
            let current = new.named.iter().filter(|image| image.superseded_tag.is_none());
            edit.last_added = current.map(|image| image.name.to_string()).collect();
            edit.images = edit::merge(edit.images, new);
        }
        edit.checked().await
    }

    pub async fn remove(session: &'a Session, given: &Options, base: &'a Base, names: &[String]) -> Result<Self> {
        let mut edit = Self::new(session, given, base, Change::Remove);
        edit.images = removal::without(&base.images, names, base.spec.port)?;
        edit.checked().await
    }

    /// It also keeps the `keep` last added images of each repository.
    pub async fn prune(session: &'a Session, given: &Options, base: &'a Base, keep: usize) -> Result<Self> {
        let mut edit = Self::new(session, given, base, Change::Prune);
        let needs = session.guard(Box::pin(async { Ok(edit.gate.needs(session).await) })).await?;
        edit.images = removal::pruned(&base.images, needs, &base.spec, &base.last_added, keep);
        let without_sparing = removal::pruned(&base.images, needs, &base.spec, &BTreeSet::new(), keep);
        let spared = edit.images.named.len().saturating_sub(without_sparing.named.len());
        if spared > 0 {
            let rm = base.spec.seed.command("rm NAME…");
            let note =
                format!("Sparing {} that the last `add` brought; {rm} takes those", count(spared, "unused image"));
            session.events.note(note);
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
            return Err(health::damaged_images(seed, damaged).into());
        }
        let before = Holding::of_images(self.base.images.summaries(), self.base.spec.port);
        let after = Holding::of_images(self.images.summaries(), self.base.spec.port);
        self.session.guard(Box::pin(self.gate.confirm(self.session, &self.options, &before, Some(&after)))).await?;
        Ok(self)
    }

    /// Such a run changes nothing, not even the release of the seed's pods.
    pub fn is_idle_prune(&self) -> bool {
        matches!(self.options.command, Command::Change(Change::Prune))
            && self.images.named.len() == self.base.images.named.len()
    }

    /// `unheld` is the size of the blobs that the running seed lacks.
    pub async fn commit(self, injectors: Injectors, unheld: u64) -> Result<Outcome> {
        let session = self.session;
        if self.is_idle_prune() {
            session.events.note("There is nothing to prune");
            return Ok(Outcome::unchanged(
                session.guard(Box::pin(inspect::status(&session.api, &session.seed))).await?,
            ));
        }
        let (mut inputs, payload) = session.guard(Box::pin(self.survey(injectors))).await?;
        inputs.content.unheld = unheld;
        let is_brought = |name: &String| self.last_added.contains(name);
        inputs.content.last_add = LastAdd::new(inputs.content.images.iter().map(|image| is_brought(&image.name)));
        Box::pin(up::run(session, &self.gate, inputs, payload)).await
    }

    async fn survey(&self, injectors: Injectors) -> Result<(Inputs, Payload)> {
        let Self { session, base, options, .. } = self;
        let (mut inputs, mut payload) = open::survey(session, options, self.images.clone(), injectors).await?;
        if inputs.running.spec() != Some(&base.spec) {
            return Err(open::changed_meanwhile().into());
        }
        inputs.running.images = Some(base.images.summaries());
        inputs.running.attachments = base.attachments.clone();

        // Superseded images must not keep new ones out. The gate offers to drop those that nothing needs.
        let has_superseded = self.images.named.iter().any(|image| image.superseded_tag.is_some());
        if has_superseded && is_too_large_for_etcd(session, &inputs, &mut payload).await {
            let needs = self.gate.needs(session).await;
            if needs.unknown.is_empty() {
                session.events.note("The superseded images take the seed past what it may put into etcd");
                let port = base.spec.port;
                let fewer =
                    removal::without_the_unneeded(&self.images, needs, port, |image| image.superseded_tag.is_none());
                payload =
                    Payload::new(fewer, payload.injectors, options.settings.chosen_via(), &session.events).await?;
                inputs.content = payload.content();
            }
        }
        Ok((inputs, payload))
    }
}

/// Only packing tells. The payload keeps its chunks, so that costs nothing where they fit.
async fn is_too_large_for_etcd(session: &Session, inputs: &Inputs, payload: &mut Payload) -> bool {
    let tried = Tried::default();
    let Ok(spec) = seed::resolve(inputs, &tried) else { return false };
    let attached = payload.attach(spec, inputs, &tried, &session.events).await;
    attached.is_err_and(|failure| failure.fault == Fault::TooLargeForEtcd)
}
