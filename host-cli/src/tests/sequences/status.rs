//! Seeded random sequences of commands, kills, damage and kubectl's own verbs, in the scripted cluster.

use super::case::{images, seed};
use super::run::{Flags, LABELLED, MIRRORED, NODE_PORT, PLAIN, Run, STREAM, contents, is_change};
use super::scripted::{Cluster, Nodes, Store, Verdict};
use crate::cluster::seed::inspect;
use crate::cluster::survey;
use crate::images::{Images, edit};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::ImageName;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::json;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::sync::watch;

/// A seed has some of this many images, each for one bit of a number.
const IMAGES: u8 = 3;
const DELETABLE: [&str; 7] =
    ["statefulsets", "deployments", "daemonsets", "services", "secrets", "serviceaccounts", "poddisruptionbudgets"];

type State = (Store, Nodes);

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
    DeleteOne(&'static str),
    DeleteTheRecord,
    DeleteAllPods,
    Scale(u32),
    /// Its disk goes with it, and an empty node joins.
    ReplaceNode(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let job = || prop_oneof![3 => (1..1u8 << IMAGES).prop_map(Job::Change), 1 => Just(Job::Label), 1 => Just(Job::Mirror), 1 => Just(Job::Repair)];
    prop_oneof![
        2 => job().prop_map(Step::Run),
        4 => (job(), 0..40usize).prop_map(|(job, at)| Step::Kill(job, at)),
        3 => (0..IMAGES, prop::option::of(0..2usize)).prop_map(|(image, replica)| Step::Damage(image, replica)),
        2 => prop::sample::select(&DELETABLE[..]).prop_map(Step::DeleteOne),
        1 => Just(Step::DeleteTheRecord),
        1 => Just(Step::DeleteAllPods),
        1 => (0..2u32).prop_map(Step::Scale),
        1 => (0..3usize).prop_map(Step::ReplaceNode),
    ]
}

fn blob_of(image: u8) -> Digest {
    Digest::of(&[b'a' + image])
}

fn chosen(bits: u8) -> Images {
    let one = |image: u8| {
        let mut own = images([b'a' + image]);
        own.named[0].name = ImageName::full(&format!("a.io/app:{image}")).unwrap();
        own
    };
    (0..IMAGES).filter(|image| bits >> image & 1 == 1).map(one).fold(Images::default(), edit::merge)
}

/// Does `work` on a copy of `state`, and gives the copy once it has come to rest.
fn after<T>(state: &State, work: impl AsyncFnOnce(&Cluster) -> T) -> (State, T) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let cluster = Cluster::start_from(state.clone());
        let outcome = work(&cluster).await;
        cluster.set_rule(|_, _| Verdict::Pass);
        cluster.state().store.touch();
        tokio::time::sleep(Duration::from_secs(5)).await;
        (cluster.snapshot(), outcome)
    })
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
    let all = |resource| cluster.state().store.all(resource);
    let remove = |resource, object: &_| cluster.state().store.remove(resource, object);
    match step {
        Step::Run(job) => drop(perform(cluster, job, bits).await),
        Step::Kill(job, at) => {
            let ((kill, mut killed), mut changes) = (watch::channel(()), 0..);
            cluster.set_rule(move |call, _| {
                if (is_change(call) || call.resource == "exec") && changes.next() == Some(at) {
                    kill.send_replace(());
                }
                Verdict::Pass
            });
            tokio::select! {
                biased;
                _ = killed.changed() => {}
                _ = perform(cluster, job, bits) => {}
            }
        }
        Step::Damage(image, replica) => {
            let state = &mut *cluster.state();
            let folders = state.nodes.volumes.iter_mut().filter(|(key, _)| key.starts_with("node"));
            for (_, (_, volume)) in folders.enumerate().filter(|(number, _)| replica.is_none_or(|own| own == *number)) {
                volume.blobs.remove(&blob_of(image));
            }
        }
        Step::DeleteOne(resource) => all(resource).iter().take(1).for_each(|own| remove(resource, own)),
        Step::DeleteTheRecord => all("configmaps")
            .iter()
            .filter(|own| own["metadata"]["name"] == "seed-record")
            .for_each(|own| remove("configmaps", own)),
        Step::DeleteAllPods => all("pods").iter().for_each(|own| remove("pods", own)),
        Step::Scale(count) => {
            for (resource, own) in ["statefulsets", "deployments"]
                .into_iter()
                .flat_map(|kind| all(kind).into_iter().map(move |own| (kind, own)))
            {
                cluster.state().store.edit(resource, &own, |own| own["spec"]["replicas"] = count.into());
            }
        }
        Step::ReplaceNode(number) => {
            let mut node = (*all("nodes")[number]).clone();
            remove("nodes", &node);
            all("pods")
                .iter()
                .filter(|pod| pod["spec"]["nodeName"] == node["metadata"]["name"])
                .for_each(|pod| remove("pods", pod));
            let (old, state) = (node["metadata"]["name"].as_str().unwrap().to_owned(), &mut *cluster.state());
            state.nodes.volumes.remove(&old);
            state.nodes.mirrored.remove(&old);
            let name = format!("node{}", state.store.history.len());
            node["metadata"] = json!({"name": name, "labels": {"kubernetes.io/hostname": name}});
            state.store.put("nodes", node);
        }
    }
}

