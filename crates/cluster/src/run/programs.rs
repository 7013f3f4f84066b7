//! Uploads the programs that pods are about to need.

use super::session::Session;
use crate::model::{Failure, Fault, Result};
use crate::pods::{self, File, ObjectSettings};
use futures::future::try_join_all;
use ociseed_kube::Object;
use ociseed_node::Arch;
use std::collections::BTreeSet;

pub async fn upload_injectors(
    session: &Session,
    settings: ObjectSettings<'_>,
    arches: impl IntoIterator<Item = Arch>,
) -> Result<()> {
    let arches: BTreeSet<Arch> = arches.into_iter().collect();
    for arch in arches {
        session.request.injectors.get(arch)?;
        if let Some(file) = pods::injector_file(settings, arch) {
            upload_program(session, file).await?;
        }
    }
    Ok(())
}

/// Each with the injector that starts it.
pub async fn upload_agents(
    session: &Session,
    settings: ObjectSettings<'_>,
    arches: impl IntoIterator<Item = Arch>,
) -> Result<()> {
    let arches: BTreeSet<Arch> = arches.into_iter().collect();
    for arch in arches {
        upload_injectors(session, settings, [arch]).await?;
        try_join_all(pods::agent_files(settings, arch).into_iter().map(|file| upload_program(session, file))).await?;
    }
    Ok(())
}

/// One that is there already is compared byte for byte, since it may run as root.
async fn upload_program(session: &Session, File { mut object, source }: File) -> Result<()> {
    if session.log.is_checked(&object.key()) {
        return Ok(());
    }
    object.file = Some((source.key(), source.program_bytes(&session.request.injectors)?));
    upload_file(session, &object).await
}

pub async fn upload_file(session: &Session, file: &Object) -> Result<()> {
    match session.log.apply(file).await {
        Ok(_) => Ok(()),
        // Some proxies hang up on a large request before we can read why.
        Err(failure) if failure.fault == Fault::Unanswered => Err(Failure { fault: Fault::UploadBroke, ..failure }),
        Err(failure) => Err(failure),
    }
}
