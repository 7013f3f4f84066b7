//! The flags of `bootstrap`.

use super::settings::MirrorFiles;
use super::values::{duration, image, node_path, socket_address};
use super::{InjectorFiles, Login, Sources};
use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use ociseed_base::WrongCall;
use ociseed_bootstrap::user_data::{Format, Part};
use ociseed_bootstrap::{Options, PlacedFile, RunAs};
use ociseed_node::runtime::NODE_PORTS;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A shell holds each file in memory, and no cloud takes a hundredth of this.
const MAX_FILE_BYTES: u64 = 32 << 20;
const NOT_IN_A_URL: &AsciiSet = &CONTROLS.add(b' ');

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum RunAsFlag {
    /// A hardened unit that survives a reboot
    Systemd,
    /// A manifest for a kubelet that is already running
    StaticPod,
    /// A plain process, until the next reboot
    Process,
}

#[derive(Clone)]
struct FileFlag {
    source: PathBuf,
    path: String,
    mode: u32,
}

#[derive(Args)]
// Here `--file` is one that is written on the node, which may be a secret and is never in the payload.
#[command(mut_arg("files", |flag| flag.long("payload-file").help("Carry this file or folder in the public payload")))]
pub struct Bootstrap {
    /// The folder to write: public/ to publish, and bootstrap.sh to run on each node
    #[arg(long, value_name = "DIR")]
    pub to: PathBuf,
    /// Where a node finds public/: HTTP, HTTPS or a path. Each is tried in turn
    #[arg(long, required = true, value_parser = url)]
    url: Vec<String>,
    /// What to write beside the script
    #[arg(long, default_value = "script")]
    pub format: Format,
    /// Your own user data, to merge
    #[arg(long, value_name = "FILE")]
    user_data: Vec<PathBuf>,
    #[command(flatten)]
    pub injectors: InjectorFiles,
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub login: Login,
    #[command(flatten)]
    node: Node,
    #[command(flatten)]
    mirror: MirrorFiles,
}

#[derive(Args)]
#[command(next_help_heading = "On the node")]
struct Node {
    /// What keeps the seed running
    #[arg(long, value_name = "KIND", default_value = "systemd")]
    run_as: RunAsFlag,
    /// For a static pod: an image that the node already has
    #[arg(long, value_name = "IMAGE", value_parser = image, required_if_eq("run_as", "static-pod"))]
    carrier: Option<String>,
    /// The seed's address
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:5050", value_parser = socket_address)]
    listen: SocketAddr,
    /// A folder that is writable and not noexec
    #[arg(long, value_name = "DIR", default_value = "/opt/ociseed", value_parser = node_path)]
    install_dir: String,
    /// For the script's downloads
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// Hosts and domains to reach without the proxy
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    no_proxy: Vec<String>,
    /// How long the script tries for each file, and waits for each step
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    timeout: Duration,
    /// A file to carry inside the script, and to write on the node [default mode: 0600]
    #[arg(long, value_name = "SRC:DEST[:MODE]", value_parser = file)]
    file: Vec<FileFlag>,
    /// Once the seed answers, wait until this exists
    #[arg(long, value_name = "PATH")]
    wait_for: Vec<String>,
    /// A shell command to run last. Its status is the script's
    #[arg(long, value_name = "COMMAND")]
    then: Option<String>,
    /// Skip that command if this exists
    #[arg(long, value_name = "PATH", requires = "then")]
    unless_exists: Option<String>,
}

