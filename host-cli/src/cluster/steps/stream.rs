//! Gets one streamed pod the blobs that it lacks, through `exec`. It names the new images only when it is told to serve.

use super::allowance::Allowance;
use super::frames;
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
use futures::{SinkExt, StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::Pod;
use ociseed_registry::digest::Digest;
use ociseed_registry::stream::{Command, Reply};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

/// A write hangs for ever once the other end has died.
const STALL: Duration = Duration::from_secs(45);
/// A peer may be busy with other replicas for a moment.
const COPY_TRIES: u32 = 4;

enum Break {
    /// The API server, or a proxy before it, will not open the stream.
    Refused(String),
    Passing(String),
    /// The pod has said no.
    Declined(String),
    Lasting(Failure),
}

impl<E: Into<Failure>> From<E> for Break {
    fn from(cause: E) -> Self {
        Self::Lasting(cause.into())
    }
}

/// What the pods of a seed are to get.
#[derive(Clone, Copy)]
pub struct Delivery<'a> {
    pub session: &'a Session,
    pub index: &'a Digest,
    pub generation: u64,
    /// `None` in a repair, where only the replicas have them.
    pub images: Option<&'a Images>,
    pub allowance: &'a Allowance,
}

pub struct Stream<'a> {
    delivery: Delivery<'a>,
    pub pod: Pod,
    /// A replica that has the images. Copying from that spares the link to the API server.
    peer: Option<SocketAddr>,
    failed_copies: u32,
    tries: Tries,
    /// What the pod lacked when the current try opened.
    lacked: Option<u64>,
    /// A connection on which the pod has said that it has every blob.
    staged: Option<Exec>,
}

impl<'a> Stream<'a> {
    pub fn new(delivery: Delivery<'a>, pod: Pod, peer: Option<SocketAddr>) -> Self {
        Self { delivery, pod, peer, failed_copies: 0, tries: Tries::default(), lacked: None, staged: None }
    }

    /// What the pod serves by name stays as it is.
    pub async fn stage(&mut self) -> Result<()> {
        self.resume_until(false).await
    }

    /// Makes the pod serve the new images in place of the old.
    pub async fn serve(&mut self) -> Result<()> {
        self.resume_until(true).await
    }

    async fn resume_until(&mut self, serves: bool) -> Result<()> {
        let (session, mut last_why) = (self.delivery.session, String::new());
        loop {
            let started = Instant::now();
            let (reach, why) = match self.try_once(serves).await {
                Ok(()) => return Ok(()),
                Err(Break::Lasting(failure)) => return Err(failure),
                Err(Break::Declined(why)) => {
                    self.give_up_peer(why).await?;
                    continue;
                }
                Err(Break::Refused(why)) => (Reach::Refusal, why),
                Err(Break::Passing(why)) => (self.lacked.take().map_or(Reach::Silence, Reach::Opened), why),
            };
            let pause = match self.tries.after(reach, started.elapsed(), session.timeout) {
                Next::TryAfter(pause) => pause,
                Next::FallBack => return Err(Failure::new(Fault::NoStream, Problem::new(why))),
                Next::GiveUp => {
                    let hint = "with --keep-on-failure, the next `up` goes on from where this one stopped";
                    return Err(Problem::new(format!("the stream keeps breaking: {why}")).hint(hint).into());
                }
            };
            if matches!(reach, Reach::Opened(_)) || why != last_why {
                session.events.note(format!("The stream broke ({why}); resuming"));
            }
            last_why = why;
            tokio::time::sleep(pause).await;
        }
    }

    /// Returns if there is another way to try: the peer again, or the stream itself.
    async fn give_up_peer(&mut self, why: String) -> Result<()> {
        let (events, node) = (&self.delivery.session.events, self.pod.node().unwrap_or("its node"));
        self.failed_copies += 1;
        match (self.peer, self.delivery.images) {
            (Some(_), _) if self.failed_copies < COPY_TRIES => tokio::time::sleep(Duration::from_secs(1)).await,
            (Some(_), Some(_)) => {
                events.warning(format!(
                    "the replica on {node} gets a stream of its own, and may not refill by itself: {why}"
                ));
                self.peer = None;
            }
            (None, None) => return Err(Failure::new(Fault::NoCopy, Problem::new(why))),
            _ => return Err(Problem::new(format!("the seed refused the stream: {why}")).into()),
        }
        Ok(())
    }

