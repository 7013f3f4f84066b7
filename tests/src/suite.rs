//! Runs tests that may need more than this machine has. Those are skipped with the reason, or fail with `CI=true`.

use crate::tools::{Need, profile_folder};
use libtest_mimic::{Arguments, Completion, Conclusion, Trial};
use std::io::Write;
use std::time::{Duration, Instant};

/// `tests![NEEDS => function, …]` makes a trial of each function, called after its module and itself.
#[macro_export]
macro_rules! tests {
    ($needs:expr => $($function:ident),+ $(,)?) => {
        vec![$($crate::suite::trial(module_path!(), stringify!($function), &$needs, $function)),+]
    };
}

pub fn is_ci() -> bool {
    std::env::var("CI").is_ok_and(|ci| ci == "true")
}

pub fn trial(module: &str, name: &str, needs: &[Need], test: fn()) -> Trial {
    // `make check` skips that kind.
    let kind = if needs.iter().any(|need| matches!(need, Need::Testbed)) { "cluster" } else { "" };
    let needs = needs.to_vec();
    let name = format!("{}::{name}", module.rsplit("::").next().unwrap());
    Trial::ignorable_test(name.clone(), move || match needs.iter().find_map(|need| need.unmet()) {
        Some(reason) if is_ci() => Err(format!("cannot be skipped in CI: {reason}").into()),
        Some(reason) => Ok(Completion::ignored_with(format!("skipped: {reason}"))),
        None => {
            let started = Instant::now();
            test();
            note_time(&name, started.elapsed());
            Ok(Completion::Completed)
        }
    })
    .with_kind(kind)
}

/// These tests mostly wait, so more run at once than there are cores.
pub fn run(threads: usize, trials: impl IntoIterator<Item = Vec<Trial>>) -> Conclusion {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(threads);
    libtest_mimic::run(&arguments, trials.into_iter().flatten().collect())
}

/// Appends to `target/debug/test-times`, which shows where a slow run has spent its time.
fn note_time(name: &str, taken: Duration) {
    let mut file =
        std::fs::File::options().append(true).create(true).open(profile_folder().join("test-times")).unwrap();
    file.write_all(format!("{} {name}\n", taken.as_secs()).as_bytes()).unwrap();
}
