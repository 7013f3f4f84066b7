//! A clone that was made without Git LFS has a small pointer in place of each large file.

use ociseed_base::Problem;

/// Git LFS itself takes no larger file for a pointer.
pub const POINTER_BYTES: usize = 1024;

const OPENING: &[u8] = b"version https://git-lfs.github.com/spec/v1";
const HASH_KEY: &[u8] = b"oid sha256:";

/// `content` is a whole file, or at least its first [`POINTER_BYTES`].
pub fn refuse_pointer(content: &[u8]) -> Result<(), Problem> {
    let mut lines = content.split(|byte| *byte == b'\n');
    if content.len() < POINTER_BYTES && content.starts_with(OPENING) && lines.any(|line| line.starts_with(HASH_KEY)) {
        let problem = Problem::new("it is a Git LFS pointer, and not the file itself");
        return Err(problem.hint("install git-lfs, and run `git lfs pull` in its checkout"));
    }
    Ok(())
}
