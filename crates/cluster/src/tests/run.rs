//! Runs a command against the scripted cluster.

use super::case::{content_of, images, named, seed};
use super::scripted::{Call, Cluster};
use crate::change::{Base, Edit};
use crate::model::{Command, Expose, MirrorOptions, Options, Result, StorageChoice, Via};
use crate::run::Session;
use crate::seed::{Listing, listing};
use crate::{down, repair, survey, up};
use ociseed_base::{Event, Events, Interrupt, Interrupted, Problem};
use ociseed_images::{Images, Summary};
use ociseed_node::{Arch, Injector, Injectors};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use tokio::sync::watch;

/// One process of ociseed.
pub struct Run {
    pub session: Session,
    pub options: Options,
    pub interrupt: watch::Sender<Option<Interrupted>>,
    said: Arc<Mutex<String>>,
}

impl Run {
    pub fn new(cluster: &Cluster, flags: impl FnOnce(&mut Options)) -> Self {
        let (mut options, said, (interrupt, listener)) =
            (Options::new(seed()), Arc::<Mutex<String>>::default(), Interrupt::by_hand());
        options.is_confirmed = true;
        flags(&mut options);
        let heard = said.clone();
        let events = Events::new(move |event| {
            if let Event::Step(text) | Event::Note(text) | Event::Warning(text) = event {
                *heard.lock().unwrap() += &format!("{text}\n");
            }
        });
        Self { session: Session::new(&cluster.api("site"), &options, &events, &listener), options, interrupt, said }
    }

    pub fn injectors() -> Injectors {
        Injectors([(Arch::Amd64, Injector::new("injector"))].into())
    }

    pub async fn up(&self, images: Images) -> Result<up::Outcome> {
        let outcome = up::up(&self.session, &self.options, images, Self::injectors(), None).await;
        self.heard(outcome)
    }

    /// An `add` or an `rm` that ends with exactly these images, whichever the seed has.
    pub async fn change(&self, images: Images) -> Result<up::Outcome> {
        let running = self.heard(survey::running(&self.session.api, &seed()).await)?;
        let spec = self.heard(running.spec().cloned().ok_or(Problem::new("there is no seed").into()))?;
        let base = Base { spec, images, last_added: BTreeSet::new(), attachments: BTreeSet::new() };
        self.commit(Edit::add(&self.session, &self.options, &base, Images::default()).await).await
    }

    pub async fn add(&self, images: Images) -> Result<up::Outcome> {
        let base = self.heard(self.base().await)?;
        self.commit(Edit::add(&self.session, &self.options, &base, images).await).await
    }

    pub async fn rm(&self, name: &str) -> Result<up::Outcome> {
        let base = self.heard(self.base().await)?;
        self.commit(Edit::remove(&self.session, &self.options, &base, &[name.into()]).await).await
    }

    pub async fn prune(&self) -> Result<up::Outcome> {
        let base = self.heard(self.base().await)?;
        self.commit(Edit::prune(&self.session, &self.options, &base, 0).await).await
    }

    async fn commit(&self, edit: Result<Edit<'_>>) -> Result<up::Outcome> {
        self.heard(self.heard(edit)?.commit(Self::injectors(), 0).await)
    }

    /// Reads the seed as the commands do, but for the blobs, which these pods do not serve.
    async fn base(&self) -> Result<Base> {
        let Listing { spec, index, damaged, .. } =
            listing(&self.session.api, &seed(), &self.session.events).await?.of_the_record()?;
        let summaries = Summary::from_index(&index)?;
        let mut images = Images::default();
        for summary in &summaries {
            let mut image = named(&summary.name, &content_of(&summary.digest));
            image.named[0].superseded_tag = summary.superseded_tag.as_ref().map(|tag| tag.parse().unwrap());
            images.named.append(&mut image.named);
            if !damaged.contains(&summary.digest) {
                images.content.absorb(image.content);
            }
        }
        Ok(Base { last_added: spec.last_add.names(&summaries), spec, images, attachments: BTreeSet::new() })
    }

    fn heard<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|failure| *self.said.lock().unwrap() += &failure.problem.to_string())
    }

    pub async fn repair(&self) -> Result<up::Outcome> {
        let options = Options { command: Command::Repair, ..self.options.clone() };
        self.heard(repair::repair(&self.session, &options, Self::injectors()).await)
    }

    pub async fn down(&self, force: bool) -> Result<()> {
        let options = Options { is_confirmed: false, ..self.options.clone() };
        down::down(&self.session, &options, Self::injectors(), force).await.map(drop)
    }

    pub fn said(&self) -> String {
        self.said.lock().unwrap().clone()
    }
}

pub type Flags = fn(&mut Options);

pub const PLAIN: Flags = |_| {};
pub const STREAM: Flags = |options| options.settings.via = Some(Via::Stream);
pub const LONE_STREAM: Flags =
    |options| (options.settings.via, options.settings.replicas) = (Some(Via::Stream), Some(1));
pub const TEMPORARY: Flags = |options| options.settings.storage = Some(StorageChoice::Temporary);
pub const LABELLED: Flags = |options| options.settings.policy.labels = [("x".into(), "y".into())].into();
pub const NODE_PORT: Flags = |options| options.settings.expose = Expose::NodePort;
pub const RELAYED: Flags = |options| options.settings.expose = Expose::HostNetwork;
pub const MIRRORED: Flags = |options| options.settings.mirror = Some(MirrorOptions::default());

pub async fn seeded(flags: Flags) -> Cluster {
    let cluster = Cluster::start();
    Run::new(&cluster, flags).up(images("old")).await.unwrap();
    cluster
}

pub fn count(cluster: &Cluster, matches: impl Fn(&Call) -> bool) -> usize {
    cluster.state().calls.iter().filter(|call| matches(call)).count()
}

pub fn is_change(call: &Call) -> bool {
    ["POST", "PUT", "PATCH", "apply", "DELETE"].contains(&call.verb.as_str())
        && !call.resource.starts_with("selfsubject")
}

/// The cluster's objects by content, the nodes with the mirror's block, and those whose folder holds images.
pub fn contents(cluster: &Cluster) -> BTreeSet<String> {
    let state = cluster.state();
    let record = state
        .store
        .get("configmaps", "site", "seed-record")
        .and_then(|map| map["data"]["record.json"].as_str()?.parse().ok());
    let record: serde_json::Value = record.unwrap_or_default();
    // A new seed's ID is random, its revision follows from that, and each unfinished run counts a generation.
    let [id, revision] = [&record["spec"]["id"], &record["revision"]].map(|own| own.as_str().unwrap_or("(none)"));
    let generation = &record["spec"]["generation"];
    let varying = [
        id.into(),
        revision.into(),
        format!("-{revision:.5}"),
        format!("generation\\\":{generation}"),
        format!("added\\\":[{generation}]"),
        format!("\"{generation} sha256"),
    ];
    let line = |(name, content)| varying.iter().fold(format!("{name} {content}"), |line, own| line.replace(own, "*"));
    let filled = state.nodes.volumes.iter().filter(|(key, own)| key.starts_with("node") && !own.blobs.is_empty());
    let on_nodes = state
        .nodes
        .mirrored
        .iter()
        .map(|node| format!("mirror on {node}"))
        .chain(filled.map(|(node, _)| format!("images on {node}")));
    state.store.contents().into_iter().map(line).chain(on_nodes).collect()
}
