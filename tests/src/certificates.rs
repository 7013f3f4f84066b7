//! Certificates for servers on loopback.

use crate::process::{Run, Running, eventually, free_port};
use crate::tools::{command, shell};
use std::path::Path;

const NEW_CERTIFICATE: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";

/// `self.crt` with `self.key` for 127.0.0.1, which is its own authority.
pub fn make_self_signed(folder: &Path) {
    let own = "-subj /CN=self -addext basicConstraints=critical,CA:TRUE -addext subjectAltName=IP:127.0.0.1";
    shell(folder, &format!("{NEW_CERTIFICATE} -keyout self.key -out self.crt {own}")).ok();
}

/// Listens with a new `self.crt` in `folder`, and passes on to `upstream`, an address of socat's. Gives its own.
pub fn self_signed_front(folder: &Path, upstream: &str) -> (String, Running) {
    make_self_signed(folder);
    let port = free_port();
    let listen = format!("OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr,cert=self.crt,key=self.key,verify=0");
    let socat = command("socat").current_dir(folder).args([&listen, upstream]).start();
    eventually("socat to listen", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
    (format!("127.0.0.1:{port}"), socat)
}

/// The variables of a machine that has no certificate authorities.
pub const NO_AUTHORITIES: [(&str, &str); 2] = [("SSL_CERT_FILE", "/dev/null"), ("SSL_CERT_DIR", "/nonexistent")];

/// `ca.crt`, and `server.crt` with `server.key` for 127.0.0.1.
pub fn make_certificates(folder: &Path) {
    let new = NEW_CERTIFICATE;
    let server = "-subj /CN=server -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    shell(folder, &format!("{new} -keyout ca.key -out ca.crt -subj /CN=ca; {new} -CA ca.crt -CAkey ca.key -keyout server.key -out server.crt {server}")).ok();
}
