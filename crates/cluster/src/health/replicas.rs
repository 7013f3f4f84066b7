//! What state each replica is in, by Kubernetes' word and by its own. No I/O.

use super::missing::{self, Missing};
use crate::model::{Component, Damage, Node, OwnPod, Record, Running};
use crate::pods::diagnose;
use crate::storage::Folder;
use crate::survey::Served;
use crate::{plan, storage};
use k8s_openapi::api::core::v1::{Event, Pod};
use ociseed_base::{Problem, count};
use ociseed_images::Summary;
use ociseed_kube::PodState;
use ociseed_registry::digest::Digest;
use serde::Serialize;
use std::collections::BTreeSet;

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

pub struct Answer<'a> {
    pub pod: &'a Pod,
    /// The error is why the pod has not answered.
    pub served: Result<Served, String>,
}

pub struct Replicas<'a> {
    pub record: &'a Record,
    pub running: &'a Running,
    /// One for each replica.
    pub answers: Vec<Answer<'a>>,
    /// The namespace's warnings, if some replica is not ready.
    pub events: Vec<&'a Event>,
    /// Empty if we may not list them.
    pub nodes: &'a [Node],
}

impl<'a> Replicas<'a> {
    fn answered(&self) -> impl Iterator<Item = (&'a Pod, &Served)> {
        self.answers.iter().filter_map(|answer| Some((answer.pod, answer.served.as_ref().ok()?)))
    }

    /// A replica that has images, and the right ones if any has.
    pub fn best(&self) -> Option<(&'a Pod, &Served)> {
        self.answered().max_by_key(|(pod, served)| (self.is_current(pod, served), !served.images.is_empty()))
    }

    pub fn images(&self) -> &[Summary] {
        self.best().map_or(&[], |(_, served)| &served.images)
    }

    /// Whether it takes pulls for the images that the record names.
    fn is_current(&self, pod: &Pod, served: &Served) -> bool {
        if self.record.is_reconstructed {
            return pod.is_ready() && !served.images.is_empty();
        }
        pod.is_ready() && self.record.spec.catalog.index.as_ref() == Some(&served.index)
    }

    /// Whether one takes pulls for other images than the record names.
    pub fn have_other_images(&self) -> bool {
        self.answered()
            .any(|(pod, served)| pod.is_ready() && !served.images.is_empty() && !self.is_current(pod, served))
    }

    /// What the current replicas say of their disks.
    pub fn damage(&self) -> impl Iterator<Item = &Damage> {
        self.answered().filter(|(pod, served)| self.is_current(pod, served)).flat_map(|(_, served)| &served.damage)
    }

    /// The images of which no replica has a good copy. An attachment has no name, and stands as its digest.
    pub fn damaged_names(&self) -> Vec<String> {
        let lost = Damage::lost_images(self.damage());
        let damaged = self.images().iter().filter(|image| lost.contains(&image.digest));
        let mut names: Vec<String> = damaged.map(|image| image.name.clone()).collect();
        let named: BTreeSet<Digest> = self.images().iter().map(|image| image.digest.clone()).collect();
        names.extend(lost.difference(&named).map(Digest::to_string));
        names
    }

    pub fn missing(&self) -> Vec<Missing> {
        let mut lists: Vec<&str> = self.answered().map(|(_, served)| served.missing.as_str()).collect();
        // Replicas on the host network are asked through relays, so one may have answered twice.
        if self.record.spec.is_pinned() {
            lists.sort_unstable();
            lists.dedup();
        }
        missing::total(lists.into_iter(), self.images())
    }

    pub fn list(&self) -> Vec<Replica> {
        let describe = |answer: &Answer| Replica {
            pod: answer.pod.name().into(),
            node: storage::node_of(&self.record.spec, answer.pod),
            state: self.state(answer),
        };
        self.answers.iter().map(describe).collect()
    }

    fn state(&self, answer: &Answer) -> State {
        let pod = answer.pod;
        if self.running.is_stranded(pod) || self.has_lost_its_folder(pod) {
            return State::Lost;
        }
        if !pod.is_running() {
            return State::Starting;
        }
        match &answer.served {
            Ok(served) if self.is_current(pod, served) => {
                if served.damage.iter().all(Damage::is_whole) {
                    State::Full
                } else {
                    State::Damaged
                }
            }
            Err(_) if pod.is_ready() => State::Unknown,
            _ if self.have_a_source() => State::Filling,
            _ => State::Lost,
        }
    }

    /// Whether an empty replica can get the images: from the chunks, from a run, or from another replica.
    fn have_a_source(&self) -> bool {
        let may_feed = |answer: &Answer| match &answer.served {
            Ok(served) => !served.images.is_empty(),
            Err(_) => answer.pod.is_ready() || self.is_reading_its_folder(answer.pod),
        };
        !self.record.spec.is_stream() || !self.record.is_finished || self.answers.iter().any(may_feed)
    }

