//! Empties the folders that a seed no longer needs, by a short-lived pod on each node, and deletes their volumes.

use super::folder::{Folder, Role};
use super::{bind, objects};
use crate::gate::Confirmed;
use crate::model::{Component, Failure, Fault, Node, Result, Running, Seed};
use crate::placement;
use crate::pods::{Draft, ObjectSettings, Target, short_lived};
use crate::run::{self, Change, Session, wait};
use crate::survey::{self, Doing};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use ociseed_base::{Problem, count};
use ociseed_kube::{Filter, Key, Kind, Metadata, Object, unless_forbidden};

const NODES_AT_ONCE: usize = 32;
/// If the carrier that the replica had is gone, this many others are tried.
const SPARE_CARRIERS: usize = 2;

pub struct Cleaner<'a> {
    pub session: &'a Session,
    /// `None` if we may not list them.
    pub nodes: Option<&'a [Node]>,
}

/// How a folder is to go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Erasure<'a> {
    /// If it cannot be emptied, its volumes stay, so that a later run finds it.
    Thorough,
    /// Its volumes go even then.
    Forced,
    /// This run has sent nothing there. What another seed than the one of this ID has left there stays.
    UnlessAnothers(&'a str),
}

impl Cleaner<'_> {
    /// No StatefulSet may use `folders` any more. Gives each that could not be emptied.
    pub async fn clear<'a>(
        &self,
        folders: &[Folder],
        erasure_of: impl Fn(&Folder) -> Erasure<'a>,
        _: &Confirmed,
    ) -> Result<Vec<(Folder, Problem)>> {
        self.session.events.step(format!("Emptying the seed's folder on {}", count(folders.len(), "node")));
        let each = folders.iter().map(|folder| self.clear_one(folder, erasure_of(folder)));
        let outcomes: Vec<_> = stream::iter(each).buffer_unordered(NODES_AT_ONCE).try_collect().await?;
        Ok(outcomes.into_iter().flatten().collect())
    }

    async fn clear_one(&self, folder: &Folder, erasure: Erasure<'_>) -> Result<Option<(Folder, Problem)>> {
        let Session { seed, log, .. } = self.session;
        let failure = self.empty(folder, erasure).await.err();
        for role in Role::BOTH {
            let volume = Key::new(Kind::PersistentVolume, folder.volume_name(seed, role));
            if failure.is_none() || erasure != Erasure::Thorough {
                log.discard(&volume, None).await?;
                continue;
            }
            match log.merge(&volume, folder.patch_to_give_up()).await {
                Ok(()) | Err(Failure { fault: Fault::NotFound, .. }) => {}
                Err(failure) => return Err(failure),
            }
        }
        // A node that could not run a replica may not run this pod either, but then the run has left nothing there.
        if matches!(erasure, Erasure::UnlessAnothers(_)) {
            return Ok(None);
        }
        Ok(failure.map(|failure| (folder.clone(), *failure.problem)))
    }

    async fn empty(&self, folder: &Folder, erasure: Erasure<'_>) -> Result<()> {
        let (session, name) = (self.session, &folder.host.node);
        let target = Target::among(self.nodes.unwrap_or_default(), name);
        if self.nodes.is_some() && target.node.is_none() {
            let path = folder.full_path(&session.seed);
            session
                .events
                .warning(format!("{name} has left the cluster; if its disk is used again, delete {path} there"));
            return Ok(());
        }
        if session.is_dead(name) {
            return Err(Problem::new("it does not answer").into());
        }
        let ids = session.request.injector_ids();
        let settings = ObjectSettings {
            seed: &session.seed,
            policy: &folder.policy,
            injectors: &ids,
            leaves_uid_open: folder.leaves_uid_open,
        };
        session.log.apply_if_absent(&Object::from(&settings.account())).await?;
        run::upload_injectors(session, settings, [folder.arch]).await?;
        let claims = Role::BOTH.map(|role| PersistentVolumeClaim {
            metadata: settings
                .metadata(&format!("-helper-{}-{}", folder.id(&session.seed), role.word()), Component::Storage),
            spec: Some(objects::claim_spec(&session.seed, None)),
            status: None,
        });
        let names = claims.each_ref().map(|claim| claim.metadata.name().to_owned());
        bind::to_folder(session, folder, claims, &names[0]).await?;

        let spare = target.node.map(placement::spare_carriers).unwrap_or_default();
        let mut spare = spare.into_iter().filter(|own| **own != folder.carrier).take(SPARE_CARRIERS);
        let mut carrier = &folder.carrier;
        let arguments = match erasure {
            Erasure::UnlessAnothers(id) => vec!["clear", "--seed", id],
            Erasure::Thorough | Erasure::Forced => vec!["clear"],
        };
        loop {
            let mut draft = Draft::injector(settings, folder.arch, carrier, &folder.pull_secrets, &arguments);
            objects::mount_claims(&mut draft, Role::BOTH.into_iter().zip(names.clone()));
            short_lived::place(&mut draft, target, folder.on_host_network);
            let pod = short_lived::pod(settings, "helper", short_lived::finish(&draft, Component::Helper));
            match wait::to_its_end(session, &pod).await {
                Err(Failure { fault: Fault::Carrier, .. }) if let Some(next) = spare.next() => carrier = next,
                ended => return ended?.map_err(|fatal| Problem::new(fatal.message).into()),
            }
        }
    }
}

/// Waits for the claims and volumes that were deleted to go, which they do only after their pods.
pub async fn await_removal(session: &Session) -> Result<()> {
    let Session { api, seed, log, .. } = session;
    if !log.has(&Change::DeletedStorage) {
        return Ok(());
    }
    let mut lingering = Vec::new();
    let have_gone = async || {
        let claims = unless_forbidden(api.list::<PersistentVolumeClaim>(&Filter::labels(seed.selector())).await)
            .doing("list the seed's claims")?;
        let volumes = survey::volumes(api, seed).await?;
        let all = claims.iter().flatten().map(Object::from).chain(volumes.iter().map(Object::from));
        lingering = all.filter(Object::is_terminating).map(|own| own.key().to_string()).collect();
        Ok(lingering.is_empty().then_some(()))
    };
    let outcome = wait::polling(session, have_gone).await?;
    Ok(outcome
        .ok_or(Problem::new("these have not gone in time:").details(lingering).hint("look at their finalizers"))?)
}

/// Names each folder with its node and the reason.
pub fn uncleared(seed: &Seed, folders: Vec<(Folder, Problem)>) -> Option<Problem> {
    let named =
        folders.into_iter().map(|(folder, why)| (format!("{} on {}", folder.full_path(seed), folder.host.node), why));
    Some(Problem::new("these folders could not be emptied").including_each(named))
        .filter(|problem| !problem.details.is_empty())
}

/// A StorageClass may keep a volume after its claim has gone. Such a volume is the site's, so it is only named.
pub async fn warn_of_retained(session: &Session, running: &Running) {
    let claims = running.inventory.all::<PersistentVolumeClaim>().filter_map(|claim| claim.spec);
    for name in claims
        .filter(|own| own.storage_class_name.as_ref().is_some_and(|class| !class.is_empty()))
        .filter_map(|own| own.volume_name)
    {
        let volume = session.api.get::<PersistentVolume>(&name).await.ok().flatten();
        if volume.and_then(|own| own.spec?.persistent_volume_reclaim_policy).as_deref() == Some("Retain") {
            session
                .events
                .warning(format!("its StorageClass retains the volume {name}, so that stays, with the images on it"));
        }
    }
}
