//! Counts what a replica has done since it started, for `/metrics`.

use crate::disk;
use std::fmt::Write;
use std::fs::File;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct Metrics {
    requests: AtomicU64,
    failures: AtomicU64,
    bytes: AtomicU64,
    misses: AtomicU64,
    refusals: AtomicU64,
    copied_bytes: AtomicU64,
    failed_copies: AtomicU64,
    damaged_blobs: AtomicU64,
    /// The folder that holds the blobs.
    data: OnceLock<File>,
}

/// How things are now.
pub(super) struct State {
    pub is_full: bool,
    pub damaged_images: usize,
    pub checked_bytes: u64,
}

impl Metrics {
    pub fn report_disk_of(&self, data: &Path) {
        let _ = File::open(data).map(|folder| self.data.set(folder));
    }

    pub(super) fn count_reply(&self, has_failed: bool, bytes: usize) {
        self.requests.fetch_add(1, Relaxed);
        self.failures.fetch_add(has_failed.into(), Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(super) fn count_refusal(&self, is_refused: bool) {
        self.refusals.fetch_add(is_refused.into(), Relaxed);
    }

    pub(super) fn count_miss(&self) {
        self.misses.fetch_add(1, Relaxed);
    }

    pub fn count_copied(&self, bytes: u64) {
        self.copied_bytes.fetch_add(bytes, Relaxed);
    }

    pub fn count_failed_copy(&self) {
        self.failed_copies.fetch_add(1, Relaxed);
    }

    pub fn count_damaged_blob(&self) {
        self.damaged_blobs.fetch_add(1, Relaxed);
    }

    /// In Prometheus's text format.
    pub(super) fn text(&self, state: &State) -> String {
        let (mut text, (free, total)) = (String::new(), self.data.get().and_then(disk::space).unwrap_or_default());
        for (name, help, value) in [
            ("requests_total", "Requests to the registry.", &self.requests),
            ("request_failures_total", "Those answered with a status of 400 or more.", &self.failures),
            (
                "refused_requests_total",
                "Requests that lacked the password, or TLS where that is required.",
                &self.refusals,
            ),
            ("response_bytes_total", "Bytes in the bodies of the answers.", &self.bytes),
            ("missing_images_total", "Requests for a manifest that the seed does not have.", &self.misses),
            ("copied_bytes_total", "Bytes of blobs copied from other replicas.", &self.copied_bytes),
            ("copy_failures_total", "Tries to copy from another replica that failed.", &self.failed_copies),
            ("checked_bytes_total", "Bytes of blobs hashed again since they arrived.", &state.checked_bytes.into()),
            ("damaged_blobs_total", "Blobs whose files were found damaged or gone.", &self.damaged_blobs),
            (
                "damaged_images",
                "Images that lack a blob on this replica now.",
                &AtomicU64::new(state.damaged_images as u64),
            ),
            (
                "replica_full",
                "Whether this replica has all of the seed's images.",
                &AtomicU64::new(state.is_full.into()),
            ),
            ("disk_free_bytes", "Free space on the disk that holds the images.", &AtomicU64::new(free)),
            ("disk_size_bytes", "The size of that disk.", &AtomicU64::new(total)),
        ] {
            let (kind, value) = (if name.ends_with("_total") { "counter" } else { "gauge" }, value.load(Relaxed));
            let _ =
                writeln!(text, "# HELP ociseed_{name} {help}\n# TYPE ociseed_{name} {kind}\nociseed_{name} {value}");
        }
        text
    }
}
