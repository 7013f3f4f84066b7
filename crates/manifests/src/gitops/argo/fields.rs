//! The fields of Argo CD's objects that we know.

use crate::gitops::fields::Mapping;

pub const APPLICATION: &[Mapping] = &[Mapping {
    path: "spec",
    followed: "source sources destination project",
    harmless: "syncPolicy ignoreDifferences info revisionHistoryLimit",
}];

pub const SOURCE: &[Mapping] = &[
    Mapping { path: "", followed: "repoURL targetRevision path chart ref helm kustomize directory", harmless: "name" },
    Mapping {
        path: "helm",
        followed: "releaseName namespace valueFiles ignoreMissingValueFiles values valuesObject parameters fileParameters \
                   kubeVersion apiVersions skipSchemaValidation",
        harmless: "version passCredentials skipCrds skipTests",
    },
    Mapping { path: "helm.parameters", followed: "name value forceString", harmless: "" },
    Mapping { path: "helm.fileParameters", followed: "name path", harmless: "" },
    Mapping {
        path: "kustomize",
        followed: "images patches components ignoreMissingComponents namespace namePrefix nameSuffix",
        harmless: "version replicas commonLabels commonAnnotations commonAnnotationsEnvsubst forceCommonLabels \
                   forceCommonAnnotations labelWithoutSelector labelIncludeTemplates",
    },
    // A folder that has Jsonnet is unread anyway.
    Mapping { path: "directory", followed: "recurse include exclude", harmless: "jsonnet" },
];

pub const APPLICATION_SET: &[Mapping] = &[
    Mapping {
        path: "spec",
        followed: "generators template templatePatch goTemplate",
        harmless: "goTemplateOptions applyNestedSelectors syncPolicy strategy preservedFields ignoreApplicationDifferences",
    },
    Mapping { path: "spec.template", followed: "metadata spec", harmless: "" },
];

pub const GENERATOR: &[Mapping] = &[
    Mapping { path: "", followed: "list clusters git matrix merge selector", harmless: "" },
    Mapping { path: "list", followed: "elements elementsYaml template", harmless: "" },
    Mapping { path: "clusters", followed: "selector values flatList template", harmless: "" },
    Mapping {
        path: "git",
        followed: "repoURL revision directories files pathParamPrefix values template",
        harmless: "requeueAfterSeconds",
    },
    Mapping { path: "git.directories", followed: "path exclude", harmless: "" },
    Mapping { path: "git.files", followed: "path exclude", harmless: "" },
    Mapping { path: "matrix", followed: "generators template", harmless: "" },
    Mapping { path: "merge", followed: "generators mergeKeys template", harmless: "" },
];
