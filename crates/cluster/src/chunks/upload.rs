//! Uploads the chunks that the cluster lacks.

use super::payload::Payload;
use crate::model::Result;
use crate::pods::File;
use crate::run::{self, Session};
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use ociseed_base::count;
use std::time::Duration;
use tokio::time::Instant;

const MOST_AT_ONCE: u32 = 6;
/// Requests share the link, and the API server drops one that takes a minute. So we aim well below that.
const TIME_FOR_EACH: Duration = Duration::from_secs(10);

/// Chunks are named by their content, so they serve every later attempt too.
pub async fn upload(session: &Session, payload: &Payload, files: &[File]) -> Result<()> {
    let missing: Vec<&File> = files.iter().filter(|file| !session.log.exists(&file.object.key())).collect();
    let Some(first) = missing.first() else { return Ok(()) };
    let total = missing.iter().map(|file| payload.size_of(file.source)).sum();
    session.events.transfer(format!("Uploading {}", count(missing.len(), &format!("{:?}", first.object.kind))), total);

    let started = Instant::now();
    let mut waiting = missing.into_iter();
    let mut under_way = FuturesUnordered::new();
    let mut sent = 0;
    loop {
        while under_way.len() < window(sent, started.elapsed())
            && let Some(file) = waiting.next()
        {
            under_way.push(send(session, payload, file));
        }
        let Some(size) = under_way.try_next().await? else { return Ok(()) };
        session.events.advanced(size);
        sent += size;
    }
}

/// How many chunks of a mebibyte may be under way, at the rate so far.
fn window(sent: u64, elapsed: Duration) -> usize {
    let in_time = u128::from(sent) * TIME_FOR_EACH.as_millis() / elapsed.as_millis().max(1);
    (in_time >> 20).clamp(1, MOST_AT_ONCE.into()) as usize
}

async fn send(session: &Session, payload: &Payload, file: &File) -> Result<u64> {
    run::upload_file(session, &payload.fill(file.object.clone(), file.source, &session.request.injectors)?).await?;
    Ok(payload.size_of(file.source))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_link_gets_one_request_at_a_time() {
        for (mebibytes, millis, expected) in [(0, 0, 1), (1, 17_000, 1), (10, 40_000, 2), (1, 50, 6), (1, 0, 6)] {
            assert_eq!(
                window(mebibytes << 20, Duration::from_millis(millis)),
                expected,
                "{mebibytes} MiB in {millis} ms"
            );
        }
    }
}
