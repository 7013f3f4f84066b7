//! Keeps a replica at what the API wants, by copying from the others. This is what refills a seed with no CLI running.

use crate::content::Content;
use crate::pump::spawn;
use ociseed_registry::log;
use ociseed_registry::stream::Wanted;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Returns once the replica knows whether it is ready.
pub fn start(content: Arc<Content>, file: PathBuf) -> std::io::Result<()> {
    let is_ready = content.take_if_free().is_some_and(|receiver| receiver.is_ready_for(read(&file).as_ref()));
    content.replica.set_ready(is_ready);
    spawn(Box::new(move || {
        let mut last_error = String::new();
        for turn in 0.. {
            let error = catch_up(&content, &file, turn).err().unwrap_or_default();
            if error != last_error && !error.is_empty() {
                log::line(&format!("not full yet: {error}"));
            }
            last_error = error;
            std::thread::sleep(LOOK_EVERY);
        }
    }))
}

fn read(file: &Path) -> Option<Wanted> {
    Wanted::parse(&std::fs::read_to_string(file).ok()?)
}

fn catch_up(content: &Content, file: &Path, turn: usize) -> Result<(), String> {
    let Some(mut receiver) = content.take_if_free() else { return Ok(()) };
    let wanted = read(file);
    let mut follow = |wanted: &Wanted, peer| {
        receiver.follow(wanted, peer, &mut |_| !content.has_waiting_stream(), &|catalog| content.publish(catalog))
    };
    // What is staged here needs no peer, and so the replica stays ready throughout.
    let Some(lacking) = wanted.as_ref().filter(|wanted| follow(wanted, None).is_err()) else {
        content.replica.set_ready(receiver.is_ready_for(wanted.as_ref()));
        return Ok(());
    };
    content.replica.set_ready(false);
    let peer = turn.checked_rem(lacking.peers.len()).map(|at| lacking.peers[at]);
    follow(lacking, peer).map_err(|cause| cause.to_string())
}
