//! Whether a running seed is what its spec says, and which command mends what is not.

use super::drift;
use super::missing::{self, Missing};
use super::objects::objects;
use crate::access::admission;
use crate::model::{
    Component, Damage, Distribution, Folders, Inputs, Isolation, Node, OwnPod, Record, Result, Running, Seed, SeedSpec,
    Via,
};
use crate::pods::diagnose;
use crate::survey::Served;
use crate::{keep, mirror, storage};
use k8s_openapi::api::core::v1::{Event, Pod};
use ociseed_base::{Problem, count};
use ociseed_kube::PodState;
use ociseed_registry::digest::Digest;
use serde::Serialize;
use std::collections::BTreeSet;

const NAMES_SHOWN: usize = 20;
const LOST: &str = "its pod is empty, and no other has the images";
const CUT_SHORT: &str = "a run is under way, or was cut short";
const UNRECORDED: &str = "its record is gone, and only `repair` makes a new one from what is left";
const OTHER_IMAGES: &str =
    "a replica has other images than the record names: etcd was restored, or a run is under way, or was cut short";
const LEFTOVERS: &str = "its disks have blobs of a run that is under way, or was cut short";
const UP: &str = "up SOURCE…";
const ADD: &str = "add";
const REPAIR: &str = "repair";

#[derive(Clone, Debug)]
pub struct Trouble {
    pub problem: Problem,
    /// What mends it, ready to be pasted.
    pub command: String,
}

/// Its JSON form is public.
#[derive(Clone, Debug, Serialize)]
pub struct Replica {
    pub pod: String,
    pub node: Option<String>,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Full,
    /// It serves the images, but lacks some of their blobs.
    Damaged,
    /// It runs, and has somewhere to get the images from.
    Filling,
    /// Its pod does not run yet.
    Starting,
    /// Its node is dead, or it is empty with nowhere to copy from.
    Lost,
    /// Kubernetes calls it ready, but it does not answer us.
    Unknown,
}

/// How a node's pulls went.
pub struct NodeCheck {
    pub name: String,
    pub distribution: Distribution,
    pub reach: Result<(), Problem>,
    /// `None` for a seed without one.
    pub mirror: Option<Result<(), Problem>>,
}

/// All that `status` has learnt.
pub struct Findings<'a> {
    pub record: &'a Record,
    pub running: &'a Running,
    /// Each replica with its own word, or why there is none.
    pub answers: Vec<(&'a Pod, Result<Served, String>)>,
    pub events: Vec<&'a Event>,
    pub nodes: &'a [Node],
    pub isolation: Isolation,
}

impl Trouble {
    fn new(problem: Problem, seed: &Seed, words: &str) -> Self {
        Self { problem, command: seed.command_line(words) }
    }

    pub fn with_hint(&self) -> Problem {
        self.problem.clone().hint(format!("if that lasts, run `{}`", self.command))
    }
}

impl<'a> Findings<'a> {
    /// A replica that has images, and the right ones if any has.
    pub fn best(&self) -> Option<(&'a Pod, &Served)> {
        let answered = self.answers.iter().filter_map(|(pod, answer)| Some((*pod, answer.as_ref().ok()?)));
        answered.max_by_key(|(pod, served)| (self.is_current(pod, served), !served.images.is_empty()))
    }

    fn is_current(&self, pod: &Pod, served: &Served) -> bool {
        if self.record.is_reconstructed {
            return pod.is_ready() && !served.images.is_empty();
        }
        pod.is_ready() && self.record.spec.index.as_ref() == Some(&served.index)
    }

    /// Of the replicas that serve the seed's images.
    fn damage(&self) -> impl Iterator<Item = &Damage> {
        let answered = self
            .answers
            .iter()
            .filter_map(|(pod, answer)| answer.as_ref().ok().filter(|own| self.is_current(pod, own)));
        answered.flat_map(|served| &served.damage)
    }

    fn lost_images(&self) -> BTreeSet<Digest> {
        Damage::lost_images(self.damage())
    }

