//! What one run is to do, and how.

use super::identity::Seed;
use super::node::Node;
use super::settings::{Selection, Settings};
use clap::ValueEnum;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Probe {
    /// From one node, not the seed's own if there is another
    One,
    /// From every node
    All,
    None,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Add,
    Remove,
    Prune,
}

#[derive(Clone, Debug)]
pub enum Command {
    /// The seed is to have exactly these images and settings.
    Up,
    /// The images and the request were made from those of the running seed.
    Change(Change),
    /// There are no sources, and the images stay those of the running seed.
    Repair,
    Load(Load),
}

#[derive(Clone, Debug)]
pub struct Options {
    pub seed: Seed,
    pub command: Command,
    pub settings: Settings,
    /// The part of `request` that this command line gave, where the rest is the running seed's.
    pub flags: Settings,
    pub probe: Probe,
    /// For each wait.
    pub timeout: Duration,
    pub keep_on_failure: bool,
    pub dry_run: bool,
    pub any_platform: bool,
    /// `--yes`.
    pub is_confirmed: bool,
    /// `--force` of `rm` and `prune`.
    pub is_forced: bool,
    pub changes_password: bool,
    /// `--no-keys`.
    pub says_no_keys: bool,
}

impl Options {
    pub fn new(seed: Seed) -> Self {
        Self {
            seed,
            command: Command::Up,
            settings: Settings::default(),
            flags: Settings::default(),
            probe: Probe::One,
            timeout: Duration::from_secs(180),
            keep_on_failure: false,
            dry_run: false,
            any_platform: false,
            is_confirmed: false,
            is_forced: false,
            changes_password: false,
            says_no_keys: false,
        }
    }

    /// The same options for a run that keeps each setting of the `stored` request that no flag changes.
    pub fn continuing(&self, stored: &Settings) -> Self {
        let mut settings = self.settings.clone().merged_into(stored);
        settings.has_unknown_keys &= !self.says_no_keys;
        Self { settings, flags: self.settings.clone(), ..self.clone() }
    }

    pub fn load(&self) -> Option<&Load> {
        if let Command::Load(load) = &self.command { Some(load) } else { None }
    }

    /// Without any, the images are those that the running seed has.
    pub fn has_sources(&self) -> bool {
        match &self.command {
            Command::Up | Command::Change(_) => true,
            Command::Repair => false,
            Command::Load(load) => load.has_sources,
        }
    }

    /// Whether the run goes on from the running seed, and so keeps how that is stored and exposed.
    pub fn continues(&self) -> bool {
        matches!(self.command, Command::Change(_)) || !self.has_sources()
    }

    /// Whether the run leaves a seed, as all but a plain `load` do.
    pub fn is_lasting(&self) -> bool {
        self.load().is_none_or(|load| load.keeps)
    }

    /// Whether the images are for this node. Only `load` leaves some out.
    pub fn is_target(&self, node: &Node) -> bool {
        self.load().is_none_or(|load| load.nodes.includes(node))
    }
}
