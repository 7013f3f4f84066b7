//! What the program says of itself: its version, its name as a kubectl plugin, its completions and its man page.

use super::{Cli, help};
use clap::{Command, CommandFactory};
use ociseed_node::{Arch, Injectors};
use std::path::Path;

pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (commit ", env!("OCISEED_COMMIT"), ")");

const NAME: &str = "ociseed";
const PLUGIN_FILE: &str = "kubectl-ociseed";
const PLUGIN: &str = "kubectl ociseed";

/// The command line, under the name that this process was started by.
pub fn command() -> Command {
    let mut command = help::arrange(Cli::command());
    // Hashing the injectors would slow every other start.
    if std::env::args_os().any(|argument| argument == "--version") {
        command = command.long_version(long_version());
    }
    let program = std::env::args_os().next().unwrap_or_default();
    if Path::new(&program).file_name().is_some_and(|name| name == PLUGIN_FILE) {
        let command = with_plugin_example(command).mut_subcommands(with_plugin_example);
        return command.bin_name(PLUGIN).after_help("This is ociseed, run as a kubectl plugin.");
    }
    command
        .after_long_help(format!("Linked as {PLUGIN_FILE} into your PATH, it is also the kubectl plugin `{PLUGIN}`."))
}

fn example_of(command: &Command) -> String {
    command.get_before_help().map(ToString::to_string).unwrap_or_default()
}

fn with_plugin_example(command: Command) -> Command {
    let example = example_of(&command).replacen(NAME, PLUGIN, 1);
    command.before_help(example)
}

pub fn long_version() -> String {
    let injectors = Injectors::embedded();
    let mut text = VERSION.to_owned();
    for arch in Arch::ALL {
        let description = match injectors.0.get(&arch) {
            Some(injector) => format!("{} bytes, sha256 {}", injector.binary.len(), injector.digest().hex()),
            None => "not embedded".into(),
        };
        text += &format!("\ninjector {arch}: {description}");
        if let Some(injector) = injectors.0.get(&arch) {
            text += &format!("\nagent {arch}: sha256 {}", injector.agent.sha256.hex());
        }
    }
    text
}

pub fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), NAME, &mut script);
    script
}

/// One page, with a section for each command.
pub fn man_page() -> std::io::Result<Vec<u8>> {
    let mut program = Cli::command().disable_help_subcommand(true);
    program.build();
    let mut page = Vec::new();
    let top = clap_mangen::Man::new(program.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    for command in program.get_subcommands().filter(|command| !command.is_hide_set()) {
        page.extend(man_section(command)?.bytes());
    }
    Ok(page)
}

fn man_section(command: &Command) -> std::io::Result<String> {
    let man = clap_mangen::Man::new(command.clone());
    let mut body = Vec::new();
    man.render_description_section(&mut body)?;
    man.render_synopsis_section(&mut body)?;
    man.render_options_section(&mut body)?;
    // Its sections become subsections.
    let body = String::from_utf8_lossy(&body).replace("\n.SH ", "\n.SS ");
    let example = example_of(command).replace('-', "\\-");
    Ok(format!(".SH \"OCISEED {}\"\n{example}\n{body}", command.get_name().to_uppercase()))
}
