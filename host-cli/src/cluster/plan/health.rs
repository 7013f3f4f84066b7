//! Whether a running seed is what its spec says, and which command mends what is not.

use super::diagnose;
use super::drift::{MAX_LISTED, broken_pods, leads_elsewhere, missing_objects, missing_parts};
use super::mirror::{APPLY_SETTINGS, RELOAD_CRIO};
use super::missing::{self, Missing};
use crate::cluster::k8s::{Key, PodState};
use crate::cluster::model::options::Via;
use crate::cluster::model::record::Progress;
use crate::cluster::model::{Component, Distribution, Node, OwnPod, Record, Running, Seed};
use crate::cluster::objects::objects;
use crate::images::Summary;
use crate::problem::{Problem, count};
use crate::runtime::Runtime;
use k8s_openapi::api::core::v1::{Event, Pod};
use ociseed_registry::digest::Digest;
use serde::Serialize;
use std::collections::BTreeSet;

const LOST: &str = "its pod is empty, and no other has the images: a stream is lost with the last pod that held it";
const CUT_SHORT: &str = "an `up` or a `load` is under way, or was cut short";
const UP: &str = "up SOURCE…";
const REPAIR: &str = "repair";

/// What one of the seed's pods says of itself.
#[derive(Clone, Debug)]
pub struct Served {
    pub index: Digest,
    pub images: Vec<Summary>,
    /// Lines of `COUNT NAME`. Anybody who reaches the port has had a say in them.
    pub missing: String,
}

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
        answered.max_by_key(|(pod, served)| (self.is_full(pod, served), !served.images.is_empty()))
    }

    fn is_full(&self, pod: &Pod, served: &Served) -> bool {
        pod.is_ready() && self.record.spec.index.as_ref() == Some(&served.index)
    }

    fn state(&self, pod: &Pod, answer: &Result<Served, String>) -> State {
        // A pod that has just restarted does not listen until it has verified what it has.
        let has_source = || {
            let may_have = |(other, answer): &(&Pod, Result<Served, String>)| match answer {
                Ok(served) => !served.images.is_empty(),
                Err(_) => other.is_ready() || (other.has_restarted() && !self.running.is_stranded(other)),
            };
            self.record.spec.via != Via::Stream
                || self.record.progress == Progress::Unfinished
                || self.answers.iter().any(may_have)
        };
        match answer {
            _ if self.running.is_stranded(pod) => State::Lost,
            _ if !pod.is_running() => State::Starting,
            Ok(served) if self.is_full(pod, served) => State::Full,
            Err(_) if pod.is_ready() => State::Unknown,
            _ if has_source() => State::Filling,
            _ => State::Lost,
        }
    }

    pub fn replicas(&self) -> Vec<Replica> {
        let replica = |(pod, answer): &(&Pod, _)| Replica {
            pod: pod.name().into(),
            node: pod.node().map(String::from),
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
        let trouble = |problem, words| Trouble::new(problem, &record.spec.seed, words);
        let is_lost = record.spec.via == Via::Stream
            && !self.answers.iter().any(|(pod, answer)| {
                running.is_stranded(pod)
                    || matches!(self.state(pod, answer), State::Full | State::Filling | State::Unknown)
                    || pod.has_restarted()
            });
        let mend = if is_lost || record.progress == Progress::Unfinished { UP } else { REPAIR };
        let mut all = Vec::from_iter(self.of_replicas(is_lost).into_iter().map(|problem| trouble(problem, mend)));
        let has_others = self.answers.iter().any(|(pod, answer)| {
            answer.as_ref().is_ok_and(|own| pod.is_ready() && !own.images.is_empty() && !self.is_full(pod, own))
        });
        if record.progress == Progress::Unfinished || has_others || leads_elsewhere(record, running) {
            return [all, vec![trouble(Problem::new(CUT_SHORT), UP)]].concat();
        }
        let missing = missing_objects(record, running);
        let is_payload = |key: &Key| objects(&record.spec).payload.iter().any(|file| file.object.key() == *key);
        let mend_objects = if missing.iter().take(MAX_LISTED).any(is_payload) { UP } else { mend };
        all.extend(missing_parts(&missing).map(|problem| trouble(problem, mend_objects)));
        let on_nodes = [
            broken_pods(record, running, &[Component::Relay, Component::Mirror], "some nodes have no working relay"),
            broken_pods(record, running, &[Component::Keeper], "some nodes do not hold the images yet"),
            self.unmirrored(),
        ];
        all.extend(on_nodes.into_iter().flatten().map(|problem| trouble(problem, mend)));
        all
    }

    fn of_replicas(&self, is_lost: bool) -> Vec<Problem> {
        let (seed, wanted) = (&self.record.spec.seed, self.record.spec.replicas as usize);
        let of_pod = |(pod, answer): &(&Pod, Result<Served, String>)| {
            let place = format!("the replica {}", pod.node().map_or(pod.name().into(), |node| format!("on {node}")));
            let stuck = diagnose::pod(seed, pod, &self.events).map(|stuck| *stuck.failure.problem);
            let problem = match (self.state(pod, answer), stuck) {
                (State::Full, _) => return None,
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
                diagnose::workload(&seed.name, &self.events)
                    .into_iter()
                    .fold(few, |few, stuck| few.including(*stuck.failure.problem)),
            );
        }
        problems
    }

    /// The live nodes on which a mirror waits for the operator, and that have not pulled through it yet.
    pub fn unproved(&self) -> Option<Trouble> {
        let ledger = self.running.ledger.as_ref()?;
        let is_live = |name: &&String| {
            self.nodes.is_empty() || self.nodes.iter().any(|node| node.name == **name && !node.is_down())
        };
        let problem = Problem::new("no pull through the mirror has worked yet on these nodes")
            .details(ledger.unproved.iter().filter(is_live).cloned())
            .hint(if ledger.is_manual { APPLY_SETTINGS } else { RELOAD_CRIO });
        (!problem.details.is_empty()).then(|| Trouble::new(problem, &self.record.spec.seed, "status --nodes"))
    }

    /// The live nodes that should have the mirror's block, and on which no writer or joiner is known to have run.
    fn unmirrored(&self) -> Option<Problem> {
        let (ledger, relays) =
            (self.running.ledger.as_ref().filter(|own| !own.is_manual)?, self.record.spec.relays.as_ref());
        let joiner = |node: &Node| self.running.pods_of(Component::Joiner).find(|pod| pod.node() == Some(&node.name));
        let lacks = |node: &&Node| {
            let is_meant = node.is_alive_linux()
                && Runtime::of(&node.runtime).is_some()
                && relays.is_none_or(|own| !own.uncovered.contains_key(&node.name));
            is_meant
                && (!ledger.nodes.contains_key(&node.name)
                    || joiner(node).is_some_and(|pod| diagnose::init_failure(pod).is_some()))
        };
        let line = |node: &Node| {
            joiner(node)
                .and_then(diagnose::init_failure)
                .map_or(node.name.clone(), |why| format!("{}: {why}", node.name))
        };
        let problem =
            Problem::new("some nodes do not have the mirror").details(self.nodes.iter().filter(lacks).map(line));
        (!problem.details.is_empty()).then_some(problem)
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
    all.into_iter().flatten().map(|problem| Trouble::new(problem, seed, REPAIR)).collect()
}

/// For a `repair` that finds nothing to copy from.
pub fn no_copy(seed: &Seed, running: &Running) -> Problem {
    let away = running
        .replicas()
        .filter(|pod| running.is_stranded(pod) && running.spec().is_some_and(|own| own.via == Via::Stream));
    let (away, restore) =
        (Vec::from_iter(away.filter_map(|pod| pod.node())), format!("restore them with {}", seed.command(UP)));
    match away.is_empty() {
        true if running.replicas().any(|pod| !pod.is_ready() && pod.has_restarted()) => {
            Problem::new("no replica is full, but one has restarted and may still be verifying its images")
                .hint(format!("wait for that, or {restore}"))
        }
        true => Problem::new("no whole copy of the seed's images is left in the cluster").hint(restore),
        false => Problem::new(format!(
            "no copy of the seed's images can be reached, but {} may still have one",
            away.join(" and ")
        ))
        .hint(format!("boot such a node again, or {restore}")),
    }
}

pub fn no_answer(seed: &Seed) -> Problem {
    Problem::new("the seed does not tell its images").hint(format!("{} says why", seed.command("status")))
}
