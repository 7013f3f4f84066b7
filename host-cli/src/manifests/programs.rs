//! Runs the user's own helm, and kustomize or kubectl.

use super::input::read_within;
use super::limits;
use crate::events::Events;
use crate::problem::Problem;
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::io::{ErrorKind, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// `verb` is for messages, as in "helm cannot render it".
pub fn helm(verb: &str, arguments: Vec<OsString>, events: &Events) -> Result<Vec<u8>> {
    Ok(run_helm(verb, arguments)?.noting(events))
}

/// All that it prints. Which stream gets what depends on its release.
pub fn helm_for_its_words(verb: &str, arguments: Vec<OsString>) -> Result<String> {
    let Ended { output, said, .. } = run_helm(verb, arguments)?;
    Ok(format!("{}\n{}", String::from_utf8_lossy(&output), said.join("\n")))
}

fn run_helm(verb: &str, arguments: Vec<OsString>) -> Result<Ended> {
    let missing = Problem::new("it is a chart, and helm is not on PATH");
    Ok(run(Command::new("helm").args(arguments), verb)?
        .ok_or(missing.hint("install helm, or run `helm template` where it is installed and give its output"))?)
}

/// With `is_unrestricted`, it may read files outside its folder, as it may under Flux.
pub fn kustomize(folder: &Path, is_unrestricted: bool, events: &Events) -> Result<Vec<u8>> {
    for (program, verb) in [("kustomize", "build"), ("kubectl", "kustomize")] {
        let mut command = Command::new(program);
        command.arg(verb).arg(as_argument(folder)).arg("--enable-helm");
        command.args(is_unrestricted.then_some("--load-restrictor=LoadRestrictionsNone"));
        if let Some(rendered) = run(&mut command, "render")? {
            return Ok(rendered.noting(events));
        }
    }
    let missing = Problem::new("it is a kustomization, and neither kustomize nor kubectl is on PATH");
    bail!(missing.hint("install one, or run `kustomize build` where it is installed and give its output"))
}

/// So that neither program takes a local path for a flag, a repository's chart or a URL.
pub fn as_argument(path: &Path) -> PathBuf {
    Path::new(".").join(path)
}

struct Ended {
    program: String,
    output: Vec<u8>,
    /// The lines of its standard error.
    said: Vec<String>,
}

impl Ended {
    fn noting(self, events: &Events) -> Vec<u8> {
        self.said.iter().for_each(|line| events.note(format!("{}: {line}", self.program)));
        self.output
    }
}

/// Gives `None` if there is no such program.
fn run(command: &mut Command, verb: &str) -> Result<Option<Ended>> {
    let (program, mut output) = (command.get_program().display().to_string(), tempfile::tempfile()?);
    // With `--values -`, helm reads standard input.
    let ended = match command.stdin(Stdio::inherit()).stdout(output.try_clone()?).output() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        ended => ended.with_context(|| format!("cannot run {program}"))?,
    };
    let said = String::from_utf8_lossy(&ended.stderr);
    let lines = said.lines().filter(|line| !line.trim().is_empty());
    if !ended.status.success() {
        bail!(Problem::new(format!("{program} cannot {verb} it ({})", ended.status)).details(lines.map(String::from)));
    }
    output.rewind()?;
    Ok(Some(Ended { program, output: read_within(output, limits::BYTES)?, said: lines.map(String::from).collect() }))
}
