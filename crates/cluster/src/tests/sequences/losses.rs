//! Whatever has happened, each image that nobody gave up is still served, and its copies are no fewer.
//!
//! No run here has `--yes`, but for `prune`, which with it may take only what no pod needs.

use super::accidents::{Accident, accident};
use super::{State, after, for_random_sequences, killed_at, three_empty_nodes};
use crate::model::{Request, Via};
use crate::tests::case::named;
use crate::tests::run::Run;
use crate::tests::scripted::Cluster;
use ociseed_images::{Images, edit};
use ociseed_registry::digest::Digest;
use ociseed_registry::index;
use proptest::prelude::*;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

const TAGS: u8 = 3;

/// One build of one tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Image {
    tag: u8,
    build: u8,
}

const FIRST: Image = Image { tag: 0, build: 0 };
const SECOND: Image = Image { tag: 1, build: 0 };
const THIRD: Image = Image { tag: 2, build: 0 };

#[derive(Clone, Copy, Debug)]
enum Job {
    Add(Image),
    AddWithReplicas(u32),
    Rm(u8),
    Prune,
    /// Of the images that the seed began with.
    Up,
    Down,
    Repair,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Run(Job),
    /// It is killed at this one of its changes.
    Kill(Job, usize),
    Accident(Accident),
    /// An `add`, and then a restore of etcd from before it.
    AddAndRestoreEtcd(Image),
    PodQuota(usize),
    /// The image's blob in this one of the folders changes, and nothing shows it.
    Rot(Image, usize),
    /// No replica can open the image's blob, until the step after the next.
    Unreadable(Image),
    /// A webhook puts the image into a pod whose Deployment does not name it.
    Inject(u8),
}

impl Image {
    fn name(self) -> String {
        format!("a.io/app:{}", self.tag)
    }

    fn content(self) -> String {
        format!("{} {}", self.tag, self.build)
    }

    fn digest(self) -> Digest {
        Digest::of(self.content().as_bytes())
    }

    fn source(self) -> Images {
        named(&self.name(), &self.content())
    }

    fn all() -> impl Iterator<Item = Self> {
        (0..TAGS).flat_map(|tag| [0, 1].map(|build| Self { tag, build }))
    }
}

fn first_images() -> Images {
    edit::merge(FIRST.source(), SECOND.source())
}

fn step() -> impl Strategy<Value = Step> {
    let image = || (0..TAGS, 0..2u8).prop_map(|(tag, build)| Image { tag, build });
    let job = || {
        prop_oneof![
            3 => image().prop_map(Job::Add),
            3 => (1..4u32).prop_map(Job::AddWithReplicas),
            1 => (0..TAGS).prop_map(Job::Rm),
            2 => Just(Job::Prune),
            1 => Just(Job::Up),
            1 => Just(Job::Down),
            1 => Just(Job::Repair),
        ]
    };
    prop_oneof![
        8 => job().prop_map(Step::Run),
        2 => (job(), 0..30usize).prop_map(|(job, at)| Step::Kill(job, at)),
        3 => accident().prop_map(Step::Accident),
        1 => image().prop_map(Step::AddAndRestoreEtcd),
        1 => (5..8usize).prop_map(Step::PodQuota),
        2 => (image(), 0..2usize).prop_map(|(image, folder)| Step::Rot(image, folder)),
        1 => image().prop_map(Step::Unreadable),
        1 => (0..TAGS).prop_map(Step::Inject),
    ]
}

/// Gives whether it has succeeded.
async fn perform(cluster: &Cluster, job: Job) -> bool {
    let run = Run::new(cluster, |request: &mut Request| {
        request.is_confirmed = matches!(job, Job::Prune);
        match job {
            Job::AddWithReplicas(count) => request.flags.replicas = Some(count),
            Job::Up => request.flags.via = Some(Via::Stream),
            _ => {}
        }
    });
    match job {
        Job::Add(image) => run.add(image.source()).await.is_ok(),
        Job::AddWithReplicas(_) => run.add(Images::default()).await.is_ok(),
        Job::Rm(tag) => run.rm(&Image { tag, build: 0 }.name()).await.is_ok(),
        Job::Prune => run.prune().await.is_ok(),
        Job::Up => run.up(first_images()).await.is_ok(),
        Job::Down => run.down(false).await.is_ok(),
        Job::Repair => run.repair().await.is_ok(),
    }
}

