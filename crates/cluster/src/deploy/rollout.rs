//! The steps of a run. `up`, `add`, `rm`, `prune`, `repair` and `load` all take these.

use super::attempt::{Attempt, Seeded};
use super::conclude::conclude;
use super::converge::{Converge, Phase};
use super::open;
use super::outcome::Outcome;
use super::preflight::Preflight;
use crate::chunks::{self, Payload, transport};
use crate::features::Features;
use crate::gate::Gate;
use crate::health::{self, advice};
use crate::model::{Content, Expose, Failure, Fault, Found, Observed, Record, Result, Route, Saving, SeedSpec};
use crate::placement::{Tried, hazards, replicas};
use crate::plan::{self, checks};
use crate::recovery;
use crate::run::{CommitState, Session};
use crate::stream::Allowance;
use ociseed_base::{Problem, refuse_for};
use ociseed_images::Images;

/// Start with [`Self::steps`].
pub struct Rollout<'a> {
    pub session: &'a Session,
    /// Asks before anything is lost.
    gate: &'a Gate,
    /// The images with their bytes, for the steps that upload.
    pub payload: Payload,
    /// What the decisions need to know of those images.
    pub content: Content,
    pub observed: Observed,
    pub features: Features,
    /// The nodes, carriers and routes that have failed in this run. `resolve` does not choose them again.
    tried: Tried,
}

impl<'a> Rollout<'a> {
    /// Reads the cluster while it packs. It changes nothing. `old` is the seed that the command goes on from, if it has read that.
    pub async fn survey(session: &'a Session, gate: &'a Gate, images: Images, old: Option<&SeedSpec>) -> Result<Self> {
        let (payload, content, observed) = session.guard(Box::pin(open::survey(session, images, old))).await?;
        Ok(Self { session, gate, payload, content, observed, features: Features::default(), tried: Tried::default() })
    }

    /// Makes the seed what was asked for, or leaves it as it was.
    pub async fn run(mut self) -> Result<Outcome> {
        let seeded = self.bring_up().await;
        Box::pin(conclude(self.converge(), seeded)).await
    }

    /// The caller must end the run, with `conclude` or `take_back`.
    pub async fn bring_up(&mut self) -> Result<Seeded> {
        let session = self.session;
        let outcome = session.guard(Box::pin(self.steps())).await;
        match outcome {
            Err(Failure { fault: Fault::NoCopy, .. }) if session.request.command.restores() => {
                Err(advice::no_copy(&session.seed, &self.observed).into())
            }
            outcome => outcome,
        }
    }

    async fn steps(&mut self) -> Result<Seeded> {
        let request = &self.session.request;
        if request.command.only_pulls() {
            return Box::pin(self.use_the_running_seed()).await;
        }
        self.ensure_there_is_something_to_restore()?;
        let problems = Box::pin(self.check_and_lock()).await?;
        let spec = Box::pin(self.preflight(problems)).await?;
        self.warn_about(&spec);
        self.confirm_losses(&spec).await?;
        let seeded = if request.dry_run { Seeded::planned(spec) } else { Box::pin(self.try_each_spec(spec)).await? };
        if let Some(shortfall) = replicas::shortfall(&seeded.spec, &request.command) {
            self.session.events.warning(shortfall);
        }
        Ok(seeded)
    }

