//! Where self-repair joins a run.

use super::rights::{self, Rules};
use super::{objects, plan};
use crate::feature::{Feature, Scene};
use crate::model::{Component, Failure, Fault, NamespaceState, Node, OwnPod, Record, Result, Running, Seed, SeedSpec};
use crate::run::{Needs, Rehearsal, Session, wait};
use crate::survey::{self, Doing};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_kube::{Cause, Filter, Key, Kind, Object, PodState};
use serde::de::IgnoredAny;

#[derive(Default)]
pub struct SelfRepairing;

#[async_trait(?Send)]
impl Feature for SelfRepairing {
    /// The roles are not among them, since few users may list such.
    fn objects(&self, spec: &SeedSpec) -> Vec<Object> {
        let Some(planned) = &spec.self_repair else { return Vec::new() };
        let mut all = vec![objects::account(spec)];
        all.extend(objects::network_policy(spec));
        all.push(objects::deployment(spec, planned));
        all.extend(objects::budget(spec));
        all
    }

    fn flags(&self, spec: &SeedSpec, _: &Running) -> Vec<(&'static str, String)> {
        if spec.self_repair.is_some() { vec![("--self-repair", "on".into())] } else { Vec::new() }
    }

    fn problems(&self, record: &Record, running: &Running, nodes: &[Node]) -> Vec<Problem> {
        let spec = &record.spec;
        let Some(planned) = &spec.self_repair else { return Vec::new() };
        let mut problems = Vec::new();
        let pods = running.pods_of(Component::Repair);
        if !pods.clone().any(|pod| pod.is_ready() && !running.is_stranded(pod)) {
            problems.push(Problem::new("no pod of its self-repair is ready"));
        }
        let stuck = pods.filter(|pod| cannot_pull(pod) && !running.is_stranded(pod));
        let stuck = stuck.filter_map(|pod| pod.node().map(String::from));
        problems.extend(Problem::new("its self-repair cannot pull on these nodes").details(stuck).if_it_has_details());
        if !nodes.is_empty() && plan::pods_for(spec, planned.arch, nodes) != planned.pods {
            problems.push(Problem::new("the number of its self-repair's pods no longer fits the nodes"));
        }
        problems
    }

    async fn obstacles(&self, rehearsal: &Rehearsal<'_>) -> Result<Vec<Problem>> {
        let Rehearsal { session, observed, spec } = *rehearsal;
        let Some(planned) = &spec.self_repair else { return Ok(Vec::new()) };
        if !needs_other_rights(spec, &observed.running) {
            return Ok(Vec::new());
        }
        let mut problems = Vec::new();
        if spec.is_pinned() {
            let problem = Problem::new("--self-repair needs a pod network, and this seed must do without one");
            problems.push(problem.hint("add it once the network plugin is installed"));
        }
        if observed.nodes.as_ref().is_some_and(|nodes| !nodes.iter().any(|node| plan::can_run(node, planned.arch))) {
            let problem =
                Problem::new(format!("the program for --self-repair is for {}, and no node is", planned.arch));
            problems.push(problem.hint("name one for the nodes with --program FILE"));
        }
        let (_, mut template) = objects::template(spec, planned);
        template.spec.get_or_insert_default().service_account_name = Some(spec.seed.name.clone());
        for refusal in rehearsal.refusals(vec![rehearsal.pod_of(&template)]).await? {
            problems.push(*refusal.about("the pods of --self-repair are refused").problem);
        }
        let [cluster_role, ..] = rights::objects(spec, None);
        match session.api.dry_run::<IgnoredAny>(cluster_role).await {
            Err(error) if matches!(error.cause, Cause::Refused(_)) => {
                let problem = Problem::new(format!("--self-repair needs roles that you may not make: {error}"));
                problems.push(problem.hint("have an admin of the cluster run this command"));
            }
            Err(error) if error.cause == Cause::Conflict => {}
            outcome => {
                outcome.doing("try out the role of self-repair")?;
            }
        }
        Ok(problems)
    }

