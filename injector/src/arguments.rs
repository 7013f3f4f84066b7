//! The command line.

use crate::mirror::{self, Mirror, Runtime};
use lexopt::{Arg, Parser};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::Repository;
use ociseed_registry::probe::Probe;
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

pub const DEFAULT_PORT: u16 = 5000;

const DATA: &str = "/seed/data";

pub const HELP: &str = "\
Verifies a payload, unpacks it and serves it as a read-only registry.

Usage:
  ociseed-injector serve [OPTIONS]
  ociseed-injector SHA256 [ADDR:PORT]    in place of Zarf's injector

Options of serve:
  --chunks DIR        the payload [default: /seed/chunks]
  --data DIR          where to unpack it [default: /seed/data]
  --sha256 HEX        its checksum [default: the one in seed.json]
  --listen ADDR:PORT  [default: port 5000 of both IP families]
  --quiet             no access log

In Zarf's form, the chunks are in $ZARF_INJECTOR_INIT_ROOT or /zarf-init, they are unpacked
into $ZARF_INJECTOR_SEED_ROOT or /zarf-seed, and the address defaults to 0.0.0.0:5000.
";

#[derive(Debug, PartialEq, Eq)]
pub enum Command {
    Help,
    Version,
    Serve(Serve),
    Relay {
        listen: SocketAddr,
        seeds: Vec<SocketAddr>,
        access: Option<PathBuf>,
    },
    Sleep,
    Receive {
        socket: PathBuf,
    },
    /// Empties a volume.
    Clear {
        data: PathBuf,
        seed: Option<String>,
    },
    Mirror(mirror::Request),
    /// The same, once the seed answers on the mirror's port.
    Join(mirror::Request),
    Ask {
        seed: SocketAddr,
        path: String,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub struct Serve {
    pub payload: Payload,
    pub listen: Option<SocketAddr>,
    pub quiet: bool,
    pub probe: Probe,
    /// It has other replicas, to which pulls move when it stops.
    pub lingers: bool,
    /// The file that says who may read. Without one, everybody may.
    pub access: Option<PathBuf>,
    /// How often a seed in a cluster hashes all its blobs again.
    pub checks_every: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Payload {
    Stream(Streamed),
    Ours { chunks: PathBuf, data: PathBuf, sha256: Option<Digest> },
    Zarfs { chunks: PathBuf, data: PathBuf, sha256: Digest },
}

#[derive(Debug, PartialEq, Eq)]
pub struct Streamed {
    pub data: PathBuf,
    /// Where it takes streams.
    pub socket: PathBuf,
    /// The ID of the seed that it belongs to, where `data` may outlive that seed.
    pub seed: Option<String>,
    /// It does not listen while it is empty, so that the seed that it replaces goes on serving.
    pub holds_back: bool,
    /// The file in which the API says what to serve, and where to copy it from.
    pub wanted: Option<PathBuf>,
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

pub fn parse(arguments: impl Iterator<Item = OsString>, environment: Environment) -> Result<Command, String> {
    let mut parser = Parser::from_args(arguments);
    let (mut chunks, mut data, mut sha256, mut listen, mut wanted) = (None, None, None, None, None);
    let (mut quiet, mut stream, mut holds_back, mut probe) = (false, false, false, Probe::Absent);
    let (mut lingers, mut socket, mut seed, mut words) = (false, None, None, Vec::new());
    let (mut access, mut checks_every) = (None, crate::scrub::DAY);
    while let Some(argument) = parser.next().map_err(describe)? {
        match argument {
            Arg::Short('h') | Arg::Long("help") => return Ok(Command::Help),
            Arg::Short('V') | Arg::Long("version") => return Ok(Command::Version),
            Arg::Short('q') | Arg::Long("quiet") => quiet = true,
            // The options from here to --successor are internal: the CLI passes them to a seed in a cluster.
            Arg::Long("stream") => stream = true,
            Arg::Long("hold-back") => holds_back = true,
            Arg::Long("wanted") => wanted = Some(parser.value().map_err(describe)?.into()),
            Arg::Long("access") => access = Some(parser.value().map_err(describe)?.into()),
            Arg::Long("socket") => socket = Some(parser.value().map_err(describe)?.into()),
            Arg::Long("seed") => seed = Some(parser.value().map_err(describe)?.to_string_lossy().into_owned()),
            Arg::Long("check-every") => {
                let seconds = parser.value().map_err(describe)?.to_string_lossy().parse::<u64>();
                checks_every = Duration::from_secs(seconds.map_err(|_| "--check-every takes a number of seconds")?);
            }
            Arg::Long("linger") => lingers = true,
            Arg::Long("probe") => probe = Probe::Present,
            Arg::Long("successor") => {
                let tag = parser.value().map_err(describe)?.to_string_lossy().parse();
                probe = Probe::Tagged(tag.map_err(|cause: ociseed_registry::Error| cause.to_string())?);
            }
            Arg::Long("chunks") => chunks = Some(parser.value().map_err(describe)?),
            Arg::Long("data") => data = Some(parser.value().map_err(describe)?),
            Arg::Long("sha256") => sha256 = Some(checksum(&parser.value().map_err(describe)?.to_string_lossy())?),
            Arg::Long("listen") => listen = Some(address(&parser.value().map_err(describe)?.to_string_lossy())?),
            Arg::Value(word) => words.push(word.to_string_lossy().into_owned()),
            other => return Err(describe(other.unexpected())),
        }
    }

    let folder = |given: Option<OsString>, default: &str| given.map_or(default.into(), PathBuf::from);
    let variable = |name| environment(name).filter(|value| !value.is_empty());
    let socket = socket.unwrap_or(folder(data.clone(), DATA).join("stream.sock"));
    let payload = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["help"] => return Ok(Command::Help),
        ["serve"] if stream => Payload::Stream(Streamed { data: folder(data, DATA), socket, seed, holds_back, wanted }),
        ["serve"] => Payload::Ours { chunks: folder(chunks, "/seed/chunks"), data: folder(data, DATA), sha256 },
        // The commands from here to `ask` are internal too.
        ["receive"] => return Ok(Command::Receive { socket }),
        ["clear"] => return Ok(Command::Clear { data: folder(data, DATA), seed }),
        ["relay", listen, hosts, port] => {
            let seed = |host: &str| {
                address(&if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
            };
            return Ok(Command::Relay {
                listen: address(listen)?,
                access,
                seeds: hosts.split(',').map(seed).collect::<Result<_, _>>()?,
            });
        }
        ["sleep"] => return Ok(Command::Sleep),
        ["mirror", runtime, folder, owner, ref rest @ ..] => {
            return mirror_request(runtime, folder, owner, rest).map(Command::Mirror);
        }
        ["join", runtime, folder, owner, ref rest @ ..] => {
            return mirror_request(runtime, folder, owner, rest).map(Command::Join);
        }
        ["ask", seed, path] => return Ok(Command::Ask { seed: address(seed)?, path: path.into() }),
        ["serve", extra, ..] | [_, _, extra, ..] => return Err(format!("unexpected argument '{extra}'")),
        [first, ref rest @ ..] => {
            let sha256 = checksum(first).map_err(|_| format!("'{first}' is neither 'serve' nor a sha256"))?;
            let given = rest.first().map(|text| address(text)).transpose()?;
            listen = given.or(listen).or(Some((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into()));
            let chunks = folder(chunks.or_else(|| variable("ZARF_INJECTOR_INIT_ROOT")), "/zarf-init");
            let data = folder(data.or_else(|| variable("ZARF_INJECTOR_SEED_ROOT")), "/zarf-seed");
            Payload::Zarfs { chunks, data, sha256 }
        }
        [] => return Err("expected 'serve' or a sha256".into()),
    };
    Ok(Command::Serve(Serve { payload, listen, quiet, probe, lingers, access, checks_every }))
}

/// `rest` is the mirror's address, the hosts to mirror and some settings, or nothing.
fn mirror_request(runtime: &str, folder: &str, owner: &str, rest: &[&str]) -> Result<mirror::Request, String> {
    let runtime = match runtime {
        "containerd" => Runtime::Containerd,
        "cri-o" => Runtime::Crio,
        other => return Err(format!("'{other}' is neither containerd nor cri-o")),
    };
    if owner.is_empty() || !owner.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("'{owner}' is not one word"));
    }
    let host = |host: &&str| match Repository::on_host(host, "a") {
        Some(_) => Ok(host.to_string()),
        None => Err(format!("'{host}' is not a registry's host")),
    };
    let mirror = match rest {
        [] => None,
        [first, words @ ..] => {
            let mut mirror = Mirror {
                address: address(first)?,
                hosts: Vec::new(),
                short_names: Vec::new(),
                seed: None,
                refuses_generated: false,
            };
            for word in words {
                match word.strip_prefix("seed=") {
                    Some(seed) => mirror.seed = Some(address(seed)?),
                    None if *word == "generated=refuse" => mirror.refuses_generated = true,
                    None => match word.strip_prefix("short=") {
                        Some(name) if Repository::on_host("a.io", name).is_some() => {
                            mirror.short_names.push(name.into())
                        }
                        _ => mirror.hosts.push(host(word)?),
                    },
                }
            }
            Some(mirror)
        }
    };
    Ok(mirror::Request { runtime, folder: folder.into(), owner: owner.into(), mirror })
}

fn describe(cause: lexopt::Error) -> String {
    cause.to_string()
}

fn checksum(text: &str) -> Result<Digest, String> {
    Digest::from_checksum(text).map_err(|cause| cause.to_string())
}

fn address(text: &str) -> Result<SocketAddr, String> {
    text.parse().map_err(|_| format!("'{text}' is not an address such as 127.0.0.1:5000 or [::]:5000"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn serve(line: &str, environment: Environment) -> Result<Serve, String> {
        match parse(line.split_whitespace().map(OsString::from), environment)? {
            Command::Serve(serve) => Ok(serve),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn serve_has_the_documented_defaults() {
        let payload = Payload::Ours { chunks: "/seed/chunks".into(), data: "/seed/data".into(), sha256: None };
        assert_eq!(
            serve("serve", &|_| None),
            Ok(Serve {
                payload,
                listen: None,
                quiet: false,
                probe: Probe::Absent,
                lingers: false,
                access: None,
                checks_every: crate::scrub::DAY
            })
        );
    }

    #[test]
    fn zarfs_form_has_zarfs_defaults() {
        let sha256 = Digest::of(b"");
        let plain = serve(sha256.hex(), &|_| None).unwrap();
        assert_eq!(plain.listen, "0.0.0.0:5000".parse().ok());
        let expected =
            Payload::Zarfs { chunks: "/zarf-init".into(), data: "/zarf-seed".into(), sha256: sha256.clone() };
        assert_eq!(plain.payload, expected);

        let moved = serve(&format!("{} [::]:6000", sha256.hex()), &|name| Some(name.into())).unwrap();
        assert_eq!(moved.listen, "[::]:6000".parse().ok());
        let (chunks, data) = ("ZARF_INJECTOR_INIT_ROOT".into(), "ZARF_INJECTOR_SEED_ROOT".into());
        assert_eq!(moved.payload, Payload::Zarfs { chunks, data, sha256 });
    }

    #[test]
    fn wrong_calls_name_the_argument() {
        for (line, named) in [
            ("", "serve"),
            ("srve", "srve"),
            ("serve x", "'x'"),
            ("serve --listen 5000", "5000"),
            ("serve --x", "--x"),
            ("mirror containerd d me 127.0.0.1:1 ../x", "../x"),
        ] {
            assert!(serve(line, &|_| None).unwrap_err().contains(named), "{line}");
        }
    }
}