    pub fn converge(&self) -> Converge<'_> {
        Converge {
            session: self.session,
            payload: &self.payload,
            content: &self.content,
            observed: &self.observed,
            features: &self.features,
        }
    }

    fn ensure_there_is_something_to_restore(&self) -> Result<()> {
        let Session { seed, request, .. } = self.session;
        let running = &self.observed.running;
        if !request.command.restores() {
            return Ok(());
        }
        if request.command.load().is_some() && self.content.images.is_empty() {
            return Err(advice::no_answer(seed).into());
        }
        let chunks = running.spec().map(chunks::files).unwrap_or_default();
        let gone =
            chunks.iter().map(|file| file.object.key()).filter(|key| !running.inventory.objects.contains_key(key));
        let gone: Vec<String> = gone.take(5).map(|key| format!("{key} is gone")).collect();
        if !gone.is_empty() {
            return Err(advice::no_copy(seed, &self.observed).details(gone).into());
        }
        Ok(())
    }

    fn problems(&self) -> Vec<Problem> {
        checks::problems(&self.session.request, &self.content, &self.observed)
    }

    fn resolve(&self) -> Result<SeedSpec, Problem> {
        plan::resolve(&self.session.request, &self.content, &self.observed, &self.tried)
    }

    /// Gives what is known to be in the way. If nothing is and this is no dry run, it takes the lock and reads the seed again.
    async fn check_and_lock(&mut self) -> Result<Vec<Problem>> {
        let session = self.session;
        let problems = self.problems();
        let Ok(spec) = self.resolve() else { return Ok(problems) };
        if session.request.dry_run || !problems.is_empty() {
            return Ok(problems);
        }
        let locked = async {
            self.observed.running = open::lock_and_read(session, &self.content, &self.observed).await?;
            open::begin(session, &self.observed).await
        };
        match locked.await {
            Ok(()) => {}
            // It joins the others that preflight finds.
            Err(Failure { fault: Fault::Refused(_), problem, .. }) => return Ok(vec![*problem]),
            Err(failure) => return Err(failure),
        }
        let silent_nodes = open::silent_nodes(session, &spec, &self.observed).await?;
        self.observed = open::with_dead_nodes(session, &self.observed, &silent_nodes);
        self.tried.nodes.extend(silent_nodes);
        Ok(self.problems())
    }

    /// The best spec that nothing has ruled out yet, with its chunks.
    pub async fn next_spec(&mut self) -> Result<SeedSpec> {
        let spec = self.resolve()?;
        self.packed(spec).await
    }

    /// Cuts the payload into chunks, if the spec needs those.
    async fn packed(&mut self, spec: SeedSpec) -> Result<SeedSpec> {
        let Session { request, events, .. } = self.session;
        let running = &self.observed.running;
        if spec.is_stream() || !request.command.has_sources() {
            return Ok(plan::with_deployment_name(spec, running));
        }
        let is_large_and_auto = spec.settings.via.is_none() && !self.content.is_small;
        let no_stream = if is_large_and_auto {
            transport::why_no_stream(request, &spec.settings, &self.observed, &self.tried)
        } else {
            None
        };
        let chunks = self.payload.chunks_for(&spec, no_stream, events).await?;
        Ok(plan::with_deployment_name(SeedSpec { storage: spec.storage.with_chunks(chunks), ..spec }, running))
    }

    /// Notes in `tried` what the failure rules out. Fails if no other spec could do better.
    fn learn(&mut self, failure: Failure, spec: &SeedSpec) -> Result<()> {
        plan::learn(failure, spec, &self.session.request, &self.observed, &mut self.tried)
    }

    /// Fails with `problems` and all others that it can find, or gives the first spec that admission allows.
    async fn preflight(&mut self, mut problems: Vec<Problem>) -> Result<SeedSpec> {
        for warning in checks::warnings(&self.session.request, &self.content, &self.observed) {
            self.session.events.warning(warning);
        }
        let mut spec = match self.first_with_room().await {
            Ok(spec) => spec,
            Err(failure) => return Err(Problem::all(problems, *failure.problem).into()),
        };
        let first = Preflight::new(self.converge(), &spec);
        let (obstacles, mut refusal, admits_critical_relays) =
            tokio::try_join!(first.obstacles(), first.route_refusal(), first.admits_critical_relays())?;
        problems.extend(obstacles);
        if admits_critical_relays && self.session.request.command.is_lasting() {
            self.observed.admits_critical_relays = true;
            spec = self.next_spec().await?;
        }
        while let Some(failure) = refusal {
            let next = match self.learn(failure, &spec) {
                Ok(()) => self.next_spec().await,
                Err(failure) => Err(failure),
            };
            spec = next.map_err(|none_left| Problem::all(problems.clone(), *none_left.problem))?;
            refusal = Preflight::new(self.converge(), &spec).route_refusal().await?;
        }
        refuse_for(problems)?;
        Ok(spec)
    }

    /// The first spec whose storage admission allows, and whose nodes are not known to lack the disk.
    async fn first_with_room(&mut self) -> Result<SeedSpec> {
        loop {
            let spec = self.next_spec().await?;
            match Preflight::new(self.converge(), &spec).storage_obstacle().await? {
                Some(failure) => self.learn(failure, &spec)?,
                None => return Ok(spec),
            }
        }
    }

    fn warn_about(&self, spec: &SeedSpec) {
        let Session { request, events, .. } = self.session;
        if !request.command.only_pulls()
            && let Some(note) = transport::outgrowth(spec, &self.observed.running)
        {
            events.note(note);
        }
        if spec.quota_fit.saving >= Saving::Relays
            && spec.route() == Route::NodePort
            && spec.settings.expose == Expose::Auto
        {
            events.note("The quota has no room for a relay on each node, so the seed gets a NodePort");
        }
        for hazard in hazards::warnings(spec, &request.command, &self.content, &self.observed) {
            events.warning(hazard.to_string());
        }
    }

    async fn confirm_losses(&self, spec: &SeedSpec) -> Result<()> {
        let (before, after) = self.converge().holdings(spec);
        self.gate.confirm(self.session, &before, Some(&after)).await?;
        Ok(())
    }

    /// Begins with `spec`, whose route admission is known to allow.
    async fn try_each_spec(&mut self, mut spec: SeedSpec) -> Result<Seeded> {
        let session = self.session;
        self.converge().apply(&spec, Phase::PrepareFeatures).await?;
        let allowance = Allowance::new(&self.payload.images);
        let mut admitted_route = spec.route();
        loop {
            if spec.route() != admitted_route {
                if let Some(refusal) = Preflight::new(self.converge(), &spec).route_refusal().await? {
                    spec = self.after_failure(refusal, &spec).await?;
                    continue;
                }
                admitted_route = spec.route();
            }
            let attempt =
                Attempt { converge: self.converge(), gate: self.gate, tried: &self.tried, allowance: &allowance };
            let failure = match Box::pin(attempt.run(&spec)).await {
                Err(failure) if session.commit_state() == CommitState::Reversible => failure,
                outcome => return outcome,
            };
            spec = if let Fault::Outdated(found) = &failure.fault {
                Box::pin(self.go_on_from_the_replicas(found, &spec)).await?
            } else {
                self.after_failure(failure, &spec).await?
            };
        }
    }

    /// The spec to try next. It may give up nothing that the user has not agreed to lose.
    async fn after_failure(&mut self, failure: Failure, failed: &SeedSpec) -> Result<SeedSpec> {
        self.session.events.failed();
        self.learn(failure.clone(), failed)?;
        let next = self.resolve()?;
        let (before, after) = self.converge().holdings(&next);
        if let Err(loss) = self.gate.check(&before, &after) {
            return Err(failure.problem.including(loss).into());
        }
        if let Some(remark) = plan::remark(failed, &failure, &next) {
            self.session.events.note(remark);
        }
        self.packed(next).await
    }

    /// For where the replicas have something that the record does not say. Gives the spec to try next.
    async fn go_on_from_the_replicas(&mut self, found: &Found, last: &SeedSpec) -> Result<SeedSpec> {
        let Session { request, events, .. } = self.session;
        let record = Record::finished(last, &plan::revision(last));
        self.observed.running = recovery::adopt(&self.observed.running, found, record, &request.command)?;
        if let (Some(index), Some(old)) = (&found.index, self.observed.running.spec()) {
            events.note("The replicas have what no record tells of, so the run goes on from that");
            if !request.command.has_sources() {
                self.content = Content::of_the_running(old, index.clone());
            }
        }
        refuse_for(self.problems())?;
        self.tried.kept = None;
        let spec = self.next_spec().await?;
        self.confirm_losses(&spec).await?;
        Ok(spec)
    }

    /// For a plain `load` with no sources. It adds only temporary replicas, and the features that are asked for.
    async fn use_the_running_seed(&mut self) -> Result<Seeded> {
        let session = self.session;
        let has_seed = self.observed.running.finished().is_some();
        refuse_for(if has_seed { self.check_and_lock().await? } else { self.problems() })?;
        let status = health::inspect(&session.api, &session.seed).await?;
        // Trouble on some node is for that node's row of the table.
        if (status.images.is_empty() || !has_seed)
            && let Some(trouble) = status.trouble()
        {
            return Err(trouble.into());
        }
        self.content.images = status.images;

        let mut spec = self.resolve()?;
        self.warn_about(&spec);
        let preflight = Preflight::new(self.converge(), &spec);
        refuse_for(preflight.obstacles_of_features().await?)?;
        if session.request.dry_run {
            return Ok(Seeded::planned(spec));
        }
        if let Some(clash) = preflight.clash().await? {
            return Err(clash.into());
        }
        self.converge().apply_all(&spec, &[Phase::PrepareFeatures, Phase::Spread]).await?;
        loop {
            match self.converge().start_features(&spec).await {
                Ok(_) => return Ok(Seeded::planned(spec)),
                Err(failure) if matches!(failure.fault, Fault::RelayCarrier(_)) => self.learn(failure, &spec)?,
                Err(failure) => return Err(failure),
            }
            spec = self.resolve()?;
        }
    }
}
