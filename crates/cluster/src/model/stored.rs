//! Reads what a release has stored in the cluster, and tells a later release's work from damage.

use super::fault::Result;
use super::identity::Seed;
use ociseed_base::Problem;
use serde::de::DeserializeOwned;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// Well-formed, with something that this release does not know.
    Newer(String),
    Damaged(String),
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Unreadable> {
    Ok(serde_json::from_str(text)?)
}

impl From<serde_json::Error> for Unreadable {
    fn from(cause: serde_json::Error) -> Self {
        if cause.is_data() { Self::Newer(cause.to_string()) } else { Self::Damaged(cause.to_string()) }
    }
}

impl Unreadable {
    pub fn problem(&self, seed: &Seed) -> Problem {
        match self {
            Self::Newer(cause) => {
                Problem::new(format!("a newer release of ociseed made the seed {seed}, so this one leaves it as it is"))
                    .details([cause.clone()])
                    .hint(format!("use that release, or remove the seed with {}", seed.command("down --force")))
            }
            Self::Damaged(cause) => {
                Problem::new(format!("what the seed {seed} has stored of itself is damaged: {cause}"))
                    .hint(format!("remove the seed with {}", seed.command("down --force")))
            }
        }
    }
}
