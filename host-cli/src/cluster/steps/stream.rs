//! Sends the seed's pod the blobs that it lacks, through `exec`. The pod serves them only after the commit.

use crate::cluster::api::{ApiError, Cause, Exec};
use crate::cluster::k8s::PodState;
use crate::cluster::model::{CONTAINER, Failure, Fault, OwnPod, Result};
use crate::cluster::objects::INJECTOR_PATH;
use crate::cluster::plan::holdings::Holdings;
use crate::cluster::plan::limits;
use crate::cluster::plan::resume::{Next, Reach, Tries};
use crate::cluster::session::Session;
use crate::images::{Blob, Images};
use crate::problem::Problem;
use anyhow::Context;
use futures::{SinkExt, StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::Pod;
use ociseed_registry::digest::Digest;
use ociseed_registry::stream::{Command, Reply};
use std::cell::Cell;
use std::io::{self, Read};
use std::time::Duration;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};

const PIECE_BYTES: u64 = 256 << 10;
/// A write hangs for ever once the other end has died.
const STALL: Duration = Duration::from_secs(45);

/// How much may travel before the proof. A failed proof can call for another pod, and what this one has is then lost.
pub struct Allowance {
    left: Cell<u64>,
    is_lifted: watch::Sender<bool>,
}

impl Allowance {
    /// A quarter of the payload, for a whole run.
    pub fn new(images: &Images) -> Self {
        Self { left: Cell::new(images.size() / 4), is_lifted: watch::Sender::new(false) }
    }

    pub fn lift(&self) {
        self.is_lifted.send_replace(true);
    }

    /// Waits until `bytes` may be sent. Gives whether the limit is lifted.
    async fn spend(&self, bytes: u64) -> bool {
        match self.left.get().checked_sub(bytes) {
            Some(left) => self.left.set(left),
            None => drop(self.is_lifted.subscribe().wait_for(|is_lifted| *is_lifted).await),
        }
        *self.is_lifted.borrow()
    }
}

enum Break {
    /// The API server, or a proxy before it, will not open the stream.
    Refused(String),
    Passing(String),
    Lasting(Failure),
}

impl<E: Into<Failure>> From<E> for Break {
    fn from(cause: E) -> Self {
        Self::Lasting(cause.into())
    }
}

pub struct Stream<'a> {
    session: &'a Session,
    pod: &'a Pod,
    images: &'a Images,
    allowance: &'a Allowance,
    tries: Tries,
    /// What the pod lacked when the current try opened.
    lacked: Option<u64>,
    /// A connection that has carried every blob.
    filled: Option<Exec>,
    may_have_committed: bool,
    is_committed: bool,
}

impl<'a> Stream<'a> {
    pub fn new(session: &'a Session, pod: &'a Pod, images: &'a Images, allowance: &'a Allowance) -> Self {
        let tries = Tries::default();
        Self {
            session,
            pod,
            images,
            allowance,
            tries,
            lacked: None,
            filled: None,
            may_have_committed: false,
            is_committed: false,
        }
    }

    /// Sends the blobs. What the pod serves stays as it is.
    pub async fn fill(&mut self) -> Result<()> {
        self.resume_until(false).await
    }

    /// Makes the pod serve the new images and drop the old. [`Fault::Unanswered`] means that it may have done so.
    pub async fn commit(&mut self) -> Result<()> {
        let outcome = self.resume_until(true).await;
        outcome.map_err(
            |failure| if self.may_have_committed { Failure { fault: Fault::Unanswered, ..failure } } else { failure },
        )
    }

    async fn resume_until(&mut self, commits: bool) -> Result<()> {
        let (events, mut last_why) = (&self.session.events, String::new());
        loop {
            let started = Instant::now();
            let (reach, why) = match self.try_once(commits).await {
                Ok(()) => return Ok(()),
                Err(Break::Lasting(failure)) => return Err(failure),
                Err(Break::Refused(why)) => (Reach::Refusal, why),
                Err(Break::Passing(why)) => (self.lacked.take().map_or(Reach::Silence, Reach::Opened), why),
            };
            let pause = match self.tries.after(reach, started.elapsed(), self.session.timeout) {
                Next::TryAfter(pause) => pause,
                Next::FallBack => return Err(Failure::new(Fault::NoStream, Problem::new(why))),
                Next::GiveUp => {
                    let hint = "with --keep-on-failure, the next `up` goes on from where this one stopped";
                    return Err(Problem::new(format!("the stream keeps breaking: {why}")).hint(hint).into());
                }
            };
            if matches!(reach, Reach::Opened(_)) || why != last_why {
                events.note(format!("The stream broke ({why}); resuming"));
            }
            last_why = why;
            tokio::time::sleep(pause).await;
        }
    }