    /// A pod that has just started on a volume, or has restarted, does not listen until it has done that.
    fn is_reading_its_folder(&self, pod: &Pod) -> bool {
        self.may_hold_images(pod) && pod.is_running() && !self.running.is_stranded(pod)
    }

    fn may_hold_images(&self, pod: &Pod) -> bool {
        pod.has_restarted() || self.record.spec.storage.has_volumes()
    }

    fn has_lost_its_folder(&self, pod: &Pod) -> bool {
        let spec = &self.record.spec;
        if spec.storage.folders().is_none() || self.nodes.is_empty() {
            return false;
        }
        storage::node_of(spec, pod).is_some_and(|name| self.nodes.iter().all(|node| node.name != name))
    }

    /// Whether nothing in the cluster can have a stream's images any more.
    pub fn are_all_lost(&self) -> bool {
        let spec = &self.record.spec;
        let may_have_the_images = |answer: &Answer| match self.state(answer) {
            State::Full | State::Damaged | State::Filling | State::Unknown => true,
            State::Starting => self.may_hold_images(answer.pod),
            State::Lost => self.running.is_stranded(answer.pod) && !self.has_lost_its_folder(answer.pod),
        };
        let has_idle_volume = spec.storage.has_volumes() && self.answers.len() < spec.replicas as usize;
        // A run that has failed may have left the last copy in a folder that the record does not name.
        let used = storage::folders_of(spec);
        let is_alive = |folder: &Folder| self.nodes.iter().any(|node| node.name == folder.host.node && !node.is_down());
        let has_other_folder =
            storage::known_folders(self.running).iter().any(|folder| !folder.is_among(&used) && is_alive(folder));
        spec.is_stream() && !has_idle_volume && !has_other_folder && !self.answers.iter().any(may_have_the_images)
    }

    /// Each with the node of its replica.
    pub fn problems(&self) -> Vec<(Problem, Option<String>)> {
        let spec = &self.record.spec;
        let mut problems = Vec::new();
        for answer in &self.answers {
            if let Some(problem) = self.problem_of(answer) {
                problems.push((problem, storage::node_of(spec, answer.pod)));
            }
        }
        problems.dedup_by(|one, other| one.0 == other.0);
        if self.answers.len() < spec.replicas as usize {
            let mut too_few =
                Problem::new(format!("it has {}, and needs {}", count(self.answers.len(), "pod"), spec.replicas));
            if let Some(stuck) = diagnose::workload(&plan::objects(spec).makers(), &self.events) {
                too_few = too_few.including(*stuck.failure.problem);
            }
            // A pod on a dead node is never done terminating, and keeps its successor from being made.
            let lingering = self
                .running
                .pods
                .iter()
                .find(|pod| pod.is_terminating() && Component::Registry.includes(&pod.metadata));
            problems.push((too_few, lingering.and_then(|pod| storage::node_of(spec, pod))));
        }
        problems
    }

    fn problem_of(&self, answer: &Answer) -> Option<Problem> {
        let pod = answer.pod;
        let problem = match (self.state(answer), self.why_stuck(pod)) {
            (State::Full, _) => return None,
            (State::Damaged, _) => self.explain_damage(answer.served.as_ref().ok()?)?,
            (State::Lost, _) if self.running.is_stranded(pod) => Problem::new("its node does not answer")
                .hint("a node that boots again with its disk brings a streamed replica back"),
            (_, Some(stuck)) => stuck,
            (State::Lost, None) if self.are_all_lost() => {
                return Some(Problem::new("its pod is empty, and no other has the images"));
            }
            (State::Lost, None) => Problem::new("it is empty, and no full one can be reached"),
            (State::Unknown, None) => {
                Problem::new(format!("it does not answer a port-forward: {}", answer.served.as_ref().err()?))
                    .hint("check its node, and your permission for pods/portforward")
            }
            (State::Filling, None) => Problem::new("it is not full yet"),
            (State::Starting, None) => Problem::new("its pod is not ready"),
        };
        let name = storage::node_of(&self.record.spec, pod).map_or(pod.name().into(), |node| format!("on {node}"));
        Some(Problem { message: format!("the replica {name}: {}", problem.message), ..problem })
    }

    fn why_stuck(&self, pod: &Pod) -> Option<Problem> {
        let spec = &self.record.spec;
        if let Some(absence) = storage::absence(spec, pod, self.nodes) {
            return Some(absence);
        }
        Some(*diagnose::pod(&spec.seed, pod, &self.events)?.failure.problem)
    }

    /// `None` if it lacks only what all replicas lack, since `status` names those images once.
    fn explain_damage(&self, served: &Served) -> Option<Problem> {
        if let Some(error) = served.read_error() {
            return Some(Problem::new(format!("it keeps a file that it cannot read, and tries again: {error}")));
        }
        let lost = Damage::lost_images(self.damage());
        if !served.damage.iter().any(|damage| damage.is_mendable(&lost)) {
            return None;
        }
        Some(Problem::new("some of its files are damaged, and it has not fixed them yet"))
    }
}
