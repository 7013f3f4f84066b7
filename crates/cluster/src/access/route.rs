//! Points the seed's Service at a pod.

use super::objects::{relay_prefix, service};
use super::relays;
use crate::model::{Exposure, Failure, Record, Result, SeedSpec, cluster_ip};
use crate::run::Session;
use crate::survey::Doing;
use k8s_openapi::api::core::v1::Service;
use ociseed_kube::{Key, Kind, Object};

/// Lets pulls reach only the old pod while a new one starts. The first release's Service leads to any pod of the seed,
/// and a run that was killed may have left it at another.
pub async fn keep_on_old(session: &Session, old: &Record) -> Result<()> {
    if let Some(service) = service(&old.spec, &old.revision) {
        session.log.apply(&Object::from(&service)).await?;
        session.log.accept(&Key::of(&service));
    }
    Ok(())
}

/// Lets pulls reach the pods of `spec`, and notes in it where relays and replicas find them.
pub async fn switch(session: &Session, spec: &mut SeedSpec, revision: &str) -> Result<()> {
    // Relays would answer a pull that is meant for the NodePort, and a NodePort would capture the relays' traffic.
    if spec.exposure == Exposure::NodePort {
        relays::remove(session, &relay_prefix(&spec.seed), &[]).await?;
    }
    let Some(service) = service(spec, revision) else {
        spec.service_ip = None;
        return session.log.remove(&Key::new(Kind::Service, &spec.seed.name)).await;
    };
    session.log.apply(&Object::from(&service)).await.map_err(Failure::of_exposure)?;
    let live = session.api.get::<Service>(&spec.seed.name).await.doing("read the seed's Service")?;
    spec.service_ip = live.as_ref().and_then(cluster_ip);
    Ok(())
}
