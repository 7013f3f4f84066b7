//! Which routes are worth trying, and in what order.

use crate::cluster::options::Expose;
use crate::cluster::record::Route;
use crate::cluster::survey::{Health, Node};

/// Each route that `expose` allows, with the reason if the facts already rule it out. A running seed's comes first.
pub fn candidates(
    expose: Expose,
    nodes: Option<&[Node]>,
    current: Option<Route>,
) -> Vec<(Route, Option<&'static str>)> {
    let alive: Vec<&Node> = nodes.unwrap_or_default().iter().filter(|node| node.is_alive_linux()).collect();
    let all = |holds: fn(&&Node) -> bool| !alive.is_empty() && alive.iter().all(holds);
    let has_no_pod_network = all(|node| node.health == Health::NoPodNetwork);
    let is_ipv6_only = all(|node| !node.addresses.is_empty() && node.addresses.iter().all(|address| address.is_ipv6()));

    let obstacle = |route| match route {
        Route::NodePort | Route::Relayed if has_no_pod_network => Some("no node has a pod network yet"),
        Route::NodePort if is_ipv6_only => {
            Some("the nodes have only IPv6, where a NodePort does not answer on loopback")
        }
        Route::Pinned if nodes.is_none() => Some("it needs a node's address, and you may not list nodes"),
        _ => None,
    };
    let mut routes = vec![Route::NodePort, Route::Relayed, Route::Pinned];
    routes.retain(|route| expose == Expose::Auto || expose == route.exposure());
    routes.sort_by_key(|route| Some(*route) != current);
    routes.into_iter().map(|route| (route, obstacle(route))).collect()
}
