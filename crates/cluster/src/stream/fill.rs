//! Fills all of a seed's replicas. One gets the stream, and each that has the images feeds one more, so their number doubles.

use super::delivery::{Delivery, Goal, Stream};
use crate::model::{Failure, Observed, OwnPod, Result, Running, SeedSpec};
use crate::placement::limits;
use crate::storage;
use futures::future::OptionFuture;
use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::count;
use ociseed_images::Blob;
use ociseed_images::pack::is_raw;
use ociseed_kube::PodState;
use ociseed_registry::digest::Digest;
use std::collections::{BTreeMap, VecDeque};

/// Each holds a connection through the API server.
const MOST_AT_ONCE: usize = 128;
/// A smaller blob is copied in less time than it takes to ask for it.
const LEAST_SHADOWED_BYTES: u64 = 4 << 20;

pub struct Fill<'a> {
    delivery: &'a Delivery<'a>,
    /// The first is the one that lacks the least.
    streams: Vec<Stream<'a>>,
    port: u16,
    is_pinned: bool,
    /// A `load` can do without some of its replicas.
    may_lose_some: bool,
    /// How far `spread` has brought the replicas.
    reached: Goal,
}

impl<'a> Fill<'a> {
    /// Asks each of `pods` what it holds.
    pub async fn greet(delivery: &'a Delivery<'a>, pods: Vec<Pod>) -> Result<Vec<Stream<'a>>> {
        let is_crowd = pods.len() > MOST_AT_ONCE;
        let greetings = pods.into_iter().map(async |pod| {
            let mut stream = Stream::new(delivery, pod);
            stream.reach(Goal::Greeted).await?;
            if is_crowd {
                stream.hang_up();
            }
            Ok::<_, Failure>(stream)
        });
        stream::iter(greetings).buffered(MOST_AT_ONCE).try_collect().await
    }

    /// `streams` have greeted. It fails before anything is sent if what they lack does not fit.
    pub async fn open(
        delivery: &'a Delivery<'a>,
        spec: &SeedSpec,
        observed: &Observed,
        streams: Vec<Stream<'a>>,
    ) -> Result<Self> {
        let (port, is_pinned, may_lose_some) = (spec.pod_port(), spec.is_pinned(), spec.spread.is_some());
        let mut fill = Self { delivery, streams, port, is_pinned, may_lose_some, reached: Goal::Greeted };
        let own_blobs =
            delivery.images.map(|images| images.content.blobs.values().map(|blob| (blob.digest.clone(), blob.size())));
        let mut blobs = BTreeMap::from_iter(own_blobs.into_iter().flatten());
        let is_full = |stream: &Stream| stream.holdings.serving.as_ref() == Some(&delivery.index);
        fill.streams.sort_by_cached_key(|stream| {
            let holdings = &stream.holdings;
            let lacking: u64 = holdings.lacking_sizes(&blobs).iter().sum();
            let has_the_index = holdings.whole.contains_key(&delivery.index);
            (!is_full(stream), lacking, !has_the_index, holdings.serving.is_none(), !stream.pod.is_ready())
        });
        match fill.streams.first() {
            Some(first) if is_full(first) && blobs.is_empty() => blobs = first.holdings.whole.clone(),
            Some(first)
                if !is_full(first)
                    && first.holdings.serving
                        != observed.running.finished().and_then(|old| old.spec.catalog.index.clone()) =>
            {
                blobs.extend(fill.copy_from_an_old_replica(&observed.running).await)
            }
            _ => {}
        }
        for stream in fill.streams.iter_mut().filter(|stream| !is_full(stream)) {
            let (holdings, node) = (&stream.holdings, stream.pod.node().unwrap_or("its node"));
            let lacking = holdings.lacking_sizes(&blobs);
            let limit = stream.pod.limit(limits::DISK).filter(|_| !spec.storage.has_volumes());
            limit.and_then(|limit| holdings.over_the_limit(&lacking, limit)).map_or(Ok(()), Err)?;
            let needed = lacking.iter().sum();
            storage::shortage(spec.storage.medium(), observed, node, holdings.space, needed).map_or(Ok(()), Err)?;
            let floor = storage::floor(observed.node(node), spec.storage.medium(), holdings.space.total);
            stream.reserve = if needed > 0 { floor + needed } else { 0 };
        }
        Ok(fill)
    }

    /// Has the first replica copy what an old one serves, where that has most of the images. Gives the old one's blobs.
    async fn copy_from_an_old_replica(&mut self, running: &Running) -> BTreeMap<Digest, u64> {
        let delivery = self.delivery;
        let is_other = |pod: &&Pod| self.streams.iter().all(|stream| stream.pod.name() != pod.name());
        let Some((old, pod)) = running.finished().map(|old| &old.spec).zip(running.serving().find(is_other)) else {
            return BTreeMap::new();
        };
        let Some(((index, address), first)) =
            old.catalog.index.clone().zip(pod.address(old.pod_port())).zip(self.streams.first_mut())
        else {
            return BTreeMap::new();
        };
        if index == delivery.index {
            delivery.session.events.step("Copying from the old replica");
            first.peer = Some(address);
        } else if delivery.session.request.command.continues()
            || delivery.images.is_some_and(|images| !images.is_local())
        {
            first.base = Some((index, address));
        } else {
            return BTreeMap::new();
        }
        let mut source = Stream::new(delivery, pod.clone());
        if old.is_stream() && source.reach(Goal::Greeted).await.is_ok() {
            source.holdings.whole
        } else {
            BTreeMap::new()
        }
    }

    /// The pods that serve `index` already.
    pub fn serving(&self, index: Option<&Digest>) -> Vec<Pod> {
        let own = self.streams.iter().filter(|stream| index.is_some() && stream.holdings.serving.as_ref() == index);
        own.map(|stream| stream.pod.clone()).collect()
    }

    pub fn pods(&self) -> Vec<Pod> {
        self.streams.iter().map(|stream| stream.pod.clone()).collect()
    }

    /// Has each replica hash its blobs again before it stages, but for the pods that are `checked` already.
    pub fn check_all_but(&mut self, checked: &[String]) {
        for stream in &mut self.streams {
            stream.checks = !checked.iter().any(|name| name == stream.pod.name());
        }
    }

    /// Whether each replica has staged every blob.
    pub fn is_whole(&self) -> bool {
        self.streams.iter().all(|stream| !stream.is_damaged)
    }

    /// Brings the first replica to `goal`, and then the others, which copy from each other.
    pub async fn spread(&mut self, goal: Goal) -> Result<()> {
        if self.reached >= goal {
            return Ok(());
        }
        self.reached = goal;
        let mut waiting = std::mem::take(&mut self.streams);
        waiting.reverse();
        let Some(mut first) = waiting.pop() else { return Ok(()) };
        let events = &self.delivery.session.events;

        // A pinned pod listens only once it serves something.
        let (port, is_listening) = (self.port, !self.is_pinned || goal == Goal::Served);
        let feeder = |own: &Stream| own.pod.address(port).filter(|_| is_listening || own.holdings.serving.is_some());
        let shadowed = self.delivery.images.filter(|_| {
            first.peer.is_none() && first.base.is_none() && (!self.is_pinned || first.holdings.serving.is_some())
        });
        let blobs = shadowed.map(|images| worth_shadowing(first.holdings.lacking(images))).unwrap_or_default();
        let shadow = waiting.last_mut().zip(feeder(&first)).filter(|_| !blobs.is_empty());
        let shadow = OptionFuture::from(shadow.map(|(second, from)| second.shadow(blobs, from)));
        tokio::try_join!(first.reach(goal), shadow.map(Ok))?;
        if !waiting.is_empty() {
            events.step(format!("Copying to {}", count(waiting.len(), "more replica")));
        }
        let (mut idle, mut under_way) = (VecDeque::from([feeder(&first)]), FuturesUnordered::new());
        self.streams.push(first);
        loop {
            while under_way.len() < MOST_AT_ONCE
                && !idle.is_empty()
                && let Some(mut stream) = waiting.pop()
            {
                let peer = idle.pop_front().flatten();
                stream.peer = peer;
                under_way.push(async move { (stream.reach(goal).await, stream, peer) });
            }
            let Some((outcome, mut stream, peer)) = under_way.next().await else { return Ok(()) };
            match outcome
                .map_err(|failure| failure.on(stream.pod.node().map(String::from)).about("a replica cannot be filled"))
            {
                Ok(()) => {
                    // The new one goes first, so that the one that has sent the most gets a rest where not all are needed.
                    idle.extend(feeder(&stream).map(Some));
                    if self.streams.len() >= MOST_AT_ONCE {
                        stream.hang_up();
                    }
                    self.streams.push(stream);
                }
                Err(failure) if self.may_lose_some => events.warning(failure.problem.to_string()),
                Err(failure) => return Err(failure),
            }
            idle.push_back(peer);
        }
    }

    /// Has every replica serve the new images, all at once. Gives the pods that did not answer, each with the reason.
    pub async fn switch(&mut self) -> Vec<(Pod, Failure)> {
        let switches = self.streams.iter_mut().map(async |stream| {
            let failure = stream.reach(Goal::Served).await.err()?;
            Some((stream.pod.clone(), failure))
        });
        let failures: Vec<_> = stream::iter(switches).buffer_unordered(MOST_AT_ONCE).collect().await;
        failures.into_iter().flatten().collect()
    }
}

/// The blobs that the second replica copies while the first is getting them. A raw layer is better copied later, as gzip.
fn worth_shadowing(lacking: Vec<(Blob, u64)>) -> Vec<Blob> {
    let is_worth = |blob: &Blob| {
        blob.size() >= LEAST_SHADOWED_BYTES && blob.is_local() && is_raw(blob).is_ok_and(|is_raw| !is_raw)
    };
    lacking.into_iter().map(|(blob, _)| blob).filter(is_worth).collect()
}
