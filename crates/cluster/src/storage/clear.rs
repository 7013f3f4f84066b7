//! Empties the folders that a seed no longer needs, by a short-lived pod on each node, and deletes their volumes.

use super::folder::{Folder, Role};
use super::{bind, objects};
use crate::gate::Confirmed;
use crate::model::{Component, Failure, Fault, Node, Result, Running, Seed};
use crate::placement;
use crate::pods::short_lived::{self, Network};
use crate::pods::{Draft, ObjectSettings, Target};
use crate::run::{self, Change, Session, wait};
use crate::survey::{self, Doing};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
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
        let session = self.session;
        let node = &folder.host.node;
        let target = Target::among(self.nodes.unwrap_or_default(), node);
        if self.nodes.is_some() && target.node.is_none() {
            let path = folder.full_path(&session.seed);
            let warning = format!("{node} has left the cluster; if its disk is used again, delete {path} there");
            session.events.warning(warning);
            return Ok(());
        }
        if session.is_dead(node) {
            return Err(Problem::new("it does not answer").into());
        }
        let programs = session.request.program_ids();
        let settings = ObjectSettings {
            seed: &session.seed,
            policy: &folder.policy,
            programs: &programs,
            leaves_uid_open: folder.leaves_uid_open,
        };
        session.log.apply_if_absent(&Object::from(&settings.account())).await?;
        run::upload_injectors(session, settings, [folder.arch]).await?;
        let claims = Role::BOTH.map(|role| helper_claim(settings, folder, role));
        let first_claim = claims[0].metadata.name().to_owned();
        bind::to_folder(session, folder, claims, &first_claim).await?;

        let spare = target.node.map(placement::spare_carriers).unwrap_or_default();
        let mut spare = spare.into_iter().filter(|carrier| **carrier != folder.carrier).take(SPARE_CARRIERS);
        let mut carrier = &folder.carrier;
        loop {
            let failure = match wait::to_its_end(session, &helper(settings, folder, carrier, target, erasure)).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(fatal)) => return Err(Problem::new(fatal.message).into()),
                Err(failure) => failure,
            };
            match spare.next() {
                Some(next) if failure.fault == Fault::Carrier => carrier = next,
                _ => return Err(failure),
            }
        }
    }
}

fn helper_claim(settings: ObjectSettings, folder: &Folder, role: Role) -> PersistentVolumeClaim {
    let suffix = format!("-helper-{}-{}", folder.id(settings.seed), role.word());
    let spec = Some(objects::claim_spec(settings.seed, None));
    PersistentVolumeClaim { metadata: settings.metadata(&suffix, Component::Storage), spec, status: None }
}

/// The pod that empties `folder`.
fn helper(settings: ObjectSettings, folder: &Folder, carrier: &str, target: Target, erasure: Erasure) -> Pod {
    let arguments = match erasure {
        Erasure::UnlessAnothers(id) => vec!["clear", "--seed", id],
        Erasure::Thorough | Erasure::Forced => vec!["clear"],
    };
    let mut draft = Draft::injector(settings, folder.arch, carrier, &folder.pull_secrets, &arguments);
    let claims = Role::BOTH.map(|role| (role, helper_claim(settings, folder, role).metadata.name().to_owned()));
    objects::mount_claims(&mut draft, claims.into_iter());
    let network = if folder.on_host_network { Network::OfTheHost } else { Network::OfPods };
    short_lived::place(&mut draft, target, network);
    short_lived::pod(settings, "helper", short_lived::finish(&draft, Component::Helper))
}

/// Waits for the claims and volumes that were deleted to go, which they do only after their pods.
pub async fn await_removal(session: &Session) -> Result<()> {
    if !session.log.has(&Change::DeletedStorage) {
        return Ok(());
    }
    let mut lingering = Vec::new();
    let have_gone = async || {
        lingering = being_deleted(session).await?;
        Ok(lingering.is_empty())
    };
    wait::until(session, have_gone).await?;
    let problem = Problem::new("these have not gone in time:").details(lingering).hint("look at their finalizers");
    Ok(problem.fail_if_it_has_details()?)
}

async fn being_deleted(session: &Session) -> Result<Vec<String>> {
    let Session { api, seed, .. } = session;
    let claims = api.list::<PersistentVolumeClaim>(&Filter::labels(seed.selector())).await;
    let claims = unless_forbidden(claims).doing("list the seed's claims")?.unwrap_or_default();
    let volumes = survey::volumes(api, seed).await?;
    let all = claims.iter().map(Object::from).chain(volumes.iter().map(Object::from));
    Ok(all.filter(Object::is_terminating).map(|object| object.key().to_string()).collect())
}

/// Names each folder with its node and the reason.
pub fn uncleared(seed: &Seed, folders: Vec<(Folder, Problem)>) -> Option<Problem> {
    let named =
        folders.into_iter().map(|(folder, why)| (format!("{} on {}", folder.full_path(seed), folder.host.node), why));
    Problem::new("these folders could not be emptied").including_each(named).if_it_has_details()
}

/// A StorageClass may keep a volume after its claim has gone. Such a volume is the site's, so it is only named.
pub async fn warn_of_retained(session: &Session, running: &Running) {
    for claim in running.inventory.all::<PersistentVolumeClaim>().filter_map(|claim| claim.spec) {
        let is_of_a_class = claim.storage_class_name.is_some_and(|class| !class.is_empty());
        if is_of_a_class
            && let Some(name) = claim.volume_name
            && let Ok(Some(volume)) = session.api.get::<PersistentVolume>(&name).await
            && volume.spec.and_then(|spec| spec.persistent_volume_reclaim_policy).as_deref() == Some("Retain")
        {
            let warning = format!("its StorageClass retains the volume {name}, so that stays, with the images on it");
            session.events.warning(warning);
        }
    }
}
