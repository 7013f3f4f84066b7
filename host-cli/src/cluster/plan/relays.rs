//! Relays: one on each node's loopback, from a DaemonSet for each pair of architecture and carrier.

use super::placement::{Exclusions, Ranker};
use super::pod::required_nodes;
use super::{Planner, short_hash};
use crate::cluster::api::{Kind, Object};
use crate::cluster::options::Selection;
use crate::cluster::record::Placement;
use crate::cluster::seed::Component;
use crate::injectors::Arch;
use anyhow::Result;
use serde_json::json;
use std::collections::BTreeMap;

const GROUP: &str = "ociseed/group";

/// Nodes that run the injector inside the same image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub arch: Arch,
    pub carrier: String,
    pub nodes: Vec<String>,
    /// For the largest group of an architecture, which also takes nodes that join later: the nodes that it must not.
    pub all_but: Option<Vec<String>>,
}

/// What relays listen for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Door {
    /// The port in the image names.
    Seed,
    Mirror(u16),
}

impl Door {
    /// What follows the seed's name in the names of its DaemonSets.
    pub fn infix(self) -> String {
        match self {
            Self::Seed => "-relay-".into(),
            Self::Mirror(port) => format!("-mirror-{port}-"),
        }
    }
}

/// Where relays forward to.
#[derive(Clone, Debug)]
pub enum Upstream {
    Address(std::net::SocketAddr),
    /// The seed's Service, whose address is not known yet. The kubelet supplies it.
    Service,
}

impl Ranker<'_> {
    /// The groups, and the nodes that none covers, each with the reason.
    pub fn groups(&self, seed: &Placement, excluded: &Exclusions) -> (Vec<Group>, Vec<(String, String)>) {
        let Some(nodes) = self.nodes else {
            let group =
                Group { arch: seed.arch, carrier: seed.carrier.clone(), nodes: Vec::new(), all_but: Some(Vec::new()) };
            return (vec![group], Vec::new());
        };
        let (mut members, mut uncovered) = (BTreeMap::<_, Vec<String>>::new(), Vec::new());
        for node in nodes.iter().filter(|node| node.os == "linux") {
            match self.injector_for(node).and_then(|arch| Ok((arch, self.relay_carrier(node, seed, excluded)?))) {
                Ok(pair) => members.entry(pair).or_default().push(node.name.clone()),
                Err(reason) => uncovered.push((node.name.clone(), reason)),
            }
        }
        let group = |((arch, carrier), own): (&(Arch, String), &Vec<String>)| {
            let peers = || members.iter().filter(|((other, _), _)| other == arch);
            let is_largest = peers().rev().max_by_key(|(_, nodes)| nodes.len()).is_some_and(|(_, nodes)| nodes == own);
            let others = peers().filter(|(_, nodes)| *nodes != own).flat_map(|(_, nodes)| nodes);
            let all_but = is_largest.then(|| others.chain(uncovered.iter().map(|(name, _)| name)).cloned().collect());
            Group { arch: *arch, carrier: carrier.clone(), nodes: own.clone(), all_but }
        };
        (members.iter().map(group).collect(), uncovered)
    }
}

impl Planner<'_> {
    pub fn relay(&self, group: &Group, pull_secrets: &[String], door: Door, upstream: &Upstream) -> Result<Object> {
        let (own_port, component) = match door {
            Door::Seed => (self.port, Component::Relay),
            Door::Mirror(port) => (port, Component::Mirror),
        };
        let (host, port) = match upstream {
            Upstream::Address(address) => (address.ip().to_string(), address.port()),
            Upstream::Service => (
                format!("$({}_SERVICE_HOST)", self.options.seed.name.to_uppercase().replace('-', "_")),
                super::registry::POD_PORT,
            ),
        };
        let arguments = ["relay", &crate::cluster::record::registry_address(own_port), &host, &port.to_string()];
        let mut spec = self.injector_spec(group.arch, &group.carrier, pull_secrets, &arguments)?;
        spec["hostNetwork"] = true.into();
        spec["enableServiceLinks"] = matches!(upstream, Upstream::Service).into();
        spec["tolerations"] = json!([{"operator": "Exists"}]);
        spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = match &group.all_but {
            Some(others) => required_nodes(&Selection::default(), others),
            None => required_nodes(&Selection { names: group.nodes.clone(), ..Default::default() }, &[]),
        };
        let listens = json!({"host": "127.0.0.1", "port": own_port});
        spec["containers"][0]["startupProbe"] =
            json!({"tcpSocket": listens, "periodSeconds": 1, "failureThreshold": 60});

        let id = format!("{}{}-{}", door.infix(), group.arch, &short_hash(group.carrier.as_bytes())[..8]);
        let mut template = self.template(component, spec);
        template["metadata"]["labels"][GROUP] = id[1..].into();
        let mut selector = self.options.seed.labels(component);
        selector.insert(GROUP.into(), id[1..].into());
        let spec = json!({
            "revisionHistoryLimit": 0,
            // One dead node must not hold up the others.
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%"}},
            "selector": {"matchLabels": selector},
            "template": template,
        });
        Ok(self.object(Kind::DaemonSet, &id, component, json!({"spec": spec})))
    }
}
