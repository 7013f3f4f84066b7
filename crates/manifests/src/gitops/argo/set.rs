//! Argo CD's `ApplicationSet`: the applications that it makes of its template.

use super::application::{application, sources_of};
use super::fields;
use super::generators::{Generators, KINDS};
use super::templates::{Language, Parameters};
use crate::gitops::context::Context;
use crate::gitops::target::{Installation, Target};
use crate::yaml::{self, items, merge, text};
use serde_json::{Value, json};

pub fn application_set(object: &Value, context: &Context, installation: &mut Installation) -> Result<(), String> {
    installation.check_fields("its", object, fields::APPLICATION_SET);
    let spec = &object["spec"];
    let language = if spec["goTemplate"] == true { Language::Go(context.templates) } else { Language::Plain };
    if items(&spec["generators"]).is_empty() {
        return Err("it has no generators".into());
    }

    for generator in items(&spec["generators"]) {
        let template = template_for(spec, generator);
        let mut generation = Installation::default();
        let generated =
            Generators { language, context, installation: &mut generation }.run(generator, &Parameters::new());
        let all = generation.or_unread(generated).unwrap_or_default();
        installation.lacks_an_object |= generation.lacks_an_object;
        installation.downloads.append(&mut generation.downloads);

        if !generation.unread.is_empty() {
            if let Some(mut same) = the_same_for_all(&template, context) {
                installation.targets.append(&mut same.targets);
                installation.unread.append(&mut same.unread);
                continue;
            }
            installation.unread.append(&mut generation.unread);
            if all.is_empty() {
                installation.targets.extend(best_guess(&template, context));
            }
        }
        for filled in language.fill(&template, &all)? {
            application(&patched(filled)?, context, installation)?;
        }
    }

    for target in &mut installation.targets {
        if let Target::Chart(chart) = target {
            chart.names.push(text(&object["metadata"]["name"]));
        }
    }
    Ok(())
}

/// The set's template with the generator's laid over it, and the patch. It leaves out what cannot change an image, so that a
/// function which only Argo CD has is no obstacle there.
fn template_for(spec: &Value, generator: &Value) -> Value {
    let mut whole = spec["template"].clone();
    for kind in KINDS.into_iter().filter(|kind| generator[kind]["template"].is_object()) {
        merge(&mut whole, &without_empty_fields(&generator[kind]["template"]));
    }
    let mut kept = whole["spec"].as_object().cloned().unwrap_or_default();
    kept.retain(|key, _| !["syncPolicy", "ignoreDifferences", "info"].contains(&key.as_str()));
    kept.insert("destination".into(), json!({"namespace": whole["spec"]["destination"]["namespace"]}));
    json!({"metadata": {"name": whole["metadata"]["name"]}, "spec": kept, "patch": spec["templatePatch"]})
}

/// A generator's template must have some fields that it does not mean to set.
fn without_empty_fields(value: &Value) -> Value {
    let Some(fields) = value.as_object() else { return value.clone() };
    let given = fields.iter().filter(|(_, field)| !field.is_null() && **field != "");
    given.map(|(key, field)| (key.clone(), without_empty_fields(field))).collect()
}

/// No list of an application has a key to merge by, so Argo CD's strategic merge is a plain merge patch.
fn patched(mut application: Value) -> Result<Value, String> {
    let written = text(&application["patch"]);
    let patch =
        yaml::values(written.as_bytes()).filter(Value::is_object).ok_or("its templatePatch is not valid YAML")?;
    let project = application["spec"]["project"].clone();
    json_patch::merge(&mut application, &patch);
    if let Some(spec) = application["spec"].as_object_mut() {
        spec.insert("project".into(), project);
    }
    Ok(application)
}

/// What each application installs, if no parameter can change that. It then does not matter which ones the generator gives.
fn the_same_for_all(template: &Value, context: &Context) -> Option<Installation> {
    let sources = json!(sources_of(template)).to_string();
    if sources.contains("{{") || sources.contains("ARGOCD_") || !text(&template["patch"]).is_empty() {
        return None;
    }
    let mut installation = Installation::default();
    application(template, context, &mut installation).ok()?;
    let is_constant = |target: &Target| {
        let uses_parameters = match target {
            Target::Chart(chart) => chart.release.iter().chain(&chart.arguments).any(|word| word.contains("{{")),
            Target::Folder(_) => false,
        };
        let entries = target.place().and_then(|place| place.path().read_dir().ok());
        let mut names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        !uses_parameters && !names.any(|name| name.to_string_lossy().starts_with(".argocd-source-"))
    };
    if installation.targets.iter().all(is_constant) { Some(installation) } else { None }
}

/// For a set that is unread anyway: what it installs under any name, so that a waiver still carries most images.
fn best_guess(template: &Value, context: &Context) -> Vec<Target> {
    if json!(sources_of(template)).to_string().contains("{{") {
        return Vec::new();
    }
    let mut unnamed = template.clone();
    unnamed["metadata"].take();
    unnamed["spec"]["destination"].take();
    let mut installation = Installation::default();
    application(&unnamed, context, &mut installation).map_or(Vec::new(), |()| installation.targets)
}
