//! Reserves the relays' port. Any NodePort Service on that number would take the nodes' loopback traffic from them, and so
//! could serve or break every pull.

use crate::access::holding_node_port;
use crate::model::{
    Command, Component, Exposure, Failure, Fault, Inputs, Probe, Result, Running, Safeguard, Seed, SeedSpec, node_port,
};
use crate::pods::ObjectSettings;
use crate::run::Session;
use k8s_openapi::api::core::v1::Service;
use ociseed_kube::{Key, Kind, Object, Refusal};
use std::time::Duration;
use tokio::time::sleep;

const SUFFIX: &str = "-port";
/// kube-proxy, Cilium and Calico leave a Service with this label to another proxy, so it gets no rule.
const OTHER_PROXY: &str = "service.kubernetes.io/service-proxy-name";
/// By default, kube-proxy writes its rules once a second at most.
const PROXY_LAG: Duration = Duration::from_secs(5);
const UNPROVED: &str = "no pull has shown that reserving it would do no harm";

pub fn key(seed: &Seed) -> Key {
    Key::new(Kind::Service, format!("{}{SUFFIX}", seed.name))
}

pub fn reservation(spec: &SeedSpec) -> Option<Object> {
    if !spec.port_reservation.is_held() {
        return None;
    }
    let mut metadata = ObjectSettings::of(spec).metadata(SUFFIX, Component::Safeguard);
    metadata.labels.get_or_insert_default().insert(OTHER_PROXY.into(), "ociseed".into());
    Some(Object::from(&Service { metadata, spec: Some(holding_node_port(spec.port)), status: None }))
}

/// The port that the running seed's reservation holds.
pub fn reserved(seed: &Seed, running: &Running) -> Option<u16> {
    node_port(&running.inventory.objects.get(&key(seed))?.typed()?)
}

/// What a run is to try for `spec`.
pub fn plan(spec: &SeedSpec, inputs: &Inputs) -> Safeguard {
    let options = &inputs.options;
    if spec.exposure == Exposure::NodePort || !options.is_lasting() {
        return Safeguard::Needless;
    }
    match state_before(spec, inputs) {
        // Each try fails pulls for a moment.
        Safeguard::Harmful if !matches!(options.command, Command::Repair) => Safeguard::Harmful,
        Safeguard::Held => Safeguard::Held,
        Safeguard::Needless if options.probe == Probe::None => Safeguard::Needless,
        _ if options.probe == Probe::None => Safeguard::Missing(UNPROVED.into()),
        _ => Safeguard::Held,
    }
}

fn state_before(spec: &SeedSpec, inputs: &Inputs) -> Safeguard {
    match inputs.running.finished() {
        Some(old) if old.spec.port == spec.port && old.spec.exposure == spec.exposure => {
            old.spec.port_reservation.clone()
        }
        _ => Safeguard::Untried,
    }
}

/// The proof shows whether the cluster's proxy heeds the label only once the proxy has seen the Service, and nothing
/// tells when that is. So it waits after a new reservation, unless the run has made that before its pods.
pub async fn reserve_for_the_proof(session: &Session, spec: &mut SeedSpec, inputs: &Inputs) -> Result<()> {
    let key = key(&spec.seed);
    if session.log.is_checked(&key) {
        return Ok(());
    }
    let is_proved = session.log.exists(&key) && state_before(spec, inputs).is_held();
    reserve(session, spec).await?;
    if spec.port_reservation.is_held() && !is_proved {
        session.events.step(format!("Reserving port {}", spec.port));
        sleep(PROXY_LAG).await;
    }
    Ok(())
}

/// If that is refused, `spec` says so.
pub async fn reserve(session: &Session, spec: &mut SeedSpec) -> Result<()> {
    let Some(service) = reservation(spec) else { return Ok(()) };
    spec.port_reservation = match session.log.apply(&service).await {
        Ok(_) => return Ok(()),
        // Nobody else can have that number either.
        Err(failure) if failure.refusal() == Some(Refusal::PortOutOfRange) => Safeguard::Needless,
        Err(failure) if failure.refusal() == Some(Refusal::PortTaken) => return Err(failure),
        Err(Failure { fault: Fault::Refused(_), problem, .. }) => Safeguard::Missing(problem.message),
        Err(failure) => return Err(failure),
    };
    Ok(())
}

/// For a run in which no node has pulled. It gives up a reservation that no earlier run has proved either.
pub async fn release_if_unproved(session: &Session, spec: &SeedSpec, inputs: &Inputs) -> Result<Option<Safeguard>> {
    if !spec.port_reservation.is_held() || state_before(spec, inputs).is_held() {
        return Ok(None);
    }
    release(session).await?;
    Ok(Some(Safeguard::Missing(UNPROVED.into())))
}

pub async fn release(session: &Session) -> Result<()> {
    let key = key(&session.seed);
    if session.log.exists(&key) { session.log.remove(&key).await } else { Ok(()) }
}
