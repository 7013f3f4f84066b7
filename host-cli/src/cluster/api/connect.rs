//! Finds the cluster as kubectl does, and makes sure that it answers.

use super::client::Api;
use super::error::{ApiError, Cause};
use crate::events::Events;
use crate::loopback::is_loopback;
use crate::problem::Problem;
use crate::tls::{self, self_signed};
use anyhow::{Result, bail};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{client::legacy, rt::TokioExecutor};
use kube::client::ConfigExt;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use std::path::PathBuf;
use std::time::Duration;

const THROUGH_KUBECTL: &str = "if kubectl works, run `kubectl proxy --reject-paths='^$'`, and use a kubeconfig \
                               whose server is http://127.0.0.1:8001";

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
    if !matches!(config.cluster_url.scheme_str(), Some("http" | "https")) {
        bail!(
            Problem::new(format!("the kubeconfig's server is not a URL: {server}"))
                .hint("write it as https://HOST:PORT")
        );
    }
    let greet = async |client| {
        let api = Api::new(client, namespace, events);
        api.greet().await.map(|()| api)
    };
    let mut outcome = greet(kube::Client::try_from(config.clone()).map_err(unusable_credentials)?).await;
    if outcome.as_ref().is_err_and(|error| error.cause == Cause::SelfSigned) && config.proxy_url.is_none() {
        outcome = greet(client_of_self_signed(&config)?).await;
    }
    outcome.map_err(|cause| {
        let hint = match cause.code {
            Some(401 | 403) => "the credentials may have expired: log in again",
            _ if matches!(cause.cause, Cause::Certificate | Cause::SelfSigned) => THROUGH_KUBECTL,
            _ => "check the address in the kubeconfig, or choose another with --kubeconfig or --context",
        };
        Problem::new(format!("cannot reach the cluster at {server}: {cause}")).hint(hint).into()
    })
}

fn unusable_credentials(cause: kube::Error) -> Problem {
    Problem::new(format!("cannot use the kubeconfig's credentials: {}", ApiError::from(cause))).hint(THROUGH_KUBECTL)
}

/// kube's own client takes no verifier of ours.
fn client_of_self_signed(config: &Config) -> Result<kube::Client> {
    let stated = config.root_cert.as_ref().map(|all| all.iter().cloned().map(Into::into).collect());
    let authorities = stated.unwrap_or_else(|| tls::machine_authorities().to_vec());
    let mut tls = config.rustls_client_config()?;
    tls.dangerous().set_certificate_verifier(self_signed::Verifier::new(authorities)?);
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_only();
    if let Some(name) = &config.tls_server_name {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(tower::BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).build(https.enable_http1().build()));
    Ok(kube::Client::new(service, &config.default_namespace))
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
    config
        .proxy_url
        .take_if(|proxy| is_loopback(config.cluster_url.host().unwrap_or_default()) && !stated_proxies.contains(proxy));
    // It also takes a bare HOST:PORT there.
    if let Some(bare) = config.proxy_url.take_if(|proxy| proxy.scheme().is_none()) {
        config.proxy_url = Some(format!("http://{bare}").parse()?);
    }
    Ok(config)
}
