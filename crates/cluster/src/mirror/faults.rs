//! What a failed writer, or a failed pull, says of a mirror.

use super::manual;
use super::plan::{APPLY_SETTINGS, RELOAD_CRIO};
use crate::model::{Distribution, Entry, Failure, Fault, Ledger, Node, SeedSpec};
use crate::pods::{Obstacle, PullError, Target};
use ociseed_base::Problem;
use ociseed_node::runtime::Runtime;
use ociseed_registry::fatal::{Cause, Fatal};

/// From this release on, containerd reads a `config_path` of two folders as one folder.
const JOINS_FOLDERS_SINCE: [u32; 3] = [2, 1, 0];

pub fn writers_failure(fatal: Fatal) -> Failure {
    let problem = Problem::new(fatal.message);
    match fatal.cause {
        Cause::ReadOnly => problem.hint(manual::HINT).into(),
        Cause::Denied => Failure::new(Fault::NoAccess, problem),
        Cause::DiskFull | Cause::CannotListen | Cause::Other => problem.into(),
    }
}

/// A runtime reports the first host that it tried, so a failure that names none of ours never asked the mirror.
pub fn explain_pull(error: &PullError, target: Target, spec: &SeedSpec, ledger: Option<&Ledger>) -> Problem {
    let Target { name, node } = target;
    let cause = &error.cause;
    let Some(ledger) = ledger else { return Problem::new(cause) };
    let names_none_of_ours = |ports: &Vec<u16>| !ports.contains(&ledger.port) && !ports.contains(&spec.port);
    let never_asked =
        error.loopback_ports.as_ref().is_some_and(names_none_of_ours) || error.obstacle == Some(Obstacle::WantsTls);
    match ledger.nodes.get(name) {
        _ if ledger.is_manual => Problem::new(cause).hint(APPLY_SETTINGS),
        Some(Entry { runtime: Runtime::Crio, .. }) if never_asked || ledger.unproved.contains(name) => {
            Problem::new(format!("CRI-O has not been reloaded ({cause})")).hint(RELOAD_CRIO)
        }
        Some(Entry { folder, .. }) if never_asked => unread_folder(folder, node, cause),
        _ => Problem::new(cause),
    }
}

fn unread_folder(folder: &str, node: Option<&Node>, cause: &str) -> Problem {
    let version = node.and_then(|node| <[u32; 3]>::try_from(node.runtime_version()).ok()).unwrap_or_default();
    let table = if version[0] < 2 { "io.containerd.grpc.v1.cri" } else { "io.containerd.cri.v1.images" };
    let setting = format!("\n  [plugins.\"{table}\".registry]\n  config_path = \"{folder}\"");
    let why = if version >= JOINS_FOLDERS_SINCE {
        "it has no config_path, another one, or one that names two folders, as it may by default"
    } else {
        "it has no config_path, or another one"
    };
    let fix = match node.map(|node| node.distribution) {
        Some(Distribution::Gke) => manual::HINT.into(),
        Some(Distribution::K0s) => format!(
            "put this into a .toml file in /etc/k0s/containerd.d, with the version of k0s's own configuration:{setting}"
        ),
        _ => format!("set this in containerd's config.toml, and restart containerd:{setting}"),
    };
    Problem::new(format!("containerd does not read {folder}: {why} ({cause})"))
        .hint(fix)
        .hint("or name the folder that it does read with --mirror-dir")
}
