//! Tells a node's Kubernetes distribution, and where that keeps the runtime's registry files.

use ociseed_kube::Labels;
use ociseed_node::runtime::Runtime;
use serde::Serialize;

/// Its JSON form is public.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    #[default]
    Other,
    Aks,
    Bottlerocket,
    Eks,
    Gke,
    K0s,
    K3s,
    Kind,
    MicroK8s,
    Minikube,
    OpenShift,
    Rke2,
    Talos,
}

/// What a Node object says of itself.
pub struct Signs<'a> {
    pub labels: &'a Labels,
    pub kubelet_version: &'a str,
    pub os_image: &'a str,
    pub provider_id: &'a str,
}

impl Distribution {
    /// The operating system comes first: Bottlerocket also has the version of EKS.
    pub fn of(Signs { labels, kubelet_version, os_image, provider_id }: Signs) -> Self {
        let signs = [
            (Self::Talos, os_image.starts_with("Talos (")),
            (Self::Bottlerocket, os_image.starts_with("Bottlerocket")),
            (Self::K3s, kubelet_version.contains("+k3s")),
            (Self::Rke2, kubelet_version.contains("+rke2")),
            (Self::K0s, kubelet_version.contains("+k0s")),
            (Self::MicroK8s, labels.contains_key("microk8s.io/cluster")),
            (Self::OpenShift, labels.contains_key("node.openshift.io/os_id")),
            (Self::Gke, kubelet_version.contains("-gke.")),
            (Self::Eks, kubelet_version.contains("-eks-")),
            (Self::Aks, labels.contains_key("kubernetes.azure.com/cluster")),
            (Self::Minikube, labels.contains_key("minikube.k8s.io/name")),
            (Self::Kind, provider_id.starts_with("kind://")),
        ];
        signs.into_iter().find(|(_, is_shown)| *is_shown).map_or(Self::Other, |(distribution, _)| distribution)
    }

    /// How many times its size a pulled image takes. A runtime keeps a layer unpacked, at about twice its size, and most keep it
    /// as it came too.
    pub fn disk_factor(self) -> u64 {
        if matches!(self, Self::Eks | Self::Talos) { 2 } else { 3 }
    }

    /// `None` where no pod can write the files.
    pub fn folder(self, runtime: Runtime) -> Option<&'static str> {
        Some(match (self, runtime) {
            (Self::Talos | Self::Bottlerocket, _) => return None,
            (Self::K3s, Runtime::Containerd) => "/var/lib/rancher/k3s/agent/etc/containerd/certs.d",
            (Self::Rke2, Runtime::Containerd) => "/var/lib/rancher/rke2/agent/etc/containerd/certs.d",
            (Self::K0s, Runtime::Containerd) => "/etc/k0s/containerd.d/certs.d",
            (Self::MicroK8s, Runtime::Containerd) => "/var/snap/microk8s/current/args/certs.d",
            (Self::Gke, Runtime::Containerd) => "/etc/containerd/hosts.d",
            _ => runtime.usual_folder(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Distribution::*, *};

    #[test]
    fn each_is_told_by_its_own_sign() {
        for (label, kubelet_version, os_image, provider_id, expected) in [
            ("", "v1.34.1+k3s1", "Ubuntu 24.04", "k3s://a", K3s),
            ("", "v1.33.5+rke2r1", "", "", Rke2),
            ("", "v1.34.1+k0s", "", "", K0s),
            ("microk8s.io/cluster", "v1.34.1", "", "", MicroK8s),
            ("", "v1.34.1", "Talos (v1.11.2)", "", Talos),
            ("", "v1.33.1-eks-b9364f6", "Bottlerocket OS 1.42.0 (aws-k8s-1.33)", "", Bottlerocket),
            ("", "v1.33.1-eks-b9364f6", "Amazon Linux 2023", "", Eks),
            ("", "v1.33.4-gke.1172000", "", "", Gke),
            ("kubernetes.azure.com/cluster", "", "", "", Aks),
            ("node.openshift.io/os_id", "", "", "", OpenShift),
            ("minikube.k8s.io/name", "", "", "", Minikube),
            ("", "", "", "kind://docker/kind/a", Kind),
            ("kubernetes.io/os", "v1.34.1", "Debian GNU/Linux 13", "", Other),
        ] {
            let labels = &[(label.into(), String::new())].into();
            assert_eq!(Distribution::of(Signs { labels, kubelet_version, os_image, provider_id }), expected);
        }
    }
}
