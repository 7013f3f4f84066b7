//! Opens the listening socket.

use crate::fatal::Fatal;
use crate::log;
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

pub const DEFAULT_PORT: u16 = 5000;

/// Room for every node of a large cluster to connect at the same moment.
const BACKLOG: i32 = 4096;

/// `[::]` takes IPv4 as well, whatever the machine's default. With `shares_port`, a successor can bind
/// the same address before we stop.
pub fn listen(address: SocketAddr, shares_port: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    if shares_port {
        socket.set_reuse_port(true)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// With no `address`, it listens on [`DEFAULT_PORT`] of every one.
pub fn listen_or_default(address: Option<SocketAddr>, shares_port: bool) -> Result<TcpListener, Fatal> {
    match address {
        Some(address) => listen(address, shares_port).map_err(|cause| Fatal::cannot_listen(&address, &cause)),
        None => listen_everywhere(DEFAULT_PORT)
            .map_err(|cause| Fatal::cannot_listen(&format_args!("port {DEFAULT_PORT}"), &cause)),
    }
}

pub fn announce(listener: &TcpListener) {
    if let Ok(address) = listener.local_addr() {
        log::line(&format!("serving on {address}"));
    }
}

/// Listens on both IP families, or on IPv4 alone where the kernel has no IPv6.
fn listen_everywhere(port: u16) -> io::Result<TcpListener> {
    listen((Ipv6Addr::UNSPECIFIED, port).into(), false).or_else(|cause| match cause.kind() {
        io::ErrorKind::AddrInUse => Err(cause),
        _ => listen((Ipv4Addr::UNSPECIFIED, port).into(), false),
    })
}
