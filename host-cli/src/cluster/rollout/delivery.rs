//! Chooses how the payload travels, and in requests of which size.

use super::{Request, Rollout};
use crate::cluster::api::{ApiError, Kind};
use crate::cluster::options::Via;
use crate::cluster::plan::registry::Cargo;
use crate::cluster::plan::{PayloadObjects, Planner};
use crate::cluster::preflight::permissions::Purpose;
use crate::events::Events;
use crate::images::Images;
use crate::pack::Packed;
use crate::problem::Problem;
use anyhow::{Result, bail};
use std::sync::Arc;

/// Up to here, `auto` uses ConfigMaps.
const AUTO_LIMIT_BYTES: u64 = 64 << 20;
/// etcd's default quota is 2 GiB. A replacement holds two payloads, and deleted ones stay until a compaction.
const FALLBACK_LIMIT_BYTES: u64 = 256 << 20;
/// Past this, not even `--via configmap` is obeyed.
pub const OBJECT_LIMIT_BYTES: u64 = 512 << 20;
/// Smaller than the injector, so that they pass wherever it does.
const SMALL_CHUNK_BYTES: u64 = 512 << 10;

pub struct Delivery {
    pub via: Via,
    /// `None` for a stream.
    pub packed: Option<Packed>,
    /// A proxy has refused a request as too large.
    pub has_small_chunks: bool,
}

pub fn too_large_for_etcd(limit: u64) -> Problem {
    Problem::new(format!("the payload is over {} MiB, which is more than is safe to put into etcd", limit >> 20))
}

pub fn cargo(payload: Option<&PayloadObjects>) -> Cargo<'_> {
    payload.map_or(Cargo::Stream, Cargo::Objects)
}

async fn pack(images: &Arc<Images>, limit: u64, events: &Events) -> Result<Option<Packed>> {
    let (images, events) = (images.clone(), events.clone());
    tokio::task::spawn_blocking(move || Packed::within(&images, limit, &events)).await?
}

impl Delivery {
    pub async fn prepare(images: &Arc<Images>, asked: Option<Via>, events: &Events) -> Result<Self> {
        let packed = match asked {
            Some(Via::Stream) => None,
            None => pack(images, AUTO_LIMIT_BYTES, events).await?,
            Some(_) => {
                let too_large = || too_large_for_etcd(OBJECT_LIMIT_BYTES).hint("use --via stream");
                Some(pack(images, OBJECT_LIMIT_BYTES, events).await?.ok_or_else(too_large)?)
            }
        };
        let via = if packed.is_some() { asked.unwrap_or(Via::ConfigMap) } else { Via::Stream };
        Ok(Self { via, packed, has_small_chunks: false })
    }

    pub fn objects(&self, planner: &Planner) -> Option<PayloadObjects> {
        Some(
            planner
                .payload(self.packed.as_ref()?, if self.via == Via::Secret { Kind::Secret } else { Kind::ConfigMap }),
        )
    }
}

impl Rollout<'_> {
    /// What `auto` means, now that the user's rights and the running seed are known.
    pub(super) async fn adapt_delivery(&mut self) -> Result<()> {
        if self.found.record.as_ref().is_some_and(|old| old.has_small_chunks) && !self.delivery.has_small_chunks {
            self.use_small_requests()?;
        }
        match (self.request.options.via, self.delivery.via) {
            (None, Via::Stream) if !self.missing.allows(Purpose::Stream) => {
                self.fall_back("you lack the permission for pods/exec").await
            }
            (None, Via::ConfigMap) => {
                self.delivery.via = self.via_objects();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Images that were kept in Secrets must not land in ConfigMaps because a flag was left out.
    fn via_objects(&self) -> Via {
        if self.found.record.as_ref().is_some_and(|old| old.via == Via::Secret) { Via::Secret } else { Via::ConfigMap }
    }

    /// Gives up the stream for objects, if `auto` chose it.
    pub(super) async fn fall_back(&mut self, why: &str) -> Result<()> {
        let Request { options, images, events, .. } = *self.request;
        let problem = Problem::new(format!("the payload cannot be streamed: {why}"));
        let hint = "get the permission for pods/exec, and a connection to the API server that allows WebSockets";
        if options.via.is_some() {
            bail!(problem.hint(hint).hint("or use --via configmap"));
        }
        let Some(packed) = pack(images, FALLBACK_LIMIT_BYTES, events).await? else {
            bail!(
                problem
                    .including(too_large_for_etcd(FALLBACK_LIMIT_BYTES))
                    .hint(hint)
                    .hint("or seed fewer images at a time")
            );
        };
        (self.delivery.via, self.delivery.packed) = (self.via_objects(), Some(packed));
        events.warning(format!("{}; it goes through etcd instead", problem.message));
        if self.delivery.has_small_chunks { self.use_small_requests() } else { Ok(()) }
    }

    /// Answers a 413 once, and passes any other error on.
    pub(super) fn shrink_requests(&mut self, error: anyhow::Error) -> Result<()> {
        let cause = error.downcast_ref::<ApiError>();
        // Some proxies hang up on a large request before we can read why.
        let is_dropped = matches!(cause, Some(ApiError::Dropped(_)));
        match (cause.and_then(ApiError::code), self.delivery.has_small_chunks) {
            (Some(413), true) => bail!(
                Problem::new(format!(
                    "{error:#}: a proxy in front of the API server refuses requests as large as the injector"
                ))
                .hint("raise its limit on request bodies to 1 MiB, or connect to the API server directly")
            ),
            (code, false) if code == Some(413) || is_dropped => {
                self.request
                    .events
                    .note(format!("A large request failed ({}); going on with smaller chunks", error.root_cause()));
                self.use_small_requests()
            }
            _ => Err(error),
        }
    }

    fn use_small_requests(&mut self) -> Result<()> {
        self.delivery.has_small_chunks = true;
        self.delivery.packed =
            self.delivery.packed.as_ref().map(|packed| packed.split(SMALL_CHUNK_BYTES)).transpose()?;
        Ok(())
    }
}
