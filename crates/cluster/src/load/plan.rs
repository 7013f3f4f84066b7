//! Which images each node is to pull, and under which names.

use crate::model::{Health, Load, Node};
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
    /// `pull`, pinned to the seed's digest.
    #[serde(skip)]
    pub pinned: String,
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
        self.images.iter_mut().filter(|image| image.outcome == Outcome::Planned).for_each(|image| image.fail(reason));
    }
}

impl ImageLoad {
    pub fn fail(&mut self, reason: &str) {
        (self.outcome, self.reason) = (Outcome::Failed, Some(reason.into()));
    }

    /// Whether the node's image ID is the seed's digest itself. If not, it may still lead to the same config.
    pub fn is_plainly(&self, image_id: &str) -> bool {
        image_id.rsplit('@').next() == self.pinned.rsplit('@').next()
    }
}

/// Each of `images` has its `pull` name.
pub fn plan(nodes: Option<&[Node]>, asked: &Load, images: &[Summary], is_pinned: bool) -> Vec<NodeLoad> {
    let selection = &asked.nodes;
    let load = |name: &String, node: Option<&Node>| {
        let mut load = NodeLoad {
            name: name.clone(),
            images: images.iter().map(|image| image_on(node, image, asked.is_forced)).collect(),
        };
        match node.map(|node| &node.health) {
            Some(Health::Down(reason)) => load.give_up(&format!("the node is not ready: {reason}")),
            Some(Health::NoPodNetwork) if !is_pinned => load.give_up("the node has no pod network"),
            _ => {}
        }
        load
    };
    match nodes {
        Some(nodes) => {
            nodes.iter().filter(|node| selection.includes(node)).map(|node| load(&node.name, Some(node))).collect()
        }
        None => selection.names.iter().map(|name| load(name, None)).collect(),
    }
}

fn image_on(node: Option<&Node>, image: &Summary, is_forced: bool) -> ImageLoad {
    let reason = match node {
        _ if image.platforms.is_empty() => Some("it is not a runnable image".into()),
        // A node that has never reported has no platform, and fails for that.
        Some(node) if node.os.is_empty() => None,
        Some(node) if node.os != "linux" => Some("the node is not Linux".into()),
        Some(node) if !image.runs_on(&node.platform()) => Some(format!("it has nothing for {}", node.platform())),
        Some(node) if !is_forced && image.pull.as_ref() != Some(&image.name) && would_be_spoilt(node, image) => {
            Some(format!(
                "the node has it as {}, which this kubelet would no longer start after a pull under another name; use that name, --mirror or --force",
                image.name
            ))
        }
        _ => None,
    };
    let pull = image.pull.clone().unwrap_or(image.name.clone());
    let repository = ociseed_registry::name::Written::parse(&pull).map_or(pull.as_str(), |written| written.repository);
    ImageLoad {
        name: image.name.clone(),
        pinned: format!("{repository}@{}", image.digest),
        pull,
        outcome: if reason.is_some() { Outcome::Skipped } else { Outcome::Planned },
        image_id: None,
        size: image.size,
        reason,
    }
}
