//! `render`: a whole seed as a list of objects, for somebody else to apply.

use crate::chunks::Payload;
use crate::model::{Facts, Inputs, Options, Result, Running, Safeguard, SeedSpec, Via};
use crate::placement::{Tried, limits};
use crate::{pods, seed};
use ociseed_base::{Events, refuse_for};
use ociseed_images::Images;
use ociseed_node::Injectors;

/// With no cluster to ask, the first spec is the only one.
pub async fn spec(
    mut options: Options,
    images: Images,
    injectors: Injectors,
    is_openshift: bool,
    events: &Events,
) -> Result<(SeedSpec, Payload)> {
    let settings = options.settings.clone();
    let mut payload =
        Payload::new(images, injectors, Some(*options.settings.via.get_or_insert(Via::ConfigMap)), events).await?;
    let (injectors, facts) = (pods::injector_ids(&payload.injectors), Facts { is_openshift, ..Facts::default() });
    let (inputs, tried) = (
        Inputs {
            options,
            injectors,
            content: payload.content(),
            facts,
            running: Running::default(),
            new_id: String::new(),
        },
        Tried::default(),
    );
    let spec = payload.attach(seed::resolve(&inputs, &tried)?, &inputs, &tried, events).await?;
    refuse_for(limits::problems(&spec, &inputs.content.blob_sizes))?;
    // Only a pull can show that a reservation does no harm.
    Ok((SeedSpec { settings, is_rendered: true, port_reservation: Safeguard::Untried, ..spec }, payload))
}
