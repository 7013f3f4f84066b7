//! The names that nodes asked for and a seed did not have.

use ociseed_images::Summary;
use ociseed_registry::http::MAX_MISSING_NAMES;
use ociseed_registry::name::ImageName;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Its JSON form is public.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Missing {
    pub name: String,
    pub requests: u64,
}

/// Adds up the replicas' lines of `COUNT NAME`, without what the seed has `held` since. The most wanted come first.
/// Only valid image names pass, so nothing in one can act on a terminal or a shell.
pub fn total<'a>(lists: impl Iterator<Item = &'a str>, held: &[Summary]) -> Vec<Missing> {
    let mut totals = BTreeMap::<String, u64>::new();
    for (requests, name) in lists.flat_map(str::lines).filter_map(|line| line.split_once(' ')) {
        if let (Ok(requests), Ok(name)) = (requests.parse(), ImageName::literal(name)) {
            let total = totals.entry(name.to_string()).or_default();
            *total = total.saturating_add(requests);
        }
    }
    for image in held {
        totals.remove(&image.name);
        totals.remove(&image.served);
    }
    let mut missing: Vec<Missing> = totals.into_iter().map(|(name, requests)| Missing { name, requests }).collect();
    missing.sort_by_key(|missing| Reverse(missing.requests));
    missing.truncate(MAX_MISSING_NAMES);
    missing
}
