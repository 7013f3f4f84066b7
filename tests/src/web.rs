//! A web server on loopback for the files of a folder. It takes `Range` and `If-Range`, and can break off.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

/// It runs until the tests end.
pub struct WebServer {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The bytes that each of the next answers gets to send. With none left, all are whole.
    cuts: Vec<u64>,
    /// Each request's path, and where its answer began.
    log: Vec<(String, u64)>,
    /// The `Authorization` header that it demands.
    login: Option<String>,
    logins_seen: BTreeSet<String>,
}

impl WebServer {
    pub fn of(folder: &Path) -> Self {
        let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), folder.to_owned());
        let (url, state) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (folder, state) = (folder.clone(), shared.clone());
                std::thread::spawn(move || answer(stream, &folder, &state));
            }
        });
        Self { url, state }
    }

    /// The next answers break off after these many bytes. One of 0 is a 403.
    pub fn cut(&self, after: &[u64]) {
        self.state.lock().unwrap().cuts = after.iter().rev().copied().collect();
    }

    /// `encoded` is `USER:PASSWORD` in base64.
    pub fn demand_login(&self, encoded: &str) {
        self.state.lock().unwrap().login = Some(format!("Basic {encoded}"));
    }

    /// Each `Authorization` header that it has been sent.
    pub fn logins_seen(&self) -> Vec<String> {
        self.state.lock().unwrap().logins_seen.iter().cloned().collect()
    }

    /// Where each answer for `path` began, since this was last asked.
    pub fn starts(&self, path: &str) -> Vec<u64> {
        std::mem::take(&mut self.state.lock().unwrap().log)
            .into_iter()
            .filter(|(own, _)| own == path)
            .map(|own| own.1)
            .collect()
    }
}

fn answer(mut stream: TcpStream, folder: &Path, state: &Mutex<State>) -> io::Result<u64> {
    let head =
        Vec::from_iter(BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let path = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or("/")[1..].to_owned();
    let login = head.iter().find_map(|line| line.strip_prefix("Authorization: ")).map(String::from);
    state.lock().unwrap().logins_seen.extend(login.clone());
    if state.lock().unwrap().login.as_ref().is_some_and(|wanted| Some(wanted) != login.as_ref()) {
        return write!(stream, "HTTP/1.1 401 -\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").map(|()| 0);
    }
    let (file, cut) = (File::open(folder.join(&path)), state.lock().unwrap().cuts.pop());
    let Some(mut file) = file.ok().filter(|_| cut != Some(0)) else {
        let status = if cut == Some(0) { 403 } else { 404 };
        return write!(stream, "HTTP/1.1 {status} -\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").map(|()| 0);
    };
    let (size, tag) = (file.metadata()?.len(), format!("\"{:?}\"", file.metadata()?.modified()?).replace(' ', ""));
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let range = header("range: bytes=").filter(|_| header("if-range: ").is_none_or(|own| own == tag));
    let start = range.map_or(0, |own| own.trim_end_matches('-').parse().unwrap());
    state.lock().unwrap().log.push((path, start));
    let status =
        if start == 0 { "200 -".into() } else { format!("206 -\r\nContent-Range: bytes {start}-{}/{size}", size - 1) };
    write!(
        stream,
        "HTTP/1.1 {status}\r\nETag: {tag}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        size - start
    )?;
    file.seek(SeekFrom::Start(start))?;
    io::copy(&mut file.take(cut.unwrap_or(size)), &mut stream)
}
