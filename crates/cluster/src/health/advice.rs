//! What to tell the user about a seed that is in trouble, and which command helps. No I/O.

use crate::model::{Failure, Folders, Observed, OwnPod, Running, Seed, SeedSpec};
use crate::storage::Folder;
use ociseed_base::{Problem, count};
use ociseed_kube::PodState;
use std::collections::BTreeSet;

const NAMES_SHOWN: usize = 20;

pub fn damaged_images(seed: &Seed, mut names: Vec<String>) -> Problem {
    if names.len() > NAMES_SHOWN {
        let more = names.split_off(NAMES_SHOWN);
        names.push(format!("and {} more, which `status -o json` lists", more.len()));
    }
    let [add, rm] = ["add SOURCE…", "rm NAME…"].map(|words| seed.command(words));
    Problem::new("these images are damaged, and no replica that answers has a good copy:")
        .details(names)
        .hint(format!("the other images are whole; give just these to {add}, or take them out with {rm}"))
}

/// For a `repair` that finds nothing to copy from.
pub fn no_copy(seed: &Seed, observed: &Observed) -> Problem {
    let running = &observed.running;
    let restore = format!("restore them with {}", seed.command("up SOURCE…"));
    let stream = running.spec().filter(|spec| spec.is_stream());
    let away = stream.map(|spec| nodes_that_are_away(spec, observed)).unwrap_or_default();
    if !away.is_empty() {
        let message =
            format!("no copy of the seed's images can be reached, but {} may still have one", away.join(" and "));
        return Problem::new(message).hint(format!("bring such a node back, or {restore}"));
    }
    if running.replicas().any(|pod| !pod.is_ready() && pod.has_restarted()) {
        return Problem::new("no replica is full, but one has restarted and may still be reading its folder")
            .hint(format!("wait for that, or {restore}"));
    }
    if stream.is_none() && running.serving().next().is_some() {
        return Problem::new("some of the seed's chunks are gone, but a pod still has the images")
            .hint(format!("run {} before that pod ends", seed.command("add")));
    }
    Problem::new("no whole copy of the seed's images is left in the cluster").hint(restore)
}

/// Those that may have a copy of a stream, and are down or drained.
fn nodes_that_are_away<'a>(spec: &'a SeedSpec, observed: &'a Observed) -> Vec<&'a str> {
    let running = &observed.running;
    let mut away: BTreeSet<&str> =
        running.replicas().filter(|pod| running.is_stranded(pod)).filter_map(|pod| pod.node()).collect();
    for host in spec.storage.folders().into_iter().flat_map(Folders::hosts) {
        let Some(node) = observed.node(&host.node) else { continue };
        if node.is_down() || (node.is_cordoned && running.replica_on(&host.node).is_none()) {
            away.insert(&host.node);
        }
    }
    away.into_iter().filter(|name| !observed.is_gone(name)).collect()
}

pub fn no_seed(seed: &Seed, running: &Running) -> Problem {
    let problem = Problem::new(format!("there is no seed {seed}"));
    let up = seed.command("up SOURCE…");
    let folders = Folder::all_of(&running.volumes, Vec::new());
    if folders.is_empty() {
        return problem.hint(format!("start one with {up}, or name it with -n and --name"));
    }
    let left = folders
        .iter()
        .map(|folder| format!("an earlier one has left {} on {}", folder.full_path(seed), folder.host.node));
    problem.details(left).hint(format!("{up} reuses what is there, and {} empties it", seed.command("down")))
}

pub fn no_answer(seed: &Seed) -> Problem {
    Problem::new("the seed does not tell its images").hint(format!("{} says why", seed.command("status")))
}

pub fn unknown_keys(seed: &Seed) -> Problem {
    Problem::new("the seed has lost its record, and it is not known by which keys new images must be signed")
        .hint(format!("give them to {}", seed.command("add --verify-key FILE --signed-by FILE")))
        .hint(format!("or say that it had none, with {}", seed.command("add --no-keys")))
}

/// For a seed of which only some replicas are `full`.
pub fn too_few(spec: &SeedSpec, full: u32, obstacle: Option<&Failure>) -> Problem {
    let why = match obstacle {
        Some(failure) => *failure.clone().about("another cannot start").problem,
        None => Problem::new("the node of another is down or drained"),
    };
    let problem = Problem::new(format!("only {full} of {} are full", count(spec.replicas as usize, "replica")));
    problem.including(why).hint(format!("when that is fixed, run {}", spec.seed.command("repair")))
}
