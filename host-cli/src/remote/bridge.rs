//! Speaks TLS for oci-client, which takes no verifier of ours, where a registry's certificate is self-signed.
//!
//! It is an HTTP proxy on loopback. All that it passes on goes by HTTPS, and it turns the addresses in the answers
//! into `http://`, so that redirects, uploads and the token service come through it too.

use super::CONNECT_TIMEOUT;
use crate::loopback::Loopback;
use crate::tls::{self, self_signed::Verifier};
use anyhow::Result;
use http::header::{LOCATION, WWW_AUTHENTICATE};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use rustls::pki_types::CertificateDer;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Mutex;
use tokio::net::TcpStream;

/// Dropping it closes the port.
pub struct Bridge {
    port: Loopback,
    client: reqwest::Client,
    reached: Mutex<BTreeSet<String>>,
}

impl Bridge {
    /// It trusts `authorities` beside the machine's own.
    pub async fn open(authorities: &[CertificateDer<'static>]) -> Result<Self> {
        let verifier = Verifier::new([authorities, tls::machine_authorities()].concat())?;
        let tls = rustls::ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
        let tls = tls.dangerous().with_custom_certificate_verifier(verifier);
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls.with_no_client_auth())
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .build()?;
        let passing = client.clone();
        let port = Loopback::open(move |stream| serve(stream, passing.clone())).await?;
        Ok(Self { port, client, reached: Mutex::default() })
    }

    /// Gives the proxy's address, if `host` answers. Through the proxy, a refused certificate would look like a
    /// passing fault.
    pub async fn reach(&self, host: &str) -> reqwest::Result<SocketAddr> {
        self.client.get(format!("https://{host}/v2/")).timeout(2 * CONNECT_TIMEOUT).send().await?;
        let _ = self.reached.lock().map(|mut reached| reached.insert(host.into()));
        Ok(self.port.address)
    }

    /// The proxy's address, if `host` has been reached through it before.
    pub fn leads_to(&self, host: &str) -> Option<SocketAddr> {
        self.reached.lock().ok()?.contains(host).then_some(self.port.address)
    }
}

async fn serve(stream: TcpStream, client: reqwest::Client) {
    let answer = async |request| Ok::<_, Infallible>(pass_on(request, &client).await.unwrap_or_else(bad_gateway));
    let (connection, service) = (hyper_util::rt::TokioIo::new(stream), hyper::service::service_fn(answer));
    let _ = hyper::server::conn::http1::Builder::new().serve_connection(connection, service).await;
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
