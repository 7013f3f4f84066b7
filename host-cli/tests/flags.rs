//! Every command and flag that has been released must stay. `flags.txt` lists them.
#![cfg(test)]

use std::collections::BTreeSet;
use std::process::Command;

fn help(command: &[&str]) -> String {
    let output =
        Command::new(env!("CARGO_BIN_EXE_ociseed")).args(command).arg("-h").env("COLUMNS", "500").output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

fn commands() -> Vec<String> {
    let help = help(&[]);
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    names.filter(|name| *name != "help").map(String::from).collect()
}

#[test]
fn the_flags_are_those_of_the_snapshot() {
    let mut actual = String::new();
    for command in commands() {
        let help = help(&[&command]);
        let openings = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        let flags = openings.flat_map(|line| {
            line.split([' ', ',', '.']).filter(|word| !word.is_empty()).take_while(|word| word.starts_with('-'))
        });
        actual += &format!("{command} {}\n", flags.collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(" "));
    }
    assert!(
        actual == include_str!("flags.txt"),
        "add to flags.txt, and never take from it. The flags are now:\n{actual}"
    );
}

#[test]
fn each_help_opens_with_an_example() {
    for command in commands() {
        assert!(help(&[&command]).starts_with(&format!("Example: ociseed {command}")), "{command}");
    }
}
