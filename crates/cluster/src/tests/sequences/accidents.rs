//! What people and machines do to a seed's objects and nodes between two runs.

use crate::tests::scripted::{Cluster, Store};
use proptest::prelude::*;
use serde_json::json;

const DELETABLE: [&str; 7] =
    ["statefulsets", "deployments", "daemonsets", "services", "secrets", "serviceaccounts", "poddisruptionbudgets"];

#[derive(Clone, Copy, Debug)]
pub enum Accident {
    DeleteOne(&'static str),
    DeleteTheRecord,
    /// Also the ServiceAccount, which has its copy.
    DeleteBothRecords,
    /// Only the nodes' folders and their volumes are left.
    DeleteAllInTheNamespace,
    DeleteAllPods,
    Scale(u32),
    /// Its disk goes with it, and an empty node joins.
    ReplaceNode(usize),
}

pub fn accident() -> impl Strategy<Value = Accident> {
    prop_oneof![
        2 => prop::sample::select(&DELETABLE[..]).prop_map(Accident::DeleteOne),
        1 => Just(Accident::DeleteTheRecord),
        1 => Just(Accident::DeleteBothRecords),
        1 => Just(Accident::DeleteAllInTheNamespace),
        1 => Just(Accident::DeleteAllPods),
        1 => (0..2u32).prop_map(Accident::Scale),
        1 => (0..3usize).prop_map(Accident::ReplaceNode),
    ]
}

impl Accident {
    /// As a restore of etcd from `backup` would.
    pub fn restore_records(cluster: &Cluster, backup: &Store) {
        for (resource, name) in [("configmaps", "seed-record"), ("serviceaccounts", "seed")] {
            if let Some(object) = backup.get(resource, "site", name) {
                cluster.state().store.put(resource, (*object).clone());
            }
        }
    }

    pub fn happen(self, cluster: &Cluster) {
        match self {
            Self::DeleteOne(resource) => {
                let store = &mut cluster.state().store;
                if let Some(object) = store.in_the_seeds_namespace(resource).first() {
                    store.remove(resource, object);
                }
            }
            Self::DeleteTheRecord => {
                let record = json!({"metadata": {"name": "seed-record", "namespace": "site"}});
                cluster.state().store.remove("configmaps", &record);
            }
            Self::DeleteBothRecords => {
                Self::DeleteTheRecord.happen(cluster);
                Self::DeleteOne("serviceaccounts").happen(cluster);
            }
            Self::DeleteAllInTheNamespace => {
                let store = &mut cluster.state().store;
                for resource in DELETABLE.into_iter().chain(["configmaps", "pods", "persistentvolumeclaims"]) {
                    for object in store.in_the_seeds_namespace(resource) {
                        store.remove(resource, &object);
                    }
                }
            }
            Self::DeleteAllPods => {
                let store = &mut cluster.state().store;
                for pod in store.seed_pods() {
                    store.remove("pods", &pod);
                }
            }
            Self::Scale(count) => {
                let store = &mut cluster.state().store;
                for resource in ["statefulsets", "deployments"] {
                    for workload in store.in_the_seeds_namespace(resource) {
                        store.edit(resource, &workload, |workload| workload["spec"]["replicas"] = count.into());
                    }
                }
            }
            Self::ReplaceNode(number) => replace_node(cluster, number),
        }
    }
}

fn replace_node(cluster: &Cluster, number: usize) {
    let state = &mut *cluster.state();
    let mut node = (*state.store.all("nodes")[number]).clone();
    let old_name = node["metadata"]["name"].as_str().unwrap().to_owned();
    state.store.remove("nodes", &node);
    for pod in state.store.seed_pods() {
        if pod["spec"]["nodeName"] == old_name {
            state.store.remove("pods", &pod);
        }
    }
    state.nodes.volumes.remove(&old_name);
    state.nodes.mirrored.remove(&old_name);
    let name = format!("node{}", state.store.history.len());
    node["metadata"] = json!({"name": name, "labels": {"kubernetes.io/hostname": name}});
    state.store.put("nodes", node);
}
