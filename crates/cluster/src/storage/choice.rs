//! Chooses what is to hold a stream's images.

use super::folder::Folder;
use crate::model::{Inputs, Medium, Purpose, Result, SeedSpec, Storage, StorageChoice};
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
pub fn choose(inputs: &Inputs, tried: &Tried) -> Result<Choice, Problem> {
    let (request, old) = (inputs.settings(), inputs.running.finished().map(|old| &old.spec));
    let left_over = inputs.running.volumes.iter().find_map(Folder::of).map(|folder| folder.path);
    let known_path = old.and_then(SeedSpec::folders).map(|own| own.path.clone()).or(left_over.clone());
    let on_nodes = |path: Option<String>| node(inputs, tried, path.or(known_path).unwrap_or(DEFAULT_PATH.into()));
    match (&request.storage, old.and_then(|old| old.storage.as_ref())) {
        (Some(StorageChoice::Temporary), _) => Ok(Choice::Temporary),
        (Some(StorageChoice::Node(path)), _) => on_nodes(path.clone()),
        (Some(StorageChoice::Class(name)), _) => class(inputs, tried, Some(name)),
        _ if !inputs.options.is_lasting() => Ok(Choice::Temporary),
        (_, Some(Storage::Node(_))) => on_nodes(None),
        (_, Some(Storage::Class(claims))) => class(inputs, tried, Some(&claims.class)),
        _ => {
            let prefers_class =
                request.storage_size.is_some() || (inputs.facts.replaces_nodes() && left_over.is_none());
            match (on_nodes(None), class(inputs, tried, inputs.facts.classes.default.as_ref())) {
                (_, Ok(class)) if prefers_class => Ok(class),
                (Ok(choice), _) | (_, Ok(choice)) => Ok(choice),
                (Err(of_nodes), Err(of_class)) => Err(none_lasts(of_nodes, of_class)),
            }
        }
    }
}

fn node(inputs: &Inputs, tried: &Tried, path: String) -> Result<Choice, Problem> {
    let is_running = inputs.running.spec().and_then(SeedSpec::folders).is_some_and(|old| old.path == path);
    let unlisted = (inputs.facts.nodes.is_none() && !is_running).then(|| Problem::new("you may not list nodes"));
    let unpermitted = inputs.facts.rights.problem(&[Purpose::Claims, Purpose::Volumes], &inputs.options.seed.namespace);
    tried.media.get(&Medium::Node).cloned().or(unpermitted).or(unlisted).map_or(Ok(Choice::Node(path)), Err)
}

fn class(inputs: &Inputs, tried: &Tried, name: Option<&String>) -> Result<Choice, Problem> {
    let unpermitted = inputs.facts.rights.problem(&[Purpose::Claims], &inputs.options.seed.namespace);
    tried.media.get(&Medium::Class).cloned().or(unpermitted).map_or(Ok(()), Err)?;
    let name = name.ok_or(Problem::new("the cluster has no default StorageClass"))?;
    match &inputs.facts.classes.all {
        Some(all) if !all.contains(name) => Err(Problem::new(format!("there is no StorageClass {name}"))
            .details(all.iter().map(|other| format!("the cluster has {other}")))
            .hint("name another with --storage-class, or use --storage node")),
        _ => Ok(Choice::Class(name.clone())),
    }
}

fn none_lasts(of_nodes: Problem, of_class: Problem) -> Problem {
    Problem::new("there is no lasting storage for a stream")
        .including_each([("a folder on each node", of_nodes), ("a StorageClass", of_class)])
        .hint("name a class with --storage-class, or get the role ociseed-node-storage for --storage node")
        .hint("--storage temporary needs neither, but loses the images with the last pod")
}
