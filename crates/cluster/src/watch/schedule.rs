//! When the watch repairs, and which nodes it has given up on by then. No I/O.

use super::sight::Sight;
use ociseed_registry::digest::Digest;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::time::Instant;

/// Most troubles pass by themselves in this time, as that of a relay which is just starting.
const SETTLING: Duration = Duration::from_secs(10);
/// Nothing in the API tells of a damaged disk.
pub const LOOK_EVERY: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    LookAgainIn(Duration),
    Repair { given_up: BTreeSet<String> },
}

pub struct Schedule {
    node_grace: Duration,
    nodes: Option<Digest>,
    unfit_since: BTreeMap<String, Instant>,
    due_since: Option<Instant>,
    /// When the last repair ended, and the pause after it. `None` if there has been none since the nodes changed.
    last_repair: Option<(Instant, Duration)>,
}

impl Schedule {
    pub fn new(node_grace: Duration) -> Self {
        Self { node_grace, nodes: None, unfit_since: BTreeMap::new(), due_since: None, last_repair: None }
    }

    pub fn decide(&mut self, sight: &Sight, now: Instant) -> Decision {
        if self.nodes != sight.nodes {
            self.nodes = sight.nodes.clone();
            self.last_repair = None;
        }
        self.unfit_since.retain(|node, _| sight.unfit.contains(node));
        let mut given_up = BTreeSet::new();
        let mut next_look = LOOK_EVERY;
        for node in &sight.unfit {
            let since = *self.unfit_since.entry(node.clone()).or_insert(now);
            let grace_left = self.node_grace.saturating_sub(now - since);
            if sight.holds_a_drain || grace_left.is_zero() {
                given_up.insert(node.clone());
            } else {
                next_look = next_look.min(grace_left);
            }
        }

        let has_new_chance = sight.could_be_safer && self.last_repair.is_none();
        let has_waited_enough = !sight.awaited.is_disjoint(&given_up);
        if !sight.needs_repair && !has_new_chance && !has_waited_enough {
            self.due_since = None;
            return Decision::LookAgainIn(next_look);
        }
        let mut start = *self.due_since.get_or_insert(now) + SETTLING;
        if let Some((ended, pause)) = self.last_repair {
            start = start.max(ended + pause);
        }
        if now < start { Decision::LookAgainIn(next_look.min(start - now)) } else { Decision::Repair { given_up } }
    }

    /// A success counts too: something else may be undoing each repair.
    pub fn note_repair(&mut self, now: Instant) {
        let pause = match self.last_repair {
            Some((ended, pause)) if now - ended < 2 * LONGEST_PAUSE => LONGEST_PAUSE.min(2 * pause),
            _ => FIRST_PAUSE,
        };
        self.last_repair = Some((now, pause));
        self.due_since = None;
    }

    /// What was seen may have been the other run's doing.
    pub fn note_another_run(&mut self) {
        self.due_since = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_secs(300);

    /// The seconds at which it repairs, while `sight` stays the same for an hour.
    fn repairs(schedule: &mut Schedule, sight: &Sight, start: Instant) -> Vec<(u64, usize)> {
        let (mut now, mut repairs) = (start, Vec::new());
        while now - start < Duration::from_secs(3600) {
            match schedule.decide(sight, now) {
                Decision::LookAgainIn(pause) => now += pause,
                Decision::Repair { given_up } => {
                    repairs.push(((now - start).as_secs(), given_up.len()));
                    schedule.note_repair(now);
                }
            }
        }
        repairs
    }

    fn times(sight: &Sight) -> Vec<u64> {
        repairs(&mut Schedule::new(GRACE), sight, Instant::now()).into_iter().map(|(time, _)| time).collect()
    }

    #[test]
    fn it_backs_off_until_a_node_changes() {
        let mut sight = Sight { needs_repair: true, ..Sight::default() };
        assert_eq!(times(&sight), [10, 20, 40, 80, 160, 320, 640, 1240, 1840, 2440, 3040]);

        let (mut schedule, start) = (Schedule::new(GRACE), Instant::now());
        repairs(&mut schedule, &sight, start);
        sight.nodes = Some(Digest::of(b"another"));
        assert_eq!(repairs(&mut schedule, &sight, start + Duration::from_secs(3600))[0].0, 0);
    }

    #[test]
    fn a_risk_gets_one_try_and_a_healthy_seed_none() {
        assert_eq!(times(&Sight { could_be_safer: true, ..Sight::default() }), [10]);
        assert_eq!(times(&Sight { unfit: ["cordoned".into()].into(), ..Sight::default() }), [0; 0]);
    }

    #[test]
    fn a_node_has_its_grace_unless_a_drain_is_waiting() {
        let away = BTreeSet::from(["a".to_owned()]);
        let sight = Sight { unfit: away.clone(), awaited: away, ..Sight::default() };
        let first = |sight: Sight| repairs(&mut Schedule::new(GRACE), &sight, Instant::now())[0];
        assert_eq!(first(sight.clone()), (310, 1));
        assert_eq!(first(Sight { needs_repair: true, ..sight.clone() }), (10, 0));
        assert_eq!(first(Sight { holds_a_drain: true, ..sight }), (10, 1));
    }
}
