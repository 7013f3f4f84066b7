//! A seed's status as JSON and as text.

use super::cluster::{add_instructions, host_list, seed_json, storage_text};
use super::output::{Width, image_table, table};
use super::pulled_from;
use anyhow::Result;
use indicatif::HumanBytes;
use ociseed_base::Problem;
use ociseed_cluster::{Distribution, Needs, NodeCheck, Seed, Status, Trouble};
use ociseed_images::Summary;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// The JSON has them all.
const MISSING_SHOWN: usize = 20;
const USERS_SHOWN: usize = 3;

fn health(status: &Status) -> &'static str {
    if status.troubles().is_empty() { "healthy" } else { "unhealthy" }
}

fn replicas(status: &Status) -> String {
    format!("{} of {}", status.full_replicas(), status.spec.replicas)
}

/// For the list of all seeds.
pub fn row(status: &Status) -> [String; 6] {
    let Seed { namespace, name, .. } = status.spec.seed.clone();
    let images = status.images.iter().filter(|image| !image.is_superseded()).count();
    [namespace, name, health(status).into(), replicas(status), status.spec.registry(), images.to_string()]
}

pub fn problem_json(Trouble { problem, command, .. }: &Trouble) -> Value {
    json!({"message": problem.message, "details": problem.details, "command": command})
}

pub fn json(status: &Status) -> Value {
    let spec = &status.spec;
    let mut json = seed_json(spec, status.mirror.as_ref(), &pulled_from(status.images.clone(), &spec.registry()));
    json["healthy"] = json!(status.troubles().is_empty());
    json["node"] = json!(status.node);
    json["problems"] = status.troubles().into_iter().map(problem_json).collect();
    json["replicas"] = json!({"wanted": spec.replicas, "full": status.full_replicas(), "pods": status.replicas});
    json["risks"] = json!(status.risks);
    json["damaged"] = json!(status.damaged);
    json["missing"] = json!(status.missing);
    json["keep"] = json!(spec.keep.is_some());
    json["keys"] =
        keys(status).iter().map(|(fingerprint, signs)| json!({"fingerprint": fingerprint, "signs": signs})).collect();
    if let Some(checks) = &status.nodes {
        json["nodes"] = checks.iter().map(node_json).collect();
    }
    add_instructions(&mut json, &status.instructions);
    json
}

/// Each fingerprint, with what must be signed by that key or by another like it.
fn keys(status: &Status) -> Vec<(String, &'static str)> {
    let settings = &status.spec.settings;
    let mut keys = Vec::new();
    for (signs, texts) in [("payloads", &settings.signed_by), ("images", &settings.verify_keys)] {
        keys.extend(texts.iter().map(|text| (ociseed_cluster::key_fingerprint(text), signs)));
    }
    keys
}

fn node_json(check: &NodeCheck) -> Value {
    let mut json = json!({"name": check.name, "reach": check.reach.is_ok(), "mirror": check.mirror.as_ref().map(|outcome| outcome.is_ok())});
    if check.distribution != Distribution::Other {
        json["distribution"] = json!(check.distribution);
    }
    json
}

pub fn text(status: &Status) -> String {
    let images = pulled_from(status.images.clone(), &status.spec.registry());
    let (superseded, current): (Vec<_>, Vec<_>) = images.into_iter().partition(Summary::is_superseded);
    let width = Width::of_stdout();
    let mut sections = vec![overview(status), image_table(&current, width)];
    if !superseded.is_empty() {
        let row = |image: &Summary| {
            [image.name.clone(), image.superseded_tag.clone().unwrap_or_default(), HumanBytes(image.size).to_string()]
        };
        sections.push(table(["SUPERSEDED, UNTIL `prune`", "WAS TAGGED", "SIZE"], superseded.iter().map(row), width));
    }
    if !status.missing.is_empty() {
        let rows = status
            .missing
            .iter()
            .take(MISSING_SHOWN)
            .map(|missing| [missing.name.clone(), missing.requests.to_string()]);
        let mut section = table(["ASKED FOR, AND NOT IN THE SEED", "REQUESTS"], rows, width);
        if status.missing.len() > MISSING_SHOWN {
            section += &format!("and {} more, which -o json lists\n", status.missing.len() - MISSING_SHOWN);
        }
        sections.push(section);
    }
    if let Some(checks) = &status.nodes {
        let rows = checks
            .iter()
            .map(|check| [check.name.clone(), yes_or_no(Some(&check.reach)), yes_or_no(check.mirror.as_ref())]);
        sections.push(table(["NODE", "REACH", "MIRROR"], rows, width));
    }
    sections.extend(status.instructions.iter().map(ToString::to_string));
    sections.join("\n")
}

