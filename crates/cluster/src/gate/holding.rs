//! All that a seed has, or is about to have, and that a run could take from it.

use crate::history::SiteValues;
use crate::model::{
    Component, Content, DEFAULT_PORT, Medium, Observed, Request, Running, SeedSpec, Settings, key_fingerprint,
};
use ociseed_images::{Summary, attachments_in};
use ociseed_kube::Kind;
use ociseed_registry::digest::Digest;
use std::collections::BTreeSet;

/// How much is known of a seed's images.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Knowledge {
    #[default]
    Digests,
    /// Only the record tells of them, so their digests are placeholders.
    Names,
    Nothing,
}

/// A key by which all that is added must be signed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TrustedKey {
    /// `images` or `payloads`.
    pub signs: &'static str,
    pub fingerprint: String,
}

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Holding {
    pub port: u16,
    pub images: Vec<Summary>,
    pub knowledge: Knowledge,
    pub attachments: BTreeSet<Digest>,
    /// `None` for a seed in etcd, which needs no second copy unless it was given more replicas.
    pub copies: Option<u32>,
    /// The registries that its mirror stands for. `None` without a mirror.
    pub mirror: Option<BTreeSet<String>>,
    pub keys: BTreeSet<TrustedKey>,
    pub has_unknown_keys: bool,
    pub has_lasting_storage: bool,
    pub has_site_values: bool,
    pub has_self_repair: bool,
    /// Its objects are there, and no record that can be read says what they are.
    pub is_unrecorded: bool,
}

impl Holding {
    /// Nothing but these images.
    pub fn of_images(images: Vec<Summary>, port: u16) -> Self {
        Self { images, port, ..Self::default() }
    }

    /// `None` if there is no seed, or none that a run has finished. It does not count the copies.
    pub fn of_running(running: &Running) -> Option<Self> {
        let Some(spec) = running.finished().map(|record| &record.spec) else {
            return Self::without_a_record(running);
        };
        let (images, knowledge) = match (&running.images, &spec.catalog.names) {
            (Some(images), _) => (images.clone(), Knowledge::Digests),
            (None, Some(names)) => (names.iter().map(|name| Summary::of_name(name)).collect(), Knowledge::Names),
            (None, None) => (Vec::new(), Knowledge::Nothing),
        };
        let mirrored_hosts = running.ledger.as_ref().map(|ledger| &ledger.hosts);
        Some(Self {
            port: spec.port,
            images,
            knowledge,
            attachments: running.attachments.clone(),
            copies: None,
            mirror: mirrored_hosts.or(spec.mirror.as_ref().map(|mirror| &mirror.hosts)).cloned(),
            keys: keys_of(&spec.settings),
            has_lasting_storage: spec.storage.medium() != Medium::Temporary,
            has_unknown_keys: spec.settings.has_unknown_keys,
            has_site_values: running.inventory.objects.contains_key(&SiteValues::key(&spec.seed)),
            has_self_repair: spec.self_repair.is_some(),
            is_unrecorded: running.is_unrecorded(),
        })
    }

    fn without_a_record(running: &Running) -> Option<Self> {
        let holds_images = running.inventory.objects.values().any(|object| {
            let is_claim = object.kind == Kind::PersistentVolumeClaim && Component::Registry.includes(&object.metadata);
            !object.is_terminating() && (is_claim || Component::Payload.includes(&object.metadata))
        });
        let is_unrecorded = running.unreadable.is_some() || (running.record.is_none() && holds_images);
        is_unrecorded.then(|| Self {
            port: DEFAULT_PORT,
            knowledge: Knowledge::Nothing,
            is_unrecorded,
            ..Self::default()
        })
    }

    /// The running seed, and what `spec` would make of it.
    pub fn before_and_after(
        spec: &SeedSpec,
        content: &Content,
        request: &Request,
        observed: &Observed,
    ) -> (Self, Self) {
        let running = &observed.running;
        let old_spec = running.finished_spec();
        let mut before = Self::of_running(running).unwrap_or_default();
        // A ledger that a killed run has left is no mirror that the seed has.
        if old_spec.is_none_or(|old| old.settings.mirror.is_none()) {
            before.mirror = None;
        }
        before.copies = Some(observed.running_copies());

        let counts_copies = spec.is_stream() || old_spec.is_some_and(|old| old.settings.replicas.is_some());
        let mut after = Self {
            port: spec.port,
            copies: counts_copies.then_some(spec.replicas),
            mirror: spec.mirror.as_ref().map(|mirror| mirror.hosts.clone()),
            keys: keys_of(&spec.settings),
            has_unknown_keys: spec.settings.has_unknown_keys,
            has_lasting_storage: spec.storage.medium() != Medium::Temporary,
            has_self_repair: spec.self_repair.is_some(),
            ..Self::default()
        };
        // With no sources, or with the same index, the images stay. Only replicas that are ahead of the record say otherwise.
        let is_same_index =
            old_spec.is_some_and(|old| old.catalog.index == spec.catalog.index) && running.images.is_none();
        let will_be_told = !request.dry_run && will_be_told_by_the_replicas(running, spec);
        if will_be_told {
            before.has_unknown_keys = false;
        }
        if is_same_index || will_be_told || !request.command.has_sources() {
            before = Self { images: Vec::new(), knowledge: Knowledge::Digests, attachments: BTreeSet::new(), ..before };
        } else {
            after.images = content.images.clone();
            after.attachments = attachments_in(&content.index_bytes);
        }
        (before, after)
    }
}

/// Whether the seed has lost its record, and the run starts replicas on its very volumes. Those say what they have before
/// anything there is changed, and the gate then sees that.
fn will_be_told_by_the_replicas(running: &Running, spec: &SeedSpec) -> bool {
    let is_on_the_same_volumes =
        running.spec().is_some_and(|old| old.id == spec.id && old.storage.has_the_volumes_of(&spec.storage));
    running.is_unrecorded() && !running.has_asked_replicas && is_on_the_same_volumes
}

fn keys_of(settings: &Settings) -> BTreeSet<TrustedKey> {
    let mut keys = BTreeSet::new();
    for (signs, texts) in [("images", &settings.verify_keys), ("payloads", &settings.signed_by)] {
        keys.extend(texts.iter().map(|text| TrustedKey { signs, fingerprint: key_fingerprint(text) }));
    }
    keys
}