    /// An attachment has no name, and stands as its digest.
    pub fn damaged_names(&self) -> Vec<String> {
        let (lost, images) = (self.lost_images(), self.best().map_or(&[][..], |(_, served)| &served.images));
        let named = BTreeSet::from_iter(images.iter().map(|image| image.digest.clone()));
        let names = images.iter().filter(|image| lost.contains(&image.digest)).map(|image| image.name.clone());
        names.chain(lost.difference(&named).map(Digest::to_string)).collect()
    }

    fn may_hold_images(&self, pod: &Pod) -> bool {
        pod.has_restarted() || self.record.spec.has_volumes()
    }

    fn has_lost_its_folder(&self, pod: &Pod) -> bool {
        let node = storage::node_of(&self.record.spec, pod)
            .filter(|_| self.record.spec.folders().is_some() && !self.nodes.is_empty());
        node.is_some_and(|name| self.nodes.iter().all(|node| node.name != name))
    }

    /// Whether nothing in the cluster can have a stream's images any more.
    fn is_lost(&self) -> bool {
        let spec = &self.record.spec;
        let may_have_them = |(pod, answer): &(&Pod, Result<Served, String>)| match self.state(pod, answer) {
            State::Full | State::Damaged | State::Filling | State::Unknown => true,
            State::Starting => self.may_hold_images(pod),
            State::Lost => self.running.is_stranded(pod) && !self.has_lost_its_folder(pod),
        };
        let has_idle_volume = spec.has_volumes() && self.answers.len() < spec.replicas as usize;
        spec.via == Via::Stream && !has_idle_volume && !self.answers.iter().any(may_have_them)
    }

    fn state(&self, pod: &Pod, answer: &Result<Served, String>) -> State {
        // A pod that has just started on a volume, or has restarted, does not listen until it has read its folder.
        let has_source = || {
            let may_have = |(other, answer): &(&Pod, Result<Served, String>)| match answer {
                Ok(served) => !served.images.is_empty(),
                Err(_) => {
                    other.is_ready()
                        || (self.may_hold_images(other) && other.is_running() && !self.running.is_stranded(other))
                }
            };
            self.record.spec.via != Via::Stream || !self.record.is_finished || self.answers.iter().any(may_have)
        };
        match answer {
            _ if self.running.is_stranded(pod) || self.has_lost_its_folder(pod) => State::Lost,
            _ if !pod.is_running() => State::Starting,
            Ok(served) if self.is_current(pod, served) && served.damage.iter().all(Damage::is_whole) => State::Full,
            Ok(served) if self.is_current(pod, served) => State::Damaged,
            Err(_) if pod.is_ready() => State::Unknown,
            _ if has_source() => State::Filling,
            _ => State::Lost,
        }
    }

    pub fn replicas(&self) -> Vec<Replica> {
        let replica = |(pod, answer): &(&Pod, _)| Replica {
            pod: pod.name().into(),
            node: storage::node_of(&self.record.spec, pod),
            state: self.state(pod, answer),
        };
        self.answers.iter().map(replica).collect()
    }

    pub fn missing(&self) -> Vec<Missing> {
        // The replicas of a pinned seed are asked through relays, so one may answer twice.
        let lists = BTreeSet::from_iter(self.answers.iter().filter_map(|(pod, answer)| {
            Some(((!self.record.spec.is_pinned()).then(|| pod.name()), answer.as_ref().ok()?.missing.as_str()))
        }));
        missing::total(lists.into_iter().map(|(_, list)| list), self.best().map_or(&[], |(_, served)| &served.images))
    }

