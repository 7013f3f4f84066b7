//! The watch's loop: look, decide, repair, and say what has happened.

use super::metrics::Metrics;
use super::schedule::{Decision, Schedule};
use super::sight::{self, Sight};
use crate::health::{self, Status};
use crate::history::{self, Provenance};
use crate::model::{Failure, Fault, Initiator, Node, Record, Request, Result};
use crate::run::Session;
use crate::self_repair;
use futures::{FutureExt, StreamExt};
use ociseed_base::{Events, Interrupt, Interrupted, Problem};
use ociseed_kube::controller::{self, Announcer, Severity, Trigger};
use ociseed_kube::{Api, Filter, Kind};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Changes come in bursts, and one look is enough for each.
const GATHERING: Duration = Duration::from_secs(1);
/// After a look that has failed, and while another run has the lock.
const RETRY_AFTER: Duration = Duration::from_secs(15);
/// Leases are left out, since they change every few seconds during any run.
const WATCHED: [Kind; 11] = [
    Kind::Pod,
    Kind::DaemonSet,
    Kind::Service,
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::PersistentVolumeClaim,
    Kind::NetworkPolicy,
    Kind::PodDisruptionBudget,
    Kind::ConfigMap,
    Kind::Secret,
    Kind::ServiceAccount,
];

pub struct WatchOptions {
    /// How long a replica waits for a node that is down or drained.
    pub node_grace: Duration,
    pub metrics_port: Option<u16>,
}

struct Watcher<'a> {
    api: &'a Api,
    request: &'a Request,
    events: &'a Events,
    interrupt: &'a Interrupt,
    announcer: Announcer,
    metrics: Metrics,
    schedule: RefCell<Schedule>,
    /// So that a state which lasts is told once.
    last_told: RefCell<String>,
}

/// Goes on until an interrupt, and takes back a repair that is under way then. `request` is that of a `repair`.
pub async fn watch(
    api: &Api,
    request: &Request,
    options: &WatchOptions,
    events: &Events,
    interrupt: &Interrupt,
) -> Result<()> {
    let watcher = Watcher {
        api,
        request,
        events,
        interrupt,
        announcer: Announcer::new(api, "ociseed/repair", &Record::key(&request.seed)),
        metrics: Metrics::default(),
        schedule: RefCell::new(Schedule::new(options.node_grace)),
        last_told: RefCell::default(),
    };
    if let Some(port) = options.metrics_port {
        watcher.metrics.serve(port).await?;
    }
    events.note(format!("Watching the seed {} and the nodes", request.seed));
    controller::run(watcher.triggers(), async || Box::pin(watcher.reconcile()).await).await;
    Ok(())
}

