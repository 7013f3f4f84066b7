//! The `HelmChart` of k3s and RKE2.

use super::objects::{Objects, data_of, label_of};
use super::target::{Source, Target, Values};
use crate::manifests::charts::Remote;
use crate::manifests::yaml::{items, text};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

pub fn chart(object: &Value, objects: &Objects) -> Result<Target, String> {
    let (spec, metadata) = (&object["spec"], &object["metadata"]);
    let [content, chart, url, version] = ["chartContent", "chart", "repo", "version"].map(|key| text(&spec[key]));
    let mut target = Target::of(match () {
        () if !content.is_empty() => Source::Packed(
            BASE64_STANDARD.decode(content.replace('\n', "")).map_err(|_| "its chartContent is not base64")?,
        ),
        () if chart.contains("%{") => return Err("its chart is one that the cluster itself serves".into()),
        () if chart.contains("://") => Source::Remote(Remote::at(&chart, &version)),
        () if url.is_empty() => return Err("it names no repository".into()),
        () => Source::Remote(Remote::in_repository(&url, &chart, &version)),
    });
    target.name_it([&metadata["name"]; 2], [&spec["targetNamespace"], &metadata["namespace"]]);
    for own in [object].into_iter().chain(objects.find("HelmChartConfig", metadata, object)) {
        target.inputs.push(label_of(own));
        ["valuesContent", "values"].iter().for_each(|key| target.add_values(&own["spec"][key]));
        for reference in items(&own["spec"]["valuesSecrets"]) {
            match objects.find("Secret", reference, object).and_then(data_of) {
                Some(mut data) => target.values.extend(
                    items(&reference["keys"]).iter().filter_map(|key| data.remove(key.as_str()?)).map(Values::Text),
                ),
                None => {
                    target.caveats.push(format!("the values in the Secret {} cannot be read", text(&reference["name"])))
                }
            }
        }
    }
    for (key, value) in spec["set"].as_object().into_iter().flatten() {
        let is_typed = !value.is_string() || ["true", "false", "null"].contains(&text(value).as_str());
        target.set(if is_typed { "--set" } else { "--set-string" }, key, &text(value));
    }
    Ok(target)
}
