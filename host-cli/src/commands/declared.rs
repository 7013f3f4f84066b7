//! The sources that must be resolved before they can be read: `ociseed.yaml`, `--manifests`, `--chart` and `--file`.

use super::{Context, needs, trust};
use crate::cli::{Sources, Waiver};
use anyhow::{Result, ensure};
use ociseed_base::{Events, Problem, WrongCall, refuse_for};
use ociseed_declaration::{Locking, Renewal, Resolved, Resolver, is_declaration};
use ociseed_images::artifacts::{Artifact, LeftOut, extract};
use ociseed_images::platform::PlatformFilter;
use ociseed_images::signatures::{self, Demand};
use ociseed_images::sources::{Location, Pin, Request};
use ociseed_images::{Image, Images, Kind};
use ociseed_manifests::Search;
use ociseed_registry::digest::Digest;
use ociseed_registry::name::ImageName;
use std::collections::{BTreeMap, BTreeSet};

const NAME_HINT: &str = "give one of them another path with the key `name` in ociseed.yaml";

pub struct Declared {
    all: Vec<Resolved>,
    locking: Locking,
}

impl Declared {
    /// Blocks. Replaces each declaration in `request` with the sources that it stands for.
    pub fn resolve(request: &mut Request, flags: &Sources, events: &Events) -> Result<Self> {
        let events = &events.with_each_warning_once();
        let values = flags.chart.values();
        let locking = flags.locking()?;
        // --only and --exclude apply later, to all sources alike.
        let search = |search: &Search| needs::list(search, &Default::default());
        let resolver = Resolver {
            options: &flags.access.options(),
            locking: &locking,
            platforms: &flags.platform,
            choice: &flags.patterns.choice(),
            helm_arguments: &values.arguments,
            left_out: &LeftOut::of(flags.written_to.clone()),
            search: &search,
            events,
        };
        // The charts of a declaration take --helm-arg, but their values are written in it.
        let has_unused_values = if flags.has_declaration()? { values.has_settings() } else { !values.is_empty() };
        ensure!(
            flags.has_charts_or_manifests() || !has_unused_values,
            WrongCall(
                "values are for a chart; give one with --chart or --manifests, or write them in ociseed.yaml".into()
            )
        );
        let mut all = Vec::new();
        for source in std::mem::take(&mut request.sources) {
            match &source.location {
                Location::Path(path) if is_declaration(path) => {
                    let resolved = resolver.declaration(path)?;
                    request.sources.extend(resolved.sources.clone());
                    all.push(resolved);
                }
                _ => request.sources.push(source),
            }
        }
        let of_flags = resolver.flags(&flags.manifests, &flags.charts, &values, &flags.files)?;
        request.sources.extend(of_flags.sources.clone());
        all.push(of_flags);

        // --prefer chooses between sources. It does not choose between the entries of one.
        if flags.prefer.is_none() {
            refuse_namesakes(all.iter().flat_map(Resolved::artifacts))?;
        }
        let mut gaps = Vec::new();
        for resolved in &all {
            refuse_namesakes(resolved.artifacts())?;
            request.passed_over.extend(resolved.passed_over.clone());
            request.failures.0.extend(resolved.failures.0.clone());
            // A chart that is carried may well need no image.
            let counts = |(waiver, _): &needs::Gap| *waiver != Waiver::NoImages || !resolved.has_charts;
            gaps.extend(resolved.lists.iter().flat_map(needs::gaps).filter(counts));
        }
        refuse_for(needs::unwaived(gaps, &flags.waive, events))?;
        ensure!(!request.sources.is_empty() || !request.failures.0.is_empty(), "there is no image to fetch");
        Ok(Self { all, locking })
    }

    /// The digests of the charts and files that have been made.
    pub fn made(&self) -> BTreeSet<Digest> {
        self.all.iter().flat_map(Resolved::artifacts).map(|artifact| artifact.manifest.digest.clone()).collect()
    }

