//! Runs a command against the scripted cluster.

use super::case::{images, seed};
use super::scripted::{Call, Cluster};
use crate::cluster::model::options::{Expose, MirrorOptions, Via};
use crate::cluster::model::{Options, Result};
use crate::cluster::session::Session;
use crate::cluster::{down, repair, up};
use crate::events::{Event, Events};
use crate::images::Images;
use crate::injectors::{Arch, Injector, Injectors};
use crate::interrupt::{Interrupt, Interrupted};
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
        let outcome = up::up(&self.session, &self.options, images, Self::injectors()).await;
        outcome.inspect_err(|failure| *self.said.lock().unwrap() += &failure.problem.to_string())
    }

    pub async fn repair(&self) -> Result<up::Outcome> {
        let outcome = repair::repair(&self.session, &self.options, Self::injectors()).await;
        outcome.inspect_err(|failure| *self.said.lock().unwrap() += &failure.problem.to_string())
    }

    pub async fn down(&self, force: bool) -> Result<()> {
        down::down(&self.session, Self::injectors(), force).await.map(drop)
    }

    pub fn said(&self) -> String {
        self.said.lock().unwrap().clone()
    }
}

pub type Flags = fn(&mut Options);

pub const PLAIN: Flags = |_| {};
pub const STREAM: Flags = |options| options.via = Some(Via::Stream);
pub const LONE_STREAM: Flags = |options| (options.via, options.replicas) = (Some(Via::Stream), Some(1));
pub const LABELLED: Flags = |options| options.policy.labels = [("x".into(), "y".into())].into();
pub const RELAYED: Flags = |options| options.expose = Expose::HostNetwork;
pub const MIRRORED: Flags = |options| options.mirror = Some(MirrorOptions::default());

pub async fn seeded(flags: Flags) -> Cluster {
    let cluster = Cluster::start();
    Run::new(&cluster, flags).up(images("old")).await.unwrap();
    cluster
}

pub fn count(cluster: &Cluster, matches: impl Fn(&Call) -> bool) -> usize {
    cluster.state().calls.iter().filter(|call| matches(call)).count()
}

pub fn is_change(call: &Call) -> bool {
    ["POST", "PUT", "DELETE"].contains(&call.verb.as_str()) && !call.resource.starts_with("selfsubject")
}

/// The names of the cluster's objects, and the nodes with the mirror's block.
pub fn contents(cluster: &Cluster) -> Vec<String> {
    let state = cluster.state();
    state.store.names().into_iter().chain(state.nodes.mirrored.clone()).collect()
}
