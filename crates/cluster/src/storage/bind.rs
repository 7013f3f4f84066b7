//! Gives each replica its claims, and leads each claim to the right node's folder.

use super::folder::{Folder, Role};
use super::{claims, objects};
use crate::model::{Failure, Fault, OwnPod, Result, SeedSpec};
use crate::run::{Change, Session, wait};
use crate::survey::Doing;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_base::Problem;
use ociseed_kube::{Filter, Key, Metadata, Object, PodState, Refusal};
use serde_json::json;

/// Makes the claims of `spec`, and for nodes' folders the volumes too. It comes before the StatefulSets.
pub async fn bind(session: &Session, spec: &SeedSpec) -> Result<()> {
    // Binding may stop a replica, so one goes after the other.
    for slot in objects::slots(spec) {
        let claim_for = |role| objects::claim(spec, &slot, role);
        let outcome = match &slot.folder {
            Some(folder) => to_folder(session, folder, Role::BOTH.map(claim_for), &slot.pod_name()).await,
            None => of_class(session, &claim_for(Role::Data)).await,
        };
        let Err(mut failure) = outcome else { continue };
        // Another kind of storage may be allowed. A quota would count that too.
        if matches!(failure.fault, Fault::Refused(refusal) if refusal != Refusal::OverQuota) {
            failure.fault = Fault::Storage;
        }
        return Err(failure);
    }
    Ok(())
}

async fn of_class(session: &Session, claim: &PersistentVolumeClaim) -> Result<()> {
    let exists = session.log.exists(&Key::of(claim));
    match session.log.apply(&Object::from(claim)).await {
        Ok(_) => Ok(()),
        Err(failure) if exists && failure.refusal() == Some(Refusal::Other) => {
            Err(Failure { fault: Fault::NoGrowth, ..failure })
        }
        Err(failure) => Err(failure),
    }
}

/// Returns once both `claims` are bound to the volumes of `folder`. `pod` is the name of the one that may be using them.
pub async fn to_folder(
    session: &Session,
    folder: &Folder,
    claims: [PersistentVolumeClaim; 2],
    pod: &str,
) -> Result<()> {
    let bindings = Role::BOTH.into_iter().zip(claims).map(|(role, claim)| {
        let volume = folder.volume(&session.seed, role, claim.metadata.name());
        Binding { session, volume, claim, pod }.establish()
    });
    try_join_all(bindings).await?;
    Ok(())
}

/// A claim, and the volume that it is to have.
struct Binding<'a> {
    session: &'a Session,
    volume: PersistentVolume,
    claim: PersistentVolumeClaim,
    pod: &'a str,
}

impl Binding<'_> {
    async fn establish(self) -> Result<()> {
        if wait::until(self.session, async || self.advance().await).await? {
            return Ok(());
        }
        let problem = Problem::new(format!("{} was not bound to its volume in time", Key::of(&self.claim)));
        Err(problem.hint("check that the controller manager runs, and that no other pod uses the claim").into())
    }

    /// Does the next thing that is needed. Gives true when nothing is left to do.
    async fn advance(&self) -> Result<bool> {
        let log = &self.session.log;
        let (volume, claim) = self.read().await?;
        if let Some(claim) = &claim {
            let bound_to = claim.spec.as_ref().and_then(|spec| spec.volume_name.as_deref());
            let has_a_good_volume = volume.as_ref().is_some_and(|volume| {
                bound_to == Some(volume.metadata.name())
                    && !is_ending(&volume.metadata)
                    && self.reserves(volume, Some(claim))
            });
            if is_ending(&claim.metadata) || (bound_to.is_some() && !has_a_good_volume) {
                self.delete(claim).await?;
                return Ok(false);
            }
            if bound_to.is_some() {
                return Ok(claim.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Bound"));
            }
        }
        let Some(volume) = volume else {
            log.apply(&Object::from(&self.volume)).await?;
            return Ok(false);
        };
        if is_ending(&volume.metadata) {
            return Ok(false);
        }
        if !self.reserves(&volume, claim.as_ref()) {
            // The volume still names a claim that it had before, and Kubernetes never binds it again by itself.
            log.note(Change::ReboundClaims);
            let reference = json!({"name": self.claim.metadata.name(), "uid": null, "resourceVersion": null});
            log.merge(&Key::of(&volume), json!({"spec": {"claimRef": reference}})).await?;
        } else if volume.status.and_then(|status| status.phase).as_deref() == Some("Available") {
            // A claim that comes before the controller knows of its volume waits 15 seconds for the next look.
            log.apply(&Object::from(&self.claim)).await?;
        }
        Ok(false)
    }

    async fn read(&self) -> Result<(Option<PersistentVolume>, Option<PersistentVolumeClaim>)> {
        let Session { api, seed, .. } = self.session;
        let (volume, claim) = tokio::try_join!(
            api.get::<PersistentVolume>(self.volume.metadata.name()),
            api.get::<PersistentVolumeClaim>(self.claim.metadata.name())
        )
        .doing("read the seed's volumes")?;
        if volume.as_ref().is_some_and(|volume| !seed.owns(&volume.metadata)) {
            return Err(seed.name_clash(&Key::of(&self.volume)).into());
        }
        if claim.as_ref().is_some_and(|claim| !seed.owns(&claim.metadata)) {
            return Err(seed.name_clash(&Key::of(&self.claim)).into());
        }
        Ok((volume, claim))
    }

    /// Whether `volume` is for our claim: for the `live` one, or for whichever comes under its name.
    fn reserves(&self, volume: &PersistentVolume, live: Option<&PersistentVolumeClaim>) -> bool {
        let Some(reference) = volume.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()) else { return false };
        let live_uid = live.and_then(|claim| claim.metadata.uid.as_ref());
        reference.name == self.claim.metadata.name && (reference.uid.is_none() || reference.uid.as_ref() == live_uid)
    }

    /// A claim never changes its volume, and goes only when no pod on a node uses it.
    async fn delete(&self, claim: &PersistentVolumeClaim) -> Result<()> {
        let Session { api, seed, log, .. } = self.session;
        log.note(Change::ReboundClaims);
        log.discard(&Key::of(claim), claim.metadata.uid.as_deref()).await?;
        for pod in api.list::<Pod>(&Filter::named(self.pod)).await.doing("list the seed's pods")? {
            if seed.owns(&pod.metadata) && pod.node().is_some() {
                self.session.stop(&pod).await?;
            }
        }
        Ok(())
    }
}

fn is_ending(object: &ObjectMeta) -> bool {
    object.deletion_timestamp.is_some()
}

/// Waits until the volumes of a class have the size that their claims ask for. The check of their free space comes next,
/// so one that is late is only worth a warning.
pub async fn await_growth(session: &Session, pods: &[Pod]) -> Result<()> {
    let used: Vec<&str> = pods.iter().flat_map(|pod| pod.claim_names()).collect();
    let filter = Filter::labels(session.seed.selector());
    let have_grown = async || {
        let all = session.api.list::<PersistentVolumeClaim>(&filter).await.doing("list the seed's claims")?;
        Ok(!all.iter().any(|claim| used.contains(&claim.metadata.name()) && claims::is_growing(claim)))
    };
    if have_grown().await? {
        return Ok(());
    }
    session.events.step("Growing the volumes");
    if !wait::until(session, have_grown).await? {
        let warning = "the seed's volumes have not grown in time; some drivers grow one only when its pod restarts";
        session.events.warning(warning);
    }
    Ok(())
}
