//! Which platforms to keep.

use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::{Descriptor, Platform};

/// BuildKit's pointer from an attestation to the image that it describes.
const ATTESTS: &str = "vnd.docker.reference.digest";

/// Reads `OS/ARCH[/VARIANT]`, or a bare architecture for Linux.
pub fn parse(text: &str) -> Result<Platform, String> {
    let text = text.trim().to_ascii_lowercase();
    let parts: Vec<&str> = text.split('/').collect();
    let is_word = |part: &&str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
    let (os, architecture, variant) = match parts[..] {
        _ if !parts.iter().all(is_word) => return Err("expected OS/ARCH[/VARIANT], such as linux/arm64".into()),
        [architecture] => ("linux", architecture, None),
        [os, architecture] => (os, architecture, None),
        [os, architecture, variant] => (os, architecture, Some(variant.to_owned())),
        _ => return Err("expected at most three parts, as in linux/arm/v7".into()),
    };
    Ok(Platform { os: os.into(), architecture: usual_name(architecture).into(), variant })
}

fn usual_name(architecture: &str) -> &str {
    match architecture {
        "x86_64" | "x86-64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// False for attestations, which pose as `unknown/unknown`, and for configs that name no platform.
pub fn is_real(platform: &Platform) -> bool {
    !matches!(platform.architecture.as_str(), "" | "unknown")
}

/// Whether `offered` serves someone who asks for `wanted`. Without a variant, any will do.
pub fn matches(wanted: &Platform, offered: &Platform) -> bool {
    let variant = |platform: &Platform| platform.variant.clone().filter(|variant| !variant.is_empty());
    let baseline = match wanted.architecture.as_str() {
        "amd64" => "v1",
        "arm64" => "v8",
        "arm" => "v7",
        _ => "",
    };
    wanted.os == offered.os
        && wanted.architecture == usual_name(&offered.architecture)
        && variant(wanted).is_none_or(|wanted| wanted == variant(offered).unwrap_or(baseline.into()))
}

/// Empty means every platform.
#[derive(Clone, Debug, Default)]
pub struct PlatformFilter(pub Vec<Platform>);

impl PlatformFilter {
    pub fn keeps(&self, platform: &Platform) -> bool {
        self.0.is_empty() || !is_real(platform) || self.0.iter().any(|wanted| matches(wanted, platform))
    }

    /// The children of an index that are wanted, as far as the index itself tells. Attestations follow their image.
    pub fn children<'a>(&self, children: &'a [Descriptor]) -> Vec<&'a Descriptor> {
        let is_dropped = |child: &&Descriptor| child.platform.as_ref().is_some_and(|platform| !self.keeps(platform));
        let (dropped, mut kept): (Vec<_>, Vec<_>) = children.iter().partition(is_dropped);
        let is_among = |list: &[&Descriptor], digest: &Digest| list.iter().any(|child| child.digest == *digest);
        let images = kept.clone();
        kept.retain(|child| {
            let attested = child.annotation(ATTESTS).and_then(|digest| digest.parse().ok());
            attested.is_none_or(|image| is_among(&images, &image) || !is_among(&dropped, &image))
        });
        kept
    }

    pub fn describe(&self) -> String {
        self.0.iter().map(Platform::to_string).collect::<Vec<_>>().join(" or ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_variant_is_the_baseline_when_offered_and_any_when_wanted() {
        for (wanted, offered, expected) in [
            ("linux/arm64", "linux/arm64/v8", true),
            ("linux/arm64/v8", "linux/arm64", true),
            ("aarch64", "linux/arm64", true),
            ("linux/arm", "linux/arm/v6", true),
            ("linux/arm/v7", "linux/arm/v6", false),
            ("linux/amd64/v3", "linux/amd64", false),
            ("linux/amd64", "windows/amd64", false),
        ] {
            assert_eq!(matches(&parse(wanted).unwrap(), &parse(offered).unwrap()), expected, "{wanted} {offered}");
        }
        assert!(["", "linux/", "a/b/c/d", "linux amd64"].iter().all(|bad| parse(bad).is_err()));
    }
}
