//! The authorities and the client certificate for one registry, from the flags and from `certs.d`.

use crate::remote::{ForHost, Options};
use anyhow::{Context, Result, ensure};
use ociseed_net::tls;
use ociseed_net::tls::self_signed::Verifier;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::path::{Path, PathBuf};

pub struct Settings {
    pub identified: ClientConfig,
    /// Without the client certificate, for the hosts that the registry redirects to.
    pub anonymous: ClientConfig,
}

pub fn settings(host: &str, options: &Options) -> Result<Settings> {
    let installed = Vec::from_iter(folders().into_iter().flat_map(|folder| files_in(&folder.join(host))));
    let with_ending =
        |ending: &'static str| installed.iter().filter(move |path| path.extension().is_some_and(|own| own == ending));
    let mut authorities = tls::machine_authorities().to_vec();
    for given in options.ca_files.iter().filter(|own| own.applies_to(host)) {
        authorities.extend(certificates(&given.path).with_context(|| format!("--ca-file {}", given.path.display()))?);
    }
    for path in with_ending("crt") {
        authorities.extend(certificates(path).with_context(|| path.display().to_string())?);
    }
    let builder = ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Verifier::new(authorities)?);
    let anonymous = builder.clone().with_no_client_auth();

    let best = |files: &[ForHost]| ForHost::best(files, host).map(Path::to_owned);
    let given = best(&options.cert_files)
        .map(|certificate| (best(&options.key_files).unwrap_or(certificate.clone()), certificate));
    let Some((key, certificate)) =
        given.or_else(|| with_ending("cert").next().map(|own| (own.with_extension("key"), own.clone())))
    else {
        return Ok(Settings { identified: anonymous.clone(), anonymous });
    };
    let chain = certificates(&certificate).with_context(|| certificate.display().to_string())?;
    let unusable = || format!("{}, the key of the client certificate", key.display());
    let private = PrivateKeyDer::from_pem_slice(read_text(&key).with_context(unusable)?.as_bytes()).ok();
    let private = private.context("it holds no unencrypted private key in PEM form; --key-file names another file");
    Ok(Settings {
        identified: builder.with_client_auth_cert(chain, private.with_context(unusable)?).with_context(unusable)?,
        anonymous,
    })
}

/// Those of Podman, rootless Docker, Docker Desktop and Docker. Each has a folder for each `HOST[:PORT]`.
fn folders() -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = |folder| variable("HOME").map(|home| home.join(folder));
    let config = variable("XDG_CONFIG_HOME").or(in_home(".config"));
    let own = ["containers", "docker"].map(|tool| config.as_ref().map(|config| config.join(tool)));
    let others =
        [variable("DOCKER_CONFIG").or(in_home(".docker")), Some("/etc/containers".into()), Some("/etc/docker".into())];
    own.into_iter().chain(others).flatten().map(|folder| folder.join("certs.d")).collect()
}

/// Sorted. A file that only root may read is for root's runtime, and so is passed over.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_closed = |path: &Path| {
        std::fs::File::open(path).is_err_and(|cause| cause.kind() == std::io::ErrorKind::PermissionDenied)
    };
    let mut paths = Vec::from_iter(entries.filter(|path| !is_closed(path) && !is_closed(&path.with_extension("key"))));
    paths.sort();
    paths
}

fn read_text(path: &Path) -> Result<String> {
    Ok(encoding_rs::UTF_8.decode(&std::fs::read(path)?).0.into_owned())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let bytes = std::fs::read(path)?;
    let all: Vec<_> = match bytes.starts_with(&[0x30, 0x82]) {
        true => vec![bytes.into()],
        false => {
            CertificateDer::pem_slice_iter(encoding_rs::UTF_8.decode(&bytes).0.as_bytes()).collect::<Result<_, _>>()?
        }
    };
    ensure!(!all.is_empty(), "it holds no certificate in PEM or DER form");
    Ok(all)
}
