//! The imports go one way, as the tables in `CONTRIBUTING.md` say.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

type Module = Vec<String>;

const LAYERS: [&str; 18] = [
    "k8s",
    "api",
    "model",
    "pods",
    "survey",
    "needs",
    "run",
    "gate",
    "placement",
    "storage",
    "chunks",
    "stream",
    "recovery",
    "access",
    "safeguards",
    "mirror",
    "keep",
    "seed",
];

/// Each module of the product, with its code.
fn modules(folder: &Path, parent: &[String], all: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let module =
            Vec::from_iter(parent.iter().cloned().chain((!["mod", "main"].contains(&stem)).then(|| stem.into())));
        if path.is_dir() && stem != "tests" {
            modules(&path, &module, all);
        } else if path.extension().is_some_and(|own| own == "rs") && stem != "tests" {
            all.insert(module, fs::read_to_string(&path).unwrap().split("#[cfg(test)]\nmod ").next().unwrap().into());
        }
    }
}

/// The paths in a `use` tree, or the one path at the start of other code.
fn paths(code: &mut &str, mut prefix: Module, found: &mut Vec<Module>) {
    loop {
        if let Some(rest) = code.strip_prefix('{') {
            *code = rest.trim_start();
            while !code.starts_with('}') {
                paths(code, prefix.clone(), found);
                *code = code[code.find([',', '}']).unwrap()..].trim_start_matches(',').trim_start();
            }
            return *code = &code[1..];
        }
        let (word, rest) = code.split_at(code.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap());
        match word {
            "crate" => prefix.clear(),
            "super" => drop(prefix.pop()),
            _ => prefix.push(word.into()),
        }
        *code = rest.strip_prefix("::").unwrap_or(rest);
        if !rest.starts_with("::") {
            return found.push(prefix);
        }
    }
}

/// Each pair of a module and another that it imports.
fn imports() -> BTreeSet<(Module, Module)> {
    let (mut all, mut imports) = (BTreeMap::new(), BTreeSet::new());
    modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut all);
    for (module, code) in &all {
        let mut found = Vec::new();
        for (at, _) in code
            .match_indices("crate::")
            .chain(code.match_indices("super::"))
            .filter(|(at, _)| !code[..*at].ends_with("::"))
        {
            paths(&mut &code[at..], module.clone(), &mut found);
        }
        let target = |path: Module| {
            (0..=path.len()).rev().map(|length| path[..length].to_vec()).find(|own| all.contains_key(own))
        };
        imports.extend(found.into_iter().filter_map(target).map(|target| (module.clone(), target)));
    }
    assert!(imports.len() > 300, "{}", imports.len());
    imports
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    // An import counts between the two modules, folders included, that lie side by side in one folder.
    let siblings = |(from, to): (Module, Module)| {
        let depth = from.iter().zip(&to).position(|(one, other)| one != other)?;
        Some((from[..=depth].join("::"), to[..=depth].join("::")))
    };
    let mut edges = BTreeSet::from_iter(imports().into_iter().filter_map(siblings));
    while let Some(end) = edges.iter().find(|(_, to)| edges.iter().all(|(from, _)| from != to)).cloned() {
        edges.remove(&end);
    }
    assert!(edges.is_empty(), "these lead into a circle: {edges:#?}");
}

#[test]
fn each_layer_imports_only_those_before_it() {
    let layer = |module: &Module| match &module[..] {
        [cluster, name, ..] if cluster == "cluster" => {
            Some(LAYERS.iter().position(|own| own == name).unwrap_or(LAYERS.len()))
        }
        _ => None,
    };
    for (from, to) in imports() {
        let Some((own, other)) = layer(&from).zip(layer(&to)) else { continue };
        let is_client_on_seeds = from[1] == "api" && !["api", "k8s"].contains(&to[1].as_str());
        assert!(other <= own && !is_client_on_seeds, "{} imports {}", from.join("::"), to.join("::"));
    }
}
