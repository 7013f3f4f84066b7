//! Whether a running seed is what its spec says, and which command fixes what is not. No I/O.

use super::advice;
use super::drift::{self, Drift};
use super::replicas::Replicas;
use crate::access::admission;
use crate::features::Features;
use crate::model::{Distribution, Isolation, Seed};
use crate::{chunks, storage};
use ociseed_base::Problem;

const REPAIR: &str = "repair";
const CUT_SHORT: &str = "a run is under way, or was cut short";
const UNRECORDED: &str = "its record is gone, and only `repair` makes a new one from what is left";
const OTHER_IMAGES: &str =
    "a replica has other images than the record names: etcd was restored, or a run is under way, or was cut short";
const LEFTOVERS: &str = "its disks have blobs of a run that is under way, or was cut short";

#[derive(Clone, Debug)]
pub struct Trouble {
    pub problem: Problem,
    /// What fixes it, ready to be pasted.
    pub command: String,
    pub remedy: Remedy,
}

/// What the watch can do about a trouble.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Nothing: it takes sources, or a decision.
    Person,
    Repair,
    /// It is about the replica on this node. If that node is away, its return may end the trouble.
    RepairOrReturnOf(String),
}

/// How a node's pulls went.
pub struct NodeCheck {
    pub name: String,
    pub distribution: Distribution,
    pub reach: Result<(), Problem>,
    /// `None` for a seed without one.
    pub mirror: Option<Result<(), Problem>>,
}

impl Trouble {
    pub(super) fn new(problem: Problem, seed: &Seed, words: &str) -> Self {
        Self { problem, command: seed.command_line(words), remedy: Remedy::Person }
    }

    pub fn with_hint(&self) -> Problem {
        self.problem.clone().hint(format!("if that lasts, run `{}`", self.command))
    }
}

/// `isolation` is how the site's NetworkPolicies are now.
pub fn of_the_seed(replicas: &Replicas, isolation: Isolation) -> Vec<Trouble> {
    let Replicas { record, running, .. } = *replicas;
    let seed = &record.spec.seed;
    if record.is_reconstructed {
        return vec![Trouble::new(Problem::new(UNRECORDED), seed, "repair")];
    }
    let drift = drift::drift(record, running);
    let mut problems = Vec::new();
    if !record.is_finished {
        problems.push(Problem::new(CUT_SHORT));
    } else if replicas.have_other_images() {
        problems.push(Problem::new(OTHER_IMAGES));
    } else {
        problems.extend(drift.problems(record));
        problems.extend(of_the_other_parts(replicas, isolation));
    }

    let mut troubles = Vec::new();
    let damaged = replicas.damaged_names();
    if !damaged.is_empty() {
        troubles.push(Trouble::new(advice::damaged_images(seed, damaged), seed, "add SOURCE…"));
    }
    let command = what_fixes(replicas, &drift);
    let trouble = |problem, node: Option<String>| {
        let remedy = match node {
            _ if command != REPAIR => Remedy::Person,
            Some(node) => Remedy::RepairOrReturnOf(node),
            None => Remedy::Repair,
        };
        Trouble { remedy, ..Trouble::new(problem, seed, command) }
    };
    for (problem, node) in replicas.problems() {
        troubles.push(trouble(problem, node));
    }
    for problem in problems {
        troubles.push(trouble(problem, None));
    }
    if record.spec.admission.as_ref().is_some_and(|admission| admission.has_old_password) {
        troubles.push(Trouble::new(Problem::new("its old password still works"), seed, command));
    }
    troubles
}

fn what_fixes(replicas: &Replicas, drift: &Drift) -> &'static str {
    const UP: &str = "up SOURCE…";
    if !replicas.record.is_finished || replicas.are_all_lost() {
        return UP;
    }
    let lacks_chunks =
        chunks::files(&replicas.record.spec).iter().any(|file| drift.missing.contains(&file.object.key()));
    if !lacks_chunks {
        return REPAIR;
    }
    // `add` reads the images back from the pod, and cuts the chunks anew.
    if replicas.running.serving().next().is_some() { "add" } else { UP }
}

fn of_the_other_parts(replicas: &Replicas, isolation: Isolation) -> Vec<Problem> {
    let Replicas { record, running, nodes, .. } = *replicas;
    let spec = &record.spec;
    let mut problems = Vec::new();
    // The objects of such a record are compared only by name, which does not show this.
    if !record.names_its_objects() && drift::leads_elsewhere(record, running) {
        problems.push(Problem::new(CUT_SHORT));
    }
    problems.extend(storage::problems(record, running, nodes));
    problems.extend(admission::problems(spec, nodes, isolation));
    problems.extend(drift::uncovered(spec, nodes));
    problems.extend(drift::broken_relays(record, running, nodes));
    for feature in Features::default().all() {
        problems.extend(feature.problems(record, running, nodes));
    }
    if replicas.damage().any(|damage| damage.has_leftovers) {
        problems.push(Problem::new(LEFTOVERS));
    }
    problems
}

pub fn of_nodes(seed: &Seed, checks: &[NodeCheck]) -> Vec<Trouble> {
    let mut without_the_seed = Vec::new();
    let mut without_the_mirror = Vec::new();
    for check in checks {
        if let Err(why) = &check.reach {
            without_the_seed.push((&check.name, why.clone()));
        }
        if let Some(Err(why)) = &check.mirror {
            without_the_mirror.push((&check.name, why.clone()));
        }
    }
    let problems = [
        Problem::new("some nodes cannot pull from the seed").including_each(without_the_seed),
        Problem::new("the original names do not work on some nodes").including_each(without_the_mirror),
    ];
    let problems = problems.into_iter().filter_map(Problem::if_it_has_details);
    problems.map(|problem| Trouble::new(problem, seed, "repair --probe all")).collect()
}
