//! Flux's `HelmRelease`.

use super::fields;
use super::sources::Artifact;
use super::values::{Merger, Reading};
use crate::charts::{Asker, Life, Remote, schema};
use crate::gitops::context::Context;
use crate::gitops::objects::label_of;
use crate::gitops::target::{ChartSource, ChartTarget, Installation, Target, Values};
use crate::kustomize::{Edits, ImageRule};
use crate::yaml::{self, items, text};
use ociseed_registry::digest::Digest;
use serde_json::Value;

/// Helm takes no longer name for a release.
const LONGEST_NAME: usize = 53;

pub fn release(object: &Value, context: &Context, installation: &mut Installation) -> Result<(), String> {
    installation.check_fields("its", object, fields::HELM_RELEASE);
    let spec = &object["spec"];
    let (chart, default_values) = chart_of(object, context, installation)?;
    let mut target = ChartTarget::new(chart, &object["metadata"]["name"], Life::InstalledAndUpgraded);
    target.release = release_name(object);
    target.names.extend(target.release.clone());
    target.set_namespace([&spec["targetNamespace"], &object["metadata"]["namespace"]]);
    target.default_values = default_values;
    target.add_values(&values_of(object, context, installation));

    for renderer in items(&spec["postRenderers"]) {
        target.post_renderers.push(Edits::of(&renderer["kustomize"], ImageRule::Merge));
    }
    // Without this field, that depends on Flux's version and on a feature gate.
    target.post_renders_hooks = spec["postRenderStrategy"] == "combined" || spec["postRenderStrategy"] == "separate";
    if ["install", "upgrade"].iter().all(|action| spec[action]["disableSchemaValidation"] == true) {
        target.arguments.push(schema::SKIP_FLAG.into());
    }
    if spec["upgrade"]["preserveValues"] == true {
        installation
            .unread
            .insert("its field spec.upgrade.preserveValues keeps values that only the cluster has".into());
    }
    installation.targets.push(Target::Chart(target));
    Ok(())
}

fn release_name(object: &Value) -> Option<String> {
    let given = text(&object["spec"]["releaseName"]);
    let namespace = text(&object["spec"]["targetNamespace"]);
    let name = match object["metadata"]["name"].as_str() {
        _ if !given.is_empty() => given,
        Some(name) if !namespace.is_empty() => format!("{namespace}-{name}"),
        name => name?.into(),
    };
    if name.len() <= LONGEST_NAME {
        return Some(name);
    }
    Some(format!("{name:.40}-{:.12}", Digest::of(name.as_bytes()).hex()))
}

/// With the files that take the place of its `values.yaml`.
fn chart_of(
    object: &Value,
    context: &Context,
    installation: &mut Installation,
) -> Result<(ChartSource, Vec<Values>), String> {
    let reference = &object["spec"]["chartRef"];
    match reference["kind"].as_str() {
        None => from_template(&object["spec"]["chart"]["spec"], object, context, installation),
        Some("ExternalArtifact") => {
            let place = Artifact::of(reference, "", object, context, installation)?.require("")?;
            Ok((ChartSource::InGit(place), Vec::new()))
        }
        Some("OCIRepository") => {
            let repository = context.object("OCIRepository", reference, object, installation)?;
            installation.check_fields("its OCIRepository's", repository, fields::OCI_REPOSITORY);
            installation.inputs.push(label_of(repository));
            Ok((ChartSource::Remote(in_registry(&repository["spec"])), Vec::new()))
        }
        Some(kind) => {
            let chart = context.object(kind, reference, object, installation)?;
            installation.check_fields("its HelmChart's", chart, fields::HELM_CHART);
            from_template(&chart["spec"], chart, context, installation)
        }
    }
}

