//! Runs helm against the same cluster as ours, and as the same user.

use anyhow::{Context, Result, bail};
use ociseed_base::Problem;
use ociseed_images::Blob;
use ociseed_kube::Connection;
use ociseed_manifests::private_folder;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use tempfile::TempDir;
use tokio::process::Command;

/// The first that can put labels on a release.
const OLDEST: (u32, u32) = (3, 13);
const PLUGIN: &str = "ociseed-apply";
/// Helm splits a command at its spaces before it fills in variables, so our path is one of those.
const PLUGIN_YAML: &str = "apiVersion: v1
type: postrenderer/v1
name: ociseed-apply
version: 1.0.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: ${OCISEED_PROGRAM}
";

pub struct Helm {
    program: PathBuf,
    major: u32,
    connection: Connection,
    this_program: PathBuf,
    /// It has the plugin, and perhaps the program.
    folder: TempDir,
}

impl Helm {
    /// `None` if there is none.
    pub async fn on_the_path(connection: &Connection) -> Result<Option<Self>> {
        match Self::at("helm".into(), private_folder()?, connection).await {
            Err(cause)
                if cause.downcast_ref::<std::io::Error>().is_some_and(|cause| cause.kind() == ErrorKind::NotFound) =>
            {
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Runs a copy that nobody else can change, and that has been checked against its digest.
    pub async fn from_a_stick(blob: &Blob, connection: &Connection) -> Result<Self> {
        let folder = private_folder()?;
        let program = folder.path().join("helm");
        let mut file = std::fs::File::options().write(true).create_new(true).mode(0o700).open(&program)?;
        std::io::copy(&mut blob.open()?, &mut file).context("cannot copy the stick's helm")?;
        drop(file);
        let hint = "it must be for this machine, and TMPDIR must name a folder from which programs may run";
        Ok(Self::at(program, folder, connection).await.map_err(|cause| Problem::from(cause).hint(hint))?)
    }

    async fn at(program: PathBuf, folder: TempDir, connection: &Connection) -> Result<Self> {
        let plugin = folder.path().join("plugins").join(PLUGIN);
        std::fs::create_dir_all(&plugin)?;
        std::fs::write(plugin.join("plugin.yaml"), PLUGIN_YAML)?;
        let this_program =
            std::env::current_exe().map_err(|cause| Problem::new(format!("cannot find this program: {cause}")))?;
        let mut helm = Self { program, major: OLDEST.0, connection: connection.clone(), this_program, folder };

        let version = helm.run("tell its version", &["version".into(), "--template={{.Version}}".into()]).await?;
        let mut numbers = version.trim_start_matches('v').split('.').map(|number| number.parse().unwrap_or(0));
        let found = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        if found < OLDEST {
            let problem =
                Problem::new(format!("helm is {version}, and an application needs {}.{} or later", OLDEST.0, OLDEST.1));
            bail!(problem.hint("install a newer one, or take this one off PATH if the stick carries another"));
        }
        helm.major = found.0;
        Ok(helm)
    }

    /// Helm 3 gives its post-renderer no hooks.
    pub fn post_renders_hooks(&self) -> bool {
        self.major >= 4
    }

    /// The flags that have helm pass its manifests through this program, with these `arguments`.
    pub(crate) fn post_renderer(&self, arguments: &[&OsStr]) -> Vec<OsString> {
        let name = if self.major >= 4 { Path::new(PLUGIN) } else { &self.this_program };
        let mut flags = vec![flag("--post-renderer", name)];
        flags.extend(arguments.iter().map(|argument| flag("--post-renderer-args", argument)));
        flags
    }

    /// Gives its standard output. `verb` is for the error, as in "helm cannot install it".
    pub(crate) async fn run(&self, verb: &str, arguments: &[OsString]) -> Result<String> {
        let ended = self.command().args(arguments).output().await.context("cannot run helm")?;
        if !ended.status.success() {
            let said = String::from_utf8_lossy(&ended.stderr);
            let lines = said.lines().filter(|line| !line.trim().is_empty()).map(String::from);
            bail!(Problem::new(format!("helm cannot {verb} ({})", ended.status)).details(lines));
        }
        Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        // These would send helm to another cluster than ours.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"HELM_KUBE") {
                command.env_remove(name);
            }
        }
        let Connection { kubeconfig, context, as_user, as_groups } = &self.connection;
        command.args(kubeconfig.iter().map(|path| flag("--kubeconfig", path)));
        command.args(context.iter().map(|name| flag("--kube-context", name)));
        command.args(as_user.iter().map(|name| flag("--kube-as-user", name)));
        command.args(as_groups.iter().map(|name| flag("--kube-as-group", name)));
        command.env("HELM_PLUGINS", self.folder.path().join("plugins")).env("OCISEED_PROGRAM", &self.this_program);
        command.stdin(Stdio::null()).kill_on_drop(true);
        #[cfg(target_os = "linux")]
        end_with_this_process(&mut command);
        command
    }
}

/// After a `kill -9`, a helm that went on would race with the next run's.
#[cfg(target_os = "linux")]
fn end_with_this_process(command: &mut Command) {
    use rustix::process::{Signal, set_parent_process_death_signal};
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

/// As one argument, so that no value can pass for a flag.
pub(crate) fn flag(name: &str, value: impl AsRef<OsStr>) -> OsString {
    [OsStr::new(name), value.as_ref()].join(OsStr::new("="))
}
