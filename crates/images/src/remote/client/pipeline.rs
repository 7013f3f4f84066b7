//! Asks a seed for many small things on one connection, without waiting for each answer. HTTP/1.1 calls that pipelining.
//!
//! A port-forward passes the API server, a kubelet and a runtime, and each does work for every packet. So a seed's thousands of
//! manifests come many times faster in a stream than one by one. hyper's client does not pipeline.

use super::transport::{STALL, USER_AGENT};
use http::{HeaderMap, header};
use ociseed_net::PrivateSocket;
use ociseed_registry::limits::INDEX_BYTES;
use reqwest::{Response, ResponseBuilderExt, Url};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

const BUFFER_BYTES: usize = 64 << 10;
const HEAD_BYTES: u64 = 16 << 10;
const HEADERS: usize = 32;

struct Job {
    url: Url,
    headers: HeaderMap,
    reply: oneshot::Sender<Response>,
}

pub struct Pipeline {
    socket: Arc<PrivateSocket>,
    /// The way to the open connection. Dropping it ends that.
    jobs: Mutex<Option<mpsc::UnboundedSender<Job>>>,
}

impl Pipeline {
    pub fn new(socket: Arc<PrivateSocket>) -> Self {
        Self { socket, jobs: Mutex::new(None) }
    }

    /// The answer is read whole. `None` if the connection has broken or stalled, and the next request then makes a new one.
    pub async fn get(&self, url: Url, headers: HeaderMap) -> Option<Response> {
        let (reply, answer) = oneshot::channel();
        self.connection().send(Job { url, headers, reply }).ok()?;
        let Ok(answer) = timeout(STALL, answer).await else {
            self.jobs.lock().unwrap_or_else(PoisonError::into_inner).take();
            return None;
        };
        answer.ok()
    }

    fn connection(&self) -> mpsc::UnboundedSender<Job> {
        let mut jobs = self.jobs.lock().unwrap_or_else(PoisonError::into_inner);
        jobs.take_if(|jobs| jobs.is_closed());
        let connect = || {
            let (sender, receiver) = mpsc::unbounded_channel();
            tokio::spawn(converse(self.socket.path.clone(), receiver));
            sender
        };
        jobs.get_or_insert_with(connect).clone()
    }
}

/// However it ends, it drops the jobs that have no answer yet.
async fn converse(socket: PathBuf, jobs: mpsc::UnboundedReceiver<Job>) -> io::Result<()> {
    let mut stream = UnixStream::connect(socket).await?;
    let (from_seed, to_seed) = stream.split();
    let (sent, unanswered) = mpsc::unbounded_channel();
    tokio::select! {
        outcome = write_requests(jobs, sent, BufWriter::with_capacity(BUFFER_BYTES, to_seed)) => outcome,
        outcome = read_answers(unanswered, BufReader::with_capacity(BUFFER_BYTES, from_seed)) => outcome,
    }
}

async fn write_requests(
    mut jobs: mpsc::UnboundedReceiver<Job>,
    sent: mpsc::UnboundedSender<Job>,
    mut to_seed: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    while let Some(job) = jobs.recv().await {
        let head = head_of(&job);
        sent.send(job).map_err(|_| io::ErrorKind::BrokenPipe)?;
        to_seed.write_all(&head).await?;
        if jobs.is_empty() {
            to_seed.flush().await?;
        }
    }
    Ok(())
}

fn head_of(Job { url, headers, .. }: &Job) -> Vec<u8> {
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let start =
        format!("GET {}{query} HTTP/1.1\r\nhost: {}\r\nuser-agent: {USER_AGENT}\r\n", url.path(), url.authority());
    let mut head = start.into_bytes();
    for (name, value) in headers {
        head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    head
}

async fn read_answers(
    mut unanswered: mpsc::UnboundedReceiver<Job>,
    mut from_seed: impl AsyncBufRead + Unpin,
) -> io::Result<()> {
    // Waiting for bytes first also notices when the seed closes an idle connection.
    while !from_seed.fill_buf().await?.is_empty() {
        let job = unanswered.try_recv().map_err(io::Error::other)?;
        let answer = read_answer(job.url, &mut from_seed).await?;
        // Whoever has asked may have been cancelled.
        let _ = job.reply.send(answer);
    }
    Ok(())
}

/// A seed states the length of every answer.
async fn read_answer(url: Url, from_seed: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Response> {
    let mut head = Vec::new();
    let mut limited = from_seed.take(HEAD_BYTES);
    while !head.ends_with(b"\r\n\r\n") {
        if limited.read_until(b'\n', &mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut fields = [httparse::EMPTY_HEADER; HEADERS];
    let mut parsed = httparse::Response::new(&mut fields);
    parsed.parse(&head).map_err(io::Error::other)?;
    let mut answer = http::Response::builder().url(url).status(parsed.code.unwrap_or_default());
    for field in parsed.headers {
        answer = answer.header(field.name, field.value);
    }

    let length = answer.headers_ref().and_then(content_length).filter(|length| *length <= INDEX_BYTES);
    let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)? as usize];
    from_seed.read_exact(&mut body).await?;
    Ok(answer.body(body).map_err(io::Error::other)?.into())
}

fn content_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::future::join_all;

    /// It reads three requests before it answers any, answers each with its path, and closes the connection.
    async fn pipeline_to_a_slow_reader() -> Pipeline {
        let serve = async |stream: UnixStream| {
            let mut stream = BufReader::new(stream);
            let mut paths = Vec::new();
            let mut line = String::new();
            while paths.len() < 3 || line != "\r\n" {
                line.clear();
                stream.read_line(&mut line).await.unwrap();
                paths.extend(line.strip_prefix("GET ").map(|rest| rest.split(' ').next().unwrap().to_owned()));
            }
            for path in paths {
                let length = if path == "/endless" { u64::MAX } else { path.len() as u64 };
                let answer = format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n{path}");
                let _ = stream.write_all(answer.as_bytes()).await;
            }
        };
        Pipeline::new(PrivateSocket::open(serve).await.unwrap().into())
    }

    async fn ask(pipeline: &Pipeline, paths: &[&str]) -> Vec<String> {
        let ask_one =
            async |path| match pipeline.get(format!("http://seed{path}").parse().unwrap(), HeaderMap::new()).await {
                Some(answer) => answer.text().await.unwrap(),
                None => "broken".into(),
            };
        join_all(paths.iter().map(ask_one)).await
    }

    #[tokio::test]
    async fn each_request_gets_its_own_answer_or_none() {
        let pipeline = pipeline_to_a_slow_reader().await;
        assert_eq!(ask(&pipeline, &["/a", "/b?c=d", "/e", "/f"]).await, ["/a", "/b?c=d", "/e", "broken"]);
        assert_eq!(ask(&pipeline, &["/g", "/endless", "/h"]).await, ["/g", "broken", "broken"]);
        assert_eq!(ask(&pipeline, &["/i", "/j", "/k"]).await, ["/i", "/j", "/k"]);
    }
}
