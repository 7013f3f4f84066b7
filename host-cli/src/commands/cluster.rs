//! What the commands that concern a cluster share.

use super::Context;
use crate::cli;
use crate::cluster::api::{self, Api};
use crate::cluster::mirror::Instructions;
use crate::cluster::model::{Exposure, Failure, Fault, Ledger, Seed, SeedSpec, Storage, Via};
use crate::cluster::storage;
use crate::images::Summary;
use crate::interrupt::Interrupted;
use anyhow::Result;
use indicatif::HumanBytes;
use serde_json::{Value, json};

impl Context<'_> {
    pub(super) async fn connect(&self, login: &cli::Login, namespace: &str) -> Result<Api> {
        self.interrupt.unless(api::connect(&login.connection(), namespace, &self.events)).await
    }
}

/// Words a failure for the user.
pub(super) fn told(seed: &Seed) -> impl Fn(Failure) -> anyhow::Error {
    |Failure { fault, problem, .. }| match fault {
        Fault::Interrupted => Interrupted::ByUser.into(),
        Fault::EtcdFull => problem
            .hint("etcd is full, and refuses every write until you run `etcdctl compact`, `defrag` and `alarm disarm`")
            .hint(format!("then run {}, and seed with --via stream, which passes etcd by", seed.command("down")))
            .into(),
        _ => (*problem).into(),
    }
}

pub(super) fn who_can_pull(spec: &SeedSpec) -> String {
    let port = spec.port;
    let reach = match (spec.exposure, spec.placement.address) {
        (Exposure::NodePort, _) => format!("The NodePort {port} is open on every node address, without a password."),
        (Exposure::Pinned, Some(address)) => {
            format!(
                "The seed is open on {} and on every node's loopback, without a password.",
                std::net::SocketAddr::new(address, port)
            )
        }
        _ => "The seed is open on every node's loopback and to every pod, without a password.".into(),
    };
    let secrets =
        " Secrets only keep the images from readers of ConfigMaps: whoever reaches the port can still pull them.";
    format!("{reach}{}", if spec.via == Via::Secret { secrets } else { "" })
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
    json!({
        "namespace": spec.seed.namespace,
        "name": spec.seed.name,
        "registry": spec.registry(),
        "via": spec.via,
        "storage": spec.medium(),
        "expose": spec.exposure.flag(),
        "carrier": spec.placement.carrier,
        "images": images,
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
