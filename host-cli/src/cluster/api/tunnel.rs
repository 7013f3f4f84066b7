//! Connections to a pod, through the API server.

use super::{Api, ApiError, Kind};
use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{AsyncBufReadExt, Sink, SinkExt, StreamExt, TryStreamExt, stream::BoxStream};
use http_body_util::{BodyExt, Empty, Limited};
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use ociseed_registry::limits::INDEX_BYTES;
use std::future::ready;
use std::io;
use std::pin::Pin;
use tokio::io::{AsyncRead, AsyncWrite};

/// The first byte of a frame names its channel.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;

/// Dropping it closes the connection.
pub struct Exec {
    /// Each item is one frame.
    pub input: Pin<Box<dyn Sink<Vec<u8>, Error = io::Error> + Send>>,
    pub lines: BoxStream<'static, io::Result<String>>,
}

impl Api {
    fn pods(&self) -> kube::Api<Pod> {
        kube::Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// One connection to a pod's port. Dropping it ends the port-forward.
    pub async fn forward(&self, pod: &str, port: u16) -> Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        let mut forwarder = self.pods().portforward(pod, &[port]).await.map_err(upgrade_error)?;
        let stream = forwarder.take_stream(port).context("the port-forward has no stream")?;
        tokio::spawn(forwarder.join());
        Ok(stream)
    }

    /// Fetches `path` from a pod's port.
    pub async fn get_from_pod(&self, pod: &str, port: u16, path: &str) -> Result<Bytes> {
        let stream = self.forward(pod, port).await?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(hyper_util::rt::TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = http::Request::get(path).header(http::header::HOST, "localhost").body(Empty::<Bytes>::new())?;
        let response = sender.send_request(request).await?;
        anyhow::ensure!(response.status().is_success(), "it answered {}", response.status());
        let body = Limited::new(response.into_body(), INDEX_BYTES as usize).collect().await;

        Ok(body.map_err(anyhow::Error::from_boxed)?.to_bytes())
    }

    /// Runs `command` in a pod. kube's own `exec` sends frames of 4 KiB, which halves the rate of a stream.
    pub async fn exec(&self, pod: &str, container: &str, command: &[&str]) -> Result<Exec, ApiError> {
        let parameters = AttachParams::default().container(container).stdin(true).stderr(false);
        let request =
            kube::core::Request::new(self.collection(Kind::Pod)).exec(pod, command.iter().copied(), &parameters);
        let request = request.map_err(|cause| ApiError::Unusable(cause.to_string()))?;
        let (sink, frames) = self.client.connect(request).await.map_err(upgrade_error)?.into_stream().split();
        let input = sink
            .sink_map_err(io::Error::other)
            .with(|bytes: Vec<u8>| ready(Ok([&[STDIN][..], &bytes].concat().into())));
        let output = frames.map_err(io::Error::other).try_filter_map(|frame| {
            let bytes = frame.is_binary().then(|| frame.into_data());
            ready(Ok(bytes.filter(|bytes| bytes.first() == Some(&STDOUT)).map(|bytes| bytes.slice(1..))))
        });
        Ok(Exec { input: Box::pin(input), lines: output.into_async_read().lines().boxed() })
    }
}

fn upgrade_error(error: kube::Error) -> ApiError {
    match error {
        kube::Error::UpgradeConnection(kube::client::UpgradeConnectionError::ProtocolSwitch(status)) => {
            let message = format!("the request for a WebSocket was answered with {status}");
            ApiError::Status { code: status.as_u16(), message, retry_after: None }
        }
        other => other.into(),
    }
}
