//! The Secret that holds the site's own values for its applications. They are in no backup, receipt or report.

use crate::model::{Component, Result, Seed, SeedSpec};
use crate::pods::ObjectSettings;
use crate::run::Session;
use crate::survey::Doing;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use ociseed_base::Problem;
use ociseed_kube::{Api, Key, Kind, Object};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

const SUFFIX: &str = "-site-values";
const MAX_BYTES: usize = 640 << 10;

/// Each text has a random key, which the history names. A checksum there would tell something of its content.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SiteValues(BTreeMap<String, String>);

impl SiteValues {
    pub(crate) fn key(seed: &Seed) -> Key {
        Key::new(Kind::Secret, format!("{}{SUFFIX}", seed.name))
    }

    pub async fn read(api: &Api, seed: &Seed) -> Result<Self> {
        let secret = api.get::<Secret>(&Self::key(seed).name).await.doing("read the site's values")?;
        let data = secret.filter(|secret| seed.owns(&secret.metadata)).and_then(|secret| secret.data);
        let mut texts = BTreeMap::new();
        for (key, ByteString(bytes)) in data.unwrap_or_default() {
            texts.insert(key, String::from_utf8_lossy(&bytes).into_owned());
        }
        Ok(Self(texts))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Gives its key, which is that of an earlier copy if there is one.
    pub fn add(&mut self, release: &str, text: String) -> Result<String, Problem> {
        let prefix = format!("{release}.");
        if let Some((key, _)) = self.0.iter().find(|(key, stored)| key.starts_with(&prefix) && **stored == text) {
            return Ok(key.clone());
        }
        if self.0.values().map(String::len).sum::<usize>() + text.len() > MAX_BYTES {
            return Err(Problem::new(format!("the site's values would be over the limit of {} KiB", MAX_BYTES >> 10)));
        }
        let key = format!("{prefix}{:016x}.yaml", RandomState::new().hash_one(release));
        self.0.insert(key.clone(), text);
        Ok(key)
    }

    pub fn retain(&mut self, is_needed: impl Fn(&str) -> bool) {
        self.0.retain(|key, _| is_needed(key));
    }

    /// With no values there is no Secret, so that `down` can tell whether it would lose some.
    pub async fn write(&self, session: &Session, spec: &SeedSpec) -> Result<()> {
        if self.0.is_empty() {
            return session.log.remove(&Self::key(&spec.seed)).await;
        }
        let metadata = ObjectSettings::of(spec).metadata(SUFFIX, Component::History);
        let data = self.0.iter().map(|(key, text)| (key.clone(), ByteString(text.clone().into()))).collect();
        session.log.apply(&Object::from(&Secret { metadata, data: Some(data), ..Default::default() })).await?;
        Ok(())
    }
}
