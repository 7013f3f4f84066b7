//! Whether a payload fits the limits of the seed's pod.

use crate::model::SeedSpec;
use ociseed_base::Problem;
use ociseed_kube::quantity::thousandths;

pub const DISK: &str = "ephemeral-storage";
/// The kubelet counts the ConfigMaps of the injector and the agent as part of the pod, and the unpacked agent too.
const PROGRAMS_MIB: u64 = 6;
/// It also counts the access log, of which it keeps 50 MiB by default.
const LOG_MIB: u64 = 50;

/// The least memory limit for chunks of these sizes, in MiB.
pub fn memory_for(sizes: impl IntoIterator<Item = u64>) -> u64 {
    const LARGEST_PAGE: u64 = 64 << 10;
    let bytes: u64 = sizes.into_iter().map(|size| size.next_multiple_of(LARGEST_PAGE)).sum();
    (bytes >> 20) + 2
}

/// The least memory limit for a pod that serves this many blobs, in MiB. It grows in few steps, since another limit
/// means another pod.
pub fn memory_for_blobs(count: usize) -> u64 {
    const BASE_MIB: u64 = 32;
    // During a change, a blob is in up to three catalogs: the one that is served, the staged and the retired.
    const BYTES_A_BLOB: u64 = 4 << 10;
    (BASE_MIB + (count as u64 * BYTES_A_BLOB).div_ceil(1 << 20)).next_power_of_two()
}

/// What the user's own limits rule out.
pub fn problems(spec: &SeedSpec, blob_sizes: &[u64]) -> Vec<Problem> {
    let limits = &spec.settings.policy.limits;
    let mut problems = Vec::new();
    if let (Some(limit), Some(chunks)) = (limits.get("memory"), spec.storage.chunks()) {
        problems.extend(memory_problem(limit, chunks.memory_mib));
    }
    // The limit counts an emptyDir, and no claim.
    if let Some(limit) = limits.get(DISK)
        && !spec.storage.has_volumes()
    {
        problems.extend(disk_problem(limit, blob_sizes.to_vec()));
    }
    problems
}

fn memory_problem(limit: &str, needed: u64) -> Option<Problem> {
    let message = format!(
        "the seed would run out of memory: the kubelet holds its chunks in memory, within the pod's limit of {limit}"
    );
    let hint = format!("raise it to at least --limits memory={}Mi, or use --via stream", needed.max(16));
    is_below(limit, needed).then(|| Problem::new(message).hint(hint))
}

/// A pod over its limit starts and passes a probe. The kubelet evicts it only when it next measures.
pub fn disk_problem(limit: &str, file_sizes: impl IntoIterator<Item = u64>) -> Option<Problem> {
    const BLOCK: u64 = 4 << 10;
    let blocks = file_sizes.into_iter().map(|size| size.div_ceil(BLOCK)).fold(0, u64::saturating_add);
    let needed = blocks.div_ceil((1 << 20) / BLOCK) + PROGRAMS_MIB;
    let message = format!("the seed would be evicted: it needs {needed} MiB of disk, and its pod's limit is {limit}");
    let hint = format!("raise it with --limits {DISK}={}Mi, or seed fewer images at a time", needed + LOG_MIB);
    is_below(limit, needed).then(|| Problem::new(message).hint(hint))
}

fn is_below(limit: &str, mib: u64) -> bool {
    thousandths(limit).is_some_and(|limit| limit < (i128::from(mib) << 20) * 1000)
}

#[cfg(test)]
mod tests {
    use super::disk_problem;

    #[test]
    fn a_disk_limit_must_hold_whole_blocks_and_the_programs() {
        for (limit, sizes, hint) in [
            ("9Mi", vec![3 << 20], None),
            ("9Mi", vec![(3 << 20) + 1], Some("ephemeral-storage=60Mi")),
            ("9M", vec![3 << 20], Some("ephemeral-storage=59Mi")),
            ("9Mi", vec![1; 1024], Some("ephemeral-storage=60Mi")),
            ("1Ei", vec![u64::MAX; 5000], Some("ephemeral-storage=")),
        ] {
            let problem = disk_problem(limit, sizes);
            assert_eq!(problem.is_some(), hint.is_some(), "{limit}: {problem:?}");
            assert!(problem.zip(hint).is_none_or(|(problem, hint)| problem.hints[0].contains(hint)), "{limit}");
        }
    }
}
