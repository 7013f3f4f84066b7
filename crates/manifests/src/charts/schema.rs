//! The URLs that Helm fetches each time it checks a chart's values against a schema.

use super::files::ChartFiles;
use reqwest::Url;
use serde_json::Value;
use std::collections::BTreeSet;

pub const SKIP_FLAG: &str = "--skip-schema-validation";

const FILE: &str = "values.schema.json";

/// Helm has the schemas of this host built in.
const STANDARD_HOST: &str = "json-schema.org";

/// One line for each chart or subchart whose schema needs the network.
pub fn downloads(chart: &ChartFiles) -> Vec<String> {
    let mut lines = Vec::new();
    for chart in chart.with_subcharts() {
        if let Some(url) = first_download(chart) {
            lines.push(format!("the {FILE} of {} refers to {url}, unless helm gets {SKIP_FLAG}", chart.name()));
        }
    }
    lines
}

/// For kustomize, which cannot pass [`SKIP_FLAG`] on to helm. A schema changes nothing of what a chart gives.
pub fn remove_remote_ones(chart: &mut ChartFiles) {
    if first_download(chart).is_some() {
        chart.files.remove(FILE);
    }
    for subchart in &mut chart.subcharts {
        remove_remote_ones(&mut subchart.chart);
    }
}

fn first_download(chart: &ChartFiles) -> Option<String> {
    remote_documents(&serde_json::from_slice(chart.files.get(FILE)?).ok()?).pop_first()
}

fn remote_documents(schema: &Value) -> BTreeSet<String> {
    let mut found = Documents::default();
    found.search(schema, None);
    let is_remote = |url: &&Url| url.scheme().starts_with("http") && url.host_str() != Some(STANDARD_HOST);
    found.referred_to.difference(&found.inside).filter(is_remote).map(Url::to_string).collect()
}

#[derive(Default)]
struct Documents {
    referred_to: BTreeSet<Url>,
    /// Those that the schema has itself, under an `$id`.
    inside: BTreeSet<Url>,
}

impl Documents {
    /// `base` is the nearest `$id` above, from which relative references start.
    fn search(&mut self, value: &Value, base: Option<&Url>) {
        let document = |key: &str, base: Option<&Url>| {
            let mut url = Url::options().base_url(base).parse(value.get(key)?.as_str()?).ok()?;
            url.set_fragment(None);
            Some(url)
        };
        let id = document("$id", base);
        let base = id.as_ref().or(base);
        self.inside.extend(id.clone());
        for key in ["$ref", "$dynamicRef", "$schema"] {
            self.referred_to.extend(document(key, base));
        }
        for child in value.as_object().into_iter().flat_map(|fields| fields.values()) {
            self.search(child, base);
        }
        for child in value.as_array().into_iter().flatten() {
            self.search(child, base);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_a_reference_that_leaves_the_schema_needs_the_network() {
        let id = "https://a.io/chart/values.json";
        for (schema, expected) in [
            (json!({"allOf": [{"$ref": "https://a.io/k8s.json#/pod"}]}), Some("https://a.io/k8s.json")),
            (json!({"$id": id, "items": {"$ref": "parts/pod.json"}}), Some("https://a.io/chart/parts/pod.json")),
            (json!({"$id": id, "items": {"$ref": "#/$defs/pod"}}), None),
            (json!({"$id": id, "$ref": "pod.json", "$defs": {"pod": {"$id": "pod.json"}}}), None),
            (json!({"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/a"}), None),
        ] {
            assert_eq!(remote_documents(&schema).first().map(String::as_str), expected, "{schema}");
        }
    }
}
