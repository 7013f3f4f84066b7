//! Reads the cluster into the model. It changes nothing, and does without what the user may not read.

mod admission;
mod classes;
mod cluster;
mod edge;
mod kubelets;
mod policies;
mod replica;
mod rights;
mod running;
mod seeds;

pub use cluster::{cluster, daemon_sets, namespace, node, nodes, nodes_that_have_left, platforms};
pub use edge::Doing;
pub use kubelets::pull_ahead_of;
pub use policies::isolation;
pub use replica::{Served, answers, ask, ask_damage, ask_disk};
pub use rights::account_may_use_scc;
pub use running::{inventory, ledger, running, volumes};
pub use seeds::{of_component, of_other_seeds, other_seeds, recorded_seeds};
