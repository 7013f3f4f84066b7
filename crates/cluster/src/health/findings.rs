//! Whether a running seed is what its spec says, and which command mends what is not.

use super::advice;
use super::drift::{self, Drift};
use super::missing::{self, Missing};
use crate::access::admission;
use crate::model::{Component, Damage, Distribution, Isolation, Node, OwnPod, Record, Result, Running, Seed};
use crate::plan::objects;
use crate::pods::diagnose;
use crate::survey::Served;
use crate::{chunks, keep, mirror, storage};
use k8s_openapi::api::core::v1::{Event, Pod};
use ociseed_base::{Problem, count};
use ociseed_kube::PodState;
use ociseed_registry::digest::Digest;
use serde::Serialize;
use std::collections::BTreeSet;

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
        pod.is_ready() && self.record.spec.catalog.index.as_ref() == Some(&served.index)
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
        pod.has_restarted() || self.record.spec.storage.has_volumes()
    }

    fn has_lost_its_folder(&self, pod: &Pod) -> bool {
        let node = storage::node_of(&self.record.spec, pod)
            .filter(|_| self.record.spec.storage.folders().is_some() && !self.nodes.is_empty());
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
        let has_idle_volume = spec.storage.has_volumes() && self.answers.len() < spec.replicas as usize;
        spec.is_stream() && !has_idle_volume && !self.answers.iter().any(may_have_them)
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
            !self.record.spec.is_stream() || !self.record.is_finished || self.answers.iter().any(may_have)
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
        let Self { record, running, .. } = *self;
        let seed = &record.spec.seed;
        if record.is_reconstructed {
            return vec![Trouble::new(Problem::new(UNRECORDED), seed, REPAIR)];
        }
        let drift = drift::drift(record, running);
        let mut problems = self.of_replicas();
        if !record.is_finished {
            problems.push(Problem::new(CUT_SHORT));
        } else if self.has_other_images() {
            problems.push(Problem::new(OTHER_IMAGES));
        } else {
            problems.extend(drift.problems());
            problems.extend(self.of_features());
        }

        let mut troubles = Vec::new();
        let damaged = self.damaged_names();
        if !damaged.is_empty() {
            troubles.push(Trouble::new(advice::damaged_images(seed, damaged), seed, "add SOURCE…"));
        }
        let command = self.what_fixes(&drift);
        troubles.extend(problems.into_iter().map(|problem| Trouble::new(problem, seed, command)));
        troubles
    }

    fn what_fixes(&self, drift: &Drift) -> &'static str {
        if !self.record.is_finished || self.is_lost() {
            return UP;
        }
        let lacks_chunks =
            chunks::files(&self.record.spec).iter().any(|file| drift.missing.contains(&file.object.key()));
        if !lacks_chunks {
            return REPAIR;
        }
        // `add` reads the images back from the pod, and cuts the chunks anew.
        if self.running.serving().next().is_some() { ADD } else { UP }
    }

    fn has_other_images(&self) -> bool {
        self.answers.iter().any(|(pod, answer)| {
            answer
                .as_ref()
                .is_ok_and(|served| pod.is_ready() && !served.images.is_empty() && !self.is_current(pod, served))
        })
    }

    fn of_features(&self) -> Vec<Problem> {
        let Self { record, running, nodes, .. } = *self;
        let spec = &record.spec;
        let mut problems = Vec::new();
        if !record.names_its_objects() && drift::leads_elsewhere(record, running) {
            problems.push(Problem::new(CUT_SHORT));
        }
        problems.extend(storage::problems(record, running, nodes));
        problems.extend(admission::problems(spec, nodes, self.isolation));
        problems.extend(drift::uncovered(spec, nodes));
        let relays = [Component::Relay, Component::Mirror];
        problems.extend(drift::broken_pods(record, running, nodes, &relays, "some nodes have no working relay"));
        problems.extend(drift::broken_pods(
            record,
            running,
            nodes,
            &[Component::Keeper],
            "some nodes do not hold the images yet",
        ));
        problems.extend(mirror::problems(spec, running, nodes));
        if record.names_its_objects() {
            problems.extend(keep::stale(spec, running));
        }
        if self.damage().any(|damage| damage.has_leftovers) {
            problems.push(Problem::new(LEFTOVERS));
        }
        problems
    }

    fn of_replicas(&self) -> Vec<Problem> {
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
                (State::Lost, _) if self.is_lost() => return Some(Problem::new(LOST)),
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
