//! Reads the cluster into the model. It changes nothing, and does without what the user may not read.

mod admission;
mod edge;
mod export;
mod facts;
mod kubelets;
mod rights;
mod running;
mod status;
mod users;

pub use edge::Doing;
pub use export::{Export, export};
pub use facts::{Detail, all_seeds, facts, namespace, node, nodes, of_other_seeds, other_seeds, platforms};
pub use kubelets::pull_ahead_of;
pub use rights::account_may_use_scc;
pub use running::{inventory, ledger, running};
pub use status::{Status, ask, status};
pub use users::{Users, all_users, users};
