//! Makes a spec of what was asked, what is running, and what the cluster allows. Each feature decides its own field.

use super::fit::Fit;
use super::{catalog, location, workloads};
use crate::chunks::transport;
use crate::model::{
    ChunkKind, Content, Etcd, Exposure, Mirror, Observed, Placement, PodOptions, QuotaFit, Record, Relays, Request,
    Result, Route, Running, Safeguards, Saving, SeedSpec, ServiceState, Settings, Spread, Storage, Via,
};
use crate::placement::{Demands, Location, Placer, Tried, limits, replicas};
use crate::storage::{self, Choice, WantedClaims};
use crate::{access, keep, mirror, pods, safeguards, self_repair};
use ociseed_base::Problem;

/// The best spec that `tried` does not rule out, and that fits the quotas. It has no chunks yet, since those take packing.
pub fn resolve(request: &Request, content: &Content, observed: &Observed, tried: &Tried) -> Result<SeedSpec, Problem> {
    let running = &observed.running;
    let settings = &request.settings(running.finished_spec());
    let placer = Placer { demands: Demands::new(request, settings, content, running), observed, tried };
    let resolver = Resolver { request, settings, content, observed, placer };
    if let Some(old) = &running.record
        && request.command.only_pulls()
    {
        let spec = resolver.for_a_load_from(old);
        return Ok(if resolver.fit(&spec).is_ample() { spec } else { SeedSpec { spread: None, ..spec } });
    }
    for saving in [Saving::Nothing, Saving::Relays] {
        let spec = resolver.for_a_seed(saving)?;
        if resolver.fit(&spec).is_ample() {
            return Ok(spec);
        }
    }
    let least = resolver.for_a_seed(Saving::Replicas)?;
    let quota_fit = QuotaFit { proof: resolver.fit(&least).proof_time(), ..least.quota_fit };
    Ok(SeedSpec { quota_fit, ..least })
}

struct Resolver<'a> {
    request: &'a Request,
    settings: &'a Settings,
    content: &'a Content,
    observed: &'a Observed,
    placer: Placer<'a>,
}

