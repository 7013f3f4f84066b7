//! The Secret that holds the history.

use super::revisions::{FORMAT, History};
use crate::model::{Component, Result, Seed, SeedSpec};
use crate::pods::ObjectSettings;
use crate::run::Session;
use crate::survey::Doing;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use ociseed_base::Problem;
use ociseed_kube::{Api, Key, Kind, Object};
use serde::Deserialize;
use serde_json::json;
use std::io::Read;

const SUFFIX: &str = "-history";
const FILE: &str = "history.json.gz";
/// As base64, that stays below the 1 MiB that proxies often allow a request.
const MAX_GZIP_BYTES: usize = 640 << 10;
const MAX_JSON_BYTES: usize = 8 << 20;

pub fn key(seed: &Seed) -> Key {
    Key::new(Kind::Secret, format!("{}{SUFFIX}", seed.name))
}

/// Empty for a seed that has none.
pub async fn read(api: &Api, seed: &Seed) -> Result<History> {
    let name = key(seed).name;
    let secret = api.get::<Secret>(&name).await.doing("read the seed's history")?;
    let Some(secret) = secret.filter(|secret| seed.owns(&secret.metadata)) else { return Ok(History::default()) };
    let gzip = secret.data.unwrap_or_default().remove(FILE).unwrap_or_default().0;
    decode(&gzip).map_err(|problem| {
        let delete = seed.kubectl(&format!("delete secret {name} -n {}", seed.namespace));
        problem.hint(format!("after {delete} the images stay, and the versions and revoked keys are forgotten")).into()
    })
}

pub async fn write(session: &Session, spec: &SeedSpec, history: &History) -> Result<()> {
    let metadata = ObjectSettings::of(spec).metadata(SUFFIX, Component::History);
    let data = Some([(FILE.into(), ByteString(encode(history)?))].into());
    session.log.apply(&Object::from(&Secret { metadata, data, ..Default::default() })).await?;
    Ok(())
}

fn decode(gzip: &[u8]) -> Result<History, Problem> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }
    let damaged = |cause: &dyn std::fmt::Display| Problem::new(format!("the seed's history is damaged: {cause}"));
    let mut json = Vec::new();
    GzDecoder::new(gzip).take(MAX_JSON_BYTES as u64).read_to_end(&mut json).map_err(|cause| damaged(&cause))?;
    if serde_json::from_slice::<Versioned>(&json).map_err(|cause| damaged(&cause))?.format > FORMAT {
        return Err(Problem::new("a newer release of ociseed wrote the seed's history").hint("use that release"));
    }
    serde_json::from_slice(&json).map_err(|cause| damaged(&cause))
}

/// The oldest revisions are left out until it fits.
fn encode(history: &History) -> Result<Vec<u8>, Problem> {
    let mut history = history.clone();
    loop {
        let mut json = json!(history);
        json["format"] = FORMAT.into();
        let json = json.to_string();
        let mut gzip = Vec::new();
        let is_packed = json.len() <= MAX_JSON_BYTES
            && GzEncoder::new(json.as_bytes(), Compression::default()).read_to_end(&mut gzip).is_ok();
        if is_packed && gzip.len() <= MAX_GZIP_BYTES {
            return Ok(gzip);
        }
        if history.revisions.len() < 2 {
            return Err(Problem::new("the seed's applications are too many for its history").hint("use a second seed"));
        }
        history.revisions.drain(..history.revisions.len().div_ceil(8));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Moved, Revision};
    use ociseed_registry::digest::Digest;

    fn after(runs: usize, moves_in_each: usize) -> History {
        let mut history = History::default();
        for run in 0..runs {
            let moved = |number| Moved {
                name: format!("a.io/{number}:1"),
                from: Digest::of(format!("{run} {number}").as_bytes()),
            };
            history.push(Revision { moved: (0..moves_in_each).map(moved).collect(), ..Revision::default() });
        }
        history
    }

    #[test]
    fn it_keeps_the_last_thousand_revisions() {
        let history = after(1200, 5);
        assert_eq!((history.revisions[0].number, history.revisions.len()), (201, 1000));
        assert_eq!(decode(&encode(&history).unwrap()).unwrap(), history);
    }

    #[test]
    fn large_revisions_push_the_oldest_out() {
        let history = after(40, 600);
        let gzip = encode(&history).unwrap();
        let stored = decode(&gzip).unwrap().revisions;
        assert!(gzip.len() <= MAX_GZIP_BYTES && (20..40).contains(&stored.len()), "{}", stored.len());
        assert_eq!((stored.last(), stored[0].unlisted), (history.revisions.last(), 100));
    }

    #[test]
    fn a_damaged_one_is_not_taken_for_an_empty_one() {
        assert!(decode(b"").unwrap_err().message.contains("damaged"));
    }
}
