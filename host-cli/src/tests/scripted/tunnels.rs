//! Plays a seed's pod at the far end of `exec` and of a port-forward.

use super::store::text;
use super::{Cluster, State, Verdict};
use crate::cluster::api::{ApiError, Exec, Tunnels};
use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, channel::mpsc, future::BoxFuture, sink};
use ociseed_registry::stream::{Command, Reply};
use std::io;
use std::net::SocketAddr;

impl Cluster {
    /// The pod's UID. A dead node never answers.
    async fn reach(&self, resource: &str, pod: &str) -> Result<String, ApiError> {
        let found = self.state().store.get("pods", "site", pod);
        if found.as_ref().is_some_and(|pod| !self.state().nodes.is_alive(pod)) {
            std::future::pending::<()>().await;
        }
        match (self.judge("GET", resource, pod), found) {
            (Verdict::Pass, Some(pod)) => Ok(text(&pod, "metadata uid").into()),
            (Verdict::Pass, None) => Err(ApiError::answered(404, "no such pod".into())),
            (Verdict::Status(code), _) => Err(ApiError::answered(code, "scripted".into())),
            (Verdict::LoseAnswer, _) => Err(ApiError::unanswered()),
        }
    }

    /// Each blob of a test fits in one frame, so a frame is a command or all the content of the last one.
    fn receive(&self, uid: &str, last: &mut Option<Command>, frame: Vec<u8>) -> Option<Reply> {
        let State { nodes, store, .. } = &mut *self.state();
        store.touch();
        let command = match last.take() {
            Some(Command::Blob { digest, size, .. }) => {
                let volume = nodes.volumes.get_mut(uid)?;
                volume.blobs.insert(digest, size);
                volume.staged = Some(frame).filter(|own| own.starts_with(b"{")).or(volume.staged.take());
                return None;
            }
            _ => Command::parse(str::from_utf8(&frame).unwrap()).unwrap(),
        };
        let absent = || Reply::Error("it is missing".into());
        match command {
            Command::Stage { index, from: Some(SocketAddr::V4(from)) } if nodes.volumes[uid].find(&index).is_none() => {
                let peer = nodes.volumes.get_mut(&format!("uid-{}", from.ip().to_bits())).unwrap();
                let Some(found) = peer.find(&index) else { return Some(absent()) };
                peer.feeds += 1;
                let (blobs, own) = (peer.blobs.clone(), nodes.volumes.get_mut(uid)?);
                own.blobs.extend(blobs);
                own.staged = Some(found);
                Some(Reply::Staged)
            }
            Command::Stage { index, .. } => {
                Some(nodes.volumes[uid].find(&index).map_or_else(absent, |_| Reply::Staged))
            }
            Command::Serve { index, generation } => {
                let volume = nodes.volumes.get_mut(uid)?;
                volume.serve(volume.find(&index).expect("it was told to serve what it lacks"), generation);
                Some(Reply::Done)
            }
            blob => last.replace(blob).and(None),
        }
    }
}

impl Tunnels for Cluster {
    fn exec<'a>(&'a self, pod: &'a str, _: &'a str, _: &'a [&str]) -> BoxFuture<'a, Result<Exec, ApiError>> {
        Box::pin(async move {
            let (uid, (replies, lines)) = (self.reach("exec", pod).await?, mpsc::unbounded());
            let blobs = self.state().nodes.volumes[&uid].blobs.clone();
            for reply in blobs
                .into_iter()
                .map(|(digest, size)| Reply::Whole(digest, size))
                .chain([Reply::Disk { free: 0, total: 0 }])
            {
                replies.unbounded_send(reply).unwrap();
            }
            let input = sink::unfold(
                (self.clone(), uid, replies, None),
                |(cluster, uid, replies, mut last), frame| async move {
                    let verdict = cluster.judge("frame", "exec", "");
                    let reply =
                        (!matches!(verdict, Verdict::Status(_))).then(|| cluster.receive(&uid, &mut last, frame));
                    if verdict != Verdict::Pass {
                        return Err(io::ErrorKind::ConnectionReset.into());
                    }
                    reply.flatten().into_iter().for_each(|reply| drop(replies.unbounded_send(reply)));
                    Ok((cluster, uid, replies, last))
                },
            );
            Ok(Exec { input: Box::pin(input), lines: lines.map(|reply| Ok(reply.to_string())).boxed() })
        })
    }

    fn get<'a>(&'a self, pod: &'a str, _: u16, _: &'a str, _: usize) -> BoxFuture<'a, Result<Bytes>> {
        Box::pin(async move {
            let uid = self.reach("portforward", pod).await?;
            let index = self.state().nodes.volumes.get(&uid).context("it does not listen")?.index.clone();
            Ok(index.unwrap_or(ociseed_registry::manifest::write_index(&[])).into())
        })
    }
}
