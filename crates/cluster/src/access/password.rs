//! Writes the seed's Secrets. It changes the password and the key in steps, so that a relay and a replica always agree on both.

use super::keys::{self, Keys};
use super::secret::{self, Credentials};
use crate::model::{Component, Failure, OwnPod, Result, SeedSpec};
use crate::pods::short_hash;
use crate::run::{Session, wait};
use crate::survey::Doing;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Pod, Secret};
use ociseed_base::Problem;
use ociseed_kube::{Filter, Key};
use ociseed_registry::digest::Digest;
use ociseed_registry::http::{ACCESS_PATH, Access, CERTIFICATE_PATH};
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

/// The rules, which are empty if the seed has no pull secret, and the keys if it has those.
async fn stored(session: &Session) -> Result<(String, Option<Keys>)> {
    let read = async |key: Key| {
        let live = session.api.get::<Secret>(&key.name).await.doing("read the seed's Secrets")?;
        Ok::<_, Failure>(live.filter(|live| session.seed.owns(&live.metadata)))
    };
    let (pull, tls) = tokio::try_join!(read(secret::key(&session.seed)), read(keys::key(&session.seed)))?;
    Ok((pull.as_ref().map(secret::rules_in).unwrap_or_default().into(), tls.as_ref().and_then(Keys::in_secret)))
}

/// Which pods must be seen to have changed rules.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Receivers {
    Replicas,
    ReplicasAndRelays,
}

/// Makes the Secrets match `spec`, with the passwords and the keys that they have, or else new ones.
pub async fn apply(session: &Session, spec: &SeedSpec) -> Result<()> {
    let (old_rules, old_keys) = stored(session).await?;
    let keys = match &old_keys {
        Some(keys) => keys.clone(),
        None => Keys::new(&spec.seed)?,
    };
    let mut credentials = Credentials::in_rules(&old_rules, &keys.authority);
    let has_lost_its_keys = old_keys.is_none() && !credentials.certificates.is_empty();
    if has_lost_its_keys {
        let [tls, pull] = [keys::key(&spec.seed).name, secret::key(&spec.seed).name];
        session.events.warning(format!(
            "the Secret {tls} was lost or damaged, so the seed gets a new authority; copy {pull} again to where you had copied it"
        ));
    }
    if credentials.passwords.is_empty() {
        credentials.passwords.push(random()?);
    }
    if !credentials.certificates.contains(&keys.certificate) {
        credentials.certificates.push(keys.certificate.clone());
    }
    session.log.apply(&secret::object(spec, Some(&credentials))).await?;
    if secret::rules(spec, &credentials) != old_rules {
        // A relay's pulls depend only on the passwords and the certificates.
        let concerns_relays = old_rules.is_empty() || has_lost_its_keys;
        let receivers = if concerns_relays { Receivers::ReplicasAndRelays } else { Receivers::Replicas };
        let _ = timeout(SHORT_PATIENCE, deliver(session, spec, &credentials, receivers)).await;
    }
    session.log.apply(&keys::object(spec, Some(&keys))).await?;
    Ok(())
}

/// After the commit: ends what an earlier change has left of an old key or password, and makes new ones if `spec` says so.
pub async fn rotate(session: &Session, spec: &SeedSpec) -> Result<()> {
    let (rules, Some(keys)) = stored(session).await? else {
        return Err(Problem::new(format!("the Secret {} has gone", keys::key(&spec.seed).name)).into());
    };
    let mut credentials = Credentials::in_rules(&rules, &keys.authority);
    let set = async |credentials: &Credentials| {
        session.log.apply(&secret::object(spec, Some(credentials))).await?;
        deliver(session, spec, credentials, Receivers::ReplicasAndRelays).await
    };
    if credentials.certificates.len() > 1 {
        session.events.step("Ending the old key");
        deliver_key(session, spec, &keys).await?;
        credentials.certificates = vec![keys.certificate.clone()];
        set(&credentials).await?;
    }
    if session.request.is_by_the_watch() {
        return Ok(());
    }
    if credentials.passwords.len() > 1 {
        session.events.step("Ending the old password");
        set(&credentials).await?;
        credentials.passwords.truncate(1);
        set(&credentials).await?;
    }
    if spec.admission.as_ref().is_some_and(|admission| admission.has_old_password) {
        session.events.step("Changing the password and the key");
        // Pods are given the new password only when every replica takes it, and replicas the new key when every relay does.
        let keys = keys.renewed(&spec.seed)?;
        credentials.passwords.push(random()?);
        credentials.certificates.push(keys.certificate.clone());
        set(&credentials).await?;
        session.log.apply(&keys::object(spec, Some(&keys))).await?;
        deliver_key(session, spec, &keys).await?;
        credentials.passwords.reverse();
        credentials.certificates = vec![keys.certificate];
        set(&credentials).await?;
    }
    Ok(())
}

