//! Why the API server said no. It tells that only in words, which are read here and nowhere else.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The user's roles do not allow it.
    Permission,
    NamespaceIsTerminating,
    NoServiceAccount,
    OverQuota,
    /// A quota demands requests or limits that the pod does not state.
    UnstatedAmounts,
    LimitRange,
    NoPriorityClass,
    PortTaken,
    PortOutOfRange,
    PodSecurity,
    /// OpenShift's security context constraints.
    Scc,
    /// An admission webhook or policy.
    Policy,
    Other,
}

const SIGNS: [(&str, Refusal); 15] = [
    ("because it is being terminated", Refusal::NamespaceIsTerminating),
    ("error looking up service account", Refusal::NoServiceAccount),
    ("exceeded quota", Refusal::OverQuota),
    ("failed quota", Refusal::UnstatedAmounts),
    ("status unknown for quota", Refusal::OverQuota),
    ("usage per ", Refusal::LimitRange),
    ("limit to request ratio", Refusal::LimitRange),
    ("PriorityClass", Refusal::NoPriorityClass),
    ("already allocated", Refusal::PortTaken),
    ("valid range", Refusal::PortOutOfRange),
    ("security context constraint", Refusal::Scc),
    ("cannot impersonate", Refusal::Permission),
    ("PodSecurity", Refusal::PodSecurity),
    ("cannot create resource", Refusal::Permission),
    ("denied", Refusal::Policy),
];

impl Refusal {
    pub fn of(message: &str) -> Self {
        SIGNS.iter().find(|(sign, _)| message.contains(sign)).map_or(Self::Other, |(_, refusal)| *refusal)
    }
}
