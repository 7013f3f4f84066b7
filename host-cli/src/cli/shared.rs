//! Flags that many commands share.

use super::values::injector_file;
use anyhow::Result;
use clap::{Args, ValueEnum};
use ociseed_node::{Arch, Injectors};
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// With json, standard output is one object
    #[arg(short = 'o', long, global = true, value_name = "FORMAT", default_value = "text")]
    pub output: OutputFormat,
    /// Show only results, warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Also show requests and retries
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Args)]
pub struct InjectorFiles {
    /// Use this injector in place of the embedded one
    #[arg(long = "injector", value_name = "ARCH=FILE", value_parser = injector_file)]
    injectors: Vec<(Arch, PathBuf)>,
    /// Use this agent in place of the embedded one
    #[arg(long = "agent", value_name = "ARCH=FILE", value_parser = injector_file)]
    agents: Vec<(Arch, PathBuf)>,
}

impl InjectorFiles {
    pub fn load(&self) -> Result<Injectors> {
        Injectors::with_files(&self.injectors, &self.agents)
    }
}
