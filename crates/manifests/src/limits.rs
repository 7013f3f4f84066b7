//! Bounds on Kubernetes manifests. `docs/charts.md` lists them.

use ociseed_base::Problem;

/// All files and rendered charts of one command together.
pub const BYTES: u64 = 128 << 20;

/// Mappings and lists within each other, through aliases and strings too.
pub const DEPTH: usize = 200;

/// What the aliases of one file stand for, with each node counted as its text and `NODE_BYTES`.
pub const ALIAS_BYTES: usize = 16 << 20;
pub const NODE_BYTES: usize = 16;

/// YAML or JSON inside a string, inside a string. Deeper strings are searched as plain text.
pub const STRING_NESTING: usize = 4;

/// The charts and folders that GitOps objects install. More than this are most likely making each other without end.
pub const FOLLOWED: usize = 5000;

pub fn too_many_bytes() -> Problem {
    Problem::new(format!("the manifests are over the limit of {} MiB", BYTES >> 20))
        .hint("give fewer at a time; an archive of images is a SOURCE, not a manifest")
}