fn yes_or_no(outcome: Option<&Result<(), Problem>>) -> String {
    match outcome {
        Some(Ok(())) => "yes".into(),
        Some(Err(_)) => "no".into(),
        None => "-".into(),
    }
}

fn encryption(spec: &ociseed_cluster::SeedSpec) -> &'static str {
    if !spec.has_tls() {
        "no, since an earlier release made it; any `add` or `repair` turns TLS on"
    } else if !spec.is_encrypted() {
        "not the nodes' pulls: behind a NodePort, a runtime may speak plain HTTP"
    } else if spec.settings.requires_tls() {
        "yes, and plain HTTP is refused"
    } else {
        "yes; a pod may still choose plain HTTP"
    }
}

fn overview(status: &Status) -> String {
    let spec = &status.spec;
    let for_pods = match spec.service_address() {
        Some(address) if spec.admission.is_some() => {
            format!("{address}, with the Secret {}", ociseed_cluster::pull_secret(&spec.seed).name)
        }
        _ => "-".into(),
    };
    let mut storage = spec.storage.medium().to_string();
    if let Some(place) = storage_text(spec) {
        storage += &format!(" ({place})");
    }
    let mut states = Vec::new();
    for replica in &status.replicas {
        states.push(format!("{} {:?}", replica.node.as_deref().unwrap_or("no node"), replica.state).to_lowercase());
    }
    let via = json!(spec.via());
    let mut lines = vec![
        ("Seed:", spec.seed.to_string()),
        ("Health:", health(status).into()),
        ("Registry:", format!("{} ({}, via {})", spec.registry(), spec.route(), via.as_str().unwrap_or_default())),
        ("For pods:", for_pods),
        ("Encrypted:", encryption(spec).into()),
        ("Storage:", storage),
        ("Node:", format!("{}, in {}", status.node.as_deref().unwrap_or("none"), spec.placement.carrier)),
        ("Replicas:", format!("{} full ({})", replicas(status), states.join(", "))),
        ("Mirror of:", status.mirror.as_ref().map_or("nothing".into(), host_list)),
    ];
    for (fingerprint, signs) in keys(status) {
        lines.push(("Trusts:", format!("the key {fingerprint}, for {signs}")));
    }
    lines.extend(status.risks.iter().map(|risk| ("Risk:", risk.message.clone())));
    lines.iter().map(|(label, value)| format!("{label:11}{value}\n")).collect()
}

/// Both forms, with what uses each image.
pub fn with_users(status: &Status, needs: &Needs) -> (Value, String) {
    let pullers = needs.pullers(status.spec.port);
    let mut json = json(status);
    let mut rows = Vec::new();
    // The JSON has the images in two lists. These count how far each has got.
    let (mut current, mut superseded) = (0, 0);
    for image in &status.images {
        let users = pullers.users_of(image);
        let (list, position) =
            if image.is_superseded() { ("superseded", &mut superseded) } else { ("images", &mut current) };
        json[list][*position]["usedBy"] = json!(users);
        *position += 1;
        rows.push([image.name.clone(), some_of(&users)]);
    }
    json["notSearched"] = json!(needs.unknown);

    let mut text = format!("{}\n{}", text(status), table(["IMAGE", "USED BY"], rows, Width::of_stdout()));
    if !needs.unknown.is_empty() {
        text += &format!("Not searched: {}\n", needs.unknown.join(", "));
    }
    (json, text)
}

fn some_of(users: &BTreeSet<String>) -> String {
    if users.is_empty() {
        return "-".into();
    }
    let mut shown: Vec<String> = users.iter().take(USERS_SHOWN).cloned().collect();
    if users.len() > USERS_SHOWN {
        shown.push(format!("and {} more", users.len() - USERS_SHOWN));
    }
    shown.join("; ")
}
