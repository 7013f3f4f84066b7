//! Reads how a pull has ended, and tells the faults of a node's runtime from those of the network.

use crate::model::{Distribution, Node, registry_address};
use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod};
use ociseed_base::Problem;
use ociseed_kube::PodState;
use ociseed_node::runtime::Runtime;

/// A node's runtime has a setting that keeps it from the seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It insists on TLS.
    WantsTls,
    /// It asked another registry for a name on loopback.
    Diverted,
    /// The seed, or another registry in its place, has asked it for a password.
    Unauthorized,
    /// The pull has not ended, so its cause is unknown.
    Stalled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pull {
    /// With the image ID, where the node has reported one.
    Done(Option<String>),
    Failed(PullError),
    /// The node never got as far as pulling, so nothing is known of the seed.
    NotTried(String),
}

/// The reasons for which a container waits after its pull has failed.
const PULL_HAS_FAILED: [&str; 5] =
    ["ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "InvalidImageName", "SignatureValidationFailed"];

/// The kubelet gets to these only after the pull.
const PULL_IS_DONE: [&str; 3] = ["CreateContainerError", "CreateContainerConfigError", "RunContainerError"];

/// How the pull for one of a pod's containers has ended, if it has.
pub fn outcome(pod: &Pod, container: &str) -> Option<Pull> {
    let status = pod.status.as_ref()?;
    let of_container = status.container_statuses.iter().flatten().find(|status| status.name == container);
    if let Some(pull) = of_container.and_then(outcome_of_container) {
        return Some(pull);
    }
    if pod.phase() != Some("Failed") {
        return None;
    }
    Some(Pull::NotTried(format!("the kubelet refused the pod: {}", status.message.as_deref().unwrap_or_default())))
}

/// Whether the kubelet's `events` tell that it has pulled for each container of `pod`. Those that a webhook has added do not count.
pub fn are_announced(pod: &Pod, events: &[&Event]) -> bool {
    let is_announced = |container: &str| {
        let path = format!("spec.containers{{{container}}}");
        events.iter().any(|event| {
            let about = &event.involved_object;
            event.reason.as_deref() == Some("Pulled")
                && about.name == pod.metadata.name
                && about.field_path.as_ref() == Some(&path)
        })
    };
    pod.spec.iter().flat_map(|spec| &spec.containers).all(|container| is_announced(&container.name))
}

fn outcome_of_container(status: &ContainerStatus) -> Option<Pull> {
    if !status.image_id.is_empty() {
        return Some(Pull::Done(Some(status.image_id.clone())));
    }
    let waiting = status.state.as_ref()?.waiting.as_ref()?;
    let reason = waiting.reason.as_deref()?;
    if PULL_HAS_FAILED.contains(&reason) {
        return Some(Pull::Failed(PullError::of(waiting.message.as_deref().unwrap_or_default())));
    }
    PULL_IS_DONE.contains(&reason).then_some(Pull::Done(None))
}

/// A failed pull, as the runtime tells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PullError {
    pub cause: String,
    /// The loopback ports that the runtime asked. `None` if it names no address at all.
    pub loopback_ports: Option<Vec<u16>>,
    /// It holds only for a name on loopback that the seed has.
    pub obstacle: Option<Obstacle>,
}

impl PullError {
    /// `message` is the runtime's, which tells the cause only in words.
    pub fn of(message: &str) -> Self {
        // containerd repeats the image's name three times before it says what went wrong.
        let cause = message.rsplit_once("\": ").map_or(message, |(_, cause)| cause);
        Self { cause: cause.into(), loopback_ports: loopback_ports_in(message), obstacle: obstacle_in(message) }
    }
}

fn obstacle_in(message: &str) -> Option<Obstacle> {
    let says_any = |signs: &[&str]| signs.iter().any(|sign| message.contains(sign));
    // containerd adds `ns` only for another host than the one in the name.
    let is_from_loopback = !message.contains("?ns=") && says_any(&["host 127.0.0.1:", "to http://127.0.0.1:"]);
    // containerd passes on only the status. CRI-O passes on the registry's error code, in lower case.
    let is_unauthorized = is_from_loopback && message.contains("401 Unauthorized");
    if is_unauthorized || says_any(&["no basic auth credentials", ": unauthorized: "]) {
        return Some(Obstacle::Unauthorized);
    }
    // The seed gives none of these answers.
    if says_any(&["?ns=", ": not found", "unexpected status", "status code", "authorization failed"]) {
        return Some(Obstacle::Diverted);
    }
    // Behind a NodePort, the replica takes the handshake, and the runtime does not know its authority.
    says_any(&["HTTP response to HTTPS client", "x509: certificate signed by unknown authority"])
        .then_some(Obstacle::WantsTls)
}

fn loopback_ports_in(message: &str) -> Option<Vec<u16>> {
    if !message.contains("http") {
        return None;
    }
    let port_at_the_start = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    Some(message.split("127.0.0.1:").skip(1).filter_map(port_at_the_start).collect())
}

