//! Turns a command's SOURCE arguments into images.

use super::Context;
use super::cluster::told;
use crate::cli::{self, Login, RegistryAccess, Sources};
use crate::cluster::api::Api;
use crate::cluster::model::{Seed, SeedSpec};
use crate::cluster::seed::{self, Export};
use crate::events::Events;
use crate::images::{Images, omitted};
use crate::manifests::{self, List, Values};
use crate::pack;
use crate::problem::WrongCall;
use crate::remote::Registries;
use crate::signatures::{self, Key};
use crate::sources::checksums::{self, Verdict};
use crate::sources::{self, Choice, Location, OpenSeed, Request, Source};
use anyhow::{Context as _, Result, bail, ensure};
use ociseed_registry::digest::Digest;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

/// A running seed. Its layers are downloaded only if they are needed.
pub struct Base {
    pub spec: SeedSpec,

    pub images: Images,
}

/// Gives images that are whole and local.
pub async fn whole(sources: &Sources, login: &Login, context: &Context<'_>) -> Result<Images> {
    let mut images = listed(sources, login, context).await?;
    omitted::require_none(&images, None)?;
    download(&mut images, sources, context).await?;
    Ok(images)
}

pub async fn download(images: &mut Images, sources: &Sources, context: &Context<'_>) -> Result<()> {
    if !sources.keep_going {
        return context.interrupt.unless(images.download(&context.events)).await;
    }
    let failures = context.interrupt.unless(async { Ok(images.download_most(&context.events).await) }).await?;
    match images.named.is_empty() {
        true => failures.refuse(false)?,
        false => context.events.left_out(failures),
    }
    Ok(())
}

/// All that `arguments` hold, under their own names.
pub async fn unchanged(
    arguments: &[OsString],
    access: &RegistryAccess,
    login: &Login,
    context: &Context<'_>,
) -> Result<Images> {
    Ok(read(Request::of(cli::parse_sources(arguments)?, context.registries(access)), login, context).await?.images)
}

/// Gives images whose layers may still be in a registry or a seed, or be left out by a delta.
pub async fn listed(sources: &Sources, login: &Login, context: &Context<'_>) -> Result<Images> {
    let keys = key_texts(sources)?;
    signed(unchecked(sources, login, context).await?, &keys, sources, context).await
}

/// The same, whoever has signed them.
pub async fn unchecked(sources: &Sources, login: &Login, context: &Context<'_>) -> Result<Images> {
    let (flags, registries) = (sources.clone(), context.registries(&sources.access));
    let request = context.blocking(move |events| request(&flags, registries, events)).await?;
    with_checksums(read(request, login, context).await?, &sources.expect_sha256, context).await
}

/// Refuses those of `images` that none of `keys` has signed, if there are any keys.
pub async fn signed(
    images: Images,
    keys: &BTreeSet<String>,
    sources: &Sources,
    context: &Context<'_>,
) -> Result<Images> {
    if keys.is_empty() {
        return Ok(images);
    }
    let keys = keys.iter().map(|text| Key::from_base64(text)).collect::<Result<Vec<_>>>()?;
    context.interrupt.unless(signatures::verify(images, &keys, sources.keep_going, &context.events)).await
}

/// Those of `--verify-key`, as a seed remembers them.
pub fn key_texts(sources: &Sources) -> Result<BTreeSet<String>> {
    Ok(keys(&sources.verify_key)?.iter().map(Key::to_base64).collect())
}

fn keys(paths: &[PathBuf]) -> Result<Vec<Key>> {
    let read = |path: &PathBuf| Key::all_in(&encoding_rs::UTF_8.decode(&std::fs::read(path)?).0);
    let keys = paths.iter().map(|path| read(path).with_context(|| format!("--verify-key {}", path.display())));
    Ok(keys.collect::<Result<Vec<_>>>()?.concat())
}

fn request(flags: &Sources, registries: Arc<Registries>, events: &Events) -> Result<Request> {
    let (mut request, values) = (flags.request(registries)?, flags.chart.values());
    if flags.manifests.is_empty() {
        ensure!(values.0.is_empty(), WrongCall("values are for a chart; give one with --manifests".into()));
        return Ok(request);
    }
    // --only and --exclude apply later, to all sources alike.
    let references = image_list(&flags.manifests, &values, &Default::default(), events)?.references();
    request.sources.extend(references.into_iter().map(Location::Registry).map(Source::at));
    ensure!(!request.sources.is_empty(), "--manifests: there is no image to fetch");
    Ok(request)
}

/// The images that manifests name. Blocks, and the doubts go to standard error.
pub fn image_list(paths: &[PathBuf], values: &Values, choice: &Choice, events: &Events) -> Result<List> {
    let searched = manifests::search(paths, values, events)?;
    manifests::require_objects(&searched)?;
    let list = List::of(&searched, |name| choice.takes(name));
    if let Some(doubts) = list.doubts("left out") {
        events.warning(doubts.hint("`pack` takes an image of these as docker://NAME, beside --manifests").to_string());
    }
    if list.images.is_empty() {
        events.warning("the manifests name no image");
    }
    Ok(list)
}

async fn with_checksums(opened: sources::Opened, expected: &[Digest], context: &Context<'_>) -> Result<Images> {
    let sources::Opened { mut images, carried } = opened;
    let problem = match checksums::judge(&carried, expected) {
        Verdict::Matches => return Ok(images),
        Verdict::Differs(problem) => bail!(problem),
        Verdict::UnlessPacked(problem) => problem,
    };
    context.interrupt.unless(images.download(&context.events)).await?;
    let packing = move |events: &_| Ok((pack::pack(&images, events, &mut |_| Ok(()))?.sha256, images));
    let (actual, images) = context.blocking(packing).await?;
    match expected.iter().find(|expected| **expected != actual) {
        Some(_) if carried.iter().any(|(_, sum)| sum.is_some()) => bail!(problem),
        Some(expected) => bail!(checksums::mismatch(&actual, expected)),
        None => Ok(images),
    }
}

async fn read(mut request: Request, login: &Login, context: &Context<'_>) -> Result<sources::Opened> {
    for source in &request.sources {
        if let Location::Seed(written) = &source.location {
            let seed = cli::seed_source(written, login).map_err(WrongCall)?;
            let api = context.connect(login, &seed.namespace).await?;
            let export = export(&api, &seed, context).await?;
            context.seed_settings.get_or_init(|| seed::settings(&export.spec, None));
            request.seeds.insert(written.clone(), as_source(export));
        }
    }
    context.blocking(move |events| sources::open(&request, events)).await
}

pub async fn base(api: &Api, seed: &Seed, context: &Context<'_>) -> Result<Base> {
    let export = export(api, seed, context).await?;
    let spec = export.spec.clone();
    let registries = Registries::new(Default::default(), &context.events).into();
    let mut request = Request::of(vec![Source::at(Location::Seed(String::new()))], registries);
    request.seeds.insert(String::new(), as_source(export));
    let opened = context.blocking(move |events| sources::open(&request, events)).await?;
    Ok(Base { spec, images: opened.images })
}

async fn export(api: &Api, seed: &Seed, context: &Context<'_>) -> Result<Export> {
    context.interrupt.unless(async { seed::export(api, seed, &context.events).await.map_err(told(seed)) }).await
}

fn as_source(Export { spec, index, port, .. }: Export) -> OpenSeed {
    OpenSeed { label: format!("seed://{}", spec.seed), index, port: port.into() }
}
