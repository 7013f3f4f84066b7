//! Which images each node is to pull, and under which names.

use crate::model::{Health, Load, Node, Route};
use crate::placement::would_be_spoilt;
use ociseed_images::Summary;
use serde::Serialize;

/// Its JSON form is public.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeLoad {
    pub name: String,
    pub images: Vec<ImageLoad>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageLoad {
    pub name: String,
    /// What the node calls it.
    pub pull: String,
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// `pull`, with the seed's digest in place of its tag.
    #[serde(skip)]
    pub by_digest: String,
    #[serde(skip)]
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// What a dry run leaves it at.
    Planned,
    Loaded,
    Skipped,
    Failed,
}

impl NodeLoad {
    pub fn has_failed(&self) -> bool {
        self.images.iter().any(|image| image.outcome == Outcome::Failed)
    }

    /// Ends what is still planned.
    pub fn give_up(&mut self, reason: &str) {
        for image in self.images.iter_mut().filter(|image| image.outcome == Outcome::Planned) {
            image.fail(reason);
        }
    }
}

impl ImageLoad {
    pub fn fail(&mut self, reason: &str) {
        self.outcome = Outcome::Failed;
        self.reason = Some(reason.into());
    }

    /// Whether the node's image ID is the seed's digest itself. If not, it may still lead to the same config.
    pub fn has_the_digest_of(&self, image_id: &str) -> bool {
        image_id.rsplit('@').next() == self.by_digest.rsplit('@').next()
    }
}

/// Each of `images` has its `pull` name. `nodes` is `None` if we may not list them.
pub fn plan(nodes: Option<&[Node]>, asked: &Load, images: &[Summary], route: Route) -> Vec<NodeLoad> {
    let load_of = |name: &String, node: Option<&Node>| NodeLoad {
        name: name.clone(),
        images: images.iter().map(|image| image_on(node, image, asked)).collect(),
    };
    let Some(nodes) = nodes else { return asked.nodes.names.iter().map(|name| load_of(name, None)).collect() };
    let mut loads = Vec::new();
    for node in nodes.iter().filter(|node| asked.nodes.includes(node)) {
        let mut load = load_of(&node.name, Some(node));
        match &node.health {
            Health::Down(reason) => load.give_up(&format!("the node is not ready: {reason}")),
            Health::NoPodNetwork if route != Route::Pinned => load.give_up("the node has no pod network"),
            Health::NoPodNetwork | Health::Ready => {}
        }
        loads.push(load);
    }
    loads
}

fn image_on(node: Option<&Node>, image: &Summary, asked: &Load) -> ImageLoad {
    let reason = why_skipped(node, image, asked);
    let pull = image.pull.clone().unwrap_or(image.name.clone());
    let repository = ociseed_registry::name::Written::parse(&pull).map_or(pull.as_str(), |written| written.repository);
    ImageLoad {
        name: image.name.clone(),
        by_digest: format!("{repository}@{}", image.digest),
        pull,
        outcome: if reason.is_some() { Outcome::Skipped } else { Outcome::Planned },
        image_id: None,
        size: image.size,
        reason,
    }
}

fn why_skipped(node: Option<&Node>, image: &Summary, asked: &Load) -> Option<String> {
    if image.platforms.is_empty() {
        return Some("it is not a runnable image".into());
    }
    // A node that has never reported has no platform, and fails for that.
    let node = node.filter(|node| !node.os.is_empty())?;
    if node.os != "linux" {
        return Some("the node is not Linux".into());
    }
    if !image.runs_on(&node.platform()) {
        return Some(format!("it has nothing for {}", node.platform()));
    }
    let gets_another_name = image.pull.as_ref() != Some(&image.name);
    if gets_another_name && !asked.is_forced && would_be_spoilt(node, image) {
        return Some(format!(
            "the node has it as {}, which this kubelet would no longer start after a pull under another name; \
             use that name, --mirror or --force",
            image.name
        ));
    }
    None
}
