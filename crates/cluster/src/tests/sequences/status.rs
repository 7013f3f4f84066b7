//! Whatever has happened, `status` calls a seed healthy just when `repair` has nothing to do, and its advice works.

use super::accidents::{Accident, accident};
use super::{State, after, for_random_sequences, killed_at, three_empty_nodes};
use crate::survey;
use crate::tests::case::{images, seed};
use crate::tests::run::{Flags, LABELLED, MIRRORED, NODE_PORT, PLAIN, Run, STREAM, contents};
use crate::tests::scripted::Cluster;
use ociseed_images::{Images, edit};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::ImageName;
use proptest::prelude::*;
use std::collections::BTreeSet;

/// A seed has some of this many images, each for one bit of a number.
const IMAGES: u8 = 3;

#[derive(Clone, Copy, Debug)]
enum Job {
    /// `add` or `rm`, which end with these images.
    Change(u8),
    Label,
    Mirror,
    Repair,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Run(Job),
    /// It is killed at this one of its changes.
    Kill(Job, usize),
    /// An image's blob, on one replica or on all.
    Damage(u8, Option<usize>),
    Accident(Accident),
}

fn step() -> impl Strategy<Value = Step> {
    let job = || prop_oneof![3 => (1..1u8 << IMAGES).prop_map(Job::Change), 1 => Just(Job::Label), 1 => Just(Job::Mirror), 1 => Just(Job::Repair)];
    prop_oneof![
        2 => job().prop_map(Step::Run),
        4 => (job(), 0..40usize).prop_map(|(job, at)| Step::Kill(job, at)),
        3 => (0..IMAGES, prop::option::of(0..2usize)).prop_map(|(image, replica)| Step::Damage(image, replica)),
        7 => accident().prop_map(Step::Accident),
    ]
}

fn blob_of(image: u8) -> Digest {
    Digest::of(&[b'a' + image])
}

fn chosen(bits: u8) -> Images {
    let one = |image: u8| {
        let mut one = images([b'a' + image]);
        one.named[0].name = ImageName::full(&format!("a.io/app:{image}")).unwrap();
        one
    };
    (0..IMAGES).filter(|image| bits >> image & 1 == 1).map(one).fold(Images::default(), edit::merge)
}

/// Gives what it said, if it has failed.
async fn perform(cluster: &Cluster, job: Job, bits: u8) -> Result<(), String> {
    let flags: Flags = match job {
        Job::Label => LABELLED,
        Job::Mirror => MIRRORED,
        _ => PLAIN,
    };
    let run = Run::new(cluster, flags);
    let outcome = match job {
        Job::Change(bits) => run.change(chosen(bits)).await,
        Job::Repair => run.repair().await,
        _ => run.change(chosen(bits)).await,
    };
    outcome.map(drop).map_err(|_| run.said())
}

async fn take(cluster: &Cluster, step: Step, bits: u8) {
    match step {
        Step::Run(job) => {
            let _ = perform(cluster, job, bits).await;
        }
        Step::Kill(job, at) => {
            killed_at(cluster, at, perform(cluster, job, bits)).await;
        }
        Step::Damage(image, replica) => {
            let state = &mut *cluster.state();
            let folders = state.nodes.volumes.iter_mut().filter(|(key, _)| key.starts_with("node"));
            for (_, (_, volume)) in
                folders.enumerate().filter(|(number, _)| replica.is_none_or(|chosen| chosen == *number))
            {
                volume.blobs.remove(&blob_of(image));
            }
        }
        Step::Accident(accident) => accident.happen(cluster),
    }
}

/// The images that some node's folder has.
fn held((_, nodes): &State) -> u8 {
    let has = |image: &u8| {
        nodes.volumes.iter().any(|(key, volume)| key.starts_with("node") && volume.blobs.contains_key(&blob_of(*image)))
    };
    (0..IMAGES).filter(has).map(|image| 1 << image).sum()
}

