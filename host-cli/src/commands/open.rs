//! Turns a command's SOURCE arguments into images.

use super::Context;
use super::cluster::told;
use crate::cli::{self, Login, Sources};
use crate::cluster::api::Api;
use crate::cluster::model::{Ledger, Seed, SeedSpec};
use crate::cluster::survey::{self, Export};
use crate::images::{Images, omitted};
use crate::pack;
use crate::problem::WrongCall;
use crate::sources::checksums::{self, Verdict};
use crate::sources::{self, Location, OpenSeed, Request, Source};
use anyhow::{Result, bail};

/// A running seed. Its layers are downloaded only if they are needed.
pub struct Base {
    pub spec: SeedSpec,
    pub ledger: Option<Ledger>,
    pub images: Images,
}

/// Gives images that are whole and local.
pub async fn whole(sources: &Sources, login: &Login, context: &Context<'_>) -> Result<Images> {
    let mut images = listed(sources, login, context).await?;
    omitted::require_none(&images, None)?;
    download(&mut images, context).await?;
    Ok(images)
}

pub async fn download(images: &mut Images, context: &Context<'_>) -> Result<()> {
    context.interrupt.unless(images.download(&context.events)).await
}

/// Gives images whose layers may still be in a registry or a seed, or be left out by a delta.
pub async fn listed(sources: &Sources, login: &Login, context: &Context<'_>) -> Result<Images> {
    let (flags, expected) = (sources.clone(), &sources.expect_sha256);
    let request = context.blocking(move |_| flags.request()).await?;
    let sources::Opened { mut images, carried } = read(request, login, context).await?;
    let problem = match checksums::judge(&carried, expected) {
        Verdict::Matches => return Ok(images),
        Verdict::Differs(problem) => bail!(problem),
        Verdict::UnlessPacked(problem) => problem,
    };
    download(&mut images, context).await?;
    let packing = move |events: &_| Ok((pack::pack(&images, events, &mut |_| Ok(()))?.sha256, images));
    let (actual, images) = context.blocking(packing).await?;
    match expected.iter().find(|expected| **expected != actual) {
        Some(_) if carried.iter().any(|(_, sum)| sum.is_some()) => bail!(problem),
        Some(expected) => bail!(checksums::mismatch(&actual, expected)),
        None => Ok(images),
    }
}

pub async fn read(mut request: Request, login: &Login, context: &Context<'_>) -> Result<sources::Opened> {
    for source in &request.sources {
        if let Location::Seed(written) = &source.location {
            let seed = cli::seed_source(written, login).map_err(WrongCall)?;
            let api = context.connect(login, &seed.namespace).await?;
            request.seeds.insert(written.clone(), as_source(export(&api, &seed, context).await?));
        }
    }
    context.blocking(move |events| sources::open(&request, events)).await
}

pub async fn base(api: &Api, seed: &Seed, context: &Context<'_>) -> Result<Base> {
    let export = export(api, seed, context).await?;
    let (spec, ledger) = (export.spec.clone(), export.ledger.clone());
    let request = Request {
        sources: vec![Source { location: Location::Seed(String::new()), name: None }],
        seeds: [(String::new(), as_source(export))].into(),
        ..Default::default()
    };
    let opened = context.blocking(move |events| sources::open(&request, events)).await?;
    Ok(Base { spec, ledger, images: opened.images })
}

async fn export(api: &Api, seed: &Seed, context: &Context<'_>) -> Result<Export> {
    context.interrupt.unless(async { survey::export(api, seed, &context.events).await.map_err(told(seed)) }).await
}

fn as_source(Export { spec, index, port, .. }: Export) -> OpenSeed {
    OpenSeed { label: format!("seed://{}", spec.seed), index, port: port.into() }
}
