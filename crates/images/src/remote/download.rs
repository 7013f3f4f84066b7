//! The one loop that downloads a blob or a file. It goes on where a connection or an earlier run broke off.

use super::client::{Failure, Request, next_piece};
use crate::cache::Partial;
use crate::extent::Extent;
use crate::spool::Slot;
use anyhow::Result;
use http::{HeaderName, StatusCode, header};
use ociseed_base::{Events, Problem};
use ociseed_registry::digest::{Algorithm, Digest, Hasher};
use reqwest::Response;

/// For a download whose size is not known beforehand.
pub const MOST_BYTES: u64 = 1 << 40;

/// A registry and a web server differ in how a request is authorized and paced.
pub trait Server {
    /// An answer that is no success is a failure.
    async fn send(&self, request: &Request) -> Result<Response, Failure>;
    async fn retry<T>(&self, attempt: impl AsyncFnMut() -> Result<T, Failure>) -> Result<T, Failure>;
}

pub struct Wanted<'a> {
    pub request: Request,
    pub digest: Option<&'a Digest>,
    pub size: Option<u64>,
    /// For `If-Range`, by which a server sends the whole file if it has changed.
    pub validator: Option<String>,
}

pub enum Sink {
    Cached(Partial),
    Scratch(Slot),
}

pub enum Progress<'a> {
    /// The download is part of a larger transfer. This hears how many of its bytes have been written.
    Shared(&'a dyn Fn(u64)),
    /// It is a step of its own, with this label.
    Own(String),
}

pub enum Fault {
    Failed(Failure),
    /// What has come has this digest, and not the one that was wanted.
    Mismatch(Digest),
}

pub struct Download<'a, S> {
    server: &'a S,
    wanted: Wanted<'a>,
    sink: Sink,
    progress: Progress<'a>,
    events: &'a Events,
    /// An answer with the whole content, of which only the head has been read.
    pub answer: Option<Response>,
    /// Of the bytes before `position`.
    hasher: Hasher,
    is_checked: bool,
    position: u64,
    /// How far any attempt of this run has got, which is where the progress bar is.
    furthest: u64,
}

impl<'a, S: Server> Download<'a, S> {
    pub fn new(server: &'a S, wanted: Wanted<'a>, sink: Sink, progress: Progress<'a>, events: &'a Events) -> Self {
        let hasher = Hasher::new(wanted.algorithm());
        Self {
            server,
            wanted,
            sink,
            progress,
            events,
            answer: None,
            hasher,
            is_checked: true,
            position: 0,
            furthest: 0,
        }
    }

    /// For a sink that has the first `length` bytes already.
    pub fn after(self, hasher: Hasher, length: u64) -> Self {
        Self { hasher, position: length, ..self }
    }

    /// Gives the digest of the content, and where that is.
    pub async fn run(mut self) -> Result<(Digest, Extent), Fault> {
        let mut has_earlier_bytes = self.position > 0;
        loop {
            self.receive_all().await.map_err(Fault::Failed)?;
            let size = self.position;
            let actual = self.take_hasher().finish();
            if self.wanted.digest.is_none_or(|wanted| *wanted == actual) {
                let extent = self.sink.complete(&actual, size).map_err(|cause| Fault::Failed(Failure::local(cause)))?;
                return Ok((actual, extent));
            }
            self.forget_what_was_written().map_err(Fault::Failed)?;
            // What an earlier run or another URL has left may be what is wrong.
            if !has_earlier_bytes {
                return Err(Fault::Mismatch(actual));
            }
            has_earlier_bytes = false;
        }
    }

    /// For content whose reader will hold it against `digest`, so that no byte is hashed twice.
    pub async fn run_unchecked(mut self, digest: &Digest) -> Result<Extent, Failure> {
        self.is_checked = false;
        self.receive_all().await?;
        self.sink.complete(digest, self.position).map_err(Failure::local)
    }

    async fn receive_all(&mut self) -> Result<(), Failure> {
        let server = self.server;
        while !server.retry(async || self.attempt().await).await? {}
        Ok(())
    }