    pub fn problems(&self) -> Vec<Trouble> {
        let Self { record, running, nodes, .. } = *self;
        if record.is_reconstructed {
            return vec![Trouble::new(Problem::new(UNRECORDED), &record.spec.seed, REPAIR)];
        }
        let (spec, is_lost, drift) = (&record.spec, self.is_lost(), drift::drift(record, running));
        let lacks_chunks = objects(spec).payload.iter().any(|file| drift.missing.contains(&file.object.key()));
        let mend = match record.is_finished && !is_lost {
            true if !lacks_chunks => REPAIR,
            // It reads the images back from the pod, and cuts the chunks anew.
            true if running.serving().next().is_some() => ADD,
            _ => UP,
        };
        let has_other_images = self.answers.iter().any(|(pod, answer)| {
            answer.as_ref().is_ok_and(|own| pod.is_ready() && !own.images.is_empty() && !self.is_current(pod, own))
        });
        let mut all = self.of_replicas(is_lost);
        if !record.is_finished {
            all.push(Problem::new(CUT_SHORT));
        } else if has_other_images {
            all.push(Problem::new(OTHER_IMAGES));
        } else {
            all.extend(drift.problems());
            all.extend(
                (record.is_of_an_earlier_release() && drift::leads_elsewhere(record, running))
                    .then(|| Problem::new(CUT_SHORT)),
            );
            all.extend(storage::problems(record, running, nodes));
            all.extend(admission::problems(spec, nodes, self.isolation));
            all.extend(drift::uncovered(spec, nodes));
            let on_nodes = [
                drift::broken_pods(
                    record,
                    running,
                    nodes,
                    &[Component::Relay, Component::Mirror],
                    "some nodes have no working relay",
                ),
                drift::broken_pods(
                    record,
                    running,
                    nodes,
                    &[Component::Keeper],
                    "some nodes do not hold the images yet",
                ),
                mirror::unmirrored(spec, running, nodes),
                mirror::without_joiners(spec, running),
                keep::stale(spec, running).filter(|_| !record.is_of_an_earlier_release()),
                self.damage().any(|own| own.has_leftovers).then(|| Problem::new(LEFTOVERS)),
            ];
            all.extend(on_nodes.into_iter().flatten());
        }
        let damaged = Some(self.damaged_names()).filter(|names| !names.is_empty());
        let damaged = damaged.map(|names| Trouble::new(damaged_images(&spec.seed, names), &spec.seed, "add SOURCE…"));
        damaged.into_iter().chain(all.into_iter().map(|problem| Trouble::new(problem, &spec.seed, mend))).collect()
    }

    fn of_replicas(&self, is_lost: bool) -> Vec<Problem> {
        let (seed, wanted) = (&self.record.spec.seed, self.record.spec.replicas as usize);
        let lost = self.lost_images();
        let is_mendable = |served: &Served| served.damage.iter().any(|own| own.is_mendable(&lost));
        let of_pod = |(pod, answer): &(&Pod, Result<Served, String>)| {
            let place = format!(
                "the replica {}",
                storage::node_of(&self.record.spec, pod).map_or(pod.name().into(), |node| format!("on {node}"))
            );
            let stuck = storage::absence(&self.record.spec, pod, self.nodes)
                .or_else(|| Some(*diagnose::pod(seed, pod, &self.events)?.failure.problem));
            let problem = match (self.state(pod, answer), stuck) {
                (State::Full, _) => return None,
                (State::Damaged, _) if let Some(error) = answer.as_ref().ok().and_then(Served::read_error) => {
                    Problem::new(format!("it keeps a file that it cannot read, and tries again: {error}"))
                }
                (State::Damaged, _) if !answer.as_ref().is_ok_and(is_mendable) => return None,
                (State::Damaged, _) => Problem::new("some of its files are damaged, and it has not mended them yet"),
                (State::Lost, _) if self.running.is_stranded(pod) => Problem::new("its node does not answer")
                    .hint("a node that boots again with its disk brings a streamed replica back"),
                (_, Some(stuck)) => stuck,
                (State::Lost, _) if is_lost => return Some(Problem::new(LOST)),
                (State::Lost, _) => Problem::new("it is empty, and no full one can be reached"),
                (State::Unknown, _) => {
                    Problem::new(format!("it does not answer a port-forward: {}", answer.as_ref().err()?))
                        .hint("check its node, and your permission for pods/portforward")
                }
                (State::Filling, _) => Problem::new("it is not full yet"),
                (State::Starting, _) => Problem::new("its pod is not ready"),
            };
            Some(Problem { message: format!("{place}: {}", problem.message), ..problem })
        };
        let mut problems = Vec::from_iter(self.answers.iter().filter_map(of_pod));
        problems.dedup();
        if self.answers.len() < wanted {
            let few = Problem::new(format!("it has {}, and needs {wanted}", count(self.answers.len(), "pod")));
            problems.push(
                diagnose::workload(&objects(&self.record.spec).makers(), &self.events)
                    .into_iter()
                    .fold(few, |few, stuck| few.including(*stuck.failure.problem)),
            );
        }
        problems
    }

