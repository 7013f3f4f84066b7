//! The objects that name images.

use crate::images::Summary;
use crate::manifests::ChartUse;
use crate::problem::Problem;
use std::collections::{BTreeMap, BTreeSet};

const SHOWN: usize = 20;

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
    pub fn new(found: Vec<User>, unknown: Vec<String>) -> Self {
        let (by_name, mut users) =
            (BTreeMap::from_iter(found.iter().map(|own| (&own.name, &own.images))), BTreeMap::<_, BTreeSet<_>>::new());
        for User { name, owner, images, .. } in &found {
            for image in images {
                let user = match owner.as_ref().map(|owner| (owner, by_name.get(owner))) {
                    None => name.clone(),
                    Some((owner, Some(current))) if !current.contains(image) => {
                        format!("{owner} (an earlier revision)")
                    }
                    // The owner stands for it, or has been deleted and takes it along.
                    Some(_) => continue,
                };
                users.entry(image.clone()).or_default().insert(user);
            }
        }
        let charts =
            found.iter().flat_map(|own| own.charts.iter().map(|chart| (chart.clone(), own.name.clone()))).collect();
        Self { users, charts, unknown }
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
