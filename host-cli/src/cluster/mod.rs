//! Everything that knows of Kubernetes.
//!
//! `survey` reads the cluster into plain facts, `plan` turns facts and options into objects without any I/O, and
//! `apply` sends objects and watches them. `rollout` drives those three; `status` and `teardown` come after it.

pub mod api;
mod apply;
mod diagnose;
pub mod forward;
pub mod mirror;
pub mod options;
pub mod plan;
mod preflight;
mod pull;
pub mod record;
pub mod rollout;
pub mod seed;
pub mod selector;
pub mod status;
pub mod survey;
pub mod teardown;
