//! Each mishap strikes each step of each command, in the scripted cluster.

use super::case::{images, seed};
use super::run::{
    Flags, LABELLED, MIRRORED, NODE_PORT, PLAIN, RELAYED, Run, STREAM, TEMPORARY, contents, is_change, seeded,
};
use super::scripted::{Cluster, Verdict};
use crate::model::{Fault, Result};
use ociseed_base::Interrupted;
use ociseed_images::{Images, edit};
use ociseed_registry::name::ImageName;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::sleep;

#[derive(Clone, Copy)]
enum Job {
    Up(Flags),
    Add,
    Rm,
    Repair,
}

impl Job {
    /// What the seed is to serve afterwards.
    fn images(self) -> Images {
        let mut other = images("other");
        other.named[0].name = ImageName::full("a.io/other:1").unwrap();
        match self {
            Self::Up(_) => images("new"),
            Self::Add => edit::merge(images("old"), other),
            Self::Rm | Self::Repair => images("old"),
        }
    }

    fn start(self, cluster: &Cluster) -> Run {
        Run::new(cluster, if let Self::Up(flags) = self { flags } else { PLAIN })
    }

    async fn perform(self, run: &Run) -> Result<()> {
        match self {
            Self::Up(_) => run.up(self.images()).await,
            Self::Add | Self::Rm => run.change(self.images()).await,
            Self::Repair => run.repair().await,
        }
        .map(drop)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    Refusal,
    /// It strikes the first try of every change in one run.
    LostAnswer,
    /// The step has its effect, and then the API server is gone for the rest of the run.
    Outage,
    Interrupt,
    Kill,
}

/// `setting` gives the cluster as the job finds it.
fn survives_every_mishap(setting: impl Future<Output = Cluster>, job: Job) {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (start, steps, whole) = runtime().block_on(async {
        let cluster = setting.await;
        sleep(Duration::from_secs(2)).await;
        let start = cluster.snapshot();
        cluster.set_rule(|_, _| Verdict::Pass);
        job.perform(&job.start(&cluster)).await.unwrap();
        let steps = cluster.state().calls.clone();
        sleep(Duration::from_secs(2)).await;
        (start, steps, contents(&cluster))
    });
    assert!(steps.len() > 50, "{steps:?}");
    let (mut met, mut mended) = (BTreeMap::<_, usize>::new(), BTreeSet::new());
    let mut strike = |mishap, step| {
        runtime().block_on(async {
            survives(Cluster::start_from(start.clone()), job, mishap, step, &whole, &mut mended).await
        })
    };
    strike(Mishap::LostAnswer, 0);
    for (step, call) in steps.iter().enumerate() {
        let times = met.entry((&call.verb, &call.resource, &call.name)).and_modify(|times| *times += 1).or_default();
        if is_change(call) || call.resource == "exec" {
            for mishap in [Mishap::Refusal, Mishap::Outage, Mishap::Interrupt, Mishap::Kill] {
                strike(mishap, step);
            }
        } else if *times == 0 {
            // A read leaves the cluster as it was, so to be cut off there is the same as at the next change.
            strike(Mishap::Refusal, step);
        }
    }
}

/// `whole` is what the cluster holds after the same run with no mishap. `mended` are the states that a later run has overcome.
async fn survives(
    cluster: Cluster,
    job: Job,
    mishap: Mishap,
    step: usize,
    whole: &BTreeSet<String>,
    mended: &mut BTreeSet<BTreeSet<String>>,
) {
    let (before, old_index, new_index) = (contents(&cluster), cluster.served(), Some(job.images().index()));
    let (run, (kill, mut killed), mut seen) = (job.start(&cluster), watch::channel(()), 0..);
    let interrupt = run.interrupt.clone();
    let mut tried = BTreeSet::new();
    cluster.set_rule(move |call, _| match (seen.next().unwrap().cmp(&step), mishap) {
        (_, Mishap::LostAnswer)
            if (is_change(call) || call.resource == "exec") && tried.insert(format!("{call:?}")) =>
        {
            Verdict::LoseAnswer
        }
        (std::cmp::Ordering::Greater, Mishap::Outage) => Verdict::Status(503),
        (std::cmp::Ordering::Equal, Mishap::Refusal) => Verdict::Status(403),
        (std::cmp::Ordering::Equal, Mishap::Outage) => Verdict::LoseAnswer,
        (std::cmp::Ordering::Equal, Mishap::Interrupt) => {
            (interrupt.send_replace(Some(Interrupted::ByUser)), Verdict::Pass).1
        }
        (std::cmp::Ordering::Equal, Mishap::Kill) => (kill.send_replace(()), Verdict::Pass).1,
        _ => Verdict::Pass,
    });
    let outcome = tokio::select! {
        biased;
        _ = killed.changed() => None,
        outcome = job.perform(&run) => Some(outcome.map_err(|failure| failure.fault)),
    };
    let (said, call) = (run.said(), cluster.state().calls.get(step).cloned());
    drop(run);
    cluster.set_rule(|_, _| Verdict::Pass);
    sleep(Duration::from_secs(2)).await;

    let case = format!("{mishap:?} at step {step}, {call:?}, gave {outcome:?}:\n{said}");
    let (served, left) = (cluster.served(), contents(&cluster));
    let is_clean = !said.contains("not everything could be cleaned up");
    match &outcome {
        Some(Ok(())) => assert!(
            served == new_index && (left == *whole || !is_clean || mishap == Mishap::Refusal),
            "{case}\n{:#?}",
            &left ^ whole
        ),
        Some(Err(_)) if said.contains("the new seed serves") || said.contains("has replaced the old one") => {
            assert!(served == new_index, "{case}")
        }
        Some(Err(_)) if is_clean && !said.contains("either the old or the new") => {
            assert!(served == old_index && left == before, "{case}\n{:#?}", &left ^ &before)
        }
        // The run could not end in order. Pulls get one whole seed, and the old pod is there unless the new seed is.
        _ => {
            assert!(old_index.is_none() || served == old_index || served == new_index, "{case}");
            let is_new = crate::inspect(&cluster.api("site"), &seed()).await.is_ok_and(|status| {
                status.node.is_some()
                    && status.spec.catalog.index == new_index.as_deref().map(ociseed_registry::digest::Digest::of)
            }) && served == new_index;
            let has_old = cluster.state().nodes.volumes.values().any(|volume| volume.index == old_index);
            let is_in_doubt = outcome.is_none() || said.contains("either the old or the new");
            assert!(old_index.is_none() || has_old || (is_new && is_in_doubt), "{case}");
        }
    }
    assert!(!said.contains("goes on serving") || served == old_index, "{case}");
    match mishap {
        Mishap::LostAnswer => assert!(outcome == Some(Ok(())) && is_clean, "{case}"),
        Mishap::Interrupt => assert!(matches!(outcome, Some(Ok(()) | Err(Fault::Interrupted))) && is_clean, "{case}"),
        _ => {}
    }

    if is_clean && outcome.is_some() && ["either the old", "the new seed"].iter().all(|words| !said.contains(words)) {
        return;
    }
    if !mended.insert(left) {
        return;
    }
    // Wherever a run was cut off, the seed comes back from its volumes or chunks, and can be repaired with no sources.
    let lasts = before.iter().any(|own| own.starts_with("images on") || own.contains("-chunk-"));
    if matches!(mishap, Mishap::Kill | Mishap::Outage) && lasts {
        let pods = cluster.state().store.all("pods");
        for pod in &pods {
            cluster.state().store.remove("pods", pod);
        }
        sleep(Duration::from_secs(2)).await;
        let repair = Job::Repair.start(&cluster);
        assert!(repair.repair().await.is_ok(), "{case}\nand a repair:\n{}", repair.said());
        let trouble = crate::inspect(&cluster.api("site"), &seed()).await.unwrap().trouble();
        assert!(trouble.is_none() && [&old_index, &new_index].contains(&&cluster.served()), "{case}\n{trouble:?}");
    }
    let again = job.start(&cluster);
    assert!(job.perform(&again).await.is_ok(), "{case}\nand then:\n{}", again.said());
    sleep(Duration::from_secs(2)).await;
    // A refusal can rule out an exposure, and the seed then keeps the next.
    let is_whole = contents(&cluster) == *whole || (mishap == Mishap::Refusal && outcome == Some(Ok(())));
    assert!(cluster.served() == new_index && is_whole, "{case}\nand then:\n{:#?}", &contents(&cluster) ^ whole);
}

#[test]
fn a_first_up_with_configmaps_survives_every_mishap() {
    survives_every_mishap(async { Cluster::start() }, Job::Up(PLAIN));
}

#[test]
fn a_first_up_with_a_stream_and_a_mirror_survives_every_mishap() {
    survives_every_mishap(
        async { Cluster::start() },
        Job::Up(|request| [STREAM, MIRRORED].iter().for_each(|flags| flags(request))),
    );
}

#[test]
fn a_replacement_with_another_exposure_survives_every_mishap() {
    survives_every_mishap(seeded(NODE_PORT), Job::Up(RELAYED));
}

#[test]
fn a_stream_to_the_pod_that_serves_survives_every_mishap() {
    survives_every_mishap(seeded(STREAM), Job::Up(MIRRORED));
}

#[test]
fn a_stream_to_a_new_pod_survives_every_mishap() {
    survives_every_mishap(seeded(STREAM), Job::Up(LABELLED));
    survives_every_mishap(seeded(TEMPORARY), Job::Up(LABELLED));
}

#[test]
fn a_move_from_temporary_storage_to_the_nodes_survives_every_mishap() {
    survives_every_mishap(
        seeded(TEMPORARY),
        Job::Up(|request| request.flags.storage = Some(crate::model::StorageChoice::Auto)),
    );
}

#[test]
fn add_survives_every_mishap() {
    for flags in [NODE_PORT, STREAM] {
        survives_every_mishap(seeded(flags), Job::Add);
    }
}

#[test]
fn rm_survives_every_mishap() {
    for flags in [PLAIN, STREAM] {
        let with_two = async {
            let cluster = seeded(flags).await;
            Job::Add.perform(&Job::Add.start(&cluster)).await.unwrap();
            cluster
        };
        survives_every_mishap(with_two, Job::Rm);
    }
}

#[test]
fn repair_of_a_deleted_object_survives_every_mishap() {
    for (flags, resource, name) in [(PLAIN, "deployments", "seed"), (STREAM, "configmaps", "seed-record")] {
        let damaged = async {
            let cluster = seeded(flags).await;
            cluster.delete(resource, name);
            cluster
        };
        survives_every_mishap(damaged, Job::Repair);
    }
}

#[test]
fn repair_after_a_lost_node_survives_every_mishap() {
    let damaged = async {
        let cluster = Cluster::of(3);
        Run::new(&cluster, STREAM).up(images("old")).await.unwrap();
        cluster.delete("nodes", "node2");
        // It takes its pods and its disk along.
        let pods = cluster.state().store.all("pods");
        pods.iter()
            .filter(|pod| pod["spec"]["nodeName"] == "node2")
            .for_each(|pod| cluster.state().store.remove("pods", pod));
        cluster.state().nodes.volumes.remove("node2");
        cluster
    };
    survives_every_mishap(damaged, Job::Repair);
}
