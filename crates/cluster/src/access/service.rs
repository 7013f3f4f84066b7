//! Points the seed's Service at the replicas of one revision.

use super::{objects, relays};
use crate::model::{Exposure, Failure, Record, Result, Route, SeedSpec, cluster_ip};
use crate::run::Session;
use crate::survey::Doing;
use k8s_openapi::api::core::v1::Service;
use ociseed_kube::{Key, Kind, Object};

/// Lets pulls reach only the old pods while new ones start. The first release's Service leads to any pod of the seed,
/// and a run that was killed may have left it at another.
pub async fn keep_on_old(session: &Session, old: &Record) -> Result<()> {
    if let Some(service) = objects::service_object(&old.spec, &old.revision) {
        session.log.apply(&Object::from(&service)).await?;
        session.log.accept(&Key::of(&service));
    }
    Ok(())
}

/// Lets pulls reach the pods of `revision`. Gives the exposure with the address at which relays and replicas find them.
pub async fn switch(session: &Session, spec: &SeedSpec, revision: &str) -> Result<Exposure> {
    // Relays would answer a pull that is meant for the NodePort, and a NodePort would capture the relays' traffic.
    if spec.route() == Route::NodePort {
        relays::remove(session, &objects::relay_prefix(&spec.seed), &[]).await?;
    }
    let Some(service) = objects::service_object(spec, revision) else {
        session.log.remove(&Key::new(Kind::Service, &spec.seed.name)).await?;
        return Ok(spec.exposure.clone());
    };
    session.log.apply(&Object::from(&service)).await.map_err(Failure::of_exposure)?;
    let live = session.api.get::<Service>(&spec.seed.name).await.doing("read the seed's Service")?;
    Ok(spec.exposure.with_cluster_ip(live.as_ref().and_then(cluster_ip)))
}
