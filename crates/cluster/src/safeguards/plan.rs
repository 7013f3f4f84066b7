//! Which safeguards a run is to try. No I/O.

use super::{drain, port};
use crate::model::{Budget, Observed, Purpose, Request, Safeguard, Safeguards, SeedSpec};

/// The first release that keeps `unhealthyPodEvictionPolicy` by default. 1.25 refuses a budget with that field.
const EVICTION_POLICY_FROM: u32 = 27;

/// `spec` has all but its safeguards.
pub fn plan(spec: &SeedSpec, request: &Request, observed: &Observed) -> Safeguards {
    let budget = if !observed.rights.allow(Purpose::Budget) {
        Budget::NotAllowed
    } else if observed.minor_version.is_some_and(|minor| minor < EVICTION_POLICY_FROM) {
        Budget::Plain
    } else {
        Budget::Full
    };
    let has_one_node = match &observed.nodes {
        Some(nodes) => nodes.iter().filter(|node| node.os == "linux").count() == 1,
        None => observed.running.spec().is_some_and(|old| old.safeguards.has_one_node),
    };
    let port_reservation = port::plan(spec.port, spec.route(), request, &observed.running);
    let safeguards = Safeguards { budget, port_reservation, drain_hold: Safeguard::Untried, has_one_node };
    let drain_hold = drain::plan(&SeedSpec { safeguards: safeguards.clone(), ..spec.clone() }, observed);
    Safeguards { drain_hold, ..safeguards }
}
