//! Turns a command's SOURCE arguments into images.
//!
//! There are three stages, and a command takes as many as it needs. [`unchecked`] lists the images. [`checked`] and [`listed`] also
//! check their signatures. [`whole`] also downloads their layers.

use super::declared::Declared;
use super::trust::{Origins, Trust};
use super::{Context, seed_source};
use crate::cli::{Login, RegistryAccess, Sources};
use anyhow::{Result, bail};
use ociseed_base::{Events, Interrupted, Problem};
use ociseed_cluster::Base;
use ociseed_images::sources::checksums::{self, Verdict};
use ociseed_images::sources::{self, Request};
use ociseed_images::{Images, omitted, pack, patches};
use ociseed_registry::digest::Digest;
use std::ffi::OsString;
use std::path::PathBuf;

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
    if !sources.keep_going {
        return;
    }
    if let Some(base) = base {
        images.content.borrow_from(&base.images.content);
    }
    let (complete, failures) = omitted::without_the_incomplete(images.clone());
    if !complete.named.is_empty() {
        *images = complete;
        context.events.left_out(failures);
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
    if images.named.is_empty() {
        failures.refuse(false)?;
    } else {
        context.events.left_out(failures);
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

/// Like [`listed`], and also says where the images came from.
pub async fn checked(sources: &Sources, trust: &Trust, login: &Login, context: &Context<'_>) -> Result<Listed> {
    let Listed { images, origins, declared } = unchecked(sources, login, context).await?;
    Ok(Listed { images: trust.check(images, &origins, sources.keep_going, context).await?, origins, declared })
}

/// Like [`checked`], but takes images whoever has signed them.
pub async fn unchecked(sources: &Sources, login: &Login, context: &Context<'_>) -> Result<Listed> {
    let flags = sources.clone();
    let registries = context.registries(&sources.access);
    let resolve = move |events: &Events| {
        let mut request = flags.request(registries)?;
        let declared = Declared::resolve(&mut request, &flags, events)?;
        Ok((declared, request))
    };
    let (mut declared, request) = context.blocking(resolve).await?;

    let opened = match read(request, login, context).await {
        Ok(opened) => opened,
        Err(cause) if declared.has_pins() && !cause.is::<Interrupted>() => {
            let hint = "the lock says which digests to fetch; if one has gone, --update resolves afresh";
            bail!(Problem::from(cause).hint(hint));
        }
        Err(cause) => return Err(cause),
    };
    let sources::Opened { images, carried, carriers, pins, .. } = opened;
    let images = check_checksums(images, &carried, &sources.expect_sha256, context).await?;
    let images = declared.check(images, &pins, sources, context).await?;
    let origins = Origins { carriers, made: declared.made(), expected: sources.expect_sha256.clone() };
    Ok(Listed { images, origins, declared })
}

/// For `--expect-sha256`. `carried` has each source's own checksum, if it is a payload.
async fn check_checksums(
    mut images: Images,
    carried: &[(PathBuf, Option<Digest>)],
    expected: &[Digest],
    context: &Context<'_>,
) -> Result<Images> {
    let problem = match checksums::judge(carried, expected) {
        Verdict::Matches => return Ok(images),
        Verdict::Differs(problem) => bail!(problem),
        Verdict::UnlessPacked(problem) => problem,
    };
    // The checksum may be that of the payload which these sources would make.
    context.interrupt.unless(images.download(&context.events)).await?;
    rebuild(&mut images, context).await?;
    let compute = move |events: &Events| {
        let actual = pack::pack(&images, events, &mut |_| Ok(()))?.sha256;
        Ok((actual, images))
    };
    let (actual, images) = context.blocking(compute).await?;
    let Some(different) = expected.iter().find(|expected| **expected != actual) else { return Ok(images) };
    if carried.iter().any(|(_, checksum)| checksum.is_some()) {
        bail!(problem);
    }
    bail!(checksums::mismatch(&actual, different))
}

async fn read(mut request: Request, login: &Login, context: &Context<'_>) -> Result<sources::Opened> {
    seed_source::connect_all(&mut request, login, context).await?;
    context.blocking(move |events| sources::open(&request, events)).await
}
