//! The names that were asked for and not found. Anybody can ask, so the list is short, and holds only valid names.

use crate::name::{Reference, Repository};
use crate::probe;

pub const MAX_NAMES: usize = 200;

/// Each name with its count of requests, the most recent last.
#[derive(Default)]
pub struct Missing(Vec<(String, u64)>);

impl Missing {
    /// `upstream` is the host that a runtime means, when it asks us as a mirror. Gives whether the name counts.
    pub fn note(&mut self, name: &str, upstream: Option<&str>, reference: &Reference) -> bool {
        let repository =
            upstream.map_or_else(|| Repository::literal(name).ok(), |host| Repository::on_host(host, name));
        let Some(repository) = repository.filter(|_| !name.ends_with(probe::REPOSITORY)) else { return false };
        let name = format!("{repository}{reference}");
        let earlier = self.0.iter().position(|(own, _)| *own == name).map_or(0, |at| self.0.remove(at).1);
        if self.0.len() == MAX_NAMES {
            self.0.remove(0);
        }
        self.0.push((name, earlier + 1));
        true
    }

    /// A line of `COUNT NAME` for each.
    pub fn text(&self) -> String {
        self.0.iter().map(|(name, count)| format!("{count} {name}\n")).collect()
    }
}