    async fn try_once(&mut self, serves: bool) -> Result<(), Break> {
        let Delivery { session, index, generation, .. } = self.delivery;
        let mut exec = match self.staged.take() {
            Some(exec) => exec,
            None => self.open_and_stage().await?,
        };
        if !serves {
            self.staged = Some(exec);
            return Ok(());
        }
        session.confirm_lock().await?;
        ask(session, &mut exec, Command::Serve { index: index.clone(), generation }, Reply::Done).await
    }

    async fn open_and_stage(&mut self) -> Result<Exec, Break> {
        let Delivery { session, index, images, .. } = self.delivery;
        let node = self.pod.node().unwrap_or("the node");
        session.confirm_lock().await?;
        let opening = session.api.tunnels.exec(self.pod.name(), CONTAINER, &[INJECTOR_PATH, "receive"]);
        let mut exec = timeout(STALL, opening).await.unwrap_or(Err(ApiError::unanswered())).map_err(unopened)?;
        // After a restart, the seed first verifies all that it has.
        let holdings =
            timeout(session.timeout.max(STALL), read_holdings(&mut exec.lines)).await.map_err(|_| stalled())??;

        let mut lacking = images.map(|images| holdings.lacking(images)).unwrap_or_default();
        let left: u64 = lacking.iter().map(|(blob, offset)| blob.size() - offset).sum();
        self.lacked = Some(left);
        holdings.check_room(&lacking, self.pod.limit(limits::DISK), node)?;
        if holdings.is_left_tight(left) {
            session.events.warning(format!(
                "{node} will have under a tenth of its disk free, which is where a kubelet starts to evict pods"
            ));
        }
        if let Some(images) = images.filter(|_| self.peer.is_none()) {
            lacking.push((Blob::made(images.index()), 0));
            self.send(&mut exec, lacking, left).await?;
        }
        ask(session, &mut exec, Command::Stage { index: index.clone(), from: self.peer }, Reply::Staged).await?;
        Ok(exec)
    }

    async fn send(
        &self,
        Exec { input, lines }: &mut Exec,
        blobs: Vec<(Blob, u64)>,
        mut left: u64,
    ) -> Result<(), Break> {
        let Delivery { session, allowance, .. } = self.delivery;
        let sending = async {
            // Reading and hashing go on beside the sending, a few frames ahead.
            let (sender, mut frames) = mpsc::channel(8);
            let reading = tokio::task::spawn_blocking(move || frames::read(&blobs, &sender));
            let mut is_shown = false;
            while let Some((frame, size)) = frames.recv().await {
                // Until then, the user is shown the proof.
                if allowance.spend(size).await && !std::mem::replace(&mut is_shown, true) {
                    session.events.transfer("Streaming", left);
                }
                session.confirm_lock().await?;
                write(input, frame).await?;
                session.events.advanced(if is_shown { size.min(left) } else { 0 });
                left = left.saturating_sub(size);
            }
            Ok::<_, Break>(reading.await.map_err(anyhow::Error::from)??)
        };
        tokio::select! {
            outcome = sending => outcome,
            early = next_reply(lines) => Err(early.err().unwrap_or_else(out_of_turn)),
        }
    }
}

/// A pod that copies tells of its progress, so only silence ends the wait.
async fn ask(session: &Session, exec: &mut Exec, command: Command, expected: Reply) -> Result<(), Break> {
    write(&mut exec.input, command.to_string().into()).await?;
    loop {
        match timeout(session.timeout.max(STALL), next_reply(&mut exec.lines)).await.map_err(|_| stalled())?? {
            Reply::Copied(_) => {}
            reply => return if reply == expected { Ok(()) } else { Err(out_of_turn()) },
        }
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
        Some(Reply::Error(message)) => Err(Break::Declined(message)),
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
