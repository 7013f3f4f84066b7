//! A client of the Kubernetes API server that behaves as kubectl does, and knows nothing of seeds.
//!
//! [`connect`] reads a kubeconfig and gives an [`Api`]. That reads, writes and watches [`Object`]s, and opens tunnels to pods.
//! Start with [`Api`].

mod api;
mod k8s;

pub use api::{
    Api, ApiError, Cause, Connection, Exec, Filter, Grace, Tunnels, Watch, collection, connect, forward,
    unless_forbidden,
};
pub use k8s::{Key, Kind, Labels, Metadata, Object, PodState, Refusal, Typed, ownership, quantity, selector};
