//! Which exposures are worth trying and in what order, who proves them, and what to say when none is left.

use crate::model::{Expose, Exposure, Failure, Fault, Health, Inputs, Node, Options, POD_SECURITY, Purpose, SeedSpec};
use crate::placement::{Tried, injector_for};
use ociseed_base::Problem;
use ociseed_kube::Refusal;

const POD_SECURITY_FAULT: Fault = Fault::Exposure(Some(Refusal::PodSecurity));

/// Each that `--expose` allows, with the reason if it is already ruled out. A running seed's comes first.
pub fn candidates(inputs: &Inputs, tried: &Tried) -> Vec<(Exposure, Option<Failure>)> {
    let (options, facts) = (&inputs.options, &inputs.facts);
    let alive: Vec<&Node> = facts.known_nodes().iter().filter(|node| node.is_alive_linux()).collect();
    let all = |holds: fn(&&Node) -> bool| !alive.is_empty() && alive.iter().all(holds);
    let has_no_pod_network = all(|node| node.health == Health::NoPodNetwork);
    let is_ipv6_only = all(|node| !node.addresses.is_empty() && node.addresses.iter().all(|address| address.is_ipv6()));
    let unpermitted = facts.rights.problem(&[Purpose::Relays], &options.seed.namespace);

    let obstacle = |exposure| match exposure {
        Exposure::NodePort | Exposure::Relayed if has_no_pod_network => {
            Some(Problem::new("no node has a pod network yet"))
        }
        Exposure::NodePort => {
            is_ipv6_only.then(|| Problem::new("the nodes have only IPv6, where a NodePort does not answer on loopback"))
        }
        Exposure::Pinned if facts.nodes.is_none() && unpermitted.is_none() => {
            Some(Problem::new("it needs a node's address, and you may not list nodes"))
        }
        Exposure::Relayed | Exposure::Pinned => unpermitted.clone(),
    };
    // Only a NodePort can be reached from outside, or from a node for which there is no injector.
    let is_for_outsiders = !options.settings.allowed().is_empty();
    let lacks_injector = alive.iter().any(|node| injector_for(inputs, node).is_err());
    let mut exposures = vec![Exposure::Relayed, Exposure::NodePort, Exposure::Pinned];
    exposures.sort_by_key(|own| !(*own == Exposure::NodePort && (is_for_outsiders || lacks_injector)));
    // An earlier release chose a NodePort where relays would keep pods out too.
    let is_settled = |old: &&SeedSpec| match old.exposure {
        Exposure::NodePort => old.admission.is_some() && (is_for_outsiders || old.settings.allowed().is_empty()),
        _ => !is_for_outsiders || !old.settings.allowed().is_empty(),
    };
    // Without a record, only the Service tells a NodePort from relays.
    let is_known =
        |old: &&SeedSpec| !inputs.running.is_unrecorded() || inputs.running.service.is_some() || old.is_pinned();
    let old = inputs.running.spec().filter(is_known).filter(is_settled).map(|old| old.exposure);
    // `add` and `repair` keep the kind that the seed has, since the other would need other rights of the nodes' network.
    let asked = Some(options.settings.expose)
        .filter(|own| *own != Expose::Auto)
        .or(old.filter(|_| options.continues()).map(Exposure::flag));
    exposures.retain(|exposure| asked.is_none_or(|own| own == exposure.flag()));
    exposures.sort_by_key(|exposure| Some(*exposure) != old);
    let failure = |exposure| tried.exposures.get(&exposure).cloned().or(obstacle(exposure).map(Failure::from));
    exposures.into_iter().map(|exposure| (exposure, failure(exposure))).collect()
}

pub fn is_last_exposure(exposure: Exposure, inputs: &Inputs, tried: &Tried) -> bool {
    candidates(inputs, tried).iter().all(|(other, obstacle)| *other == exposure || obstacle.is_some())
}

/// Why each exposure failed, and the one change that would open one.
pub fn none_left(mut failed: Vec<(Exposure, Failure)>, inputs: &Inputs) -> Problem {
    let is_pod_security = failed.iter().any(|(_, why)| why.fault == POD_SECURITY_FAULT);
    // A cause that has nothing to do with the exposure is told by itself.
    if let [(_, first), others @ ..] = &failed[..]
        && !is_pod_security
        && !others.is_empty()
        && others.iter().all(|(_, other)| other == first)
    {
        return *first.problem.clone();
    }
    if let Some((_, no_place)) = failed.iter().rev().find(|(_, why)| why.fault == Fault::NoPlace)
        && failed.iter().all(|(_, why)| !matches!(why.fault, Fault::Exposure(_)))
    {
        return *no_place.problem.clone();
    }
    // Both kinds of host network usually fail alike.
    failed.sort_by_key(|(exposure, _)| *exposure);
    failed.dedup_by(|(later, _), (earlier, why)| later.flag() == earlier.flag() && why.fault == POD_SECURITY_FAULT);
    let reasons = failed.into_iter().map(|(exposure, why)| (exposure, *why.problem));
    let problem = Problem::new("the nodes have no way to reach the seed").including_each(reasons);
    match inputs.options.settings.expose {
        _ if is_pod_security => problem.hint(how_to_allow_the_host(inputs)),
        Expose::NodePort => problem.hint("try --expose host-network"),
        _ => problem,
    }
}

pub fn how_to_allow_the_host(inputs: &Inputs) -> String {
    let seed = &inputs.options.seed;
    if inputs.facts.lacks_namespace() {
        return "allow the host network in the seed's new namespace with --pod-security privileged".into();
    }
    let label = format!("label namespace {} {POD_SECURITY}=privileged --overwrite", seed.namespace);
    format!("allow the host network with {}", seed.kubectl(&label))
}

/// What a namespace that is yet to be made will say to the host network. No dry run can show that.
pub fn new_namespace_refusal(options: &Options) -> Option<Failure> {
    let level = options.settings.policy.pod_security.as_ref().filter(|level| *level != "privileged")?;
    Some(Failure::refused(Refusal::PodSecurity, &format!("PodSecurity \"{level}\" does not allow the host network")))
}

/// The nodes that can prove a seed, the best first. One beside the seed's own proves the most.
pub fn witnesses<'a>(
    spec: &SeedSpec,
    inputs: &'a Inputs,
    is_doubtful: impl Fn(&str) -> bool,
    seed_node: Option<&str>,
) -> Vec<&'a Node> {
    let can_pull = |node: &&Node| node.can_run_the_probe() && (spec.is_pinned() || node.health == Health::Ready);
    let mut nodes: Vec<&Node> = inputs.facts.known_nodes().iter().filter(can_pull).collect();
    nodes.sort_by_key(|node| {
        (
            is_doubtful(&node.name),
            !inputs.options.is_target(node),
            Some(node.name.as_str()) == seed_node,
            node.is_cordoned,
        )
    });
    nodes
}
