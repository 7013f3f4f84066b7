//! The injector binaries: embedded by the build script, or supplied by the user.

mod elf;

/// The architecture on whose every Linux machine it runs, if that is one of ours.
pub fn arch_of_static_program(binary: &[u8]) -> Option<Arch> {
    Arch::ALL.into_iter().find(|arch| elf::check_static(binary, arch.name()).is_ok())
}

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use ociseed_base::Problem;
use ociseed_registry::digest::Digest;
use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::PathBuf;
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

    fn embedded(self) -> &'static [u8] {
        match self {
            Self::Amd64 => include_bytes!(concat!(env!("OUT_DIR"), "/injector-amd64")),
            Self::Arm64 => include_bytes!(concat!(env!("OUT_DIR"), "/injector-arm64")),
        }
    }

    /// How to get this injector, for a build that lacks it.
    pub fn missing_hint(self) -> String {
        let machine = if self == Self::Amd64 { "x86_64" } else { "aarch64" };
        format!("run `rustup target add {machine}-unknown-linux-musl` and build again, or pass --injector {self}=FILE")
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug)]
pub struct Injector {
    pub binary: Bytes,
    digest: OnceLock<Digest>,
}

impl Injector {
    pub fn new(binary: impl Into<Bytes>) -> Self {
        Self { binary: binary.into(), digest: OnceLock::new() }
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
        let all = Arch::ALL.into_iter().map(|arch| (arch, Injector::new(arch.embedded())));
        Self(all.filter(|(_, injector)| !injector.binary.is_empty()).collect())
    }

    /// The embedded ones, each replaced by a file where one is given.
    pub fn with_files(files: &[(Arch, PathBuf)]) -> Result<Self> {
        let mut injectors = Self::embedded();
        for (arch, path) in files {
            let mut binary = Vec::new();
            std::fs::File::open(path)
                .and_then(|file| file.take(64 << 20).read_to_end(&mut binary))
                .with_context(|| format!("cannot read the injector {}", path.display()))?;
            elf::check_injector(&binary, arch.name())
                .map_err(|cause| anyhow!("the injector {} {cause}", path.display()))?;
            injectors.0.insert(*arch, Injector::new(binary));
        }
        Ok(injectors)
    }

    pub fn get(&self, arch: Arch) -> Result<&Injector> {
        let missing = || Problem::new(format!("this build has no {arch} injector")).hint(arch.missing_hint());
        Ok(self.0.get(&arch).ok_or_else(missing)?)
    }
}