impl Bootstrap {
    pub fn options(&self) -> Result<Options> {
        self.check().map_err(|cause| WrongCall(cause.to_string()))?;
        let node = &self.node;
        let mut files = Vec::new();
        for file in &node.file {
            let content = read(&file.source).with_context(|| format!("--file {}", file.source.display()))?;
            files.push(PlacedFile { path: file.path.clone(), mode: file.mode, content });
        }
        let mut user_data = Vec::new();
        for path in &self.user_data {
            let part = read(path).and_then(|bytes| Part::parse(self.format, &bytes));
            user_data.push(part.with_context(|| format!("--user-data {}", path.display()))?);
        }
        Ok(Options {
            urls: self.url.clone(),
            proxy: node.proxy.as_deref().map(with_a_scheme),
            no_proxy: node.no_proxy.clone(),
            listen: node.listen,
            install_dir: node.install_dir.clone(),
            run_as: match node.run_as {
                RunAsFlag::Systemd => RunAs::Systemd,
                RunAsFlag::StaticPod => RunAs::StaticPod { carrier: node.carrier.clone().unwrap_or_default() },
                RunAsFlag::Process => RunAs::Process,
            },
            timeout: node.timeout,
            files,
            mirror: self.mirror.mirror,
            mirror_dir: self.mirror.mirror_dir.clone(),
            wait_for: node.wait_for.clone(),
            then: node.then.clone(),
            unless_exists: node.unless_exists.clone(),
            format: self.format,
            user_data,
        })
    }

    fn check(&self) -> Result<()> {
        let node = &self.node;
        let port = node.listen.port();
        let is_pod = node.run_as == RunAsFlag::StaticPod;
        ensure!(
            self.user_data.is_empty() || self.format != Format::Script,
            "--user-data needs --format cloud-init or --format ignition"
        );
        ensure!(node.carrier.is_none() || is_pod, "--carrier is only for --run-as static-pod");
        ensure!(port != 0, "image names contain the port, so --listen needs a fixed one");
        ensure!(port >= 1024 || !is_pod, "a static pod is not root, so --listen needs a port from 1024");
        ensure!(
            !(self.mirror.mirror && NODE_PORTS.contains(&port)),
            "any tenant could take port {port} with a NodePort, so a mirror needs --listen outside 30000 to 32767"
        );
        for (number, file) in node.file.iter().enumerate() {
            ensure!(
                node.file[..number].iter().all(|earlier| earlier.path != file.path),
                "--file names {} twice",
                file.path
            );
        }
        Ok(())
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
    Ok(bytes)
}

fn with_a_scheme(proxy: &str) -> String {
    if proxy.contains("://") { proxy.into() } else { format!("http://{proxy}") }
}

/// A URL or a path, without a closing slash.
fn url(text: &str) -> Result<String> {
    const EXPECTED: &str = "expected http://HOST/PATH, https://HOST/PATH or a path on the node";
    ensure!(!text.is_empty(), EXPECTED);
    if text.starts_with('/') {
        return Ok(text.trim_end_matches('/').into());
    }
    let (scheme, rest) = match text.split_once("://") {
        Some((scheme, rest)) if !text.starts_with('.') => (scheme.to_ascii_lowercase(), rest),
        _ => return Ok(format!("./{}", text.trim_end_matches('/'))),
    };
    match scheme.as_str() {
        "file" if rest.starts_with('/') => Ok(rest.trim_end_matches('/').into()),
        "http" | "https" if !rest.is_empty() => {
            ensure!(!rest.contains(['?', '#']), "file names are appended to it, so it can have no ? or #");
            Ok(format!("{scheme}://{}", utf8_percent_encode(rest.trim_end_matches('/'), NOT_IN_A_URL)))
        }
        _ => bail!(EXPECTED),
    }
}

fn file(text: &str) -> Result<FileFlag> {
    let (source, rest) = text.split_once(":/").context("expected SRC:DEST[:MODE], where DEST is an absolute path")?;
    let (path, mode) = match rest.rsplit_once(':') {
        Some((path, mode)) if mode.bytes().all(|byte| byte.is_ascii_digit()) => (path, mode),
        _ => (rest, "600"),
    };
    let Ok(mode @ ..=0o777) = u32::from_str_radix(mode, 8) else { bail!("MODE is octal, such as 0644") };
    ensure!(!path.ends_with('/'), "DEST must name the file, not its folder");
    let path = node_path(&format!("/{path}")).map_err(anyhow::Error::msg)?;
    Ok(FileFlag { source: source.into(), path, mode })
}
