//! Gets one streamed pod the blobs that it lacks, through `exec`. It names the new images only when it is told to serve.

use super::allowance::Allowance;
use super::frames;
use super::holdings::Holdings;
use super::resume::{Next, Reach, Tries};
use crate::model::{CONTAINER, Failure, Fault, OwnPod, Result, SeedSpec, Space};
use crate::pods::INJECTOR_PATH;
use crate::run::{Change, Session};
use crate::survey::Doing;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_images::{Blob, Images, download};
use ociseed_kube::{ApiError, Cause, Exec, PodState};
use ociseed_registry::digest::Digest;
use ociseed_registry::stream::{Command, Reply};
use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

/// A write hangs for ever once the other end has died.
const STALL: Duration = Duration::from_secs(45);
/// A peer may be busy with other replicas for a moment.
const COPY_TRIES: u32 = 4;

/// A replica hangs up on a silent sender, and so do proxies. An older connection is not used again.
const IDLE: Duration = Duration::from_secs(30);

/// How far a pod is to be brought. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Goal {
    /// It has said what it holds.
    Greeted,
    /// It has every blob, and what it serves by name is as it was.
    Staged,
    /// It serves the new images in place of the old.
    Served,
}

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
pub struct Delivery<'a> {
    pub session: &'a Session,
    pub index: Digest,
    /// `index.json` itself, for a repair where no replica has it. Empty if it is not known.
    pub index_bytes: Bytes,
    pub generation: u64,
    /// Where the replicas find each other. Their mounted record tells that too, but a minute later.
    pub peers: Vec<SocketAddr>,
    /// `None` leaves a replica with those that it has.
    pub settings: Option<String>,
    /// `None` in a repair, where only the replicas have them.
    pub images: Option<&'a Images>,
    pub allowance: &'a Allowance,
    /// Some pod's stream has been open.
    pub has_opened: Cell<bool>,
}

impl<'a> Delivery<'a> {
    /// With no sources, and no new settings.
    pub fn new(session: &'a Session, spec: &SeedSpec, allowance: &'a Allowance) -> Result<Self> {
        Ok(Self {
            session,
            index: spec.catalog.index.clone().ok_or(Problem::new("the seed has no images"))?,
            index_bytes: Bytes::new(),
            generation: spec.catalog.generation,
            peers: spec.upstreams(),
            settings: None,
            images: None,
            allowance,
            has_opened: Cell::new(false),
        })
    }
}

pub struct Stream<'a> {
    delivery: &'a Delivery<'a>,
    pub pod: Pod,
    /// As it said when the last connection opened.
    pub holdings: Holdings,
    /// A replica that has the images. Copying from that spares the link to the API server.
    pub peer: Option<SocketAddr>,
    /// An older index that has many of the blobs, and a replica that serves it.
    pub base: Option<(Digest, SocketAddr)>,
    /// The bytes of its disk that it must not fill with what it can do without.
    pub reserve: u64,
    /// It is to hash all its blobs again first.
    pub checks: bool,
    /// It has staged the images without some of their blobs, and there are no sources to send those from.
    pub is_damaged: bool,
    failed_copies: u32,
    tries: Tries,
    /// What the pod lacked when the current try opened.
    lacked: Option<u64>,
    /// With how far the pod has got on it, and when.
    connection: Option<(Exec, Goal, Instant)>,
    is_served: bool,
}

impl<'a> Stream<'a> {
    pub fn new(delivery: &'a Delivery<'a>, pod: Pod) -> Self {
        let (holdings, tries) = Default::default();
        Self {
            delivery,
            pod,
            holdings,
            peer: None,
            base: None,
            reserve: 0,
            checks: false,
            is_damaged: false,
            failed_copies: 0,
            tries,
            lacked: None,
            connection: None,
            is_served: false,
        }
    }

    /// The next goal opens another connection.
    pub fn hang_up(&mut self) {
        self.connection = None;
    }

    fn note_that_it_is_filled(&self) {
        if let Some(node) = self.pod.node() {
            self.delivery.session.log.note(Change::Filled(node.into()));
        }
    }

