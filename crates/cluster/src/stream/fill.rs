//! Fills all of a seed's replicas. One gets the stream, and each that has the images feeds one more, so their number doubles.

use super::delivery::{Delivery, Goal, Stream};
use crate::model::{Failure, Observed, OwnPod, Result, Running, SeedSpec};
use crate::placement::limits;
use crate::storage;
use futures::stream::{self, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::count;
use ociseed_images::Blob;
use ociseed_images::pack::is_raw;
use ociseed_kube::PodState;
use ociseed_registry::digest::Digest;
use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

/// Each holds a connection through the API server.
const MOST_AT_ONCE: usize = 128;
/// A smaller blob is copied in less time than it takes to ask for it.
const LEAST_BYTES_ALONGSIDE: u64 = 4 << 20;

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
        let mut fill = Self {
            delivery,
            streams,
            port: spec.pod_port(),
            is_pinned: spec.is_pinned(),
            may_lose_some: spec.spread.is_some(),
            reached: Goal::Greeted,
        };
        // By digest: the size of each blob that a replica is to have, as far as that is known.
        let mut blobs = BTreeMap::new();
        if let Some(images) = delivery.images {
            blobs.extend(images.content.blobs.values().map(|blob| (blob.digest.clone(), blob.size())));
        }
        fill.put_the_fullest_first(&blobs);

        let old_index = observed.running.finished_spec().and_then(|old| old.catalog.index.as_ref());
        if let Some(first) = fill.streams.first() {
            if is_full(first, delivery) && blobs.is_empty() {
                blobs = first.holdings.whole.clone();
            } else if !is_full(first, delivery) && first.holdings.serving.as_ref() != old_index {
                blobs.extend(fill.copy_from_an_old_replica(&observed.running).await.unwrap_or_default());
            }
        }
        for stream in fill.streams.iter_mut().filter(|stream| !is_full(stream, delivery)) {
            reserve_room(stream, &blobs, spec, observed)?;
        }
        Ok(fill)
    }

    fn put_the_fullest_first(&mut self, blobs: &BTreeMap<Digest, u64>) {
        let delivery = self.delivery;
        self.streams.sort_by_cached_key(|stream| {
            let holdings = &stream.holdings;
            let lacking: u64 = holdings.lacking_sizes(blobs).iter().sum();
            let has_the_index = holdings.whole.contains_key(&delivery.index);
            (!is_full(stream, delivery), lacking, !has_the_index, holdings.serving.is_none(), !stream.pod.is_ready())
        });
    }

    /// Has the first replica copy what an old one serves, where that has most of the images. Gives the old one's blobs,
    /// if it tells them.
    async fn copy_from_an_old_replica(&mut self, running: &Running) -> Option<BTreeMap<Digest, u64>> {
        let delivery = self.delivery;
        let old = running.finished_spec()?;
        let old_index = old.catalog.index.clone()?;
        let old_pod =
            running.serving().find(|pod| self.streams.iter().all(|stream| stream.pod.name() != pod.name()))?;
        let address = old_pod.address(old.pod_port())?;
        let first = self.streams.first_mut()?;

        let builds_on_the_old_images =
            delivery.session.request.command.continues() || delivery.images.is_some_and(|images| !images.is_local());
        if old_index == delivery.index {
            delivery.session.events.step("Copying from the old replica");
            first.peer = Some(address);
        } else if builds_on_the_old_images {
            first.base = Some((old_index, address));
        } else {
            return None;
        }
        if !old_pod.has_tls() {
            first.unencrypted_peer = Some(address);
        }
        if !old.is_stream() {
            return None;
        }
        let mut source = Stream::new(delivery, old_pod.clone());
        source.reach(Goal::Greeted).await.ok()?;
        Some(source.holdings.whole)
    }

    /// The pods that serve `index` already.
    pub fn serving(&self, index: Option<&Digest>) -> Vec<Pod> {
        let serving = self.streams.iter().filter(|stream| index.is_some() && stream.holdings.serving.as_ref() == index);
        serving.map(|stream| stream.pod.clone()).collect()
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
        let mut waiting = VecDeque::from(std::mem::take(&mut self.streams));
        let Some(mut first) = waiting.pop_front() else { return Ok(()) };

        let blobs = self.blobs_to_copy_alongside(&first);
        let source = self.address_as_a_source(&first);
        let second_copies = async {
            if let (Some(second), Some(source)) = (waiting.front_mut(), source)
                && !blobs.is_empty()
            {
                second.copy_alongside(blobs, source).await;
            }
            Ok(())
        };
        tokio::try_join!(first.reach(goal), second_copies)?;

        if !waiting.is_empty() {
            self.delivery.session.events.step(format!("Copying to {}", count(waiting.len(), "more replica")));
        }
        let source = self.address_as_a_source(&first);
        self.streams.push(first);
        self.pass_on(source, waiting).await
    }

    /// Each replica that is done feeds one more. Without a `source`, a replica gets a stream of its own.
    async fn pass_on(&mut self, source: Option<SocketAddr>, mut waiting: VecDeque<Stream<'a>>) -> Result<()> {
        let goal = self.reached;
        let mut idle_sources = VecDeque::from([source]);
        let mut under_way = FuturesUnordered::new();
        loop {
            while under_way.len() < MOST_AT_ONCE
                && !idle_sources.is_empty()
                && let Some(mut stream) = waiting.pop_front()
            {
                let source = idle_sources.pop_front().flatten();
                stream.peer = source;
                under_way.push(async move { (stream.reach(goal).await, stream, source) });
            }
            let Some((outcome, mut stream, source)) = under_way.next().await else { return Ok(()) };
            if let Err(failure) = outcome {
                let failure = failure.on(stream.pod.node().map(String::from)).about("a replica cannot be filled");
                if !self.may_lose_some {
                    return Err(failure);
                }
                self.delivery.session.events.warning(failure.problem.to_string());
            } else {
                // The new one goes first, so that the one that has sent the most gets a rest where not all are needed.
                if let Some(address) = self.address_as_a_source(&stream) {
                    idle_sources.push_back(Some(address));
                }
                if self.streams.len() >= MOST_AT_ONCE {
                    stream.hang_up();
                }
                self.streams.push(stream);
            }
            idle_sources.push_back(source);
        }
    }

    /// A replica on the host network listens only once it serves something.
    fn address_as_a_source(&self, stream: &Stream) -> Option<SocketAddr> {
        let will_listen = !self.is_pinned || self.reached == Goal::Served || stream.holdings.serving.is_some();
        if will_listen { stream.pod.address(self.port) } else { None }
    }

    /// The blobs that the second replica copies while the `first` is getting them. A raw layer is better copied later, as gzip.
    fn blobs_to_copy_alongside(&self, first: &Stream) -> Vec<Blob> {
        let Some(images) = self.delivery.images else { return Vec::new() };
        let gets_the_stream = first.peer.is_none() && first.base.is_none();
        let listens_now = !self.is_pinned || first.holdings.serving.is_some();
        if !gets_the_stream || !listens_now {
            return Vec::new();
        }
        let is_worth_it = |blob: &Blob| {
            blob.size() >= LEAST_BYTES_ALONGSIDE && blob.is_local() && is_raw(blob).is_ok_and(|is_raw| !is_raw)
        };
        first.holdings.lacking(images).into_iter().map(|(blob, _)| blob).filter(is_worth_it).collect()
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

fn is_full(stream: &Stream, delivery: &Delivery) -> bool {
    stream.holdings.serving.as_ref() == Some(&delivery.index)
}

/// Fails if those of `blobs` that the replica lacks do not fit. Otherwise it has the replica keep room for them.
fn reserve_room(
    stream: &mut Stream,
    blobs: &BTreeMap<Digest, u64>,
    spec: &SeedSpec,
    observed: &Observed,
) -> Result<()> {
    let holdings = &stream.holdings;
    let lacking = holdings.lacking_sizes(blobs);
    if !spec.storage.has_volumes()
        && let Some(limit) = stream.pod.limit(limits::DISK)
        && let Some(problem) = holdings.over_the_limit(&lacking, limit)
    {
        return Err(problem.into());
    }
    let node = stream.pod.node().unwrap_or("its node");
    let needed = lacking.iter().sum();
    if let Some(shortage) = storage::shortage(spec.storage.medium(), observed, node, holdings.space, needed) {
        return Err(shortage);
    }
    if needed > 0 {
        stream.reserve = storage::floor(observed.node(node), spec.storage.medium(), holdings.space.total) + needed;
    }
    Ok(())
}
