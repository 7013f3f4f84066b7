//! Reads kubeconfigs as kubectl does: the same server, by the same way, as the same user. kube's own loader differs from
//! kubectl in each of those, so kube gets only the result.

mod merged;
mod proxy;
mod user;

use anyhow::{Context as _, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Uri;
use kube::config::{Cluster, Config};
use merged::{Chosen, Merged};
use ociseed_base::{Problem, WrongCall};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub as_user: Option<String>,
    pub as_groups: Vec<String>,
}

/// Also gives what to call the context.
pub fn load(connection: &Connection) -> Result<(Config, String)> {
    let paths = paths(connection);
    let mut merged = Merged::default();
    // Like kubectl, pass over the entries of a list that do not exist.
    let found: Vec<&PathBuf> = paths.iter().filter(|path| path.exists()).collect();
    for path in &found {
        read(path, &mut merged).with_context(|| format!("cannot read the kubeconfig {}", path.display()))?;
    }
    let may_be_in_a_pod = merged.is_empty() && connection.kubeconfig.is_none() && connection.context.is_none();
    let of_this_pod = if may_be_in_a_pod { Config::incluster().ok() } else { None };
    let (mut config, context) = match of_this_pod {
        Some(mut config) => {
            config.proxy_url = proxy::choose(None, &config.cluster_url, variable)?;
            (config, "this pod's own account".into())
        }
        None if found.is_empty() => {
            let places: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
            let missing = Problem::new(format!("there is no kubeconfig at {}", places.join(" or ")));
            return Err(missing.hint("name one with --kubeconfig FILE or the variable KUBECONFIG").into());
        }
        None => {
            let chosen = merged.choose(connection.context.as_deref())?;
            let context = format!("context {}", chosen.name);
            (configure(chosen).context("cannot use the kubeconfig")?, context)
        }
    };
    let user = &mut config.auth_info;
    user.impersonate = connection.as_user.clone().filter(|name| !name.is_empty()).or(user.impersonate.take());
    if !connection.as_groups.is_empty() {
        ensure!(user.impersonate.is_some(), WrongCall("--as-group needs --as, or an `as` in the kubeconfig".into()));
        user.impersonate_groups = Some(connection.as_groups.clone());
    }
    Ok((config, context))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn paths(connection: &Connection) -> Vec<PathBuf> {
    match (&connection.kubeconfig, std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty())) {
        (Some(path), _) => vec![path.clone()],
        (None, Some(paths)) => std::env::split_paths(&paths).collect(),
        (None, None) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    }
}

fn read(path: &Path, merged: &mut Merged) -> Result<()> {
    let folder = std::path::absolute(path)?.parent().map(PathBuf::from).unwrap_or_default();
    merged.add(&encoding_rs::UTF_8.decode(&fs::read(path)?).0, &folder)
}

fn configure(Chosen { cluster, user, namespace, .. }: Chosen) -> Result<Config> {
    let cluster: Cluster = serde_json::from_value(cluster.into())?;
    let mut config = Config::new(server(cluster.server.as_deref().unwrap_or_default())?);
    config.default_namespace = namespace.unwrap_or(config.default_namespace);
    config.proxy_url = proxy::choose(cluster.proxy_url.as_deref(), &config.cluster_url, variable)?;
    config.disable_compression = cluster.disable_compression == Some(true);
    if config.cluster_url.scheme_str() != Some("https") {
        config.auth_info = user::without_credentials(user)?;
        return Ok(config);
    }
    config.auth_info = user::with_credentials(user, |path| fs::read_to_string(path))?;
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some((&cluster).try_into()?);
    }
    config.root_cert = authorities(&cluster)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name = cluster.tls_server_name;
    Ok(config)
}

/// kubectl takes an address without a scheme for `http://`, whatever certificates stand beside it.
fn server(text: &str) -> Result<Uri, Problem> {
    let address = text.split(['?', '#']).next().unwrap_or_default();
    let url = if address.contains("://") { address.parse::<Uri>() } else { format!("http://{address}").parse() };
    let url = url.ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    url.ok_or_else(|| Problem::new(format!("its server is not a URL: '{text}'")).hint("write it as https://HOST:PORT"))
}

fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>> {
    let pem = match (&cluster.certificate_authority_data, &cluster.certificate_authority) {
        (Some(data), _) => BASE64_STANDARD.decode(data).context("certificate-authority-data is not base64")?,
        (None, Some(path)) => fs::read(path).with_context(|| format!("cannot read {path}"))?,
        (None, None) => return Ok(None),
    };
    let all: Vec<Vec<u8>> =
        CertificateDer::pem_slice_iter(&pem).flatten().map(|certificate| certificate.to_vec()).collect();
    if all.is_empty() { Err(anyhow!("its certificate authority holds no PEM certificate")) } else { Ok(Some(all)) }
}
