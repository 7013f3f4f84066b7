//! Has admission judge one object as it will in the real run, although its namespace or account may not exist yet.

use super::session::Session;
use crate::model::{Component, Failure, Fault, Observed, Result, SeedSpec};
use crate::pods::{ObjectSettings, admission, short_lived};
use crate::survey::{self, Doing};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use ociseed_kube::{ApiError, Cause, Key, Kind, Object, Refusal};
use serde::de::{DeserializeOwned, IgnoredAny};

/// Like the controllers that make our lasting pods, it may create any pod and use no security context constraint.
const CONTROLLER: &str = "system:serviceaccount:kube-system:replicaset-controller";

pub struct Rehearsal<'a> {
    pub session: &'a Session,
    pub observed: &'a Observed,
    pub spec: &'a SeedSpec,
}

pub enum Verdict<T> {
    /// As admission would change it.
    Admitted(T),
    Refused(Failure),
    /// The object exists, or the objection is only to the dry run.
    Unknown,
}

impl Rehearsal<'_> {
    /// Each distinct one once.
    pub async fn refusals(&self, samples: Vec<Object>) -> Result<Vec<Failure>> {
        let mut refusals = Vec::new();
        for verdict in try_join_all(samples.into_iter().map(|sample| self.judge::<IgnoredAny>(sample))).await? {
            if let Verdict::Refused(failure) = verdict
                && !refusals.contains(&failure)
            {
                refusals.push(failure);
            }
        }
        Ok(refusals)
    }

    pub async fn judge<T: DeserializeOwned>(&self, sample: Object) -> Result<Verdict<T>> {
        if self.exists(&sample.key()) {
            return Ok(Verdict::Unknown);
        }
        let error = match self.dry_run(&sample).await {
            Ok(admitted) => return Ok(Verdict::Admitted(admitted)),
            Err(error) => error,
        };
        if self.is_only_against_the_dry_run(&sample, &error).await {
            return Ok(Verdict::Unknown);
        }
        let seed = &self.spec.seed;
        let failure = match (&error.cause, sample.pod()) {
            (Cause::Conflict, _) => Failure::new(Fault::Refused(Refusal::Other), seed.name_clash(&sample.key())),
            (Cause::Refused(_), Some(pod)) => admission::explain_refusal(seed, &pod, error.into()),
            (Cause::Refused(_), None) => error.into(),
            _ => return Err(error).doing(format!("try out {}", sample.key())),
        };
        Ok(Verdict::Refused(failure))
    }

    async fn dry_run<T: DeserializeOwned>(&self, sample: &Object) -> Result<T, ApiError> {
        let mut api = self.session.api.clone();
        if !self.has_namespace() {
            api = api.in_namespace(&self.observed.stand_in.namespace);
        }
        // OpenShift admits a pod if its account or its maker may use a fitting constraint, and an admin may use all.
        let is_made_by_a_controller = sample.kind == Kind::Pod && !Component::Pull.includes(&sample.metadata);
        if is_made_by_a_controller && self.observed.is_openshift {
            match api.dry_run_as(Some(CONTROLLER), sample.clone()).await {
                // The user may not impersonate.
                Err(error) if error.cause == Cause::Refused(Refusal::Permission) => {}
                outcome => return outcome,
            }
        }
        api.dry_run(sample.clone()).await
    }

    async fn is_only_against_the_dry_run(&self, sample: &Object, error: &ApiError) -> bool {
        use Refusal::{LimitRange, NoServiceAccount, OverQuota, Permission, PodSecurity, Scc, UnstatedAmounts};
        match error.cause {
            // The check of permissions has already told of these.
            Cause::Refused(Permission | NoServiceAccount) => true,
            // The new namespace will not have the objects or the limits of the one that stands in for it.
            Cause::Conflict | Cause::Refused(OverQuota | UnstatedAmounts | LimitRange | PodSecurity) => {
                !self.has_namespace()
            }
            // Until the seed has its account, another one stands in, which lacks what was granted to it.
            Cause::Refused(Scc) if !self.has_account() => {
                let Some(pod) = sample.pod() else { return false };
                survey::account_may_use_scc(&self.session.api, &self.spec.seed, admission::needed_scc(&pod)).await
            }
            _ => false,
        }
    }

    pub fn pod_of(&self, template: &PodTemplateSpec) -> Object {
        self.pod(short_lived::pod(ObjectSettings::of(self.spec), "rehearsal", template.clone()))
    }

    /// Refusals quote the name, so one name lets equal refusals be told once.
    pub fn pod(&self, mut pod: Pod) -> Object {
        pod.metadata.name = Some(format!("{}-rehearsal", self.spec.seed.name));
        if !self.has_account() {
            pod.spec.get_or_insert_default().service_account_name = Some("default".into());
        }
        Object::from(&pod)
    }

    pub fn exists(&self, key: &Key) -> bool {
        self.observed.running.inventory.objects.contains_key(key) || self.session.log.exists(key)
    }

    fn has_account(&self) -> bool {
        self.exists(&Key::new(Kind::ServiceAccount, &self.spec.seed.name))
    }

    /// What a namespace that is yet to be made will say to the host network. No dry run can show that.
    pub fn new_namespace_refusal(&self) -> Option<Failure> {
        let level = self.spec.settings.policy.pod_security.as_ref()?;
        if self.has_namespace() || level == "privileged" {
            return None;
        }
        Some(Failure::refused(
            Refusal::PodSecurity,
            &format!("PodSecurity \"{level}\" does not allow the host network"),
        ))
    }

    pub fn has_namespace(&self) -> bool {
        self.session.log.has_begun() || !self.observed.lacks_namespace()
    }
}
