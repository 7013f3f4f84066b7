//! What a relay and a replica share as clients of a replica.

use bytes::Bytes;
use http_body_util::Empty;
use hyper::header::{HOST, HeaderMap};
use hyper::{Method, Request};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::net::TcpStream;

pub async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

pub fn request(method: Method, path: &str, headers: HeaderMap) -> io::Result<Request<Empty<Bytes>>> {
    let builder = Request::builder().method(method).uri(path).header(HOST, "seed");
    let mut request = builder.body(Empty::new()).map_err(io::Error::other)?;
    request.headers_mut().extend(headers);
    Ok(request)
}

pub async fn within<T>(patience: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(patience, work).await?
}
