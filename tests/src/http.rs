//! An HTTP client that sends exactly what it is given, as no library would.

use serde_json::Value;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Reads the status and headers, and leaves the body.
    pub fn read_head(connection: &mut impl BufRead) -> Self {
        let mut lines = connection.lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let status = lines.next().expect("no response").split(' ').nth(1).unwrap().parse().unwrap();
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.into(), value.into()));
        Self { status, headers: lines.filter_map(header).collect(), body: Vec::new() }
    }
}

pub fn connect(address: &str, request: &[u8]) -> BufReader<TcpStream> {
    let mut connection = TcpStream::connect(address).unwrap();
    connection.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
    connection.write_all(request).unwrap();
    BufReader::new(connection)
}

pub fn request_text(method: &str, path: &str, headers: &[&str]) -> String {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    format!("{method} {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{headers}\r\n")
}

/// Reads until the server closes the connection.
pub fn exchange(address: &str, request: &[u8]) -> Response {
    let mut connection = connect(address, request);
    let mut response = Response::read_head(&mut connection);
    if response.header("transfer-encoding") == Some("chunked") {
        read_chunks(&mut connection, &mut response.body);
    } else {
        connection.read_to_end(&mut response.body).unwrap();
    }
    response
}

fn read_chunks(connection: &mut impl BufRead, body: &mut Vec<u8>) {
    while let Some(size) = connection.lines().map(Result::unwrap).find(|line| !line.is_empty()) {
        connection.take(u64::from_str_radix(&size, 16).unwrap()).read_to_end(body).unwrap();
    }
}
