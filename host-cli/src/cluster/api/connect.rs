//! Finds the cluster as kubectl does, and makes sure that it answers.

use super::{Api, ApiError, Call};
use crate::events::Events;
use crate::problem::Problem;
use anyhow::{Context, Result, bail};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub as_user: Option<String>,
    pub as_groups: Vec<String>,
}

pub async fn connect(connection: &Connection, namespace: &str, events: &Events) -> Result<Api> {
    let mut config = configuration(connection).await?;
    if connection.as_user.is_some() {
        config.auth_info.impersonate = connection.as_user.clone();
        config.auth_info.impersonate_groups = Some(connection.as_groups.clone());
    }
    // We back off ourselves, also on dropped connections.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(5));
    let server = config.cluster_url.to_string();
    let client =
        kube::Client::try_from(config).map_err(ApiError::from).context("cannot use the kubeconfig's credentials")?;
    let api = Api { client, namespace: namespace.into(), events: events.clone() };

    let hint = match api.send::<serde_json::Value>(Call { is_first: true, ..Call::get("/api".into()) }).await {
        Ok(_) => return Ok(api),
        Err(cause) if matches!(cause.code(), Some(401 | 403)) => {
            (cause, "the credentials may have expired: log in again")
        }
        Err(cause) => (cause, "check the address in the kubeconfig, or choose another with --kubeconfig or --context"),
    };
    bail!(Problem::new(format!("cannot reach the cluster at {server}: {}", hint.0)).hint(hint.1))
}

async fn configuration(connection: &Connection) -> Result<Config> {
    let from_variable = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
    let paths: Vec<PathBuf> = match (&connection.kubeconfig, from_variable) {
        (Some(path), _) => vec![path.clone()],
        (None, Some(paths)) => std::env::split_paths(&paths).collect(),
        (None, None) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    // Like kubectl, pass over the entries of a list that do not exist.
    let mut merged: Option<Kubeconfig> = None;
    for path in paths.iter().filter(|path| path.exists()) {
        let unreadable = |cause| anyhow::anyhow!("cannot read the kubeconfig {}: {cause}", path.display());
        let next = Kubeconfig::read_from(path).map_err(unreadable)?;
        merged = Some(merged.unwrap_or_default().merge(next).map_err(unreadable)?);
    }
    let Some(kubeconfig) = merged else {
        let in_cluster =
            Config::incluster().ok().filter(|_| connection.kubeconfig.is_none() && connection.context.is_none());
        let places: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        let missing = Problem::new(format!("there is no kubeconfig at {}", places.join(" or ")));
        return Ok(in_cluster.ok_or(missing.hint("name one with --kubeconfig FILE or the variable KUBECONFIG"))?);
    };

    let names: Vec<&str> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
    let wanted = connection.context.as_deref().or(kubeconfig.current_context.as_deref()).unwrap_or_default();
    if !names.contains(&wanted) {
        let message = if wanted.is_empty() {
            "the kubeconfig has no current context".into()
        } else {
            format!("the kubeconfig has no context '{wanted}'")
        };
        bail!(
            Problem::new(message)
                .details(names.iter().map(|name| format!("it has {name}")))
                .hint("choose one with --context")
        );
    }
    let options = KubeConfigOptions { context: Some(wanted.into()), ..Default::default() };
    let stated_proxies: Vec<http::Uri> = kubeconfig
        .clusters
        .iter()
        .filter_map(|named| named.cluster.as_ref()?.proxy_url.as_ref()?.parse().ok())
        .collect();
    let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
    let mut config = config.map_err(|cause| anyhow::anyhow!("cannot use the kubeconfig: {cause}"))?;
    // kubectl applies HTTPS_PROXY to everything but loopback, where tunnels to a cluster usually end.
    config.proxy_url.take_if(|proxy| is_loopback(&config.cluster_url) && !stated_proxies.contains(proxy));
    Ok(config)
}

fn is_loopback(url: &http::Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}
