//! Reserves the relays' port. Any NodePort Service on that number would take the nodes' loopback traffic from them, and so
//! could serve or break every pull.

use crate::access::holding_node_port;
use crate::model::{
    Command, Component, Failure, Fault, Probe, Request, Result, Route, Running, Safeguard, Seed, SeedSpec, node_port,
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
    if !spec.safeguards.port_reservation.is_held() {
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

/// What a run is to try for a seed with this `port` and `route`.
pub fn plan(port: u16, route: Route, request: &Request, running: &Running) -> Safeguard {
    if route == Route::NodePort || !request.command.is_lasting() {
        return Safeguard::Needless;
    }
    match state_before(port, route, running) {
        // Each try fails pulls for a moment.
        Safeguard::Harmful if !matches!(request.command, Command::Repair) || request.is_by_the_watch() => {
            Safeguard::Harmful
        }
        Safeguard::Held => Safeguard::Held,
        Safeguard::Needless if request.probe == Probe::None => Safeguard::Needless,
        _ if request.probe == Probe::None => Safeguard::Missing(UNPROVED.into()),
        _ => Safeguard::Held,
    }
}

fn state_before(port: u16, route: Route, running: &Running) -> Safeguard {
    match running.finished_spec() {
        Some(old) if old.port == port && old.route() == route => old.safeguards.port_reservation.clone(),
        _ => Safeguard::Untried,
    }
}

fn was_proved(spec: &SeedSpec, running: &Running) -> bool {
    state_before(spec.port, spec.route(), running).is_held()
}

/// Gives what has become of the reservation, unless this run has made it already.
///
/// A proof shows whether the cluster's proxy obeys the label only once the proxy has seen the Service, and nothing tells when
/// that is. So this waits after a new reservation, unless there is no pod yet: the proxy then learns of the Service first.
pub async fn reserve(session: &Session, spec: &SeedSpec, running: &Running) -> Result<Safeguard> {
    let planned = spec.safeguards.port_reservation.clone();
    let Some(service) = reservation(spec) else { return Ok(planned) };
    if session.log.is_checked(&service.key()) {
        return Ok(planned);
    }
    let is_proved = session.log.exists(&service.key()) && was_proved(spec, running);
    match session.log.apply(&service).await {
        Ok(_) => {}
        // Nobody else can have that number either.
        Err(failure) if failure.refusal() == Some(Refusal::PortOutOfRange) => return Ok(Safeguard::Needless),
        Err(failure) if failure.refusal() == Some(Refusal::PortTaken) => return Err(failure),
        Err(Failure { fault: Fault::Refused(_), problem, .. }) => return Ok(Safeguard::Missing(problem.message)),
        Err(failure) => return Err(failure),
    }
    if running.finished().is_some() && !is_proved {
        session.events.step(format!("Reserving port {}", spec.port));
        sleep(PROXY_LAG).await;
    }
    Ok(planned)
}

/// For a run in which no node has pulled. It gives up a reservation that no earlier run has proved either.
pub async fn release_if_unproved(session: &Session, spec: &SeedSpec, running: &Running) -> Result<Safeguard> {
    let reservation = &spec.safeguards.port_reservation;
    if !reservation.is_held() || was_proved(spec, running) {
        return Ok(reservation.clone());
    }
    release(session).await?;
    Ok(Safeguard::Missing(UNPROVED.into()))
}

pub async fn release(session: &Session) -> Result<()> {
    let key = key(&session.seed);
    if session.log.exists(&key) {
        session.log.remove(&key).await?;
    }
    Ok(())
}
