//! How a run fits into the ResourceQuotas of the seed's namespace.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QuotaFit {
    pub saving: Saving,
    pub proof: ProofTime,
}

/// What the seed does without. Each includes those before it, as far as the seed can do without them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Saving {
    #[default]
    Nothing,
    /// A NodePort needs no pods.
    Relays,
    /// All but one, or all but those that the running seed has.
    Replicas,
}

/// When there is room for the pod that proves the seed with a pull.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ProofTime {
    #[default]
    BeforeTheCommit,
    /// Only once the old seed's pods have gone, which is after the commit.
    AfterTheOldPods,
    Never,
}
