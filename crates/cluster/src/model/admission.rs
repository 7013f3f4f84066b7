//! Who gets into a seed without its password. This is part of the spec, and so of the record.

use super::exposure::Route;
use super::settings::Settings;
use ociseed_registry::digest::Digest;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Not;

/// For `--allow-from`.
pub const EVERYBODY: &str = "all";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "it is a released format")]
pub struct Admission {
    /// Where each node's connections come from. Empty unless a NodePort or a NetworkPolicy goes by that.
    pub nodes: NodeAddresses,
    /// Stands for `nodes` in a record that has no room for its lists of nodes. See [`digest_of`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub omitted_nodes: Option<Digest>,
    /// The Node objects did not tell all of those, so each new node must be asked to pull.
    pub has_learned: bool,
    pub isolation: Isolation,
    /// The password has been changed, and the one before it works until the next run.
    pub has_old_password: bool,
    /// The replicas have a key.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_tls: bool,
    /// The user may manage NetworkPolicies. The record stores this beside the admission.
    #[serde(skip)]
    pub may_have_network_policy: bool,
}

impl Admission {
    /// Whether the replicas or our NetworkPolicy let nodes in by their addresses.
    pub fn goes_by_addresses(&self, route: Route, settings: &Settings) -> bool {
        if settings.is_open() {
            return false;
        }
        match route {
            Route::NodePort => true,
            Route::Relayed => {
                self.isolation.ingress && self.may_have_network_policy && !self.isolation.cannot_name_nodes
            }
            Route::Pinned => false,
        }
    }
}

pub type NodeAddresses = BTreeMap<String, BTreeSet<IpAddr>>;

/// Tells whether the same nodes are meant, by their names alone: some of their addresses may have been learned.
pub fn digest_of<'a>(names: impl Iterator<Item = &'a String>) -> Digest {
    let sorted: BTreeSet<&String> = names.collect();
    Digest::of(serde_json::json!(sorted).to_string().as_bytes())
}

/// The directions in which the site's own NetworkPolicies deny the seed's pods whatever none allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Isolation {
    pub ingress: bool,
    pub egress: bool,
    /// The network plugin does not tell nodes by the addresses that we know. Our NetworkPolicy then opens the port to all, and
    /// the replicas decide whom they let in.
    #[serde(default, rename = "cannotNameNodes", skip_serializing_if = "Not::not")]
    pub cannot_name_nodes: bool,
}
