# shellcheck shell=bash disable=SC2154 # The caller sets dir, home, ip, cni and pod_cidr.
# Sourced by a host's PID 1: the folders and the configuration of containerd and the kubelet.

# The kubelet insists on these machine-wide settings: give it plain files to write instead.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes}; do
  cat "/proc/sys/$setting" >"/run/${setting##*/}"
  mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
done

for p in /var/lib/kubelet /var/lib/containerd /etc/kubernetes /etc/containerd; do
  mkdir -p "$home$p" "$p"
  mount --bind "$home$p" "$p"
done
mkdir -p /etc/kubernetes/manifests /etc/containerd/certs.d "$home/cni"

[[ $cni == no ]] || cat >"$home/cni/10-pods.conflist" <<JSON
{"cniVersion": "0.4.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "ranges": [[{"subnet": "$pod_cidr"}]]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
JSON
cat >/etc/containerd/config.toml <<TOML
version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = "$home/opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "registry.k8s.io/pause:3.10"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "$OCISEED_TOOLS/debian/usr/lib/cni"
  conf_dir = "$home/cni"
[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = "/etc/containerd/certs.d"
TOML
# Garbage collection starts at its usual 85 %, or later where this machine's disk is nearly that full already.
collects_at=$(df --output=size,avail "$home" | awk 'NR == 2 {at = int(105 - 100 * $2 / $1); print (at < 85 ? 85 : at > 100 ? 100 : at)}')
cat >"$home/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: "$ip"
authentication: {x509: {clientCAFile: $dir/ca.crt}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
evictionHard: {memory.available: 100Mi}
failSwapOn: false
featureGates: {KubeletInUserNamespace: true, KubeletEnsureSecretPulledImages: true}
imageGCHighThresholdPercent: $collects_at
oomScoreAdj: 0
resolvConf: ""
staticPodPath: /etc/kubernetes/manifests
YAML