impl<'a> Watcher<'a> {
    fn triggers(&self) -> Vec<Trigger<'a>> {
        let mut triggers = vec![self.interrupt.wait().map(drop).into_stream().boxed_local()];
        let essence = |node| Node::of(node).as_ref().map(sight::essence).unwrap_or_default();
        triggers.push(controller::changes_of_nodes(self.api, essence));
        for kind in WATCHED {
            // The site's own policies decide what ours must be.
            let filter = match kind {
                Kind::NetworkPolicy => Filter::default(),
                _ => Filter::labels(self.request.seed.selector()),
            };
            triggers.push(controller::changes_of(self.api, kind, &filter));
        }
        triggers
    }

    /// Gives the time until the next look.
    async fn reconcile(&self) -> Result<Duration, Interrupted> {
        let seen = tokio::select! {
            biased;
            interrupted = self.interrupt.wait() => return Err(interrupted),
            seen = sleep(GATHERING).then(|()| self.look()) => seen,
        };
        let Some(status) = seen else { return Ok(RETRY_AFTER) };
        let decision = self.schedule.borrow_mut().decide(&Sight::of(&status), Instant::now());
        match decision {
            Decision::LookAgainIn(pause) => Ok(pause),
            Decision::Repair { given_up } => Ok(Box::pin(self.repair(&status, given_up)).await),
        }
    }

    async fn look(&self) -> Option<Status> {
        let seen = Box::pin(health::inspect(self.api, &self.request.seed)).await;
        self.metrics.note(seen.as_ref().ok());
        let status = match seen {
            Ok(status) => status,
            Err(failure) => {
                self.tell_once(failure.problem.to_string());
                return None;
            }
        };
        if let Err(failure) = self_repair::adjust_budgets(self.api, &status.spec, &status.cluster_nodes).await {
            self.events.warning(failure.problem.to_string());
        }
        match status.trouble() {
            None => {
                self.tell_once("The seed is healthy".into());
            }
            // Those that a repair fixes get their Event with that repair.
            Some(trouble) => {
                let sight = Sight::of(&status);
                let is_left_alone = !sight.needs_repair && sight.awaited.is_empty();
                if self.tell_once(trouble.to_string()) && is_left_alone {
                    self.announce(Severity::Warning, "NeedsAPerson", &trouble.to_string()).await;
                }
            }
        }
        Some(status)
    }

    /// Gives the time until the next look.
    async fn repair(&self, status: &Status, given_up: BTreeSet<String>) -> Duration {
        let request = Request { initiator: Initiator::Watch { given_up }, ..self.request.clone() };
        let session = Session::new(self.api, request, self.events, self.interrupt);
        let outcome = Box::pin(self.lock_and_repair(&session, status)).await;
        // A Lease that cannot be deleted expires.
        let _ = session.close().await;
        match outcome {
            Err(Failure { fault: Fault::Interrupted, .. }) => return Duration::ZERO,
            Err(Failure { fault: Fault::Busy, problem, .. }) => {
                self.events.note(format!("Standing back, since {problem}"));
                self.schedule.borrow_mut().note_another_run();
                return RETRY_AFTER;
            }
            Err(failure) => {
                self.metrics.failed_repairs.inc();
                let problem = Problem::new("the repair has failed").including(*failure.problem).to_string();
                self.events.warning(&problem);
                self.announce(Severity::Warning, "RepairFailed", &problem).await;
            }
            Ok(()) => {
                self.events.note("The repair has ended");
                self.announce(Severity::Normal, "Repaired", &causes(status)).await;
            }
        }
        self.metrics.repairs.inc();
        self.schedule.borrow_mut().note_repair(Instant::now());
        Duration::ZERO
    }

    async fn lock_and_repair(&self, session: &Session, seen: &Status) -> Result<()> {
        session.guard(Box::pin(session.lock(&seen.spec.settings.policy))).await?;
        // Another run may have ended between the look and the lock, and its work may be what was seen.
        let now = session.guard(Box::pin(health::inspect(self.api, &session.seed))).await?;
        let sight = Sight::of(&now);
        let is_needless = !sight.needs_repair && !sight.could_be_safer && sight.awaited.is_empty();
        if now.spec != seen.spec || is_needless {
            return Err(Failure::new(Fault::Busy, Problem::new("the seed has changed meanwhile")));
        }
        let outcome = crate::repair(&session.for_a_run(session.request.clone())).await?;
        history::record(session, &outcome, Provenance::of("repair")).await;
        Ok(())
    }

    /// Gives false if that was the last thing told.
    fn tell_once(&self, text: String) -> bool {
        let is_news = self.last_told.replace(text.clone()) != text;
        if is_news {
            self.events.note(text);
        }
        is_news
    }

    async fn announce(&self, severity: Severity, reason: &str, note: &str) {
        if let Err(error) = self.announcer.announce(severity, reason, note).await {
            self.events.warning(format!("cannot write an Event: {error}"));
        }
    }
}

/// Why a seed with this status is repaired.
fn causes(status: &Status) -> String {
    let mut causes: Vec<String> = status.problems.iter().map(|trouble| trouble.problem.lines().join(" ")).collect();
    for risk in status.risks.iter().filter(|risk| risk.kind.follows_the_nodes()) {
        causes.push(risk.message.clone());
    }
    format!("The repair was for this: {}", causes.join("; "))
}
