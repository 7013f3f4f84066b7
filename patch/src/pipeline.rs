//! Spreads the segments of one layer over all cores, and keeps their order.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{Receiver, channel};

/// `next` and `finish` run on the caller's thread, and `work` in rayon's pool. Few segments are under way at once, which bounds memory.
pub fn in_order<Input: Send, Output: Send>(
    mut next: impl FnMut() -> io::Result<Option<Input>>,
    work: impl Fn(Input) -> io::Result<Output> + Sync,
    mut finish: impl FnMut(Output) -> io::Result<()>,
) -> io::Result<()> {
    let work = &work;
    let mut finish = |result: Receiver<io::Result<Output>>| finish(result.recv().map_err(io::Error::other)??);
    rayon::in_place_scope(|scope| {
        let mut under_way = VecDeque::new();
        while let Some(input) = next()? {
            let (sender, result) = channel();
            scope.spawn(move |_| {
                // Nobody waits for it if an earlier segment has failed.
                let _ = sender.send(work(input));
            });
            under_way.push_back(result);
            if under_way.len() > rayon::current_num_threads()
                && let Some(oldest) = under_way.pop_front()
            {
                finish(oldest)?;
            }
        }
        for result in under_way {
            finish(result)?;
        }
        Ok(())
    })
}
