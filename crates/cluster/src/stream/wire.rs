//! One `exec` connection to a replica: sends commands, and reads the replies.

use super::holdings::Holdings;
use crate::model::{CONTAINER, Failure, OwnPod, Space};
use crate::pods::INJECTOR_PATH;
use crate::run::Session;
use futures::stream::BoxStream;
use futures::{Sink, SinkExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use ociseed_kube::{ApiError, Cause, Exec};
use ociseed_registry::stream::{Command, Reply};
use std::io;
use std::time::Duration;
use tokio::time::timeout;

/// A write hangs for ever once the other end has died.
pub const STALL: Duration = Duration::from_secs(45);

/// Why a connection has ended early.
pub enum Break {
    /// The API server, or a proxy before it, will not open the stream.
    Refused(String),
    /// Another try may well work.
    Passing(String),
    /// The pod has said no.
    Declined(String),
    Lasting(Failure),
}

impl<E: Into<Failure>> From<E> for Break {
    fn from(cause: E) -> Self {
        Self::Lasting(cause.into())
    }
}

fn stalled() -> Break {
    Break::Passing("it stalled".into())
}

pub fn out_of_turn() -> Break {
    Break::Passing("the seed answered out of turn".into())
}

/// Also gives what the pod says that it holds.
pub async fn open(session: &Session, pod: &Pod) -> Result<(Exec, Holdings), Break> {
    session.confirm_lock().await?;
    let mut command = vec![INJECTOR_PATH, "receive"];
    // Without this argument, the socket is in its usual place.
    command.extend(pod.arguments().iter().map(String::as_str).filter(|argument| argument.starts_with("--socket=")));
    let opening = session.api.tunnels.exec(pod.name(), CONTAINER, &command);
    let mut exec = timeout(STALL, opening).await.unwrap_or(Err(ApiError::unanswered())).map_err(why_unopened)?;
    // The seed first hashes the files that have changed.
    match timeout(session.timeout.max(STALL), read_holdings(&mut exec.lines)).await {
        Ok(holdings) => Ok((exec, holdings?)),
        Err(_) => Err(stalled()),
    }
}

fn why_unopened(error: ApiError) -> Break {
    match error.code {
        Some(code @ (401 | 403)) => {
            Break::Refused(format!("the request for a WebSocket was answered with {code}: {error}"))
        }
        Some(code) if error.cause != Cause::Unavailable => {
            Break::Refused(format!("the request for a WebSocket was answered with {code}"))
        }
        _ => Break::Passing(error.to_string()),
    }
}

async fn read_holdings(replies: &mut BoxStream<'_, io::Result<String>>) -> Result<Holdings, Break> {
    let mut holdings = Holdings::default();
    loop {
        match next_reply(replies).await? {
            Reply::Whole(digest, size) => {
                holdings.whole.insert(digest, size);
            }
            Reply::Part(digest, size) => {
                holdings.parts.insert(digest, size);
            }
            Reply::Serving(index) => holdings.serving = Some(index),
            Reply::Left(index) => holdings.left = Some(index),
            Reply::Generation(number) => holdings.generation = Some(number),
            Reply::Settings(text) => holdings.settings = Some(text),
            Reply::Disk { free, total } => return Ok(Holdings { space: Space { free, total }, ..holdings }),
            _ => return Err(out_of_turn()),
        }
    }
}

/// For a command that has no reply.
pub async fn tell(exec: &mut Exec, command: Command) -> Result<(), Break> {
    write(&mut exec.input, command.to_string().into()).await
}

/// A pod that copies tells of its progress, so only silence ends the wait.
pub async fn ask(session: &Session, exec: &mut Exec, command: Command) -> Result<Reply, Break> {
    let is_last = matches!(command, Command::Serve { .. });
    tell(exec, command).await?;
    loop {
        let Ok(reply) = timeout(session.timeout.max(STALL), next_reply(&mut exec.lines)).await else {
            return Err(stalled());
        };
        match reply? {
            Reply::Copied(_) => {}
            Reply::Done if is_last => return Ok(Reply::Done),
            reply @ (Reply::Staged | Reply::Damaged) if !is_last => return Ok(reply),
            _ => return Err(out_of_turn()),
        }
    }
}

pub async fn write(input: &mut (impl Sink<Vec<u8>, Error = io::Error> + Unpin), frame: Vec<u8>) -> Result<(), Break> {
    match timeout(STALL, input.send(frame)).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(cause)) => Err(Break::Passing(cause.to_string())),
        Err(_) => Err(stalled()),
    }
}

pub async fn next_reply(replies: &mut BoxStream<'_, io::Result<String>>) -> Result<Reply, Break> {
    let Some(Ok(line)) = replies.next().await else { return Err(Break::Passing("the connection ended".into())) };
    match Reply::parse(&line) {
        // The seed has dropped the bad part, and our own copy is checked as it is read, so another try can fix it.
        Some(Reply::Corrupt(message)) => Err(Break::Passing(message)),
        Some(Reply::Error(message)) => Err(Break::Declined(message)),
        Some(reply) => Ok(reply),
        None => Err(Break::Passing(format!("the seed answered '{line}'"))),
    }
}
