//! Connections to a pod, through the API server.

use super::error::{ApiError, Cause};
use anyhow::{Context, Result};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, Sink, SinkExt, StreamExt, TryStreamExt, sink};
use http_body_util::{BodyExt, Empty, Limited};
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use std::future::ready;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;
use tokio_tungstenite::tungstenite::Message;

/// The first byte of a frame names its channel.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
/// Load balancers cut a connection that is idle, some after half a minute.
const PING_EVERY: Duration = Duration::from_secs(10);

/// Dropping it closes the connection.
pub struct Exec {
    /// Each item is one frame.
    pub input: Pin<Box<dyn Sink<Vec<u8>, Error = io::Error> + Send>>,
    pub lines: BoxStream<'static, io::Result<String>>,
}

/// A trait so that tests can play the pod.
pub trait Tunnels: Send + Sync {
    fn exec<'a>(
        &'a self,
        pod: &'a str,
        container: &'a str,
        command: &'a [&str],
    ) -> BoxFuture<'a, Result<Exec, ApiError>>;

    /// Fetches `path` from a pod's port, up to `limit` bytes.
    fn get<'a>(&'a self, pod: &'a str, port: u16, path: &'a str, limit: usize) -> BoxFuture<'a, Result<Bytes>>;
}

#[derive(Clone)]
pub struct WebSockets {
    pub client: kube::Client,
    pub namespace: String,
}

impl WebSockets {
    /// One connection to a pod's port. Dropping it ends the port-forward.
    pub async fn forward(&self, pod: &str, port: u16) -> Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        let pods = kube::Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        let mut forwarder = pods.portforward(pod, &[port]).await.map_err(ApiError::from)?;
        let stream = forwarder.take_stream(port).context("the port-forward has no stream")?;
        tokio::spawn(forwarder.join());
        Ok(stream)
    }
}

impl Tunnels for WebSockets {
    /// kube's own `exec` sends frames of 4 KiB, which halves the rate of a stream.
    fn exec<'a>(
        &'a self,
        pod: &'a str,
        container: &'a str,
        command: &'a [&str],
    ) -> BoxFuture<'a, Result<Exec, ApiError>> {
        Box::pin(async move {
            let parameters = AttachParams::default().container(container).stdin(true).stderr(false);
            let pods = kube::core::Request::new(format!("/api/v1/namespaces/{}/pods", self.namespace));
            let request = pods.exec(pod, command.iter().copied(), &parameters);
            let request = request.map_err(|cause| ApiError::new(Cause::Unusable, cause))?;
            let (sink, frames) = self.client.connect(request).await?.into_stream().split();
            let shared = Arc::new(Mutex::new(sink));
            tokio::spawn(ping(Arc::downgrade(&shared)));
            let input = sink::unfold(shared, async |shared, bytes: Vec<u8>| {
                shared.lock().await.send([&[STDIN][..], &bytes].concat().into()).await.map_err(io::Error::other)?;
                Ok(shared)
            });
            let output = frames.map_err(io::Error::other).try_filter_map(|frame| {
                let bytes = frame.is_binary().then(|| frame.into_data());
                ready(Ok(bytes.filter(|bytes| bytes.first() == Some(&STDOUT)).map(|bytes| bytes.slice(1..))))
            });
            Ok(Exec { input: Box::pin(input), lines: output.into_async_read().lines().boxed() })
        })
    }

    fn get<'a>(&'a self, pod: &'a str, port: u16, path: &'a str, limit: usize) -> BoxFuture<'a, Result<Bytes>> {
        Box::pin(async move {
            let stream = hyper_util::rt::TokioIo::new(self.forward(pod, port).await?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
            tokio::spawn(connection);
            let request = http::Request::get(path).header(http::header::HOST, "localhost");
            let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
            anyhow::ensure!(response.status().is_success(), "it answered {}", response.status());
            let body = Limited::new(response.into_body(), limit).collect().await;
            Ok(body.map_err(anyhow::Error::from_boxed)?.to_bytes())
        })
    }
}

/// Until the connection is dropped.
async fn ping(connection: Weak<Mutex<impl Sink<Message> + Unpin>>) {
    loop {
        tokio::time::sleep(PING_EVERY).await;
        let Some(connection) = connection.upgrade() else { return };
        let ping = async { connection.lock().await.send(Message::Ping(Bytes::new())).await.is_ok() };
        // Behind a slow link it may have to wait for data, which keeps the connection open just as well.
        let is_open = tokio::time::timeout(PING_EVERY, ping).await.unwrap_or(true);
        if !is_open {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_idle_connection_gets_pings_until_it_is_dropped() {
        let (sender, sent) = futures::channel::mpsc::unbounded();
        let connection = Arc::new(Mutex::new(sender));
        let pinging = tokio::spawn(ping(Arc::downgrade(&connection)));
        tokio::time::sleep(PING_EVERY * 7 / 2).await;
        drop(connection);
        pinging.await.unwrap();
        assert_eq!(sent.map(|message| message.is_ping()).collect::<Vec<_>>().await, [true; 3]);
    }
}
