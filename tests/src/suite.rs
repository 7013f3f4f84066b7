//! Runs tests that may need more than this machine has. Those are skipped with the reason, or fail with `CI=true`.

use crate::tools::Need;
use libtest_mimic::{Arguments, Completion, Conclusion, Trial};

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
    Trial::ignorable_test(format!("{}::{name}", module.rsplit("::").next().unwrap()), move || {
        match needs.iter().find_map(|need| need.unmet()) {
            Some(reason) if is_ci() => Err(format!("cannot be skipped in CI: {reason}").into()),
            Some(reason) => Ok(Completion::ignored_with(format!("skipped: {reason}"))),
            None => {
                test();
                Ok(Completion::Completed)
            }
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
