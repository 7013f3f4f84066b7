//! The commands that concern applications: `apply`, `rollback`, `history` and `sites`.

mod apply;
mod ending;
mod history;
mod receipts;
mod rollback;

pub use apply::apply;
pub use history::{history, states, states_json, states_table};
pub use receipts::sites;
pub use rollback::rollback;
