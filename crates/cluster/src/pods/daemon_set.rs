//! What all our DaemonSets share.

use super::metadata::{ObjectSettings, selecting, with};
use crate::model::{Component, GROUP, mutation};
use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetSpec, DaemonSetUpdateStrategy, RollingUpdateDaemonSet};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// `id` follows the seed's name in its own.
pub fn daemon_set(
    settings: ObjectSettings,
    component: Component,
    id: &str,
    mut template: PodTemplateSpec,
) -> DaemonSet {
    template.metadata.get_or_insert_default().labels.get_or_insert_default().insert(GROUP.into(), id.into());
    // One dead node must not hold up the others.
    let rolling_update =
        Some(RollingUpdateDaemonSet { max_unavailable: Some(IntOrString::String("100%".into())), max_surge: None });
    let spec = DaemonSetSpec {
        revision_history_limit: Some(0),
        update_strategy: Some(DaemonSetUpdateStrategy { type_: Some("RollingUpdate".into()), rolling_update }),
        selector: selecting(with(&settings.seed.labels(component), [(GROUP, id)])),
        template: mutation::with_list(template),
        min_ready_seconds: None,
    };
    DaemonSet { metadata: settings.metadata(&format!("-{id}"), component), spec: Some(spec), status: None }
}
