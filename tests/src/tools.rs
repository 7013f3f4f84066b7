//! Where the programs are, and what this machine can do.

use crate::process::Run;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub const HOST_ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// `target/debug` or `target/release`.
pub fn profile_folder() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
}

pub fn ociseed_path() -> PathBuf {
    std::env::var_os("OCISEED_BIN").map_or_else(|| profile_folder().join("ociseed"), PathBuf::from)
}

pub fn static_ociseed_path() -> PathBuf {
    profile_folder().join("ociseed-static")
}

pub fn ociseed() -> Command {
    let mut command = command(ociseed_path());
    // No test may find the developer's own cluster or passwords.
    command.env("KUBECONFIG", "/nonexistent/kubeconfig").env_remove("KUBERNETES_SERVICE_HOST");
    command
}

/// A variable as `scripts/env.sh` sets it.
pub fn setting(name: &str) -> String {
    let script = r#"source scripts/env.sh; printf %s "${!0}""#;
    Command::new("bash").args(["-c", script, name]).current_dir(repository()).ok().stdout
}

/// The Debian releases whose containerd and Docker are tested.
pub fn releases() -> Vec<String> {
    setting("TESTBED_RELEASES").split_whitespace().map(String::from).collect()
}

/// The folder of helm 3 and cosign 2. Those on the path are newer.
pub fn older_tools() -> PathBuf {
    Path::new(&setting("OCISEED_TOOLS")).join("conda/older/bin")
}

/// With the tools that `scripts/setup` installed first on its path.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    static SETTINGS: OnceLock<[(&str, String); 2]> = OnceLock::new();
    let mut command = Command::new(program);
    command
        .envs(SETTINGS.get_or_init(|| ["PATH", "OCISEED_TOOLS"].map(|name| (name, setting(name)))).clone())
        .env("XDG_CACHE_HOME", profile_folder().join("test-cache"))
        .env("DOCKER_CONFIG", "/nonexistent/docker")
        .env("DOCKER_BUILDKIT", "0");
    for proxy in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(proxy);
    }
    command
}

/// Runs `script` in `folder`, stopping at the first failure. `$OCISEED` is the CLI, with a cache of its own there.
pub fn shell(folder: &Path, script: &str) -> Command {
    let mut command = command("bash");
    command
        .args(["-euo", "pipefail", "-c", script])
        .current_dir(folder)
        .env("OCISEED", ociseed_path())
        .env("XDG_CACHE_HOME", folder.join(".cache"))
        .env("KUBECONFIG", "/nonexistent");
    command
}

/// The embedded injector as a file, if this build has it.
pub fn injector_path(arch: &str) -> Option<PathBuf> {
    static WRITTEN: [OnceLock<Option<PathBuf>>; 2] = [const { OnceLock::new() }; 2];
    let write = || {
        let path = profile_folder().join(format!("test-injector-{arch}"));
        ociseed().args(["injector", "--arch", arch, "--to"]).arg(&path).outcome().is_ok().then_some(path)
    };
    WRITTEN[usize::from(arch == "arm64")].get_or_init(write).clone()
}

pub fn injector() -> Command {
    command(injector_path(HOST_ARCH).unwrap())
}

/// The embedded agent as a file, for a test that needs this build's injector.
pub fn agent_path(arch: &str) -> PathBuf {
    static WRITTEN: [OnceLock<PathBuf>; 2] = [const { OnceLock::new() }; 2];
    let write = || {
        let path = profile_folder().join(format!("test-agent-{arch}"));
        ociseed().args(["injector", "--program", "agent", "--arch", arch, "--to"]).arg(&path).ok();
        path
    };
    WRITTEN[usize::from(arch == "arm64")].get_or_init(write).clone()
}

pub fn agent() -> Command {
    command(agent_path(HOST_ARCH))
}

/// A static Linux program that prints the file `/message`.
pub fn hello_program() -> &'static [u8] {
    static PROGRAM: OnceLock<Vec<u8>> = OnceLock::new();
    PROGRAM.get_or_init(|| {
        let folder = tempfile::tempdir().unwrap();
        let target = format!("--target={}-unknown-linux-musl", std::env::consts::ARCH);
        let mut rustc = Command::new("rustc");
        rustc.args([&target, "-Clinker=rust-lld", "-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "--out-dir"]);
        rustc.arg(folder.path()).arg(repository().join("tests/fixtures/hello.rs")).ok();
        std::fs::read(folder.path().join("hello")).unwrap()
    })
}

#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// For this architecture, and a Linux to run it on.
    Injector(&'static str),
    /// Programs, with spaces between them.
    Tools(&'static str),
    /// Of this architecture.
    Machine(&'static str),
    Root,
    /// The CLI, linked statically.
    StaticProgram,
    /// A host of the testbed with Docker.
    Engine,
    /// A cluster, or a node that is to join one.
    Testbed,
}

impl Need {
    /// Why this machine cannot meet it.
    pub fn unmet(self) -> Option<String> {
        match self {
            Self::Injector(_) | Self::Root if !cfg!(target_os = "linux") => Some("this is not Linux".into()),
            Self::Injector(arch) => {
                injector_path(arch).is_none().then(|| format!("this build has no {arch} injector; `make test` adds it"))
            }
            Self::Machine(arch) => (arch != HOST_ARCH).then(|| format!("this machine is not {arch}")),
            Self::Tools(names) => {
                let is_missing =
                    |name: &&str| !command("sh").args(["-c", r#"command -v "$0""#, name]).outcome().is_ok();
                names
                    .split(' ')
                    .find(is_missing)
                    .map(|name| format!("{name} is not installed; `make test` installs it as root on Debian"))
            }
            Self::StaticProgram => {
                (!static_ociseed_path().exists()).then(|| "there is no static ociseed; `make test` builds it".into())
            }
            // SAFETY: geteuid has no preconditions.
            Self::Root => (unsafe { libc::geteuid() } != 0).then(|| "this is not root".into()),
            Self::Engine | Self::Testbed => {
                let needs = [
                    Self::Root,
                    Self::Injector(HOST_ARCH),
                    Self::Tools("kubelet kubectl etcd containerd dockerd socat jq unshare"),
                ];
                needs.into_iter().find_map(Self::unmet).or_else(|| {
                    let has_namespaces =
                        command("unshare").args(["--net", "--mount", "--pid", "--fork", "true"]).outcome().is_ok();
                    (!has_namespaces).then(|| "this machine does not allow new namespaces".into())
                })
            }
        }
    }
}
