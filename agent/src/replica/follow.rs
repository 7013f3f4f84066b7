//! Keeps a replica at what the API wants, by copying from the others. This is what refills and mends a seed with no CLI
//! running.

use super::content::Content;
use super::scrub::{FILES_A_TURN, LOOK_EVERY};
use crate::threads::spawn;
use ociseed_registry::fatal::Fatal;
use ociseed_registry::log;
use ociseed_registry::stream::{INDEX_COPY_FILE, Wanted};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A damaged replica asks a peer in each of this many turns. After that no peer is likely to have the blob, so it asks only once in
/// as many.
const EAGER_TURNS: usize = 40;
/// A file that could not be read is tried again once in this many turns.
const RETRY_TURNS: usize = 10;
/// A replica that has missed a change serves what it has of the new images, once this many copies in a row have failed.
const COPIES_BEFORE_DOING_WITHOUT: usize = 6;

struct Follower {
    content: Arc<Content>,
    /// The mounted file that says what is wanted.
    file: PathBuf,
    turn: usize,
    /// The turns since the replica was last whole.
    damaged_turns: usize,
    /// Of the wanted index, in a row.
    failed_copies: usize,
}

/// Returns once the replica knows whether it is ready.
pub fn start(content: Arc<Content>, file: PathBuf) -> Result<(), Fatal> {
    let is_ready = content.take_if_free().is_some_and(|receiver| receiver.is_ready_for(read(&file).as_ref()));
    content.replica.set_ready(is_ready);
    let mut follower = Follower { content, file, turn: 0, damaged_turns: 0, failed_copies: 0 };
    spawn(move || {
        let mut last_error = String::new();
        loop {
            follower.content.replica.integrity.sweep(FILES_A_TURN);
            let outcome = follower.catch_up();
            let read_error = follower.content.replica.integrity.read_error();
            let error = if read_error.is_empty() { outcome.err().unwrap_or_default() } else { read_error };
            if error != last_error && !error.is_empty() {
                log::line(&format!("not full yet: {error}"));
            }
            last_error = error;
            follower.turn += 1;
            std::thread::sleep(LOOK_EVERY);
        }
    })
}

fn read(file: &Path) -> Option<Wanted> {
    Wanted::parse(&fs::read_to_string(file).ok()?)
}

impl Follower {
    fn catch_up(&mut self) -> Result<(), String> {
        let content = &self.content;
        let Some(mut receiver) = content.take_if_free() else { return Ok(()) };
        let progress = &mut |_| !content.has_waiting_stream();
        let publish = &|catalog| content.publish(catalog);
        let wanted = read(&self.file);
        let mounted = self.file.parent().unwrap_or(&self.file);
        let peers = receiver.peers(wanted.as_ref());
        let peer = self.turn.checked_rem(peers.len()).and_then(|position| peers.get(position).copied());

        // What is staged here needs no peer, and so the replica stays ready throughout.
        if let Some(wanted) = &wanted
            && receiver.follow(wanted, mounted, None, progress, publish).is_err()
        {
            content.replica.set_ready(false);
            let outcome = receiver.follow(wanted, mounted, peer, progress, publish);
            self.failed_copies += 1;
            if outcome.is_err()
                && self.failed_copies >= COPIES_BEFORE_DOING_WITHOUT
                && let Ok(gzip) = fs::read(mounted.join(INDEX_COPY_FILE))
            {
                let _ = receiver.take_index_copy(wanted, &gzip);
            }
            return outcome.map_err(|error| error.cause());
        }

        content.replica.set_ready(receiver.is_ready_for(wanted.as_ref()));
        self.failed_copies = 0;
        self.damaged_turns = if receiver.is_damaged() { self.damaged_turns + 1 } else { 0 };
        if self.turn.is_multiple_of(RETRY_TURNS) {
            let _ = receiver.retry_unreadable(publish);
        }
        // One more than a round number, so that the peers still take turns.
        let asks = self.damaged_turns < EAGER_TURNS || self.turn.is_multiple_of(EAGER_TURNS + 1);
        let asked_peer = if asks { peer } else { None };
        let outcome = receiver.mend(asked_peer, progress, publish);
        if receiver.is_damaged() && outcome.is_ok() && self.damaged_turns >= RETRY_TURNS {
            return Err("some blobs are missing, and no other replica has given them".into());
        }
        outcome.map_err(|error| error.cause())
    }
}
