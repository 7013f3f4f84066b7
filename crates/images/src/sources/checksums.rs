//! `--expect-sha256`: whether the sources are what was packed.

use ociseed_base::Problem;
use ociseed_registry::digest::Digest;
use std::path::PathBuf;

/// A file, folder or registry image that was read, and its checksum if it is a payload.
pub type Carried = (PathBuf, Option<Digest>);

pub enum Verdict {
    Matches,
    Differs(Problem),
    /// One checksum may also be that of all the sources packed together. If it is not, this is the problem.
    UnlessPacked(Problem),
}

pub fn judge(carried: &[Carried], expected: &[Digest]) -> Verdict {
    if let ([(_, Some(actual))], [expected]) = (carried, expected) {
        return if actual == expected { Verdict::Matches } else { Verdict::Differs(mismatch(actual, expected)) };
    }
    let unexpected = carried.iter().filter_map(|(path, sum)| match sum {
        Some(sum) if expected.contains(sum) => None,
        Some(sum) => Some(format!("{} has the checksum {}", path.display(), sum.hex())),
        None => Some(format!("{} is not a payload, so it has no checksum", path.display())),
    });
    let absent = expected.iter().filter(|sum| !carried.iter().any(|(_, own)| own.as_ref() == Some(sum)));
    let problem = Problem::new("the sources do not have the expected sha256 checksums")
        .details(unexpected.chain(absent.map(|sum| format!("none has the checksum {}", sum.hex()))))
        .hint("give --expect-sha256 once for each payload")
        .hint(WAY_OUT);
    match expected.len() {
        _ if problem.details.is_empty() => Verdict::Matches,
        0 => Verdict::Matches,
        1 => Verdict::UnlessPacked(problem),
        _ => Verdict::Differs(problem),
    }
}

const WAY_OUT: &str = "this is not what was packed: check the checksum, or copy the payload again";

pub fn mismatch(actual: &Digest, expected: &Digest) -> Problem {
    Problem::new(format!("the payload's sha256 checksum is {}, not the expected {}", actual.hex(), expected.hex()))
        .hint(WAY_OUT)
}
