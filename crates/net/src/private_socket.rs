//! A socket that only this user can connect to, for a library that must be pointed at an address.

use anyhow::{Context, Result};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

/// Dropping it closes the socket and its connections.
pub struct PrivateSocket {
    pub path: PathBuf,
    _listening: JoinSet<()>,
    _folder: TempDir,
}

impl PrivateSocket {
    /// Runs `serve` for each connection.
    pub async fn open<F>(serve: impl Fn(UnixStream) -> F + Send + 'static) -> Result<Self>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let folder = tempfile::Builder::new()
            .prefix("ociseed-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir()
            .context("cannot make a temporary folder")?;
        let (path, mut listening) = (folder.path().join("socket"), JoinSet::new());
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen on {}; set TMPDIR to a short path", path.display()))?;
        listening.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(serve(stream));
            }
        });
        Ok(Self { path, _listening: listening, _folder: folder })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_other_user_gets_to_it() {
        let socket = PrivateSocket::open(async |_| ()).await.unwrap();
        let folder = socket.path.parent().unwrap().to_owned();
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o077, 0);
        UnixStream::connect(&socket.path).await.unwrap();
        drop(socket);
        assert!(!folder.exists());
    }
}
