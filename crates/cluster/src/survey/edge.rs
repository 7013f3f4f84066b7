//! Where the client's errors and an interrupt become faults.

use crate::model::{Failure, Fault, Result};
use ociseed_base::{Interrupted, Problem};
use ociseed_kube::{ApiError, Cause};
use std::fmt::Display;

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let fault = match error.cause {
            Cause::Refused(refusal) => return Self::refused(refusal, &error.to_string()),
            Cause::NotFound => Fault::NotFound,
            Cause::TooLarge => Fault::TooLarge,
            Cause::EtcdFull => Fault::EtcdFull,
            Cause::Unavailable => Fault::Unanswered,
            _ => Fault::Other,
        };
        let failure = Self::new(fault, Problem::new(error.to_string()));
        if error.is_of_a_webhook() {
            return failure
                .hint("that webhook is down: fix it, or leave the seed's namespace out of its namespaceSelector");
        }
        failure
    }
}

impl From<Interrupted> for Failure {
    fn from(interrupted: Interrupted) -> Self {
        Self::new(Fault::Interrupted, Problem::new(interrupted.to_string()))
    }
}

pub trait Doing<T> {
    /// Words a failure as "cannot WHAT: CAUSE".
    fn doing(self, what: impl Display) -> Result<T>;
}

impl<T> Doing<T> for Result<T, ApiError> {
    fn doing(self, what: impl Display) -> Result<T> {
        self.map_err(|error| Failure::from(error).about(&format!("cannot {what}")))
    }
}
