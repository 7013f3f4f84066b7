//! What ociseed works with on a node, whether or not that is in a cluster: the injector and the agent, which this crate builds and
//! embeds, and the container runtimes that can be given a mirror. Start with [`Injectors`].

mod programs;
pub mod runtime;

pub use programs::{Agent, Arch, Injector, Injectors, arch_of_static_program};
