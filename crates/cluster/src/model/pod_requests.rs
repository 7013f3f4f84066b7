//! What a pod takes of its node, as the scheduler counts it.

use k8s_openapi::api::core::v1::{PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use ociseed_kube::quantity::thousandths;
use std::collections::BTreeMap;

/// In thousandths, by resource name.
pub type Amounts = BTreeMap<String, i128>;

pub fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    let mut amounts = Amounts::new();
    for (resource, quantity) in quantities.into_iter().flatten() {
        if let Some(amount) = thousandths(&quantity.0) {
            amounts.insert(resource.clone(), amount);
        }
    }
    amounts
}

/// The most that it needs at any one time.
pub fn of_pod(spec: &PodSpec) -> Amounts {
    let mut lasting = Amounts::new();
    let mut peak = Amounts::new();
    for init in spec.init_containers.iter().flatten() {
        let mut together = requested(&init.resources);
        add(&mut together, &lasting);
        raise(&mut peak, &together);
        let is_a_sidecar = init.restart_policy.as_deref() == Some("Always");
        if is_a_sidecar {
            lasting = together;
        }
    }
    for container in &spec.containers {
        add(&mut lasting, &requested(&container.resources));
    }
    raise(&mut peak, &lasting);
    // What the pod as a whole asks for replaces the sum of its containers.
    peak.extend(requested(&spec.resources));
    add(&mut peak, &amounts(spec.overhead.as_ref()));
    peak.insert("pods".into(), 1000);
    peak
}

fn requested(resources: &Option<ResourceRequirements>) -> Amounts {
    amounts(resources.as_ref().and_then(|resources| resources.requests.as_ref()))
}

fn add(total: &mut Amounts, more: &Amounts) {
    for (resource, amount) in more {
        let sum = total.entry(resource.clone()).or_default();
        *sum = sum.saturating_add(*amount);
    }
}

fn raise(peak: &mut Amounts, other: &Amounts) {
    for (resource, amount) in other {
        let highest = peak.entry(resource.clone()).or_default();
        *highest = (*highest).max(*amount);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

    #[test]
    fn init_containers_sidecars_and_overhead_count() {
        let asking = |cpu: &str| json!({"name": "c", "resources": {"requests": {"cpu": cpu}}});
        let sidecar = json!({"name": "s", "restartPolicy": "Always", "resources": {"requests": {"cpu": "5m"}}});
        for (mut spec, expected) in [
            (json!({}), 30),
            (json!({"initContainers": [asking("25m")]}), 30),
            (json!({"initContainers": [asking("40m"), asking("35m")]}), 40),
            (json!({"initContainers": [sidecar]}), 35),
            (json!({"initContainers": [asking("40m"), sidecar]}), 40),
            (json!({"initContainers": [sidecar, asking("40m")]}), 45),
            (json!({"overhead": {"cpu": "7m"}}), 37),
            (json!({"overhead": {"cpu": "7m"}, "resources": {"requests": {"cpu": "1"}}}), 1007),
        ] {
            spec["containers"] = json!([asking("10m"), asking("20m")]);
            assert_eq!(of_pod(&from_value(spec.clone()).unwrap())["cpu"], expected, "{spec}");
        }
    }
}
