//! The flags that say how to reach a registry.

use anyhow::Result;
use clap::Args;
use ociseed_images::remote::{self, ForHost, Mirror};
use std::ffi::OsString;

#[derive(Args, Clone, Default)]
pub struct RegistryAccess {
    /// Also trust this certificate authority, for all registries or for one
    #[arg(long, value_name = "[HOST=]FILE", help_heading = "Registries")]
    ca_file: Vec<OsString>,
    /// Show this client certificate, to all registries or to one
    #[arg(long, value_name = "[HOST=]FILE", help_heading = "Registries")]
    cert_file: Vec<OsString>,
    /// Its private key, if that is in another file
    #[arg(long, value_name = "[HOST=]FILE", requires = "cert_file", help_heading = "Registries")]
    key_file: Vec<OsString>,
    /// Talk without TLS, to all registries or to one
    #[arg(
        long, value_name = "HOST", num_args = 0..=1, require_equals = true, default_missing_value = EVERY_HOST,
        value_parser = plain_host, help_heading = "Registries"
    )]
    plain_http: Vec<String>,
    /// Pull the images of HOST from ADDRESS, and keep their names
    #[arg(long, value_name = "HOST=ADDRESS", value_parser = Mirror::parse, help_heading = "Registries")]
    from_mirror: Vec<Mirror>,
    /// Neither use nor fill the download cache
    #[arg(long, help_heading = "Registries")]
    no_cache: bool,
}

const EVERY_HOST: &str = "*";

fn plain_host(text: &str) -> Result<String> {
    if text == EVERY_HOST { Ok(text.into()) } else { remote::parse_host(text) }
}

impl RegistryAccess {
    pub fn options(&self) -> remote::Options {
        let files = |arguments: &[OsString]| arguments.iter().map(|argument| ForHost::parse(argument)).collect();
        let host_or_all = |host: &String| if host == EVERY_HOST { None } else { Some(host.clone()) };
        remote::Options {
            ca_files: files(&self.ca_file),
            cert_files: files(&self.cert_file),
            key_files: files(&self.key_file),
            plain_http: self.plain_http.iter().map(host_or_all).collect(),
            mirrors: self.from_mirror.clone(),
            uses_cache: !self.no_cache,
        }
    }
}
