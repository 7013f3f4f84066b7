//! The objects that guard a seed, and that it can do without. This is part of the record.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Safeguards {
    pub budget: Budget,
    /// A Service that keeps others from taking the relays' port as a NodePort.
    pub port_reservation: Safeguard,
    /// An admission policy that holds the drain of a lone node once another has joined.
    pub drain_hold: Safeguard,
    /// The cluster has a single node, so no drain could ever wait for another replica.
    pub has_one_node: bool,
}

/// Which PodDisruptionBudget the seed gets, if it needs one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Budget {
    /// The user may not manage one, or admission has refused it.
    #[default]
    NotAllowed,
    /// The API server is too old for a budget that lets unready pods go.
    Plain,
    Full,
}

impl Safeguards {
    pub fn may_have_budget(&self) -> bool {
        self.budget != Budget::NotAllowed
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Safeguard {
    /// No run has tried to set it up, as for a seed that `render` has printed.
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
