//! Reads a running seed: as the source `seed://NAME`, or as the base that a change starts from.

use super::Context;
use super::cluster::explain_failure;
use crate::cli::{self, Login};
use anyhow::Result;
use ociseed_base::{Problem, WrongCall};
use ociseed_cluster::{Base, Listing, Seed};
use ociseed_images::remote::Registries;
use ociseed_images::sources::{self, Location, OpenSeed, Request, Source};
use ociseed_images::{Image, Images, attachments_in, pack, superseded_tag};
use ociseed_kube::Api;
use ociseed_registry::index::{self, Dialect, Entry};
use ociseed_registry::manifest::Descriptor;
use ociseed_registry::name::ImageName;
use std::collections::BTreeSet;

/// Connects to each seed among the sources of `request`.
pub async fn connect_all(request: &mut Request, login: &Login, context: &Context<'_>) -> Result<()> {
    for source in &request.sources {
        let Location::Seed(written) = &source.location else { continue };
        let seed = cli::seed_source(written, login).map_err(WrongCall)?;
        let api = context.connect(login, &seed.namespace).await?;
        let listing = list(&api, &seed, context).await?;
        if listing.is_newer_than_the_record() {
            context.events.warning(ociseed_cluster::outdated_record(&seed).to_string());
        }
        context.seed_settings.get_or_init(|| settings_to_back_up(&listing));
        context.source_seed.get_or_init(|| (api.clone(), listing.spec.clone()));
        for Image { name, .. } in damaged_images(&listing)? {
            if request.choice.takes(&name) {
                let problem = Problem::new(format!("{name} is damaged in the seed"))
                    .hint(format!("{} tells more", seed.command("status")));
                request.failures.0.push((name.to_string(), problem));
            }
        }
        request.seeds.insert(written.clone(), connect(listing, &api, context).await?);
    }
    Ok(())
}

fn settings_to_back_up(listing: &Listing) -> pack::Settings {
    let mut settings = ociseed_cluster::flags_of(&listing.spec);
    if !listing.spec.id.is_empty() {
        settings.insert(pack::SEED_ID.into(), listing.spec.id.clone());
    }
    settings
}

/// What the seed holds now. Its layers stay in the seed until something needs them.
pub async fn base(api: &Api, seed: &Seed, context: &Context<'_>) -> Result<Base> {
    let (listing, history) = tokio::join!(list(api, seed, context), context.history(api, seed));
    let listing = listing?.of_the_record()?;
    let spec = listing.spec.clone();
    let named = &listing.images;
    let last_added = spec.catalog.last_add.names(named);
    let attachments = attachments_in(&listing.index);
    for digest in &listing.damaged {
        if named.iter().all(|image| image.digest != *digest) {
            let warning = format!("the attachment {digest} is damaged, and a change drops it unless a source has it");
            context.events.warning(warning);
        }
    }

    let damaged = damaged_images(&listing)?;
    let is_all_damaged = !damaged.is_empty() && damaged.len() == named.len();
    let mut images = if is_all_damaged { Images::default() } else { sound_images(listing, api, context).await? };
    images.named.extend(damaged);
    Ok(Base { spec, images, last_added, attachments, history: history? })
}

async fn sound_images(listing: Listing, api: &Api, context: &Context<'_>) -> Result<Images> {
    let registries = Registries::new(Default::default(), &context.events).into();
    let mut request = Request::of(vec![Source::at(Location::Seed(String::new()))], registries);
    request.seeds.insert(String::new(), connect(listing, api, context).await?);
    Ok(context.blocking(move |events| sources::open(&request, events)).await?.images)
}

/// The images that the seed cannot give, with nothing but their names.
fn damaged_images(listing: &Listing) -> Result<Vec<Image>> {
    let mut images = Vec::new();
    if listing.damaged.is_empty() {
        return Ok(images);
    }
    for Entry { descriptor, name, .. } in index::parse(&listing.index, Dialect::Ociseed)? {
        let Some(name) = name else { continue };
        if !listing.damaged.contains(&descriptor.digest) {
            continue;
        }
        images.push(Image {
            name,
            alias_of: descriptor.annotation(index::ALIAS_OF).and_then(|original| ImageName::full(original).ok()),
            superseded_tag: superseded_tag(&descriptor),
            descriptor: Descriptor { annotations: None, ..descriptor },
            platforms: BTreeSet::new(),
            kind: None,
            size: 0,
            has_new_digest: false,
        });
    }
    Ok(images)
}

async fn list(api: &Api, seed: &Seed, context: &Context<'_>) -> Result<Listing> {
    let listing = async { ociseed_cluster::listing(api, seed, &context.events).await.map_err(explain_failure(seed)) };
    context.interrupt.unless(listing).await
}

async fn connect(listing: Listing, api: &Api, context: &Context<'_>) -> Result<OpenSeed> {
    let port = listing.connect(api, &context.events).await?.into();
    Ok(OpenSeed {
        label: format!("seed://{}", listing.spec.seed),
        index: listing.index,
        port,
        damaged: listing.damaged,
    })
}
