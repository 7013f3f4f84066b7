//! Versions and ranges as Helm, Flux and Argo CD read them. All three use Go's Masterminds/semver, whose rules are not Cargo's.

use regex::Regex;
use semver::{BuildMetadata, Prerelease, Version};
use std::cmp::Ordering;
use std::sync::LazyLock;

/// Takes `v1.2` for 1.2.0. A registry's tag has `_` for the `+` of a version.
pub fn parse(text: &str) -> Option<Version> {
    let text = text.strip_prefix('v').unwrap_or(text).replace('_', "+");
    let (numbers, pre, build) = split(&text)?;
    let numbers: Vec<u64> = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let (major, minor, patch) = match numbers[..] {
        [major] => (major, 0, 0),
        [major, minor] => (major, minor, 0),
        [major, minor, patch] => (major, minor, patch),
        _ => return None,
    };
    Some(Version { major, minor, patch, pre, build })
}

/// Takes only a full version with no `v`, as helm does among the tags of a registry.
pub fn parse_strictly(tag: &str) -> Option<Version> {
    tag.replace('_', "+").parse().ok()
}

/// An empty range takes any release, and one that is malformed takes nothing.
pub fn is_in(version: &Version, range: &str) -> bool {
    Range::parse(range).is_some_and(|range| range.contains(version))
}

/// The numbers, the prerelease and the build.
fn split(text: &str) -> Option<(&str, Prerelease, BuildMetadata)> {
    if text.ends_with(['-', '+']) {
        return None;
    }
    let (rest, build) = text.split_once('+').unwrap_or((text, ""));
    let (numbers, pre) = rest.split_once('-').unwrap_or((rest, ""));
    Some((numbers, Prerelease::new(pre).ok()?, BuildMetadata::new(build).ok()?))
}

pub struct Range {
    /// A version is in the range if it meets all conditions of one alternative.
    alternatives: Vec<Vec<Condition>>,
}

struct Condition {
    operator: Operator,
    /// With zeros for the numbers that are left open.
    bound: Version,
    open: Open,
}

#[derive(Clone, Copy)]
enum Operator {
    Equal,
    NotEqual,
    Greater,
    AtLeast,
    Less,
    AtMost,
    Tilde,
    Caret,
}

/// The first number that is left out, or written as `x` or `*`.
#[derive(Clone, Copy, PartialEq)]
enum Open {
    Major,
    Minor,
    Patch,
    Nothing,
}

/// The longer spellings come first.
const OPERATORS: [(&str, Operator); 12] = [
    ("!=", Operator::NotEqual),
    (">=", Operator::AtLeast),
    ("=>", Operator::AtLeast),
    ("<=", Operator::AtMost),
    ("=<", Operator::AtMost),
    ("~>", Operator::Tilde),
    (">", Operator::Greater),
    ("<", Operator::Less),
    ("~", Operator::Tilde),
    ("^", Operator::Caret),
    ("=", Operator::Equal),
    ("", Operator::Equal),
];

/// `1.2 - 1.4`.
static SPAN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"([^\s,|<>=!~^]+)\s+-\s+([^\s,|]+)").ok());

impl Range {
    pub fn parse(text: &str) -> Option<Self> {
        let text = if text.is_empty() { "*" } else { text };
        let text = SPAN.as_ref()?.replace_all(text, ">=$1, <=$2");
        let alternatives = text.split("||").map(parse_conditions).collect::<Option<_>>()?;
        Some(Self { alternatives })
    }

    pub fn contains(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|conditions| {
            // One prerelease among the bounds lets in the prereleases of every version.
            let takes_prereleases = conditions.iter().any(|condition| !condition.bound.pre.is_empty());
            (version.pre.is_empty() || takes_prereleases) && conditions.iter().all(|condition| condition.holds(version))
        })
    }
}

/// Spaces or a comma part them.
fn parse_conditions(text: &str) -> Option<Vec<Condition>> {
    let mut conditions = Vec::new();
    let mut rest = text.trim();
    loop {
        let (spelling, operator) = OPERATORS.iter().find(|(spelling, _)| rest.starts_with(spelling))?;
        rest = rest[spelling.len()..].trim_start();
        let end = rest.find(|c: char| c == ',' || c.is_whitespace()).unwrap_or(rest.len());
        conditions.push(Condition::parse(*operator, &rest[..end])?);
        rest = rest[end..].trim_start();
        if rest.is_empty() {
            return Some(conditions);
        }
        rest = rest.strip_prefix(',').unwrap_or(rest).trim_start();
    }
}