    /// It resumes after a broken connection.
    pub async fn reach(&mut self, goal: Goal) -> Result<()> {
        let (session, mut last_why) = (self.delivery.session, String::new());
        loop {
            let started = Instant::now();
            let (reach, why) = match self.try_once(goal).await {
                Ok(()) => return Ok(()),
                Err(Break::Lasting(failure)) => return Err(failure),
                Err(Break::Declined(why)) => {
                    self.give_up_peer(why).await?;
                    continue;
                }
                Err(Break::Refused(why)) => (Reach::Refusal, why),
                Err(Break::Passing(why)) => (self.lacked.take().map_or(Reach::Silence, Reach::Opened), why),
            };
            if self.delivery.has_opened.get() {
                self.tries.note_that_streams_work();
            }
            let pause = match self.tries.after(reach, started.elapsed(), session.timeout) {
                Next::TryAfter(pause) => pause,
                next => {
                    // It says nothing of streams if no other request gets an answer either.
                    session.api.get::<Pod>(self.pod.name()).await.doing("reach the API server")?;
                    let hint = "with --keep-on-failure, the same command then goes on from where it stopped";
                    return Err(match next {
                        Next::FallBack => Failure::new(Fault::NoStream, Problem::new(why)),
                        _ => Problem::new(format!("the stream keeps breaking: {why}")).hint(hint).into(),
                    });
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
        if self.base.take().is_some() {
            events.detail(format!("the replica on {node} cannot copy the old images: {why}"));
            return Ok(());
        }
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

    async fn try_once(&mut self, goal: Goal) -> Result<(), Break> {
        let Delivery { session, index, generation, peers, settings, .. } = self.delivery;
        if self.is_served {
            return Ok(());
        }
        let (mut exec, mut reached) = match self.connection.take().filter(|(.., since)| since.elapsed() < IDLE) {
            Some((exec, reached, _)) => (exec, reached),
            None => (self.open().await?, Goal::Greeted),
        };
        let lacking = self.delivery.images.map(|images| self.holdings.lacking(images)).unwrap_or_default();
        self.lacked = Some(bytes_of(&lacking));
        if goal > Goal::Greeted && reached == Goal::Greeted {
            self.note_that_it_is_filled();
            if let Some((base, from)) = self.base.clone() {
                session.events.step("Copying from the old replica");
                ask(session, &mut exec, Command::Stage { index: base, from: Some(from) }).await?;
                // Only a new greeting tells what it lacks now.
                self.base = None;
                return Box::pin(self.try_once(goal)).await;
            }
            if self.checks {
                ask(session, &mut exec, Command::Check).await?;
                self.checks = false;
            }
            self.is_damaged = !self.stage(&mut exec, lacking).await?;
            reached = Goal::Staged;
        }
        if goal == Goal::Served {
            session.confirm_lock().await?;
            // The injector of an earlier release tells no generation, and knows neither command.
            if self.holdings.generation.is_some()
                && let Some(settings) = settings.clone()
            {
                let lines = format!("{}{}", Command::Peers(peers.clone()), Command::Settings(settings));
                write(&mut exec.input, lines.into()).await?;
            }
            ask(session, &mut exec, Command::Serve { index: index.clone(), generation: *generation }).await?;
            self.is_served = true;
        } else {
            self.connection = Some((exec, reached, Instant::now()));
        }
        self.lacked = None;
        Ok(())
    }

    async fn open(&mut self) -> Result<Exec, Break> {
        let session = self.delivery.session;
        session.confirm_lock().await?;
        // An earlier release's pod has its socket in the usual place.
        let arguments = self.pod.container().into_iter().flat_map(|own| own.args.iter().flatten().map(String::as_str));
        let command = Vec::from_iter(
            [INJECTOR_PATH, "receive"].into_iter().chain(arguments.filter(|own| own.starts_with("--socket="))),
        );
        let opening = session.api.tunnels.exec(self.pod.name(), CONTAINER, &command);
        let mut exec = timeout(STALL, opening).await.unwrap_or(Err(ApiError::unanswered())).map_err(unopened)?;
        // The seed first hashes the files that have changed.
        self.holdings =
            timeout(session.timeout.max(STALL), read_holdings(&mut exec.lines)).await.map_err(|_| stalled())??;
        self.delivery.has_opened.set(true);
        Ok(exec)
    }

    /// Gives whether it has every blob now.
    async fn stage(&self, exec: &mut Exec, mut lacking: Vec<(Blob, u64)>) -> Result<bool, Break> {
        let Delivery { session, index, index_bytes, images, .. } = self.delivery;
        if self.reserve > 0 {
            write(&mut exec.input, Command::Reserve(self.reserve).to_string().into()).await?;
        }
        if let Some(images) = images.filter(|_| self.peer.is_none()) {
            // These are blobs that only the old seed has, and that this pod could not copy from there.
            download::all(lacking.iter_mut().map(|(blob, _)| blob), &session.events).await?;
            let left = bytes_of(&lacking);
            lacking.push((Blob::made(images.index()), 0));
            self.send(exec, lacking, left).await?;
        } else if self.peer.is_none() && self.has_missed_the_index() && !index_bytes.is_empty() {
            self.send(exec, vec![(Blob::made(index_bytes.to_vec()), 0)], 0).await?;
        }
        let (why, stage) = ("it lacks some blobs".into(), Command::Stage { index: index.clone(), from: self.peer });
        match ask(session, exec, stage).await? {
            Reply::Damaged if images.is_some() => {
                Err(if self.peer.is_some() { Break::Declined(why) } else { Break::Passing(why) })
            }
            reply => Ok(reply == Reply::Staged),
        }
    }

    /// Whether it serves older images, some of which the newer index may still have.
    fn has_missed_the_index(&self) -> bool {
        self.holdings.serving.is_some() && !self.holdings.whole.contains_key(&self.delivery.index)
    }

    /// The bytes of an index that it has named in its greeting.
    pub async fn show(&mut self, index: &Digest) -> Result<Bytes> {
        self.reach(Goal::Greeted).await?;
        let mut reply = None;
        if let Some((mut exec, ..)) = self.connection.take()
            && write(&mut exec.input, Command::Show(index.clone()).to_string().into()).await.is_ok()
        {
            reply = timeout(STALL, next_reply(&mut exec.lines)).await.ok();
        }
        match reply {
            Some(Ok(Reply::Index(text))) if Digest::of(text.as_bytes()) == *index => Ok(text.into()),
            _ => {
                let node = self.pod.node().unwrap_or("its node");
                let problem = Problem::new(format!("the replica on {node} has images, but did not tell which"));
                Err(problem.hint("run the same command again").into())
            }
        }
    }

    /// Has it copy each of `blobs` from a replica that is getting them just now. What it misses, it copies when it stages.
    pub async fn shadow(&mut self, blobs: Vec<Blob>, from: SocketAddr) {
        let session = self.delivery.session;
        let Some((mut exec, reached, _)) = self.connection.take() else { return };
        self.note_that_it_is_filled();
        let fetch_all = async {
            write(&mut exec.input, Command::Reserve(self.reserve).to_string().into()).await?;
            for blob in blobs.iter().filter(|blob| !self.holdings.whole.contains_key(&blob.digest)) {
                ask(session, &mut exec, Command::Fetch { digest: blob.digest.clone(), size: blob.size(), from })
                    .await?;
            }
            Ok::<_, Break>(())
        };
        if fetch_all.await.is_ok() {
            self.connection = Some((exec, reached, Instant::now()));
        }
    }

    async fn send(&self, Exec { input, lines }: &mut Exec, blobs: Vec<(Blob, u64)>, total: u64) -> Result<(), Break> {
        let Delivery { session, allowance, .. } = self.delivery;
        let sending = async {
            // Reading and hashing go on beside the sending, a few frames ahead.
            let (sender, mut frames) = mpsc::channel(8);
            let reading = tokio::task::spawn_blocking(move || frames::read(&blobs, &sender));
            let (mut is_shown, mut left) = (false, total);
            while let Some((frame, size)) = frames.recv().await {
                // Until then, the user is shown the proof.
                if allowance.spend(size).await && !std::mem::replace(&mut is_shown, true) {
                    session.events.transfer("Streaming", total);
                    session.events.advanced(total - left);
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

fn bytes_of(lacking: &[(Blob, u64)]) -> u64 {
    lacking.iter().map(|(blob, offset)| blob.size() - offset).sum()
}

/// A pod that copies tells of its progress, so only silence ends the wait.
async fn ask(session: &Session, exec: &mut Exec, command: Command) -> Result<Reply, Break> {
    write(&mut exec.input, command.to_string().into()).await?;
    let is_last = matches!(command, Command::Serve { .. });
    loop {
        match timeout(session.timeout.max(STALL), next_reply(&mut exec.lines)).await.map_err(|_| stalled())?? {
            Reply::Copied(_) => {}
            Reply::Done if is_last => return Ok(Reply::Done),
            reply @ (Reply::Staged | Reply::Damaged) if !is_last => return Ok(reply),
            _ => return Err(out_of_turn()),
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
        Some(Reply::Corrupt(message)) => Err(Break::Passing(message)),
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
            Reply::Serving(index) => holdings.serving = Some(index),
            Reply::Left(index) => holdings.left = Some(index),
            Reply::Generation(number) => holdings.generation = Some(number),
            Reply::Settings(text) => holdings.settings = Some(text),
            Reply::Disk { free, total } => return Ok(Holdings { space: Space { free, total }, ..holdings }),
            _ => return Err(out_of_turn()),
        }
    }
}
