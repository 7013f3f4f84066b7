//! A client of the Kubernetes API server that behaves as kubectl does, and knows nothing of seeds.
//!
//! [`connect`] reads a kubeconfig and gives an [`Api`]. That reads, writes and watches [`Object`]s, and opens tunnels to pods.
//! Start with [`Api`].

// These keep the code plain.
#![warn(
    clippy::fn_params_excessive_bools,
    clippy::from_iter_instead_of_collect,
    clippy::needless_for_each,
    clippy::struct_excessive_bools,
    clippy::too_many_lines
)]

mod api;
mod k8s;

pub use api::{
    Api, ApiError, Cause, Connection, Exec, Filter, Grace, Tunnels, Watch, collection, connect, controller, forward,
    unless_forbidden,
};
pub use k8s::{Key, Kind, Labels, Metadata, Object, PodState, Refusal, Typed, ownership, quantity, selector};