    async fn retire(&self, scene: Scene<'_>, spec: &SeedSpec) -> Vec<Key> {
        if spec.self_repair.is_some() {
            return Vec::new();
        }
        let Err(failure) = take_away(scene.session, &scene.observed.running).await else { return Vec::new() };
        scene.session.events.warning(failure.about("self-repair still has its roles").problem.to_string());
        // By its account, the next run knows that there is something to remove.
        vec![objects::key(&spec.seed, Kind::ServiceAccount)]
    }

    async fn complete(&self, scene: Scene<'_>, spec: &SeedSpec) -> Result<()> {
        let Scene { session, observed, .. } = scene;
        let Some(planned) = &spec.self_repair else { return Ok(()) };
        // The account comes first, since it stands for the roles.
        session.log.apply(&objects::account(spec)).await?;
        if !session.request.is_by_the_watch() {
            grant(session, spec, &observed.running).await?;
        }
        for object in self.objects(spec) {
            session.log.apply(&object).await?;
        }

        // A kubelet backs off for minutes from a pull that has failed, as before its node had a relay.
        let filter = Filter::labels(spec.seed.selector_of(Component::Repair));
        for pod in session.api.list::<Pod>(&filter).await.doing("list the pods of self-repair")? {
            if cannot_pull(&pod) {
                session.discard(&pod).await?;
            }
        }
        let (revision, _) = objects::template(spec, planned);
        if !observed.running.pods_of(Component::Repair).any(|pod| pod.revision() == Some(&revision) && pod.is_ready()) {
            session.events.step("Starting self-repair");
        }
        let makers = [objects::deployment_key(&spec.seed).name];
        let is_ready = |pod: &Pod| pod.is_ready();
        let has_one = |pods: &[&Pod]| pods.iter().any(|pod| pod.is_ready()).then_some(());
        let started = wait::pods(session, &makers, &revision, |_| true, Needs::Several(&is_ready), has_one).await;
        started.map_err(|failure| failure.about("self-repair does not start"))
    }

    async fn remove(&self, session: &Session, running: &Running, _: Option<&[Node]>) -> Result<Option<Problem>> {
        match take_away(session, running).await {
            Ok(()) => Ok(None),
            Err(failure) if session.request.command.is_forced() => Ok(Some(*failure.problem)),
            Err(failure) => Err(failure.hint("an admin of the cluster may remove the roles of self-repair")),
        }
    }
}

fn cannot_pull(pod: &Pod) -> bool {
    pod.waiting().is_some_and(|(reason, _)| ["ErrImagePull", "ImagePullBackOff"].contains(&reason))
}

fn needs_other_rights(spec: &SeedSpec, running: &Running) -> bool {
    let old = running.finished_spec().filter(|old| old.self_repair.is_some());
    old.is_none_or(|old| Rules::of(old) != Rules::of(spec))
}

/// What an admin has granted stays when somebody else changes the seed.
async fn grant(session: &Session, spec: &SeedSpec, running: &Running) -> Result<()> {
    let namespace_uid = match survey::namespace(&session.api).await? {
        NamespaceState::Present(metadata) => metadata.uid,
        NamespaceState::Absent | NamespaceState::Hidden => None,
    };
    for object in rights::objects(spec, namespace_uid) {
        match session.log.apply(&object).await {
            Ok(_) => {}
            Err(Failure { fault: Fault::Refused(_), .. }) if !needs_other_rights(spec, running) => break,
            Err(failure) => return Err(failure),
        }
    }
    Ok(())
}

/// Stops the pods, and deletes the roles. The rest goes with the seed's other objects.
async fn take_away(session: &Session, running: &Running) -> Result<()> {
    let seed = &session.seed;
    if !has_had_it(seed, running) {
        return Ok(());
    }
    session.events.step("Removing self-repair");
    session.log.remove(&objects::deployment_key(seed)).await?;
    for key in rights::keys(seed) {
        session.log.remove(&key).await?;
    }
    wait::gone(session, |pod| Component::Repair.includes(&pod.metadata)).await
}

fn has_had_it(seed: &Seed, running: &Running) -> bool {
    let account = running.inventory.objects.get(&objects::key(seed, Kind::ServiceAccount));
    account.is_some() || running.spec().is_some_and(|old| old.self_repair.is_some())
}
