//! Turns a command's SOURCE arguments into images.

use super::Context;
use super::cluster::explain_failure;
use super::declared::Declared;
use super::trust::{Origins, Trust};
use crate::cli::{self, Login, RegistryAccess, Sources};
use anyhow::{Result, bail};
use ociseed_base::{Events, Interrupted, Problem, WrongCall};
use ociseed_cluster::Base;
use ociseed_cluster::Listing;
use ociseed_cluster::Seed;
use ociseed_images::remote::Registries;
use ociseed_images::sources::checksums::{self, Verdict};
use ociseed_images::sources::{self, Location, OpenSeed, Request, Source};
use ociseed_images::{Image, Images, Summary, attachments_in, omitted, pack, patches, superseded_tag};
use ociseed_kube::Api;
use ociseed_registry::digest::Digest;
use ociseed_registry::index::{self, Dialect, Entry};
use ociseed_registry::manifest::Descriptor;
use ociseed_registry::name::ImageName;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::mem::take;

pub struct Listed {
    pub images: Images,
    pub origins: Origins,
    pub declared: Declared,
}

/// Gives images that are whole and local.
pub async fn whole(sources: &Sources, login: &Login, context: &Context<'_>) -> Result<Images> {
    let mut images = listed(sources, login, context).await?;
    leave_out_the_incomplete(&mut images, None, sources, context);
    omitted::require_none(&images, None)?;
    download(&mut images, sources, context).await?;
    Ok(images)
}

/// With `--keep-going`: takes out the images of a delta that need a layer which `base` does not have either. If that would leave
/// none, they all stay, to be refused.
pub fn leave_out_the_incomplete(images: &mut Images, base: Option<&Base>, sources: &Sources, context: &Context<'_>) {
    if sources.keep_going {
        base.into_iter().for_each(|base| images.content.borrow_from(&base.images.content));
        let (complete, failures) = omitted::without_the_incomplete(images.clone());
        if !complete.named.is_empty() {
            *images = complete;
            context.events.left_out(failures);
        }
    }
}

/// Also rebuilds the layers whose patches have found their bases.
pub async fn download(images: &mut Images, sources: &Sources, context: &Context<'_>) -> Result<()> {
    download_only(images, sources, context).await?;
    rebuild(images, context).await
}

pub async fn rebuild(images: &mut Images, context: &Context<'_>) -> Result<()> {
    context.interrupt.unless(patches::rebuild(&mut images.content, &context.events)).await
}

async fn download_only(images: &mut Images, sources: &Sources, context: &Context<'_>) -> Result<()> {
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
    Ok(unchecked(&Sources::only(arguments, access), login, context).await?.images)
}

/// Gives images whose layers may still be in a registry or a seed, or be left out by a delta.
pub async fn listed(sources: &Sources, login: &Login, context: &Context<'_>) -> Result<Images> {
    Ok(checked(sources, &Trust::of(sources)?, login, context).await?.images)
}

/// The same, with how they came about.
pub async fn checked(sources: &Sources, trust: &Trust, login: &Login, context: &Context<'_>) -> Result<Listed> {
    let Listed { images, origins, declared } = unchecked(sources, login, context).await?;
    Ok(Listed { images: trust.check(images, &origins, sources.keep_going, context).await?, origins, declared })
}

/// The same, whoever has signed them.
pub async fn unchecked(sources: &Sources, login: &Login, context: &Context<'_>) -> Result<Listed> {
    let (flags, registries) = (sources.clone(), context.registries(&sources.access));
    let resolve = move |events: &Events| {
        let mut request = flags.request(registries)?;
        Ok((Declared::resolve(&mut request, &flags, events)?, request))
    };
    let (mut declared, request) = context.blocking(resolve).await?;
    let mut opened = read(request, login, context).await.map_err(|cause| {
        match declared.has_pins() && !cause.is::<Interrupted>() {
            true => Problem::from(cause)
                .hint("the lock says which digests to fetch; if one has gone, --update resolves afresh")
                .into(),
            false => cause,
        }
    })?;
    let (origins, pins) =
        (Origins { carriers: take(&mut opened.carriers), made: declared.made() }, take(&mut opened.pins));
    let images = with_checksums(opened, &sources.expect_sha256, context).await?;
    Ok(Listed { images: declared.check(images, &pins, sources, context).await?, origins, declared })
}

