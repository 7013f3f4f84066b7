//! An HTTP proxy on loopback that records requests and injects faults. Each connection carries one request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    headers: Vec<String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .filter_map(|line| line.split_once(": "))
            .find(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }

    pub fn is_upgrade(&self) -> bool {
        self.header("upgrade").is_some()
    }

    /// Whether it stores an object of `resource`.
    pub fn creates(&self, resource: &str) -> bool {
        self.method == "POST"
            && self.path.split('?').next().unwrap().ends_with(resource)
            && !self.path.contains("dryRun")
    }

    /// Whether it is a server-side apply of an object of `resource`.
    pub fn applies(&self, resource: &str) -> bool {
        self.method == "PATCH" && self.path.contains(&format!("/{resource}/")) && self.path.contains("force=true")
    }

    pub fn mentions(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.body).contains(text)
    }
}

pub enum Verdict {
    Pass,
    /// Answers with this status, and a body that is not JSON.
    Status(u16),
    /// Answers with this text: the status line's end, headers, an empty line and the body.
    Answer(String),
    /// Hangs up without passing the request on.
    Drop,
    /// Passes the request on, and hangs up after this many bytes of the answer.
    CutAnswer(u64),
    /// Hangs up on an upgraded connection after this many bytes from the client.
    CutUpload(u64),
}

type Rule = Box<dyn FnMut(&mut Request) -> Verdict + Send>;

#[derive(Default)]
struct Shared {
    rule: Mutex<Option<Rule>>,
    log: Mutex<Vec<Request>>,
    uploaded: AtomicU64,
}

pub struct Proxy {
    pub address: String,
    shared: Arc<Shared>,
}

impl Proxy {
    /// Whatever a request names, CONNECT included, it goes to `upstream`.
    pub fn to(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), shared: Arc::default() };
        let (shared, upstream) = (Arc::downgrade(&proxy.shared), upstream.to_owned());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (Some(shared), upstream) = (shared.upgrade(), upstream.clone()) else { return };
                std::thread::spawn(move || {
                    let _ = serve(&client, &upstream, &shared);
                    let _ = client.shutdown(Shutdown::Both);
                });
            }
        });
        proxy
    }

    /// From now on `rule` judges each request, and may change it. The log starts anew.
    pub fn set(&self, rule: impl FnMut(&mut Request) -> Verdict + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Some(Box::new(rule));
        self.shared.log.lock().unwrap().clear();
        self.shared.uploaded.store(0, Relaxed);
    }

    pub fn pass_all(&self) {
        self.set(|_| Verdict::Pass);
    }

    pub fn count(&self, matches: impl Fn(&Request) -> bool) -> usize {
        self.shared.log.lock().unwrap().iter().filter(|request| matches(request)).count()
    }

    /// Bodies and upgraded connections, from the client.
    pub fn uploaded(&self) -> u64 {
        self.shared.uploaded.load(Relaxed)
    }
}

fn serve(mut client: &TcpStream, upstream: &str, shared: &Shared) -> std::io::Result<()> {
    let mut input = BufReader::new(client);
    let mut lines: Vec<String> =
        input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let [method, path, _] = lines.first().map(|line| line.split(' ').collect::<Vec<_>>()).unwrap_or_default()[..]
    else {
        return Ok(());
    };
    let mut request = Request { method: method.into(), path: path.into(), headers: Vec::new(), body: Vec::new() };
    request.headers = lines.split_off(1);
    request.body.resize(request.header("content-length").map_or(0, |length| length.parse().unwrap()), 0);
    input.read_exact(&mut request.body)?;
    shared.uploaded.fetch_add(request.body.len() as u64, Relaxed);
    let verdict = shared.rule.lock().unwrap().as_mut().map_or(Verdict::Pass, |rule| rule(&mut request));
    shared.log.lock().unwrap().push(request.clone());

    let (answer_limit, upload_limit) = match verdict {
        Verdict::Status(status) => {
            return write!(client, "HTTP/1.1 {status} Fault\r\nConnection: close\r\nContent-Length: 6\r\n\r\n<html>");
        }
        Verdict::Answer(text) => {
            return write!(client, "HTTP/1.1 {}", text.replacen("\r\n", "\r\nConnection: close\r\n", 1));
        }
        Verdict::Drop => return Ok(()),
        Verdict::Pass => (u64::MAX, u64::MAX),
        Verdict::CutAnswer(limit) => (limit, u64::MAX),
        Verdict::CutUpload(limit) => (u64::MAX, limit),
    };
    let mut server = &TcpStream::connect(upstream)?;
    server.set_nodelay(true)?;
    client.set_nodelay(true)?;
    if request.method == "CONNECT" {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    } else {
        let close = if request.is_upgrade() { "" } else { "Connection: close\r\n" };
        let Request { method, path, headers, body } = &request;
        // A rule may have changed the body.
        let length = format!("Content-Length: {}", body.len());
        let is_length = |line: &str| line.to_ascii_lowercase().starts_with("content-length:");
        let headers: Vec<&str> =
            headers.iter().map(|line| if is_length(line) { &length } else { line }.as_str()).collect();
        server.write_all(format!("{method} {path} HTTP/1.1\r\n{}\r\n{close}\r\n", headers.join("\r\n")).as_bytes())?;
        server.write_all(body)?;
    }
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let (mut input, mut buffer) = (input.take(upload_limit), vec![0; 1 << 16]);
            while let Ok(count @ 1..) = input.read(&mut buffer) {
                shared.uploaded.fetch_add(count as u64, Relaxed);
                let _ = server.write_all(&buffer[..count]);
            }
            let _ = server.shutdown(Shutdown::Both);
        });
        // An answer that is cut to nothing is still waited for, so that the request has had its effect.
        let _ = server.peek(&mut [0]);
        let _ = std::io::copy(&mut server.take(answer_limit), &mut client);
        client.shutdown(Shutdown::Both)
    })
}
