//! Gets each remote chart once: from its repository or, where no network may be used, from the sources or the cache.

use super::carried;
use super::flags::{self, DownloadFlags};
use super::pull::{Fetched, Puller};
use super::remote::{ChartPin, Remote};
use crate::memo::Memo;
use anyhow::{Context, Result, bail, ensure};
use ociseed_base::{Events, Problem, WrongCall};
use ociseed_images::Images;
use ociseed_images::artifacts::chart::Packaged;
use ociseed_images::cache::Cache;
use ociseed_images::remote::Options;
use ociseed_registry::digest::Digest;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::OnceLock;

const CHART_BYTES: u64 = 64 << 20;

pub struct Charts<'a> {
    puller: Puller,
    uses_cache: bool,
    cache: OnceLock<Option<Cache>>,
    /// With these, no network is used.
    sources: Option<&'a Images>,
    /// From a lock, by what each chart is shown as.
    pins: BTreeMap<String, ChartPin>,
    /// The one host that may get the password among the user's arguments for helm.
    password_host: OnceLock<String>,
    fetched: Memo<Remote, Result<Fetched, Problem>>,
    /// For each chart that was found with no network, whether the sources have it.
    is_carried: Memo<Remote, bool>,
    events: &'a Events,
}

impl<'a> Charts<'a> {
    pub fn new(options: Options, sources: Option<&'a Images>, events: &'a Events) -> Self {
        Self {
            uses_cache: options.uses_cache,
            puller: Puller::new(options, events),
            cache: OnceLock::new(),
            sources,
            pins: BTreeMap::new(),
            password_host: OnceLock::new(),
            fetched: Memo::default(),
            is_carried: Memo::default(),
            events,
        }
    }

    pub fn keeping_to(self, pins: BTreeMap<String, ChartPin>) -> Self {
        Self { pins, ..self }
    }

    /// All that it has downloaded, or would have but for a lock.
    pub fn fetched(&self) -> Vec<(Remote, Fetched)> {
        self.fetched.finished().into_iter().filter_map(|(chart, outcome)| Some((chart, outcome.ok()?))).collect()
    }

    pub fn is_offline(&self) -> bool {
        self.sources.is_some()
    }

    /// A password among the `arguments` is for the host of the charts that the user has `named`, and not for any that those lead to.
    pub fn direct_the_password(&self, named: &[Remote], arguments: &[OsString]) -> Result<(), WrongCall> {
        if self.is_offline() || !flags::download_flags(arguments).contains_key("--password") {
            return Ok(());
        }
        let mut hosts: BTreeSet<&str> = named.iter().map(Remote::host).collect();
        hosts.extend(self.password_host.get().map(String::as_str));
        if hosts.len() > 1 {
            let hosts: Vec<&str> = hosts.into_iter().collect();
            return Err(WrongCall(format!(
                "--helm-arg has one password, but the charts are in repositories on {}; log in to each with `helm repo add` or \
                 `helm registry login` instead",
                hosts.join(" and ")
            )));
        }
        if let Some(host) = hosts.first() {
            self.password_host.get_or_init(|| host.to_string());
        }
        Ok(())
    }

    pub fn url_of_repository(&self, name: &str, arguments: &[OsString]) -> Result<String> {
        match self.puller.added_repositories(&flags::download_flags(arguments))?.named(name) {
            Some(entry) => Ok(entry.url.clone()),
            None => bail!(
                Problem::new(format!("helm knows no repository called {name}"))
                    .hint(format!("add it with `helm repo add {name} URL`"))
            ),
        }
    }

    /// Gives its archive. `arguments` are the user's for helm.
    pub fn get(&self, chart: &Remote, arguments: &[OsString]) -> Result<Vec<u8>> {
        let mut flags = flags::download_flags(arguments);
        let mut chart = chart.clone();
        if let Some(version) = flags.remove("--version")
            && chart.version.is_empty()
        {
            chart.version = version.to_string_lossy().into();
        }
        if let Some(sources) = self.sources {
            return self.without_network(&chart, sources);
        }
        let fetch = || {
            let fetched = self.fetch(&chart, flags).with_context(|| chart.to_string())?;
            if let Some(cache) = self.cache() {
                cache.write_as(&cache_key(&chart), &fetched.chart.archive);
                if let Some(provenance) = &fetched.chart.provenance {
                    cache.write(&Digest::of(provenance), provenance);
                }
            }
            Ok(fetched)
        };
        Ok(self.fetched.get(chart.clone(), fetch)?.chart.archive)
    }