/// What a pod says at `path` once a change has reached it.
#[derive(Clone, Copy)]
struct Sign<'a> {
    path: &'static str,
    first_line: &'a str,
}

async fn live_pods(session: &Session) -> Result<Vec<Pod>> {
    let mut pods =
        session.api.list::<Pod>(&Filter::labels(session.seed.selector())).await.doing("list the seed's pods")?;
    pods.retain(|pod| pod.is_running() && !session.is_stranded(pod));
    Ok(pods)
}

/// Returns once each live replica says that it shows the certificate of `keys`.
async fn deliver_key(session: &Session, spec: &SeedSpec, keys: &Keys) -> Result<()> {
    let sign = Sign { path: CERTIFICATE_PATH, first_line: keys.certificate.as_str() };
    let pods = live_pods(session).await?;
    let replicas = pods.iter().filter(|pod| Component::Registry.includes(&pod.metadata));
    let deliveries = replicas.map(|pod| deliver_to(session, spec, pod, spec.pod_port(), sign));
    stream::iter(deliveries).buffer_unordered(PODS_AT_ONCE).try_collect().await
}

/// Returns once each live pod says that it has the rules with these credentials.
async fn deliver(session: &Session, spec: &SeedSpec, credentials: &Credentials, receivers: Receivers) -> Result<()> {
    let version = Access::version_of(&secret::rules(spec, credentials));
    let sign = Sign { path: ACCESS_PATH, first_line: &format!("{version} {version}") };
    let peers = spec.relays.as_ref().map_or(&[][..], |relays| &relays.peers);
    let pods = live_pods(session).await?;
    let mut deliveries = Vec::new();
    for pod in &pods {
        if let Some(port) = port_to_ask(pod, spec, receivers) {
            deliveries.push(deliver_to(session, spec, pod, port, sign));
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

async fn deliver_to(session: &Session, spec: &SeedSpec, pod: &Pod, port: u16, sign: Sign<'_>) -> Result<()> {
    let mut tries = 0;
    let has_the_change = async || {
        let mark = format!("{} {tries}", short_hash(sign.first_line));
        tries += 1;
        refresh(session, pod, &mark).await?;
        for _ in 0..spec.questions_for_each_replica() {
            if ask_at(session, pod, port, sign.path).await.lines().next() != Some(sign.first_line) {
                return Ok(false);
            }
        }
        Ok(true)
    };
    if wait::until(session, has_the_change).await? {
        return Ok(());
    }
    let late = Problem::new(format!("the pod {} has not got the changed Secret in time", pod.name()));
    Err(late.hint("check its node, and your permission for pods/portforward").into())
}

/// A kubelet updates a mounted Secret at once only when the pod changes.
async fn refresh(session: &Session, pod: &Pod, mark: &str) -> Result<()> {
    session.log.merge(&Key::of(pod), json!({"metadata": {"annotations": {"ociseed/refreshed": mark}}})).await
}

/// Empty if it does not answer.
pub(super) async fn ask(session: &Session, pod: &Pod, port: u16) -> String {
    ask_at(session, pod, port, ACCESS_PATH).await
}

async fn ask_at(session: &Session, pod: &Pod, port: u16, path: &str) -> String {
    let answer = timeout(ANSWER_PATIENCE, session.api.tunnels.get(pod.name(), port, path, 1 << 20)).await;
    String::from_utf8_lossy(&answer.ok().and_then(Result::ok).unwrap_or_default()).into_owned()
}
