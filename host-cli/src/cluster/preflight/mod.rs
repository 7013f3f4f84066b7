//! Finds what is in the way before anything large is sent.

pub mod admission;
pub mod facts;
pub mod permissions;
