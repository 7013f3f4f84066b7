//! A whole seed as a list of objects, for somebody else to apply.

use super::placement::{Exclusions, Ranker};
use super::registry::{Cargo, Readiness};
use super::relays::{Door, Upstream};
use super::{Planner, limits};
use crate::cluster::api::{Kind, Object};
use crate::cluster::options::{Expose, Via};
use crate::cluster::record::{Record, Route};
use crate::cluster::seed;
use crate::images::Images;
use crate::pack::Packed;
use crate::problem::refuse_for;
use anyhow::Result;

/// What Argo CD takes from one directory by default.
pub const ARGO_LIMIT_BYTES: u64 = 10_000_000;

impl Planner<'_> {
    /// In the order in which to apply them.
    pub fn render(&self, images: &Images, packed: &Packed, with_namespace: bool) -> Result<(Record, Vec<Object>)> {
        let options = self.options;
        refuse_for(limits::problems(&options.policy, images, Some(packed)))?;
        let ranker = Ranker { nodes: None, options, injectors: self.injectors, disk_bytes: 0 };
        let placement = ranker.blind(&Exclusions::default())?;
        let route = if options.expose == Expose::HostNetwork { Route::Relayed } else { Route::NodePort };
        let (via, kind) = if options.via == Some(Via::Secret) {
            (Via::Secret, Kind::Secret)
        } else {
            (Via::ConfigMap, Kind::ConfigMap)
        };
        let record = Record::new(via, route, self.port, placement).holding(images);
        let payload = self.payload(packed, kind);

        let mut namespace = self.namespace();
        // It may exist already, so `down` may delete only the one that bears our name.
        if let Some(annotations) = namespace.body["metadata"]["annotations"].as_object_mut() {
            annotations.retain(|key, _| key != seed::CREATED || options.seed.namespace == seed::OCISEED);
        }
        let mut objects = Vec::from_iter(with_namespace.then_some(namespace));
        objects.extend([self.service_account(), self.injector(record.placement.arch)?]);
        objects.extend(payload.objects.iter().cloned());
        objects.extend([
            self.service(route),
            self.network_policy(),
            self.deployment(&record, Cargo::Objects(&payload), Readiness::Probe)?,
        ]);
        for group in
            ranker.groups(&record.placement, &Exclusions::default()).0.iter().filter(|_| route == Route::Relayed)
        {
            objects.push(self.relay(group, &record.placement.pull_secrets, Door::Seed, &Upstream::Service)?);
        }
        for object in &mut objects {
            // A client-side apply copies the object into an annotation, where a chunk does not fit.
            object.body["metadata"]["annotations"]["argocd.argoproj.io/sync-options"] = "ServerSideApply=true".into();
        }
        Ok((record, objects))
    }
}
