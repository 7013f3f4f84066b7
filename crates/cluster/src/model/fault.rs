//! What can go wrong. The code that meets an error classifies it, and every later decision looks only at the `Fault`.

use super::on_replicas::Found;
use ociseed_base::Problem;
use ociseed_kube::Refusal;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A pod cannot run in its carrier on this node.
    Carrier,
    /// A pod cannot run on this node.
    Node,
    /// The node's kubelet does not answer, whatever the API says of it.
    SilentNode,
    /// `by_taint` if the scheduler has turned down at least one node for a taint.
    Unschedulable {
        by_taint: bool,
    },
    /// Pods on the host network may still start.
    NoPodNetwork,
    /// A folder of the node that a pod mounts is not there.
    NoFolder,
    /// A writer may not change the node's files without capabilities.
    NoAccess,
    /// A webhook has changed a pod so that it cannot do its job.
    Webhook,
    /// A setting of a node's runtime keeps it from the seed, whichever the exposure.
    Runtime,
    /// The seed does not know the address that a node's pull comes from.
    Unadmitted,
    /// A pod would fail the same way anywhere.
    Pod,
    /// No node is left to try.
    NoPlace,
    /// A relay cannot run in this carrier on this node.
    RelayCarrier(String),
    /// Nodes do not reach the seed this way, or admission refuses what it needs.
    Exposure(Option<Refusal>),
    Refused(Refusal),
    /// A proxy refuses a request for its size.
    TooLarge,
    /// A large request got no answer, which may be for its size too.
    UploadBroke,
    /// The payload is more than the seed may put into etcd.
    TooLargeForEtcd,
    /// The replicas cannot have this kind of volume.
    Storage,
    /// The StorageClass does not let a claim grow.
    NoGrowth,
    /// No stream can be opened.
    NoStream,
    /// No replica that can be reached has the images, and there are no sources.
    NoCopy,
    /// The replicas are ahead of the record, or there is none.
    Outdated(Box<Found>),
    /// The new seed is proved and committed, and no replica was seen to switch to its images.
    Unswitched,
    /// A request got no answer, and may or may not have had its effect.
    Unanswered,
    NotFound,
    EtcdFull,
    Interrupted,
    /// The watch has left the lock to another run.
    Busy,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub fault: Fault,
    pub node: Option<String>,
    /// For the user.
    pub problem: Box<Problem>,
}

impl Failure {
    pub fn new(fault: Fault, problem: Problem) -> Self {
        Self { fault, node: None, problem: problem.into() }
    }

    /// What admission said, with the flag that answers it.
    pub fn refused(refusal: Refusal, message: &str) -> Self {
        let hint = match refusal {
            Refusal::OverQuota => "raise the quota, or ask for less with --requests and --limits",
            Refusal::UnstatedAmounts => "state what the quota asks for with --requests and --limits",
            Refusal::LimitRange => "stay within the LimitRange with --requests and --limits",
            Refusal::NoPriorityClass => "name a class that exists with --priority-class",
            Refusal::PortTaken => "image names contain the port, so choose a free one with --port",
            Refusal::PortOutOfRange => "choose a port in that range with --port",
            Refusal::Policy => {
                "--label, --annotation, --priority-class, --requests and --limits add what a policy demands"
            }
            Refusal::Scc => {
                "relays need the SCC hostnetwork-v2, and --mirror needs privileged; docs/clusters.md has the command"
            }
            _ => return Self::new(Fault::Refused(refusal), Problem::new(message)),
        };
        Self::new(Fault::Refused(refusal), Problem::new(message).hint(hint))
    }

    /// Begins the message with `what`, followed by the node if there is one.
    pub fn about(mut self, what: &str) -> Self {
        let place = self.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        self.problem.message = format!("{what}{place}: {}", self.problem.message);
        self
    }

    pub fn on(self, node: Option<String>) -> Self {
        Self { node, ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { problem: self.problem.hint(hint).into(), ..self }
    }

    pub fn refusal(&self) -> Option<Refusal> {
        match self.fault {
            Fault::Refused(refusal) | Fault::Exposure(Some(refusal)) => Some(refusal),
            _ => None,
        }
    }

    /// For what another exposure would not fix.
    pub fn for_any_exposure(self) -> Self {
        let Fault::Exposure(refusal) = self.fault else { return self };
        Self { fault: refusal.map_or(Fault::Other, Fault::Refused), ..self }
    }

    /// What admission refuses for one exposure, it may allow for another. A taken NodePort captures them all.
    pub fn of_exposure(self) -> Self {
        match self.fault {
            Fault::Refused(Refusal::PortTaken | Refusal::NamespaceIsTerminating) => self,
            Fault::Refused(refusal) => Self { fault: Fault::Exposure(Some(refusal)), ..self },
            _ => self,
        }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::new(Fault::Other, problem)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Problem::new(format!("{error:#}")).into()
    }
}
