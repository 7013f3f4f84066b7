//! Runs the user's own helm, and kustomize or kubectl.

use super::input::read_within;
use super::limits;
use anyhow::{Context, Result, bail};
use ociseed_base::Problem;
use std::ffi::OsString;
use std::io::{ErrorKind, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use tempfile::TempDir;

/// Nothing can listen on port 0.
const NO_SUCH_PROXY: &str = "http://127.0.0.1:0";

/// Where a kustomization may read files from.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    ItsFolder,
    /// As under Flux.
    Anywhere,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Allowed,
    Forbidden,
}

pub struct Ended {
    program: String,
    status: ExitStatus,
    output: Vec<u8>,
    /// The lines of its standard error.
    said: Vec<String>,
}

/// `verb` is for messages, as in "helm cannot render it".
pub fn helm(verb: &str, arguments: Vec<OsString>) -> Result<Ended> {
    helm_whatever_its_status(arguments)?.require_success(verb)
}

pub fn helm_whatever_its_status(arguments: Vec<OsString>) -> Result<Ended> {
    let missing = Problem::new("it is a chart, and helm is not on PATH");
    let missing = missing.hint("install helm, or run `helm template` where it is installed and give its output");
    Ok(run(Command::new("helm").args(arguments))?.ok_or(missing)?)
}

pub fn kustomize(folder: &Path, reach: Reach, network: Network) -> Result<Ended> {
    for (program, verb) in [("kustomize", "build"), ("kubectl", "kustomize")] {
        let mut command = Command::new(program);
        command.arg(verb).arg(as_argument(folder)).arg("--enable-helm");
        if reach == Reach::Anywhere {
            command.arg("--load-restrictor=LoadRestrictionsNone");
        }
        // The usual downloads have been refused by now. This stops the rest, such as that of a generator's chart.
        if network == Network::Forbidden {
            command.envs(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"].map(|name| (name, NO_SUCH_PROXY)));
            command.env_remove("NO_PROXY").env_remove("no_proxy").env("GIT_ALLOW_PROTOCOL", "none");
        }
        if let Some(ended) = run(&mut command)? {
            return ended.require_success("render");
        }
    }
    let missing = Problem::new("it is a kustomization, and neither kustomize nor kubectl is on PATH");
    bail!(missing.hint("install one, or run `kustomize build` where it is installed and give its output"))
}

/// So that neither program takes a local path for a flag, a repository's chart or a URL.
pub fn as_argument(path: &Path) -> PathBuf {
    Path::new(".").join(path)
}

/// For what is handed to those programs, which may be secret.
pub fn private_folder() -> std::io::Result<TempDir> {
    tempfile::Builder::new().prefix("ociseed-").permissions(PermissionsExt::from_mode(0o700)).tempdir()
}

impl Ended {
    fn require_success(self, verb: &str) -> Result<Self> {
        if !self.status.success() {
            bail!(Problem::new(format!("{} cannot {verb} it ({})", self.program, self.status)).details(self.said));
        }
        Ok(self)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.output).into_owned()
    }

    /// All that it has printed. Which stream gets what depends on its release.
    pub fn lines(&self) -> Vec<String> {
        self.text().lines().map(String::from).chain(self.said.clone()).collect()
    }

    /// Its standard error, for the user.
    pub fn notes(&self) -> Vec<String> {
        self.said.iter().map(|line| format!("{}: {line}", self.program)).collect()
    }
}

/// Gives `None` if there is no such program.
fn run(command: &mut Command) -> Result<Option<Ended>> {
    let program = command.get_program().display().to_string();
    let mut output = tempfile::tempfile()?;
    // Both are Go programs that end soon, and by default spend a fifth of their time collecting garbage.
    if std::env::var_os("GOGC").is_none() {
        command.env("GOGC", "400");
    }
    // With `--set-file KEY=-`, helm reads standard input.
    let ended = match command.stdin(Stdio::inherit()).stdout(output.try_clone()?).output() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        ended => ended.with_context(|| format!("cannot run {program}"))?,
    };
    output.rewind()?;
    let said = String::from_utf8_lossy(&ended.stderr);
    Ok(Some(Ended {
        program,
        status: ended.status,
        output: read_within(output, limits::BYTES)?,
        said: said.lines().filter(|line| !line.trim().is_empty()).map(String::from).collect(),
    }))
}
