//! Sends the seed's pod the blobs that it lacks, through `exec`, and commits the new index.

use super::resume::{Next, Reach, Tries};
use super::{Request, Rollout};
use crate::cluster::api::{ApiError, Exec};
use crate::cluster::plan::{CONTAINER, INJECTOR_PATH, limits};
use crate::cluster::survey::pods::PodFacts;
use crate::events::Events;
use crate::images::{Blob, Images};
use crate::problem::Problem;
use anyhow::{Context, Result, anyhow};
use futures::{Sink, SinkExt, StreamExt, stream::BoxStream};
use indicatif::HumanBytes;
use k8s_openapi::api::core::v1::Pod;
use ociseed_registry::digest::Digest;
use ociseed_registry::stream::{Command, Reply};
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

const PIECE_BYTES: u64 = 256 << 10;
/// A write hangs for ever once the other end has died.
const STALL: Duration = Duration::from_secs(45);

enum Break {
    /// The API server, or a proxy before it, will not open the stream.
    Refused(String),
    Passing(String),
    Lasting(anyhow::Error),
}

/// What the seed already has.
#[derive(Default)]
struct Holdings {
    /// The size of each file.
    whole: BTreeMap<Digest, u64>,
    parts: BTreeMap<Digest, u64>,
    free_disk: u64,
    total_disk: u64,
}

impl Rollout<'_> {
    /// Gives false if there is no stream to be had, and the delivery has fallen back to objects.
    pub(super) async fn stream_to(&mut self, pod: &Pod) -> Result<bool> {
        let Request { options, events, .. } = *self.request;
        let (mut tries, mut last_why) = (Tries::default(), String::new());
        loop {
            let (started, mut left) = (Instant::now(), None);
            let (reach, why) = match self.stream_once(pod, &mut left).await {
                Ok(()) => return Ok(true),
                Err(Break::Lasting(error)) => return Err(error),
                Err(Break::Refused(why)) => (Reach::Refusal, why),
                Err(Break::Passing(why)) => (left.map_or(Reach::Silence, Reach::Opened), why),
            };
            events.failed();
            let pause = match tries.after(reach, started.elapsed(), options.timeout) {
                Next::TryAfter(pause) => pause,
                Next::FallBack => return self.fall_back(&why).await.map(|()| false),
                Next::GiveUp => {
                    let hint = "with --keep-on-failure, the next `up` goes on from where this one stopped";
                    return Err(Problem::new(format!("the stream keeps breaking: {why}")).hint(hint).into());
                }
            };
            if left.is_some() || why != last_why {
                events.note(format!("The stream broke ({why}); resuming"));
            }
            last_why = why;
            tokio::time::sleep(pause).await;
        }
    }

    /// Sets `to_send` once the seed has said what it holds.
    async fn stream_once(&self, pod: &Pod, to_send: &mut Option<u64>) -> Result<(), Break> {
        let Request { api, images, events, options, .. } = *self.request;
        let opened = timeout(STALL, api.exec(pod.name(), CONTAINER, &[INJECTOR_PATH, "receive"])).await;
        let Exec { mut input, lines: mut replies } = opened
            .unwrap_or(Err(ApiError::Dropped("no answer in time".into())))
            .map_err(|error| match error.code() {
                Some(500 | 502 | 503 | 504 | 429) | None => Break::Passing(error.to_string()),
                Some(code @ (401 | 403)) => {
                    Break::Refused(format!("the request for a WebSocket was answered with {code}: {error}"))
                }
                Some(code) => Break::Refused(format!("the request for a WebSocket was answered with {code}")),
            })?;

        // After a restart, the seed first verifies all that it has.
        let holdings =
            timeout(options.timeout.max(STALL), read_holdings(&mut replies)).await.map_err(|_| stalled())??;

        let lacking = lacking(images, &holdings);
        let left: u64 = lacking.iter().map(|(blob, offset)| blob.size() - offset).sum();
        *to_send = Some(left);
        check_limit(&lacking, &holdings, pod).map_err(Break::Lasting)?;
        check_disk(left, &holdings, pod.node().unwrap_or("the node"), events).map_err(Break::Lasting)?;
        events.transfer("Streaming", left);
        let sending = send(&mut input, lacking, images.index(), events);
        let answer = tokio::select! {
            outcome = sending => outcome.map(|()| None)?,
            early = next_reply(&mut replies) => Some(early),
        };
        let answer = match answer {
            Some(early) => early,
            None => timeout(options.timeout.max(STALL), next_reply(&mut replies)).await.map_err(|_| stalled())?,
        };

        answer.and_then(|reply| {
            if reply == Reply::Done { Ok(()) } else { Err(Break::Passing("the seed answered out of turn".into())) }
        })
    }
}

fn stalled() -> Break {
    Break::Passing("it stalled".into())
}

