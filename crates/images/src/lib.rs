//! Container images, from where they are to where they are needed.
//!
//! [`sources`] reads archives, folders, registries and seeds, and gives [`Images`]. Those can be checked against their
//! [`signatures`], written as a payload by [`pack`], made smaller with [`patches`], or pushed to a [`remote`] registry. Charts and
//! files travel as images too, which [`artifacts`] makes. Start with [`Images`], and then read [`sources::open`].

pub mod artifacts;
pub mod cache;
pub mod compression;
mod extent;
pub mod lfs;
mod model;
pub mod pack;
pub mod patches;
pub mod remote;
pub mod signatures;
pub mod sources;
pub mod spool;
pub mod staging;

pub use model::{Blob, Checker, Content, Image, Images, Kind, Presence, Summary, Supplier};
pub use model::{attachments_in, download, edit, inventory, kind, legal, omitted, platform, receipt, superseded_tag};
