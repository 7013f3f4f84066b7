//! Settles a race of two seeds for one port, or for what a feature claims. A seed's lock cannot, since each has its own.
//!
//! A run writes a Lease that lists what it wants, and then reads the others. The earliest Lease wins.

use crate::features::Features;
use crate::model::{Component, Failure, Fault, Result, SeedSpec};
use crate::plan::checks;
use crate::pods::ObjectSettings;
use crate::run::Session;
use crate::survey::{self, Doing};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_base::Problem;
use ociseed_kube::{Kind, Metadata, Object};

const CLAIMS: &str = "ociseed/claims";

/// Gives what another seed has, or has claimed first.
pub async fn claim(session: &Session, spec: &SeedSpec, features: &Features) -> Result<Option<Problem>> {
    let Session { api, seed, .. } = session;
    let seed_port = format!("port {}", spec.port);
    let mut wanted = vec![seed_port.clone()];
    for feature in features.all() {
        wanted.extend(feature.claims(spec));
    }
    let mut lease = ObjectSettings::of(spec).lease(Component::Claim);
    lease.metadata.annotate(CLAIMS, wanted.join(","));
    match session.log.apply(&Object::from(&lease)).await {
        // Without a Lease of our own, we give way to every other.
        Ok(_) | Err(Failure { fault: Fault::Refused(_), .. }) => {}
        Err(failure) => return Err(failure),
    }

    let read_ours = async { api.get::<Lease>(lease.metadata.name()).await.doing("read the claim") };
    let (ours, others) = tokio::try_join!(read_ours, survey::of_other_seeds(api, seed, Kind::Lease, Component::Claim))?;
    let our_version = ours.and_then(|lease| version_of(&lease.metadata)).unwrap_or(u128::MAX);
    for (other, claim) in others.iter().filter(|(_, claim)| version_of(&claim.metadata) < Some(our_version)) {
        let mut claimed = claim.metadata.annotation(CLAIMS).unwrap_or_default().split(',');
        let Some(what) = claimed.find(|what| wanted.iter().any(|wanted| wanted == what)) else { continue };
        let mut problem = Problem::new(format!("{what} is already taken by the seed {other}, whose run is under way"));
        if what == seed_port {
            problem = problem.hint(checks::OTHER_PORT);
        }
        return Ok(Some(
            problem.hint(format!("if that run was killed, {} tells what is left of it", other.command("status"))),
        ));
    }
    // A run that has ended since the survey has no claim any more, but it has its seed.
    Ok(checks::port_clash(&survey::other_seeds(api, seed).await?, spec.port))
}

fn version_of(object: &ObjectMeta) -> Option<u128> {
    object.resource_version.as_ref()?.parse().ok()
}
