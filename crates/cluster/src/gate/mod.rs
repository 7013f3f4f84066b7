//! The one gate through which every loss must pass.
//!
//! ```text
//! losses(old, new, needs) ──▶ [Loss] ──judge──▶ a refusal, a question, or nothing ──▶ Confirmed ──▶ commit
//! ```
//!
//! `losses` and `judge` are pure. Only a [`Gate`] makes a [`Confirmed`], and nothing commits or empties a volume without one.

mod confirm;
mod holding;
mod judge;
mod losses;

pub use confirm::{Confirmed, Gate, confirm_losses};
pub use holding::Holding;
pub use losses::Lost;

#[cfg(test)]
pub use {
    judge::{Verdict, judge},
    losses::losses,
};
