//! Keeps a replica at what the API wants, by copying from the others. This is what refills and mends a seed with no CLI
//! running.

use crate::content::Content;
use crate::pump::spawn;
use crate::scrub::{FILES_A_TURN, LOOK_EVERY};
use ociseed_registry::log;
use ociseed_registry::stream::Wanted;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A damaged replica asks a peer in each of this many turns. After that no peer is likely to have the blob, so it asks only once in
/// as many.
const EAGER_TURNS: usize = 40;
/// A file that could not be read is tried again once in this many turns.
const RETRY_TURNS: usize = 10;

/// Returns once the replica knows whether it is ready.
pub fn start(content: Arc<Content>, file: PathBuf) -> std::io::Result<()> {
    let is_ready = content.take_if_free().is_some_and(|receiver| receiver.is_ready_for(read(&file).as_ref()));
    content.replica.set_ready(is_ready);
    spawn(Box::new(move || {
        let (mut last_error, mut damaged_for) = (String::new(), 0);
        for turn in 0.. {
            content.replica.integrity.sweep(FILES_A_TURN);
            let outcome = catch_up(&content, &file, turn, &mut damaged_for);
            let read_error = content.replica.integrity.read_error();
            let error = if read_error.is_empty() { outcome.err().unwrap_or_default() } else { read_error };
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

/// `damaged_for` counts the turns since the replica was last whole.
fn catch_up(content: &Content, file: &Path, turn: usize, damaged_for: &mut usize) -> Result<(), String> {
    let Some(mut receiver) = content.take_if_free() else { return Ok(()) };
    let (wanted, progress, publish) =
        (read(file), &mut |_| !content.has_waiting_stream(), &|catalog| content.publish(catalog));
    let peer = wanted.as_ref().and_then(|own| own.peers.get(turn.checked_rem(own.peers.len())?).copied());
    // What is staged here needs no peer, and so the replica stays ready throughout.
    let outcome = match wanted.as_ref().filter(|own| receiver.follow(own, None, progress, publish).is_err()) {
        Some(lacking) => {
            content.replica.set_ready(false);
            receiver.follow(lacking, peer, progress, publish)
        }
        None => {
            content.replica.set_ready(receiver.is_ready_for(wanted.as_ref()));
            *damaged_for = if receiver.is_damaged() { *damaged_for + 1 } else { 0 };
            // One more than a round number, so that the peers still take turns.
            let asks = *damaged_for < EAGER_TURNS || turn.is_multiple_of(EAGER_TURNS + 1);
            if turn.is_multiple_of(RETRY_TURNS) {
                let _ = receiver.retry_unreadable(publish);
            }
            receiver.mend(peer.filter(|_| asks), progress, publish)
        }
    };
    outcome.map_err(|error| error.cause())
}
