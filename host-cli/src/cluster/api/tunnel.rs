//! Connections to a pod, through the API server.

use super::{Api, ApiError};
use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, AttachedProcess};
use ociseed_registry::limits::INDEX_BYTES;
use tokio::io::{AsyncRead, AsyncWrite};

/// kube's default of 1 KiB would make a frame of each kilobyte.
const EXEC_BUFFER_BYTES: usize = 1 << 20;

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

    /// Runs `command` in a pod, with its standard input and output.
    pub async fn exec(&self, pod: &str, container: &str, command: &[&str]) -> Result<AttachedProcess, ApiError> {
        let parameters = AttachParams::default().container(container).stdin(true).stderr(false);
        let parameters = parameters.max_stdin_buf_size(EXEC_BUFFER_BYTES).max_stdout_buf_size(EXEC_BUFFER_BYTES);
        self.pods().exec(pod, command.iter().copied(), &parameters).await.map_err(upgrade_error)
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
