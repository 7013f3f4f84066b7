//! Settles a race of two seeds for one port, or for the nodes' mirror. A seed's lock cannot, since each has its own.
//!
//! A run writes a Lease that lists what it wants, and then reads the others. The earliest Lease wins.

use super::checks;
use crate::mirror;
use crate::model::{Component, Failure, Fault, Result, SeedSpec};
use crate::pods::ObjectSettings;
use crate::run::Session;
use crate::survey::{self, Doing};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_base::Problem;
use ociseed_kube::{Kind, Metadata, Object};

const CLAIMS: &str = "ociseed/claims";

/// Gives what another seed has, or has claimed first.
pub async fn claim(session: &Session, spec: &SeedSpec) -> Result<Option<Problem>> {
    let (api, seed) = (&session.api, &session.seed);
    let mut wanted = vec![format!("port {}", spec.port)];
    wanted.extend(spec.mirror.iter().flat_map(|mirror| [format!("port {}", mirror.port), "the mirror".into()]));
    let mut lease = ObjectSettings::of(spec).lease(Component::Claim);
    lease.metadata.annotate(CLAIMS, wanted.join(","));
    match session.log.apply(&Object::from(&lease)).await {
        // Without a Lease of our own, we give way to every other.
        Ok(_) | Err(Failure { fault: Fault::Refused(_), .. }) => {}
        Err(failure) => return Err(failure),
    }
    let own = async { api.get::<Lease>(lease.metadata.name()).await.doing("read the claim") };
    let (own, others) = tokio::try_join!(own, survey::of_other_seeds(api, seed, Kind::Lease, Component::Claim))?;
    let version = |object: &ObjectMeta| object.resource_version.as_ref()?.parse::<u128>().ok();
    let own = own.and_then(|own| version(&own.metadata)).unwrap_or(u128::MAX);
    let clash = others.iter().filter(|(_, claim)| version(&claim.metadata) < Some(own)).find_map(|(other, claim)| {
        let what = claim.metadata.annotation(CLAIMS)?.split(',').find(|what| wanted.iter().any(|own| own == what))?;
        let problem = Problem::new(format!("{what} is already taken by the seed {other}, whose run is under way"));
        let problem = if what == wanted[0] { problem.hint(checks::OTHER_PORT) } else { problem };
        Some(problem.hint(format!("if that run was killed, {} tells what is left of it", other.command("status"))))
    });
    if clash.is_some() {
        return Ok(clash);
    }
    // A run that has ended since the survey has no claim any more, but it has its seed.
    let (seeds, mirror) = tokio::try_join!(survey::other_seeds(api, seed), mirror::other_mirror(session, spec))?;
    Ok(checks::port_clash(&seeds, spec.port).or(mirror))
}
