//! The flags of `bootstrap`.

use super::shared::MirrorFiles;
use super::values::{duration, image, node_path, socket_address};
use super::{InjectorFiles, Login, Sources};
use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use ociseed_base::WrongCall;
use ociseed_bootstrap::user_data::{Format, Part};
use ociseed_bootstrap::{Options, PlacedFile, RunAs};
use ociseed_node::runtime::NODE_PORTS;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A shell holds each file in memory, and no cloud takes a hundredth of this.
const MAX_FILE_BYTES: u64 = 32 << 20;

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
        let placed = |file: &FileFlag| {
            let content = read(&file.source).with_context(|| format!("--file {}", file.source.display()))?;
            Ok(PlacedFile { path: file.path.clone(), mode: file.mode, content })
        };
        let part = |path: &PathBuf| {
            read(path)
                .and_then(|bytes| Part::parse(self.format, &bytes))
                .with_context(|| format!("--user-data {}", path.display()))
        };
        Ok(Options {
            urls: self.url.clone(),
            proxy: node
                .proxy
                .as_ref()
                .map(|proxy| if proxy.contains("://") { proxy.clone() } else { format!("http://{proxy}") }),
            no_proxy: node.no_proxy.clone(),
            listen: node.listen,
            install_dir: node.install_dir.clone(),
            run_as: match node.run_as {
                RunAsFlag::Systemd => RunAs::Systemd,
                RunAsFlag::StaticPod => RunAs::StaticPod { carrier: node.carrier.clone().unwrap_or_default() },
                RunAsFlag::Process => RunAs::Process,
            },
            timeout: node.timeout,
            files: node.file.iter().map(placed).collect::<Result<_>>()?,
            mirror: self.mirror.mirror,
            mirror_dir: self.mirror.mirror_dir.clone(),
            wait_for: node.wait_for.clone(),
            then: node.then.clone(),
            unless_exists: node.unless_exists.clone(),
            format: self.format,
            user_data: self.user_data.iter().map(part).collect::<Result<_>>()?,
        })
    }

    fn check(&self) -> Result<()> {
        let (node, port) = (&self.node, self.node.listen.port());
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

fn url(text: &str) -> Result<String> {
    let trimmed = |rest: &str| rest.trim_end_matches('/').to_owned();
    Ok(
        match text
            .split_once("://")
            .filter(|_| !text.starts_with(['/', '.']))
            .map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest))
        {
            Some((scheme, rest)) if scheme == "file" && rest.starts_with('/') => trimmed(rest),
            Some((scheme, rest)) if matches!(scheme.as_str(), "http" | "https") && !rest.is_empty() => {
                ensure!(!rest.contains(['?', '#']), "file names are appended to it, so it can have no ? or #");
                let escape = |byte: u8| {
                    if byte.is_ascii_graphic() { char::from(byte).to_string() } else { format!("%{byte:02X}") }
                };
                format!("{scheme}://{}", trimmed(rest).bytes().map(escape).collect::<String>())
            }
            None if text.starts_with('/') => trimmed(text),
            None if !text.is_empty() => format!("./{}", trimmed(text)),
            _ => bail!("expected http://HOST/PATH, https://HOST/PATH or a path on the node"),
        },
    )
}

fn file(text: &str) -> Result<FileFlag> {
    let (source, rest) = text.split_once(":/").context("expected SRC:DEST[:MODE], where DEST is an absolute path")?;
    let stated = rest.rsplit_once(':').filter(|(_, mode)| mode.bytes().all(|byte| byte.is_ascii_digit()));
    let (path, mode) = stated.unwrap_or((rest, "600"));
    let mode =
        u32::from_str_radix(mode, 8).ok().filter(|mode| *mode <= 0o777).context("MODE is octal, such as 0644")?;
    ensure!(!path.ends_with('/'), "DEST must name the file, not its folder");
    Ok(FileFlag { source: source.into(), path: node_path(&format!("/{path}")).map_err(anyhow::Error::msg)?, mode })
}
