//! Image names: as people write them, and as the registry serves them.

use crate::digest::Digest;
use crate::{Error, Result};
use std::{fmt, str::FromStr};

pub const DOCKER_HUB: &str = "docker.io";
const MAX_REPOSITORY_LEN: usize = 255;
const MAX_TAG_LEN: usize = 128;

/// Whether `text` is a repository name in the grammar of the OCI distribution specification.
pub fn is_repository_path(text: &str) -> bool {
    text.len() <= MAX_REPOSITORY_LEN && text.split('/').all(is_path_component)
}

fn is_path_component(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|byte| byte == b'-');
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.split(is_plain).all(is_separator)
}

/// A host as the first component of a served repository, where colons and brackets are not legal.
fn served_host(host: &str) -> Option<String> {
    let (address, port) = match host.rsplit_once(':') {
        Some((address, port)) if !host.ends_with(']') => (address, Some(port)),
        _ => (host, None),
    };
    let mut served = match address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(ipv6) => {
            let pad = |needed: bool| if needed { "0" } else { "" };
            [pad(ipv6.starts_with(':')), &ipv6.replace(':', "-"), pad(ipv6.ends_with(':'))].concat()
        }
        None => address.to_owned(),
    };
    if let Some(port) = port {
        if !port.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        served = format!("{served}__{port}");
    }
    is_path_component(&served).then_some(served)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Repository {
    served: String,
    host: Option<String>,
}

impl Repository {
    /// Reads a name as Docker does: `nginx` is `docker.io/library/nginx`.
    pub fn full(text: &str) -> Result<Self> {
        let (host, path) = split_host(text);
        Self::on_host(host.as_deref().unwrap_or(DOCKER_HUB), path).ok_or_else(|| invalid_repository(text))
    }

    /// Reads a name that is to be served as written, such as an alias.
    pub fn literal(text: &str) -> Result<Self> {
        let (host, path) = split_host(text);
        Self::new(host, path).ok_or_else(|| invalid_repository(text))
    }

    /// The repository that `host` itself would serve as `path`.
    pub fn on_host(host: &str, path: &str) -> Option<Self> {
        let host = host.to_ascii_lowercase();
        if !matches!(host.as_str(), DOCKER_HUB | "index.docker.io" | "registry-1.docker.io") {
            return Self::new(Some(host), path);
        }
        let library = if path.contains('/') { "" } else { "library/" };
        Self::new(Some(DOCKER_HUB.into()), &[library, path].concat())
    }

    fn new(host: Option<String>, path: &str) -> Option<Self> {
        let served = match &host {
            Some(host) => format!("{}/{path}", served_host(host)?),
            None => path.to_owned(),
        };
        is_repository_path(&served).then_some(Self { served, host })
    }

    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    /// The name without its host.
    pub fn path(&self) -> &str {
        match (&self.host, self.served.split_once('/')) {
            (Some(_), Some((_, path))) => path,
            _ => &self.served,
        }
    }

    /// The name below `/v2/`.
    pub fn served(&self) -> &str {
        &self.served
    }

    /// The other names that it answers to, unless they are taken or shared.
    pub fn short_names(&self) -> impl Iterator<Item = &str> {
        let path = self.host.as_ref().map(|_| self.path());
        let official = self.served.strip_prefix("docker.io/library/").filter(|name| !name.contains('/'));
        path.into_iter().chain(official)
    }
}

fn split_host(text: &str) -> (Option<String>, &str) {
    match text.split_once('/') {
        Some((first, path)) if first.contains(['.', ':']) || first == "localhost" => {
            (Some(first.to_ascii_lowercase()), path)
        }
        _ => (None, text),
    }
}

fn invalid_repository(text: &str) -> Error {
    Error::Invalid {
        what: "repository name",
        text: text.into(),
        rule: "use up to 255 lower-case letters and digits, joined by . _ - or /",
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Some(host) => write!(f, "{host}/{}", self.path()),
            None => f.write_str(&self.served),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(String);

impl Tag {
    pub fn latest() -> Self {
        Self("latest".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Tag {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if text.len() <= MAX_TAG_LEN
            && text.starts_with(is_word)
            && text.chars().all(|c| is_word(c) || c == '.' || c == '-')
        {
            return Ok(Self(text.into()));
        }
        let rule = "use up to 128 letters, digits and . _ -, with no . or - first";
        Err(Error::Invalid { what: "tag", text: text.into(), rule })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reference {
    Tag(Tag),
    Digest(Digest),
}

impl Reference {
    /// As it stands in a URL.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Tag(tag) => tag.as_str(),
            Self::Digest(digest) => digest.as_str(),
        }
    }
}

/// With its separator, as it follows a repository.
impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if matches!(self, Self::Tag(_)) { ':' } else { '@' }, self.as_str())
    }
}

/// `REPOSITORY[:TAG][@DIGEST]`, taken apart, with nothing filled in.
#[derive(Debug)]
pub struct Written<'a> {
    pub repository: &'a str,
    pub tag: Option<Tag>,
    pub digest: Option<Digest>,
}

