//! Tells what `up`, `add` or `rm` has changed, or would.

use super::cluster::{add_instructions, host_list, seed_json, storage_text, who_can_pull};
use super::{Context, pull_names, pulled_from};
use anyhow::Result;
use indicatif::HumanBytes;
use ociseed_base::Problem;
use ociseed_cluster::model::Options;
use ociseed_cluster::seed::{Changes, Setting};
use ociseed_cluster::up::Outcome;
use serde_json::json;

pub fn report(outcome: &Outcome, options: &Options, context: &Context<'_>) -> Result<()> {
    context.terminal.finish();
    let (spec, changes, events) = (&outcome.spec, &outcome.changes, &context.events);
    let bytes = options.dry_run.then_some(outcome.bytes);
    if let Some(bytes) = bytes {
        let place = spec.placement.preferred.as_deref().unwrap_or("a node that the scheduler picks");
        events.note(format!(
            "Nothing known is in the way. The seed would run on {place} in {}, exposed by {}, and {} would be sent",
            spec.placement.carrier,
            spec.exposure,
            HumanBytes(bytes)
        ));
    }
    if outcome.has_replaced {
        events.note(listing(changes, options.dry_run));
    }
    let losses = losses(changes, options).filter(|_| !options.continues());
    losses.into_iter().chain(stale_tags(changes, options)).for_each(|warning| events.warning(warning.to_string()));
    if options.continues() && !changes.moved.is_empty() {
        events.note(format!(
            "The images that those tags named stay as superseded, and can be pulled by digest, until {}.",
            spec.seed.command("prune")
        ));
    }
    storage_text(spec).into_iter().for_each(|place| events.note(format!("The images are in {place}.")));
    events.note(who_can_pull(spec));
    if spec.admission.as_ref().is_some_and(|own| own.has_old_password) && !options.dry_run {
        events.note(format!(
            "The password is new. Update your copies of the Secret, and then end the old one with {}.",
            spec.seed.command("repair")
        ));
    }
    if let Some(mirror) = &outcome.mirror {
        let when = match (mirror.unproved.is_empty(), mirror.is_manual) {
            (true, _) => "too".into(),
            (false, true) => {
                format!("once the nodes have the settings below; {} shows that", spec.seed.command("status --nodes"))
            }
            (false, false) => "once CRI-O is reloaded".into(),
        };
        events.note(format!(
            "The original names work {when}. Until `down`, the seed's tags shadow those of {}.",
            host_list(mirror)
        ));
    }

    let images = &pulled_from(outcome.images.clone(), &spec.registry());
    let mut json = seed_json(spec, outcome.mirror.as_ref(), images);
    (json["proved"], json["removed"], json["dryRun"]) =
        (json!(outcome.proved), json!(changes.removed), options.dry_run.into());
    json["replicas"] = json!({"wanted": spec.replicas, "full": outcome.full});
    json["changes"] = json!(changes);
    json["changes"]["bytes"] = json!(bytes);
    add_instructions(&mut json, &outcome.instructions);
    let settings = Vec::from_iter(outcome.instructions.iter().map(ToString::to_string)).join("\n");
    context.terminal.result(&json, &if settings.is_empty() { pull_names(images) } else { settings })
}

fn setting_line(Setting { name, from, to }: &Setting) -> String {
    format!("{name}: {} -> {}", from.as_deref().unwrap_or("(none)"), to.as_deref().unwrap_or("(none)"))
}

fn listing(changes: &Changes, is_dry_run: bool) -> String {
    let names = [("added  ", &changes.added), ("moved  ", &changes.moved), ("removed", &changes.removed)];
    let names = names.into_iter().flat_map(|(word, names)| names.iter().map(move |name| format!("{word} {name}")));
    let lines =
        Vec::from_iter(names.chain(changes.settings.iter().map(|own| format!("setting {}", setting_line(own)))));
    let heading = match (lines.is_empty(), is_dry_run) {
        (true, _) if changes.may_have_moved => "No name is added or removed, and the settings are the same",
        (true, _) => "The names and the settings are the same as before",
        (false, true) => "This would change:",
        (false, false) => "This has changed:",
    };
    Problem::new(heading).details(lines).to_string()
}

/// `up` means exactly these images and flags, which is easy to forget a month later.
fn losses(changes: &Changes, options: &Options) -> Option<Problem> {
    let what = match (changes.removed.is_empty(), changes.dropped().next().is_none()) {
        (true, true) => return None,
        (false, true) => "names",
        (true, false) => "settings",
        (false, false) => "names and settings",
    };
    let message = format!("these {what} {}:", if options.dry_run { "would go away" } else { "went away" });
    let lines = changes.removed.iter().cloned().chain(changes.dropped().map(setting_line));
    let add = options.seed.command("add SOURCE…");
    Some(
        Problem::new(message).details(lines).hint(format!("`up` seeds exactly what it is given; {add} keeps the rest")),
    )
}

fn stale_tags(changes: &Changes, options: &Options) -> Option<Problem> {
    let which = match (changes.may_have_moved, changes.moved.is_empty()) {
        (true, _) => "the old seed did not answer, so a tag may have moved to another image",
        (false, false) => "these tags move to another image",
        (false, true) => return None,
    };
    let load = options.seed.command(if options.settings.mirror.is_some() { "load --mirror" } else { "load" });
    let message =
        format!("{which}, but under imagePullPolicy: IfNotPresent a node that has the old one goes on running it");
    let problem = Problem::new(message).details(changes.moved.clone());
    Some(problem.hint(format!("run {load} and restart the pods, or name the images by digest, or pull with Always")))
}
