//! `status` and `repair`: how a seed is doing.

use super::cluster::{add_instructions, host_list, seed_json, storage_text, told};
use super::output::{image_table, table};
use super::{Context, pulled_from};
use crate::cli;
use anyhow::{Context as _, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{StreamExt, stream};
use indicatif::HumanBytes;
use ociseed_base::{Problem, count};
use ociseed_cluster as cluster;
use ociseed_cluster::access::secret;
use ociseed_cluster::model::{Distribution, Seed};
use ociseed_cluster::needs::{self, Needs};
use ociseed_cluster::run::Session;
use ociseed_cluster::seed::{NodeCheck, State, Status, Trouble, inspect};
use ociseed_cluster::{recovery, repair};
use ociseed_images::Summary;
use ociseed_kube::Api;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::Path;
use std::time::UNIX_EPOCH;

const SEEDS_AT_ONCE: usize = 8;
/// The JSON has them all.
const MISSING_SHOWN: usize = 20;
const USERS_SHOWN: usize = 3;

pub async fn status(arguments: cli::Status, context: &Context<'_>) -> Result<()> {
    let options = arguments.existing.options();
    let api = context.connect(&arguments.existing.access.login, &options.seed.namespace).await?;
    if arguments.all_namespaces {
        return context.interrupt.unless(list(&api, &options.seed, context)).await;
    }
    let session = Session::new(&api, &options, &context.events, &context.interrupt);
    let status = cluster::status::status(&session, arguments.nodes).await;
    if let Some(path) = &arguments.report {
        let own = status.as_ref().map_or_else(|failure| json!({"error": failure.problem.to_string()}), json);
        context.interrupt.unless(write_report(path, &api, &options.seed, own, context)).await?;
    }
    let status = status.map_err(told(&options.seed))?;
    let needs = context.interrupt.unless(async { Ok(needs::search(&api, &options.seed).await) }).await?;
    let pullers = needs.pullers(status.spec.port);
    let users: Vec<_> = status.images.iter().map(|image| pullers.users_of(image)).collect();
    let mut json = json(&status);
    for (field, is_superseded) in [("images", false), ("superseded", true)] {
        let listed = status.images.iter().zip(&users).filter(|(image, _)| image.is_superseded() == is_superseded);
        for (position, (_, users)) in listed.enumerate() {
            json[field][position]["usedBy"] = json!(users);
        }
    }
    json["notSearched"] = json!(needs.unknown);
    context.terminal.result(&json, &(text(&status) + &users_text(&status, &users, &needs)))?;
    status.trouble().map_or(Ok(()), |problem| Err(problem.into()))
}

async fn write_report(path: &Path, api: &Api, seed: &Seed, status: Value, context: &Context<'_>) -> Result<()> {
    context.events.step("Collecting the report");
    let own = [
        ("ociseed.txt".into(), cli::about::long_version().into()),
        ("status.json".into(), format!("{status:#}\n").into()),
    ];
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (name, content) in own.into_iter().chain(cluster::report::files(api, seed).await) {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        archive.append_data(&mut header, format!("ociseed-report/{name}"), &content[..])?;
    }
    std::fs::write(path, archive.into_inner()?.finish()?)
        .with_context(|| format!("cannot write {}", path.display()))?;
    context
        .events
        .note(format!("Wrote {}. It names the seed's images and the nodes, and has no password.", path.display()));
    Ok(())
}

pub async fn repair(arguments: cli::Repair, context: &Context<'_>) -> Result<()> {
    let (options, injectors) = (arguments.options()?, arguments.injectors.load()?);
    let api = context.connect(&arguments.existing.access.login, &options.seed.namespace).await?;
    let session = Session::new(&api, &options, &context.events, &context.interrupt);
    let outcome = repair::repair(&session, &options, injectors).await.map_err(told(&options.seed))?;
    context.terminal.finish();
    if options.dry_run {
        context.events.note("Nothing known is in the way of a repair");
    }
    // It says that the seed is healthy only once it has seen that.
    let session = Session::new(&api, &options, &context.events, &context.interrupt);
    let status = match options.dry_run {
        true => session.guard(Box::pin(inspect::status(&api, &options.seed))).await,
        false => cluster::status::status(&session, false).await,
    };
    let status = status.map_err(told(&options.seed))?;
    let mut json = json(&status);
    (json["proved"], json["dryRun"]) = (json!(outcome.proved), options.dry_run.into());
    context.terminal.result(&json, &text(&status))?;
    status.trouble().filter(|_| !options.dry_run).map_or(Ok(()), |problem| Err(problem.into()))
}

async fn list(api: &Api, like: &Seed, context: &Context<'_>) -> Result<()> {
    let seeds = recovery::all_seeds(api, like).await.map_err(told(like))?;
    let statuses =
        stream::iter(&seeds).map(async |seed| inspect::status(&api.in_namespace(&seed.namespace), seed).await);
    let (mut entries, mut rows, mut troubles) = (Vec::new(), Vec::new(), Vec::new());
    for (seed, status) in seeds.iter().zip(statuses.buffered(SEEDS_AT_ONCE).collect::<Vec<_>>().await) {
        let (name, namespace) = (seed.name.clone(), seed.namespace.clone());
        match status {
            Ok(own) => {
                rows.push([
                    namespace,
                    name,
                    health(&own).into(),
                    replicas(&own),
                    own.spec.registry(),
                    own.images.iter().filter(|image| !image.is_superseded()).count().to_string(),
                ]);
                entries.push(json(&own));
                troubles.extend(own.trouble());
            }
            Err(failure) => {
                let trouble = Trouble { problem: *failure.problem, command: seed.command_line("status") };
                entries.push(json!({"namespace": namespace, "name": name, "healthy": false, "problems": [problem_json(&trouble)]}));
                rows.push([namespace, name, "unknown".into(), "-".into(), "-".into(), "-".into()]);
                troubles.push(trouble.problem);
            }
        }
    }
    if seeds.is_empty() {
        context.events.note("There is no seed in this cluster");
    }
    let text = table(["NAMESPACE", "NAME", "HEALTH", "FULL", "REGISTRY", "IMAGES"], rows);
    context.terminal.result(&json!({"healthy": troubles.is_empty(), "seeds": entries}), &text)?;
    let heading = Problem::new(format!("{} of {} not seen healthy", troubles.len(), count(seeds.len(), "seed")));
    if troubles.is_empty() { Ok(()) } else { Err(troubles.into_iter().fold(heading, Problem::including).into()) }
}

fn health(status: &Status) -> &'static str {
    if status.troubles().is_empty() { "healthy" } else { "unhealthy" }
}