    /// Those that were found only in the cache, or of which the sources have another archive than the lock.
    pub fn missing_from_the_sources(&self) -> Vec<Remote> {
        self.is_carried.finished().into_iter().filter(|(_, is_carried)| !is_carried).map(|(chart, _)| chart).collect()
    }

    fn without_network(&self, chart: &Remote, sources: &Images) -> Result<Vec<u8>> {
        let pin = self.pins.get(&chart.to_string());
        let exact = pin.map_or(chart.clone(), |pin| chart.exactly(pin));
        let blob = carried::archive(sources, &exact).filter(|blob| pin.is_none_or(|pin| pin.archive == blob.digest));
        let in_sources = blob.filter(|blob| blob.is_local()).and_then(|blob| blob.read(CHART_BYTES).ok());
        let found = in_sources.or_else(|| match pin {
            Some(pin) => self.cache()?.read(&pin.archive, CHART_BYTES),
            None => self.cache()?.read_as(&cache_key(chart), CHART_BYTES),
        });
        let archive = found.with_context(|| {
            format!("neither the sources nor the cache has the chart {chart}; `ociseed images` puts it into the cache")
        })?;
        self.is_carried.get(chart.clone(), || blob.is_some());
        Ok(archive)
    }

    fn cache(&self) -> Option<&Cache> {
        self.cache.get_or_init(|| if self.uses_cache { Cache::open(self.events) } else { None }).as_ref()
    }

    fn fetch(&self, chart: &Remote, flags: DownloadFlags) -> Result<Fetched> {
        let Some(pin) = self.pins.get(&chart.to_string()).cloned() else { return self.pull(chart, flags) };
        let mut packaged = match self.cached(&pin) {
            Some(packaged) => packaged,
            None => self.pull(&chart.exactly(&pin), flags)?.chart,
        };
        // A provenance file that has appeared since would change the payload's checksum.
        if pin.provenance.is_none() {
            packaged.provenance = None;
        }
        let is_as_locked = Digest::of(&packaged.archive) == pin.archive
            && packaged.provenance.as_deref().map(Digest::of) == pin.provenance;
        let changed = Problem::new(format!("its version {} is no longer the archive that the lock has", pin.version));
        ensure!(is_as_locked, changed.hint("if that is as it should be, --update takes the new one"));
        Ok(Fetched { chart: packaged, pin })
    }

    fn cached(&self, pin: &ChartPin) -> Option<Packaged> {
        let cache = self.cache()?;
        let provenance = match &pin.provenance {
            Some(digest) => Some(cache.read(digest, CHART_BYTES)?),
            None => None,
        };
        Some(Packaged { archive: cache.read(&pin.archive, CHART_BYTES)?, provenance })
    }

    /// A host gets the password only if it will not give the chart without one.
    fn pull(&self, chart: &Remote, flags: DownloadFlags) -> Result<Fetched> {
        self.events.step(format!("Fetching the chart {chart}"));
        let mut anonymous = flags.clone();
        anonymous.remove("--username");
        let has_password = anonymous.remove("--password").is_some();
        match self.puller.pull(chart, anonymous) {
            Err(_) if has_password && self.password_host.get().is_some_and(|host| host == chart.host()) => {
                self.puller.pull(chart, flags)
            }
            Err(cause) if has_password => bail!(Problem::from(cause).hint(
                "the password of --helm-arg is only for a chart that you name; log in with `helm repo add` or `helm registry login`"
            )),
            outcome => outcome,
        }
    }
}

fn cache_key(chart: &Remote) -> String {
    format!("chart {chart}")
}
