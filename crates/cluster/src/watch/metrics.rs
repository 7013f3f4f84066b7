//! The watch's metrics for Prometheus, and its answer to a readiness probe.

use crate::health::Status;
use crate::model::Result;
use http::{Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use ociseed_base::Problem;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;

pub const READY_PATH: &str = "/ready";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Default)]
pub struct Metrics {
    is_seen: Gauge,
    is_healthy: Gauge,
    full_replicas: Gauge,
    wanted_replicas: Gauge,
    pub repairs: Counter,
    pub failed_repairs: Counter,
}

impl Metrics {
    /// `None` if the seed could not be read.
    pub fn note(&self, status: Option<&Status>) {
        self.is_seen.set(status.is_some().into());
        self.is_healthy.set(status.is_some_and(|status| status.troubles().is_empty()).into());
        self.full_replicas.set(status.map_or(0, |status| status.full_replicas() as i64));
        if let Some(status) = status {
            self.wanted_replicas.set(status.spec.replicas.into());
        }
    }

    /// Listens on every address, for as long as the process runs.
    pub async fn serve(&self, port: u16) -> Result<()> {
        let addresses =
            [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))];
        let listener = TcpListener::bind(&addresses[..]).await.map_err(|cause| {
            Problem::new(format!("cannot listen on port {port}: {cause}")).hint("choose another with --metrics-port")
        })?;
        tokio::spawn(accept(listener, Arc::new(self.clone())));
        Ok(())
    }

    fn text(&self) -> String {
        let mut registry = Registry::with_prefix("ociseed");
        registry.register("seen", "Whether the last look at the seed got an answer", self.is_seen.clone());
        registry.register("healthy", "Whether the seed was healthy then", self.is_healthy.clone());
        registry.register("full_replicas", "The replicas that had every image", self.full_replicas.clone());
        registry.register("wanted_replicas", "The replicas that the seed should have", self.wanted_replicas.clone());
        registry.register("repairs", "The repairs that have ended, well or not", self.repairs.clone());
        registry.register("failed_repairs", "Those that have failed", self.failed_repairs.clone());
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = encode(&mut text, &registry);
        text
    }

    fn answer(&self, path: &str) -> Response<String> {
        let mut response = Response::new(String::new());
        match path {
            "/metrics" => {
                response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(OPEN_METRICS));
                *response.body_mut() = self.text();
            }
            READY_PATH if self.is_seen.get() == 1 => {}
            READY_PATH => *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE,
            _ => *response.status_mut() = StatusCode::NOT_FOUND,
        }
        response
    }
}

async fn accept(listener: TcpListener, metrics: Arc<Metrics>) {
    loop {
        let Ok((connection, _)) = listener.accept().await else {
            // There may be no file descriptor left for now.
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let metrics = metrics.clone();
        let service = service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(metrics.answer(request.uri().path())))
        });
        // With a timer, hyper closes a connection that sends no request.
        tokio::spawn(
            http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(connection), service),
        );
    }
}
