//! Which charts an object in a cluster may fetch, as far as it tells by itself.

use crate::charts::{Asker, Remote, version};
use crate::yaml::{items, text};
use ociseed_images::Summary;
use ociseed_registry::name::{ImageName, Written};
use serde_json::Value;

/// It goes by the last part of a name, since a release does not know where its chart came from, and a source has many spellings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChartUse {
    name: String,
    /// A range, a tag or a digest.
    version: String,
    asker: Asker,
}

impl ChartUse {
    /// `chart` is a name or a URL, which may end in a tag or a digest.
    pub fn new(chart: &str, version: &str) -> Option<Self> {
        let last = chart.trim_end_matches('/').rsplit('/').next()?.replace('+', "_");
        let Written { repository, tag, digest } = Written::parse(&last).ok()?;
        let stated = digest.map(|own| own.to_string()).or(tag.map(|own| own.as_str().into()));
        let chart =
            Self { name: repository.to_lowercase(), version: stated.unwrap_or(version.into()), asker: Asker::Helm };
        if repository.is_empty() { None } else { Some(chart) }
    }

    fn asked_by(self, asker: Asker) -> Self {
        Self { asker, ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The one of `tags` that a Helm repository would give for it, if a registry would give none.
    pub fn tag_that_a_registry_would_miss<'a>(&self, tags: &[&'a str]) -> Option<&'a str> {
        let in_registry = Remote::at("oci://", &self.version).asked_by(self.asker.clone());
        if in_registry.choose(tags).ok()?.is_some() {
            return None;
        }
        Remote::in_repository("https://", &self.name, &self.version).choose(tags).ok()?
    }

    pub fn all_of(object: &Value) -> Vec<Self> {
        let of_spec = |spec: &Value| Self::new(spec["chart"].as_str()?, &text(&spec["version"]));
        let of_argo = |spec: &Value| {
            let of_source = |source: &Value| {
                let chart = source["repoURL"]
                    .as_str()
                    .filter(|url| url.starts_with("oci://"))
                    .into_iter()
                    .chain(source["chart"].as_str());
                let version = text(&source["targetRevision"]);
                // Argo CD before 3.1 adds `chart` to an `oci://` address, and a later one does not.
                chart.filter_map(|chart| Some(Self::new(chart, &version)?.asked_by(Asker::ArgoCd))).collect::<Vec<_>>()
            };
            items(&spec["sources"]).iter().chain([&spec["source"]]).flat_map(of_source).collect()
        };
        let spec = &object["spec"];
        match object["kind"].as_str().unwrap_or_default() {
            "HelmRelease" => Vec::from_iter(of_spec(&spec["chart"]["spec"])),
            "HelmChart" => Vec::from_iter(of_spec(spec)),
            "OCIRepository" => {
                let version = ["digest", "semver", "tag"].iter().find_map(|key| spec["ref"][key].as_str());
                let chart = Self::new(&text(&spec["url"]), version.unwrap_or("latest"));
                chart.map(|chart| chart.asked_by(Asker::Flux { filter: String::new() })).into_iter().collect()
            }
            "Application" => of_argo(spec),
            "ApplicationSet" => of_argo(&spec["template"]["spec"]),
            _ => Vec::new(),
        }
    }

    /// Every version in its range counts, and so does whatever a template may stand for.
    pub fn is_of(&self, held: &Summary) -> bool {
        // An application often has the name and the version of its chart.
        let may_be_a_chart = held.platforms.is_empty() && held.kind != Some(ociseed_images::Kind::Application);
        let Some(name) = ImageName::literal(&held.name).ok().filter(|_| may_be_a_chart) else {
            return false;
        };
        let tag = name.reference.as_str();
        (self.name.contains("{{") || name.repository.path().rsplit('/').next() == Some(&self.name))
            && (self.version.contains("{{")
                || [tag, held.digest.as_str()].contains(&self.version.replace('+', "_").as_str())
                || version::parse(tag).is_some_and(|own| version::is_in(&own, &self.version)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn each_kind_of_object_names_its_chart() {
        let held = Summary::of_name("a.io/charts/web:1.2.3_b");
        let url = "oci://seed.ociseed.svc:5000/a.io/charts/web";
        for (kind, spec, expected) in [
            ("HelmRelease", json!({"chart": {"spec": {"chart": "web", "version": "1.x"}}}), true),
            ("HelmRelease", json!({"chart": {"spec": {"chart": "web"}}}), true),
            ("HelmRelease", json!({"chart": {"spec": {"chart": "web", "version": "2.x"}}}), false),
            ("HelmRelease", json!({"chart": {"spec": {"chart": "db"}}}), false),
            ("HelmChart", json!({"chart": url, "version": "1.2.3+b"}), true),
            ("OCIRepository", json!({"url": url, "ref": {"digest": held.digest}}), true),
            ("OCIRepository", json!({"url": url, "ref": {"tag": "1.2.3_b"}}), true),
            ("OCIRepository", json!({"url": url}), false),
            ("Application", json!({"source": {"chart": "web", "targetRevision": "1.2.*"}}), true),
            ("Application", json!({"sources": [{"repoURL": url, "targetRevision": "1.2.3"}]}), true),
            ("Application", json!({"source": {"repoURL": "https://git.a.io/web", "path": "."}}), false),
            (
                "ApplicationSet",
                json!({"template": {"spec": {"source": {"chart": "web", "targetRevision": "{{v}}"}}}}),
                true,
            ),
        ] {
            let uses = ChartUse::all_of(&json!({"kind": kind, "spec": spec}));
            assert_eq!(uses.iter().any(|own| own.is_of(&held)), expected, "{kind} {spec}");
        }
    }
}
