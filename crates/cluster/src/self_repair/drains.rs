//! Lets a drain finish where there is no node to wait for, as when the only one is about to reboot.
//!
//! A budget is suspended by one more requirement in its selector, which no pod meets. It then still has all that the spec
//! says, so `status` sees no change.

use super::{objects, plan};
use crate::model::{Node, Result, SeedSpec};
use crate::survey::Doing;
use crate::{placement, safeguards};
use ociseed_kube::{Api, Object};
use serde_json::{Value, json};

const NO_POD_HAS_THIS: &str = "ociseed/suspended";

/// For the watch, at each look. It writes only when a drain should wait and does not, or the other way round.
pub async fn adjust_budgets(api: &Api, spec: &SeedSpec, nodes: &[Node]) -> Result<()> {
    let Some(planned) = &spec.self_repair else { return Ok(()) };
    let is_usable =
        |node: &Node| plan::can_run(node, planned.arch) && placement::hindrance(node, &spec.placement).is_none();
    let has_no_node = !nodes.is_empty() && !nodes.iter().any(is_usable);
    // Our own comes last, since this pod may be evicted at once.
    if let Some(of_the_replicas) = safeguards::budget(spec) {
        set_suspended(api, spec, &of_the_replicas, has_no_node && nodes.len() == 1).await?;
    }
    if let Some(of_self_repair) = objects::budget(spec) {
        set_suspended(api, spec, &of_self_repair, has_no_node).await?;
    }
    Ok(())
}

async fn set_suspended(api: &Api, spec: &SeedSpec, budget: &Object, is_suspended: bool) -> Result<()> {
    let key = budget.key();
    let Some(live) = api.get_object(&key).await.doing(format!("read {key}"))? else { return Ok(()) };
    let requirements = if is_suspended { json!([{"key": NO_POD_HAS_THIS, "operator": "Exists"}]) } else { Value::Null };
    if spec.seed.owns(&live.metadata) && live.to_json()["spec"]["selector"]["matchExpressions"] != requirements {
        let patch = json!({"spec": {"selector": {"matchExpressions": requirements}}});
        api.merge(&key, patch).await.doing(format!("write {key}"))?;
    }
    Ok(())
}