    /// Refuses what `extract` would, where an entry of this run is to blame. Of other artifacts it only warns, since those may be
    /// meant for a registry, and a seed's backup must never fail for them.
    pub fn check_paths(&self, images: &Images, events: &Events) -> Result<()> {
        let made = self.all.iter().flat_map(Resolved::artifacts);
        let entries: BTreeMap<&ImageName, &str> =
            made.map(|artifact| (&artifact.name, artifact.origin.as_str())).collect();
        let label_of = |name: &ImageName| entries.get(name).map_or(name.to_string(), |origin| origin.to_string());
        let faults = match extract::plan(images) {
            Ok(plan) => plan.faults,
            Err(cause) => {
                events.warning(format!("`extract` will refuse {cause:#}"));
                return Ok(());
            }
        };
        let is_of_an_entry = |fault: &&extract::Fault| fault.names().iter().any(|name| entries.contains_key(name));
        let (ours, others): (Vec<_>, Vec<_>) = faults.iter().partition(is_of_an_entry);
        let problem = Problem::new("`extract` could not write these at the site:");
        if !others.is_empty() {
            let warning = problem.clone().details(others.iter().map(|fault| fault.describe(label_of)));
            events.warning(warning.hint("it can choose among them with --only or --exclude").to_string());
        }
        ensure!(ours.is_empty(), problem.details(ours.iter().map(|fault| fault.describe(label_of))).hint(NAME_HINT));
        Ok(())
    }

    /// The one that a declaration makes of this run's sources.
    pub fn application(&self) -> Result<Option<&ociseed_declaration::Application>> {
        let mut applications = self.all.iter().filter_map(|resolved| resolved.application.as_ref());
        let first = applications.next();
        ensure!(
            applications.next().is_none(),
            WrongCall("a payload holds one application; pack each into a folder of its own".into())
        );
        Ok(first)
    }

    pub fn has_manifests(&self) -> bool {
        self.all.iter().any(|resolved| !resolved.lists.is_empty())
    }

    /// Whether a lock has said what to fetch.
    pub fn has_pins(&self) -> bool {
        self.all.iter().flat_map(|resolved| &resolved.sources).any(|source| source.pin.is_some())
    }

    /// Checks what has been read against what was declared. `pins` has the digest that each reference was found to name.
    pub async fn check(
        &mut self,
        mut images: Images,
        pins: &BTreeMap<String, Pin>,
        flags: &Sources,
        context: &Context<'_>,
    ) -> Result<Images> {
        let platforms = PlatformFilter(flags.platform.clone());
        for resolved in &mut self.all {
            resolved.enter(pins);
            if let Some(lock) = &mut resolved.lock {
                if flags.may_be_partial() {
                    lock.keep_the_rest();
                }
                if self.locking.is_strict {
                    lock.require_none()?;
                }
            }
            let gaps = resolved.lists.iter().filter_map(|list| needs::url_layers(list, &images, &platforms));
            refuse_for(needs::unwaived(gaps, &flags.waive, &context.events))?;
            images = check_signatures(images, resolved, pins, flags, context).await?;
        }
        for pattern in &self.locking.update {
            if !self.locks().any(|lock| lock.has(pattern)) {
                context.events.warning(format!("--update '{pattern}' matches nothing in the lock"));
            }
        }
        Ok(images)
    }

    fn locks(&self) -> impl Iterator<Item = &Renewal> {
        self.all.iter().filter_map(|resolved| resolved.lock.as_ref())
    }

    /// The locks that `pack` is to write.
    pub fn new_locks(&self) -> Vec<&Renewal> {
        if self.locking.is_strict { Vec::new() } else { self.locks().collect() }
    }
}

/// Checks the images for which a declaration names keys.
async fn check_signatures(
    mut images: Images,
    resolved: &Resolved,
    pins: &BTreeMap<String, Pin>,
    flags: &Sources,
    context: &Context<'_>,
) -> Result<Images> {
    for (key_files, references) in &resolved.signed {
        let found = references.iter().filter_map(|reference| pins.get(reference));
        let digests: BTreeSet<&Digest> = found.map(|pin| &pin.digest).collect();
        let is_for = |image: &Image| digests.contains(&image.descriptor.digest);
        let demand = Demand { by: &resolved.label, keys: &trust::keys_in(key_files, "the key")?, is_for: &is_for };
        let verify = signatures::verify(images, &demand, flags.keep_going, &context.events);
        images = context.interrupt.unless(verify).await?;
    }
    Ok(images)
}

/// Two entries of `files` with one path would be one artifact.
fn refuse_namesakes<'a>(artifacts: impl Iterator<Item = &'a Artifact>) -> Result<(), Problem> {
    let mut first_of_each = BTreeMap::new();
    let mut problem =
        Problem::new("these entries have one name, so the site could get only one of them:").hint(NAME_HINT);
    for artifact in artifacts.filter(|artifact| artifact.kind() == Kind::File) {
        let first: &Artifact = first_of_each.entry(&artifact.name).or_insert(artifact);
        if first.manifest != artifact.manifest {
            problem.details.push(format!("{} and {}", first.origin, artifact.origin));
        }
    }
    problem.fail_if_it_has_details()
}
