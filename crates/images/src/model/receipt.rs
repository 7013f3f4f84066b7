//! What `apply` leaves on the stick: an inventory, with a few lines on the site before it.

use anyhow::{Context, Result};
use serde::Serialize;

/// Its JSON form is public. It comes from a site, so nothing in it is trusted.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub site: String,
    /// The seed's ID, which tells two sites of one name apart.
    pub seed: String,
    pub date: String,
    pub applications: Vec<Installed>,
    pub health: String,
    /// In bytes, on the replica that has the least.
    pub free_disk: Option<u64>,
    /// The names that nodes have asked for, and that the seed does not have.
    pub missing: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Installed {
    pub name: String,
    pub version: String,
    pub state: String,
}

impl Receipt {
    pub(super) fn lines(&self) -> String {
        let mut text = format!("site {}\nseed {}\ndate {}\n", self.site, self.seed, self.date);
        for Installed { name, version, state } in &self.applications {
            text += &format!("application {name} {version} {state}\n");
        }
        text += &format!("health {}\n", self.health);
        if let Some(bytes) = self.free_disk {
            text += &format!("free-disk {bytes}\n");
        }
        for name in &self.missing {
            text += &format!("missing {name}\n");
        }
        text
    }

    /// Gives false if no line of a receipt begins with `word`.
    pub(super) fn take_line(&mut self, word: &str, rest: &str) -> Result<bool> {
        match word {
            "site" => self.site = rest.into(),
            "seed" => self.seed = rest.into(),
            "date" => self.date = rest.into(),
            "health" => self.health = rest.into(),
            "free-disk" => self.free_disk = Some(rest.parse().context("free-disk needs a number of bytes")?),
            "missing" => self.missing.push(rest.into()),
            "application" => {
                let mut words = rest.split_whitespace().map(String::from);
                let mut next = || words.next().context("application needs a name, a version and a state");
                self.applications.push(Installed { name: next()?, version: next()?, state: next()? });
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}
