//! Tells what `up`, `add` or `rm` has changed, or would.

use super::cluster::{add_instructions, host_list, seed_json, storage_text, who_can_pull};
use super::{Context, pull_names, pulled_from};
use anyhow::Result;
use indicatif::HumanBytes;
use ociseed_base::{Events, Problem};
use ociseed_cluster::{Changes, Outcome, Request, SeedSpec, Setting};
use serde_json::json;

pub fn report(outcome: &Outcome, request: &Request, context: &Context<'_>) -> Result<()> {
    context.terminal.finish();
    tell_of_changes(outcome, request, &context.events);
    tell_of_the_seed(outcome, request, &context.events);

    let spec = &outcome.spec;
    let images = pulled_from(outcome.images.clone(), &spec.registry());
    let mut json = seed_json(spec, outcome.mirror.as_ref(), &images);
    json["proved"] = json!(outcome.proved);
    json["removed"] = json!(outcome.changes.removed);
    json["dryRun"] = json!(request.dry_run);
    json["replicas"] = json!({"wanted": spec.replicas, "full": outcome.full});
    json["changes"] = json!(outcome.changes);
    json["changes"]["bytes"] = json!(request.dry_run.then_some(outcome.bytes));
    add_instructions(&mut json, &outcome.instructions);
    let instructions: Vec<String> = outcome.instructions.iter().map(ToString::to_string).collect();
    let text = if instructions.is_empty() { pull_names(&images) } else { instructions.join("\n") };
    context.terminal.result(&json, &text)
}

fn tell_of_changes(outcome: &Outcome, request: &Request, events: &Events) {
    let Outcome { spec, changes, .. } = outcome;
    if request.dry_run {
        let place = spec.placement.preferred.as_deref().unwrap_or("a node that the scheduler picks");
        events.note(format!(
            "Nothing known is in the way. The seed would run on {place} in {}, exposed by {}, and {} would be sent",
            spec.placement.carrier,
            spec.route(),
            HumanBytes(outcome.bytes)
        ));
    }
    if outcome.has_replaced {
        events.note(listing(changes, request));
    }
    if !request.command.continues()
        && let Some(warning) = losses(changes, request)
    {
        events.warning(warning.to_string());
    }
    if let Some(warning) = stale_tags(changes, spec) {
        events.warning(warning.to_string());
    }
    if request.command.continues() && !changes.moved.is_empty() {
        let prune = spec.seed.command("prune");
        events.note(format!(
            "The images that those tags named stay as superseded, and can be pulled by digest, until {prune}."
        ));
    }
}

pub fn tell_of_the_seed(outcome: &Outcome, request: &Request, events: &Events) {
    let spec = &outcome.spec;
    if let Some(place) = storage_text(spec) {
        events.note(format!("The images are in {place}."));
    }
    events.note(who_can_pull(outcome, request));
    if spec.admission.as_ref().is_some_and(|admission| admission.has_old_password) && !request.dry_run {
        let repair = spec.seed.command("repair");
        events.note(format!(
            "The password is new. Update your copies of the Secret, and then end the old one with {repair}."
        ));
    }
    let Some(mirror) = &outcome.mirror else { return };
    let when = if mirror.unproved.is_empty() {
        "too".into()
    } else if mirror.is_manual {
        format!("once the nodes have the settings below; {} shows that", spec.seed.command("status --nodes"))
    } else {
        "once CRI-O is reloaded".into()
    };
    events.note(format!(
        "The original names work {when}. Until `down`, the seed's tags shadow those of {}.",
        host_list(mirror)
    ));
}

fn setting_line(Setting { name, from, to }: &Setting) -> String {
    format!("{name}: {} -> {}", from.as_deref().unwrap_or("(none)"), to.as_deref().unwrap_or("(none)"))
}

pub fn listing(changes: &Changes, request: &Request) -> String {
    let mut lines = Vec::new();
    for (word, names) in [("added  ", &changes.added), ("moved  ", &changes.moved), ("removed", &changes.removed)] {
        lines.extend(names.iter().map(|name| format!("{word} {name}")));
    }
    lines.extend(changes.settings.iter().map(|setting| format!("setting {}", setting_line(setting))));
    let heading = if lines.is_empty() && changes.may_have_moved {
        "No name is added or removed, and the settings are the same"
    } else if lines.is_empty() {
        "The names and the settings are the same as before"
    } else if request.dry_run {
        "This would change:"
    } else {
        "This has changed:"
    };
    Problem::new(heading).details(lines).to_string()
}

/// `up` means exactly these images and flags, which is easy to forget a month later.
fn losses(changes: &Changes, request: &Request) -> Option<Problem> {
    let dropped: Vec<String> = changes.dropped().map(setting_line).collect();
    let what = match (changes.removed.is_empty(), dropped.is_empty()) {
        (true, true) => return None,
        (false, true) => "names",
        (true, false) => "settings",
        (false, false) => "names and settings",
    };
    let message = format!("these {what} {}:", if request.dry_run { "would go away" } else { "went away" });
    let hint = format!("`up` seeds exactly what it is given; {} keeps the rest", request.seed.command("add SOURCE…"));
    Some(Problem::new(message).details(changes.removed.clone()).details(dropped).hint(hint))
}

fn stale_tags(changes: &Changes, spec: &SeedSpec) -> Option<Problem> {
    let which = if changes.may_have_moved {
        "the old seed did not answer, so a tag may have moved to another image"
    } else if !changes.moved.is_empty() {
        "these tags move to another image"
    } else {
        return None;
    };
    let load = spec.seed.command(if spec.settings.mirror.is_some() { "load --mirror" } else { "load" });
    let message =
        format!("{which}, but under imagePullPolicy: IfNotPresent a node that has the old one goes on running it");
    let problem = Problem::new(message).details(changes.moved.clone());
    Some(problem.hint(format!("run {load} and restart the pods, or name the images by digest, or pull with Always")))
}
