//! The flags of the commands that concern applications.

use super::cluster::{Adding, Removal, Seeding};
use super::login::Existing;
use super::{RegistryAccess, Sources};
use clap::Args;
use ociseed_cluster::history::History;
use ociseed_registry::digest::Digest;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Args)]
pub struct Apply {
    /// The folder that `pack` wrote, or each of them if it lies on several sticks
    #[arg(value_name = "STICK", required = true)]
    pub stick: Vec<OsString>,
    /// Refuse a stick that this public key has not signed. The seed remembers it
    #[arg(long, value_name = "FILE")]
    signed_by: Vec<PathBuf>,
    /// Refuse an image that has no valid cosign signature by this public key
    #[arg(long, value_name = "FILE")]
    verify_key: Vec<PathBuf>,
    /// Refuse a stick that has another checksum
    #[arg(long, value_name = "HEX", value_parser = Digest::from_checksum)]
    expect_sha256: Vec<Digest>,
    /// The site's own values for an entry, in place of those that it had. The seed keeps them
    #[arg(long, value_name = "[AS:]FILE")]
    pub site_values: Vec<OsString>,
    /// Name the site, for its receipts. The seed remembers it
    #[arg(long, value_name = "NAME", value_parser = site_name)]
    pub site: Option<String>,
    /// Where to write the receipt [default: the folder `sites` beside STICK]
    #[arg(long, value_name = "DIR")]
    pub receipts: Option<PathBuf>,
    /// Go back to the last good version if an entry does not become ready
    #[arg(long)]
    pub rollback_on_failure: bool,
    /// Take over a Helm release of an entry's name that something else has installed
    #[arg(long)]
    pub adopt: bool,
    #[command(flatten)]
    pub adding: Adding,
    #[command(flatten)]
    pub seeding: Seeding,
}

impl Apply {
    pub fn sources(&self) -> Sources {
        let mut sources = Sources::only(&self.stick, &RegistryAccess::default());
        sources.signed_by = self.signed_by.clone();
        sources.verify_key = self.verify_key.clone();
        sources.expect_sha256 = self.expect_sha256.clone();
        sources
    }
}

fn site_name(text: &str) -> Result<String, &'static str> {
    if !History::is_site_name(text) {
        return Err("it names a file, so use up to 48 letters and digits, with spaces or . _ - between them");
    }
    Ok(text.into())
}

#[derive(Args)]
pub struct Rollback {
    /// Its name, as `status` lists it
    pub application: String,
    /// Do not ask before deleting a claim, a namespace, a CRD or a Helm release that the earlier version lacks
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub change: Removal,
}

#[derive(Args)]
pub struct HistoryOf {
    #[command(flatten)]
    pub existing: Existing,
}

#[derive(Args)]
pub struct Sites {
    /// The folder of the receipts
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
}
