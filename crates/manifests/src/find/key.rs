//! What the name of a field, a flag or a variable says about its value.

use heck::ToSnakeCase;

const IMAGE: [&str; 3] = ["image", "images", "img"];
/// These may follow "image" and leave it the name of an image, as in `imageRef`.
const QUALIFIERS: [&str; 12] =
    ["name", "names", "ref", "refs", "reference", "url", "uri", "override", "spec", "list", "default", "full"];
/// Images of disks and pictures.
const OTHER_IMAGES: [&str; 14] = [
    "os",
    "machine",
    "boot",
    "disk",
    "vm",
    "ami",
    "iso",
    "kernel",
    "backing",
    "background",
    "logo",
    "icon",
    "banner",
    "avatar",
];
/// Text for people, queries and rules. These speak of images, and run none.
const TALK: [&str; 33] = [
    "validate",
    "validations",
    "preconditions",
    "condition",
    "deny",
    "pattern",
    "glob",
    "exceptions",
    "description",
    "summary",
    "message",
    "note",
    "notes",
    "comment",
    "doc",
    "docs",
    "readme",
    "help",
    "example",
    "examples",
    "cause",
    "applied",
    "opencontainers",
    "expr",
    "expression",
    "regex",
    "regexp",
    "allowed",
    "allowlist",
    "denylist",
    "excluded",
    "ignored",
    "blocked",
];
/// A key that begins so lists images for a rule, as in `allowedImages`.
const RULES: [&str; 11] = [
    "allowed",
    "disallowed",
    "excluded",
    "exclude",
    "exempt",
    "denied",
    "blocked",
    "ignored",
    "trusted",
    "skip",
    "verify",
];
/// Other things that have a repository and a version.
const OTHER_PACKAGES: [&str; 8] = ["git", "chart", "charts", "model", "module", "maven", "npm", "branch"];

/// How far a string's place suggests that it is an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    #[default]
    None,
    /// The key mentions images, or is below one that names them.
    Near,
    /// The key names an image.
    Named,
    /// So plainly that a single word is one too.
    Plain,
    Container,
}

/// Which part of a split name a key holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Registry,
    Repository,
    Image,
    Name,
    Tag,
    Version,
    Digest,
}

/// The words of a key, whether it is `fooImage`, `FOO_IMAGE` or `--foo-image`.
pub struct Key(Vec<String>);

impl Key {
    /// What stands before a slash is a domain or a path, and says nothing of the value.
    pub fn of(text: &str) -> Self {
        Self(text.rsplit('/').next().unwrap_or(text).to_snake_case().split('_').map(String::from).collect())
    }

    fn has(&self, words: &[&str]) -> bool {
        self.0.iter().any(|word| words.contains(&word.as_str()))
    }

    pub fn ends_with(&self, words: &[&str]) -> bool {
        self.0.last().is_some_and(|last| words.contains(&last.as_str()))
    }

    pub fn hint(&self) -> Hint {
        let is_image = |word: &String| IMAGE.iter().any(|image| word.ends_with(image));
        match self.0.iter().rfind(|word| !QUALIFIERS.contains(&word.as_str())) {
            Some(last) if is_image(last) && !self.has(&OTHER_IMAGES) => Hint::Named,
            _ if self.0.iter().any(is_image) => Hint::Near,
            _ => Hint::None,
        }
    }

    /// For a flag or a variable, which has no other purpose than its name says.
    pub fn hint_as_setting(&self) -> Hint {
        match self.hint() {
            Hint::Named if self.ends_with(&["image"]) => Hint::Plain,
            hint => hint,
        }
    }

    pub fn is_talk(&self) -> bool {
        self.has(&TALK) && self.hint() != Hint::Named
            || self.0.first().is_some_and(|first| RULES.contains(&first.as_str()))
    }

    /// Such as `chart`, or `gitRepo`.
    pub fn is_about_other_packages(&self) -> bool {
        let subject = self.role().map_or(&self.0[..], |(_, stem)| stem).last();
        subject.is_some_and(|word| OTHER_PACKAGES.contains(&word.as_str())) && self.hint() == Hint::None
    }

    /// Its role, and the words before that, which the parts of one name share: `sidecar` for `sidecarImageTag`.
    pub fn role(&self) -> Option<(Role, &[String])> {
        let (last, rest) = self.0.split_last()?;
        let rest = if rest.first().is_some_and(|first| first == "default") { &rest[1..] } else { rest };
        let stem = rest.split_last().filter(|(word, _)| IMAGE.contains(&word.as_str())).map_or(rest, |(_, stem)| stem);
        let role = match last.as_str() {
            "registry" | "hub" => Role::Registry,
            "repository" | "repo" => Role::Repository,
            "image" => Role::Image,
            "name" if stem.len() < rest.len() => Role::Image,
            "name" => Role::Name,
            "tag" => Role::Tag,
            "version" => Role::Version,
            "digest" | "sha" | "sha256" => Role::Digest,
            _ => return None,
        };
        Some((role, stem))
    }
}