/// The command that `status` gives first, with what it says. `None` if the seed is healthy.
fn advice(state: &State) -> Option<(String, String)> {
    after(state, async |cluster| match crate::inspect(&cluster.api("site"), &seed()).await {
        Ok(status) => {
            status.troubles().first().map(|trouble| (trouble.command.clone(), status.trouble().unwrap().to_string()))
        }
        Err(failure) => Some((seed().command_line("up SOURCE…"), failure.problem.to_string())),
    })
    .1
}

/// Leases and short-lived pods are left out, since they may be those of a `status` that is running.
fn lasting(state: &State) -> BTreeSet<String> {
    let mut all = after(state, async |cluster| contents(cluster)).1;
    all.retain(|line| {
        !["leases/", "pods/pull", "pods/helper", "pods/writer"].iter().any(|kind| line.starts_with(kind))
    });
    let folders = state.1.volumes.iter().filter(|(key, _)| key.starts_with("node"));
    all.extend(
        folders.flat_map(|(node, volume)| volume.blobs.keys().map(move |digest| format!("{node} has {digest}"))),
    );
    all
}

fn holds_after_each(flags: Flags, steps: &[Step]) {
    let (blank, mut bits) = (three_empty_nodes(), 0b011);
    let (mut state, ()) = after(&blank, async |cluster| drop(Run::new(cluster, flags).up(chosen(bits)).await.unwrap()));
    for (number, step) in steps.iter().enumerate() {
        let (before, old_bits) = (held(&state), bits);
        let harm;
        (state, harm) = after(&state, async |cluster| {
            take(cluster, *step, bits).await;
            matches!(step, Step::Damage(..) | Step::Accident(Accident::ReplaceNode(_)))
                .then(|| held(&cluster.snapshot()))
        });
        let running = after(&state, async |cluster| survey::running(&cluster.api("site"), &seed()).await.unwrap()).1;
        let is_recorded = |bits: &u8| {
            running
                .finished()
                .is_some_and(|record| record.spec.catalog.index == Some(Digest::of(&chosen(*bits).index())))
        };
        bits = (1..1 << IMAGES).find(is_recorded).unwrap_or(bits);
        let kept = harm.unwrap_or(before) & old_bits & bits;
        assert_eq!(held(&state) & kept, kept, "step {number} has lost an image");

        let (repaired, outcome) = after(&state, async |cluster| perform(cluster, Job::Repair, bits).await);
        let changes = &lasting(&repaired) ^ &lasting(&state);
        let is_idle = outcome.is_ok() && changes.is_empty() && advice(&repaired).is_none();
        assert_eq!(advice(&state).is_none(), is_idle, "step {number}: {:?}, {outcome:?}, {changes:#?}", advice(&state));
        assert_eq!(held(&repaired) & kept, kept, "a repair after step {number} has lost an image");

        let mut mended = state.clone();
        for _ in 0..2 {
            let Some((command, said)) = advice(&mended) else { break };
            let outcome;
            (mended, outcome) = after(&mended, async |cluster| match command.split(' ').nth(1).unwrap() {
                "repair" => perform(cluster, Job::Repair, bits).await,
                "add" => perform(cluster, Job::Change(bits), bits).await,
                _ => Run::new(cluster, flags)
                    .up(chosen(bits))
                    .await
                    .map(drop)
                    .map_err(|failure| failure.problem.to_string()),
            });
            assert_eq!(outcome, Ok(()), "step {number}: {said}");
        }
        assert_eq!(advice(&mended), None, "step {number}");
    }
}

#[test]
fn a_stream_loses_nothing_and_its_status_is_true() {
    for_random_sequences(step(), 30, |steps| holds_after_each(STREAM, steps));
}

#[test]
fn the_status_of_a_seed_in_configmaps_is_true() {
    for_random_sequences(step(), 15, |steps| holds_after_each(NODE_PORT, steps));
}
