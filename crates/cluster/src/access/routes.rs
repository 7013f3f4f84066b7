//! Which routes are worth trying and in what order, and what to say when none is left.

use crate::model::{
    Expose, Failure, Fault, Health, Node, Observed, POD_SECURITY, Purpose, Request, Route, Running, Seed, Settings,
};
use crate::placement::{Tried, injector_for};
use ociseed_base::Problem;
use ociseed_kube::Refusal;
use std::net::IpAddr;

const POD_SECURITY_FAULT: Fault = Fault::Exposure(Some(Refusal::PodSecurity));

/// The routes that `--expose` allows, the best first. Each has the reason if it is already ruled out.
pub struct Routes(pub Vec<(Route, Option<Failure>)>);

impl Routes {
    pub fn new(request: &Request, settings: &Settings, observed: &Observed, tried: &Tried) -> Self {
        // Only a NodePort can be reached from outside, or from a node for which there is no injector.
        let is_for_outsiders = !settings.allowed().is_empty();
        let lacks_injector = alive_nodes(observed).any(|node| injector_for(&request.injectors, node).is_err());
        let mut routes = if is_for_outsiders || lacks_injector {
            vec![Route::NodePort, Route::Relayed, Route::Pinned]
        } else {
            vec![Route::Relayed, Route::NodePort, Route::Pinned]
        };

        let old = route_to_keep(settings, &observed.running);
        let kind = match (settings.expose, old) {
            // `add` and `repair` keep the kind that the seed has, since the other would need other rights of the nodes' network.
            (Expose::Auto, Some(old)) if request.command.continues() => old.flag(),
            (asked, _) => asked,
        };
        routes.retain(|route| kind == Expose::Auto || kind == route.flag());
        routes.sort_by_key(|route| Some(*route) != old);

        let why_not = |route| match tried.routes.get(&route) {
            Some(failure) => Some(failure.clone()),
            None if route == Route::NodePort && settings.requires_tls() => {
                let problem = Problem::new("a runtime may speak plain HTTP to it, which --require-tls refuses");
                Some(problem.hint(format!("{} takes that back", request.seed.command("add --no-require-tls"))).into())
            }
            None => obstacle(route, &request.seed.namespace, observed).map(Failure::from),
        };
        Self(routes.into_iter().map(|route| (route, why_not(route))).collect())
    }

    /// Those that are not ruled out.
    pub fn open(&self) -> Vec<Route> {
        self.0.iter().filter(|(_, failure)| failure.is_none()).map(|(route, _)| *route).collect()
    }
}

fn alive_nodes(observed: &Observed) -> impl Iterator<Item = &Node> {
    observed.known_nodes().iter().filter(|node| node.is_alive_linux())
}

/// That of the running seed, unless there is a reason to choose anew.
fn route_to_keep(settings: &Settings, running: &Running) -> Option<Route> {
    let old = running.spec()?;
    // Without a record, only the Service tells a NodePort from relays.
    if running.is_unrecorded() && running.service.is_none() && !old.is_pinned() {
        return None;
    }
    let is_for_outsiders = !settings.allowed().is_empty();
    let was_for_outsiders = !old.settings.allowed().is_empty();
    let still_fits = match old.route() {
        // A seed without a password has a NodePort where relays would keep pods out too.
        Route::NodePort => {
            old.admission.is_some() && !settings.requires_tls() && (is_for_outsiders || !was_for_outsiders)
        }
        Route::Relayed | Route::Pinned => !is_for_outsiders || was_for_outsiders,
    };
    still_fits.then(|| old.route())
}

fn obstacle(route: Route, namespace: &str, observed: &Observed) -> Option<Problem> {
    let holds_for_all =
        |test: fn(&Node) -> bool| alive_nodes(observed).next().is_some() && alive_nodes(observed).all(test);
    if route != Route::Pinned && holds_for_all(|node| node.health == Health::NoPodNetwork) {
        return Some(Problem::new("no node has a pod network yet"));
    }
    if route == Route::NodePort {
        if holds_for_all(|node| !node.addresses.is_empty() && node.addresses.iter().all(IpAddr::is_ipv6)) {
            return Some(Problem::new("the nodes have only IPv6, where a NodePort does not answer on loopback"));
        }
        return None;
    }
    if let Some(missing_rights) = observed.rights.problem(&[Purpose::Relays], namespace) {
        return Some(missing_rights);
    }
    if route == Route::Pinned && observed.nodes.is_none() {
        return Some(Problem::new("it needs a node's address, and you may not list nodes"));
    }
    None
}

/// Why each route failed, and the one change that would open one.
pub fn none_left(mut failed: Vec<(Route, Failure)>, seed: &Seed, asked: Expose, observed: &Observed) -> Problem {
    let is_pod_security = failed.iter().any(|(_, why)| why.fault == POD_SECURITY_FAULT);
    // A cause that has nothing to do with the route is told by itself.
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
    // Pod Security refuses both kinds of host network alike.
    failed.sort_by_key(|(route, _)| *route);
    failed.dedup_by(|(later, _), (earlier, why)| later.flag() == earlier.flag() && why.fault == POD_SECURITY_FAULT);
    let reasons = failed.into_iter().map(|(route, why)| (route, *why.problem));
    let problem = Problem::new("the nodes have no way to reach the seed").including_each(reasons);
    if is_pod_security {
        return problem.hint(how_to_allow_the_host(seed, observed));
    }
    if asked == Expose::NodePort {
        return problem.hint("try --expose host-network");
    }
    problem
}

pub fn how_to_allow_the_host(seed: &Seed, observed: &Observed) -> String {
    if observed.lacks_namespace() {
        return "allow the host network in the seed's new namespace with --pod-security privileged".into();
    }
    let label = format!("label namespace {} {POD_SECURITY}=privileged --overwrite", seed.namespace);
    format!("allow the host network with {}", seed.kubectl(&label))
}
