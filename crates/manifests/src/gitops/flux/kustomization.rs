//! Flux's `Kustomization`.

use super::fields;
use super::sources::Artifact;
use super::variables::Variables;
use crate::gitops::context::Context;
use crate::gitops::objects::{data_of, keys_of};
use crate::gitops::target::{FolderTarget, Installation, Layout, Target};
use crate::kustomize::{Edits, ImageRule};
use crate::yaml::{self, items, text};
use serde_json::Value;

pub fn kustomization(object: &Value, context: &Context, installation: &mut Installation) -> Result<(), String> {
    installation.check_fields("its", object, fields::KUSTOMIZATION);
    let spec = &object["spec"];
    let path = text(&spec["path"]);
    let place = Artifact::of(&spec["sourceRef"], &path, object, context, installation)?.require(&path)?;

    let mut changes = spec.clone();
    changes["namespace"] = spec["targetNamespace"].clone();
    if spec["ignoreMissingComponents"] == true {
        changes["components"] = place.those_that_exist(&spec["components"]);
    }
    changes["patches"] = items(&spec["patches"]).iter().filter(|patch| !changes_no_image(patch)).cloned().collect();
    let edits = Edits::of(&changes, ImageRule::Merge);
    let variables = variables(object, context, installation);
    installation.targets.push(Target::Folder(FolderTarget { place, layout: Layout::Kustomized, edits, variables }));
    Ok(())
}

/// Repositories often give all their releases the same retries or timeouts by a patch. Any such patch makes kustomize load Kubernetes'
/// schema, which takes it several times as long as the build.
fn changes_no_image(patch: &Value) -> bool {
    let written = text(&patch["patch"]);
    let content = yaml::first_document(written.as_bytes()).unwrap_or_default();
    let kind = if patch["target"].is_null() { &content["kind"] } else { &patch["target"]["kind"] };
    let has_only_a_spec = content.as_object().is_some_and(|fields| {
        fields.keys().all(|key| ["apiVersion", "kind", "metadata", "spec"].contains(&key.as_str()))
    });
    // Another patch may choose its targets by a label.
    let only_names_it = content["metadata"].as_object().is_some_and(|fields| fields.keys().all(|key| key == "name"));
    let is_one_plain_document = patch["options"].is_null() && !written.contains("\n---");
    kind == "HelmRelease"
        && is_one_plain_document
        && has_only_a_spec
        && only_names_it
        && fields::are_all_harmless(&content["spec"])
}

/// A source that cannot be seen matters only if a variable that it may set is used, so that is left to the substitution.
fn variables(object: &Value, context: &Context, installation: &mut Installation) -> Option<Variables> {
    let settings = &object["spec"]["postBuild"];
    let mut variables = Variables::default();
    for reference in items(&settings["substituteFrom"]) {
        let kind = text(&reference["kind"]);
        let source = match context.object(&kind, reference, object, installation) {
            Ok(source) => source,
            Err(why) => {
                variables.hide_all(why);
                continue;
            }
        };
        let Some(data) = data_of(source) else {
            for name in keys_of(source) {
                variables.hide(name, format!("its {kind} {} is encrypted", text(&reference["name"])));
            }
            continue;
        };
        for (name, value) in data {
            variables.set(name, &value);
        }
    }
    for (name, value) in settings["substitute"].as_object().into_iter().flatten() {
        variables.set(name.clone(), &text(value));
    }
    if variables.is_empty() && settings["substituteStrategy"] != "Always" { None } else { Some(variables) }
}
