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

async fn stored_rules(session: &Session) -> Result<String> {
    let live = session.api.get::<Secret>(&secret::key(&session.seed).name).await.doing("read the pull secret")?;
    Ok(live.filter(|own| session.seed.owns(&own.metadata)).map(|own| secret::rules_in(&own).into()).unwrap_or_default())
}

/// Makes the Secret match `spec`, with the passwords that it has, or else a new one.
pub async fn apply(session: &Session, spec: &SeedSpec) -> Result<()> {
    let old = stored_rules(session).await?;
    let passwords = match secret::passwords(&old) {
        none if none.is_empty() => vec![random()?],
        kept => kept,
    };
    session.log.apply(&secret::object(spec, &passwords)).await?;
    if secret::rules(spec, &passwords) != old {
        // A relay uses only the passwords.
        let _ = timeout(SHORT_PATIENCE, deliver(session, spec, &passwords, old.is_empty())).await;
    }
    Ok(())
}

/// After the commit: ends the old password of an earlier change, and makes a new one if `spec` says so.
pub async fn rotate(session: &Session, spec: &SeedSpec) -> Result<()> {
    let mut passwords = secret::passwords(&stored_rules(session).await?);
    let set = async |passwords: &[String]| {
        session.log.apply(&secret::object(spec, passwords)).await?;
        deliver(session, spec, passwords, true).await
    };
    if passwords.len() > 1 {
        session.events.step("Ending the old password");
        set(&passwords).await?;
        passwords.truncate(1);
        set(&passwords).await?;
    }
    if spec.admission.as_ref().is_some_and(|own| own.has_old_password) {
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
async fn deliver(session: &Session, spec: &SeedSpec, passwords: &[String], to_relays: bool) -> Result<()> {
    let version = &Access::version_of(&secret::rules(spec, passwords));
    let port_of = |pod: &Pod| match pod.container()?.args.as_deref()? {
        arguments if !arguments.iter().any(|own| own.starts_with("--access=")) => None,
        _ if Component::Registry.includes(&pod.metadata) => Some(spec.pod_port()),
        [command, address, ..] if command == "relay" && to_relays => address.rsplit(':').next()?.parse().ok(),
        _ => None,
    };
    let pods = session.api.list::<Pod>(&Filter::labels(session.seed.selector())).await.doing("list the seed's pods")?;
    let live = pods
        .iter()
        .filter(|pod| pod.is_running() && !session.is_stranded(pod))
        .filter_map(|pod| Some((pod, port_of(pod)?)));
    let to_one = async |(pod, port): (&Pod, u16)| {
        let mut tries = 0..;
        let has_them = async || {
            let note = json!({"metadata": {"annotations": {"ociseed/refreshed": format!("{} {}", &version[..6], tries.next().unwrap_or_default())}}});
            session.log.merge(&Key::of(pod), note).await?;
            // A pinned replica is asked through a relay, which takes the replicas in turn.
            for _ in 0..if spec.is_pinned() { spec.replicas } else { 1 } {
                if ask(session, pod, port).await.lines().next() != Some(&format!("{version} {version}")) {
                    return Ok(None);
                }
            }
            Ok(Some(()))
        };
        let late = Problem::new(format!("the pod {} has not got the changed pull secret in time", pod.name()));
        Ok(wait::polling(session, has_them)
            .await?
            .ok_or(late.hint("check its node, and your permission for pods/portforward"))?)
    };
    stream::iter(live).map(Ok).try_for_each_concurrent(PODS_AT_ONCE, &to_one).await
}

/// Empty if it does not answer.
pub(super) async fn ask(session: &Session, pod: &Pod, port: u16) -> String {
    let answer = timeout(ANSWER_PATIENCE, session.api.tunnels.get(pod.name(), port, ACCESS_PATH, 1 << 20)).await;
    String::from_utf8_lossy(&answer.ok().and_then(Result::ok).unwrap_or_default()).into_owned()
}