async fn with_checksums(opened: sources::Opened, expected: &[Digest], context: &Context<'_>) -> Result<Images> {
    let sources::Opened { mut images, carried, .. } = opened;
    let problem = match checksums::judge(&carried, expected) {
        Verdict::Matches => return Ok(images),
        Verdict::Differs(problem) => bail!(problem),
        Verdict::UnlessPacked(problem) => problem,
    };
    context.interrupt.unless(images.download(&context.events)).await?;
    rebuild(&mut images, context).await?;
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
            if export.is_newer_than_the_record() {
                context.events.warning(ociseed_cluster::outdated_record(&seed).to_string());
            }
            let mut settings = ociseed_cluster::flags_of(&export.spec);
            if !export.spec.id.is_empty() {
                settings.insert(pack::SEED_ID.into(), export.spec.id.clone());
            }
            context.seed_settings.get_or_init(|| settings);
            for Image { name, .. } in damaged(&export)?.into_iter().filter(|own| request.choice.takes(&own.name)) {
                let problem = Problem::new(format!("{name} is damaged in the seed"))
                    .hint(format!("{} tells more", seed.command("status")));
                request.failures.0.push((name.to_string(), problem));
            }
            request.seeds.insert(written.clone(), as_source(export, &api, context).await?);
        }
    }
    context.blocking(move |events| sources::open(&request, events)).await
}

pub async fn base(api: &Api, seed: &Seed, context: &Context<'_>) -> Result<Base> {
    let export = export(api, seed, context).await?.of_the_record()?;
    let (spec, mut damaged) = (export.spec.clone(), damaged(&export)?);
    let named = Summary::from_index(&export.index)?;
    let last_added = spec.catalog.last_add.names(&named);
    let attachments = attachments_in(&export.index);
    for digest in export.damaged.iter().filter(|digest| named.iter().all(|image| image.digest != **digest)) {
        context
            .events
            .warning(format!("the attachment {digest} is damaged, and a change drops it unless a source has it"));
    }
    if damaged.len() == named.len() && !damaged.is_empty() {
        return Ok(Base { spec, images: Images { named: damaged, ..Default::default() }, last_added, attachments });
    }
    let registries = Registries::new(Default::default(), &context.events).into();
    let mut request = Request::of(vec![Source::at(Location::Seed(String::new()))], registries);
    request.seeds.insert(String::new(), as_source(export, api, context).await?);
    let mut images = context.blocking(move |events| sources::open(&request, events)).await?.images;
    images.named.append(&mut damaged);
    Ok(Base { spec, images, last_added, attachments })
}

/// The images of a seed that it cannot give, with nothing but their names.
fn damaged(export: &Listing) -> Result<Vec<Image>> {
    let image = |Entry { descriptor, name, .. }| {
        let alias_of = descriptor.annotation(index::ALIAS_OF).and_then(|own| ImageName::full(own).ok());
        let superseded_tag = superseded_tag(&descriptor);
        let descriptor = Descriptor { annotations: None, ..descriptor };
        Some(Image {
            name: name?,
            alias_of,
            descriptor,
            platforms: BTreeSet::new(),
            kind: None,
            size: 0,
            has_new_digest: false,
            superseded_tag,
        })
    };
    let entries = index::parse(&export.index, Dialect::Ociseed)?.into_iter();
    Ok(entries.filter(|entry| export.damaged.contains(&entry.descriptor.digest)).filter_map(image).collect())
}

async fn export(api: &Api, seed: &Seed, context: &Context<'_>) -> Result<Listing> {
    context
        .interrupt
        .unless(async { ociseed_cluster::listing(api, seed, &context.events).await.map_err(explain_failure(seed)) })
        .await
}

async fn as_source(listing: Listing, api: &Api, context: &Context<'_>) -> Result<OpenSeed> {
    let port = listing.connect(api, &context.events).await?.into();
    Ok(OpenSeed {
        label: format!("seed://{}", listing.spec.seed),
        index: listing.index,
        port,
        damaged: listing.damaged,
    })
}
