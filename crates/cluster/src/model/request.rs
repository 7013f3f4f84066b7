//! What the user has asked of one run. It never changes.

use super::identity::Seed;
use super::key_fingerprint;
use super::node::Node;
use super::running::Running;
use super::settings::{Selection, Settings};
use super::spec::{AgentId, ProgramIds, SeedSpec};
use clap::ValueEnum;
use ociseed_node::Injectors;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Request {
    pub seed: Seed,
    pub command: Command,
    /// The settings that this command line gives. [`Request::settings`] adds those that the seed has.
    pub flags: Settings,
    pub injectors: Injectors,
    /// `--program`: the static ociseed for self-repair, in place of the one that runs.
    pub program: Option<PathBuf>,
    pub initiator: Initiator,
    pub probe: Probe,
    /// For each wait.
    pub timeout: Duration,
    pub on_failure: OnFailure,
    pub dry_run: bool,
    pub any_platform: bool,
    /// `--yes`.
    pub is_confirmed: bool,
    /// The fingerprints of the keys that `--untrust` takes from the seed.
    pub untrusted: BTreeSet<String>,
    /// The ID for a seed that has none yet.
    pub new_id: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Initiator {
    Person,
    /// `repair --watch`. It moves a replica only off a node that has left the cluster, or that it has given up waiting for.
    Watch {
        given_up: BTreeSet<String>,
    },
}

#[derive(Clone, Debug)]
pub enum Command {
    /// The seed is to have exactly these images and settings.
    Up,
    Add {
        changes_password: bool,
        /// `--no-keys`.
        says_no_keys: bool,
    },
    Remove {
        is_forced: bool,
    },
    Prune {
        is_forced: bool,
    },
    /// There are no sources, and the images stay those of the running seed.
    Repair,
    Load(Load),
    Status,
    Down {
        is_forced: bool,
    },
}

/// What `load` asks beside a seed.
#[derive(Clone, Debug, Default)]
pub struct Load {
    pub nodes: Selection,
    pub parallel: usize,
    /// Without any, the images are the running seed's.
    pub has_sources: bool,
    /// The seed stays, and pods hold the images on the nodes.
    pub keeps: bool,
    /// Also the images whose preloaded copies a pull would spoil.
    pub is_forced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Probe {
    /// From one node of each runtime and architecture, not the seed's own if there is another
    One,
    /// From every node
    All,
    None,
}

/// What becomes of a failed run's objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    Undo,
    Keep,
}

impl Request {
    /// With the default of each flag, and the embedded injectors.
    pub fn new(seed: Seed, command: Command) -> Self {
        Self {
            new_id: format!("{:016x}", RandomState::new().hash_one(seed.to_string())),
            seed,
            command,
            flags: Settings::default(),
            injectors: Injectors::embedded(),
            program: None,
            initiator: Initiator::Person,
            probe: Probe::One,
            timeout: Duration::from_secs(180),
            on_failure: OnFailure::Undo,
            dry_run: false,
            any_platform: false,
            is_confirmed: false,
            untrusted: BTreeSet::new(),
        }
    }

    /// What the seed is to keep to: the flags, and what carries over from the `old` seed.
    pub fn settings(&self, old: Option<&SeedSpec>) -> Settings {
        let mut settings = self.flags_merged_with(old);
        // A record stores only what the seed has.
        settings.self_repair.take_if(|is_on| !*is_on);
        settings.require_tls.take_if(|is_on| !*is_on);
        settings
    }

    fn flags_merged_with(&self, old: Option<&SeedSpec>) -> Settings {
        let flags = self.flags.clone();
        let Some(old) = old else { return flags };
        if !self.command.keeps_settings() {
            return flags.keeping_the_place_of(&old.settings);
        }
        let mut settings = flags.merged_into(&old.settings);
        if matches!(self.command, Command::Add { says_no_keys: true, .. }) {
            settings.has_unknown_keys = false;
        }
        for keys in [&mut settings.verify_keys, &mut settings.signed_by] {
            keys.retain(|key| !self.untrusted.contains(&key_fingerprint(key)));
        }
        settings
    }

    pub fn is_by_the_watch(&self) -> bool {
        self.initiator != Initiator::Person
    }

    /// Whether a replica stays on this node while that is away, although another node could take it.
    pub fn waits_for(&self, node: &str) -> bool {
        match &self.initiator {
            Initiator::Person => false,
            Initiator::Watch { given_up } => !given_up.contains(node),
        }
    }

    /// The running seed's ID, or else the new one.
    pub fn seed_id<'a>(&'a self, running: &'a Running) -> &'a str {
        match running.spec() {
            Some(old) if !old.id.is_empty() => &old.id,
            _ => &self.new_id,
        }
    }

    pub fn program_ids(&self) -> ProgramIds {
        let mut ids = ProgramIds::default();
        for (arch, injector) in &self.injectors.0 {
            let agent = &injector.agent;
            ids.injectors.insert(*arch, injector.digest().hex()[..12].into());
            ids.agents.insert(*arch, AgentId { sha256: agent.sha256.clone(), chunks: agent.chunks().len() });
        }
        ids
    }
}

impl Command {
    pub fn load(&self) -> Option<&Load> {
        if let Self::Load(load) = self { Some(load) } else { None }
    }

    /// `--force`.
    pub fn is_forced(&self) -> bool {
        match self {
            Self::Remove { is_forced } | Self::Prune { is_forced } | Self::Down { is_forced } => *is_forced,
            Self::Load(load) => load.is_forced,
            Self::Up | Self::Add { .. } | Self::Repair | Self::Status => false,
        }
    }

    /// Whether its images are made from those of the running seed: `add`, `rm` and `prune`.
    pub fn is_edit(&self) -> bool {
        matches!(self, Self::Add { .. } | Self::Remove { .. } | Self::Prune { .. })
    }

    /// Without any, the images are those that the running seed has.
    pub fn has_sources(&self) -> bool {
        match self {
            Self::Up | Self::Add { .. } | Self::Remove { .. } | Self::Prune { .. } => true,
            Self::Repair | Self::Status | Self::Down { .. } => false,
            Self::Load(load) => load.has_sources,
        }
    }

    /// Whether the run goes on from the running seed, and so keeps how that is stored and exposed.
    pub fn continues(&self) -> bool {
        self.is_edit() || !self.has_sources()
    }

    /// Whether the run leaves a seed, as all but a plain `load` do.
    pub fn is_lasting(&self) -> bool {
        self.load().is_none_or(|load| load.keeps)
    }

    /// Whether each setting of the running seed stays, unless a flag changes it.
    pub fn keeps_settings(&self) -> bool {
        self.continues() && self.is_lasting()
    }

    /// Whether it puts the running seed's objects right again: `repair`, and `load --keep` with no sources.
    pub fn restores(&self) -> bool {
        !self.has_sources() && self.is_lasting()
    }

    /// Whether it is a plain `load` from the running seed, which it leaves as it is.
    pub fn only_pulls(&self) -> bool {
        !self.has_sources() && !self.is_lasting()
    }

    /// Whether the images are for this node. Only `load` leaves some out.
    pub fn is_for(&self, node: &Node) -> bool {
        self.load().is_none_or(|load| load.nodes.includes(node))
    }
}
