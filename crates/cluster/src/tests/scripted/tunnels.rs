//! Plays a seed's pod at the far end of `exec` and of a port-forward.

use super::kubelets::{Volume, volume_key};
use super::store::text;
use super::{Cluster, State, Verdict};
use crate::access::Keys;
use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures::channel::mpsc;
use futures::future::BoxFuture;
use futures::{StreamExt, sink};
use ociseed_kube::{ApiError, Exec, Tunnels};
use ociseed_registry::digest::Digest;
use ociseed_registry::http::{ACCESS_PATH, Access, CERTIFICATE_PATH, DAMAGE_PATH};
use ociseed_registry::stream::{Command, Reply};
use std::io;

impl Cluster {
    /// The key of the pod's volume. A dead node never answers.
    async fn reach(&self, resource: &str, pod: &str) -> Result<String, ApiError> {
        let found = self.state().store.get("pods", "site", pod);
        if found.as_ref().is_some_and(|pod| !self.state().nodes.is_alive(pod)) {
            std::future::pending::<()>().await;
        }
        match (self.judge("GET", resource, pod), found) {
            (Verdict::Pass, Some(pod)) => Ok(volume_key(&pod).into()),
            (Verdict::Pass, None) => Err(ApiError::answered(404, "no such pod".into())),
            (Verdict::Status(code), _) => Err(ApiError::answered(code, "scripted".into())),
            (Verdict::LoseAnswer, _) => Err(ApiError::unanswered()),
        }
    }

    /// Each blob of a test fits in one frame, so a frame ends with a command, or is all the content of the last one.
    fn receive(&self, key: &str, last: &mut Option<Command>, frame: Vec<u8>) -> Option<Reply> {
        let State { nodes, store, .. } = &mut *self.state();
        store.touch();
        let command = match last.take() {
            Some(Command::Blob { digest, size, .. }) => {
                let volume = nodes.volumes.get_mut(key)?;
                volume.rotten.remove(&digest);
                volume.blobs.insert(digest, size);
                volume.staged = Some(frame).filter(|frame| frame.starts_with(b"{")).or(volume.staged.take());
                return None;
            }
            _ => Command::parse(str::from_utf8(&frame).unwrap().lines().last().unwrap()).unwrap(),
        };
        let absent = || Reply::Error("it is missing".into());
        let verdict =
            |volume: &Volume, index: &[u8]| if volume.lacks(index).is_empty() { Reply::Staged } else { Reply::Damaged };
        let volume = nodes.volumes.get(key)?;
        let is_whole = |index| volume.find(index).is_some_and(|found| volume.lacks(&found).is_empty());
        match command {
            Command::Stage { ref index, from: Some(from) } if !is_whole(index) => {
                let pod = store.all("pods").into_iter().find(|pod| text(pod, "status podIP") == from.ip().to_string());
                let Some(peer) = pod.and_then(|pod| nodes.volumes.get_mut(volume_key(&pod))) else {
                    return Some(absent());
                };
                let Some(found) = peer.find(index) else { return Some(absent()) };
                peer.feeds += 1;
                let (blobs, volume) = (peer.good_blobs(), nodes.volumes.get_mut(key)?);
                volume.blobs.extend(blobs);
                let reply = verdict(volume, &found);
                volume.staged = Some(found);
                Some(reply)
            }
            Command::Stage { index, .. } => {
                Some(volume.find(&index).map_or_else(absent, |found| verdict(volume, &found)))
            }
            Command::Serve { index, generation } => {
                let volume = nodes.volumes.get_mut(key)?;
                volume.serve(volume.find(&index).expect("it was told to serve what it lacks"), generation);
                Some(Reply::Done)
            }
            Command::Check => {
                let volume = nodes.volumes.get_mut(key)?;
                volume.check();
                Some(verdict(volume, volume.index.as_deref().unwrap_or_default()))
            }
            Command::Show(index) => Some(Reply::Index(String::from_utf8(volume.find(&index)?).unwrap())),
            Command::Settings(text) => {
                nodes.volumes.get_mut(key)?.next_settings = Some(text);
                None
            }
            Command::Reserve(_) | Command::Unencrypted(_) => None,
            blob => last.replace(blob).and(None),
        }
    }
}

fn greeting(volume: &Volume) -> Vec<Reply> {
    let mut lines: Vec<Reply> = volume.blobs.iter().map(|(digest, size)| Reply::Whole(digest.clone(), *size)).collect();
    for index in [&volume.index, &volume.left].into_iter().flatten() {
        lines.push(Reply::Whole(Digest::of(index), 0));
    }
    lines.extend(volume.index.as_ref().map(|index| Reply::Serving(Digest::of(index))));
    lines.extend(volume.left.as_ref().map(|index| Reply::Left(Digest::of(index))));
    lines.push(Reply::Generation(volume.generation));
    if !volume.settings.is_empty() {
        lines.push(Reply::Settings(volume.settings.clone()));
    }
    lines.push(Reply::Disk { free: 0, total: 0 });
    lines
}

impl Tunnels for Cluster {
    fn exec<'a>(&'a self, pod: &'a str, _: &'a str, _: &'a [&str]) -> BoxFuture<'a, Result<Exec, ApiError>> {
        Box::pin(async move {
            let (key, (replies, lines)) = (self.reach("exec", pod).await?, mpsc::unbounded());
            let volume = self
                .state()
                .nodes
                .volumes
                .get(&key)
                .cloned()
                .ok_or(ApiError::answered(500, "it does not run".into()))?;
            for reply in greeting(&volume) {
                replies.unbounded_send(reply).unwrap();
            }
            let input = sink::unfold(
                (self.clone(), key, replies, None),
                |(cluster, key, replies, mut last), frame| async move {
                    let verdict = cluster.judge("frame", "exec", "");
                    let reply =
                        (!matches!(verdict, Verdict::Status(_))).then(|| cluster.receive(&key, &mut last, frame));
                    if verdict != Verdict::Pass {
                        return Err(io::ErrorKind::ConnectionReset.into());
                    }
                    reply.flatten().into_iter().for_each(|reply| drop(replies.unbounded_send(reply)));
                    Ok((cluster, key, replies, last))
                },
            );
            Ok(Exec { input: Box::pin(input), lines: lines.map(|reply| Ok(reply.to_string())).boxed() })
        })
    }

    fn get<'a>(&'a self, pod: &'a str, _: u16, path: &'a str, _: usize) -> BoxFuture<'a, Result<Bytes>> {
        Box::pin(async move {
            let key = self.reach("portforward", pod).await?;
            if path == ACCESS_PATH {
                let secret = self.state().store.get("secrets", "site", "seed-pull").context("it has no rules")?;
                let version =
                    Access::version_of(str::from_utf8(&BASE64_STANDARD.decode(text(&secret, "data rules"))?)?);
                return Ok(format!("{version} {version}\n").into());
            }
            if path == CERTIFICATE_PATH {
                let secret = self.state().store.get("secrets", "site", "seed-tls").context("it has no key")?;
                let keys = Keys::in_secret(&serde_json::from_value((*secret).clone())?).context("its key is bad")?;
                return Ok(keys.certificate.to_string().into());
            }
            let volume = self.state().nodes.volumes.get(&key).context("it does not listen")?.clone();
            if path == DAMAGE_PATH {
                return Ok(volume.damage().into());
            }
            let index = volume.index;
            Ok(index.unwrap_or(ociseed_registry::manifest::write_index(&[])).into())
        })
    }
}
