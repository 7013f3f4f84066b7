//! Speaks TLS for oci-client, which takes no verifier of ours, where a registry's certificate is self-signed.
//!
//! It is an HTTP proxy on loopback. All that it passes on goes by HTTPS, and it turns the addresses in the answers
//! into `http://`, so that redirects, uploads and the token service come through it too.

use super::CONNECT_TIMEOUT;
use crate::tls::{self, self_signed::Verifier};
use anyhow::{Context, Result};
use http::header::{LOCATION, WWW_AUTHENTICATE};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use rustls::pki_types::CertificateDer;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// Dropping it closes the port.
pub struct Bridge {
    pub address: SocketAddr,
    client: reqwest::Client,
    _listening: JoinSet<()>,
}

impl Bridge {
    /// It trusts `authorities` beside the machine's own.
    pub async fn open(authorities: &[CertificateDer<'static>]) -> Result<Self> {
        let verifier = Verifier::new([authorities, &rustls_native_certs::load_native_certs().certs].concat())?;
        let tls = rustls::ClientConfig::builder_with_provider(tls::provider().into())
            .with_safe_default_protocol_versions()?;
        let tls = tls.dangerous().with_custom_certificate_verifier(verifier);
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls.with_no_client_auth())
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .build()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on loopback")?;
        let (address, mut listening) = (listener.local_addr()?, JoinSet::new());
        listening.spawn(accept(listener, client.clone()));
        Ok(Self { address, client, _listening: listening })
    }

    /// Through the proxy, a refused certificate would look like a passing fault.
    pub async fn reach(&self, host: &str) -> reqwest::Result<()> {
        self.client.get(format!("https://{host}/v2/")).timeout(2 * CONNECT_TIMEOUT).send().await.map(drop)
    }
}

async fn accept(listener: TcpListener, client: reqwest::Client) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let client = client.clone();
        let _ = stream.set_nodelay(true);
        connections.spawn(async move {
            let answer =
                async |request| Ok::<_, Infallible>(pass_on(request, &client).await.unwrap_or_else(bad_gateway));
            let connection = hyper_util::rt::TokioIo::new(stream);
            hyper::server::conn::http1::Builder::new()
                .serve_connection(connection, hyper::service::service_fn(answer))
                .await
        });
    }
}

async fn pass_on(request: Request<Incoming>, client: &reqwest::Client) -> Result<Response<reqwest::Body>> {
    let (head, body) = request.into_parts();
    let url = head.uri.to_string().replacen("http://", "https://", 1);
    let request = client.request(head.method, url).headers(head.headers).body(reqwest::Body::wrap(body));
    let mut response = Response::from(request.send().await.map_err(reqwest::Error::without_url)?);
    for (name, value) in response.headers_mut() {
        let secure = match *name {
            LOCATION => value.to_str()?.strip_prefix("https://").map(|rest| ("", rest)),
            WWW_AUTHENTICATE => value.to_str()?.split_once("https://"),
            _ => None,
        };
        if let Some((before, rest)) = secure {
            *value = format!("{before}http://{rest}").try_into()?;
        }
    }
    Ok(response)
}

fn bad_gateway(cause: anyhow::Error) -> Response<reqwest::Body> {
    let mut response = Response::new(format!("{cause:#}").into());
    *response.status_mut() = StatusCode::BAD_GATEWAY;
    response
}
