//! A namespace and a port of their own on one shared cluster, for tests that leave the nodes alone.

use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::{Outcome, Run};
use serde_json::Value;
use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

static SHARED: Mutex<Option<Arc<Testbed>>> = Mutex::new(None);

pub fn stop_shared_cluster() {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner).take();
}

pub struct Site {
    pub cluster: Arc<Testbed>,
    pub namespace: &'static str,
    /// The next one is free for it too.
    pub port: u16,
    before: BTreeSet<String>,
}

impl Site {
    /// `level` is its Pod Security level.
    pub fn new(namespace: &'static str, level: &str) -> Self {
        static PORT: AtomicU16 = AtomicU16::new(30002);
        let start = || Arc::new(Testbed::cluster("shared", "--nodes 2"));
        let cluster = SHARED.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(start).clone();
        cluster.add_namespace(namespace, level);
        Self { before: cluster.objects(Some(namespace)), cluster, namespace, port: PORT.fetch_add(2, Relaxed) }
    }

    /// Adds objects that are not the seed's, and must outlast it.
    pub fn furnish(&mut self, objects: &[Value]) {
        let place = |mut object: Value| {
            object["metadata"]["namespace"] = self.namespace.into();
            object
        };
        self.cluster.apply(&objects.iter().cloned().map(place).collect::<Vec<_>>());
        self.take_as_found();
    }

    pub fn take_as_found(&mut self) {
        self.before = self.objects();
    }

    pub fn objects(&self) -> BTreeSet<String> {
        self.cluster.objects(Some(self.namespace))
    }

    /// Each write to an object of the seed changes these.
    pub fn versions(&self) -> Vec<Value> {
        let objects = self.items("configmaps,services,serviceaccounts,secrets,deployments,pods");
        objects.iter().map(|object| object["metadata"]["resourceVersion"].clone()).collect()
    }

    pub fn ociseed(&self, line: &str) -> Command {
        self.cluster.ociseed(&format!("{line} -n {}", self.namespace))
    }

    pub fn kubectl(&self, line: &str) -> Command {
        self.cluster.kubectl(&format!("-n {} {line}", self.namespace))
    }

    pub fn items(&self, query: &str) -> Vec<Value> {
        self.cluster.items(&format!("{query} -n {}", self.namespace))
    }

    pub fn up(&self, layout: &Layout, flags: &str) -> Command {
        self.ociseed(&format!("up {} --port {} {flags}", layout.path().display(), self.port))
    }

    pub fn seed_pod(&self) -> Value {
        self.cluster.seed_pod(self.namespace)
    }

    /// What the seed's `APP` prints on the second node.
    pub fn run_app(&self) -> String {
        self.cluster.run_on("node2", &format!("127.0.0.1:{}/{APP}", self.port))
    }

    /// The same, where no proof has waited for the route to the seed's new pod.
    pub fn run_moved_app(&self) -> String {
        self.cluster.run_after_move("node2", &format!("127.0.0.1:{}/{APP}", self.port))
    }

    #[track_caller]
    pub fn assert_as_found(&self) {
        self.cluster.assert_holds(&self.before, Some(self.namespace));
    }

    #[track_caller]
    pub fn down(&self, flags: &str) -> Outcome {
        let outcome = self.ociseed(&format!("down {flags}")).ok();
        self.assert_as_found();
        outcome
    }
}

/// An image called `APP` that prints `message`.
pub fn app(message: &str) -> Layout {
    Layout::of_app(APP, message, 1000).0
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// The names of the `images` in a command's JSON output, sorted.
pub fn names_in(output: &Value) -> Vec<&str> {
    let mut names: Vec<&str> =
        output["images"].as_array().unwrap().iter().map(|image| image["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    names
}