impl Resolver<'_> {
    fn fit<'a>(&'a self, spec: &'a SeedSpec) -> Fit<'a> {
        Fit::new(self.request, self.content, self.observed, spec)
    }

    fn for_a_seed(&self, saving: Saving) -> Result<SeedSpec, Problem> {
        let Self { request, settings, content, observed, placer } = self;
        let (command, running) = (&request.command, &observed.running);
        let via = transport::choose(request, settings, content, observed, placer.tried)?;
        let mut wanted_replicas = replicas::wanted(command, settings, via);
        if saving == Saving::Replicas {
            wanted_replicas = wanted_replicas.min(replicas::fewest(observed));
        }

        let mut location = location::choose(request, settings, placer, via, wanted_replicas, saving)?;
        let storage = self.storage(via, wanted_replicas, &location)?;
        let replicas = if let Storage::Node(folders) = &storage {
            location = storage::located_on(folders, location, observed);
            folders.hosts().count() as u32
        } else {
            wanted_replicas.min(replicas::most(placer, &location))
        };
        let Location { placement, route, pinned_nodes } = location;
        let service = ServiceState { cluster_ip: running.cluster_ip(), prefers_own_node: self.prefers_own_node(via) };
        let mirror = self.mirror();
        let needs_relays = route != Route::NodePort || mirror.is_some();

        let spec = SeedSpec {
            seed: request.seed.clone(),
            id: request.seed_id(running).into(),
            settings: (*settings).clone(),
            port: settings.port_beside(running.spec()),
            catalog: catalog::plan(command, content, running),
            storage,
            exposure: Exposure::new(route, service, pinned_nodes),
            relays: needs_relays.then(|| self.relays(&placement, route)),
            admission: Some(access::admission::admission(route, request, settings, observed)),
            placement,
            replicas,
            spread: None,
            quota_fit: QuotaFit { saving, ..QuotaFit::default() },
            pods: self.pod_options(),
            safeguards: Safeguards::default(),
            mirror,
            keep: keep::plan(request, &content.images, running),
            self_repair: None,
            is_rendered: false,
        };
        // These depend on the other fields.
        Ok(SeedSpec {
            catalog: catalog::for_the_settings(&spec, running),
            safeguards: safeguards::plan(&spec, request, observed),
            spread: self.spread(&spec),
            self_repair: self_repair::plan(&spec, &content.images, observed),
            ..spec
        })
    }

    /// A load from the running seed decides only on its own pods and its mirror.
    fn for_a_load_from(&self, old: &Record) -> SeedSpec {
        let mirror = self.mirror();
        let spec = SeedSpec {
            settings: Settings { policy: self.settings.policy.clone(), ..old.spec.settings.clone() },
            exposure: old.spec.exposure.with_cluster_ip(self.observed.running.cluster_ip()),
            relays: mirror.as_ref().map(|_| self.relays(&old.spec.placement, old.spec.route())),
            mirror,
            pods: PodOptions {
                programs: self.request.program_ids(),
                leaves_uid_open: self.observed.is_openshift,
                ..old.spec.pods.clone()
            },
            ..old.spec.clone()
        };
        // More replicas must be like those that run, and must find a record to follow.
        if !old.names_its_objects() || old.spec.pods.programs != spec.pods.programs {
            return spec;
        }
        let mut service = spec.exposure.service().unwrap_or_default();
        service.prefers_own_node |= self.prefers_own_node(spec.via());
        let exposure = Exposure::new(spec.route(), service, spec.exposure.pinned_nodes().to_vec());
        SeedSpec { spread: self.spread(&spec), exposure, ..spec }
    }

    fn storage(&self, via: Via, wanted_replicas: u32, location: &Location) -> Result<Storage, Problem> {
        let Self { request, settings, content, observed, placer } = self;
        let choice = match via {
            Via::ConfigMap => return Ok(self.in_etcd(ChunkKind::ConfigMap)),
            Via::Secret => return Ok(self.in_etcd(ChunkKind::Secret)),
            Via::Stream => storage::choose(request, settings, observed, placer.tried)?,
        };
        match choice {
            Choice::Temporary => Ok(Storage::Temporary),
            Choice::Class(class) => {
                let wanted = WantedClaims { class, size: settings.storage_size, content_size: content.size() };
                Ok(Storage::Class(storage::class_claims(wanted, request, observed, placer.tried)))
            }
            Choice::Node(path) => {
                let folders = storage::folders(path, wanted_replicas, location, placer, request);
                if folders.sets.is_empty() {
                    return Err(placer.why_no_node(location.route));
                }
                Ok(Storage::Node(folders))
            }
        }
    }

    fn relays(&self, placement: &Placement, route: Route) -> Relays {
        let groups = access::groups(placement, &self.placer);
        if !self.request.command.is_lasting() {
            return groups;
        }
        Relays { peers: access::peers::choose(route, &groups, self.observed), ..groups }
    }

    fn in_etcd(&self, kind: ChunkKind) -> Storage {
        let old = self.observed.running.spec().map(|old| &old.storage);
        let has_small_chunks = self.placer.tried.needs_small_chunks || old.is_some_and(Storage::has_small_chunks);
        let chunks = if self.request.command.has_sources() { None } else { old.and_then(Storage::chunks).cloned() };
        Storage::Etcd(Etcd { kind, chunks, has_small_chunks })
    }

    fn pod_options(&self) -> PodOptions {
        let old_memory_mib = self.observed.running.spec().map_or(0, |old| old.pods.memory_mib);
        PodOptions {
            programs: self.request.program_ids(),
            leaves_uid_open: self.observed.is_openshift,
            // A lower limit is not worth a new pod.
            memory_mib: limits::memory_for_blobs(self.content.blob_sizes.len()).max(old_memory_mib),
            deployment_suffix: String::new(),
        }
    }

    fn mirror(&self) -> Option<Mirror> {
        let asked = self.settings.mirror.as_ref()?;
        Some(mirror::plan(asked, &self.request.command, &self.content.images, self.observed))
    }

    fn fan_out(&self) -> Option<u32> {
        replicas::fan_out(&self.request.command, self.settings, self.observed.known_nodes())
    }

    fn prefers_own_node(&self, via: Via) -> bool {
        via == Via::Stream && self.fan_out().is_some() && replicas::can_prefer_own_node(self.observed.known_nodes())
    }

    fn spread(&self, spec: &SeedSpec) -> Option<Spread> {
        replicas::spread(spec, self.fan_out()?, &self.placer)
    }
}

/// For a spec that has its chunks. New pods start beside the old ones, so their Deployment needs another name.
pub fn with_deployment_name(spec: SeedSpec, running: &Running) -> SeedSpec {
    let Some(old) = running.finished() else { return spec };
    if old.spec.storage.has_volumes() || spec.storage.has_volumes() {
        return spec;
    }
    let old_suffix = &old.spec.pods.deployment_suffix;
    let deployment_suffix = if old.revision == workloads::revision(&spec) {
        old_suffix.clone()
    } else {
        pods::free_suffix(&spec.id, &[old_suffix])
    };
    SeedSpec { pods: PodOptions { deployment_suffix, ..spec.pods }, ..spec }
}
