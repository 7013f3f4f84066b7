//! `push`: into a permanent registry, directly or through a port-forward.

use super::{Context, open, pull_names};
use crate::cli;
use crate::cluster::api::forward::Forward;
use crate::problem::WrongCall;
use crate::remote::Address;
use crate::remote::push::{self, Naming};
use anyhow::Result;
use serde_json::json;

pub async fn push(arguments: cli::Push, context: &Context<'_>) -> Result<()> {
    let (mut to, mut tunnel) = (arguments.to.clone(), None);
    if let Some(service) = &arguments.to_service {
        let api = context.connect(&arguments.access, &service.namespace).await?;
        let kubectl = format!("kubectl{}", arguments.access.flags());
        let forward = context.interrupt.unless(Forward::open(&api, service, &kubectl, &context.events)).await?;
        to.get_or_insert(Address::parse(&forward.registry)?);
        tunnel = Some(forward.local.into());
    }
    let to = to.ok_or(WrongCall("push needs --to or --to-service".into()))?;
    let naming = match (arguments.flatten, arguments.strip_host) {
        (true, _) => Naming::LastPart,
        (false, true) => Naming::WithoutHost,
        (false, false) => Naming::Full,
    };
    let registry = context.registries(&arguments.sources.access).destination(&to.host, tunnel)?;
    let mut images = open::listed(&arguments.sources, &arguments.access, context).await?;
    push::check_names(&images, &to, naming)?;
    open::download(&mut images, &arguments.sources, context).await?;
    let pushed = context.interrupt.unless(push::push(&images, &to, naming, &registry, &context.events)).await?;
    context.terminal.result(&json!({"registry": to.host, "images": pushed}), &pull_names(&pushed))
}
