//! One client's socket, and what the server needs to know of it to decide when to hang up.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

pub struct Activity {
    descriptor: RawFd,
    written: AtomicU64,
    has_more_to_write: AtomicBool,
}

pub struct Progress {
    /// Bytes that the client has acknowledged.
    pub delivered: u64,
    /// Whether a reply is still on its way.
    pub is_sending: bool,
}

impl Activity {
    /// Meaningful only while the socket is open.
    pub fn progress(&self) -> Progress {
        let queued = unacknowledged_bytes(self.descriptor);
        let delivered = self.written.load(Relaxed).saturating_sub(queued);
        Progress { delivered, is_sending: queued > 0 || self.has_more_to_write.load(Relaxed) }
    }
}

/// What the kernel still holds is lost when a container's network goes, so it counts as in flight.
#[cfg(target_os = "linux")]
fn unacknowledged_bytes(descriptor: RawFd) -> u64 {
    let mut queued: libc::c_int = 0;
    // SAFETY: TIOCOUTQ only writes one int through the pointer.
    unsafe { libc::ioctl(descriptor, libc::TIOCOUTQ, &raw mut queued) };
    queued.try_into().unwrap_or(0)
}

#[cfg(not(target_os = "linux"))]
fn unacknowledged_bytes(_: RawFd) -> u64 {
    0
}

pub struct Socket {
    stream: TcpStream,
    pub(super) activity: Arc<Activity>,
}

impl Socket {
    pub(super) fn new(stream: TcpStream) -> Self {
        let _ = stream.set_nodelay(true);
        let activity = Activity { descriptor: stream.as_raw_fd(), written: 0.into(), has_more_to_write: false.into() };
        Self { stream, activity: Arc::new(activity) }
    }

    /// The next byte, which stays to be read. `None` if the client has hung up.
    pub async fn peek(&self) -> Option<u8> {
        let mut byte = [0];
        match self.stream.peek(&mut byte).await {
            Ok(1) => Some(byte[0]),
            _ => None,
        }
    }

    /// Waits for the client to close. Closing over unread input would reset the connection, and could take with it
    /// the reply to a refused upload or a TLS handshake.
    pub(super) async fn linger(mut self) {
        let _ = std::future::poll_fn(|context| Pin::new(&mut self.stream).poll_shutdown(context)).await;
        let mut discarded = vec![0; 4096];
        loop {
            let mut buffer = ReadBuf::new(&mut discarded);
            let read = std::future::poll_fn(|context| Pin::new(&mut self.stream).poll_read(context, &mut buffer)).await;
            if read.is_err() || buffer.filled().is_empty() {
                return;
            }
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.activity.has_more_to_write.store(outcome.is_pending(), Relaxed);
        if let Poll::Ready(Ok(count)) = outcome {
            self.activity.written.fetch_add(count as u64, Relaxed);
        }
        outcome
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
