//! What keeps the injector running on a node: a systemd unit or a static pod. No I/O.

use super::{Options, RunAs};
use anyhow::Result;
use ociseed_registry::digest::Digest;
use serde_json::json;
use std::path::Path;

/// The script links it to the injector for the node's architecture.
const INJECTOR: &str = "ociseed-injector";
/// Where the script copies it for systemd. SELinux lets systemd run a program from here, and on CoreOS not from `/opt`.
pub const PROGRAM: &str = "/usr/local/bin/ociseed-injector-bootstrap";
/// What the unit's sandbox hides.
const HIDDEN: [&str; 5] = ["/home", "/root", "/run/user", "/tmp", "/var/tmp"];

/// Its path on the node, and its text. `release` is the folder of the injector and the chunks. A unit runs the injector from
/// there unless it `is_copied` to [`PROGRAM`].
pub fn file(
    options: &Options,
    release: &str,
    sha256: &Digest,
    is_copied: bool,
) -> Result<Option<(&'static str, String)>> {
    Ok(match &options.run_as {
        RunAs::Systemd => Some(("/etc/systemd/system/ociseed.service", unit(options, release, sha256, is_copied))),
        RunAs::StaticPod { carrier } => {
            Some(("/etc/kubernetes/manifests/ociseed.yaml", static_pod(options, release, sha256, carrier)?))
        }
        RunAs::Process => None,
    })
}

fn unit(options: &Options, release: &str, sha256: &Digest, is_copied: bool) -> String {
    let program = if is_copied { PROGRAM.into() } else { format!("{release}/{INJECTOR}") };
    // systemd refuses quotes, backslashes and control characters in a program's path, but not in its arguments.
    let launcher = if is_plain(&program) { "" } else { r#"/bin/sh -c 'exec "$$0" "$$@"' "# };
    let (program, chunks) = (word(&program), word(release));
    let (sha256, listen) = (sha256.hex(), word(&options.listen.to_string()));
    let capability = if options.listen.port() < 1024 { "CAP_NET_BIND_SERVICE" } else { "" };
    let is_hidden = |folder: &&str| HIDDEN.iter().any(|hidden| Path::new(folder).starts_with(hidden));
    let shown =
        Path::new(release).ancestors().filter_map(Path::to_str).find(|folder| is_plain(folder)).filter(is_hidden);
    let shown = shown.map(|folder| format!("BindReadOnlyPaths={folder}\n")).unwrap_or_default();
    format!(
        "[Unit]
Description=ociseed: a read-only registry of this node's first images
Before=containerd.service crio.service kubelet.service
StartLimitIntervalSec=0

[Service]
ExecStart={launcher}{program} serve --chunks {chunks} --data /var/tmp/ociseed --sha256 {sha256} --listen {listen}
Restart=always
RestartSec=1
DynamicUser=yes
AmbientCapabilities={capability}
CapabilityBoundingSet={capability}
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=tmpfs
PrivateTmp=yes
{shown}PrivateDevices=yes
ProtectControlGroups=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
LockPersonality=yes
MemoryDenyWriteExecute=yes
RestrictAddressFamilies=AF_INET AF_INET6
RestrictNamespaces=yes
RestrictRealtime=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service

[Install]
WantedBy=multi-user.target
"
    )
}

fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
}

/// One argument of a command line in a unit.
fn word(text: &str) -> String {
    let escape = |c: char| match c {
        '$' | '%' | '\\' => format!("{c}{c}"),
        _ if c == '"' || c.is_ascii_control() => format!("\\x{:02x}", c as u32),
        _ => c.to_string(),
    };
    if is_plain(&text.replace(':', "")) {
        text.into()
    } else {
        format!("\"{}\"", text.chars().map(escape).collect::<String>())
    }
}

fn static_pod(options: &Options, release: &str, sha256: &Digest, carrier: &str) -> Result<String> {
    let container = json!({
        "name": "injector",
        "image": carrier,
        "imagePullPolicy": "Never",
        "command": [format!("/seed/chunks/{INJECTOR}"), "serve", "--sha256", sha256.hex(), "--listen", options.listen.to_string()],
        "workingDir": "/",
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "64Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "chunks", "mountPath": "/seed/chunks", "readOnly": true}, {"name": "data", "mountPath": "/seed/data"}],
    });
    ociseed_base::yaml::to_string(&json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "ociseed", "namespace": "kube-system"},
        "spec": {
            "hostNetwork": true,
            "priorityClassName": "system-node-critical",
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "volumes": [{"name": "chunks", "hostPath": {"path": release, "type": "Directory"}}, {"name": "data", "emptyDir": {}}],
        },
    }))
}
