//! Chooses the image of a node inside which the injector runs.

use super::demands::Demands;
use super::hazards::would_be_spoilt;
use super::tried::Tried;
use crate::model::{Access, Node, NodeImage, Placement, is_on_loopback};
use ociseed_base::Problem;

const NAME_A_CARRIER: &str = "name an image that a node already has with --carrier IMAGE";

/// Smaller is better, field by field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Carrier {
    pub rank: Rank,
    size: i64,
    pub name: String,
}

/// How likely a carrier is to work, and to go on working. Smaller is better, field by field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    needs_secret: bool,
    /// It is in the seed too, or came from one, so a pull or a garbage collection can take it from us.
    is_at_risk: bool,
    /// The runtime never collects its pause image, and every node has one.
    is_not_pause: bool,
    access: Access,
}

/// The one that the user has named, or else the best that has not failed on `node`.
pub fn on_node(node: &Node, demands: &Demands, tried: &Tried) -> Result<Carrier, Problem> {
    match demands.carrier {
        Some(name) => named(node, name, tried),
        None => best(node, demands, tried),
    }
}

/// The seed's own carrier where the node has it, so that there are few DaemonSets.
pub fn relay_carrier(node: &Node, seed: &Placement, demands: &Demands, tried: &Tried) -> Result<String, Problem> {
    let has_the_seeds = node.holds(&seed.carrier) || seed.preferred.as_ref() == Some(&node.name);
    if has_the_seeds && let Ok(shared) = named(node, &seed.carrier, tried) {
        return Ok(shared.name);
    }
    match (best(node, demands, tried), demands.carrier) {
        (Ok(carrier), _) => Ok(carrier.name),
        (Err(_), Some(name)) => Ok(named(node, name, tried)?.name),
        (Err(reason), None) => Err(reason),
    }
}

/// The images of `node` that need no pull secret as far as we know, the likeliest carrier first.
pub fn spare_carriers(node: &Node) -> Vec<&String> {
    let mut images: Vec<&NodeImage> = node.images.iter().filter(|image| image.access != Access::NeedsSecret).collect();
    images.sort_by_key(|image| (!image.names.iter().any(|name| is_pause(name)), image.access, image.size));
    images.iter().flat_map(|image| &image.names).filter(|name| !name.contains('@') && !is_made_up(name)).collect()
}

/// It is believed even where the node does not list it, since that list is cut short.
fn named(node: &Node, name: &str, tried: &Tried) -> Result<Carrier, Problem> {
    if let Some(reason) = tried.carrier_failure(&node.name, name) {
        return Err(reason.clone());
    }
    let access = if node.holds(name) { Access::Open } else { Access::Unknown };
    let rank = Rank { needs_secret: false, is_at_risk: false, is_not_pause: true, access };
    Ok(Carrier { rank, size: 0, name: name.into() })
}

fn best(node: &Node, demands: &Demands, tried: &Tried) -> Result<Carrier, Problem> {
    let mut untried = Vec::new();
    let mut first_failure = None;
    for carrier in node.images.iter().filter_map(|image| as_carrier(node, image, demands, tried)) {
        match tried.carrier_failure(&node.name, &carrier.name) {
            Some(reason) => first_failure = first_failure.or(Some(reason)),
            None => untried.push(carrier),
        }
    }
    let has_untried = !untried.is_empty();
    if let Some(best) = untried.into_iter().min()
        && (!best.rank.needs_secret || !demands.pull_secrets.is_empty())
    {
        return Ok(best);
    }
    if let Some(reason) = first_failure {
        return Err(reason.clone());
    }
    let reason = if has_untried {
        Problem::new("its only images need a pull secret")
            .hint("name a Secret in the seed's namespace that opens them with --pull-secret NAME")
    } else if node.images.is_empty() {
        Problem::new("reports no images")
    } else {
        Problem::new("its only images came from a seed")
    };
    Err(reason.hint(NAME_A_CARRIER))
}

/// `None` if the image has no name that we can rely on.
fn as_carrier(node: &Node, image: &NodeImage, demands: &Demands, tried: &Tried) -> Option<Carrier> {
    let mut name = image.names.iter().find(|name| !is_from_a_seed(name) && !is_made_up(name))?;
    let mut is_at_risk =
        demands.images.iter().any(|seeded| image.is_called(&seeded.name) && would_be_spoilt(node, seeded));
    if node.kubelet.keeps_pull_records
        && let Some(pulled_name) = image.seeded_name()
    {
        is_at_risk = true;
        // Where a pull from a seed has spoilt the preloaded name, the pulled one works.
        if tried.carrier_failure(&node.name, name).is_some() {
            name = pulled_name;
        }
    }
    let access = if is_pause(name) { Access::Open } else { image.access };
    let rank = Rank { needs_secret: access == Access::NeedsSecret, is_at_risk, is_not_pause: !is_pause(name), access };
    Some(Carrier { rank, size: image.size.unwrap_or(i64::MAX), name: name.clone() })
}

fn is_pause(name: &str) -> bool {
    let without_digest = name.split('@').next().unwrap_or_default();
    let last_part = without_digest.rsplit('/').next().unwrap_or_default();
    last_part.split([':', '-']).any(|word| word == "pause")
}

/// A seed inside such an image could not come back once the node had dropped it.
fn is_from_a_seed(name: &str) -> bool {
    is_on_loopback(name) || name.contains(ociseed_registry::probe::REPOSITORY)
}

/// What `ctr images import` and bare image IDs leave in a node's list.
fn is_made_up(name: &str) -> bool {
    name.starts_with("sha256:") || (name.contains("import-") && name.contains('@'))
}