fn full(status: &Status) -> usize {
    status.replicas.iter().filter(|replica| replica.state == State::Full).count()
}

fn replicas(status: &Status) -> String {
    format!("{} of {}", full(status), status.spec.replicas)
}

fn problem_json(Trouble { problem, command }: &Trouble) -> Value {
    json!({"message": problem.message, "details": problem.details, "command": command})
}

fn json(status: &Status) -> Value {
    let spec = &status.spec;
    let mut json = seed_json(spec, status.mirror.as_ref(), &pulled_from(status.images.clone(), &spec.registry()));
    (json["healthy"], json["node"]) = (status.troubles().is_empty().into(), json!(status.node));
    json["problems"] = status.troubles().into_iter().map(problem_json).collect();
    json["replicas"] = json!({"wanted": spec.replicas, "full": full(status), "pods": status.replicas});
    json["risks"] = json!(status.risks);
    json["damaged"] = json!(status.damaged);
    (json["missing"], json["keep"]) = (json!(status.missing), spec.keep.is_some().into());
    if let Some(nodes) = &status.nodes {
        let node = |own: &NodeCheck| {
            let mut node =
                json!({"name": own.name, "reach": own.reach.is_ok(), "mirror": own.mirror.as_ref().map(Result::is_ok)});
            if own.distribution != Distribution::Other {
                node["distribution"] = json!(own.distribution);
            }
            node
        };
        json["nodes"] = nodes.iter().map(node).collect();
    }
    add_instructions(&mut json, &status.instructions);
    json
}