/// `spec` is that of a `HelmChart`, or of a release's template for one.
fn from_template(
    spec: &Value,
    user: &Value,
    context: &Context,
    installation: &mut Installation,
) -> Result<(ChartSource, Vec<Values>), String> {
    let reference = &spec["sourceRef"];
    let chart = text(&spec["chart"]);
    let files = items(&spec["valuesFiles"]).iter().map(text);
    let is_optional = spec["ignoreMissingValuesFiles"] == true;

    if reference["kind"].as_str().ok_or("it names no chart")? == "HelmRepository" {
        let repository = context.object("HelmRepository", reference, user, installation)?;
        installation.check_fields("its HelmRepository's", repository, fields::HELM_REPOSITORY);
        installation.inputs.push(label_of(repository));
        let remote = Remote::in_repository(&text(&repository["spec"]["url"]), &chart, &text(&spec["version"]));
        let values = files.map(|pattern| Values::InChart { pattern, is_optional }).collect();
        return Ok((ChartSource::Remote(remote), values));
    }

    let artifact = Artifact::of(reference, &chart, user, context, installation)?;
    let mut values = Vec::new();
    for file in files {
        match artifact.require(&file) {
            Err(_) if is_optional => {}
            outcome => values.push(Values::InGit(outcome?)),
        }
    }
    Ok((ChartSource::InGit(artifact.require(&chart)?), values))
}

/// `spec` is that of an `OCIRepository`.
fn in_registry(spec: &Value) -> Remote {
    let url = text(&spec["url"]);
    let [digest, range, filter, tag] = ["digest", "semver", "semverFilter", "tag"].map(|key| text(&spec["ref"][key]));
    if !digest.is_empty() {
        return Remote::at(&format!("{url}@{digest}"), "");
    }
    if !range.is_empty() {
        return Remote::at(&url, &range).asked_by(Asker::Flux { filter });
    }
    Remote::at(&format!("{url}:{}", if tag.is_empty() { "latest" } else { &tag }), "")
}

fn values_of(object: &Value, context: &Context, installation: &mut Installation) -> Value {
    let mut merger = Merger::new(&object["spec"]["values"]);
    for reference in items(&object["spec"]["valuesFrom"]) {
        let outcome = add_entry(&mut merger, reference, object, context, installation);
        installation.or_unread(outcome);
    }
    merger.finish()
}

/// An `optional` object that is not here may still be in the cluster, so that is no reason to go on without it.
fn add_entry(
    merger: &mut Merger,
    reference: &Value,
    object: &Value,
    context: &Context,
    installation: &mut Installation,
) -> Result<(), String> {
    let kind = text(&reference["kind"]);
    let key = reference["valuesKey"].as_str().unwrap_or("values.yaml");
    let (source, data) =
        context.data(&kind, reference, object, installation).map_err(|why| format!("{why}, and has values for it"))?;
    installation.inputs.push(label_of(source));
    let place = format!("the key {key} of its {kind} {}", text(&reference["name"]));
    let value = match data.get(key) {
        Some(value) => value,
        None if reference["optional"] == true => return Ok(()),
        None => return Err(format!("{place} is missing")),
    };

    let path = text(&reference["targetPath"]);
    if path.is_empty() {
        merger.add(&yaml::values(value.as_bytes()).ok_or(format!("{place} is not valid YAML"))?);
        return Ok(());
    }
    let reading = if reference["literal"] == true { Reading::Literally } else { Reading::AsHelmSetDoes };
    merger.set(&path, value, reading).ok_or(format!("{place} is not a value that helm takes for {path}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_release_is_named_as_flux_names_it() {
        let name = |spec: Value| release_name(&json!({"metadata": {"name": "web"}, "spec": spec})).unwrap();
        assert_eq!(name(json!({})), "web");
        assert_eq!(name(json!({"targetNamespace": "shop"})), "shop-web");
        assert_eq!(name(json!({"targetNamespace": "shop", "releaseName": "till"})), "till");
        let long = format!("{}-web", "n".repeat(50));
        let shortened = format!("{}-{}", "n".repeat(40), &Digest::of(long.as_bytes()).hex()[..12]);
        assert_eq!(name(json!({"targetNamespace": "n".repeat(50)})), shortened);
    }
}
