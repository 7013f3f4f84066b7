//! The images that a chart lists in its `Chart.yaml`, such as those that its operator will start.

use super::files::ChartFiles;
use crate::yaml::{self, items, text};
use serde_json::{Value, json};

/// Those of Artifact Hub, of Helm's proposal 15, and of Bitnami. Each holds a list in YAML.
const ANNOTATIONS: [&str; 3] = ["artifacthub.io/images", "helm.sh/images", "images"];

/// Documents in the form of helm's output, which name those images. A subchart counts only if `rendered` has something of it.
pub fn as_documents(chart: &ChartFiles, rendered: &str) -> String {
    let mut documents = String::new();
    add(chart, &chart.name(), rendered, &mut documents);
    documents
}

/// `path` is the chart's folder as helm's comments have it.
fn add(chart: &ChartFiles, path: &str, rendered: &str, documents: &mut String) {
    let mut containers = Vec::new();
    for key in ANNOTATIONS {
        let list = yaml::first_document(text(&chart.metadata["annotations"][key]).as_bytes()).unwrap_or(Value::Null);
        for image in items(&list).iter().filter_map(|entry| entry["image"].as_str()) {
            containers.push(json!({"name": "listed", "image": image}));
        }
    }
    if !containers.is_empty() {
        *documents += &format!("\n---\n# Source: {path}/Chart.yaml\n{}\n", json!({"containers": containers}));
    }

    let dependencies = chart.dependencies();
    for subchart in &chart.subcharts {
        let uses = dependencies.iter().filter(|dependency| dependency.is_met_by(&subchart.chart));
        let mut names: Vec<String> = uses.map(|dependency| dependency.alias.clone()).collect();
        if names.is_empty() || names.iter().any(String::is_empty) {
            names.push(subchart.chart.name());
        }
        let mut paths = names.iter().map(|name| format!("{path}/charts/{name}"));
        if let Some(path) = paths.find(|path| rendered.contains(&format!("# Source: {path}/"))) {
            add(&subchart.chart, &path, rendered, documents);
        }
    }
}
