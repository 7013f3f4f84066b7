//! `render`: a whole seed as a list of objects, for somebody else to apply.

use super::model::options::Via;
use super::model::{Facts, Inputs, Options, Result, Running, SeedSpec};
use super::plan::{self, Tried, limits};
use super::steps::Payload;
use crate::events::Events;
use crate::images::Images;
use crate::injectors::Injectors;
use crate::problem::refuse_for;

/// With no cluster to ask, the first spec is the only one.
pub async fn spec(
    mut options: Options,
    images: Images,
    injectors: Injectors,
    is_openshift: bool,
    events: &Events,
) -> Result<(SeedSpec, Payload)> {
    let is_via_chosen = options.via.is_some();
    let mut payload = Payload::new(images, injectors, Some(*options.via.get_or_insert(Via::ConfigMap)), events).await?;
    let (injectors, facts) = (plan::injector_ids(&payload.injectors), Facts { is_openshift, ..Facts::default() });
    let (inputs, tried) = (
        Inputs { options, injectors, content: payload.content(), facts, running: Running::default() },
        Tried::default(),
    );
    let spec = payload.attach(plan::resolve(&inputs, &tried)?, &inputs, &tried, events).await?;
    refuse_for(limits::problems(&spec, &inputs.content.blob_sizes))?;
    Ok((SeedSpec { is_via_chosen, ..spec }, payload))
}
