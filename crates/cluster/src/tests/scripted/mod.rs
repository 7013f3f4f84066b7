//! A cluster in memory, on tokio's paused clock. A test's rule sees each request, and can make it fail.

mod controllers;
mod kubelets;
mod server;
mod store;
mod tunnels;

pub use kubelets::Nodes;
pub use store::Store;

use ociseed_base::Events;
use ociseed_kube::Api;
use serde_json::json;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

/// One step of a run, as the cluster sees it. A stream has one for its opening, and one for each frame.
#[derive(Clone, Debug)]
pub struct Call {
    pub verb: String,
    /// Such as `pods`, or `exec`.
    pub resource: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Status(u16),
    /// The request has its effect, and then the connection breaks.
    LoseAnswer,
}

type Rule = Box<dyn FnMut(&Call, &mut Store) -> Verdict + Send>;

#[derive(Default)]
pub struct State {
    pub store: Store,
    pub nodes: Nodes,
    pub calls: Vec<Call>,
    /// Of the link to the API server. All uploads share it.
    pub bytes_a_second: Option<u32>,
    rule: Option<Rule>,
}

#[derive(Clone)]
pub struct Cluster {
    state: Arc<Mutex<State>>,
    link: Arc<tokio::sync::Mutex<()>>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::of(2)
    }

    /// Its controllers run for as long as the runtime does.
    pub fn of(nodes: usize) -> Self {
        let mut store = Store::default();
        controllers::add_nodes(&mut store, nodes);
        Self::start_from((store, Nodes::default()))
    }

    pub fn snapshot(&self) -> (Store, Nodes) {
        let state = self.state();
        (state.store.clone(), state.nodes.clone())
    }

    pub fn start_from((store, nodes): (Store, Nodes)) -> Self {
        let cluster =
            Self { state: Arc::new(Mutex::new(State { store, nodes, ..Default::default() })), link: Arc::default() };
        let shared = cluster.clone();
        tokio::spawn(async move {
            let mut changes = shared.state().store.changes();
            loop {
                tokio::time::sleep(Duration::from_millis(100)).await;
                changes.mark_unchanged();
                {
                    let State { store, nodes, .. } = &mut *shared.state();
                    kubelets::reconcile(store, nodes);
                    controllers::reconcile(store, nodes);
                }
                changes.changed().await.unwrap();
            }
        });
        cluster
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The record of calls starts anew.
    pub fn set_rule(&self, rule: impl FnMut(&Call, &mut Store) -> Verdict + Send + 'static) {
        let mut state = self.state();
        (state.rule, state.calls) = (Some(Box::new(rule) as Rule), Vec::new());
    }

    pub fn api(&self, namespace: &str) -> Api {
        let shared = self.clone();
        let client =
            kube::Client::new(tower::service_fn(move |request| server::answer(shared.clone(), request)), namespace);
        let mut api = Api::new(client, namespace, &Events::ignored());
        api.tunnels = Arc::new(self.clone());
        api
    }

    /// The index that a pull through the seed's Service gets.
    pub fn served(&self) -> Option<Vec<u8>> {
        let State { store, nodes, .. } = &*self.state();
        let indexes: Vec<_> = kubelets::endpoints(store, nodes).iter().map(|pod| nodes.index_of(pod)).collect();
        assert!(indexes.iter().all(|index| *index == indexes[0]), "the Service leads to pods with different images");
        indexes.into_iter().next()?
    }

    /// As `kubectl delete` would.
    pub fn delete(&self, resource: &str, name: &str) {
        let store = &mut self.state().store;
        let object = store.all(resource).into_iter().find(|object| object["metadata"]["name"] == name).unwrap();
        store.remove(resource, &object);
    }

    /// Makes a Deployment in the namespace `shop`, with a pod to which a webhook has added `sidecar`.
    pub fn inject_sidecar(&self, name: &str, sidecar: serde_json::Value) {
        let app = json!({"name": "app", "image": "127.0.0.1:30050/a.io/app:1"});
        let owned_by =
            |kind: &str, name: &str| json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1"}]);
        let spec = json!({"template": {"spec": {"containers": [app]}}});
        let set = format!("{name}-5d4f");
        let store = &mut self.state().store;
        store.put("deployments", json!({"metadata": {"name": name, "namespace": "shop"}, "spec": spec}));
        let metadata = json!({"name": set, "namespace": "shop", "ownerReferences": owned_by("Deployment", name)});
        store.put("replicasets", json!({"metadata": metadata, "spec": spec}));
        let metadata = json!({"name": format!("{set}-x"), "namespace": "shop", "labels": {"pod-template-hash": "5d4f"},
            "ownerReferences": owned_by("ReplicaSet", &set)});
        store.put("pods", json!({"metadata": metadata, "spec": {"containers": [app, sidecar]}}));
    }

    fn judge(&self, verb: &str, resource: &str, name: &str) -> Verdict {
        let State { store, rule, calls, .. } = &mut *self.state();
        let call = Call { verb: verb.into(), resource: resource.into(), name: name.into() };
        calls.push(call.clone());
        rule.as_mut().map_or(Verdict::Pass, |rule| rule(&call, store))
    }
}
