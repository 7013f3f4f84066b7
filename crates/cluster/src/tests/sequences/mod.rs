//! Seeded random sequences of commands, kills, damage and kubectl's own verbs, in the scripted cluster.

mod accidents;
mod losses;
mod recovery;
mod status;

use super::run::is_change;
use super::scripted::{Cluster, Nodes, Store, Verdict};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use std::time::Duration;
use tokio::sync::watch;

type State = (Store, Nodes);

fn three_empty_nodes() -> State {
    after(&State::default(), async |_| Cluster::of(3).snapshot()).1
}

/// Does `work` on a copy of `state`, and gives the copy once it has come to rest.
fn after<T>(state: &State, work: impl AsyncFnOnce(&Cluster) -> T) -> (State, T) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let cluster = Cluster::start_from(state.clone());
        let outcome = work(&cluster).await;
        cluster.set_rule(|_, _| Verdict::Pass);
        cluster.state().store.touch();
        tokio::time::sleep(Duration::from_secs(5)).await;
        (cluster.snapshot(), outcome)
    })
}

/// Drops `run` at this one of its changes to the cluster. Gives `None` if it got that far.
async fn killed_at<T>(cluster: &Cluster, change: usize, run: impl Future<Output = T>) -> Option<T> {
    let (kill, mut killed) = watch::channel(());
    let mut changes = 0..;
    cluster.set_rule(move |call, _| {
        if (is_change(call) || call.resource == "exec") && changes.next() == Some(change) {
            kill.send_replace(());
        }
        Verdict::Pass
    });
    tokio::select! {
        biased;
        _ = killed.changed() => None,
        outcome = run => Some(outcome),
    }
}

fn for_random_sequences<S: Strategy>(step: S, cases: u32, check: impl Fn(&[S::Value])) {
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 12, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&prop::collection::vec(step, 1..9), |steps| {
        check(&steps);
        Ok(())
    });
    outcome.unwrap();
}
