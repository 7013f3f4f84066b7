//! Asks the user, and remembers what they have agreed to lose.

use super::holding::Holding;
use super::judge::{Verdict, judge, listing};
use super::losses::{Loss, Lost, losses};
use crate::model::{Command, Result};
use crate::needs::{self, Needs, Scope};
use crate::run::Session;
use ociseed_base::Problem;
use std::cell::RefCell;
use std::collections::BTreeSet;
use tokio::sync::OnceCell;

/// Shows that all which a commit or a removal takes from the seed has passed the gate.
pub struct Confirmed(());

impl Confirmed {
    /// For an undo, which empties only the folders that its own run has filled.
    pub fn for_what_this_run_made() -> Self {
        Self(())
    }
}

/// One for each run.
#[derive(Default)]
pub struct Gate {
    scope: Scope,
    needs: OnceCell<Needs>,
    confirmed: RefCell<BTreeSet<Lost>>,
}

/// For losses that no comparison of two seeds shows, such as a Helm release. The user is asked, unless this is a dry run.
pub async fn confirm_losses(session: &Session, heading: &str, lost: Vec<Lost>) -> Result<Confirmed> {
    let losses: Vec<Loss> = lost.into_iter().map(Loss::from).collect();
    let problem = listing(heading, &losses.iter().collect::<Vec<_>>());
    let request = &session.request;
    let ask = async { Ok(session.events.confirm(problem, request.is_confirmed || request.dry_run).await?) };
    session.guard(Box::pin(ask)).await?;
    Ok(Confirmed(()))
}

impl Gate {
    pub fn with_scope(scope: Scope) -> Self {
        Self { scope, ..Self::default() }
    }
    /// It searches the cluster only once.
    pub async fn needs(&self, session: &Session) -> &Needs {
        self.needs.get_or_init(|| needs::search_in(&session.api, &session.seed, &self.scope)).await
    }

    /// Who needs the seed as a whole.
    pub async fn users_of(&self, session: &Session, seed: &Holding) -> Vec<String> {
        losses(seed, None, self.needs(session).await).into_iter().flat_map(|loss| loss.users).collect()
    }

    /// Returns once the user has agreed to all that `old` would lose by becoming `new`. Nothing is asked twice.
    pub async fn confirm(&self, session: &Session, old: &Holding, new: Option<&Holding>) -> Result<Confirmed> {
        let request = &session.request;
        let unsearched = Needs::default();
        let loses_content = self.unconfirmed(old, new, &unsearched).iter().any(|loss| loss.what.is_content());
        // The search takes a while in a large cluster, and `up --yes` goes on whatever it finds.
        let is_decided = request.is_confirmed && new.is_some() && matches!(request.command, Command::Up);
        let needs = if loses_content && !is_decided { self.needs(session).await } else { &unsearched };

        let losses = self.unconfirmed(old, new, needs);
        for verdict in judge(&losses, &needs.unknown, request) {
            match verdict {
                Verdict::Warn(problem) => session.events.warning(problem.to_string()),
                Verdict::Ask(problem) => {
                    session.events.confirm(problem, request.is_confirmed || request.dry_run).await?
                }
                Verdict::Refuse(problem) => return Err(problem.into()),
            }
        }
        self.confirmed.borrow_mut().extend(losses.into_iter().map(|loss| loss.what));
        Ok(Confirmed(()))
    }

    /// For a retry, and for the commit. Neither may give up more than was confirmed, whatever the flags.
    pub fn check(&self, old: &Holding, new: &Holding) -> Result<Confirmed, Problem> {
        let losses = self.unconfirmed(old, Some(new), &Needs::default());
        if losses.is_empty() {
            return Ok(Confirmed(()));
        }
        Err(listing("the run does not go on, since the seed would then lose:", &losses.iter().collect::<Vec<_>>()))
    }

    fn unconfirmed(&self, old: &Holding, new: Option<&Holding>, needs: &Needs) -> Vec<Loss> {
        let confirmed = self.confirmed.borrow();
        let takes_any_image = confirmed.contains(&Lost::UnknownImages);
        let is_confirmed = |what: &Lost| confirmed.contains(what) || (what.is_content() && takes_any_image);
        let mut losses = losses(old, new, needs);
        losses.retain(|loss| !is_confirmed(&loss.what));
        losses
    }
}
