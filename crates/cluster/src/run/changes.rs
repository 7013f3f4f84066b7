//! What a run has done that an undo must take back.

use ociseed_kube::{Key, Object};
use std::fmt;

#[derive(Clone, Debug)]
pub enum Change {
    /// An object that was there before the run has been replaced or deleted. This is how it was.
    Replaced(Box<Object>),
    /// Some node's registry files may have changed. The mirror's ledger lists the nodes.
    WroteNodeFiles,
    /// The replica on this node may have got images.
    Filled(String),
    /// A claim was taken from its volume. No copy of an object can bring that back, so an undo binds it anew.
    ReboundClaims,
    /// A claim or a volume was deleted, which takes a while to go.
    DeletedStorage,
}

impl Change {
    pub fn replaced_key(&self) -> Option<Key> {
        if let Self::Replaced(old) = self { Some(old.key()) } else { None }
    }
}

/// Two changes of one object count as the same, since only the first says how it was before the run.
impl PartialEq for Change {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Replaced(one), Self::Replaced(other)) => one.key() == other.key(),
            (Self::Filled(one), Self::Filled(other)) => one == other,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replaced(old) => write!(f, "changed {}", old.key()),
            Self::WroteNodeFiles => f.write_str("wrote to the nodes' registry files"),
            Self::Filled(node) => write!(f, "sent images to the replica on {node}"),
            Self::ReboundClaims => f.write_str("took a claim from its volume"),
            Self::DeletedStorage => f.write_str("deleted a claim or a volume"),
        }
    }
}