/// What to put into a file of CRI-O's `registries.conf.d`.
pub fn insecure_entry(port: u16) -> String {
    format!("[[registry]]\nlocation = \"{}\"\ninsecure = true\n", registry_address(port))
}

pub fn how_to_allow_plain_http(port: u16) -> String {
    format!(
        "pass --mirror, or put this into /etc/containers/registries.conf.d/ociseed.conf on each node; then reload CRI-O:\n  {}",
        insecure_entry(port).trim_end().replace('\n', "\n  ")
    )
}

/// Why `node` cannot pull from the seed's own address.
pub fn explain(error: &PullError, node: Option<&Node>, port: u16) -> Problem {
    let cause = &error.cause;
    let distribution = node.map_or(Distribution::Other, |node| node.distribution);
    match error.obstacle {
        Some(Obstacle::WantsTls) => explain_tls(cause, distribution, port),
        Some(Obstacle::Diverted) => explain_diversion(cause, distribution, port),
        Some(Obstacle::Unauthorized) => {
            Problem::new(format!("it is asked for a password, so the seed does not know it as a node ({cause})"))
                .hint("`repair --probe all` learns each node's address, and --allow-from admits a range")
        }
        Some(Obstacle::Stalled) | None => Problem::new(cause),
    }
}

fn explain_tls(cause: &str, distribution: Distribution, port: u16) -> Problem {
    let problem = Problem::new(format!("its runtime refuses plain HTTP ({cause})"));
    if distribution != Distribution::OpenShift {
        return problem.hint(how_to_allow_plain_http(port));
    }
    let address = registry_address(port);
    problem.hint(format!(
        "add {address} to spec.registrySources.insecureRegistries with `oc edit image.config.openshift.io/cluster`"
    ))
}

fn explain_diversion(cause: &str, distribution: Distribution, port: u16) -> Problem {
    let problem = Problem::new(format!(
        "another registry was asked in its place, as `server =` in containerd's _default/hosts.toml makes happen ({cause})"
    ));
    let Some(folder) = distribution.folder(Runtime::Containerd) else {
        return problem.hint("--mirror-config manual prints the settings that exempt the seed");
    };
    let address = registry_address(port);
    problem.hint(format!(
        "pass --mirror, which fixes that, or write server = \"http://{address}\" into {folder}/{address}/hosts.toml on each node"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_the_pull_for_our_own_container_counts() {
        let pod = json!({"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "main"}]}});
        let pod: Pod = serde_json::from_value(pod).unwrap();
        for (reason, name, path, expected) in [
            ("Pulled", "probe", "spec.containers{main}", true),
            ("Pulling", "probe", "spec.containers{main}", false),
            ("Failed", "probe", "spec.containers{main}", false),
            ("Pulled", "other", "spec.containers{main}", false),
            ("Pulled", "probe", "spec.containers{sidecar}", false),
            ("Pulled", "probe", "spec.initContainers{main}", false),
        ] {
            let event = json!({"metadata": {}, "reason": reason, "involvedObject": {"name": name, "fieldPath": path}});
            let event: Event = serde_json::from_value(event).unwrap();
            assert_eq!(are_announced(&pod, &[&event]), expected, "{reason} {name} {path}");
        }
    }

    #[test]
    fn a_runtimes_words_show_its_setting() {
        for (message, expected) in [
            (
                "pulling from host 127.0.0.1:30050 failed with status code [manifests 1]: 401 Unauthorized",
                Some(Obstacle::Unauthorized),
            ),
            (
                "unexpected status from HEAD request to http://127.0.0.1:30050/v2/b/manifests/1: 401 Unauthorized",
                Some(Obstacle::Unauthorized),
            ),
            (
                "pulling from host a.test failed with status code [manifests 1]: 401 Unauthorized",
                Some(Obstacle::Diverted),
            ),
            ("reading manifest 1 in 127.0.0.1:30050/b: unauthorized: in any words", Some(Obstacle::Unauthorized)),
            (r#"Head "https://a.test/v2/b/manifests/1?ns=%5BREDACTED%5D": EOF"#, Some(Obstacle::Diverted)),
            (
                r#"pinging container registry 127.0.0.1:30050: Get "https://127.0.0.1:30050/v2/": http: server gave HTTP response to HTTPS client"#,
                Some(Obstacle::WantsTls),
            ),
            (
                r#"Head "https://a.test/v2/b/manifests/1?ns=127.0.0.1%3A30050": dial tcp: lookup a.test"#,
                Some(Obstacle::Diverted),
            ),
            (
                r#"failed to resolve reference "127.0.0.1:30050/b:1": 127.0.0.1:30050/b:1: not found"#,
                Some(Obstacle::Diverted),
            ),
            (
                r#"Head "http://127.0.0.1:30050/v2/b/manifests/1": dial tcp 127.0.0.1:30050: connect: connection refused"#,
                None,
            ),
        ] {
            assert_eq!(PullError::of(message).obstacle, expected, "{message}");
        }
    }
}
