//! HTTP/1.1 with kept connections, a thread for each, and a round trip's delay.

use ociseed_registry::digest::Digest;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

pub struct Request {
    pub method: String,
    pub path: String,
    /// Those of the query, and of a form.
    pub parameters: Vec<(String, String)>,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
    /// Worked out on the connection's own thread, so that uploads do not wait for each other.
    pub body_digest: Digest,
    /// The client's port, which tells connections apart.
    pub connection: u16,
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Arc<Vec<u8>>,
    /// Hangs up after this many bytes of the body.
    pub cut: Option<usize>,
}

impl Request {
    pub fn parameter(&self, key: &str) -> &str {
        self.parameters.iter().find(|(own, _)| own == key).map_or("", |(_, value)| value)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// The repository, such as `blobs/uploads`, and what follows. All are empty outside a repository.
    pub fn route(&self) -> (&str, &str, &str) {
        let split = |kind| {
            let (repository, rest) = self.path.strip_prefix("/v2/")?.rsplit_once(&format!("/{kind}/"))?;
            Some((repository, kind, rest))
        };
        ["blobs/uploads", "blobs", "manifests", "referrers"].into_iter().find_map(split).unwrap_or_default()
    }

    pub fn is(&self, method: &str, kind: &str) -> bool {
        self.method == method && self.route().1 == kind
    }

    pub fn is_for_tag(&self) -> bool {
        matches!(self.route(), (_, "manifests", reference) if !reference.contains(':'))
    }
}

impl Reply {
    pub fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Arc::default(), cut: None }
    }

    pub fn json(status: u16, json: &Value) -> Self {
        Self { body: json.to_string().into_bytes().into(), ..Self::empty(status) }
    }

    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self::json(status, &json!({"errors": [{"code": code, "message": message}]}))
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.retain(|(own, _)| *own != name);
        self
    }
}

pub trait Service: Send + Sync + 'static {
    fn answer(&self, request: Request) -> Reply;
    /// Whether to hang up, unread, on a body of this length.
    fn hangs_up(&self, length: usize) -> bool;
}

/// Serves for as long as `service` has another owner.
pub fn serve<S: Service>(listener: TcpListener, service: &Arc<S>, round_trip: Duration) {
    let service = Arc::downgrade(service);
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Some(service) = service.upgrade() else { return };
            std::thread::spawn(move || converse(&client, &*service, round_trip));
        }
    });
}

fn converse(mut client: &TcpStream, service: &impl Service, round_trip: Duration) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut input = BufReader::new(client);
    // A client that tries TLS first must not be left waiting for a line's end.
    if !input.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
        return client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
    }
    // What the handshakes of TCP and TLS would take.
    std::thread::sleep(2 * round_trip);
    while let Some(request) = read(&mut input, service)? {
        let is_head = request.method == "HEAD";
        let reply = service.answer(request);
        std::thread::sleep(round_trip);
        let headers = String::from_iter(reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        client.write_all(
            format!("HTTP/1.1 {} \r\nContent-Length: {}\r\n{headers}\r\n", reply.status, reply.body.len()).as_bytes(),
        )?;
        client.write_all(&reply.body[..if is_head { 0 } else { reply.cut.unwrap_or(reply.body.len()) }])?;
        if reply.cut.is_some() {
            break;
        }
    }
    Ok(())
}

fn read(input: &mut BufReader<&TcpStream>, service: &impl Service) -> io::Result<Option<Request>> {
    let lines = Vec::from_iter(input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let [method, target, _] = Vec::from_iter(lines.first().map_or("", String::as_str).split(' '))[..] else {
        return Ok(None);
    };
    let pairs = lines[1..].iter().filter_map(|line| line.split_once(':'));
    let headers = HashMap::from_iter(pairs.map(|(name, value)| (name.to_ascii_lowercase(), value.trim().to_owned())));
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    if service.hangs_up(length) {
        return Ok(None);
    }
    let mut body = vec![0; length];
    input.read_exact(&mut body)?;
    while headers.contains_key("transfer-encoding") {
        let size = input.by_ref().lines().next().transpose()?.unwrap_or_default();
        let size = usize::from_str_radix(&size, 16).map_err(io::Error::other)?;
        input.by_ref().take(size as u64).read_to_end(&mut body)?;
        input.read_exact(&mut [0; 2])?;
        if size == 0 {
            break;
        }
    }
    // A proxy is sent the whole URL.
    let target = target.strip_prefix("http://").map_or(target, |rest| &rest[rest.find('/').unwrap()..]);
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let form = if path == "/token" { &body[..] } else { &[] };
    let parameters = form_urlencoded::parse(query.as_bytes())
        .chain(form_urlencoded::parse(form))
        .map(|(key, value)| (key.into(), value.into()));
    let (parameters, connection) = (parameters.collect(), input.get_ref().peer_addr()?.port());
    Ok(Some(Request {
        method: method.into(),
        path: path.into(),
        parameters,
        headers,
        body_digest: Digest::of(&body),
        body,
        connection,
    }))
}
