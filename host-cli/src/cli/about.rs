//! What the program says of itself: its version, its name as a kubectl plugin, its completions and its man page.

use super::Cli;
use clap::{Command, CommandFactory};
use ociseed_node::{Arch, Injectors};
use std::path::Path;

const NAME: &str = "ociseed";
const PLUGIN_FILE: &str = "kubectl-ociseed";
const PLUGIN: &str = "kubectl ociseed";

/// The command line, as it is called by the name that this process was started under.
pub fn command() -> Command {
    let mut command = Cli::command();
    // Hashing the injectors would slow every other start.
    if std::env::args_os().any(|argument| argument == "--version") {
        command = command.long_version(long_version());
    }
    let program = std::env::args_os().next().unwrap_or_default();
    if Path::new(&program).file_name().is_none_or(|name| name != PLUGIN_FILE) {
        return command
            .after_help(format!("Linked as {PLUGIN_FILE} into your PATH, it is also the kubectl plugin `{PLUGIN}`."));
    }
    let rename = |command: Command| {
        let example = command.get_before_help().map(ToString::to_string).unwrap_or_default();
        command.before_help(example.replacen(NAME, PLUGIN, 1))
    };
    rename(command).bin_name(PLUGIN).mut_subcommands(rename).after_help("This is ociseed, run as a kubectl plugin.")
}

pub fn long_version() -> String {
    let injectors = Injectors::embedded();
    let line = |arch| match injectors.0.get(&arch) {
        Some(own) => format!("\ninjector {arch}: {} bytes, sha256 {}", own.binary.len(), own.digest().hex()),
        None => format!("\ninjector {arch}: not embedded"),
    };
    env!("CARGO_PKG_VERSION").to_owned() + &Arch::ALL.map(line).concat()
}

pub fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), NAME, &mut script);
    script
}

/// One page, with a section for each command.
pub fn man_page() -> std::io::Result<Vec<u8>> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let (mut page, top) = (Vec::new(), clap_mangen::Man::new(command.clone()));
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    for command in command.get_subcommands().filter(|command| !command.is_hide_set()) {
        let (man, mut body) = (clap_mangen::Man::new(command.clone()), Vec::new());
        man.render_description_section(&mut body)?;
        man.render_synopsis_section(&mut body)?;
        man.render_options_section(&mut body)?;
        let example = command.get_before_help().map(ToString::to_string).unwrap_or_default().replace('-', "\\-");
        let body = String::from_utf8_lossy(&body).replace("\n.SH ", "\n.SS ");
        page.extend(format!(".SH \"OCISEED {}\"\n{example}\n{body}", command.get_name().to_uppercase()).bytes());
    }
    Ok(page)
}
