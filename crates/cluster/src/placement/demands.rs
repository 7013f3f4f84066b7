//! What a replica asks of a node, and why a node falls short of that.

use super::limits::DISK;
use super::taints::UNFIT;
use crate::model::{Content, Health, Node, Request, Route, Running, Seed, Selection, Settings, StorageChoice};
use crate::pods;
use indicatif::HumanBytes;
use ociseed_base::Problem;
use ociseed_images::Summary;
use ociseed_kube::quantity::thousandths;
use ociseed_node::{Arch, Injectors};

pub struct Demands<'a> {
    /// For hints.
    pub seed: &'a Seed,
    pub nodes: &'a Selection,
    pub arch: Option<Arch>,
    pub carrier: Option<&'a str>,
    pub pull_secrets: &'a [String],
    pub injectors: &'a Injectors,
    /// The seed's own images, which make poor carriers.
    pub images: &'a [Summary],
    /// A running seed goes on without a node that it was given and that has left since. For a new one, that is a typing error.
    pub may_lack_nodes: bool,
    /// Each resource that must be free, in thousandths.
    resources: Vec<(String, i128)>,
}

impl<'a> Demands<'a> {
    pub fn new(request: &'a Request, settings: &'a Settings, content: &'a Content, running: &Running) -> Self {
        let is_on_another_disk =
            matches!(settings.storage, Some(StorageChoice::Class(_) | StorageChoice::Node(Some(_))))
                || running.spec().is_some_and(|old| old.storage.claims().is_some());
        let disk_bytes = if is_on_another_disk { 0 } else { content.size() };

        let mut resources = Vec::new();
        for (resource, amount) in pods::resources(&settings.policy).requests {
            if let Some(amount) = thousandths(&amount) {
                resources.push((resource, amount));
            }
        }
        resources.push(("pods".into(), 1000));
        resources.push((DISK.into(), i128::from(disk_bytes) * 1000));
        Self {
            seed: &request.seed,
            nodes: &settings.nodes,
            arch: settings.arch,
            carrier: settings.carrier.as_deref(),
            pull_secrets: &settings.pull_secrets,
            injectors: &request.injectors,
            images: &content.images,
            may_lack_nodes: request.command.continues(),
            resources,
        }
    }

    /// Why a replica cannot run on `node`, which is of this `arch`, whatever its carrier.
    pub fn obstacle(&self, node: &Node, arch: Arch, route: Route) -> Option<Problem> {
        self.unfitness(node, arch, route).map(Problem::new).or_else(|| self.shortage(node))
    }

    /// Whether `node` has room for so many more of the seed's pods, leaving aside their disks.
    pub fn fit_on(&self, node: &Node, pods: i128) -> bool {
        let has_enough = |(resource, needed): &(String, i128)| {
            resource == DISK || node.free.get(resource).is_none_or(|free| *free >= needed.saturating_mul(pods))
        };
        self.resources.iter().all(has_enough)
    }

    fn unfitness(&self, node: &Node, arch: Arch, route: Route) -> Option<String> {
        if let Health::Down(reason) = &node.health {
            return Some(format!("is not ready: {reason}"));
        }
        // A pinned seed is on the host network, so it needs an address and no CNI.
        if node.health == Health::NoPodNetwork && route != Route::Pinned {
            return Some("has no pod network yet".into());
        }
        if node.is_cordoned {
            return Some("is cordoned".into());
        }
        if route == Route::Pinned && node.addresses.is_empty() {
            return Some("has no address".into());
        }
        if self.arch.is_some_and(|asked| asked != arch) {
            return Some(format!("is {arch}, not what --arch asks for"));
        }
        let taint = node.taints.iter().find(|taint| UNFIT.contains(&taint.key.as_str()))?;
        Some(format!("has the taint {}", taint.key))
    }

    fn shortage(&self, node: &Node) -> Option<Problem> {
        let is_short = |(resource, needed): &&(String, i128)| node.free.get(resource).is_some_and(|free| free < needed);
        let (resource, needed) = self.resources.iter().find(is_short)?;
        Some(match resource.as_str() {
            "pods" => Problem::new("has no room for another pod"),
            DISK => Problem::new(format!("has too little disk for {}", HumanBytes((needed / 1000) as u64))),
            _ => Problem::new(format!("has too little {resource} free"))
                .hint("ask for less with --requests cpu=0,memory=0"),
        })
    }
}

/// The architecture of the injector that runs on `node`.
pub fn injector_for(injectors: &Injectors, node: &Node) -> Result<Arch, Problem> {
    if node.os != "linux" {
        let os = if node.os.is_empty() { "an unknown system" } else { &node.os };
        return Err(Problem::new(format!("runs {os}, not Linux")));
    }
    let Some(arch) = Arch::from_name(&node.arch) else {
        return Err(Problem::new(format!("is {}, and injectors exist only for amd64 and arm64", node.arch)));
    };
    if !injectors.0.contains_key(&arch) {
        return Err(Problem::new(format!("is {arch}, and this build has no {arch} injector")).hint(arch.missing_hint()));
    }
    Ok(arch)
}
