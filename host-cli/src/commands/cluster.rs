//! What the commands that concern a cluster share.

use super::Context;
use crate::cli;
use anyhow::Result;
use indicatif::HumanBytes;
use ociseed_base::Interrupted;
use ociseed_cluster::Outcome;
use ociseed_cluster::history::{self, History};
use ociseed_cluster::{Failure, Fault, Instructions, Ledger, Request, Route, Seed, SeedSpec, Session, Storage};
use ociseed_images::Summary;
use ociseed_kube::Api;
use serde_json::{Value, json};

impl Context<'_> {
    pub(super) async fn connect(&self, login: &cli::Login, namespace: &str) -> Result<Api> {
        let announce = |text| *self.announced.get_or_init(|| self.events.note(text));
        self.interrupt.unless(ociseed_kube::connect(&login.connection(), namespace, &self.events, announce)).await
    }

    pub(super) fn session(&self, api: &Api, request: Request) -> Session {
        Session::new(api, request, &self.events, &self.interrupt)
    }

    pub(super) async fn history(&self, api: &Api, seed: &Seed) -> Result<History> {
        self.interrupt.unless(async { history::read(api, seed).await.map_err(explain_failure(seed)) }).await
    }
}

/// Gives up the lock of `session` once `work` has ended. Each run in there gets its own session from [`Session::for_a_run`].
pub(super) async fn holding_the_lock<T>(session: &Session, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = Box::pin(work).await;
    // A Lease that cannot be deleted expires.
    let _ = session.close().await;
    outcome
}

/// Turns a failure of the cluster crate into the error that the user sees.
pub(super) fn explain_failure(seed: &Seed) -> impl Fn(Failure) -> anyhow::Error {
    |Failure { fault, problem, .. }| match fault {
        Fault::Interrupted => Interrupted::ByUser.into(),
        Fault::EtcdFull => {
            let add = seed.command("add --via stream");
            problem
                .hint("etcd is full, and refuses every write until you run `etcdctl compact`, `defrag` and `alarm disarm`")
                .hint(format!("then seed with --via stream, which passes etcd by; {add} moves a running seed"))
                .into()
        }
        _ => (*problem).into(),
    }
}

/// Says that nodes can pull only if one of each kind was seen to.
pub(super) fn who_can_pull(outcome: &Outcome, request: &Request) -> String {
    let Outcome { spec, proved, unproved_kinds, .. } = outcome;
    let seen = if request.dry_run {
        "A dry run has no node pull.".into()
    } else if proved.is_empty() {
        "No node was seen to pull.".into()
    } else if unproved_kinds.is_empty() {
        "Nodes can pull.".into()
    } else {
        let kinds: Vec<&str> = unproved_kinds.iter().map(String::as_str).collect();
        format!("{} can pull. No node with {} was seen to.", proved.join(" and "), kinds.join(" or "))
    };
    format!("{seen} {}", who_is_let_in(spec))
}

pub(super) fn who_is_let_in(spec: &SeedSpec) -> String {
    if spec.admission.is_none() || spec.settings.is_open() {
        return "Whoever reaches the seed needs no password.".into();
    }
    let mut admitted = "nodes".to_owned();
    if spec.route() == Route::NodePort {
        admitted += ", and pods through the NodePort";
    }
    if !spec.settings.allowed().is_empty() {
        admitted += &format!(", and {}", spec.settings.allowed().join(", "));
    }
    let secret = ociseed_cluster::pull_secret(&spec.seed).name;
    format!("The seed lets in {admitted}. Anybody else needs the password in the Secret {secret}.")
}

pub(super) fn host_list(mirror: &Ledger) -> String {
    mirror.hosts.iter().cloned().collect::<Vec<_>>().join(", ")
}

pub(super) fn add_instructions(json: &mut Value, all: &[Instructions]) {
    if !all.is_empty() {
        json["mirrorSettings"] = json!(all);
    }
}

pub(super) fn seed_json(spec: &SeedSpec, mirror: Option<&Ledger>, images: &[Summary]) -> Value {
    let (superseded, images): (Vec<_>, Vec<_>) = images.iter().partition(|image| image.is_superseded());
    json!({
        "namespace": spec.seed.namespace,
        "name": spec.seed.name,
        "registry": spec.registry(),
        "via": spec.via(),
        "storage": spec.storage.medium(),
        "expose": spec.route().flag(),
        "service": spec.service_address(),
        "pullSecret": spec.admission.as_ref().map(|_| ociseed_cluster::pull_secret(&spec.seed).name),
        "allowFrom": spec.settings.allowed(),
        "encrypted": spec.is_encrypted(),
        "requireTls": spec.settings.requires_tls(),
        "carrier": spec.placement.carrier,
        "images": images,
        "superseded": superseded,
        "mirror": mirror.map(|mirror| json!({"registry": mirror.address(), "hosts": mirror.hosts})),
    })
}

/// Where a stream's images are.
pub(super) fn storage_text(spec: &SeedSpec) -> Option<String> {
    match &spec.storage {
        Storage::Etcd(_) => None,
        Storage::Node(folders) => {
            let path = ociseed_cluster::folder_path(spec).unwrap_or(folders.path.clone());
            Some(format!("{path} on each replica's node"))
        }
        Storage::Class(claims) => {
            Some(format!("a claim of {} of the class {} for each replica", HumanBytes(claims.size), claims.class))
        }
        Storage::Temporary => Some("each replica's pod, and lost with the last of them".into()),
    }
}
