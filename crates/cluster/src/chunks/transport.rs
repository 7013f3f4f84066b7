//! Chooses how the payload travels.

use crate::model::{Command, Content, Observed, Purpose, Request, Result, Running, SeedSpec, Settings, Via};
use crate::placement::{Tried, replicas};
use crate::storage;
use ociseed_base::Problem;

/// Up to here, `auto` uses ConfigMaps.
pub const AUTO_LIMIT_BYTES: u64 = 64 << 20;
/// etcd's default quota is 2 GiB. A replacement holds two payloads, and deleted ones stay until a compaction.
const FALLBACK_LIMIT_BYTES: u64 = 256 << 20;
/// Past this, not even `--via configmap` is obeyed.
const CHOSEN_LIMIT_BYTES: u64 = 512 << 20;

/// The one that the user has chosen, in this run or for the running seed. A run that has no sources keeps the seed's,
/// and so does a change of a stream, whose images would otherwise have to be read back.
pub fn chosen(command: &Command, settings: &Settings, running: &Running) -> Option<Via> {
    if let Some(via) = settings.chosen_via() {
        return Some(via);
    }
    let old = running.spec()?;
    let keeps_it = !command.has_sources() || (command.continues() && old.is_stream());
    keeps_it.then(|| old.via())
}

pub fn choose(
    request: &Request,
    settings: &Settings,
    content: &Content,
    observed: &Observed,
    tried: &Tried,
) -> Result<Via, Problem> {
    let command = &request.command;
    let no_stream = why_no_stream(request, settings, observed, tried);
    match (chosen(command, settings, &observed.running), no_stream) {
        (Some(Via::Stream), Some(problem)) if !command.has_sources() => Err(problem),
        (Some(Via::Stream), Some(problem)) => Err(problem.hint("or use --via configmap")),
        (Some(via), _) => Ok(via),
        (None, Some(_)) => Ok(Via::ConfigMap),
        (None, None) => {
            // Only a stream's replicas feed each other. Each replica in ConfigMaps would be fed by the API server.
            let fans_out = replicas::fan_out(command, settings, observed.known_nodes()).is_some();
            Ok(if content.is_small && !fans_out { Via::ConfigMap } else { Via::Stream })
        }
    }
}

pub fn why_no_stream(request: &Request, settings: &Settings, observed: &Observed, tried: &Tried) -> Option<Problem> {
    let why = match &tried.stream {
        Some(why) => why,
        None if !observed.rights.allow(Purpose::Stream) => "you lack the permission for pods/exec",
        None => return storage::choose(request, settings, observed, tried).err(),
    };
    let problem = Problem::new(format!("the payload cannot be streamed: {why}"));
    Some(problem.hint("get the permission for pods/exec, and a connection to the API server that allows WebSockets"))
}

/// Says why, if `auto` takes a running seed out of ConfigMaps.
pub fn outgrowth(spec: &SeedSpec, running: &Running) -> Option<String> {
    let was_in_etcd = running.finished_spec().is_some_and(|old| !old.is_stream());
    if !was_in_etcd || !spec.is_stream() || spec.settings.chosen_via().is_some() {
        return None;
    }
    Some(format!(
        "The images are over {} MiB, so the seed leaves ConfigMaps and becomes a stream. --via configmap keeps it there, up to {} MiB.",
        AUTO_LIMIT_BYTES >> 20,
        CHOSEN_LIMIT_BYTES >> 20
    ))
}

/// The most that a seed with these settings may put into etcd.
pub fn limit(settings: &Settings) -> u64 {
    if settings.via.is_some() { CHOSEN_LIMIT_BYTES } else { FALLBACK_LIMIT_BYTES }
}

/// For a payload over the [`limit`]. `no_stream` is why `auto` has chosen etcd all the same.
pub fn too_large(settings: &Settings, no_stream: Option<Problem>) -> Problem {
    let mib = limit(settings) >> 20;
    let over = Problem::new(format!("the payload is over {mib} MiB, which is more than is safe to put into etcd"));
    match no_stream {
        Some(no_stream) => no_stream.including(over).hint("or seed fewer images at a time"),
        None => over.hint("use --via stream"),
    }
}
