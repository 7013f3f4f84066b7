//! The fields of Flux's objects that we know.

use crate::gitops::fields::Mapping;
use serde_json::Value;

pub const KUSTOMIZATION: &[Mapping] = &[
    Mapping {
        path: "spec",
        followed: "sourceRef path images patches patchesStrategicMerge patchesJson6902 components ignoreMissingComponents \
                   targetNamespace namePrefix nameSuffix postBuild",
        harmless: "interval retryInterval timeout prune force wait suspend dependsOn healthChecks healthCheckExprs \
                   deletionPolicy serviceAccountName kubeConfig decryption commonMetadata buildMetadata ignore validation",
    },
    Mapping { path: "spec.images", followed: "name newName newTag digest", harmless: "" },
    Mapping { path: "spec.postBuild", followed: "substitute substituteFrom substituteStrategy", harmless: "" },
    Mapping { path: "spec.postBuild.substituteFrom", followed: "kind name", harmless: "optional" },
];

pub const HELM_RELEASE: &[Mapping] = &[
    Mapping {
        path: "spec",
        followed: "chart chartRef releaseName targetNamespace values valuesFrom postRenderers postRenderStrategy install upgrade",
        harmless: "interval timeout suspend dependsOn storageNamespace maxHistory serviceAccountName kubeConfig \
                   persistentClient driftDetection test rollback uninstall commonMetadata waitStrategy healthCheckExprs",
    },
    Mapping { path: "spec.chart", followed: "spec", harmless: "metadata" },
    Mapping { path: "spec.chart.spec", ..CHART },
    Mapping { path: "spec.valuesFrom", followed: "kind name valuesKey targetPath literal optional", harmless: "" },
    Mapping { path: "spec.postRenderers", followed: "kustomize", harmless: "" },
    Mapping {
        path: "spec.postRenderers.kustomize",
        followed: "images patches patchesStrategicMerge patchesJson6902",
        harmless: "",
    },
];

/// Whether this part of a `HelmRelease`'s `spec` has no field that we follow, and none that we do not know.
pub fn are_all_harmless(spec: &Value) -> bool {
    let is_harmless = |(key, value): (&String, &Value)| match key.as_str() {
        "install" | "upgrade" => value.as_object().is_some_and(|settings| {
            !settings
                .keys()
                .any(|key| key == "disableSchemaValidation" || key == "preserveValues" || key.starts_with('$'))
        }),
        key => HELM_RELEASE[0].harmless.split_whitespace().any(|name| name == key),
    };
    spec.as_object().is_some_and(|fields| fields.iter().all(is_harmless))
}

const CHART: Mapping = Mapping {
    path: "spec",
    followed: "chart version sourceRef valuesFiles ignoreMissingValuesFiles",
    harmless: "interval reconcileStrategy suspend verify accessFrom",
};

pub const HELM_CHART: &[Mapping] = &[CHART];

pub const HELM_REPOSITORY: &[Mapping] = &[Mapping {
    path: "spec",
    followed: "url",
    harmless: "type interval timeout suspend secretRef certSecretRef passCredentials insecure provider accessFrom",
}];

pub const OCI_REPOSITORY: &[Mapping] = &[
    Mapping {
        path: "spec",
        followed: "url ref",
        harmless: "interval timeout suspend secretRef certSecretRef proxySecretRef serviceAccountName insecure provider \
                   verify layerSelector ignore",
    },
    Mapping { path: "spec.ref", followed: "digest semver semverFilter tag", harmless: "" },
];

pub const GIT_REPOSITORY: &[Mapping] = &[
    Mapping {
        path: "spec",
        followed: "url ref",
        harmless: "interval timeout suspend secretRef proxySecretRef serviceAccountName provider verify accessFrom \
                   gitImplementation recurseSubmodules ignore sparseCheckout",
    },
    Mapping { path: "spec.ref", followed: "commit name semver tag branch", harmless: "" },
];

/// For one entry of an `ArtifactGenerator`'s `artifacts`.
pub const GENERATED_ARTIFACT: &[Mapping] = &[
    Mapping { path: "", followed: "name copy", harmless: "revision originRevision" },
    Mapping { path: "copy", followed: "from to", harmless: "exclude" },
];
