//! Gets one streamed pod the blobs that it lacks, through `exec`. It names the new images only when it is told to serve.

use super::allowance::Allowance;
use super::frames;
use super::holdings::Holdings;
use super::resume::{Next, Reach, Tries};
use super::wire::{self, Break, STALL, ask, next_reply, out_of_turn, tell, write};
use crate::model::{Failure, Fault, OwnPod, Result, SeedSpec};
use crate::run::{Change, Session};
use crate::survey::Doing;
use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_images::{Blob, Images, download};
use ociseed_kube::{Exec, PodState};
use ociseed_registry::digest::Digest;
use ociseed_registry::stream::{Command, Reply};
use std::cell::Cell;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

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
    /// Where it is to copy from a replica of an earlier release, which has no TLS.
    pub unencrypted_peer: Option<SocketAddr>,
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
    connection: Option<Connection>,
    is_served: bool,
}

/// One that is open, and waits for the next goal.
struct Connection {
    exec: Exec,
    /// How far the pod has got on it.
    reached: Goal,
    idle_since: Instant,
}

impl<'a> Stream<'a> {
    pub fn new(delivery: &'a Delivery<'a>, pod: Pod) -> Self {
        Self {
            delivery,
            pod,
            holdings: Holdings::default(),
            peer: None,
            base: None,
            unencrypted_peer: None,
            reserve: 0,
            checks: false,
            is_damaged: false,
            failed_copies: 0,
            tries: Tries::default(),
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
        let session = self.delivery.session;
        let mut last_reason = String::new();
        loop {
            let started = Instant::now();
            let (reach, reason) = match self.try_once(goal).await {
                Ok(()) => return Ok(()),
                Err(Break::Lasting(failure)) => return Err(failure),
                Err(Break::Declined(reason)) => {
                    self.give_up_peer(reason).await?;
                    continue;
                }
                Err(Break::Refused(reason)) => (Reach::Refusal, reason),
                Err(Break::Passing(reason)) => (self.lacked.take().map_or(Reach::Silence, Reach::Opened), reason),
            };
            if self.delivery.has_opened.get() {
                self.tries.note_that_streams_work();
            }
            let next = self.tries.after(reach, started.elapsed(), session.timeout);
            let Next::TryAfter(pause) = next else { return self.give_up(next, reason).await };
            if matches!(reach, Reach::Opened(_)) || reason != last_reason {
                session.events.note(format!("The stream broke ({reason}); resuming"));
            }
            last_reason = reason;
            tokio::time::sleep(pause).await;
        }
    }

    /// Always fails.
    async fn give_up(&self, next: Next, reason: String) -> Result<()> {
        // The failure says nothing of streams if no other request gets an answer either.
        self.delivery.session.api.get::<Pod>(self.pod.name()).await.doing("reach the API server")?;
        if next == Next::FallBack {
            return Err(Failure::new(Fault::NoStream, Problem::new(reason)));
        }
        let problem = Problem::new(format!("the stream keeps breaking: {reason}"));
        Err(problem.hint("with --keep-on-failure, the same command then goes on from where it stopped").into())
    }

    /// Returns if there is another way to try: the peer again, or the stream itself.
    async fn give_up_peer(&mut self, why: String) -> Result<()> {
        let events = &self.delivery.session.events;
        let node = self.pod.node().unwrap_or("its node");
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
        let session = self.delivery.session;
        if self.is_served {
            return Ok(());
        }
        let Connection { mut exec, mut reached, .. } = self.connect().await?;
        let lacking = self.delivery.images.map(|images| self.holdings.lacking(images)).unwrap_or_default();
        self.lacked = Some(bytes_of(&lacking));
        if goal > Goal::Greeted && reached == Goal::Greeted {
            self.note_that_it_is_filled();
            if let Some(address) = self.unencrypted_peer {
                tell(&mut exec, Command::Unencrypted(address)).await?;
            }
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
            self.serve(&mut exec).await?;
            self.is_served = true;
        } else {
            self.connection = Some(Connection { exec, reached, idle_since: Instant::now() });
        }
        self.lacked = None;
        Ok(())
    }

    async fn serve(&self, exec: &mut Exec) -> Result<(), Break> {
        let Delivery { session, index, generation, peers, settings, .. } = self.delivery;
        session.confirm_lock().await?;
        // An injector that tells no generation knows neither command.
        if self.holdings.generation.is_some()
            && let Some(settings) = settings.clone()
        {
            let lines = format!("{}{}", Command::Peers(peers.clone()), Command::Settings(settings));
            write(&mut exec.input, lines.into()).await?;
        }
        ask(session, exec, Command::Serve { index: index.clone(), generation: *generation }).await?;
        Ok(())
    }

    async fn connect(&mut self) -> Result<Connection, Break> {
        if let Some(connection) = self.connection.take()
            && connection.idle_since.elapsed() < IDLE
        {
            return Ok(connection);
        }
        let (exec, holdings) = wire::open(self.delivery.session, &self.pod).await?;
        self.holdings = holdings;
        self.delivery.has_opened.set(true);
        Ok(Connection { exec, reached: Goal::Greeted, idle_since: Instant::now() })
    }

    /// Gives whether it has every blob now.
    async fn stage(&self, exec: &mut Exec, lacking: Vec<(Blob, u64)>) -> Result<bool, Break> {
        let Delivery { session, index, images, .. } = self.delivery;
        if self.reserve > 0 {
            tell(exec, Command::Reserve(self.reserve)).await?;
        }
        if self.peer.is_none() {
            self.send_what_we_have(exec, lacking).await?;
        }
        let reply = ask(session, exec, Command::Stage { index: index.clone(), from: self.peer }).await?;
        if reply == Reply::Damaged && images.is_some() {
            let reason = "it lacks some blobs".into();
            return Err(if self.peer.is_some() { Break::Declined(reason) } else { Break::Passing(reason) });
        }
        Ok(reply == Reply::Staged)
    }

    async fn send_what_we_have(&self, exec: &mut Exec, mut lacking: Vec<(Blob, u64)>) -> Result<(), Break> {
        let Delivery { session, index_bytes, images, .. } = self.delivery;
        if let Some(images) = images {
            // These are blobs that only the old seed has, and that this pod could not copy from there.
            download::all(lacking.iter_mut().map(|(blob, _)| blob), &session.events).await?;
            let total = bytes_of(&lacking);
            lacking.push((Blob::made(images.index()), 0));
            return self.send(exec, lacking, total).await;
        }
        if self.has_missed_the_index() && !index_bytes.is_empty() {
            return self.send(exec, vec![(Blob::made(index_bytes.to_vec()), 0)], 0).await;
        }
        Ok(())
    }

    /// Whether it serves older images, some of which the newer index may still have.
    fn has_missed_the_index(&self) -> bool {
        self.holdings.serving.is_some() && !self.holdings.whole.contains_key(&self.delivery.index)
    }

    /// The bytes of an index that it has named in its greeting.
    pub async fn show(&mut self, index: &Digest) -> Result<Bytes> {
        self.reach(Goal::Greeted).await?;
        if let Some(Connection { mut exec, .. }) = self.connection.take()
            && tell(&mut exec, Command::Show(index.clone())).await.is_ok()
            && let Ok(Ok(Reply::Index(text))) = timeout(STALL, next_reply(&mut exec.lines)).await
            && Digest::of(text.as_bytes()) == *index
        {
            return Ok(text.into());
        }
        let node = self.pod.node().unwrap_or("its node");
        let problem = Problem::new(format!("the replica on {node} has images, but did not tell which"));
        Err(problem.hint("run the same command again").into())
    }

    /// Has it copy each of `blobs` from a replica that is getting them just now. What it misses, it copies when it stages.
    pub async fn copy_alongside(&mut self, blobs: Vec<Blob>, from: SocketAddr) {
        let Some(mut connection) = self.connection.take() else { return };
        self.note_that_it_is_filled();
        if self.fetch(&mut connection.exec, blobs, from).await.is_ok() {
            self.connection = Some(Connection { idle_since: Instant::now(), ..connection });
        }
    }

    async fn fetch(&self, exec: &mut Exec, blobs: Vec<Blob>, from: SocketAddr) -> Result<(), Break> {
        tell(exec, Command::Reserve(self.reserve)).await?;
        for blob in blobs.iter().filter(|blob| !self.holdings.whole.contains_key(&blob.digest)) {
            let command = Command::Fetch { digest: blob.digest.clone(), size: blob.size(), from };
            ask(self.delivery.session, exec, command).await?;
        }
        Ok(())
    }

    async fn send(&self, Exec { input, lines }: &mut Exec, blobs: Vec<(Blob, u64)>, total: u64) -> Result<(), Break> {
        let Delivery { session, allowance, .. } = self.delivery;
        let sending = async {
            // Reading and hashing go on beside the sending, a few frames ahead.
            let (sender, mut frames) = mpsc::channel(8);
            let reading = tokio::task::spawn_blocking(move || frames::read(&blobs, &sender));
            let mut is_shown = false;
            let mut left = total;
            while let Some((frame, size)) = frames.recv().await {
                allowance.spend(size).await;
                // Until the limit is lifted, the user is shown the proof.
                if allowance.is_lifted() && !is_shown {
                    is_shown = true;
                    session.events.transfer("Streaming", total);
                    session.events.advanced(total - left);
                }
                session.confirm_lock().await?;
                write(input, frame).await?;
                if is_shown {
                    session.events.advanced(size.min(left));
                }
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
