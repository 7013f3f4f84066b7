//! Gives each node that is to have a folder its place in a StatefulSet.

use crate::model::{FolderSet, Host};
use crate::pods;
use ociseed_node::Arch;

/// A node that is to have a replica, with what that runs in.
#[derive(Clone)]
pub struct Site {
    pub host: Host,
    pub arch: Arch,
    pub carrier: String,
}

/// A StatefulSet whose hosts are still being chosen. `None` is a free ordinal.
struct OpenSet {
    set: FolderSet,
    places: Vec<Option<Host>>,
}

/// Each site that one of the `old` sets has keeps its ordinal as far as possible, and so its pod.
pub fn arrange(
    old: &[FolderSet],
    mut sites: Vec<Site>,
    seed_id: &str,
    mut taken_suffixes: Vec<String>,
) -> Vec<FolderSet> {
    let mut sets = Vec::new();
    for set in old {
        let Some(first) = sites.iter().find(|site| set.hosts.contains(&site.host)) else { continue };
        let set = FolderSet { carrier: first.carrier.clone(), ..set.clone() };
        let mut places = Vec::new();
        for host in &set.hosts {
            let position = sites.iter().position(|site| site.host == *host && fits(&set, site));
            places.push(position.map(|position| sites.remove(position).host));
        }
        taken_suffixes.push(set.suffix.clone());
        sets.push(OpenSet { set, places });
    }

    for site in sites {
        if let Some(open) = sets.iter_mut().find(|open| fits(&open.set, &site)) {
            open.add(site.host);
            continue;
        }
        let taken: Vec<&str> = taken_suffixes.iter().map(String::as_str).collect();
        let suffix = pods::free_suffix(seed_id, &taken);
        taken_suffixes.push(suffix.clone());
        let set = FolderSet { suffix, arch: site.arch, carrier: site.carrier, first_ordinal: 0, hosts: Vec::new() };
        sets.push(OpenSet { set, places: vec![Some(site.host)] });
    }
    sets.into_iter().map(OpenSet::without_gaps).collect()
}

fn fits(set: &FolderSet, site: &Site) -> bool {
    set.arch == site.arch && set.carrier == site.carrier
}

impl OpenSet {
    fn add(&mut self, host: Host) {
        match self.places.iter_mut().find(|place| place.is_none()) {
            Some(place) => *place = Some(host),
            None => self.places.push(Some(host)),
        }
    }

    /// A StatefulSet's ordinals are a range. A gap at its start moves that start, and the last host fills any other.
    fn without_gaps(self) -> FolderSet {
        let Self { set, mut places } = self;
        let skipped = places.iter().take_while(|place| place.is_none()).count();
        places.drain(..skipped);
        while let Some(gap) = places.iter().position(Option::is_none) {
            places.swap_remove(gap);
        }
        FolderSet {
            first_ordinal: set.first_ordinal + skipped as u32,
            hosts: places.into_iter().flatten().collect(),
            ..set
        }
    }
}
