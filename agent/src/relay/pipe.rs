//! Passes bytes between a client and the seed.

use crate::http_client::within;
use crate::tls::client::Stream;
use futures::FutureExt;
use ociseed_injector::signals;
use std::io::{self, ErrorKind};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

/// The seed hangs up on an idle client long before this, unless its node has died.
pub const SILENCE: Duration = Duration::from_secs(90);
/// A relay that is stopping waits for downloads, but not for a connection that is silent this long.
const IDLE: Duration = Duration::from_millis(500);
const AMPLE_BUFFER_BYTES: usize = 128 << 10;
/// Only so many connections get that, and the others a small one, so that all fit in a relay's memory.
const AMPLE_BUFFERS: usize = 8;
const SMALL_BUFFER_BYTES: usize = 4 << 10;

/// For a new connection beside so many `others`.
pub fn buffer_bytes(others: usize) -> usize {
    if others < AMPLE_BUFFERS { AMPLE_BUFFER_BYTES } else { SMALL_BUFFER_BYTES }
}

/// Returns when the seed has ended, or either side has failed.
pub async fn join(mut client: TcpStream, seed: impl Stream, buffer_bytes: usize) {
    let _ = client.set_nodelay(true);
    let (mut from_client, to_client) = client.split();
    let (from_seed, mut to_seed) = tokio::io::split(seed);
    let requests = async {
        let _ = tokio::io::copy(&mut from_client, &mut to_seed).await;
        // A client that has sent all it will still gets its answer.
        let _ = to_seed.shutdown().await;
        std::future::pending().await
    };
    tokio::select! {
        () = requests => {}
        _ = pass_answers(from_seed, to_client, buffer_bytes) => {}
    }
}

async fn pass_answers(
    mut seed: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
    buffer_bytes: usize,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(buffer_bytes);
    while within(SILENCE, read_unless_idle(&mut seed, &mut buffer)).await? > 0 {
        // TLS gives 16 KiB at a time. All that has arrived goes out in one write.
        while buffer.len() < buffer_bytes && matches!(seed.read_buf(&mut buffer).now_or_never(), Some(Ok(1..))) {}
        within(SILENCE, client.write_all(&buffer)).await?;
        buffer.clear();
    }
    Ok(())
}

async fn read_unless_idle(seed: &mut (impl AsyncRead + Unpin), buffer: &mut Vec<u8>) -> io::Result<usize> {
    loop {
        match within(IDLE, seed.read_buf(buffer)).await {
            Err(cause) if cause.kind() == ErrorKind::TimedOut && !signals::is_stopping() => {}
            outcome => return outcome,
        }
    }
}
