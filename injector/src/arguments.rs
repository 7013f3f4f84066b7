//! The command line.

use crate::agent::Launch;
use lexopt::{Arg, Parser};
use ociseed_injector::values::{CHUNKS_FOLDER, DATA_FOLDER, SOCKET_FILE, address, checksum, describe, path, text};
use ociseed_registry::digest::Digest;
use ociseed_registry::http::DEFAULT_PORT;
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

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

/// Those after `Serve` are internal: the CLI and its scripts run them.
#[derive(Debug, PartialEq, Eq)]
pub enum Command {
    Help,
    Version,
    Serve(Serve),
    Agent(Launch),
    Sleep,
    Receive {
        socket: PathBuf,
    },
    /// Empties a volume.
    Clear {
        data: PathBuf,
        seed: Option<String>,
    },
    Ask {
        seed: SocketAddr,
        path: String,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub struct Serve {
    pub payload: Payload,
    pub chunks: PathBuf,
    pub data: PathBuf,
    pub listen: Option<SocketAddr>,
    pub quiet: bool,
}

/// Each with its checksum.
#[derive(Debug, PartialEq, Eq)]
pub enum Payload {
    Ours(Option<Digest>),
    Zarfs(Digest),
}

#[derive(Default)]
struct Options {
    chunks: Option<PathBuf>,
    data: Option<PathBuf>,
    sha256: Option<Digest>,
    listen: Option<SocketAddr>,
    quiet: bool,
    socket: Option<PathBuf>,
    seed: Option<String>,
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

pub fn parse(arguments: impl Iterator<Item = OsString>, environment: Environment) -> Result<Command, String> {
    let mut parser = Parser::from_args(arguments);
    let mut options = Options::default();
    let mut words = Vec::new();
    while let Some(argument) = parser.next().map_err(describe)? {
        match argument {
            Arg::Short('h') | Arg::Long("help") => return Ok(Command::Help),
            Arg::Short('V') | Arg::Long("version") => return Ok(Command::Version),
            Arg::Short('q') | Arg::Long("quiet") => options.quiet = true,
            Arg::Long("chunks") => options.chunks = Some(path(&mut parser)?),
            Arg::Long("data") => options.data = Some(path(&mut parser)?),
            Arg::Long("sha256") => options.sha256 = Some(checksum(&text(&mut parser)?)?),
            Arg::Long("listen") => options.listen = Some(address(&text(&mut parser)?)?),
            Arg::Long("socket") => options.socket = Some(path(&mut parser)?),
            Arg::Long("seed") => options.seed = Some(text(&mut parser)?),
            // All that follows is the agent's own.
            Arg::Value(word) if word == "agent" && words.is_empty() => {
                return launch(options, parser.raw_args().map_err(describe)?.collect());
            }
            Arg::Value(word) => words.push(word.to_string_lossy().into_owned()),
            other => return Err(describe(other.unexpected())),
        }
    }

    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let data = options.data.clone().unwrap_or(DATA_FOLDER.into());
    match words[..] {
        ["help"] => Ok(Command::Help),
        ["serve"] => Ok(Command::Serve(Serve {
            payload: Payload::Ours(options.sha256),
            chunks: options.chunks.unwrap_or(CHUNKS_FOLDER.into()),
            data,
            listen: options.listen,
            quiet: options.quiet,
        })),
        ["receive"] => Ok(Command::Receive { socket: options.socket.unwrap_or(data.join(SOCKET_FILE)) }),
        ["clear"] => Ok(Command::Clear { data, seed: options.seed }),
        ["sleep"] => Ok(Command::Sleep),
        ["ask", seed, path] => Ok(Command::Ask { seed: address(seed)?, path: path.into() }),
        ["serve", extra, ..] | [_, _, extra, ..] => Err(format!("unexpected argument '{extra}'")),
        [sha256, ref listen @ ..] => zarfs_form(sha256, listen.first().copied(), options, environment),
        [] => Err("expected 'serve' or a sha256".into()),
    }
}

fn launch(options: Options, arguments: Vec<OsString>) -> Result<Command, String> {
    let Options { chunks: Some(chunks), sha256: Some(sha256), data: Some(folder), .. } = options else {
        return Err("--chunks, --sha256 and --data must come before 'agent'".into());
    };
    Ok(Command::Agent(Launch { chunks, sha256, folder, arguments }))
}

fn zarfs_form(
    sha256: &str,
    listen: Option<&str>,
    options: Options,
    environment: Environment,
) -> Result<Command, String> {
    let sha256 = checksum(sha256).map_err(|_| format!("'{sha256}' is neither 'serve' nor a sha256"))?;
    let listen = match listen {
        Some(text) => address(text)?,
        None => options.listen.unwrap_or((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into()),
    };
    let folder = |variable: &str, default: &str| match environment(variable) {
        Some(value) if !value.is_empty() => PathBuf::from(value),
        _ => PathBuf::from(default),
    };
    Ok(Command::Serve(Serve {
        payload: Payload::Zarfs(sha256),
        chunks: options.chunks.unwrap_or(folder("ZARF_INJECTOR_INIT_ROOT", "/zarf-init")),
        data: options.data.unwrap_or(folder("ZARF_INJECTOR_SEED_ROOT", "/zarf-seed")),
        listen: Some(listen),
        quiet: options.quiet,
    }))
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
        let expected = Serve {
            payload: Payload::Ours(None),
            chunks: "/seed/chunks".into(),
            data: "/seed/data".into(),
            listen: None,
            quiet: false,
        };
        assert_eq!(serve("serve", &|_| None), Ok(expected));
    }

    #[test]
    fn zarfs_form_has_zarfs_defaults() {
        let sha256 = Digest::of(b"");
        let plain = serve(sha256.hex(), &|_| None).unwrap();
        assert_eq!(plain.listen, "0.0.0.0:5000".parse().ok());
        assert_eq!(plain.payload, Payload::Zarfs(sha256.clone()));
        assert_eq!((plain.chunks, plain.data), ("/zarf-init".into(), "/zarf-seed".into()));

        let moved = serve(&format!("{} [::]:6000", sha256.hex()), &|name| Some(name.into())).unwrap();
        assert_eq!(moved.listen, "[::]:6000".parse().ok());
        assert_eq!((moved.chunks, moved.data), ("ZARF_INJECTOR_INIT_ROOT".into(), "ZARF_INJECTOR_SEED_ROOT".into()));
    }

    #[test]
    fn wrong_calls_name_the_argument() {
        for (line, named) in [
            ("", "serve"),
            ("srve", "srve"),
            ("serve x", "'x'"),
            ("serve --listen 5000", "5000"),
            ("serve --x", "--x"),
            ("--chunks a --data b agent serve", "--sha256"),
        ] {
            assert!(serve(line, &|_| None).unwrap_err().contains(named), "{line}");
        }
    }
}
