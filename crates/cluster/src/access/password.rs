//! Writes the pull secret, and changes the password in steps, so that a relay and a replica always have one in common.

use super::secret;
use crate::model::{Component, OwnPod, Result, SeedSpec};
use crate::run::{Session, wait};
use crate::survey::Doing;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Pod, Secret};
use ociseed_base::Problem;
use ociseed_kube::{Filter, Key};
use ociseed_registry::digest::Digest;
use ociseed_registry::http::{ACCESS_PATH, Access};
use serde_json::json;
use std::time::Duration;
use tokio::time::timeout;

const PODS_AT_ONCE: usize = 32;
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);
/// For a change that no later step depends on. The kubelets deliver it by themselves in the end.
const SHORT_PATIENCE: Duration = Duration::from_secs(15);

pub fn random() -> Result<String> {
    let mut bytes = [0; 32];
    ociseed_net::tls::provider()
        .secure_random
        .fill(&mut bytes)
        .map_err(|_| Problem::new("this machine gives no random numbers"))?;
    Ok(Digest::of(&bytes).hex()[..40].into())
}

/// Empty if the seed has no pull secret yet.
async fn stored_rules(session: &Session) -> Result<String> {
    match session.api.get::<Secret>(&secret::key(&session.seed).name).await.doing("read the pull secret")? {
        Some(live) if session.seed.owns(&live.metadata) => Ok(secret::rules_in(&live).into()),
        _ => Ok(String::new()),
    }
}

/// Which pods must be seen to have changed rules.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Receivers {
    Replicas,
    ReplicasAndRelays,
}

/// Makes the Secret match `spec`, with the passwords that it has, or else a new one.
pub async fn apply(session: &Session, spec: &SeedSpec) -> Result<()> {
    let old_rules = stored_rules(session).await?;
    let mut passwords = secret::passwords(&old_rules);
    if passwords.is_empty() {
        passwords.push(random()?);
    }
    session.log.apply(&secret::object(spec, &passwords)).await?;
    if secret::rules(spec, &passwords) != old_rules {
        // A relay's pulls depend only on the passwords, and those stay unless there were none.
        let receivers = if old_rules.is_empty() { Receivers::ReplicasAndRelays } else { Receivers::Replicas };
        let _ = timeout(SHORT_PATIENCE, deliver(session, spec, &passwords, receivers)).await;
    }
    Ok(())
}

/// After the commit: ends the old password of an earlier change, and makes a new one if `spec` says so.
pub async fn rotate(session: &Session, spec: &SeedSpec) -> Result<()> {
    if session.request.is_by_the_watch() {
        return Ok(());
    }
    let mut passwords = secret::passwords(&stored_rules(session).await?);
    let set = async |passwords: &[String]| {
        session.log.apply(&secret::object(spec, passwords)).await?;
        deliver(session, spec, passwords, Receivers::ReplicasAndRelays).await
    };
    if passwords.len() > 1 {
        session.events.step("Ending the old password");
        set(&passwords).await?;
        passwords.truncate(1);
        set(&passwords).await?;
    }
    if spec.admission.as_ref().is_some_and(|admission| admission.has_old_password) {
        session.events.step("Changing the password");
        // Pods are given the new one only when every replica takes it.
        passwords.push(random()?);
        set(&passwords).await?;
        passwords.reverse();
        set(&passwords).await?;
    }
    Ok(())
}

/// Returns once each live pod says that it has the rules with these passwords.
async fn deliver(session: &Session, spec: &SeedSpec, passwords: &[String], receivers: Receivers) -> Result<()> {
    let version = Access::version_of(&secret::rules(spec, passwords));
    let peers = spec.relays.as_ref().map_or(&[][..], |relays| &relays.peers);
    let pods = session.api.list::<Pod>(&Filter::labels(session.seed.selector())).await.doing("list the seed's pods")?;
    let mut deliveries = Vec::new();
    for pod in pods.iter().filter(|pod| pod.is_running() && !session.is_stranded(pod)) {
        if let Some(port) = port_to_ask(pod, spec, receivers) {
            deliveries.push(deliver_to(session, spec, pod, port, &version));
        } else if Component::Relay.includes(&pod.metadata)
            && pod.address(spec.port).is_some_and(|address| peers.contains(&address.ip()))
        {
            // It listens on its node's address once it knows that it is a peer.
            refresh(session, pod, &version[..6]).await?;
        }
    }
    stream::iter(deliveries).buffer_unordered(PODS_AT_ONCE).try_collect().await
}

/// `None` for a pod that need not have the rules.
fn port_to_ask(pod: &Pod, spec: &SeedSpec, receivers: Receivers) -> Option<u16> {
    let arguments = pod.arguments();
    if !arguments.iter().any(|argument| argument.starts_with("--access=")) {
        return None;
    }
    if Component::Registry.includes(&pod.metadata) {
        return Some(spec.pod_port());
    }
    match arguments {
        [command, address, ..] if command == "relay" && receivers == Receivers::ReplicasAndRelays => {
            address.rsplit(':').next()?.parse().ok()
        }
        _ => None,
    }
}

async fn deliver_to(session: &Session, spec: &SeedSpec, pod: &Pod, port: u16, version: &str) -> Result<()> {
    let mut tries = 0;
    let has_the_rules = async || {
        let mark = format!("{} {tries}", &version[..6]);
        tries += 1;
        refresh(session, pod, &mark).await?;
        for _ in 0..spec.questions_for_each_replica() {
            if ask(session, pod, port).await.lines().next() != Some(&format!("{version} {version}")) {
                return Ok(false);
            }
        }
        Ok(true)
    };
    if wait::until(session, has_the_rules).await? {
        return Ok(());
    }
    let late = Problem::new(format!("the pod {} has not got the changed pull secret in time", pod.name()));
    Err(late.hint("check its node, and your permission for pods/portforward").into())
}

/// A kubelet updates a mounted Secret at once only when the pod changes.
async fn refresh(session: &Session, pod: &Pod, mark: &str) -> Result<()> {
    session.log.merge(&Key::of(pod), json!({"metadata": {"annotations": {"ociseed/refreshed": mark}}})).await
}

/// Empty if it does not answer.
pub(super) async fn ask(session: &Session, pod: &Pod, port: u16) -> String {
    let answer = timeout(ANSWER_PATIENCE, session.api.tunnels.get(pod.name(), port, ACCESS_PATH, 1 << 20)).await;
    String::from_utf8_lossy(&answer.ok().and_then(Result::ok).unwrap_or_default()).into_owned()
}