    async fn try_once(&mut self, commits: bool) -> Result<(), Break> {
        if self.is_committed {
            return Ok(());
        }
        let mut exec = match self.filled.take() {
            Some(exec) => exec,
            None => self.send_blobs().await?,
        };
        if !commits {
            self.filled = Some(exec);
            return Ok(());
        }
        self.session.confirm_lock().await?;
        let (index, was_in_doubt) = (self.images.index(), std::mem::replace(&mut self.may_have_committed, true));
        write(
            &mut exec.input,
            Command::Commit { digest: Digest::of(&index), size: index.len() as u64 }.to_string().into(),
        )
        .await?;
        for piece in index.chunks(PIECE_BYTES as usize) {
            write(&mut exec.input, piece.into()).await?;
        }
        match timeout(self.session.timeout.max(STALL), next_reply(&mut exec.lines)).await.map_err(|_| stalled())? {
            Ok(Reply::Done) => self.is_committed = true,
            Ok(_) => return Err(out_of_turn()),
            Err(refusal @ Break::Lasting(_)) => {
                self.may_have_committed = was_in_doubt;
                return Err(refusal);
            }
            Err(other) => return Err(other),
        }
        Ok(())
    }

    async fn send_blobs(&mut self) -> Result<Exec, Break> {
        let (session, node) = (self.session, self.pod.node().unwrap_or("the node"));
        session.confirm_lock().await?;
        let opening = session.api.tunnels.exec(self.pod.name(), CONTAINER, &[INJECTOR_PATH, "receive"]);
        let Exec { mut input, mut lines } =
            timeout(STALL, opening).await.unwrap_or(Err(ApiError::unanswered())).map_err(unopened)?;
        // After a restart, the seed first verifies all that it has.
        let holdings =
            timeout(session.timeout.max(STALL), read_holdings(&mut lines)).await.map_err(|_| stalled())??;

        let lacking = holdings.lacking(self.images);
        let mut left: u64 = lacking.iter().map(|(blob, offset)| blob.size() - offset).sum();
        self.lacked = Some(left);
        holdings.check_room(&lacking, self.pod.limit(limits::DISK), node)?;
        if holdings.is_left_tight(left) {
            session.events.warning(format!(
                "{node} will have under a tenth of its disk free, which is where a kubelet starts to evict pods"
            ));
        }
        let sending = async {
            // Reading and hashing go on beside the sending, a few pieces ahead.
            let (sender, mut pieces) = mpsc::channel(8);
            let reading = tokio::task::spawn_blocking(move || read_pieces(&lacking, &sender));
            let mut is_shown = false;
            while let Some((piece, size)) = pieces.recv().await {
                // Until then, the user is shown the proof.
                if self.allowance.spend(size).await && !std::mem::replace(&mut is_shown, true) {
                    session.events.transfer("Streaming", left);
                }
                session.confirm_lock().await?;
                write(&mut input, piece).await?;
                left = left.saturating_sub(size);
                session.events.advanced(if is_shown { size } else { 0 });
            }
            Ok::<_, Break>(reading.await.map_err(anyhow::Error::from)??)
        };
        tokio::select! {
            outcome = sending => outcome?,
            early = next_reply(&mut lines) => return Err(early.err().unwrap_or_else(out_of_turn)),
        }
        Ok(Exec { input, lines })
    }
}

fn stalled() -> Break {
    Break::Passing("it stalled".into())
}

fn out_of_turn() -> Break {
    Break::Passing("the seed answered out of turn".into())
}

fn unopened(error: ApiError) -> Break {
    match error.code {
        Some(code @ (401 | 403)) => {
            Break::Refused(format!("the request for a WebSocket was answered with {code}: {error}"))
        }
        Some(code) if error.cause != Cause::Unavailable => {
            Break::Refused(format!("the request for a WebSocket was answered with {code}"))
        }
        _ => Break::Passing(error.to_string()),
    }
}

async fn write(
    input: &mut (impl futures::Sink<Vec<u8>, Error = io::Error> + Unpin),
    piece: Vec<u8>,
) -> Result<(), Break> {
    timeout(STALL, input.send(piece)).await.map_err(|_| stalled())?.map_err(|cause| Break::Passing(cause.to_string()))
}

async fn next_reply(replies: &mut BoxStream<'_, io::Result<String>>) -> Result<Reply, Break> {
    let line = replies.next().await.and_then(Result::ok).ok_or(Break::Passing("the connection ended".into()))?;
    match Reply::parse(&line) {
        // The seed has dropped the bad part, and our own copy is checked as it is read, so another try can mend it.
        Some(Reply::Error(message)) if message.contains("does not match its digest") => Err(Break::Passing(message)),
        Some(Reply::Error(message)) => Err(Problem::new(format!("the seed refused the stream: {message}")).into()),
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
            _ => return Err(out_of_turn()),
        }
    }
}

/// Each piece comes with the bytes of content in it.
fn read_pieces(blobs: &[(Blob, u64)], sender: &mpsc::Sender<(Vec<u8>, u64)>) -> anyhow::Result<()> {
    let emit = |piece: Vec<u8>, size| sender.blocking_send((piece, size)).ok().context("the stream has ended");
    for (blob, offset) in blobs {
        emit(Command::Blob { digest: blob.digest.clone(), offset: *offset, size: blob.size() }.to_string().into(), 0)?;
        let mut content = blob.open()?;
        // The part that the seed has is read too, since only the whole can be verified.
        io::copy(&mut content.by_ref().take(*offset), &mut io::sink())?;
        loop {
            let mut piece = Vec::with_capacity(PIECE_BYTES.min(blob.size()) as usize);
            match content.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)? {
                0 => break,
                size => emit(piece, size as u64)?,
            }
        }
    }
    Ok(())
}
