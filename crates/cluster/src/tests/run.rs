//! Runs a command against the scripted cluster.

use super::case::{ADD, content_of, images, named, seed};
use super::scripted::{Call, Cluster};
use crate::change::{Base, Edit};
use crate::deploy::Outcome;
use crate::health::{Listing, listing};
use crate::model::{Command, Expose, MirrorOptions, Request, Result, StorageChoice, Via};
use crate::run::Session;
use crate::survey;
use ociseed_base::{Event, Events, Interrupt, Interrupted, Problem};
use ociseed_images::{Images, Summary};
use ociseed_kube::Api;
use ociseed_node::{Arch, Injectors};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use tokio::sync::watch;

/// One process of ociseed.
pub struct Run {
    pub api: Api,
    pub request: Request,
    pub interrupt: watch::Sender<Option<Interrupted>>,
    listener: Interrupt,
    events: Events,
    session: std::cell::OnceCell<Session>,
    said: Arc<Mutex<String>>,
}

impl Run {
    pub fn new(cluster: &Cluster, flags: impl FnOnce(&mut Request)) -> Self {
        let injectors = Injectors([(Arch::Amd64, super::case::injector())].into());
        let mut request = Request { injectors, is_confirmed: true, ..Request::new(seed(), Command::Up) };
        flags(&mut request);
        let said = Arc::<Mutex<String>>::default();
        let heard = said.clone();
        let events = Events::new(move |event| {
            if let Event::Step(text) | Event::Note(text) | Event::Warning(text) = event {
                *heard.lock().unwrap() += &format!("{text}\n");
            }
        });
        let (interrupt, listener) = Interrupt::by_hand();
        Self { api: cluster.api("site"), request, interrupt, listener, events, session: Default::default(), said }
    }

    /// Flags that have given the same command in full take precedence.
    pub fn session_of(&self, command: Command) -> &Session {
        let kind = std::mem::discriminant(&command);
        let session = self.session.get_or_init(|| {
            let mut request = self.request.clone();
            if matches!(command, Command::Down { .. }) {
                request.is_confirmed = false;
            }
            if kind != std::mem::discriminant(&request.command) {
                request.command = command;
            }
            Session::new(&self.api, request, &self.events, &self.listener)
        });
        assert_eq!(std::mem::discriminant(&session.request.command), kind, "a run has one command");
        session
    }

    pub fn session(&self) -> &Session {
        self.session.get().unwrap_or_else(|| self.session_of(self.request.command.clone()))
    }

    pub async fn up(&self, images: Images) -> Result<Outcome> {
        self.heard(crate::up(self.session(), images, None).await)
    }

    /// An `add` or an `rm` that ends with exactly these images, whichever the seed has.
    pub async fn change(&self, images: Images) -> Result<Outcome> {
        let session = self.session_of(ADD);
        let running = self.heard(survey::running(&session.api, &seed()).await)?;
        let spec = self.heard(running.spec().cloned().ok_or(Problem::new("there is no seed").into()))?;
        let base = Base {
            spec,
            images,
            last_added: BTreeSet::new(),
            attachments: BTreeSet::new(),
            history: Default::default(),
        };
        self.commit(Edit::add(session, &base, Images::default()).await).await
    }

    pub async fn add(&self, images: Images) -> Result<Outcome> {
        let session = self.session_of(ADD);
        let base = self.heard(self.base().await)?;
        self.commit(Edit::add(session, &base, images).await).await
    }

    pub async fn rm(&self, name: &str) -> Result<Outcome> {
        let session = self.session_of(Command::Remove { is_forced: false });
        let base = self.heard(self.base().await)?;
        self.commit(Edit::remove(session, &base, &[name.into()]).await).await
    }

    pub async fn prune(&self) -> Result<Outcome> {
        let session = self.session_of(Command::Prune { is_forced: false });
        let base = self.heard(self.base().await)?;
        self.commit(Edit::prune(session, &base, 0).await).await
    }

    async fn commit(&self, edit: Result<Edit<'_>>) -> Result<Outcome> {
        self.heard(self.heard(edit)?.commit(0).await)
    }

    /// Reads the seed as the commands do, but for the blobs, which these pods do not serve.
    async fn base(&self) -> Result<Base> {
        let Listing { spec, index, damaged, .. } =
            listing(&self.session().api, &seed(), &self.session().events).await?.of_the_record()?;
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
        Ok(Base {
            last_added: spec.catalog.last_add.names(&summaries),
            spec,
            images,
            attachments: BTreeSet::new(),
            history: Default::default(),
        })
    }

    fn heard<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|failure| *self.said.lock().unwrap() += &failure.problem.to_string())
    }

    pub async fn repair(&self) -> Result<Outcome> {
        self.heard(crate::repair(self.session_of(Command::Repair)).await)
    }

    pub async fn down(&self, is_forced: bool) -> Result<()> {
        crate::down(self.session_of(Command::Down { is_forced })).await.map(drop)
    }

    pub fn said(&self) -> String {
        self.said.lock().unwrap().clone()
    }
}

pub type Flags = fn(&mut Request);

pub const PLAIN: Flags = |_| {};
pub const STREAM: Flags = |request| request.flags.via = Some(Via::Stream);
pub const LONE_STREAM: Flags = |request| (request.flags.via, request.flags.replicas) = (Some(Via::Stream), Some(1));
pub const TEMPORARY: Flags = |request| request.flags.storage = Some(StorageChoice::Temporary);
pub const LABELLED: Flags = |request| request.flags.policy.labels = [("x".into(), "y".into())].into();
pub const NODE_PORT: Flags = |request| request.flags.expose = Expose::NodePort;
pub const RELAYED: Flags = |request| request.flags.expose = Expose::HostNetwork;
pub const MIRRORED: Flags = |request| request.flags.mirror = Some(MirrorOptions::default());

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
    let [id, revision] = [&record["spec"]["id"], &record["revision"]].map(|value| value.as_str().unwrap_or("(none)"));
    let generation = &record["spec"]["generation"];
    let varying = [
        id.into(),
        revision.into(),
        format!("-{revision:.5}"),
        format!("generation\\\":{generation}"),
        format!("added\\\":[{generation}]"),
        format!("\"{generation} sha256"),
    ];
    let line = |(name, content)| varying.iter().fold(format!("{name} {content}"), |line, part| line.replace(part, "*"));
    let filled = state.nodes.volumes.iter().filter(|(key, volume)| key.starts_with("node") && !volume.blobs.is_empty());
    let on_nodes = state
        .nodes
        .mirrored
        .iter()
        .map(|node| format!("mirror on {node}"))
        .chain(filled.map(|(node, _)| format!("images on {node}")));
    state.store.contents().into_iter().map(line).chain(on_nodes).collect()
}