    /// A mirror waits for the operator.
    pub fn unproved(&self) -> Option<Trouble> {
        Some(Trouble::new(mirror::unproved(self.running, self.nodes)?, &self.record.spec.seed, "status --nodes"))
    }
}

pub fn of_nodes(seed: &Seed, checks: &[NodeCheck]) -> Vec<Trouble> {
    let failed = |message, outcome: fn(&NodeCheck) -> Option<&Problem>| {
        let reasons = checks.iter().filter_map(|check| Some((&check.name, outcome(check)?.clone())));
        Some(Problem::new(message).including_each(reasons)).filter(|problem| !problem.details.is_empty())
    };
    let all = [
        failed("some nodes cannot pull from the seed", |check| check.reach.as_ref().err()),
        failed("the original names do not work on some nodes", |check| check.mirror.as_ref()?.as_ref().err()),
    ];
    all.into_iter().flatten().map(|problem| Trouble::new(problem, seed, "repair --probe all")).collect()
}

pub fn damaged_images(seed: &Seed, mut names: Vec<String>) -> Problem {
    let more = names.split_off(names.len().min(NAMES_SHOWN));
    Problem::new("these images are damaged, and no replica that answers has a good copy:")
        .details(
            names
                .into_iter()
                .chain((!more.is_empty()).then(|| format!("and {} more, which `status -o json` lists", more.len()))),
        )
        .hint(format!(
            "the other images are whole; give just these to {}, or take them out with {}",
            seed.command("add SOURCE…"),
            seed.command("rm NAME…")
        ))
}

/// For a `repair` that finds nothing to copy from.
pub fn no_copy(seed: &Seed, inputs: &Inputs) -> Problem {
    let (running, restore) = (&inputs.running, format!("restore them with {}", seed.command(UP)));
    let spec = running.spec().filter(|own| own.via == Via::Stream);
    let stranded =
        running.replicas().filter(|pod| spec.is_some() && running.is_stranded(pod)).filter_map(|pod| pod.node());
    let hosts = spec.and_then(SeedSpec::folders).into_iter().flat_map(Folders::hosts).map(|host| host.node.as_str());
    let drained = hosts.filter(|name| {
        inputs
            .facts
            .node(name)
            .is_some_and(|node| node.is_down() || (node.is_cordoned && running.replica_on(name).is_none()))
    });
    let away = Vec::from_iter(BTreeSet::from_iter(stranded.chain(drained).filter(|name| !inputs.facts.is_gone(name))));
    match away.is_empty() {
        true if running.replicas().any(|pod| !pod.is_ready() && pod.has_restarted()) => {
            Problem::new("no replica is full, but one has restarted and may still be reading its folder")
                .hint(format!("wait for that, or {restore}"))
        }
        true if spec.is_none() && running.serving().next().is_some() => {
            Problem::new("some of the seed's chunks are gone, but a pod still has the images")
                .hint(format!("run {} before that pod ends", seed.command(ADD)))
        }
        true => Problem::new("no whole copy of the seed's images is left in the cluster").hint(restore),
        false => Problem::new(format!(
            "no copy of the seed's images can be reached, but {} may still have one",
            away.join(" and ")
        ))
        .hint(format!("bring such a node back, or {restore}")),
    }
}

pub fn no_answer(seed: &Seed) -> Problem {
    Problem::new("the seed does not tell its images").hint(format!("{} says why", seed.command("status")))
}

pub fn unknown_keys(seed: &Seed) -> Problem {
    Problem::new("the seed has lost its record, and it is not known by which keys new images must be signed")
        .hint(format!("give them to {}", seed.command("add --verify-key FILE --signed-by FILE")))
        .hint(format!("or say that it had none, with {}", seed.command("add --no-keys")))
}
