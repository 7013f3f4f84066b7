//! Checks and mends the running replicas: before a repair, before new replicas copy from them, and before a copy is erased.

use crate::model::{Command, Inputs, OwnPod, Record, Result, SeedSpec, Via};
use crate::run::{Session, wait};
use crate::storage::{self, Folder};
use crate::{stream, survey};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_registry::http::CHECK_PATH;
use tokio::time::timeout;

/// `spec` is what the seed is about to become, with this `revision`. Gives the names of the pods that have hashed their blobs.
pub async fn mend(session: &Session, inputs: &Inputs, spec: &SeedSpec, revision: &str) -> Result<Vec<String>> {
    let Some(old) = inputs.running.finished().filter(|old| !old.is_of_an_earlier_release()) else {
        return Ok(Vec::new());
    };
    let pods: Vec<&Pod> = inputs.running.serving().collect();
    let is_repair = matches!(inputs.options.command, Command::Repair);
    let feeds_new_replicas = inputs.options.continues() && old.revision != revision && old.spec.via == Via::Stream;
    if pods.is_empty() || !(is_repair || feeds_new_replicas || must_verify_first(inputs, spec, revision)) {
        return Ok(Vec::new());
    }
    session.events.step("Checking every blob");
    if old.spec.via != Via::Stream {
        check_unpacked(session, old, &pods).await?;
        return Ok(Vec::new());
    }
    // A replica that is to go stops before the others are filled, so it gives them its good blobs now.
    let is_whole = stream::mend(session, &old.spec, &pods).await?;
    if !is_whole && !inputs.options.has_sources() {
        refuse_to_erase(inputs, spec, revision)?;
    }
    Ok(pods.iter().map(|pod| pod.name().into()).collect())
}

/// Whether some copy is about to be erased, while others stay as they are. New replicas hash all that they are sent.
pub fn must_verify_first(inputs: &Inputs, spec: &SeedSpec, revision: &str) -> bool {
    let Some(old) = inputs.running.finished().filter(|old| old.revision == revision && old.spec.via == Via::Stream)
    else {
        return false;
    };
    let kept = storage::folders_of(spec);
    let is_alive = |folder: &Folder| inputs.facts.node(&folder.host.node).is_some_and(|node| !node.is_down());
    let all = Folder::all_of(&inputs.running.volumes, storage::folders_of(&old.spec));
    let has_leftovers = all.iter().any(|folder| !folder.is_among(&kept) && is_alive(folder));
    has_leftovers || !erased_copies(inputs, spec, revision).is_empty()
}

/// Where the running seed has a copy that `spec` does not keep.
fn erased_copies(inputs: &Inputs, spec: &SeedSpec, revision: &str) -> Vec<String> {
    let Some(old) = inputs.running.finished().filter(|old| old.spec.via == Via::Stream) else { return Vec::new() };
    if old.spec.folders().is_some() {
        let kept = storage::folders_of(spec);
        let erased = storage::folders_of(&old.spec).into_iter().filter(|folder| !folder.is_among(&kept));
        return erased.map(|folder| folder.host.node).filter(|node| !inputs.facts.is_gone(node)).collect();
    }
    let erases_some = spec.replicas < old.spec.replicas || (old.revision != revision && old.spec.has_volumes());
    if erases_some { vec!["one of its replicas".into()] } else { Vec::new() }
}

/// For a seed with damaged images. A copy that is away or cannot be read now may be all that is left of those.
pub fn refuse_to_erase(inputs: &Inputs, spec: &SeedSpec, revision: &str) -> Result<()> {
    let places = erased_copies(inputs, spec, revision);
    if places.is_empty() {
        return Ok(());
    }
    let message = format!("some images are damaged, and {} may have the only good copy", places.join(" or "));
    let hint = format!(
        "bring its replica back, or give the images that {} names to {}",
        spec.seed.command("status"),
        spec.seed.command("add SOURCE…")
    );
    Err(Problem::new(message).hint(hint).into())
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
