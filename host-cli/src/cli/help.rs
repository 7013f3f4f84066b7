//! Keeps the help short: the commands are grouped by job, and `-h` shows only the flags that most people need.

use clap::Command;
use clap::builder::StyledStr;

const GROUPS: [(&str, &[&str]); 5] = [
    ("Carry images across the gap", &["pack", "inspect", "extract", "sites"]),
    ("Install an application", &["apply", "rollback", "history"]),
    ("Run a seed", &["up", "add", "status", "repair", "rm", "prune", "down"]),
    (
        "Use the images in other ways",
        &["images", "rewrite", "helm-plugin", "load", "render", "bootstrap", "serve", "push"],
    ),
    ("This machine", &["cache", "injector", "schema", "completions"]),
];

/// The long flags that `-h` shows. A command that is not listed has few enough to show them all.
const COMMON_FLAGS: [(&str, &str); 19] = [
    ("apply", "signed-by site-values site rollback-on-failure dry-run yes context"),
    ("rollback", "yes dry-run namespace name context"),
    ("up", "platform signed-by namespace name storage-class mirror dry-run yes context"),
    ("add", "signed-by expect-sha256 namespace name mirror dry-run yes context"),
    ("rm", "force dry-run namespace name context"),
    ("prune", "keep yes dry-run namespace name context"),
    ("status", "nodes all-namespaces report namespace name context output"),
    ("repair", "watch replicas dry-run namespace name context"),
    ("down", "yes force dry-run namespace name context"),
    ("load", "keep node selector mirror dry-run namespace name context"),
    ("render", "carrier arch namespace name no-namespace password-file keys-file openshift"),
    ("pack", "to since sign-key images manifests chart platform update"),
    ("inspect", "inventory covers platform signed-by verify-key values output"),
    ("extract", "to yes only exclude signed-by"),
    ("images", "only exclude values set output"),
    ("rewrite", "registry pin strip-host only exclude values"),
    ("serve", "listen platform only exclude"),
    ("push", "to to-service strip-host flatten ca-file plain-http"),
    ("bootstrap", "to url format run-as then mirror"),
];

const MORE_FLAGS: &str = "These are the usual flags. --help has them all.";

pub fn arrange(command: Command) -> Command {
    let template = template(&command);
    command.help_template(template).mut_subcommands(hide_rare_flags)
}

/// clap has only one list of commands, so the groups are written into its template.
fn template(command: &Command) -> StyledStr {
    let heading_style = command.get_styles().get_header();
    let name_style = command.get_styles().get_literal();
    let mut text = "{before-help}{about-with-newline}\n{usage-heading} {usage}\n\n".to_owned();
    for (heading, names) in GROUPS {
        text += &format!("{heading_style}{heading}:{heading_style:#}\n");
        for name in names {
            let about = command.find_subcommand(name).and_then(Command::get_about).map(ToString::to_string);
            let about = about.unwrap_or_default();
            text += &format!("  {name_style}{name:13}{name_style:#}{about}\n");
        }
    }
    text += &format!("\n{heading_style}Options:{heading_style:#}\n{{options}}{{after-help}}");
    text.into()
}

fn hide_rare_flags(command: Command) -> Command {
    let Some((_, common)) = COMMON_FLAGS.iter().find(|(name, _)| *name == command.get_name()) else {
        return command;
    };
    let command = command.mut_args(|argument| match argument.get_long() {
        Some(flag) if !common.split(' ').any(|common| common == flag) => argument.hide_short_help(true),
        _ => argument,
    });
    command.after_help(MORE_FLAGS).after_long_help("")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::Cli;
    use clap::CommandFactory;

    fn built() -> Command {
        let mut command = Cli::command();
        command.build();
        command
    }

    #[test]
    fn each_command_is_in_one_group() {
        let command = built();
        let shown = command.get_subcommands().filter(|command| !command.is_hide_set() && command.get_name() != "help");
        let mut shown: Vec<&str> = shown.map(Command::get_name).collect();
        let mut grouped: Vec<&str> = GROUPS.iter().flat_map(|(_, names)| *names).copied().collect();
        shown.sort();
        grouped.sort();
        assert_eq!(grouped, shown);
    }

    #[test]
    fn each_common_flag_exists() {
        let command = built();
        for (name, flags) in COMMON_FLAGS {
            let command = command.find_subcommand(name).unwrap();
            for flag in flags.split(' ') {
                assert!(command.get_arguments().any(|argument| argument.get_long() == Some(flag)), "{name} --{flag}");
            }
        }
    }
}
