//! A SOURCE as the user wrote it: `[NAME=]PATH`, `[NAME=]-`, `docker://REFERENCE` or `seed://[NAMESPACE/]NAME`.
//! It also takes the forms of skopeo and helm, such as `oci:DIR[:TAG]` and `oci://REFERENCE`.

use super::pin::Pin;
use crate::artifacts::Artifact;
use anyhow::{Context, Result};
use ociseed_registry::manifest::Platform;
use ociseed_registry::name::{Repository, Tag, Written};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Stands for the path of `-` in messages and names.
pub const STANDARD_INPUT: &str = "standard input";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Path(PathBuf),
    StandardInput,
    Registry(String),
    /// What follows `seed://`.
    Seed(String),
    /// A chart or files that were named in another way.
    Artifact(Box<Artifact>),
}

/// What to call the images that a source leaves unnamed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fallback {
    pub repository: Repository,
    pub tag: Option<Tag>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub location: Location,
    pub name: Option<Fallback>,
    /// The one image that is meant, from `oci:DIR:TAG` or `docker-archive:FILE:NAME`.
    pub only: Option<String>,
    /// Those to keep of it, unless the whole request names some.
    pub platforms: Vec<Platform>,
    /// For a registry's image: what a lock says that it is.
    pub pin: Option<Pin>,
}

/// skopeo's names for what lies in a file or a folder.
const TRANSPORTS: [&str; 4] = ["oci:", "oci-archive:", "docker-archive:", "dir:"];

impl Source {
    pub fn at(location: Location) -> Self {
        Self { location, name: None, only: None, platforms: Vec::new(), pin: None }
    }

    /// A file whose own name holds `=` is still that file.
    pub fn parse(argument: &OsStr, exists: &dyn Fn(&Path) -> bool) -> Result<Self> {
        let bytes = argument.as_bytes();
        let equals = bytes.iter().position(|byte| *byte == b'=').filter(|_| !exists(argument.as_ref()));
        let Some(equals) = equals.filter(|_| !bytes.starts_with(b"/") && !bytes.starts_with(b".")) else {
            return Ok(unnamed(argument, exists));
        };
        let name = String::from_utf8_lossy(&bytes[..equals]);
        let parse = || -> Result<Fallback> {
            let written = Written::parse(&name)?;
            anyhow::ensure!(written.digest.is_none(), "a name cannot choose its image's digest");
            Ok(Fallback { repository: Repository::full(written.repository)?, tag: written.tag })
        };
        let name = parse().with_context(|| format!("{} is neither a file nor NAME=SOURCE", argument.display()))?;
        Ok(Self { name: Some(name), ..unnamed(OsStr::from_bytes(&bytes[equals + 1..]), exists) })
    }
}

fn unnamed(argument: &OsStr, exists: &dyn Fn(&Path) -> bool) -> Source {
    let Some(text) = argument.to_str() else { return Source::at(Location::Path(argument.into())) };
    let after_transport = TRANSPORTS.iter().find_map(|own| text.strip_prefix(own)).filter(|_| !exists(text.as_ref()));
    Source::at(match text {
        "-" => Location::StandardInput,
        _ if let Some(reference) = text.strip_prefix("docker://") => Location::Registry(reference.into()),
        // helm stores the + of a chart's version as _.
        _ if let Some(reference) = text.strip_prefix("oci://") => Location::Registry(reference.replace('+', "_")),
        _ if let Some(seed) = text.strip_prefix("seed://") => Location::Seed(seed.into()),
        _ if let Some(rest) = after_transport => {
            let (path, only) = rest.split_once(':').filter(|_| !exists(rest.as_ref())).unwrap_or((rest, ""));
            return Source {
                only: Some(only.into()).filter(|_| !only.is_empty()),
                ..Source::at(Location::Path(path.into()))
            };
        }
        _ => Location::Path(text.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_split_off_unless_the_whole_is_a_file() {
        let parse = |text: &str| Source::parse(text.as_ref(), &|path| path == Path::new("a=b.tar"));
        let path = |text: &str| Location::Path(text.into());
        assert_eq!(parse("a=b.tar").unwrap(), Source::at(path("a=b.tar")));
        assert_eq!(
            parse("docker-archive:x.tar:a.io/b:1").unwrap(),
            Source { only: Some("a.io/b:1".into()), ..Source::at(path("x.tar")) }
        );
        assert_eq!(parse("app=oci:x").unwrap().location, path("x"));
        assert_eq!(parse("oci://a.io/chart:1.0+b").unwrap().location, Location::Registry("a.io/chart:1.0_b".into()));
        assert_eq!(parse("./x=y.tar").unwrap().location, path("./x=y.tar"));
        assert_eq!(parse("docker://a.io/b:1").unwrap().location, Location::Registry("a.io/b:1".into()));
        assert_eq!(parse("app=-").unwrap().location, Location::StandardInput);

        let named = parse("a.io/app:2=x=y.tar").unwrap();
        assert_eq!(named.location, path("x=y.tar"));
        assert_eq!(
            named.name,
            Some(Fallback { repository: Repository::full("a.io/app").unwrap(), tag: "2".parse().ok() })
        );
        assert!(format!("{:#}", parse("App=x.tar").unwrap_err()).contains("lower-case"));
    }
}
