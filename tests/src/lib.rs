//! What the end-to-end tests, the demo and the benchmarks share. Everything in here fails by panicking.

pub mod api;
pub mod certificates;
pub mod cluster;
pub mod compressors;
pub mod docker_registry;
pub mod http;
pub mod layout;
pub mod pool;
pub mod process;
pub mod provisioner;
pub mod proxy;
pub mod replica;
pub mod secrets;
pub mod server;
pub mod snapshot;
pub mod stand_in;
pub mod suite;
pub mod tools;
pub mod vendor;
pub mod web;
pub mod webhook;
