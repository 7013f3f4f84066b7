//! `--sign-key` and `--signed-by`: one signature for a whole payload.
//!
//! cosign signs `seed.json`. That has the checksum of the joined chunks, against which they are always read.

use super::Key;
use crate::pack::beside::Beside;
use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ociseed_base::Problem;
use ociseed_registry::digest::Digest;
use ociseed_registry::payload::SeedFile;
use serde_json::Value;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// Beside `seed.json`: cosign's bundle for it.
pub const SIGNATURE_FILE: &str = "seed.sigstore.json";

/// Each flag with a file that lists no service. Without the second, cosign would fetch its roots of trust.
const NO_SERVICES: [(&str, &str); 2] = [
    ("signing-config", r#"{"mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json"}"#),
    ("trusted-root", r#"{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}"#),
];

/// A source as it was read.
#[derive(Clone)]
pub struct Carrier {
    pub path: PathBuf,
    pub payload: Option<Payload>,
}

#[derive(Clone)]
pub struct Payload {
    /// What its chunks were found to have.
    pub sha256: Digest,
    pub seed_file: Vec<u8>,
    pub signature: Option<Vec<u8>>,
    pub beside: Beside,
}

impl Carrier {
    pub fn is_signed_by(&self, key: &Key) -> bool {
        why_unsigned(self.payload.as_ref(), std::slice::from_ref(key)).is_none()
    }
    pub fn is_signed(&self) -> bool {
        self.payload.as_ref().is_some_and(|payload| payload.signature.is_some())
    }
}

/// Gives the payload in `folder` the signature of a source that has the very same `seed.json`, and says whether there is one.
pub fn carry_over(sources: &[Carrier], folder: &Path) -> Result<bool> {
    let seed_file = std::fs::read(folder.join(SeedFile::NAME))?;
    let same =
        sources.iter().filter_map(|source| source.payload.as_ref()).filter(|payload| payload.seed_file == seed_file);
    let Some(signature) = same.filter_map(|payload| payload.signature.as_ref()).next() else { return Ok(false) };
    std::fs::write(folder.join(SIGNATURE_FILE), signature)?;
    Ok(true)
}

/// Fails unless each of `carriers` is a payload that one of `keys` has signed.
pub fn require_signed(carriers: &[Carrier], keys: &[Key]) -> Result<(), Problem> {
    let refused =
        |own: &Carrier| Some(format!("{}: {}", own.path.display(), why_unsigned(own.payload.as_ref(), keys)?));
    let problem = Problem::new("--signed-by refuses these sources:").details(carriers.iter().filter_map(refused));
    if problem.details.is_empty() {
        return Ok(());
    }
    Err(problem.hint("take a payload that `ociseed pack --sign-key` has signed with that key, and copy all its files"))
}

fn why_unsigned(payload: Option<&Payload>, keys: &[Key]) -> Option<String> {
    let Some(Payload { sha256, seed_file, signature, .. }) = payload else {
        return Some("it is not a payload, so it has no signature".into());
    };
    let Some(bundle) = signature else { return Some(format!("it is not signed: it has no {SIGNATURE_FILE}")) };
    let Some(signature) = signature_in(bundle) else { return Some(format!("its {SIGNATURE_FILE} is malformed")) };
    // The file was read twice, and may have been another one the first time.
    let is_of_these_chunks = SeedFile::parse_up_to(seed_file, u64::MAX).is_ok_and(|own| own.sha256 == *sha256);
    let is_valid = is_of_these_chunks && keys.iter().any(|key| key.has_signed(seed_file, &signature));
    (!is_valid).then(|| "its signature is by another key, or it has been changed".into())
}

/// cosign 3 and cosign 2 each have their own form.
fn signature_in(bundle: &[u8]) -> Option<Vec<u8>> {
    let bundle: Value = serde_json::from_slice(bundle).ok()?;
    BASE64_STANDARD
        .decode(bundle["messageSignature"]["signature"].as_str().or(bundle["base64Signature"].as_str())?)
        .ok()
}

/// The user's own cosign, with a key as that takes it.
pub struct Signer {
    arguments: Vec<OsString>,
    /// It has the files that those name.
    _settings: TempDir,
}

impl Signer {
    /// Fails now for what would otherwise fail after the packing.
    pub fn new(key: &OsStr) -> Result<Self> {
        let is_file = !key.to_string_lossy().contains("://") && !key.to_string_lossy().starts_with("pkcs11:");
        ensure!(!is_file || Path::new(key).exists(), "--sign-key {}: there is no such file", key.display());
        let help = match Command::new("cosign").args(["sign-blob", "--help"]).output() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                bail!(Problem::new("--sign-key needs cosign, which is not on PATH").hint("install cosign 2 or 3"))
            }
            ended => ended.context("cannot run cosign")?,
        };
        let help = String::from_utf8_lossy(&help.stdout);
        let settings = tempfile::tempdir()?;
        let mut arguments: Vec<OsString> = vec!["--yes".into(), "--key".into(), key.into()];
        // cosign must tell no public service of the signature. From 3.0.3 it has deprecated the flags for that, and hides one.
        if help.contains("--signing-config") && !help.contains("--tlog-upload") {
            for (flag, content) in NO_SERVICES {
                let file = settings.path().join(format!("{flag}.json"));
                std::fs::write(&file, content)?;
                arguments.extend([format!("--{flag}").into(), file.into()]);
            }
        } else {
            arguments.push("--tlog-upload=false".into());
            if help.contains("--use-signing-config") {
                arguments.push("--use-signing-config=false".into());
            }
        }
        Ok(Self { arguments, _settings: settings })
    }

    /// Signs the payload in `folder`. cosign may ask for the key's password.
    pub fn sign(&self, folder: &Path) -> Result<()> {
        let folder = std::path::absolute(folder)?;
        let (mut cosign, bundle) = (Command::new("cosign"), folder.join(SIGNATURE_FILE));
        cosign.arg("sign-blob").args(&self.arguments).arg("--bundle").arg(&bundle).arg(folder.join(SeedFile::NAME));
        let may_ask = std::env::var_os("COSIGN_PASSWORD").is_none();
        let ended =
            cosign.stdin(Stdio::inherit()).stderr(if may_ask { Stdio::inherit() } else { Stdio::piped() }).output()?;
        let said = String::from_utf8_lossy(&ended.stderr);
        let problem = Problem::new(format!("cosign cannot sign it ({})", ended.status));
        ensure!(ended.status.success(), problem.details(said.lines().last().map(String::from)));
        signature_in(&std::fs::read(&bundle)?).context("cosign has written a bundle with no signature in it")?;
        // cosign makes it private, and the stick is for others to read. A filesystem that refuses has no modes.
        let _ = std::fs::set_permissions(bundle, folder.join(SeedFile::NAME).metadata()?.permissions());
        Ok(())
    }
}
