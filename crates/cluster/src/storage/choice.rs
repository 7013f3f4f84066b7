//! Chooses what is to hold a stream's images.

use super::folder::Folder;
use crate::model::{Medium, Observed, Purpose, Request, Result, Settings, Storage, StorageChoice};
use crate::placement::Tried;
use ociseed_base::Problem;

/// Where the kubelet runs in a container, as on Talos, it sees little of the node but its own folder.
const DEFAULT_PATH: &str = "/var/lib/kubelet/ociseed";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    Temporary,
    /// With the folder in which the seed gets one of its own.
    Node(String),
    Class(String),
}

/// A running seed stays on its lasting storage unless a flag says otherwise. `auto` never chooses temporary storage for
/// a seed that is to stay.
pub fn choose(request: &Request, settings: &Settings, observed: &Observed, tried: &Tried) -> Result<Choice, Problem> {
    let offers = Offers { namespace: &request.seed.namespace, observed, tried };
    match &settings.storage {
        Some(StorageChoice::Temporary) => return Ok(Choice::Temporary),
        Some(StorageChoice::Node(path)) => return offers.node(path.clone()),
        Some(StorageChoice::Class(name)) => return offers.class(Some(name)),
        Some(StorageChoice::Auto) | None => {}
    }
    if !request.command.is_lasting() {
        return Ok(Choice::Temporary);
    }
    match observed.running.finished_spec().map(|old| &old.storage) {
        Some(Storage::Node(_)) => return offers.node(None),
        Some(Storage::Class(claims)) => return offers.class(Some(&claims.class)),
        Some(Storage::Etcd(_) | Storage::Temporary) | None => {}
    }
    let prefers_class =
        settings.storage_size.is_some() || (observed.replaces_nodes() && offers.left_over_path().is_none());
    match (offers.node(None), offers.class(observed.classes.default.as_ref())) {
        (_, Ok(class)) if prefers_class => Ok(class),
        (Ok(choice), _) | (_, Ok(choice)) => Ok(choice),
        (Err(of_nodes), Err(of_class)) => Err(no_lasting_storage(of_nodes, of_class)),
    }
}

/// Tells which kinds of storage the cluster has for this user.
struct Offers<'a> {
    namespace: &'a str,
    observed: &'a Observed,
    tried: &'a Tried,
}

impl Offers<'_> {
    /// Where this seed, or an earlier one of its name, has folders.
    fn left_over_path(&self) -> Option<String> {
        Some(self.observed.running.volumes.iter().find_map(Folder::of)?.path)
    }

    fn node(&self, asked_path: Option<String>) -> Result<Choice, Problem> {
        self.require(Medium::Node, &[Purpose::Claims, Purpose::Volumes])?;
        let running = &self.observed.running;
        let old_path = running.finished_spec().and_then(|old| Some(old.storage.folders()?.path.clone()));
        let path = asked_path.or(old_path).or_else(|| self.left_over_path()).unwrap_or(DEFAULT_PATH.into());
        let is_in_use = running.spec().and_then(|old| old.storage.folders()).is_some_and(|old| old.path == path);
        if self.observed.nodes.is_none() && !is_in_use {
            return Err(Problem::new("you may not list nodes"));
        }
        Ok(Choice::Node(path))
    }

    fn class(&self, name: Option<&String>) -> Result<Choice, Problem> {
        self.require(Medium::Class, &[Purpose::Claims])?;
        let name = name.ok_or(Problem::new("the cluster has no default StorageClass"))?;
        if let Some(all) = &self.observed.classes.all
            && !all.contains(name)
        {
            return Err(Problem::new(format!("there is no StorageClass {name}"))
                .details(all.iter().map(|other| format!("the cluster has {other}")))
                .hint("name another with --storage-class, or use --storage node"));
        }
        Ok(Choice::Class(name.clone()))
    }

    fn require(&self, medium: Medium, rights: &[Purpose]) -> Result<(), Problem> {
        if let Some(reason) = self.tried.media.get(&medium) {
            return Err(reason.clone());
        }
        match self.observed.rights.problem(rights, self.namespace) {
            Some(missing_rights) => Err(missing_rights),
            None => Ok(()),
        }
    }
}

fn no_lasting_storage(of_nodes: Problem, of_class: Problem) -> Problem {
    Problem::new("there is no lasting storage for a stream")
        .including_each([("a folder on each node", of_nodes), ("a StorageClass", of_class)])
        .hint("name a class with --storage-class, or get the role ociseed-node-storage for --storage node")
        .hint("--storage temporary needs neither, but loses the images with the last pod")
}
