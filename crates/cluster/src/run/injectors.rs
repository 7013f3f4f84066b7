//! Uploads the injectors that pods are about to need.

use super::session::Session;
use crate::model::{Failure, Fault, Result};
use crate::pods::{self, ObjectSettings};
use ociseed_kube::Object;
use ociseed_node::{Arch, Injectors};
use std::collections::BTreeSet;

/// One that is there already is compared byte for byte, since it may run as root.
pub async fn upload_injectors(
    session: &Session,
    injectors: &Injectors,
    settings: ObjectSettings<'_>,
    arches: impl IntoIterator<Item = Arch>,
) -> Result<()> {
    for arch in BTreeSet::from_iter(arches) {
        let binary = &injectors.get(arch)?.binary;
        if let Some(mut file) =
            pods::injector_file(settings, arch).filter(|file| !session.log.is_checked(&file.object.key()))
        {
            file.object.file = Some((file.source.key(), binary.clone()));
            upload_file(session, &file.object).await?;
        }
    }
    Ok(())
}

pub async fn upload_file(session: &Session, file: &Object) -> Result<()> {
    match session.log.apply(file).await {
        // Some proxies hang up on a large request before we can read why.
        Err(failure) if failure.fault == Fault::Unanswered => Err(Failure { fault: Fault::UploadBroke, ..failure }),
        outcome => outcome.map(drop),
    }
}
