//! `render`: a whole seed as a list of objects, for somebody else to apply.

use crate::access::Keys;
use crate::chunks::Payload;
use crate::model::{Observed, Request, Result, Safeguard, SeedSpec, Settings, Via};
use crate::placement::{Tried, limits};
use crate::plan;
use crate::pods::Source;
use ociseed_base::{Events, refuse_for};
use ociseed_images::{Images, Summary};
use ociseed_kube::{Kind, Object};
use ociseed_node::Injectors;
use serde_json::Value;

/// All that `render` can be told of the cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Platform {
    Kubernetes,
    OpenShift,
}

pub struct Rendered {
    pub spec: SeedSpec,
    payload: Payload,
    injectors: Injectors,
    objects: Vec<(Object, Option<Source>)>,
}

/// With no cluster to ask, the first spec is the only one.
pub async fn render(
    request: &Request,
    images: Images,
    platform: Platform,
    password: String,
    keys: &Keys,
    events: &Events,
) -> Result<Rendered> {
    let via = Some(request.flags.via.unwrap_or(Via::ConfigMap));
    let in_etcd =
        Request { flags: Settings { via, ..request.flags.clone() }, new_id: String::new(), ..request.clone() };
    let observed = Observed { is_openshift: platform == Platform::OpenShift, ..Observed::default() };
    let mut payload = Payload::new(images, via, events).await?;
    let content = payload.content();
    let spec = plan::resolve(&in_etcd, &content, &observed, &Tried::default())?;
    let chunks = payload.chunks_for(&spec, None, events).await?;

    // Only a pull can show that a reservation does no harm.
    let spec = spec.with_port_reservation(Safeguard::Untried);
    let spec = SeedSpec {
        settings: request.flags.clone(),
        storage: spec.storage.with_chunks(chunks),
        is_rendered: true,
        ..spec
    };
    refuse_for(limits::problems(&spec, &content.blob_sizes))?;
    let objects = plan::rendered(&spec, password, keys);
    Ok(Rendered { objects, spec, payload, injectors: request.injectors.clone() })
}

impl Rendered {
    /// For a user who may not apply one.
    pub fn leave_out_the_namespace(&mut self) {
        self.objects.retain(|(object, _)| object.kind != Kind::Namespace);
    }

    /// Each chunk is read only when its turn comes.
    pub fn objects(&self) -> impl ExactSizeIterator<Item = anyhow::Result<Value>> {
        self.objects.iter().map(|(object, source)| match source {
            Some(source) => Ok(self.payload.fill(object.clone(), *source, &self.injectors)?.to_json()),
            None => Ok(object.to_json()),
        })
    }

    pub fn images(&self) -> Vec<Summary> {
        self.payload.images.summaries()
    }
}
