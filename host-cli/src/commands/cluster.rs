//! What the commands that concern a cluster share.

use super::Context;
use crate::cli;
use anyhow::Result;
use indicatif::HumanBytes;
use ociseed_base::Interrupted;
use ociseed_cluster::access::secret;
use ociseed_cluster::mirror::Instructions;
use ociseed_cluster::model::{Exposure, Failure, Fault, Ledger, Seed, SeedSpec, Storage};
use ociseed_cluster::storage;
use ociseed_images::Summary;
use ociseed_kube::Api;
use serde_json::{Value, json};

impl Context<'_> {
    pub(super) async fn connect(&self, login: &cli::Login, namespace: &str) -> Result<Api> {
        let announce = |text| *self.announced.get_or_init(|| self.events.note(text));
        self.interrupt.unless(ociseed_kube::connect(&login.connection(), namespace, &self.events, announce)).await
    }
}

/// Words a failure for the user.
pub(super) fn told(seed: &Seed) -> impl Fn(Failure) -> anyhow::Error {
    |Failure { fault, problem, .. }| match fault {
        Fault::Interrupted => Interrupted::ByUser.into(),
        Fault::EtcdFull => problem
            .hint("etcd is full, and refuses every write until you run `etcdctl compact`, `defrag` and `alarm disarm`")
            .hint(format!(
                "then seed with --via stream, which passes etcd by; {} moves a running seed",
                seed.command("add --via stream")
            ))
            .into(),
        _ => (*problem).into(),
    }
}

pub(super) fn who_can_pull(spec: &SeedSpec) -> String {
    let (ranges, secret) = (spec.settings.allowed().join(", "), secret::key(&spec.seed).name);
    match spec.exposure {
        _ if spec.admission.is_none() || spec.settings.is_open() => {
            "Whoever reaches the seed can pull, without a password.".into()
        }
        exposure => {
            let pods = if exposure == Exposure::NodePort { ", and pods through the NodePort" } else { "" };
            let ranges = if ranges.is_empty() { ranges } else { format!(", and {ranges}") };
            format!("Nodes can pull{pods}{ranges}. Anybody else needs the password in the Secret {secret}.")
        }
    }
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
        "via": spec.via,
        "storage": spec.medium(),
        "expose": spec.exposure.flag(),
        "service": spec.service_address(),
        "pullSecret": spec.admission.as_ref().map(|_| secret::key(&spec.seed).name),
        "allowFrom": spec.settings.allowed(),
        "carrier": spec.placement.carrier,
        "images": images,
        "superseded": superseded,
        "mirror": mirror.map(|mirror| json!({"registry": mirror.address(), "hosts": mirror.hosts})),
    })
}

/// Where a stream's images are.
pub(super) fn storage_text(spec: &SeedSpec) -> Option<String> {
    Some(match spec.storage.as_ref()? {
        Storage::Node(folders) => format!(
            "{} on each replica's node",
            storage::folders_of(spec).first().map_or(folders.path.clone(), |own| own.full_path(&spec.seed))
        ),
        Storage::Class(claims) => {
            format!("a claim of {} of the class {} for each replica", HumanBytes(claims.size), claims.class)
        }
        Storage::Temporary => "each replica's pod, and lost with the last of them".into(),
    })
}