async fn next_reply(replies: &mut BoxStream<'_, io::Result<String>>) -> Result<Reply, Break> {
    let line = replies.next().await.and_then(Result::ok).ok_or(Break::Passing("the connection ended".into()))?;
    match Reply::parse(&line) {
        // The seed has dropped the bad part, and our own copy is checked as it is read, so another try can mend it.
        Some(Reply::Error(message)) if message.contains("does not match its digest") => Err(Break::Passing(message)),
        Some(Reply::Error(message)) => Err(Break::Lasting(anyhow!("the seed refused the stream: {message}"))),
        Some(reply) => Ok(reply),
        None => Err(Break::Passing(format!("the seed answered '{line}'"))),
    }
}

async fn read_holdings(replies: &mut BoxStream<'_, io::Result<String>>) -> Result<Holdings, Break> {
    let mut holdings = Holdings::default();
    loop {
        match next_reply(replies).await? {
            Reply::Whole(digest, size) => drop(holdings.whole.insert(digest, size)),
            Reply::Part(digest, size) => drop(holdings.parts.insert(digest, size)),
            Reply::Disk { free, total } => return Ok(Holdings { free_disk: free, total_disk: total, ..holdings }),
            _ => return Err(Break::Passing("the seed answered out of turn".into())),
        }
    }
}

/// Each blob to send, and the offset to start from.
fn lacking(images: &Images, holdings: &Holdings) -> Vec<(Blob, u64)> {
    let offset = |blob: &Blob| holdings.parts.get(&blob.digest).copied().filter(|part| *part <= blob.size());
    let absent = images.content.blobs.values().filter(|blob| !holdings.whole.contains_key(&blob.digest));
    absent.map(|blob| (blob.clone(), offset(blob).unwrap_or(0))).collect()
}

/// The old blobs stay until the new ones are all there, so `pod` must be allowed both.
fn check_limit(lacking: &[(Blob, u64)], holdings: &Holdings, pod: &Pod) -> Result<()> {
    let held = holdings.whole.values().chain(holdings.parts.values()).copied();
    let sizes = held.chain(lacking.iter().map(|(blob, offset)| blob.size() - offset));
    let problem = pod.limit(limits::DISK).and_then(|limit| limits::disk_problem(limit, sizes));
    problem.map_or(Ok(()), |problem| Err(problem.into()))
}

fn check_disk(needed: u64, holdings: &Holdings, node: &str, events: &Events) -> Result<()> {
    let (free, total) = (holdings.free_disk, holdings.total_disk);
    if total > 0 && needed > free {
        let message = format!(
            "{node} has too little disk: {} are free, and the seed needs {} more",
            HumanBytes(free),
            HumanBytes(needed)
        );
        return Err(Problem::new(message).hint("free some space there, or choose another node with --node").into());
    }
    if needed > 0 && free.saturating_sub(needed) < total / 10 {
        events.warning(format!(
            "{node} will have under a tenth of its disk free, which is where a kubelet starts to evict pods"
        ));
    }
    Ok(())
}

async fn send(
    input: &mut (impl Sink<Vec<u8>, Error = io::Error> + Unpin),
    blobs: Vec<(Blob, u64)>,
    index: Vec<u8>,
    events: &Events,
) -> Result<(), Break> {
    // Reading and hashing go on beside the sending, a few pieces ahead.
    let (sender, mut pieces) = mpsc::channel(8);
    let reading = tokio::task::spawn_blocking(move || read_pieces(&blobs, &index, &sender));
    while let Some((piece, is_content)) = pieces.recv().await {
        let advance = if is_content { piece.len() as u64 } else { 0 };
        let written = timeout(STALL, input.send(piece)).await.map_err(|_| stalled())?;
        written.map_err(|cause| Break::Passing(cause.to_string()))?;
        events.advanced(advance);
    }
    reading.await.map_err(anyhow::Error::from).and_then(|outcome| outcome).map_err(Break::Lasting)
}

fn read_pieces(blobs: &[(Blob, u64)], index: &[u8], sender: &mpsc::Sender<(Vec<u8>, bool)>) -> Result<()> {
    let emit =
        |piece: Vec<u8>, is_content| sender.blocking_send((piece, is_content)).ok().context("the stream has ended");
    for (blob, offset) in blobs {
        emit(
            Command::Blob { digest: blob.digest.clone(), offset: *offset, size: blob.size() }.to_string().into(),
            false,
        )?;
        let mut content = blob.open()?;
        // The part that the seed has is read too, since only the whole can be verified.
        io::copy(&mut content.by_ref().take(*offset), &mut io::sink())?;
        loop {
            let mut piece = Vec::with_capacity(PIECE_BYTES.min(blob.size()) as usize);
            if content.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)? == 0 {
                break;
            }
            emit(piece, true)?;
        }
    }
    emit(Command::Commit { digest: Digest::of(index), size: index.len() as u64 }.to_string().into(), false)?;
    index.chunks(PIECE_BYTES as usize).try_for_each(|piece| emit(piece.into(), false))
}