/// Gives whether a command has succeeded.
async fn take(cluster: &Cluster, step: Step) -> bool {
    match step {
        Step::Run(job) => return perform(cluster, job).await,
        Step::Kill(job, at) => return killed_at(cluster, at, perform(cluster, job)).await == Some(true),
        Step::AddAndRestoreEtcd(image) => {
            let backup = cluster.snapshot().0;
            let has_added = perform(cluster, Job::Add(image)).await;
            Accident::restore_records(cluster, &backup);
            return has_added;
        }
        Step::Accident(accident) => accident.happen(cluster),
        Step::PodQuota(pods) => cluster.state().store.set_pod_quota(Some(pods)),
        Step::Rot(image, number) => {
            let state = &mut *cluster.state();
            let folder = state.nodes.folders_mut().nth(number);
            if let Some(folder) = folder.filter(|folder| folder.blobs.contains_key(&image.digest())) {
                folder.rotten.insert(image.digest());
            }
        }
        Step::Unreadable(image) => {
            for folder in cluster.state().nodes.folders_mut() {
                if !folder.rotten.contains(&image.digest()) {
                    folder.unreadable.extend(folder.blobs.remove_entry(&image.digest()));
                }
            }
        }
        Step::Inject(tag) => {
            let image = format!("127.0.0.1:30050/{}", Image { tag, build: 0 }.name());
            cluster.inject_sidecar(&format!("web{tag}"), json!({"name": "sidecar", "image": image}));
        }
    }
    false
}

fn make_blobs_readable(state: &mut State) {
    for folder in state.1.folders_mut() {
        let blobs = std::mem::take(&mut folder.unreadable);
        folder.blobs.extend(blobs);
    }
}

fn copies(state: &State, image: Image) -> usize {
    let folders = state.1.volumes.iter().filter(|(key, _)| key.starts_with("node"));
    folders.filter(|(_, folder)| folder.has_intact(&image.digest())).count()
}

/// The images that a pull can get once all that is passing has passed, and the operator has run `repair`.
fn served_after_a_repair(state: &State) -> BTreeSet<Digest> {
    let mut state = state.clone();
    state.0.set_pod_quota(None);
    make_blobs_readable(&mut state);
    let (state, _) = after(&state, async |cluster| perform(cluster, Job::Repair).await);
    let index = after(&state, async |cluster| cluster.served()).1.unwrap_or_default();
    index::descriptors(&index).unwrap_or_default().into_iter().map(|entry| entry.digest).collect()
}

/// What the site may count on.
struct Owed {
    images: BTreeSet<Image>,
    /// The image that each tag names, as far as that is certain.
    tags: BTreeMap<u8, Image>,
    injected_tags: BTreeSet<u8>,
    last_added: Option<Image>,
}

impl Owed {
    /// Leaves out what the user has given up by asking for `job`, whether or not it has come to its end.
    fn give_up(&mut self, job: Job, state_before: &State) {
        let is_needed =
            |image: &Image| self.injected_tags.contains(&image.tag) && self.tags.get(&image.tag) == Some(image);
        let has_a_record = state_before.0.get("configmaps", "site", "seed-record").is_some()
            || state_before.0.get("serviceaccounts", "site", "seed").is_some();
        match job {
            Job::Rm(tag) => self.images.retain(|image| image.tag != tag || is_needed(image)),
            Job::Prune => self.images.retain(|image| is_needed(image) || self.last_added == Some(*image)),
            // `down` asks only if something needs the seed, or if it cannot know the seed.
            Job::Down if self.injected_tags.is_empty() && has_a_record => self.images.clear(),
            _ => {}
        }
    }

    fn follow(&mut self, step: Step, has_succeeded: bool, state_before: &State) {
        match step {
            Step::Run(Job::Add(image)) | Step::Kill(Job::Add(image), _) | Step::AddAndRestoreEtcd(image) => {
                if has_succeeded {
                    self.images.insert(image);
                    self.tags.insert(image.tag, image);
                    self.last_added = Some(image);
                } else if matches!(step, Step::Kill(..)) {
                    self.tags.remove(&image.tag);
                    self.last_added = None;
                }
            }
            Step::Run(Job::Up) | Step::Kill(Job::Up, _) => self.last_added = None,
            Step::Run(job) | Step::Kill(job, _) => self.give_up(job, state_before),
            Step::Inject(tag) => {
                self.injected_tags.insert(tag);
            }
            _ => {}
        }
    }
}

