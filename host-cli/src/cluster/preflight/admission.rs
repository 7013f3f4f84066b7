//! A server-side dry run of a seed's objects: Pod Security, admission policies, quotas and limit ranges.

use crate::cluster::api::{Api, ApiError, Kind, Object};
use crate::cluster::apply::foreign;
use crate::cluster::diagnose;
use crate::cluster::seed::Seed;
use crate::problem::Problem;
use anyhow::{Context, Result};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use serde::de::{DeserializeOwned, IgnoredAny};

/// Where objects are tried while their own namespace does not exist.
const STAND_IN: &str = "default";

pub struct Rehearsal<'a> {
    pub api: &'a Api,
    pub seed: &'a Seed,
    pub has_namespace: bool,
    pub has_account: bool,
}

impl Rehearsal<'_> {
    /// Each distinct objection once.
    pub async fn objections(&self, objects: &[Object]) -> Result<Vec<Problem>> {
        let verdicts = join_all(objects.iter().map(|object| self.judge::<IgnoredAny>(object))).await;
        let mut problems = Vec::new();
        for (object, verdict) in objects.iter().zip(verdicts) {
            let problem = match verdict {
                Ok(_) => continue,
                Err(error) if self.is_artefact(&error) => continue,
                Err(error) if error.code() == Some(409) => foreign(&object.key, self.seed),
                Err(error) if error.is_refusal() => diagnose::refusal(&error.to_string()),
                Err(error) => return Err(error).with_context(|| format!("cannot try out {}", object.key)),
            };
            problems.extend((!problems.contains(&problem)).then_some(problem));
        }
        Ok(problems)
    }

    /// The pod as admission would change it. `None` if it is refused.
    pub async fn admitted(&self, pod: &Object) -> Result<Option<Pod>> {
        match self.judge(pod).await {
            Err(error) if error.is_refusal() || error.code() == Some(409) || self.is_artefact(&error) => Ok(None),
            outcome => outcome.map(Some).with_context(|| format!("cannot try out {}", pod.key)),
        }
    }

    async fn judge<T: DeserializeOwned>(&self, object: &Object) -> Result<T, ApiError> {
        let mut object = object.clone();
        if object.key.kind == Kind::Pod && !self.has_account {
            object.body["spec"]["serviceAccountName"] = "default".into();
        }
        match self.has_namespace || !object.key.kind.is_namespaced() {
            true => self.api.rehearse(&object).await,
            false => self.api.in_namespace(STAND_IN).rehearse(&object).await,
        }
    }

    /// An objection to the rehearsal, or one that the check of permissions has already made.
    fn is_artefact(&self, error: &ApiError) -> bool {
        let says = |words: &str| error.to_string().contains(words);
        let is_about_stand_in =
            error.code() == Some(409) || ["quota", "usage per", "PodSecurity"].into_iter().any(says);
        says("error looking up service account")
            || says("cannot create resource")
            || (!self.has_namespace && is_about_stand_in)
    }
}