    /// Gives whether the content has ended. An attempt that breaks off but has got further is no failure, so that a bad line may
    /// take as many tries as it needs.
    async fn attempt(&mut self) -> Result<bool, Failure> {
        let furthest = self.furthest.max(self.position);
        match self.receive().await {
            Err(Failure::Broken(_)) if self.position > furthest => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    async fn receive(&mut self) -> Result<(), Failure> {
        if self.wanted.size == Some(self.position) {
            return Ok(());
        }
        let mut response = match self.ask_for_the_rest().await? {
            Some(rest) => rest,
            None => self.start_again().await?,
        };
        if let (Progress::Own(label), 0) = (&self.progress, self.furthest) {
            match response.content_length() {
                Some(length) => self.events.transfer(label, self.position.saturating_add(length)),
                None => self.events.step(label),
            }
        }
        while let Some(piece) = next_piece(&mut response).await? {
            self.write(&piece)?;
        }
        if self.wanted.size.is_some_and(|size| self.position < size) {
            return Err(Failure::Broken(format!("it ended after {} bytes", self.position)));
        }
        Ok(())
    }

    /// The bytes from `position` on, if the server will send just those.
    async fn ask_for_the_rest(&mut self) -> Result<Option<Response>, Failure> {
        // With neither, nothing would show that the two parts are of different versions.
        let may_resume = self.wanted.digest.is_some() || self.wanted.validator.is_some();
        if self.position == 0 || !may_resume {
            return Ok(None);
        }
        self.answer = None;
        let mut request = self.wanted.request.clone().with(header::RANGE, &format!("bytes={}-", self.position));
        if let Some(validator) = &self.wanted.validator {
            request = request.with(header::IF_RANGE, validator);
        }
        let response = match self.server.send(&request).await {
            Err(failure) if failure.status() == Some(416) => return Ok(None),
            outcome => outcome?,
        };
        if response.status() != StatusCode::PARTIAL_CONTENT {
            self.answer = Some(response);
            return Ok(None);
        }
        let range = header_of(&response, header::CONTENT_RANGE);
        let begins_there = range.is_none_or(|range| range.starts_with(&format!("bytes {}-", self.position)));
        Ok(if begins_there { Some(response) } else { None })
    }

    async fn start_again(&mut self) -> Result<Response, Failure> {
        let response = match self.answer.take() {
            Some(answer) => answer,
            None => self.server.send(&self.wanted.request).await?,
        };
        self.take_hasher();
        self.forget_what_was_written()?;
        Ok(response)
    }

    fn write(&mut self, piece: &[u8]) -> Result<(), Failure> {
        let end = self.position + piece.len() as u64;
        if end > self.wanted.size.unwrap_or(MOST_BYTES) {
            return Err(Failure::Lasting(Problem::new(match self.wanted.size {
                Some(size) => format!("it has more than the stated {size} bytes"),
                None => format!("it is over the limit of {} GiB", MOST_BYTES >> 30),
            })));
        }
        self.sink.write_at(self.position, piece).map_err(Failure::local)?;
        if self.is_checked {
            self.hasher.update(piece);
        }
        self.position = end;
        if end > self.furthest {
            self.events.advanced(end - self.furthest);
            self.furthest = end;
        }
        if let Progress::Shared(tell) = self.progress {
            tell(end);
        }
        Ok(())
    }

    /// Content of a known size is simply written over, since a reader may be at work on it already.
    fn forget_what_was_written(&self) -> Result<(), Failure> {
        match (&self.sink, self.wanted.size) {
            (Sink::Cached(file), None) => file.clear().map_err(Failure::local),
            _ => Ok(()),
        }
    }

    /// Gives the hash of what there was, and goes back to the start.
    fn take_hasher(&mut self) -> Hasher {
        self.position = 0;
        std::mem::replace(&mut self.hasher, Hasher::new(self.wanted.algorithm()))
    }
}

impl Wanted<'_> {
    fn algorithm(&self) -> Algorithm {
        self.digest.map_or(Algorithm::Sha256, Digest::algorithm)
    }
}

impl Sink {
    fn write_at(&self, position: u64, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Cached(file) => file.write_at(position, bytes),
            Self::Scratch(slot) => slot.write_at(position, bytes),
        }
    }

    /// Its first `size` bytes, which need not be written yet.
    pub fn extent(&self, size: u64) -> Extent {
        match self {
            Self::Cached(file) => file.extent(size),
            Self::Scratch(slot) => slot.extent().part(0, size),
        }
    }

    fn complete(self, digest: &Digest, size: u64) -> Result<Extent> {
        match self {
            Self::Cached(file) => file.complete(digest, size),
            Self::Scratch(_) => Ok(self.extent(size)),
        }
    }
}

pub fn header_of(response: &Response, name: HeaderName) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.into())
}
