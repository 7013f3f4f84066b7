//! `push`: into a permanent registry, directly or through a port-forward.

use super::{Context, open, pull_names};
use crate::cli;
use anyhow::Result;
use ociseed_base::{Problem, WrongCall};
use ociseed_images::Summary;
use ociseed_images::remote::Address;
use ociseed_images::remote::push::{self, Naming};
use ociseed_kube::forward::Forward;
use serde_json::json;

pub async fn push(arguments: cli::Push, context: &Context<'_>) -> Result<()> {
    let mut to = arguments.to.clone();
    let mut tunnel = None;
    if let Some(service) = &arguments.to_service {
        let api = context.connect(&arguments.login, &service.namespace).await?;
        let kubectl = format!("kubectl{}", arguments.login.flags());
        let forward = context.interrupt.unless(Forward::open(&api, service, &kubectl, &context.events)).await?;
        to.get_or_insert(Address::parse(&forward.registry)?);
        tunnel = Some(forward.local.into());
    }
    let to = to.ok_or(WrongCall("push needs --to or --to-service".into()))?;
    let naming = Naming::of(arguments.strip_host, arguments.flatten);
    let registry = context.registries(&arguments.sources.access).destination(&to.host, tunnel)?;
    let mut images = open::listed(&arguments.sources, &arguments.login, context).await?;
    push::check_names(&images, &to, naming)?;
    open::download(&mut images, &arguments.sources, context).await?;
    let pushed = context.interrupt.unless(push::push(&images, &to, naming, &registry, &context.events)).await?;
    context.terminal.result(&json!({"registry": to.host, "images": pushed}), &pull_names(&pushed))?;
    Ok(ensure_digests_are_kept(&pushed)?)
}

fn ensure_digests_are_kept(pushed: &[Summary]) -> Result<(), Problem> {
    let mut problem =
        Problem::new("these are named by a digest that the registry does not take, so those names do not work there:")
            .hint("pack them again with all their platforms, or use the names that were printed");
    for image in pushed {
        if image.name.split_once('@').is_some_and(|(_, digest)| digest != image.digest.as_str()) {
            problem.details.push(image.name.clone());
        }
    }
    problem.fail_if_it_has_details()
}