impl Condition {
    fn parse(operator: Operator, text: &str) -> Option<Self> {
        let (numbers, pre, build) = split(text.strip_prefix('v').unwrap_or(text))?;
        let is_wildcard = |part: &str| ["x", "X", "*"].contains(&part);
        let parts: Vec<&str> = numbers.split('.').collect();
        if parts.len() > 3 || !parts.iter().all(|part| is_wildcard(part) || part.parse::<u64>().is_ok()) {
            return None;
        }
        let given: Vec<u64> = parts.iter().map_while(|part| part.parse().ok()).collect();
        let number = |position: usize| given.get(position).copied().unwrap_or(0);
        let open = *[Open::Major, Open::Minor, Open::Patch, Open::Nothing].get(given.len())?;
        let bound = Version { major: number(0), minor: number(1), patch: number(2), pre, build };
        Some(Self { operator, bound, open })
    }

    fn holds(&self, version: &Version) -> bool {
        let Self { operator, bound, open } = self;
        let order = version.cmp_precedence(bound);
        let by_major = version.major.cmp(&bound.major);
        let by_minor = by_major.then(version.minor.cmp(&bound.minor));
        match (operator, open) {
            (Operator::Equal, Open::Nothing) => order.is_eq(),
            (Operator::Equal | Operator::Tilde, _) => order.is_ge() && self.is_within_tilde(by_major, by_minor),
            (Operator::Caret, _) => order.is_ge() && self.is_within_caret(version, by_major, by_minor),
            (Operator::NotEqual, Open::Minor) => by_major.is_ne(),
            (Operator::NotEqual, Open::Patch) => by_minor.is_ne() || version.pre != bound.pre,
            (Operator::NotEqual, _) => order.is_ne(),
            (Operator::Greater, Open::Minor) => by_major.is_gt(),
            (Operator::Greater, Open::Patch) => by_minor.is_gt(),
            (Operator::Greater, _) => order.is_gt(),
            (Operator::AtLeast, _) => order.is_ge(),
            (Operator::Less, _) => order.is_lt(),
            (Operator::AtMost, Open::Nothing) => order.is_le(),
            (Operator::AtMost, Open::Minor) => by_major.is_le(),
            (Operator::AtMost, _) => by_minor.is_le(),
        }
    }

    fn is_within_tilde(&self, by_major: Ordering, by_minor: Ordering) -> bool {
        let is_zero = (self.bound.major, self.bound.minor, self.bound.patch) == (0, 0, 0);
        match self.open {
            Open::Minor => by_major.is_eq(),
            Open::Patch => by_minor.is_eq(),
            // `~0.0.0` takes every version, as `*` does.
            Open::Major | Open::Nothing => is_zero || by_minor.is_eq(),
        }
    }

    /// The first number that is not zero must stay.
    fn is_within_caret(&self, version: &Version, by_major: Ordering, by_minor: Ordering) -> bool {
        if self.bound.major > 0 || self.open == Open::Minor {
            return by_major.is_eq();
        }
        if self.bound.minor > 0 || self.open == Open::Patch {
            return by_minor.is_eq();
        }
        by_minor.is_eq() && version.patch == self.bound.patch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The local tests also compare generated ranges with the real helm.
    #[test]
    fn a_range_means_what_it_does_to_helm() {
        let version = parse("v1.2.3").unwrap();
        let taking = "|*|1.2.3|v1.2.3|1.x|1.2.*|1.2|~1.2|~>1.2|^1.0|=>1.0|=<1.2|!=1.2.2|>= 1.0 <2|1.0 - 1.2|1.2.3+b";
        for range in taking.split('|').chain(["2.x || 1.x"]) {
            assert!(is_in(&version, range), "{range}");
        }
        for range in ["1.2.2", "2.x", ">1.2.3", ">1.2", ">=1.0, <1.2", "!=1.x", "main", "1.2.3.4", "1,", ">", "1 ||"] {
            assert!(!is_in(&version, range), "{range}");
        }
        let candidate = parse("1.3.0-rc.1").unwrap();
        assert!(is_in(&candidate, ">=1.0.0-0"));
        assert!(!is_in(&candidate, ">=1.0.0"));
    }
}
