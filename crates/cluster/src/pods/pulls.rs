//! Reads how a pull has ended, and tells the faults of a node's runtime from those of the network.

use crate::model::{Distribution, Node, registry_address};
use k8s_openapi::api::core::v1::Pod;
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

/// How the pull for one of a pod's containers has ended, if it has.
pub fn outcome(pod: &Pod, container: &str) -> Option<Pull> {
    let status = pod.status.as_ref()?;
    let own = status.container_statuses.iter().flatten().find(|own| own.name == container);
    let waiting = own.and_then(|own| own.state.as_ref()?.waiting.as_ref());
    match (
        own.map(|own| &own.image_id).filter(|id| !id.is_empty()),
        waiting.and_then(|waiting| waiting.reason.as_deref()),
    ) {
        (Some(id), _) => Some(Pull::Done(Some(id.clone()))),
        (
            _,
            Some(
                "ErrImagePull"
                | "ImagePullBackOff"
                | "RegistryUnavailable"
                | "InvalidImageName"
                | "SignatureValidationFailed",
            ),
        ) => Some(Pull::Failed(PullError::of(waiting?.message.as_deref().unwrap_or_default()))),
        // The kubelet gets to these only after the pull.
        (_, Some("CreateContainerError" | "CreateContainerConfigError" | "RunContainerError")) => {
            Some(Pull::Done(None))
        }
        _ if pod.phase() == Some("Failed") => Some(Pull::NotTried(format!(
            "the kubelet refused the pod: {}",
            status.message.as_deref().unwrap_or_default()
        ))),
        _ => None,
    }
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
    pub fn of(message: &str) -> Self {
        let port = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
        // containerd adds `ns` only for another host than the name's, and the seed gives none of those answers.
        let of_another = ["?ns=", ": not found", "unexpected status", "status code", "authorization failed"];
        // containerd passes on only the status, and names the host that gave it.
        let is_from_loopback = !message.contains("?ns=")
            && ["host 127.0.0.1:", "to http://127.0.0.1:"].iter().any(|own| message.contains(own));
        let is_unauthorized = (is_from_loopback && message.contains("401 Unauthorized"))
            || ["no basic auth credentials", "needs the password"].iter().any(|own| message.contains(own));
        let obstacle = match message.contains("HTTP response to HTTPS client") {
            _ if is_unauthorized => Some(Obstacle::Unauthorized),
            _ if of_another.iter().any(|sign| message.contains(sign)) => Some(Obstacle::Diverted),
            wants_tls => wants_tls.then_some(Obstacle::WantsTls),
        };
        Self {
            obstacle,
            // containerd repeats the image's name three times before it says what went wrong.
            cause: message.rsplit_once("\": ").map_or(message, |(_, cause)| cause).into(),
            loopback_ports: message
                .contains("http")
                .then(|| message.split("127.0.0.1:").skip(1).filter_map(port).collect()),
        }
    }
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
pub fn explain(PullError { cause, obstacle, .. }: &PullError, node: Option<&Node>, port: u16) -> Problem {
    let (address, distribution) = (registry_address(port), node.map_or(Distribution::Other, |node| node.distribution));
    let folder = distribution.folder(Runtime::Containerd);
    match obstacle {
        Some(Obstacle::WantsTls) => Problem::new(format!("its runtime refuses plain HTTP ({cause})")).hint(match distribution {
            Distribution::OpenShift => format!(
                "add {address} to spec.registrySources.insecureRegistries with `oc edit image.config.openshift.io/cluster`"
            ),
            _ => how_to_allow_plain_http(port),
        }),
        Some(Obstacle::Diverted) => {
            let message = format!(
                "another registry was asked in its place, as `server =` in containerd's _default/hosts.toml makes happen ({cause})"
            );
            Problem::new(message).hint(match folder {
                Some(folder) => format!(
                    "pass --mirror, which mends that, or write server = \"http://{address}\" into {folder}/{address}/hosts.toml on each node"
                ),
                None => "--mirror-config manual prints the settings that exempt the seed".into(),
            })
        }
        Some(Obstacle::Unauthorized) => {
            Problem::new(format!("it is asked for a password, so the seed does not know it as a node ({cause})"))
                .hint("`repair --probe all` learns each node's address, and --allow-from admits a range")
        }
        _ => Problem::new(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