fn text(status: &Status) -> String {
    let spec = &status.spec;
    let states = status
        .replicas
        .iter()
        .map(|own| format!("{} {:?}", own.node.as_deref().unwrap_or("no node"), own.state).to_lowercase());
    let (superseded, current): (Vec<_>, Vec<_>) =
        pulled_from(status.images.clone(), &spec.registry()).into_iter().partition(Summary::is_superseded);
    let mut text = format!(
        "Seed:      {}\nHealth:    {}\nRegistry:  {} ({}, via {})\nFor pods:  {}\nStorage:   {}\nNode:      {}, in {}\nReplicas:  {} full ({})\nMirror of: {}\n{}\n{}",
        spec.seed,
        health(status),
        spec.registry(),
        spec.exposure,
        json!(spec.via).as_str().unwrap_or_default(),
        spec.service_address()
            .zip(spec.admission.as_ref())
            .map_or("-".into(), |(address, _)| format!("{address}, with the Secret {}", secret::key(&spec.seed).name)),
        storage_text(spec).map_or(spec.medium().to_string(), |place| format!("{} ({place})", spec.medium())),
        status.node.as_deref().unwrap_or("none"),
        spec.placement.carrier,
        replicas(status),
        states.collect::<Vec<_>>().join(", "),
        status.mirror.as_ref().map_or("nothing".into(), host_list),
        status.risks.iter().map(|risk| format!("Risk:      {}\n", risk.message)).collect::<String>(),
        image_table(&current),
    );
    if !superseded.is_empty() {
        let row = |image: &Summary| {
            [image.name.clone(), image.superseded_tag.clone().unwrap_or_default(), HumanBytes(image.size).to_string()]
        };
        text +=
            &format!("\n{}", table(["SUPERSEDED, UNTIL `prune`", "WAS TAGGED", "SIZE"], superseded.iter().map(row)));
    }
    if !status.missing.is_empty() {
        let rows = status.missing.iter().take(MISSING_SHOWN).map(|own| [own.name.clone(), own.requests.to_string()]);
        text += &format!("\n{}", table(["ASKED FOR, AND NOT IN THE SEED", "REQUESTS"], rows));
        if status.missing.len() > MISSING_SHOWN {
            text += &format!("and {} more, which -o json lists\n", status.missing.len() - MISSING_SHOWN);
        }
    }
    if let Some(nodes) = &status.nodes {
        let word = |outcome: Option<&Result<(), Problem>>| {
            outcome.map_or("-", |own| if own.is_ok() { "yes" } else { "no" }).into()
        };
        let rows = nodes.iter().map(|own| [own.name.clone(), word(Some(&own.reach)), word(own.mirror.as_ref())]);
        text += &format!("\n{}", table(["NODE", "REACH", "MIRROR"], rows));
    }
    text.extend(status.instructions.iter().map(|own| format!("\n{own}")));
    text
}

/// `users` has those of each image.
fn users_text(status: &Status, users: &[BTreeSet<String>], needs: &Needs) -> String {
    let row = |(image, users): (&Summary, &BTreeSet<String>)| {
        let more = users.len().checked_sub(USERS_SHOWN).filter(|more| *more > 0).map(|more| format!("and {more} more"));
        let named = Vec::from_iter(users.iter().take(USERS_SHOWN).cloned().chain(more)).join("; ");
        [image.name.clone(), if users.is_empty() { "-".into() } else { named }]
    };
    let unknown = (!needs.unknown.is_empty()).then(|| format!("Not searched: {}\n", needs.unknown.join(", ")));
    format!(
        "\n{}{}",
        table(["IMAGE", "USED BY"], status.images.iter().zip(users).map(row)),
        unknown.unwrap_or_default()
    )
}
