//! Connects to the cluster, and makes sure that it answers.

use super::client::Api;
use super::error::{ApiError, Cause};
use super::kubeconfig::{self, Connection};
use anyhow::Result;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::config::Config;
use ociseed_base::{Events, Problem};
use ociseed_net::tls::{self, self_signed};
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

const THROUGH_KUBECTL: &str = "if kubectl works, run `kubectl proxy --reject-paths='^$'`, and use a kubeconfig \
                               whose server is http://127.0.0.1:8001";

/// `announce` hears which context and server that is, before any request.
pub async fn connect(
    connection: &Connection,
    namespace: &str,
    events: &Events,
    announce: impl FnOnce(String),
) -> Result<Api> {
    let (mut config, context) = kubeconfig::load(connection)?;
    // The address may hold a password.
    let url = &config.cluster_url;
    let authority = url.authority().map_or("", |authority| authority.as_str());
    let host = authority.rsplit('@').next().unwrap_or_default();
    announce(format!(
        "Cluster: {context}, at {}://{host}{}",
        url.scheme_str().unwrap_or_default(),
        url.path().trim_end_matches('/')
    ));
    // We back off ourselves, also on dropped connections.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(5));
    let server = config.cluster_url.to_string();
    let greet = async |client| {
        let api = Api::new(client, namespace, events);
        api.greet().await.map(|()| api)
    };
    let mut outcome = greet(client(&config)?).await;
    if outcome.as_ref().is_err_and(|error| error.cause == Cause::SelfSigned) && config.proxy_url.is_none() {
        outcome = greet(client_of_self_signed(&config)?).await;
    }
    outcome.map_err(|cause| {
        let hint = match cause.code {
            Some(400..=403) if config.cluster_url.scheme_str() == Some("http") => {
                "like kubectl, ociseed sends no credentials without TLS: write the server as https://HOST:PORT"
            }
            Some(401 | 403) => "the credentials may have expired: log in again",
            _ if matches!(cause.cause, Cause::Certificate | Cause::SelfSigned) => THROUGH_KUBECTL,
            _ => "check the address in the kubeconfig, or choose another with --kubeconfig or --context",
        };
        Problem::new(format!("cannot reach the cluster at {server}: {cause}")).hint(hint).into()
    })
}

/// kube panics on a credential plugin's token that cannot be a header, and lets nobody see that token first.
fn client(config: &Config) -> Result<kube::Client, Problem> {
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| kube::Client::try_from(config.clone())));
    panic::set_hook(hook);
    let bad_token = |_| {
        Problem::new(
            "the token from the kubeconfig's credential plugin holds a line break or another control character",
        )
    };
    outcome.map_err(bad_token)?.map_err(unusable_credentials)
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
