//! Renders a chart with the user's own helm, and a kustomization with kustomize or kubectl.

use crate::events::Events;
use crate::problem::Problem;
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Arguments for `helm template`.
#[derive(Clone, Default)]
pub struct Values(pub Vec<OsString>);

pub fn chart(path: &Path, values: &Values, events: &Events) -> Result<File> {
    events.step(format!("Rendering {} with helm", path.display()));
    let mut helm = Command::new("helm");
    let rendered = run(helm.args(["template", "--include-crds"]).arg(as_argument(path)).args(&values.0), events)?;
    let missing = Problem::new("it is a chart, and helm is not on PATH");
    Ok(rendered
        .ok_or(missing.hint("install helm, or run `helm template` where it is installed and give its output"))?)
}

pub fn kustomization(path: &Path, events: &Events) -> Result<File> {
    events.step(format!("Rendering {} with kustomize", path.display()));
    for (program, verb) in [("kustomize", "build"), ("kubectl", "kustomize")] {
        if let Some(rendered) = run(Command::new(program).arg(verb).arg(as_argument(path)), events)? {
            return Ok(rendered);
        }
    }
    let missing = Problem::new("it is a kustomization, and neither kustomize nor kubectl is on PATH");
    bail!(missing.hint("install one, or run `kustomize build` where it is installed and give its output"))
}

/// So that neither program takes a local path for a flag, a repository's chart or a URL.
fn as_argument(path: &Path) -> PathBuf {
    if path.exists() { Path::new(".").join(path) } else { path.into() }
}

/// Gives its output, or `None` if there is no such program.
fn run(command: &mut Command, events: &Events) -> Result<Option<File>> {
    let (program, mut output) = (command.get_program().display().to_string(), tempfile::tempfile()?);
    // With `--values -`, helm reads standard input.
    let ended = match command.stdin(Stdio::inherit()).stdout(output.try_clone()?).output() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        ended => ended.with_context(|| format!("cannot run {program}"))?,
    };
    let said = String::from_utf8_lossy(&ended.stderr);
    let lines = said.lines().filter(|line| !line.trim().is_empty());
    if !ended.status.success() {
        bail!(Problem::new(format!("{program} cannot render it ({})", ended.status)).details(lines.map(String::from)));
    }
    lines.for_each(|line| events.note(format!("{program}: {line}")));
    output.rewind()?;
    Ok(Some(output))
}
