//! Checks and fixes the running replicas: before a repair, before new replicas copy from them, and before a copy is erased.

use crate::model::{Command, Observed, OwnPod, Record, Result, SeedSpec};
use crate::run::{Session, wait};
use crate::storage::{self, Folder};
use crate::{plan, stream, survey};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_registry::http::CHECK_PATH;
use tokio::time::timeout;

/// `spec` is what the seed is about to become. Gives the names of the pods that have hashed their blobs.
pub async fn check_and_fix(session: &Session, observed: &Observed, spec: &SeedSpec) -> Result<Vec<String>> {
    let command = &session.request.command;
    let Some(old) = observed.running.finished().filter(|old| old.has_checking_replicas()) else {
        return Ok(Vec::new());
    };
    let pods: Vec<&Pod> = observed.running.serving().collect();
    let feeds_new_replicas = command.continues() && old.spec.is_stream() && old.revision != plan::revision(spec);
    // The watch runs for each node that joins, and replicas check their blobs by themselves.
    let is_asked_for = matches!(command, Command::Repair) && !session.request.is_by_the_watch();
    let is_due = is_asked_for || feeds_new_replicas || must_verify_first(observed, spec);
    if pods.is_empty() || !is_due {
        return Ok(Vec::new());
    }
    session.events.step("Checking every blob");
    if !old.spec.is_stream() {
        check_unpacked(session, old, &pods).await?;
        return Ok(Vec::new());
    }
    // A replica that is to go stops before the others are filled, so it gives them its good blobs now.
    let is_whole = stream::fix_replicas(session, &old.spec, &pods).await?;
    if !is_whole && !command.has_sources() {
        refuse_to_erase(observed, spec)?;
    }
    Ok(pods.iter().map(|pod| pod.name().into()).collect())
}

/// Whether some copy is about to be erased, while others stay as they are. New replicas hash all that they are sent.
pub fn must_verify_first(observed: &Observed, spec: &SeedSpec) -> bool {
    let Some(old) = observed.running.finished() else { return false };
    if !old.spec.is_stream() || old.revision != plan::revision(spec) {
        return false;
    }
    let kept = storage::folders_of(spec);
    let is_alive = |folder: &Folder| observed.node(&folder.host.node).is_some_and(|node| !node.is_down());
    let has_leftovers =
        storage::known_folders(&observed.running).iter().any(|folder| !folder.is_among(&kept) && is_alive(folder));
    has_leftovers || !erased_copies(observed, spec).is_empty()
}

/// Where the running seed has a copy that `spec` does not keep.
fn erased_copies(observed: &Observed, spec: &SeedSpec) -> Vec<String> {
    let Some(old) = observed.running.finished().filter(|old| old.spec.is_stream()) else { return Vec::new() };
    if old.spec.storage.folders().is_some() {
        let kept = storage::folders_of(spec);
        let erased = storage::folders_of(&old.spec).into_iter().filter(|folder| !folder.is_among(&kept));
        return erased.map(|folder| folder.host.node).filter(|node| !observed.is_gone(node)).collect();
    }
    let leaves_its_volumes = old.spec.storage.has_volumes() && old.revision != plan::revision(spec);
    if spec.replicas < old.spec.replicas || leaves_its_volumes {
        vec!["one of its replicas".into()]
    } else {
        Vec::new()
    }
}

/// For a seed with damaged images. A copy that is away or cannot be read now may be all that is left of those.
pub fn refuse_to_erase(observed: &Observed, spec: &SeedSpec) -> Result<()> {
    let places = erased_copies(observed, spec);
    if places.is_empty() {
        return Ok(());
    }
    let message = format!("some images are damaged, and {} may have the only good copy", places.join(" or "));
    let [status, add] = ["status", "add SOURCE…"].map(|words| spec.seed.command(words));
    Err(Problem::new(message)
        .hint(format!("bring its replica back, or give the images that {status} names to {add}"))
        .into())
}

/// Such a pod unpacks its chunks again if it finds damage. One that does not answer is told of by `status`.
async fn check_unpacked(session: &Session, old: &Record, pods: &[&Pod]) -> Result<()> {
    for pod in pods {
        let request = session.api.tunnels.get(pod.name(), old.spec.pod_port(), CHECK_PATH, 1 << 20);
        let _ = timeout(session.timeout, request).await;
    }
    for pod in pods {
        let is_done = async || {
            let answers = survey::ask_damage(&session.api, pod, old, session.timeout).await.unwrap_or_default();
            Ok(answers.iter().all(|damage| !damage.is_checking))
        };
        wait::until(session, is_done).await?;
    }
    Ok(())
}
