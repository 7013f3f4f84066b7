//! Which command may lose what, and whether it asks.

use super::case::{ADD, named, seed};
use crate::gate::{Holding, Verdict, judge, losses};
use crate::model::{Command, Request};
use crate::needs::Needs;
use ociseed_images::{Images, edit};

const RM: Command = Command::Remove { is_forced: false };
const PRUNE: Command = Command::Prune { is_forced: false };

fn two_images() -> Images {
    edit::merge(named("a.io/one:1", "one"), named("a.io/two:1", "two"))
}

fn holding(images: &Images) -> Holding {
    Holding { copies: Some(2), has_lasting_storage: true, ..Holding::of_images(images.summaries(), 30050) }
}

/// Each verdict as its kind and its lines.
fn verdicts(request: &Request, old: &Holding, new: Option<&Holding>, unsearched: &[String]) -> Vec<String> {
    let line = |verdict| match verdict {
        Verdict::Warn(problem) => format!("warn {}", problem.details.join(", ")),
        Verdict::Ask(problem) => format!("ask {}", problem.details.join(", ")),
        Verdict::Refuse(problem) => format!("refuse {}", problem.details.join(", ")),
    };
    judge(&losses(old, new, &Needs::default()), unsearched, request).into_iter().map(line).collect()
}

fn of(command: Command) -> Request {
    Request::new(seed(), command)
}

#[test]
fn each_command_meets_each_loss() {
    let old = holding(&two_images());
    let one_image = holding(&named("a.io/one:1", "one"));
    let one_copy = Holding { copies: Some(1), ..old.clone() };
    let temporary = Holding { has_lasting_storage: false, ..old.clone() };
    let table: [(Command, &Holding, &[&str]); 11] = [
        (Command::Up, &old, &[]),
        (Command::Up, &one_image, &["ask the image a.io/two:1"]),
        (ADD, &one_image, &["ask the image a.io/two:1"]),
        (RM, &one_image, &[]),
        (PRUNE, &one_image, &["ask the image a.io/two:1"]),
        (Command::Repair, &one_image, &["refuse the image a.io/two:1"]),
        (Command::Up, &one_copy, &["ask 1 of its 2 replicas"]),
        (ADD, &one_copy, &["ask 1 of its 2 replicas"]),
        (RM, &one_copy, &["refuse 1 of its 2 replicas"]),
        (PRUNE, &temporary, &["refuse its lasting storage"]),
        (Command::Repair, &one_copy, &["refuse 1 of its 2 replicas"]),
    ];
    for (command, new, expected) in table {
        assert_eq!(verdicts(&of(command.clone()), &old, Some(new), &[]), expected, "{command:?}");
    }
}

#[test]
fn a_flag_asks_for_a_loss_only_as_far_as_it_says() {
    let old = Holding { copies: Some(3), ..holding(&two_images()) };
    let mut request = of(ADD);
    request.flags.replicas = Some(2);
    let with_copies = |copies| verdicts(&request, &old, Some(&Holding { copies: Some(copies), ..old.clone() }), &[]);
    assert_eq!(with_copies(2), ["warn 1 of its 3 replicas"]);
    assert_eq!(with_copies(1), ["ask 2 of its 3 replicas"]);
}

#[test]
fn a_moved_tag_is_a_loss_unless_its_old_image_stays() {
    let (old, new) = (named("a.io/app:1", "old"), named("a.io/app:1", "new"));
    let replaced = verdicts(&of(Command::Up), &holding(&old), Some(&holding(&new)), &[]);
    assert!(replaced[0].starts_with("ask the image that a.io/app:1 names now"), "{replaced:?}");
    assert_eq!(verdicts(&of(ADD), &holding(&old), Some(&holding(&edit::merge(old.clone(), new))), &[]), [""; 0]);
}

#[test]
fn what_cannot_be_known_counts_as_needed() {
    let (old, new) = (holding(&two_images()), holding(&named("a.io/one:1", "one")));
    let kinds = |request: &Request, old: &Holding, new: Option<&Holding>, unsearched: &[String]| -> Vec<String> {
        let all = verdicts(request, old, new, unsearched);
        all.iter().map(|verdict| verdict.split(' ').next().unwrap().into()).collect()
    };
    let pods = ["pods".to_owned()];
    assert_eq!(kinds(&of(RM), &old, Some(&new), &pods), ["refuse"]);
    assert_eq!(kinds(&of(Command::Remove { is_forced: true }), &old, Some(&new), &pods), ["warn"]);
    assert_eq!(kinds(&of(PRUNE), &old, Some(&new), &pods), ["refuse", "ask"]);

    let down = of(Command::Down { is_forced: false });
    assert_eq!(kinds(&down, &old, None, &[]), [""; 0]);
    assert_eq!(kinds(&down, &old, None, &pods), ["ask"]);
    assert_eq!(kinds(&down, &Holding { is_unrecorded: true, ..old }, None, &[]), ["ask"]);
}
