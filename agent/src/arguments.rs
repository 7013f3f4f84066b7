//! The command line.

use crate::mirror::{self, Mirror, Runtime};
use crate::relay;
use crate::replica::{self, Payload, Streamed};
use lexopt::{Arg, Parser};
use ociseed_injector::values::{CHUNKS_FOLDER, DATA_FOLDER, SOCKET_FILE, address, checksum, describe, path, text};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::{Repository, Tag};
use ociseed_registry::probe::Probe;
use ociseed_registry::stream::Encryption;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

const DAY: Duration = Duration::from_secs(86_400);

pub enum Command {
    Help,
    Version,
    Serve(replica::Options),
    Relay(relay::Options),
    Mirror(mirror::Request),
    /// The same, once the seed answers on the mirror's port.
    Join(mirror::Request),
}

/// The types that these go into say what each means.
#[derive(Default)]
struct Options {
    chunks: Option<PathBuf>,
    data: Option<PathBuf>,
    sha256: Option<Digest>,
    listen: Option<SocketAddr>,
    socket: Option<PathBuf>,
    seed: Option<String>,
    wanted: Option<PathBuf>,
    access: Option<PathBuf>,
    key: Option<PathBuf>,
    authority: Option<PathBuf>,
    successor: Option<Tag>,
    checks_every: Option<Duration>,
    is_quiet: bool,
    is_stream: bool,
    is_unencrypted: bool,
    has_probe: bool,
    holds_back: bool,
    lingers: bool,
}

pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Command, String> {
    let mut parser = Parser::from_args(arguments);
    let mut options = Options::default();
    let mut words = Vec::new();
    while let Some(argument) = parser.next().map_err(describe)? {
        match argument {
            Arg::Long("help") => return Ok(Command::Help),
            Arg::Long("version") => return Ok(Command::Version),
            Arg::Long("quiet") => options.is_quiet = true,
            Arg::Long("stream") => options.is_stream = true,
            Arg::Long("unencrypted") => options.is_unencrypted = true,
            Arg::Long("probe") => options.has_probe = true,
            Arg::Long("hold-back") => options.holds_back = true,
            Arg::Long("linger") => options.lingers = true,
            Arg::Long("chunks") => options.chunks = Some(path(&mut parser)?),
            Arg::Long("data") => options.data = Some(path(&mut parser)?),
            Arg::Long("socket") => options.socket = Some(path(&mut parser)?),
            Arg::Long("wanted") => options.wanted = Some(path(&mut parser)?),
            Arg::Long("access") => options.access = Some(path(&mut parser)?),
            Arg::Long("key") => options.key = Some(path(&mut parser)?),
            Arg::Long("authority") => options.authority = Some(path(&mut parser)?),
            Arg::Long("seed") => options.seed = Some(text(&mut parser)?),
            Arg::Long("sha256") => options.sha256 = Some(checksum(&text(&mut parser)?)?),
            Arg::Long("listen") => options.listen = Some(address(&text(&mut parser)?)?),
            Arg::Long("successor") => {
                options.successor = Some(text(&mut parser)?.parse::<Tag>().map_err(|cause| cause.to_string())?);
            }
            Arg::Long("check-every") => {
                let seconds = text(&mut parser)?.parse().map_err(|_| "--check-every takes a number of seconds")?;
                options.checks_every = Some(Duration::from_secs(seconds));
            }
            Arg::Value(word) => words.push(word.to_string_lossy().into_owned()),
            other => return Err(describe(other.unexpected())),
        }
    }

    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    match words[..] {
        ["serve"] => Ok(Command::Serve(serve(options))),
        ["relay", listen, hosts, port] => Ok(Command::Relay(relay::Options {
            listen: address(listen)?,
            seeds: addresses(hosts, port)?,
            rules_file: options.access,
            encryption: if options.is_unencrypted { Encryption::None } else { Encryption::Tls },
        })),
        [command @ ("mirror" | "join"), runtime, folder, owner, ref rest @ ..] => {
            if owner.is_empty() || !owner.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(format!("'{owner}' is not one word"));
            }
            let request = mirror::Request {
                runtime: runtime_called(runtime)?,
                folder: folder.into(),
                owner: owner.into(),
                mirror: mirror(rest, options.authority)?,
            };
            Ok(if command == "join" { Command::Join(request) } else { Command::Mirror(request) })
        }
        _ => Err(format!("'{}' is no command", words.join(" "))),
    }
}

fn serve(options: Options) -> replica::Options {
    let data = options.data.unwrap_or(DATA_FOLDER.into());
    let payload = if options.is_stream {
        Payload::Stream(Streamed {
            socket: options.socket.unwrap_or(data.join(SOCKET_FILE)),
            seed: options.seed,
            holds_back: options.holds_back,
            wanted: options.wanted,
        })
    } else {
        Payload::Chunks { folder: options.chunks.unwrap_or(CHUNKS_FOLDER.into()), sha256: options.sha256 }
    };
    let probe = match options.successor {
        Some(tag) => Probe::Tagged(tag),
        None if options.has_probe => Probe::Present,
        None => Probe::Absent,
    };
    replica::Options {
        payload,
        data,
        listen: options.listen,
        is_quiet: options.is_quiet,
        probe,
        lingers: options.lingers,
        rules_file: options.access,
        key_file: options.key,
        checks_every: options.checks_every.unwrap_or(DAY),
    }
}

fn addresses(hosts: &str, port: &str) -> Result<Vec<SocketAddr>, String> {
    let mut addresses = Vec::new();
    for host in hosts.split(',') {
        let text = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        addresses.push(address(&text)?);
    }
    Ok(addresses)
}

fn runtime_called(name: &str) -> Result<Runtime, String> {
    match name {
        "containerd" => Ok(Runtime::Containerd),
        "cri-o" => Ok(Runtime::Crio),
        other => Err(format!("'{other}' is neither containerd nor cri-o")),
    }
}

/// `words` are the mirror's address, the hosts to mirror and some settings, or nothing.
fn mirror(words: &[&str], authority: Option<PathBuf>) -> Result<Option<Mirror>, String> {
    let [first, words @ ..] = words else { return Ok(None) };
    let mut mirror = Mirror {
        address: address(first)?,
        hosts: Vec::new(),
        short_names: Vec::new(),
        seed: None,
        refuses_generated: false,
        authority,
    };
    for word in words {
        if let Some(seed) = word.strip_prefix("seed=") {
            mirror.seed = Some(address(seed)?);
        } else if *word == "generated=refuse" {
            mirror.refuses_generated = true;
        } else if let Some(name) = word.strip_prefix("short=")
            && Repository::on_host("a.io", name).is_some()
        {
            mirror.short_names.push(name.into());
        } else if Repository::on_host(word, "a").is_some() {
            mirror.hosts.push(word.to_string());
        } else {
            return Err(format!("'{word}' is not a registry's host"));
        }
    }
    Ok(Some(mirror))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_calls_name_the_argument() {
        for (line, named) in [
            ("srve", "srve"),
            ("serve --x", "--x"),
            ("relay 127.0.0.1:1 name 5000", "name"),
            ("mirror containerd d me 127.0.0.1:1 ../x", "../x"),
        ] {
            let cause = parse(line.split(' ').map(OsString::from)).err().unwrap();
            assert!(cause.contains(named), "{line}");
        }
    }
}
