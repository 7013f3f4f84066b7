//! The replica's side of one stream: it says what it holds, and then obeys the CLI's commands.

use super::blob_folder::{Incoming, blob_files, broken};
use super::receiver::{Publish, Receiver};
use super::tail::Tail;
use super::{Command, Reply};
use crate::{Error, Result};
use std::fs;
use std::io::{BufRead, Read, Write};
use std::time::{Duration, Instant};

/// The settings are the longest line, and a record holds less than this.
const MAX_LINE_BYTES: u64 = 256 << 10;
const REPORT_EVERY: Duration = Duration::from_millis(500);

/// `publish` gets the new catalog before the sender hears of success.
pub fn receive(receiver: &mut Receiver, input: &mut dyn BufRead, output: &mut dyn Write, publish: Publish) {
    // A damaged blob must not be listed as one that it has.
    let _ = receiver.recheck_changed(publish);
    let _ = output.write_all(greeting(receiver).as_bytes());
    let last = match obey(receiver, input, output, publish) {
        Ok(()) => Reply::Done,
        Err(error @ Error::CorruptBlob { .. }) => Reply::Corrupt(error.cause()),
        Err(error) => Reply::Error(error.cause()),
    };
    receiver.unencrypted_peer = None;
    let _ = output.write_all(last.to_string().as_bytes());
}

fn greeting(receiver: &Receiver) -> String {
    let (mut text, folder) = (String::new(), &receiver.folder);
    for (digest, is_partial, path) in blob_files(&folder.data) {
        let size = fs::metadata(path).map_or(0, |metadata| metadata.len());
        if is_partial || folder.store.get(&digest).is_some() {
            text += &if is_partial { Reply::Part(digest, size) } else { Reply::Whole(digest, size) }.to_string();
        }
    }
    if let Some((index, _)) = &receiver.served {
        text += &Reply::Serving(index.clone()).to_string();
    }
    if let Some(index) = &receiver.left {
        text += &Reply::Left(index.clone()).to_string();
    }
    text += &Reply::Generation(receiver.generation).to_string();
    if !receiver.settings.is_empty() {
        text += &Reply::Settings(receiver.settings.clone()).to_string();
    }
    let (free, total) = folder.space().unwrap_or_default();
    text + &Reply::Disk { free: free + receiver.replica().retired_bytes(), total }.to_string()
}

fn obey(receiver: &mut Receiver, input: &mut dyn BufRead, output: &mut dyn Write, publish: Publish) -> Result<()> {
    let mut settings = None;
    loop {
        let mut line = String::new();
        input.take(MAX_LINE_BYTES).read_line(&mut line).map_err(broken)?;
        let (mut bytes, mut reported) = (0, Instant::now());
        let report = &mut |count| {
            bytes += count;
            let is_due = reported.elapsed() > REPORT_EVERY;
            reported = if is_due { Instant::now() } else { reported };
            !is_due || output.write_all(Reply::Copied(bytes).to_string().as_bytes()).is_ok()
        };
        let is_whole = match Command::parse(&line).filter(|_| line.ends_with('\n')) {
            Some(
                ref command @ (Command::Blob { ref digest, offset, size } | Command::Gzip { ref digest, offset, size }),
            ) => {
                let is_gzip = matches!(command, Command::Gzip { .. });
                receiver.folder.take(digest, Incoming { offset, size, is_gzip, input }, &mut |_| true)?;
                continue;
            }
            Some(Command::Reserve(bytes)) => {
                receiver.folder.reserve = bytes;
                receiver.folder.make_room(bytes);
                continue;
            }
            Some(Command::Peers(peers)) => {
                receiver.told_peers = peers;
                continue;
            }
            Some(Command::Unencrypted(address)) => {
                receiver.unencrypted_peer = Some(address);
                continue;
            }
            Some(Command::Settings(text)) => {
                settings = Some(text);
                continue;
            }
            Some(Command::Show(index)) => {
                let bytes = receiver.folder.store.get(&index).map_or(&[][..], |bytes| bytes);
                let reply = Reply::Index(str::from_utf8(bytes).unwrap_or_default().into());
                output.write_all(reply.to_string().as_bytes()).map_err(broken)?;
                continue;
            }
            Some(Command::Stage { index, from }) => receiver.stage(&index, from, report, publish)?,
            Some(Command::Fetch { digest, size, from }) => {
                let (offset, replica) = (receiver.folder.part_size(&digest).min(size), receiver.replica());
                let input = &mut Tail::new(receiver.connect(from)?, &digest, offset);
                let progress = &mut |count| (replica.metrics().count_copied(count), report(count)).1;
                receiver.folder.take(&digest, Incoming { offset, size, is_gzip: false, input }, progress)?;
                true
            }
            Some(Command::Check) => {
                // This also takes up a file that somebody has put back by hand.
                let files = blob_files(&receiver.folder.data).into_iter().filter(|(_, is_partial, _)| !is_partial);
                receiver.recheck(
                    files.map(|(digest, ..)| digest).collect(),
                    &mut |count| _ = report(count),
                    publish,
                )?;
                !receiver.is_damaged()
            }
            Some(Command::Serve { index, generation }) => return receiver.serve(&index, generation, settings, publish),
            None => return Err(Error::malformed("the stream", &"it ends, or has an unknown command")),
        };
        output
            .write_all(if is_whole { Reply::Staged } else { Reply::Damaged }.to_string().as_bytes())
            .map_err(broken)?;
    }
}