fn loses_nothing(steps: &[Step]) {
    let (mut state, ()) = after(&three_empty_nodes(), async |cluster| assert!(perform(cluster, Job::Up).await));
    let mut owed = Owed {
        images: [FIRST, SECOND].into(),
        tags: [FIRST, SECOND].map(|image| (image.tag, image)).into(),
        injected_tags: BTreeSet::new(),
        last_added: None,
    };
    for (number, &step) in steps.iter().enumerate() {
        let before = state.clone();
        let (has_succeeded, at_once);
        (state, (has_succeeded, at_once)) =
            after(&state, async |cluster| (take(cluster, step).await, cluster.snapshot()));
        owed.follow(step, has_succeeded, &before);

        let destroys_disks = matches!(step, Step::Rot(..) | Step::Accident(Accident::ReplaceNode(_)));
        let asked_for = match step {
            Step::Run(Job::AddWithReplicas(count)) | Step::Kill(Job::AddWithReplicas(count), _) => count as usize,
            _ => usize::MAX,
        };
        for image in Image::all() {
            let expected = copies(if destroys_disks { &at_once } else { &before }, image).min(asked_for);
            if owed.images.contains(&image) {
                assert!(copies(&state, image) >= expected, "step {number} has lost a copy of {image:?}");
            }
            if copies(&state, image) == 0 {
                owed.images.remove(&image);
            }
        }
        let served = served_after_a_repair(&state);
        for image in &owed.images {
            assert!(served.contains(&image.digest()), "after step {number}, {image:?} is not served");
        }
        if !matches!(step, Step::Unreadable(_)) {
            make_blobs_readable(&mut state);
        }
    }
}

#[test]
fn random_sequences_lose_nothing_unasked() {
    for_random_sequences(step(), 40, loses_nothing);
}

#[test]
fn prune_spares_an_injected_sidecar() {
    loses_nothing(&[Step::Inject(0), Step::Run(Job::Add(THIRD)), Step::Inject(2), Step::Run(Job::Prune)]);
}

#[test]
fn prune_spares_what_the_last_add_has_brought() {
    loses_nothing(&[Step::Inject(0), Step::Run(Job::Add(THIRD)), Step::Run(Job::Prune)]);
    // The stick may bring an image that the seed has already.
    loses_nothing(&[Step::Run(Job::Add(THIRD)), Step::Inject(2), Step::Run(Job::Add(FIRST)), Step::Run(Job::Prune)]);
}

#[test]
fn a_moved_tag_loses_no_image() {
    loses_nothing(&[Step::Run(Job::Add(Image { build: 1, ..FIRST })), Step::Run(Job::Up)]);
}

#[test]
fn a_tight_quota_costs_no_copy() {
    loses_nothing(&[Step::PodQuota(6), Step::Run(Job::AddWithReplicas(3))]);
}

#[test]
fn a_seed_outlives_both_its_records() {
    for job in [Job::Down, Job::Up, Job::Repair] {
        loses_nothing(&[Step::Run(Job::Add(THIRD)), Step::Accident(Accident::DeleteBothRecords), Step::Run(job)]);
    }
}

#[test]
fn a_restore_of_etcd_loses_no_newer_image() {
    for job in [Job::Up, Job::Add(SECOND), Job::Repair] {
        loses_nothing(&[Step::AddAndRestoreEtcd(THIRD), Step::Run(job)]);
    }
}

#[test]
fn a_copy_is_erased_only_once_the_other_is_verified() {
    for folder in [0, 1] {
        loses_nothing(&[Step::Rot(FIRST, folder), Step::Run(Job::AddWithReplicas(1))]);
    }
}

#[test]
fn an_unreadable_blob_is_not_given_up() {
    for job in [Job::Repair, Job::AddWithReplicas(1)] {
        loses_nothing(&[Step::Unreadable(FIRST), Step::Run(job)]);
    }
}
