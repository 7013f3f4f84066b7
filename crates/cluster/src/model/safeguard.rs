//! Whether a seed has one of the objects that guard it, and that it can do without. This is part of the record.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Safeguard {
    /// An earlier release or `render` has made the seed.
    #[default]
    Untried,
    /// The seed is not open to that risk.
    Needless,
    Held,
    /// With the reason.
    Missing(String),
    /// No node could pull while it was there.
    Harmful,
}

impl Safeguard {
    pub fn is_held(&self) -> bool {
        *self == Self::Held
    }

    /// Why a seed that may need it has none.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Needless | Self::Held => None,
            Self::Untried => Some("no run has set that up yet, which `repair` does"),
            Self::Missing(reason) => Some(reason),
            Self::Harmful => Some("no node could pull while it was reserved"),
        }
    }
}