impl<'a> Written<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (rest, digest) = match text.split_once('@') {
            Some((rest, digest)) => (rest, Some(digest.parse()?)),
            None => (text, None),
        };
        match rest.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => Ok(Self { repository, tag: Some(tag.parse()?), digest }),
            _ => Ok(Self { repository: rest, tag: None, digest }),
        }
    }

    /// The tag wins over the digest, since a manifest is served by digest in any case.
    pub fn reference(&self) -> Option<Reference> {
        self.tag.clone().map(Reference::Tag).or_else(|| self.digest.clone().map(Reference::Digest))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageName {
    pub repository: Repository,
    pub reference: Reference,
}

impl ImageName {
    /// See [`Repository::full`]. A missing tag is `latest`.
    pub fn full(text: &str) -> Result<Self> {
        Self::parse(text, Repository::full)
    }

    /// See [`Repository::literal`]. A missing tag is `latest`.
    pub fn literal(text: &str) -> Result<Self> {
        Self::parse(text, Repository::literal)
    }

    fn parse(text: &str, repository: fn(&str) -> Result<Repository>) -> Result<Self> {
        let written = Written::parse(text)?;
        let reference = written.reference().unwrap_or(Reference::Tag(Tag::latest()));
        Ok(Self { repository: repository(written.repository)?, reference })
    }

    /// What follows the registry's address in a pull.
    pub fn served(&self) -> String {
        format!("{}{}", self.repository.served(), self.reference)
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.repository, self.reference)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_docker_does() {
        for (written, full, served) in [
            ("nginx", "docker.io/library/nginx:latest", "docker.io/library/nginx:latest"),
            ("index.docker.io/nginx:1", "docker.io/library/nginx:1", "docker.io/library/nginx:1"),
            ("team/app:V_1.0", "docker.io/team/app:V_1.0", "docker.io/team/app:V_1.0"),
            ("localhost/app", "localhost/app:latest", "localhost/app:latest"),
            ("localhost:5000/app:1", "localhost:5000/app:1", "localhost__5000/app:1"),
            ("Example.COM/a__b/c--d:1", "example.com/a__b/c--d:1", "example.com/a__b/c--d:1"),
            ("[::1]:5000/app:1", "[::1]:5000/app:1", "0--1__5000/app:1"),
            ("[fd00::]/app:1", "[fd00::]/app:1", "fd00--0/app:1"),
        ] {
            let name = ImageName::full(written).unwrap();
            assert_eq!((name.to_string().as_str(), name.served().as_str()), (full, served));
        }
    }

    #[test]
    fn a_tag_wins_over_a_digest_beside_it() {
        let digest = Digest::of(b"");
        assert_eq!(ImageName::full(&format!("a.io/b:1@{digest}")).unwrap().to_string(), "a.io/b:1");
        assert_eq!(ImageName::full(&format!("a.io/b@{digest}")).unwrap().reference, Reference::Digest(digest));
    }

    #[test]
    fn illegal_names_are_refused() {
        let long = "a".repeat(256);
        for bad in
            ["", "App", "a//b", "a/../b", "a___b", "a-", "a:", "a:-1", "a@sha256:0", "a.io:x/b", "a.io/", "é", &long]
        {
            assert!(ImageName::full(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn short_names_drop_the_host_and_dockers_library() {
        let short = |name| Repository::full(name).unwrap().short_names().map(String::from).collect::<Vec<_>>();
        assert_eq!(short("nginx"), ["library/nginx", "nginx"]);
        assert_eq!(short("quay.io/library/nginx"), ["library/nginx"]);
        assert_eq!(short("a.io:1/b/c"), ["b/c"]);
        assert_eq!(Repository::literal("coredns").unwrap().short_names().count(), 0);
    }
}
