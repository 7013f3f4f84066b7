//! What the facts alone rule out. No I/O.

use crate::cluster::api::Kind;
use crate::cluster::record::registry_address;
use crate::cluster::survey::quantity::thousandths;
use crate::cluster::survey::{Facts, Node};
use crate::images::{Image, platform};
use crate::problem::Problem;
use k8s_openapi::api::core::v1::ResourceQuota;
use ociseed_registry::manifest::Platform;
use std::collections::BTreeSet;

/// A problem for images that no node can run, and warnings for those that only some can.
pub fn platforms(images: &[Image], nodes: &[Node]) -> (Option<Problem>, Vec<String>) {
    let wanted: BTreeSet<Platform> = nodes.iter().filter(|node| node.os == "linux").map(Node::platform).collect();
    let list = |platforms: &mut dyn Iterator<Item = &Platform>| {
        platforms.map(ToString::to_string).collect::<Vec<_>>().join(", ")
    };
    let (mut useless, mut warnings) = (Vec::new(), Vec::new());
    for image in
        images.iter().filter(|image| !image.platforms.is_empty() && image.alias_of.is_none() && !wanted.is_empty())
    {
        let offers = |wanted: &Platform| image.platforms.iter().any(|offered| platform::matches(wanted, offered));
        let lacking = list(&mut wanted.iter().filter(|wanted| !offers(wanted)));
        if !nodes.iter().any(|node| offers(&node.platform())) {
            useless.push(format!("{} has only {}", image.name, list(&mut image.platforms.iter())));
        } else if !lacking.is_empty() {
            warnings.push(format!("{} has nothing for the {lacking} nodes", image.name));
        }
    }
    let problem = Problem::new(format!("the nodes are {}, and cannot run these images:", list(&mut wanted.iter())))
        .hint("export the images for the nodes' platform, or pass --any-platform to seed them all the same");
    ((!useless.is_empty()).then(|| problem.details(useless)), warnings)
}

/// CRI-O refuses plain HTTP from 1.35, unless the node already has an entry that only a pull can show.
pub fn plain_http_advice(nodes: &[Node], port: u16) -> Option<String> {
    let refuses = |node: &&Node| {
        let version = node
            .runtime
            .strip_prefix("cri-o://")
            .unwrap_or_default()
            .split('.')
            .map_while(|part| part.parse::<u32>().ok());
        version.take(2).collect::<Vec<_>>() >= vec![1, 35]
    };
    let node = nodes.iter().find(refuses)?;
    Some(format!(
        "{} runs {}, which refuses plain HTTP. Unless such nodes have it already, put this into \
         /etc/containers/registries.conf.d/ociseed.conf on each, and reload CRI-O:\n  [[registry]]\n  location = \"{}\"\n  insecure = true",
        node.name,
        node.runtime,
        registry_address(port)
    ))
}

/// The API server knows only of NodePorts, not of another seed's relays.
pub fn port_clash(facts: &Facts, port: u16) -> Option<Problem> {
    let (other, _) = facts.other_seeds.iter().find(|(_, record)| record.port == port)?;
    Some(
        Problem::new(format!("port {port} is already taken by the seed {other}"))
            .hint("image names contain the port, so choose a free one with --port"),
    )
}

/// A dry run judges each object alone, so it cannot tell that they do not fit together.
pub fn object_quota(quotas: &[ResourceQuota], kind: Kind, needed: usize) -> Option<Problem> {
    let plural = kind.resource().1;
    quotas.iter().find_map(|quota| {
        let status = quota.status.as_ref()?;
        let left = [plural.to_owned(), format!("count/{plural}")].into_iter().filter_map(|name| {
            let amount = |map: Option<
                &std::collections::BTreeMap<_, k8s_openapi::apimachinery::pkg::api::resource::Quantity>,
            >| thousandths(&map?.get(&name)?.0);
            Some((amount(status.hard.as_ref())? - amount(status.used.as_ref()).unwrap_or(0)).max(0) / 1000)
        });
        let left = left.min().filter(|left| *left < needed as i128)?;
        let message = format!(
            "the quota {} leaves room for {left} more {plural}, and the seed needs {needed}",
            quota.metadata.name.as_deref()?
        );
        Some(Problem::new(message).hint("raise the quota, or use --via stream, which needs one ConfigMap"))
    })
}
