//! The injector and the agent of each architecture: embedded by the build script, or supplied by the user.

mod agent;
mod elf;

pub use agent::Agent;
use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use ociseed_base::Problem;
use ociseed_registry::digest::Digest;
use ociseed_registry::limits::PROGRAM_BYTES;
use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    #[value(alias = "x86_64")]
    Amd64,
    #[value(alias = "aarch64")]
    Arm64,
}

impl Arch {
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];

    /// As Kubernetes and image configs spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|arch| arch.name() == name)
    }

    fn embedded_injector(self) -> Option<Bytes> {
        let binary: &[u8] = match self {
            Self::Amd64 => include_bytes!(concat!(env!("OUT_DIR"), "/injector-amd64")),
            Self::Arm64 => include_bytes!(concat!(env!("OUT_DIR"), "/injector-arm64")),
        };
        if binary.is_empty() { None } else { Some(Bytes::from_static(binary)) }
    }

    fn embedded_agent(self) -> Option<Agent> {
        match self {
            Self::Amd64 => Agent::embedded(
                include_bytes!(concat!(env!("OUT_DIR"), "/agent-amd64.gz")),
                include_str!(concat!(env!("OUT_DIR"), "/agent-amd64.sha256")),
            ),
            Self::Arm64 => Agent::embedded(
                include_bytes!(concat!(env!("OUT_DIR"), "/agent-arm64.gz")),
                include_str!(concat!(env!("OUT_DIR"), "/agent-arm64.sha256")),
            ),
        }
    }

    /// How to get its programs, for a build that lacks them.
    pub fn missing_hint(self) -> String {
        let machine = if self == Self::Amd64 { "x86_64" } else { "aarch64" };
        format!(
            "run `rustup target add {machine}-unknown-linux-musl`, install {machine}-linux-gnu-gcc or clang, and build again; \
             or pass --injector {self}=FILE --agent {self}=FILE"
        )
    }
}

/// The architecture on whose every Linux machine it runs, if that is one of ours.
pub fn arch_of_static_program(binary: &[u8]) -> Option<Arch> {
    Arch::ALL.into_iter().find(|arch| elf::check_static(binary, arch.name()).is_ok())
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// With the agent that it starts.
#[derive(Clone, Debug)]
pub struct Injector {
    pub binary: Bytes,
    pub agent: Agent,
    digest: OnceLock<Digest>,
}

impl Injector {
    pub fn new(binary: impl Into<Bytes>, agent: Agent) -> Self {
        Self { binary: binary.into(), agent, digest: OnceLock::new() }
    }

    /// Every pod's plan needs it, and most commands never do.
    pub fn digest(&self) -> &Digest {
        self.digest.get_or_init(|| Digest::of(&self.binary))
    }
}

#[derive(Clone, Debug)]
pub struct Injectors(pub BTreeMap<Arch, Injector>);

impl Injectors {
    pub fn embedded() -> Self {
        let of = |arch: Arch| Some((arch, Injector::new(arch.embedded_injector()?, arch.embedded_agent()?)));
        Self(Arch::ALL.into_iter().filter_map(of).collect())
    }

    /// The embedded programs, each replaced by a file where one is given.
    pub fn with_files(injector_files: &[(Arch, PathBuf)], agent_files: &[(Arch, PathBuf)]) -> Result<Self> {
        let mut injectors = BTreeMap::new();
        for arch in Arch::ALL {
            let mut injector = arch.embedded_injector();
            for (_, path) in injector_files.iter().filter(|(meant, _)| *meant == arch) {
                injector = Some(read("injector", path, |binary| elf::check_injector(binary, arch.name()))?.into());
            }
            let mut agent = arch.embedded_agent();
            for (_, path) in agent_files.iter().filter(|(meant, _)| *meant == arch) {
                agent = Some(Agent::of(&read("agent", path, |binary| elf::check_static(binary, arch.name()))?)?);
            }
            match (injector, agent) {
                (Some(injector), Some(agent)) => {
                    injectors.insert(arch, Injector::new(injector, agent));
                }
                (None, None) => {}
                (Some(_), None) => bail!("this build has no {arch} agent either; pass --agent {arch}=FILE too"),
                (None, Some(_)) => bail!("this build has no {arch} injector either; pass --injector {arch}=FILE too"),
            }
        }
        Ok(Self(injectors))
    }

    pub fn get(&self, arch: Arch) -> Result<&Injector> {
        let missing = || Problem::new(format!("this build has no {arch} injector")).hint(arch.missing_hint());
        Ok(self.0.get(&arch).ok_or_else(missing)?)
    }
}

fn read(program: &str, path: &Path, check: impl Fn(&[u8]) -> Result<(), String>) -> Result<Vec<u8>> {
    let mut binary = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(PROGRAM_BYTES + 1).read_to_end(&mut binary))
        .with_context(|| format!("cannot read the {program} {}", path.display()))?;
    if binary.len() as u64 > PROGRAM_BYTES {
        bail!("the {program} {} is over the limit of {PROGRAM_BYTES} bytes", path.display());
    }
    check(&binary).map_err(|cause| anyhow!("the {program} {} {cause}", path.display()))?;
    Ok(binary)
}
