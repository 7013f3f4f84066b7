//! The objects that name images.

use super::pods::{Holder, PodImages};
use super::spelling::Spelling;
use ociseed_images::Summary;
use ociseed_manifests::ChartUse;
use std::collections::{BTreeMap, BTreeSet};

/// The makers of pods that the search lists, so that one which is not found has been deleted.
const LISTED_CONTROLLERS: [&str; 5] = ["ReplicaSet", "StatefulSet", "DaemonSet", "Job", "ReplicationController"];

#[derive(Clone)]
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

    /// All that name a chart, whichever.
    pub fn users_of_any_chart(&self) -> impl Iterator<Item = &String> {
        self.charts.iter().map(|(_, user)| user)
    }

    pub fn images(&self) -> impl Iterator<Item = (&str, &BTreeSet<String>)> {
        self.users.iter().map(|(image, users)| (image.as_str(), users))
    }

    /// Sorts the users by how they name an image of the seed on `port`.
    pub fn pullers(&self, port: u16) -> Pullers<'_> {
        let mut by_spelling = BTreeMap::<_, Vec<_>>::new();
        for (image, users) in &self.users {
            if let Some(spelling) = Spelling::parse(image, port) {
                by_spelling.entry(spelling).or_default().extend(users);
            }
        }
        Pullers { needs: self, by_spelling }
    }
}

pub struct Pullers<'a> {
    needs: &'a Needs,
    by_spelling: BTreeMap<Spelling, Vec<&'a String>>,
}

impl Pullers<'_> {
    /// Who names `image` in any way, as an image or as a chart.
    pub fn users_of(&self, image: &Summary) -> BTreeSet<String> {
        let mut users = self.users_by(&Spelling::all_of(image));
        users.extend(self.needs.users_of_chart(image).cloned());
        users
    }

    pub fn users_by<'s>(&self, spellings: impl IntoIterator<Item = &'s Spelling>) -> BTreeSet<String> {
        let found = spellings.into_iter().filter_map(|spelling| self.by_spelling.get(spelling));
        found.flatten().map(|user| (*user).clone()).collect()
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
