//! `rollback`: goes back to an application's last good version, with its names, its values and its Helm releases.

use super::apply::without_flags;
use super::ending::releases_json;
use crate::cli;
use crate::commands::cluster::{explain_failure, holding_the_lock};
use crate::commands::{Context, change, report, seed_source};
use anyhow::{Result, bail};
use ociseed_base::{Interrupted, Problem};
use ociseed_cluster::history::{Application, ApplicationState, History, Provenance, Recorder};
use ociseed_cluster::{Command, Edit, Request, Session};
use ociseed_images::Images;
use ociseed_images::artifacts::application;
use ociseed_install::{Helm, Plan};
use serde_json::json;

const ADD: Command = Command::Add { changes_password: false, says_no_keys: false };

pub struct RolledBack {
    from: String,
    to: String,
    plan: Plan,
    /// What the seed has afterwards.
    pub images: Images,
}

pub async fn rollback(arguments: cli::Rollback, context: &Context<'_>) -> Result<()> {
    let name = &arguments.application;
    let login = &arguments.change.existing.access.login;
    let request = Request { is_confirmed: arguments.yes, ..arguments.change.request(ADD)? };
    let Some(helm) = Helm::on_the_path(&login.connection()).await? else {
        let hint = "if a stick carries one, `ociseed extract STICK --signed-by FILE --to DIR` writes it out";
        bail!(Problem::new("helm is not on PATH").hint(hint));
    };
    let api = context.connect(login, &request.seed.namespace).await?;
    let session = context.session(&api, request);
    let work = async {
        ociseed_cluster::lock_for_an_edit(&session).await.map_err(explain_failure(&session.seed))?;
        let history = context.history(&api, &session.seed).await?;
        let mut recorder = Recorder::new(&session, history, Provenance::of("rollback"));
        go_back(&session, &helm, name, &mut recorder, context).await
    };
    let RolledBack { from, to, plan, .. } = holding_the_lock(&session, work).await?;

    let dry_run = session.request.dry_run;
    let mut text = format!("{name} {} {to}, from {from}\n", if dry_run { "would go back to" } else { "is back at" });
    for (release, action) in plan.summary() {
        text += &format!("  {release}: {action}\n");
    }
    let json =
        json!({"application": name, "version": to, "from": from, "releases": releases_json(&plan), "dryRun": dry_run});
    context.terminal.result(&json, &text)
}

/// The `session` must hold the lock.
pub async fn go_back(
    session: &Session,
    helm: &Helm,
    name: &str,
    recorder: &mut Recorder<'_>,
    context: &Context<'_>,
) -> Result<RolledBack> {
    let explain = explain_failure(&session.seed);
    let base = seed_source::base(&session.api, &session.seed, context).await?;
    let mut known = find(&recorder.history, name)?.clone();
    let from = known.current.number.to_string();
    let Some(target) = known.previous().cloned() else {
        bail!(
            Problem::new(format!("the seed has no good version of {name} before {from}"))
                .hint("`apply --force` takes an older stick")
        );
    };
    let to = target.number.to_string();
    let Some(listing) =
        application::all_in(&base.images)?.into_iter().find(|version| version.digest == target.artifact)
    else {
        bail!(
            Problem::new(format!("{name} {to} has been removed from the seed"))
                .hint("apply that version's stick with --force")
        );
    };
    let old_names = base.old_names_of(&listing).map_err(&explain)?;
    let plan = session
        .guard(Box::pin(ociseed_install::for_a_rollback(session, name, &known, &target)))
        .await
        .map_err(&explain)?;
    let heading = format!("{name} {to} does not have these, so the site would lose:");
    let confirmed = ociseed_cluster::confirm_losses(session, &heading, plan.losses.iter().cloned().collect())
        .await
        .map_err(&explain)?;

    let mut images = base.images.clone();
    let mut spec = base.spec.clone();
    known.state = ApplicationState::Unfinished;
    // If the run is killed, the history must not call a version installed whose names have moved.
    recorder.note_application(name, known.clone()).await;
    recorder.save(&spec).await.map_err(&explain)?;
    if !old_names.named.is_empty() {
        let run = session.for_a_run(without_flags(&session.request, ADD));
        let edit = Edit::add_for_an_application(&run, &base, old_names).await.map_err(&explain)?;
        images = edit.images.clone();
        let outcome = change::commit(edit, &base, context).await?;
        context.terminal.finish();
        context.events.note(report::listing(&outcome.changes, &session.request));
        recorder.note_run(&outcome).await;
        spec = outcome.spec;
    }
    if session.request.dry_run {
        return Ok(RolledBack { from, to, plan, images });
    }

    let outcome = session.guard(Box::pin(plan.carry_out(session, helm, &confirmed))).await.map_err(&explain);
    match &outcome {
        Ok(()) => known.finish_the_rollback(),
        Err(cause) if cause.is::<Interrupted>() => {}
        Err(_) => known.state = ApplicationState::Failed,
    }
    recorder.note_application(name, known).await;
    recorder.save(&spec).await.map_err(&explain)?;
    outcome?;
    Ok(RolledBack { from, to, plan, images })
}

fn find<'a>(history: &'a History, name: &str) -> Result<&'a Application, Problem> {
    let others = history.applications.keys().map(|other| format!("it has {other}"));
    history.applications.get(name).ok_or(Problem::new(format!("the seed has no application {name}")).details(others))
}
