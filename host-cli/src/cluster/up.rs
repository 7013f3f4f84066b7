//! `up`: makes the seed serve exactly these images, or leaves it as it was.

use super::attempts::bring_up;
use super::model::{Ledger, Options, Result, SeedSpec};
use super::session::{Phase, Session};
use super::steps::{finish, open};
use crate::images::{Images, Summary};
use crate::injectors::Injectors;
use std::collections::BTreeSet;

pub struct Outcome {
    pub spec: SeedSpec,
    /// The nodes that have pulled from it.
    pub proved: Vec<String>,
    /// What the seed served before, and no longer does.
    pub removed: Vec<String>,
    pub images: Vec<Summary>,
    pub mirror: Option<Ledger>,
}

pub async fn up(session: &Session, options: &Options, images: Images, injectors: Injectors) -> Result<Outcome> {
    let (mut inputs, mut payload) = session.guard(Box::pin(open::survey(session, options, images, injectors))).await?;
    let outcome = session.guard(Box::pin(bring_up(session, &mut inputs, &mut payload))).await;

    let (events, status) = (&session.events, options.seed.command("status"));
    if outcome.is_err() {
        events.failed();
    }
    let failures = match (&outcome, session.phase()) {
        (Ok(_), Phase::Reversible) => Vec::new(),
        (Ok((spec, proof)), _) => {
            finish::tidy(session, &payload, spec, &inputs, proof.mirrored.unrestored.clone()).await
        }
        (Err(_), Phase::Reversible) => finish::undo(session, &payload, &inputs, true).await,
        (Err(_), phase) => {
            events.warning(match phase {
                Phase::Committed => format!("the new seed has replaced the old one, but is not proved; {status} shows it"),
                _ => format!("the deciding request got no answer, so the seed is either the old or the new one; {status} shows which"),
            });
            finish::drop_claim(session).await
        }
    };
    let seed_stays = session.phase() != Phase::Reversible || inputs.running.finished().is_some();
    finish::close(session, failures, seed_stays).await;

    let (spec, proof) = outcome?;
    let names = BTreeSet::from_iter(inputs.content.images.iter().map(|image| &image.name));
    let old_names = inputs.running.finished().into_iter().flat_map(|old| old.spec.names.iter().flatten());
    let removed = old_names.filter(|name| !names.contains(name)).cloned().collect();
    Ok(Outcome { spec, proved: proof.nodes, removed, images: inputs.content.images, mirror: proof.mirrored.ledger })
}
