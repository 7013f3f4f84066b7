//! Uploads the injectors that pods are about to need.

use super::session::Session;
use crate::model::{Failure, Fault, Result};
use crate::pods::{self, ObjectSettings};
use ociseed_kube::Object;
use ociseed_node::Arch;
use std::collections::BTreeSet;

/// One that is there already is compared byte for byte, since it may run as root.
pub async fn upload_injectors(
    session: &Session,
    settings: ObjectSettings<'_>,
    arches: impl IntoIterator<Item = Arch>,
) -> Result<()> {
    let arches: BTreeSet<Arch> = arches.into_iter().collect();
    for arch in arches {
        let binary = &session.request.injectors.get(arch)?.binary;
        let Some(mut file) = pods::injector_file(settings, arch) else { continue };
        if !session.log.is_checked(&file.object.key()) {
            file.object.file = Some((file.source.key(), binary.clone()));
            upload_file(session, &file.object).await?;
        }
    }
    Ok(())
}

pub async fn upload_file(session: &Session, file: &Object) -> Result<()> {
    match session.log.apply(file).await {
        Ok(_) => Ok(()),
        // Some proxies hang up on a large request before we can read why.
        Err(failure) if failure.fault == Fault::Unanswered => Err(Failure { fault: Fault::UploadBroke, ..failure }),
        Err(failure) => Err(failure),
    }
}
