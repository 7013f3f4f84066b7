//! Helm's ranges of versions.

use semver::{Version, VersionReq};

/// A registry's tag has `_` for the `+` of a version.
pub fn parse(text: &str) -> Option<Version> {
    text.trim_start_matches('v').replace('_', "+").parse().ok()
}

/// An empty range takes any release.
pub fn is_in(version: &Version, range: &str) -> bool {
    range.split("||").any(|part| VersionReq::parse(&as_cargo_writes(part)).is_ok_and(|own| own.matches(version)))
}

/// There, commas part the conditions, and a bare version means "compatible" and not "exactly".
fn as_cargo_writes(range: &str) -> String {
    if let Some((from, to)) = range.split_once(" - ") {
        return format!(">={from}, <={to}");
    }
    let (mut conditions, mut operator) = (Vec::new(), "");
    for word in range.split([' ', ',']).filter(|word| !word.is_empty()) {
        let (sign, number) = word.split_at(word.find(|c| !"<>=~^".contains(c)).unwrap_or(word.len()));
        operator = if sign.is_empty() { operator } else { sign };
        if !number.is_empty() && number != "*" {
            conditions.push(format!(
                "{}{}",
                if operator.is_empty() { "=" } else { operator },
                number.trim_start_matches('v')
            ));
            operator = "";
        }
    }
    if conditions.is_empty() { "*".into() } else { conditions.join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_means_what_it_does_to_helm() {
        let version = parse("v1.2.3").unwrap();
        for range in
            ["", "*", "1.2.3", "v1.2.3", "1.x", "1.2.*", "~1.2", "^1.0", ">= 1.0 <2", "1.0 - 1.3", "2.x || 1.x"]
        {
            assert!(is_in(&version, range), "{range}");
        }
        for range in ["1.2.2", "1.0.0", "2.x", ">1.2.3", ">=1.0, <1.2", "main"] {
            assert!(!is_in(&version, range), "{range}");
        }
    }
}
