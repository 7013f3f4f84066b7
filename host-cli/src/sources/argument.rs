//! A SOURCE as the user wrote it: `[NAME=]PATH`, `[NAME=]-`, `docker://REFERENCE` or `seed://[NAMESPACE/]NAME`.

use anyhow::{Context, Result};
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
}

impl Source {
    /// A file whose own name holds `=` is still that file.
    pub fn parse(argument: &OsStr, exists: &dyn Fn(&Path) -> bool) -> Result<Self> {
        let bytes = argument.as_bytes();
        let equals = bytes.iter().position(|byte| *byte == b'=').filter(|_| !exists(argument.as_ref()));
        let Some(equals) = equals.filter(|_| !bytes.starts_with(b"/") && !bytes.starts_with(b".")) else {
            return Ok(Self { location: location(argument), name: None });
        };
        let name = String::from_utf8_lossy(&bytes[..equals]);
        let parse = || -> Result<Fallback> {
            let written = Written::parse(&name)?;
            anyhow::ensure!(written.digest.is_none(), "a name cannot choose its image's digest");
            Ok(Fallback { repository: Repository::full(written.repository)?, tag: written.tag })
        };
        let name = parse().with_context(|| format!("{} is neither a file nor NAME=SOURCE", argument.display()))?;
        Ok(Self { location: location(OsStr::from_bytes(&bytes[equals + 1..])), name: Some(name) })
    }
}

fn location(text: &OsStr) -> Location {
    match text.to_str() {
        Some("-") => Location::StandardInput,
        Some(text) if let Some(reference) = text.strip_prefix("docker://") => Location::Registry(reference.into()),
        Some(text) if let Some(seed) = text.strip_prefix("seed://") => Location::Seed(seed.into()),
        _ => Location::Path(text.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_split_off_unless_the_whole_is_a_file() {
        let parse = |text: &str| Source::parse(text.as_ref(), &|path| path == Path::new("a=b.tar"));
        let path = |text: &str| Location::Path(text.into());
        assert_eq!(parse("a=b.tar").unwrap(), Source { location: path("a=b.tar"), name: None });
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
