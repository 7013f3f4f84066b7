//! The repositories that the user has added with `helm repo add`, with their logins.

use super::flags::DownloadFlags;
use crate::programs;
use anyhow::{Context, Result};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// As helm's `repositories.yaml` has it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default)]
pub struct Entry {
    pub name: String,
    pub url: String,
    pub username: String,
    pub password: String,
    #[serde(rename = "caFile")]
    pub ca_file: PathBuf,
    #[serde(rename = "certFile")]
    pub cert_file: PathBuf,
    #[serde(rename = "keyFile")]
    pub key_file: PathBuf,
    pub insecure_skip_tls_verify: bool,
    /// Without it, helm sends the password to no other host than that of `url`, wherever the index says that a chart is.
    pub pass_credentials_all: bool,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Repositories {
    pub repositories: Option<Vec<Entry>>,
}

impl Repositories {
    pub fn of_the_user(flags: &DownloadFlags) -> Result<Self> {
        let path = match flags.get("--repository-config") {
            Some(path) => PathBuf::from(path),
            None => programs::helm("fetch", vec!["env".into(), "HELM_REPOSITORY_CONFIG".into()])?.text().trim().into(),
        };
        let bytes = std::fs::read(&path).unwrap_or_default();
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        // The parser's message would quote the file, which has passwords.
        let parsed = serde_saphyr::from_str::<Option<Self>>(&text).ok();
        Ok(parsed
            .with_context(|| format!("{} is not a list of helm's repositories", path.display()))?
            .unwrap_or_default())
    }

    pub fn named(&self, name: &str) -> Option<&Entry> {
        self.repositories.iter().flatten().find(|entry| entry.name == name)
    }

    /// Of several entries for this URL, one with a password is preferred.
    pub fn at(&self, url: &str) -> Option<&Entry> {
        let normalized = |url: &str| Url::parse(&format!("{}/", url.trim_end_matches('/'))).ok();
        let wanted = normalized(url)?;
        let entries =
            self.repositories.iter().flatten().filter(|entry| normalized(&entry.url).as_ref() == Some(&wanted));
        entries.max_by_key(|entry| !entry.password.is_empty())
    }
}

impl Entry {
    /// Moves those of `flags` into it that helm reads from a repository's entry.
    pub fn take_from(&mut self, flags: &mut DownloadFlags) {
        for (flag, field) in [("--username", &mut self.username), ("--password", &mut self.password)] {
            if let Some(value) = flags.remove(flag) {
                *field = value.to_string_lossy().into();
            }
        }
        for (flag, field) in
            [("--ca-file", &mut self.ca_file), ("--cert-file", &mut self.cert_file), ("--key-file", &mut self.key_file)]
        {
            if let Some(value) = flags.remove(flag) {
                *field = value.into();
            }
        }
        for (flag, field) in [
            ("--insecure-skip-tls-verify", &mut self.insecure_skip_tls_verify),
            ("--pass-credentials", &mut self.pass_credentials_all),
        ] {
            if let Some(value) = flags.remove(flag) {
                *field = value == "true";
            }
        }
    }
}