/// The images that some node's folder has.
fn held((_, nodes): &State) -> u8 {
    let has = |image: &u8| {
        nodes.volumes.iter().any(|(key, own)| key.starts_with("node") && own.blobs.contains_key(&blob_of(*image)))
    };
    (0..IMAGES).filter(has).map(|image| 1 << image).sum()
}

/// The command that `status` gives first, with what it says. `None` if the seed is healthy.
fn advice(state: &State) -> Option<(String, String)> {
    after(state, async |cluster| match inspect::status(&cluster.api("site"), &seed()).await {
        Ok(status) => status.troubles().first().map(|own| (own.command.clone(), status.trouble().unwrap().to_string())),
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
    all.extend(folders.flat_map(|(node, own)| own.blobs.keys().map(move |digest| format!("{node} has {digest}"))));
    all
}

fn holds_after_each(flags: Flags, steps: &[Step]) {
    let (blank, mut bits) = (after(&State::default(), async |_| Cluster::of(3).snapshot()).1, 0b011);
    let (mut state, ()) = after(&blank, async |cluster| drop(Run::new(cluster, flags).up(chosen(bits)).await.unwrap()));
    for (number, step) in steps.iter().enumerate() {
        let (before, old_bits) = (held(&state), bits);
        let harm;
        (state, harm) = after(&state, async |cluster| {
            take(cluster, *step, bits).await;
            matches!(step, Step::Damage(..) | Step::ReplaceNode(_)).then(|| held(&cluster.snapshot()))
        });
        let running = after(&state, async |cluster| survey::running(&cluster.api("site"), &seed()).await.unwrap()).1;
        let is_recorded = |own: &u8| {
            running.finished().is_some_and(|record| record.spec.index == Some(Digest::of(&chosen(*own).index())))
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
                _ => Run::new(cluster, flags).up(chosen(bits)).await.map(drop).map_err(|own| own.problem.to_string()),
            });
            assert_eq!(outcome, Ok(()), "step {number}: {said}");
        }
        assert_eq!(advice(&mended), None, "step {number}");
    }
}

fn holds_for_random_sequences(flags: Flags, cases: u32) {
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 12, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let check = |steps: Vec<_>| {
        holds_after_each(flags, &steps);
        Ok(())
    };
    runner.run(&prop::collection::vec(step(), 1..9), check).unwrap();
}

#[test]
fn a_stream_loses_nothing_and_its_status_is_true() {
    holds_for_random_sequences(STREAM, 30);
}

#[test]
fn the_status_of_a_seed_in_configmaps_is_true() {
    holds_for_random_sequences(NODE_PORT, 15);
}
