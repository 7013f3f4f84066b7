//! The objects that name images.

use super::pods::{Holder, PodImages};
use crate::images::Summary;
use crate::manifests::ChartUse;
use crate::problem::Problem;
use std::collections::{BTreeMap, BTreeSet};

const SHOWN: usize = 20;
/// The makers of pods that the search lists, so that one which is not found has been deleted.
const LISTED_CONTROLLERS: [&str; 5] = ["ReplicaSet", "StatefulSet", "DaemonSet", "Job", "ReplicationController"];

pub struct User {
    /// Such as `Deployment shop/web`.
    pub name: String,
    /// The workload whose earlier revision this is.
    pub owner: Option<String>,
    pub images: BTreeSet<String>,
    pub charts: Vec<ChartUse>,
}

#[derive(Default)]
pub struct Needs {
    /// By an image's name as it is written, with Docker Hub's defaults filled in.
    users: BTreeMap<String, BTreeSet<String>>,
    /// Each with its user.
    charts: BTreeSet<(ChartUse, String)>,
    /// What could not be listed or read.
    pub unknown: Vec<String>,
}

impl Needs {
    pub fn new(found: &[User], pods: PodImages, unknown: Vec<String>) -> Self {
        let by_name: BTreeMap<&String, &User> = found.iter().map(|user| (&user.name, user)).collect();
        let mut needs = Self { unknown, ..Self::default() };
        for User { name, owner, images, charts } in found {
            for image in images {
                let user = match owner.as_ref().map(|owner| (owner, by_name.get(owner))) {
                    None => name.clone(),
                    Some((owner, Some(current))) if !current.images.contains(image) => {
                        format!("{owner} (an earlier revision)")
                    }
                    // The owner stands for it, or has been deleted and takes it along.
                    Some(_) => continue,
                };
                needs.users.entry(image.clone()).or_default().insert(user);
            }
            needs.charts.extend(charts.iter().map(|chart| (chart.clone(), name.clone())));
        }
        for (image, holders) in pods.0 {
            let users = holders.into_iter().filter_map(|holder| user_of_pods(holder, &by_name));
            needs.users.entry(image).or_default().extend(users);
        }
        needs.users.retain(|_, users| !users.is_empty());
        needs
    }

    /// The releases and source objects that name `held` as their chart.
    pub fn users_of_chart<'a>(&'a self, held: &'a Summary) -> impl Iterator<Item = &'a String> {
        self.charts.iter().filter(|(chart, _)| chart.is_of(held)).map(|(_, user)| user)
    }

    pub fn images(&self) -> impl Iterator<Item = (&str, &BTreeSet<String>)> {
        self.users.iter().map(|(image, users)| (image.as_str(), users))
    }

    /// Of the images that `is_meant`, and of the charts among `held`.
    pub fn users(&self, is_meant: impl Fn(&str) -> bool, held: &[Summary]) -> Vec<String> {
        let of_images = self.images().filter(|(image, _)| is_meant(image)).flat_map(|(_, users)| users);
        let of_charts = held.iter().flat_map(|own| self.users_of_chart(own));
        BTreeSet::from_iter(of_images.chain(of_charts)).into_iter().cloned().collect()
    }

    /// Lists, below `heading`, who would be left without an image.
    pub fn listing(heading: &str, users: Vec<String>) -> Problem {
        let more = (users.len() > SHOWN).then(|| format!("and {} more", users.len() - SHOWN));
        Problem::new(heading).details(users.into_iter().take(SHOWN).chain(more))
    }

    /// The same, and what is not known counts as a user too. It has no details if nothing speaks against a removal.
    pub fn objection(&self, heading: &str, users: Vec<String>) -> Problem {
        let problem = Self::listing(heading, users);
        if self.unknown.is_empty() {
            return problem;
        }
        problem
            .details([format!(
                "perhaps more, since you may not list or read these in all namespaces: {}",
                self.unknown.join(", ")
            )])
            .hint("the role ociseed-workloads in docs/rbac/ allows that")
    }
}

/// The workload that the user knows these pods by. `None` if that has been deleted, and takes them along.
fn user_of_pods(holder: Holder, workloads: &BTreeMap<&String, &User>) -> Option<String> {
    match holder {
        Holder::More => Some("more pods".into()),
        Holder::Pod(name) => Some(name),
        Holder::Controller { kind, name } if !LISTED_CONTROLLERS.contains(&kind.as_str()) => Some(name),
        Holder::Controller { name, .. } => match &workloads.get(&name)?.owner {
            Some(owner) => workloads.contains_key(owner).then(|| owner.clone()),
            None => Some(name),
        },
    }
}
