//! Chooses how the payload travels.

use crate::model::{Inputs, Purpose, Result, SeedSpec, Via};
use crate::placement::{Tried, replicas};
use crate::storage;
use ociseed_base::Problem;

/// Up to here, `auto` uses ConfigMaps.
pub const AUTO_LIMIT_BYTES: u64 = 64 << 20;
/// etcd's default quota is 2 GiB. A replacement holds two payloads, and deleted ones stay until a compaction.
const FALLBACK_LIMIT_BYTES: u64 = 256 << 20;
/// Past this, not even `--via configmap` is obeyed.
pub const CHOSEN_LIMIT_BYTES: u64 = 512 << 20;
const ALLOW_STREAMS: &str =
    "get the permission for pods/exec, and a connection to the API server that allows WebSockets";

/// The one that the user has chosen, in this run or for the running seed. A run that has no sources keeps the seed's,
/// and so does a change of a stream, whose images would otherwise have to be read back.
pub fn chosen(inputs: &Inputs) -> Option<Via> {
    let (options, old) = (&inputs.options, inputs.running.spec().map(|old| old.via));
    inputs
        .settings()
        .chosen_via()
        .or(old.filter(|old| !options.has_sources() || (options.continues() && *old == Via::Stream)))
}

pub fn choose(inputs: &Inputs, tried: &Tried) -> Result<Via, Problem> {
    match (chosen(inputs), no_stream(inputs, tried)) {
        (Some(Via::Stream), Some(problem)) if !inputs.options.has_sources() => Err(problem),
        (Some(Via::Stream), Some(problem)) => Err(problem.hint("or use --via configmap")),
        (Some(via), _) => Ok(via),
        // Only a stream's replicas feed each other. Each replica in ConfigMaps would be fed by the API server.
        (None, None) if !inputs.content.is_small || replicas::fan_out(inputs).is_some() => Ok(Via::Stream),
        (None, _) => Ok(Via::ConfigMap),
    }
}

fn no_stream(inputs: &Inputs, tried: &Tried) -> Option<Problem> {
    let unpermitted = (!inputs.facts.rights.allow(Purpose::Stream)).then_some("you lack the permission for pods/exec");
    let no_tunnel = |why| Problem::new(format!("the payload cannot be streamed: {why}")).hint(ALLOW_STREAMS);
    tried.stream.as_deref().or(unpermitted).map(no_tunnel).or_else(|| storage::choose(inputs, tried).err())
}

/// Why `auto` has put a large payload into ConfigMaps, if it has.
pub fn fallback(spec: &SeedSpec, inputs: &Inputs, tried: &Tried) -> Option<Problem> {
    no_stream(inputs, tried).filter(|_| spec.settings.via.is_none() && !inputs.content.is_small)
}

/// Says why, if `auto` takes a running seed out of ConfigMaps.
pub fn outgrowth(spec: &SeedSpec, inputs: &Inputs) -> Option<String> {
    let was_in_etcd = inputs.running.finished().is_some_and(|old| old.spec.via != Via::Stream);
    (was_in_etcd && spec.via == Via::Stream && spec.settings.chosen_via().is_none()).then(|| {
        format!(
            "The images are over {} MiB, so the seed leaves ConfigMaps and becomes a stream. --via configmap keeps it there, up to {} MiB.",
            AUTO_LIMIT_BYTES >> 20,
            CHOSEN_LIMIT_BYTES >> 20
        )
    })
}

/// The most that this seed may put into etcd.
pub fn limit(spec: &SeedSpec) -> u64 {
    if spec.settings.via.is_some() { CHOSEN_LIMIT_BYTES } else { FALLBACK_LIMIT_BYTES }
}

pub fn over_the_limit(limit: u64) -> Problem {
    Problem::new(format!("the payload is over {} MiB, which is more than is safe to put into etcd", limit >> 20))
}

/// For a payload over the [`limit`].
pub fn too_large(spec: &SeedSpec, fallback: Option<Problem>) -> Problem {
    let over = over_the_limit(limit(spec));
    match fallback {
        Some(no_stream) => no_stream.including(over).hint("or seed fewer images at a time"),
        None => over.hint("use --via stream"),
    }
}
