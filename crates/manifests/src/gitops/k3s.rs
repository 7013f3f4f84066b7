//! The `HelmChart` of k3s and RKE2.

use super::context::Context;
use super::fields::Mapping;
use super::objects::{Found, label_of};
use super::target::{ChartSource, ChartTarget, Installation, Target, Values};
use crate::charts::{Life, Remote};
use crate::yaml::{items, text};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

const SECRETS: Mapping = Mapping { path: "spec.valuesSecrets", followed: "name keys", harmless: "ignoreUpdates" };

const CHART: &[Mapping] = &[
    Mapping {
        path: "spec",
        followed: "chart chartContent repo version targetNamespace set values valuesContent valuesSecrets jobImage",
        harmless: "createNamespace bootstrap helmVersion takeOwnership serverSide forceConflicts backOffLimit timeout \
                   failurePolicy driver repoCA repoCAConfigMap authSecret authPassCredentials dockerRegistrySecret \
                   insecureSkipTLSVerify plainHTTP podSecurityContext securityContext",
    },
    SECRETS,
];

const CONFIG: &[Mapping] = &[
    Mapping {
        path: "spec",
        followed: "values valuesContent valuesSecrets",
        harmless: "failurePolicy serverSide forceConflicts",
    },
    SECRETS,
];

pub fn chart(object: &Value, context: &Context, installation: &mut Installation) -> Result<(), String> {
    installation.check_fields("its", object, CHART);
    let spec = &object["spec"];
    let metadata = &object["metadata"];
    let mut target = ChartTarget::new(source(spec)?, &metadata["name"], Life::InstalledAndUpgraded);
    target.set_namespace([&spec["targetNamespace"], &metadata["namespace"]]);
    target.job_image = spec["jobImage"].as_str().map(String::from);

    add_values(&mut target, object, context, installation);
    if !matches!(context.objects.find("HelmChartConfig", metadata, object, context.lineage), Found::None) {
        let config = context.object("HelmChartConfig", metadata, object, installation)?;
        installation.check_fields("its HelmChartConfig's", config, CONFIG);
        add_values(&mut target, config, context, installation);
    }
    for (key, value) in spec["set"].as_object().into_iter().flatten() {
        let is_typed = !value.is_string() || ["true", "false", "null"].contains(&text(value).to_lowercase().as_str());
        target.set(if is_typed { "--set" } else { "--set-string" }, key, &text(value));
    }
    installation.targets.push(Target::Chart(target));
    Ok(())
}

fn source(spec: &Value) -> Result<ChartSource, String> {
    let [content, chart, url, version] = ["chartContent", "chart", "repo", "version"].map(|key| text(&spec[key]));
    if !content.is_empty() {
        let archive =
            BASE64_STANDARD.decode(content.replace('\n', "")).map_err(|_| "its chartContent is not base64")?;
        return Ok(ChartSource::Packed(archive));
    }
    if chart.contains("%{") {
        return Err("its chart is one that the cluster itself serves".into());
    }
    if chart.contains("://") {
        return Ok(ChartSource::Remote(Remote::at(&chart, &version)));
    }
    if url.is_empty() {
        return Err("it names no repository".into());
    }
    Ok(ChartSource::Remote(Remote::in_repository(&url, &chart, &version)))
}

/// `object` is the chart, or its `HelmChartConfig`.
fn add_values(target: &mut ChartTarget, object: &Value, context: &Context, installation: &mut Installation) {
    installation.inputs.push(label_of(object));
    target.add_values(&object["spec"]["valuesContent"]);
    target.add_values(&object["spec"]["values"]);
    for reference in items(&object["spec"]["valuesSecrets"]) {
        let found = context
            .data("Secret", reference, object, installation)
            .map_err(|why| format!("{why}, and has values for it"));
        let Some((_, data)) = installation.or_unread(found) else { continue };
        for key in items(&reference["keys"]).iter().map(text) {
            let values =
                data.get(&key).ok_or(format!("the key {key} of its Secret {} is missing", text(&reference["name"])));
            target.values.extend(installation.or_unread(values).cloned().map(Values::Text));
        }
    }
}
