//! Mends the running replicas, before a repair and before new replicas copy from them.

use crate::cluster::k8s::PodState;
use crate::cluster::model::{Command, Inputs, OwnPod, Record, Result, SeedSpec, Via};
use crate::cluster::run::{Session, wait};
use crate::cluster::{storage, stream, survey};
use crate::problem::Problem;
use k8s_openapi::api::core::v1::Pod;
use ociseed_registry::http::CHECK_PATH;
use tokio::time::timeout;

/// `spec` is what the seed is about to become, with this `revision`.
pub async fn mend(session: &Session, inputs: &Inputs, spec: &SeedSpec, revision: &str) -> Result<()> {
    let Some(old) = inputs.running.finished().filter(|old| !old.is_of_an_earlier_release()) else { return Ok(()) };
    let (pods, is_repair) =
        (Vec::from_iter(inputs.running.serving()), matches!(inputs.options.command, Command::Repair));
    if is_repair && !pods.is_empty() {
        session.events.step("Checking every blob");
    }
    if old.spec.via != Via::Stream {
        return if is_repair { check_unpacked(session, old, &pods).await } else { Ok(()) };
    }
    let changes_it = inputs.options.continues() && old.revision != revision;
    if !is_repair && !changes_it {
        return Ok(());
    }
    if stream::mend(session, &old.spec, &pods, is_repair).await? || inputs.options.has_sources() {
        return Ok(());
    }
    let kept = storage::folders_of(spec);
    let doomed = storage::folders_of(&old.spec).into_iter().filter(|own| !own.is_among(&kept)).map(|own| own.host.node);
    let unseen = Vec::from_iter(
        doomed.filter(|node| !inputs.facts.is_gone(node) && pods.iter().all(|pod| pod.node() != Some(node))),
    );
    let message = format!("some images are damaged, and {} may have the only good copy", unseen.join(" or "));
    let hint = format!(
        "bring its replica back, or give the images that {} names to {}",
        spec.seed.command("status"),
        spec.seed.command("add SOURCE…")
    );
    if unseen.is_empty() { Ok(()) } else { Err(Problem::new(message).hint(hint).into()) }
}

/// Such a pod unpacks its chunks again if it finds damage. One that does not answer is told of by `status`.
async fn check_unpacked(session: &Session, old: &Record, pods: &[&Pod]) -> Result<()> {
    for pod in pods {
        let _ = timeout(session.timeout, session.api.tunnels.get(pod.name(), old.spec.pod_port(), CHECK_PATH, 1 << 20))
            .await;
    }
    for pod in pods {
        let is_done = async || {
            let damage = survey::ask_damage(&session.api, pod, old, session.timeout).await.unwrap_or_default();
            Ok(damage.iter().all(|own| !own.is_checking).then_some(()))
        };
        wait::polling(session, is_done).await?;
    }
    Ok(())
}
