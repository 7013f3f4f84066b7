//! `up`: makes the seed serve exactly these images, or leaves it as it was.

use crate::deploy::{Outcome, Rollout};
use crate::gate::Gate;
use crate::model::{Result, SeedSpec};
use crate::run::Session;
use crate::self_repair;
use ociseed_images::Images;

/// The running seed, as it was when the images were compared with its own.
pub struct Compared<'a> {
    pub spec: &'a SeedSpec,
    /// The size of the blobs that it does not have.
    pub bytes_to_send: u64,
}

pub async fn up(session: &Session, images: Images, compared: Option<Compared<'_>>) -> Result<Outcome> {
    let gate = Gate::default();
    let images = self_repair::with_its_image(&session.request, images, None)?;
    let mut rollout = Rollout::survey(session, &gate, images, None).await?;
    if let Some(compared) = compared
        && rollout.observed.running.spec() == Some(compared.spec)
    {
        rollout.content.bytes_to_send = compared.bytes_to_send;
    }
    Box::pin(rollout.run()).await
}
