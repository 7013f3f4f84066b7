//! A default StorageClass for a test cluster. Its volumes are folders that every node sees, as it would a network disk.

use crate::cluster::Testbed;
use serde_json::{Value, json};
use std::path::Path;
use std::time::Duration;

pub const CLASS: &str = "network";
const PROVISIONER: &str = "example.com/folders";

/// Makes, grows and deletes the volumes of [`CLASS`] until `work` is done.
pub fn while_provisioning(cluster: &Testbed, work: impl FnOnce() + Send) {
    let metadata = json!({"name": CLASS, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    cluster.apply(&[json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata,
        "provisioner": PROVISIONER, "allowVolumeExpansion": true, "volumeBindingMode": "WaitForFirstConsumer"})]);
    std::thread::scope(|scope| {
        let worker = scope.spawn(work);
        while !worker.is_finished() {
            reconcile(cluster);
            std::thread::sleep(Duration::from_millis(300));
        }
    });
}

fn reconcile(cluster: &Testbed) {
    let (api, is_ours) = (cluster.api(), |object: &Value| object["spec"]["storageClassName"] == CLASS);
    for claim in cluster.items("persistentvolumeclaims -n ociseed").into_iter().filter(is_ours) {
        let (metadata, size) = (&claim["metadata"], &claim["spec"]["resources"]["requests"]);
        let is_wanted = metadata["annotations"]["volume.kubernetes.io/selected-node"].is_string();
        if !is_wanted || !metadata["deletionTimestamp"].is_null() || claim["status"]["capacity"] == *size {
            continue;
        }
        let name = format!("pvc-{}", metadata["uid"].as_str().unwrap());
        let folder = cluster.file("volumes").join(&name);
        std::fs::create_dir_all(&folder).unwrap();
        let anywhere = json!([{"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}]);
        let spec = json!({"storageClassName": CLASS, "accessModes": ["ReadWriteOnce"], "capacity": size,
            "local": {"path": folder}, "nodeAffinity": {"required": {"nodeSelectorTerms": anywhere}},
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": "ociseed", "name": metadata["name"], "uid": metadata["uid"]}});
        let own = json!({"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": PROVISIONER}});
        // A write may meet another, or an object that has just gone. The next round tries again.
        let _ = api.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": own, "spec": spec}));
        if claim["status"]["phase"] == "Bound" {
            let _ = api.merge(&format!("{}/status", api.path_of(&claim)), &json!({"status": {"capacity": size}}));
        }
    }
    for volume in cluster.items("persistentvolumes").into_iter().filter(is_ours) {
        if ["Released", "Failed"].iter().any(|phase| volume["status"]["phase"] == *phase) {
            let _ = std::fs::remove_dir_all(Path::new(volume["spec"]["local"]["path"].as_str().unwrap()));
            let _ = api.delete(&api.path_of(&volume));
        }
    }
}
