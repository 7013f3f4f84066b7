//! Gives each replica its claims, and leads each claim to the right node's folder.

use super::folder::{Folder, Role};
use super::{claims, objects};
use crate::model::{Failure, Fault, Result, SeedSpec};
use crate::run::{Change, Session, wait};
use crate::survey::Doing;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use ociseed_base::Problem;
use ociseed_kube::{Filter, Key, Metadata, Object, PodState, Refusal};
use serde_json::json;

/// Makes the claims of `spec`, and for nodes' folders the volumes too. It comes before the StatefulSets.
pub async fn bind(session: &Session, spec: &SeedSpec) -> Result<()> {
    // Binding may stop a replica, so one goes after the other.
    for slot in objects::slots(spec) {
        let outcome = match &slot.folder {
            Some(folder) => {
                to_folder(session, folder, Role::BOTH.map(|role| objects::claim(spec, &slot, role)), &slot.pod_name())
                    .await
            }
            None => of_class(session, &objects::claim(spec, &slot, Role::Data)).await,
        };
        outcome.map_err(|failure| match failure.fault {
            Fault::Refused(refusal) if refusal != Refusal::OverQuota => Failure { fault: Fault::Storage, ..failure },
            _ => failure,
        })?;
    }
    Ok(())
}

async fn of_class(session: &Session, claim: &PersistentVolumeClaim) -> Result<()> {
    let exists = session.log.exists(&Key::of(claim));
    match session.log.apply(&Object::from(claim)).await {
        Err(failure) if exists && failure.refusal() == Some(Refusal::Other) => {
            Err(Failure { fault: Fault::NoGrowth, ..failure })
        }
        outcome => outcome.map(drop),
    }
}

/// Returns once both `claims` are bound to the volumes of `folder`. `pod` is the name of the one that may be using them.
pub async fn to_folder(
    session: &Session,
    folder: &Folder,
    claims: [PersistentVolumeClaim; 2],
    pod: &str,
) -> Result<()> {
    let binds = Role::BOTH.into_iter().zip(&claims).map(async |(role, claim)| {
        let volume = folder.volume(&session.seed, role, claim.metadata.name());
        let is_bound = wait::polling(session, async || step(session, &volume, claim, pod).await).await?;
        let problem = Problem::new(format!("{} was not bound to its volume in time", Key::of(claim)));
        is_bound.ok_or(Failure::from(
            problem.hint("check that the controller manager runs, and that no other pod uses the claim"),
        ))
    });
    try_join_all(binds).await.map(drop)
}

/// Does the next thing that is needed. Gives `Some` when nothing is left to do.
async fn step(
    session: &Session,
    volume: &PersistentVolume,
    claim: &PersistentVolumeClaim,
    pod: &str,
) -> Result<Option<()>> {
    let Session { api, seed, log, .. } = session;
    let (name, claim_name) = (volume.metadata.name(), claim.metadata.name());
    let (live_volume, live_claim) =
        tokio::try_join!(api.get::<PersistentVolume>(name), api.get::<PersistentVolumeClaim>(claim_name))
            .doing("read the seed's volumes")?;
    let found = [live_volume.as_ref().map(Object::from), live_claim.as_ref().map(Object::from)];
    if let Some(foreign) = found.iter().flatten().find(|own| !seed.owns(&own.metadata)) {
        return Err(seed.name_clash(&foreign.key()).into());
    }
    let is_volume_ending = found[0].as_ref().is_some_and(Object::is_terminating);
    let reference = live_volume.as_ref().and_then(|own| own.spec.as_ref()?.claim_ref.as_ref());
    let uid = live_claim.as_ref().and_then(|own| own.metadata.uid.as_deref());
    let is_reserved = reference
        .is_some_and(|own| own.name.as_deref() == Some(claim_name) && (own.uid.is_none() || own.uid.as_deref() == uid));
    let bound_to = live_claim.as_ref().and_then(|own| own.spec.as_ref()?.volume_name.as_deref());
    let is_wrong = bound_to.is_some_and(|own| own != name || is_volume_ending || !is_reserved);

    if is_wrong || found[1].as_ref().is_some_and(Object::is_terminating) {
        // A claim never changes its volume, and goes only when no pod on a node uses it.
        log.note(Change::ReboundClaims);
        log.discard(&Key::of(claim), uid).await?;
        let user = api.list::<Pod>(&Filter::named(pod)).await.doing("list the seed's pods")?.pop();
        if let Some(user) = user.filter(|own| seed.owns(&own.metadata) && own.node().is_some()) {
            session.stop(&user).await?;
        }
    } else if bound_to.is_some() {
        let phase = live_claim.as_ref().and_then(|own| own.status.as_ref()?.phase.as_deref());
        return Ok((phase == Some("Bound")).then_some(()));
    } else if live_volume.is_none() {
        log.apply(&Object::from(volume)).await?;
    } else if !is_reserved && !is_volume_ending {
        // The volume still names a claim that it had before, and Kubernetes never binds it again by itself.
        log.note(Change::ReboundClaims);
        log.merge(
            &Key::of(volume),
            json!({"spec": {"claimRef": {"name": claim_name, "uid": null, "resourceVersion": null}}}),
        )
        .await?;
    } else if !is_volume_ending && live_volume.and_then(|own| own.status?.phase).as_deref() == Some("Available") {
        // A claim that comes before the controller knows of its volume waits 15 seconds for the next look.
        log.apply(&Object::from(claim)).await?;
    }
    Ok(None)
}

/// Waits until the volumes of a class have the size that their claims ask for. The check of their free space comes next,
/// so one that is late is only worth a warning.
pub async fn await_growth(session: &Session, pods: &[Pod]) -> Result<()> {
    let (filter, mut is_told) = (Filter::labels(session.seed.selector()), false);
    let is_used = |claim: &&PersistentVolumeClaim| {
        let mut volumes = pods.iter().filter_map(|pod| pod.spec.as_ref()?.volumes.as_ref()).flatten();
        volumes
            .any(|own| own.persistent_volume_claim.as_ref().is_some_and(|own| own.claim_name == claim.metadata.name()))
    };
    let have_grown = async || {
        let claims = session.api.list::<PersistentVolumeClaim>(&filter).await.doing("list the seed's claims")?;
        let is_growing = claims.iter().filter(is_used).any(claims::is_growing);
        if is_growing && !std::mem::replace(&mut is_told, true) {
            session.events.step("Growing the volumes");
        }
        Ok((!is_growing).then_some(()))
    };
    if wait::polling(session, have_grown).await?.is_none() {
        session
            .events
            .warning("the seed's volumes have not grown in time; some drivers grow one only when its pod restarts");
    }
    Ok(())
}
