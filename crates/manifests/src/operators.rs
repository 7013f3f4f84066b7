//! Tells an operator that starts pods. The names of their images may be in its program, where no search finds them.

use super::Searched;
use super::gitops::label_of;
use super::yaml::items;
use serde_json::Value;
use std::sync::Arc;

const WORKLOADS: [&str; 6] = ["pods", "deployments", "statefulsets", "daemonsets", "jobs", "cronjobs"];
const NAMED: usize = 3;

/// One for all of them.
pub fn note(all: &[Arc<Searched>]) -> Option<String> {
    let objects = || all.iter().flat_map(|searched| &searched.objects);
    objects().find(|object| object["kind"] == "CustomResourceDefinition")?;
    let mut roles = Vec::from_iter(objects().filter(|object| starts_pods(object)).map(label_of));
    roles.sort();
    roles.dedup();
    let more = roles.len().checked_sub(NAMED).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    roles.truncate(NAMED);
    roles.first()?;
    Some(format!(
        "An operator here may start pods of its own ({}{}). Images that are only compiled into it cannot be found, so also read its \
         vendor's list.",
        roles.join(", "),
        more.unwrap_or_default()
    ))
}

fn starts_pods(role: &Value) -> bool {
    let has = |list: &Value, words: &[&str]| items(list).iter().any(|own| words.iter().any(|word| own == word));
    items(&role["rules"])
        .iter()
        .any(|rule| has(&rule["verbs"], &["create", "*"]) && has(&rule["resources"], &WORKLOADS))
}
