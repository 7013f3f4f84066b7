//! Clusters of two default nodes, which one test after another has to itself.

use crate::cluster::{PAUSE, Testbed};
use crate::process::{Run, eventually};
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Each with the objects that it had when it was new.
type Idle = Vec<(Testbed, BTreeSet<String>)>;

fn idle() -> MutexGuard<'static, Idle> {
    static IDLE: Mutex<Idle> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn idle_or_new() -> (Testbed, BTreeSet<String>) {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let found = idle().pop();
    found.unwrap_or_else(|| {
        let cluster = Testbed::cluster(&format!("pool{}", COUNT.fetch_add(1, Relaxed)), "--nodes 2");
        let objects = cluster.objects(None);
        (cluster, objects)
    })
}

/// For a test that changes only objects, taints, images and containerd's registry files. Those are reset afterwards.
pub fn borrow() -> Borrowed {
    Borrowed(Some(idle_or_new()))
}

/// For a test that kills, adds or reconfigures nodes. The cluster ends with it.
pub fn take() -> Testbed {
    idle_or_new().0
}

pub fn stop() {
    idle().clear();
}

pub struct Borrowed(Option<(Testbed, BTreeSet<String>)>);

impl std::ops::Deref for Borrowed {
    type Target = Testbed;

    fn deref(&self) -> &Testbed {
        &self.0.as_ref().unwrap().0
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        // Nothing is known of a cluster on which a test has failed.
        if let Some((cluster, objects)) = self.0.take().filter(|_| !std::thread::panicking()) {
            reset(&cluster, &objects);
            idle().push((cluster, objects));
        }
    }
}

fn reset(cluster: &Testbed, objects: &BTreeSet<String>) {
    eventually("the cluster to be as it was", || {
        let now = cluster.objects(None);
        now.difference(objects).for_each(|path| drop(cluster.api().delete(path)));
        now.is_subset(objects).then_some(())
    });
    let script = format!(
        "rm -rf /etc/containerd/certs.d /var/lib/kubelet/ociseed; mkdir /etc/containerd/certs.d
        ctr -n k8s.io images ls | awk 'NR == FNR {{ if ($1 == \"{PAUSE}\") own = $3; next }} FNR > 1 && $3 != own {{ print $1 }}' \
            <(ctr -n k8s.io images ls) - | xargs -r ctr -n k8s.io images rm"
    );
    for node in ["node1", "node2"] {
        let fit = json!({"spec": {"taints": null, "unschedulable": null}});
        cluster.api().merge(&format!("/api/v1/nodes/{node}"), &fit).unwrap();
        cluster.on(node, &script).ok();
    }
}
