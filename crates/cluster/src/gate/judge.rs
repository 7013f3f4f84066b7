//! Which losses a command line has asked for already, which ones need a question, and which ones are refused.

use super::losses::{Loss, Lost};
use crate::model::{Command, Request, Seed, StorageChoice};
use ociseed_base::{Problem, count};
use std::collections::BTreeSet;

const USERS_SHOWN: usize = 20;
const USERS_SHOWN_FOR_EACH: usize = 3;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It goes on, and says this.
    Warn(Problem),
    /// It goes on if the user agrees, or has passed `--yes`.
    Ask(Problem),
    Refuse(Problem),
}

/// `unsearched` are the kinds that could not be searched for users. What cannot be known counts as needed.
pub fn judge(losses: &[Loss], unsearched: &[String], request: &Request) -> Vec<Verdict> {
    let seed = &request.seed;
    if losses.iter().any(|loss| loss.what == Lost::Seed) {
        return of_down(losses, unsearched, seed).into_iter().collect();
    }
    let (asked_for, unasked): (Vec<&Loss>, Vec<&Loss>) = losses.iter().partition(|loss| is_asked_for(loss, request));
    let (content, others): (Vec<&Loss>, Vec<&Loss>) = unasked.iter().partition(|loss| loss.what.is_content());

    let mut verdicts = Vec::new();
    match request.command {
        Command::Up => {
            let problem = listing("`up` seeds exactly what it is given, so the running seed would lose:", &unasked);
            verdicts.push(Verdict::Ask(problem.hint(format!("{} keeps all that", seed.command("add SOURCE…")))));
        }
        Command::Add { .. } | Command::Load(_) => {
            verdicts.push(Verdict::Ask(listing("the running seed would lose:", &unasked)));
        }
        Command::Remove { .. } => {
            verdicts.push(of_the_unasked(&others, seed));
            if !content.is_empty() {
                let heading = "these name an image that is to go, and cannot pull it afterwards:";
                verdicts.push(unless_forced(objection(heading, &content, unsearched), request));
            }
        }
        Command::Prune { .. } => {
            verdicts.push(of_the_unasked(&others, seed));
            if !content.is_empty() {
                verdicts.push(unless_forced(
                    objection("it is not known what needs the images:", &content, unsearched),
                    request,
                ));
                let heading =
                    format!("nothing in the cluster needs {}, which would go:", count(content.len(), "image"));
                verdicts.push(Verdict::Ask(listing(&heading, &content)));
            }
        }
        Command::Repair | Command::Status | Command::Down { .. } => verdicts.push(of_the_unasked(&unasked, seed)),
    }
    verdicts.push(Verdict::Warn(listing("as asked, the seed gives up:", &asked_for)));
    verdicts.retain(|(Verdict::Warn(problem) | Verdict::Ask(problem) | Verdict::Refuse(problem))| {
        !problem.details.is_empty()
    });
    verdicts
}

/// A flag that changes a running seed's setting says outright what is to go. `up` has no such flags.
fn is_asked_for(loss: &Loss, request: &Request) -> bool {
    if !request.command.keeps_settings() {
        return false;
    }
    match &loss.what {
        Lost::Copies { after, .. } => request.flags.replicas.is_some_and(|asked| asked <= *after),
        // Without its last key, the seed takes anything.
        Lost::Key { key, is_last } => request.untrusted.contains(&key.fingerprint) && !is_last,
        Lost::UnknownKeys => matches!(request.command, Command::Add { says_no_keys: true, .. }),
        Lost::LastingStorage => request.flags.storage == Some(StorageChoice::Temporary),
        Lost::SelfRepair => request.flags.self_repair == Some(false),
        _ => false,
    }
}

/// `down` asks only where something may need the seed.
fn of_down(losses: &[Loss], unsearched: &[String], seed: &Seed) -> Option<Verdict> {
    let heading = "these need the seed, and cannot pull on a node that lacks their image once it is gone:";
    let mut problem = objection(heading, &losses.iter().collect::<Vec<_>>(), unsearched);
    if losses.iter().any(|loss| loss.what == Lost::UnknownImages) {
        problem = problem
            .details(["perhaps any workload, since the seed's record is gone or cannot be read".into()])
            .hint(format!("{} tells what is left of the seed", seed.command("status")));
    }
    if let Some(site_values) = losses.iter().find(|loss| loss.what == Lost::SiteValues(None)) {
        if problem.details.is_empty() {
            problem = listing("with the seed goes:", &[site_values]);
        } else {
            problem.details.push(format!("and with it go {}", site_values.what));
        }
    }
    problem.if_it_has_details().map(Verdict::Ask)
}

fn of_the_unasked(losses: &[&Loss], seed: &Seed) -> Verdict {
    let mut problem = listing("nothing was changed, since the seed would lose:", losses);
    for loss in losses {
        if let Lost::Copies { after, .. } = loss.what {
            let flags = format!("repair --replicas {after}");
            problem = problem.hint(format!(
                "make room for a replica on another node, or ask for that loss with {}",
                seed.command(&flags)
            ));
        }
    }
    Verdict::Refuse(problem)
}

fn unless_forced(objection: Problem, request: &Request) -> Verdict {
    if request.command.is_forced() {
        Verdict::Warn(objection)
    } else {
        Verdict::Refuse(objection.hint("--force goes on all the same"))
    }
}

/// A line for each loss, with what needs it.
pub fn listing(heading: &str, losses: &[&Loss]) -> Problem {
    let line = |loss: &&Loss| {
        if loss.users.is_empty() {
            return loss.what.to_string();
        }
        format!("{}, used by {}", loss.what, at_most(USERS_SHOWN_FOR_EACH, &loss.users).join("; "))
    };
    Problem::new(heading).details(losses.iter().map(line))
}

/// A line for each user of these losses. It has none if nothing speaks against them.
fn objection(heading: &str, losses: &[&Loss], unsearched: &[String]) -> Problem {
    let users: BTreeSet<String> = losses.iter().flat_map(|loss| loss.users.iter().cloned()).collect();
    let problem = Problem::new(heading).details(at_most(USERS_SHOWN, &users));
    if unsearched.is_empty() {
        return problem;
    }
    let kinds = unsearched.join(", ");
    problem
        .details([format!("perhaps more, since you may not list or read these in all namespaces: {kinds}")])
        .hint("the role ociseed-workloads in docs/rbac/ allows that")
}

fn at_most(limit: usize, users: &BTreeSet<String>) -> Vec<String> {
    let mut lines: Vec<String> = users.iter().take(limit).cloned().collect();
    if users.len() > limit {
        lines.push(format!("and {} more", users.len() - limit));
    }
    lines
}
