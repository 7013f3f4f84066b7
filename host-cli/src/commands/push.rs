//! `push`: into a permanent registry, directly or through a port-forward.

use super::{Context, open, pull_names};
use crate::cli;
use crate::cluster::api::forward::Forward;
use crate::remote::push::Destination;
use crate::remote::{self, Registries};
use anyhow::Result;
use serde_json::json;

pub async fn push(arguments: cli::Push, context: &Context<'_>) -> Result<()> {
    let (mut options, mut to) = (arguments.sources.access.options(), arguments.to.clone());
    let mut forward = None;
    if let Some(service) = &arguments.to_service {
        let api = context.connect(&arguments.access, &service.namespace).await?;
        let kubectl = format!("kubectl{}", arguments.access.flags());
        let opened =
            forward.insert(context.interrupt.unless(Forward::open(&api, service, &kubectl, &context.events)).await?);
        options.tunnel = Some(opened.local.address);
        to.get_or_insert(Destination::parse(&opened.registry)?);
    }
    let to = to.ok_or(crate::problem::WrongCall("push needs --to or --to-service".into()))?;
    let registries = Registries::new(&options, &context.events)?;
    let mut images = open::listed(&arguments.sources, &arguments.access, context).await?;
    open::download(&mut images, context).await?;
    let pushing = remote::push::push(&images, &to, arguments.strip_host, &registries, &context.events);
    let pushed = context.interrupt.unless(pushing).await?;
    context.terminal.result(&json!({"registry": to.host, "images": pushed}), &pull_names(&pushed))
}
