//! Flux, Argo CD and k3s repositories, with the real helm and kustomize, and chart repositories on loopback.

use crate::charts::{pod, site, with_helm, write};
use libtest_mimic::Trial;
use ociseed_tests::layout::{APP, Layout, OCI_MANIFEST};
use ociseed_tests::process::Run;
use ociseed_tests::server::Server;
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*};
use ociseed_tests::web::WebServer;
use serde_json::{Value, json};

pub fn all() -> Vec<Trial> {
    tests![[Tools("helm kustomize jq")] => a_flux_repository_is_followed, a_generated_artifact_is_followed, an_argo_cd_repository_is_followed, k3s_charts_are_rendered,
        what_is_unread_fails_unless_it_is_waived, rewritten_input_means_the_same_to_helm_and_kustomize]
}

const FLUX_KUSTOMIZE: &str = "kustomize.toolkit.fluxcd.io/v1";
const FLUX_SOURCE: &str = "source.toolkit.fluxcd.io/v1";
const FLUX_HELM: &str = "helm.toolkit.fluxcd.io/v2";
const ARGO: &str = "argoproj.io/v1alpha1";

fn object(api: &str, kind: &str, name: &str, spec: Value) -> String {
    format!("---\n{}\n", json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec}))
}

/// The test's chart, as `app` 1.0.0 in a Helm repository and in a registry.
struct Origins {
    layout: Layout,
    /// The URL of the first.
    http: String,
    oci: Server,
}

impl Origins {
    fn start() -> Self {
        let (mut layout, ..) = site();
        write(&layout, "chart/large.yaml", "image: {tag: large}");
        with_helm(&layout, "helm package chart -d www; helm repo index www").ok();
        let config = layout
            .blob("application/vnd.cncf.helm.config.v1+json", br#"{"apiVersion":"v2","name":"app","version":"1.0.0"}"#);
        let packed = std::fs::read(layout.folder().join("www/app-1.0.0.tgz")).unwrap();
        let layer = layout.blob("application/vnd.cncf.helm.chart.content.v1.tar+gzip", &packed);
        layout.name(
            &layout.document(OCI_MANIFEST, json!({"config": config, "layers": [layer]})),
            "charts.test/all/app:1.0.0",
        );
        Self { http: WebServer::of(&layout.folder().join("www")).url, oci: Server::cli([layout.path()]), layout }
    }

    fn ociseed(&self, arguments: &str) -> std::process::Command {
        with_helm(&self.layout, &format!("XDG_CACHE_HOME=$PWD/cache $OCISEED {arguments}"))
    }

    /// The tags of the chart's image, and any other names in full.
    #[track_caller]
    fn images(&self, arguments: &str) -> String {
        let listed = self
            .ociseed(&format!("images {arguments} --from-mirror charts.test=http://{}/charts.test", self.oci.address));
        let stdout = { listed }.ok().never_says("warning").stdout;
        stdout.replace("example.com/team/app:", "").replace('\n', " ")
    }
}

fn a_flux_repository_is_followed() {
    let origins = Origins::start();
    let layout = &origins.layout;
    let own = json!({"kind": "GitRepository", "name": "flux-system"});
    let sync = |name, path: &str, mut spec: Value| {
        (spec["path"], spec["sourceRef"]) = (path.into(), own.clone());
        object(FLUX_KUSTOMIZE, "Kustomization", name, spec)
    };
    let overrides = json!({"images": [{"name": "a.io/web", "newTag": "2"}], "postBuild": {"substitute": {"TAG": "3"}}});
    write(layout, "repo/clusters/site/flux.yaml", &sync("flux-system", "./clusters/site", json!({})));
    write(
        layout,
        "repo/clusters/site/apps.yaml",
        &(sync("apps", "./apps/site", overrides) + &sync("charts", "./charts", json!({}))),
    );
    write(layout, "repo/apps/base/kustomization.yaml", "resources: [pods.yaml]");
    write(
        layout,
        "repo/apps/base/pods.yaml",
        &[pod("a", "a.io/web:1"), pod("b", "a.io/db:1"), pod("c", "a.io/job:${TAG}")].join("---\n"),
    );
    write(
        layout,
        "repo/apps/site/kustomization.yaml",
        "resources: [../base, deep/sync.yaml]\nimages: [{name: a.io/db, newTag: '4'}]",
    );
    write(layout, "repo/apps/site/deep/sync.yaml", &sync("deep", "./apps/site/deep/app", json!({})));
    write(layout, "repo/apps/site/deep/app/pod.yaml", &pod("d", "a.io/deep:1"));
    write(layout, "repo/compose.yaml", "services: {ci: {image: 'a.io/ci:1'}}");

    let release = |name, spec| object(FLUX_HELM, "HelmRelease", name, spec);
    let from = |source| json!({"spec": {"chart": "app", "version": "1.x", "sourceRef": {"kind": "HelmRepository", "name": source}}});
    let mut with_file = from("http");
    with_file["spec"]["valuesFiles"] = json!(["values.yaml", "large.yaml"]);
    let renderers = json!([{"kustomize": {"images": [{"name": "example.com/team/app", "newTag": "rendered"}]}}]);
    let charts = [
        object(FLUX_SOURCE, "HelmRepository", "http", json!({"url": origins.http})),
        object(FLUX_SOURCE, "HelmRepository", "oci", json!({"type": "oci", "url": "oci://charts.test/all"})),
        object(FLUX_SOURCE, "OCIRepository", "one", json!({"url": "oci://charts.test/all/app", "ref": {"semver": ">=1.0 <2"}})),
        "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: stored}, data: {values.yaml: 'image: {tag: stored}'}}\n".into(),
        release("a", json!({"chart": from("http"), "values": {"image": {"repository": "team/app", "tag": "inline"}}})),
        release("b", json!({"chart": from("oci"), "valuesFrom": [{"kind": "ConfigMap", "name": "stored"}]})),
        release("c", json!({"chartRef": {"kind": "OCIRepository", "name": "one"}, "postRenderers": renderers})),
        release("d", json!({"chart": with_file})),
        release("e", json!({"chart": {"spec": {"chart": "./own", "sourceRef": own}}, "values": {"image": {"tag": "own"}}})),
    ];
    write(layout, "repo/charts/all.yaml", &charts.concat());
    layout.shell("cp -r chart repo/own").ok();
    let expected = "a.io/db:4 a.io/deep:1 a.io/job:3 a.io/web:2 inline large own rendered stored ";
    assert_eq!(origins.images("repo"), expected);
    assert_eq!(origins.images("repo --set a:image.tag=given"), expected.replace("inline", "given"));

    // With the repositories gone, each chart comes from the cache.
    layout.shell("rm -r www").ok();
    let covers =
        origins.ociseed("inspect layout --covers repo -o json").fails(&["lack 9 of the 9"]).json()["covers"].take();
    assert_eq!(covers["unread"], json!([]));
}

fn a_generated_artifact_is_followed() {
    let layout = Layout::default();
    let images = |copies: &[(&str, &str)]| {
        let copy = Value::from_iter(
            copies.iter().map(|(from, to)| json!({"from": format!("@git/{from}**"), "to": format!("@artifact/{to}")})),
        );
        let sources = json!([{"alias": "git", "kind": "GitRepository", "name": "flux-system"}]);
        let generator = json!({"sources": sources, "artifacts": [{"name": "apps", "copy": copy}]});
        let sync = json!({"path": "./site", "sourceRef": {"kind": "ExternalArtifact", "name": "apps"}, "images": [{"name": "a.io/web", "newTag": "2"}]});
        let all = [
            object("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "all", generator),
            object(FLUX_KUSTOMIZE, "Kustomization", "apps", sync),
        ];
        write(&layout, "repo/flux.yaml", &all.concat());
        layout.shell("$OCISEED images repo").ok()
    };
    write(&layout, "repo/apps/site/pod.yaml", &pod("a", "a.io/web:1"));
    for copies in [&[("apps/", "")][..], &[("apps/base/", "base/"), ("apps/site/", "site/")]] {
        assert_eq!(images(copies).never_says("warning").stdout, "a.io/web:2\n");
    }
    images(&[("apps/", ""), ("other/", "site/")]).says(&["Kustomization apps", "from more than one folder"]);
}

fn an_argo_cd_repository_is_followed() {
    let (origins, git) = (Origins::start(), "https://git.test/site.git");
    let layout = &origins.layout;
    let application = |name, spec| object(ARGO, "Application", name, spec);
    let chart =
        |url: &str, helm: Value| json!({"repoURL": url, "chart": "app", "targetRevision": "1.0.0", "helm": helm});
    let template =
        json!({"metadata": {"name": "{{path.basename}}"}, "spec": {"source": {"repoURL": git, "path": "{{ path }}"}}});
    let generators = json!([{"git": {"directories": [{"path": "teams/*"}]}}]);
    let all = [
        application("a", json!({"source": chart(&origins.http, json!({"values": "image: {tag: text}"}))})),
        application(
            "b",
            json!({"source": chart("charts.test/all", json!({"parameters": [{"name": "image.tag", "value": "set"}]}))}),
        ),
        application(
            "c",
            json!({"sources": [chart(&origins.http, json!({"valueFiles": ["$site/values/c.yaml"]})), {"repoURL": git, "ref": "site"}]}),
        ),
        application(
            "d",
            json!({"source": {"repoURL": git, "path": "overlay", "kustomize": {"images": ["a.io/web=a.io/fips:2"]}}}),
        ),
        application(
            "e",
            json!({"source": {"repoURL": git, "path": "umbrella", "helm": {"valueFiles": ["site.yaml"]}}}),
        ),
        object(ARGO, "ApplicationSet", "teams", json!({"generators": generators, "template": template})),
    ];
    write(layout, "repo/apps.yaml", &all.concat());
    write(layout, "repo/values/c.yaml", "image: {registry: example.com, repository: team/app, tag: lent}");
    write(layout, "repo/overlay/kustomization.yaml", "resources: [pod.yaml]");
    write(layout, "repo/overlay/pod.yaml", &pod("web", "a.io/web:1"));
    let dependencies = json!([{"name": "app", "version": "1.0.0", "repository": origins.http}]);
    write(
        layout,
        "repo/umbrella/Chart.yaml",
        &json!({"apiVersion": "v2", "name": "umbrella", "version": "1.0.0", "dependencies": dependencies}).to_string(),
    );
    write(layout, "repo/umbrella/site.yaml", "app: {image: {tag: below}}");
    write(
        layout,
        "repo/teams/one/kustomization.yaml",
        "helmCharts: [{name: app, valuesInline: {image: {tag: inflated}}}]",
    );
    layout.shell("mkdir repo/umbrella/charts; cp www/app-1.0.0.tgz repo/umbrella/charts").ok();
    layout.shell("mkdir repo/teams/one/charts; cp -r chart repo/teams/one/charts/app; find repo | sort >before").ok();
    assert_eq!(origins.images("repo"), "a.io/fips:2 below inflated lent set text ");
    layout.shell("find repo | sort | diff before -").ok();
}

fn k3s_charts_are_rendered() {
    let origins = Origins::start();
    let packed = origins.layout.shell("base64 -w0 www/app-1.0.0.tgz").ok().stdout;
    let chart = |kind, name, spec| object("helm.cattle.io/v1", kind, name, spec);
    let all = [
        chart(
            "HelmChart",
            "a",
            json!({"repo": origins.http, "chart": "app", "valuesContent": "image: {tag: content}"}),
        ),
        chart(
            "HelmChart",
            "b",
            json!({"chart": "oci://charts.test/all/app", "version": "1.0.0", "set": {"image.tag": "set"}}),
        ),
        chart("HelmChart", "c", json!({"chartContent": packed, "valuesContent": "image: {tag: first}"})),
        chart("HelmChartConfig", "c", json!({"valuesContent": "image: {tag: config}"})),
    ];
    write(&origins.layout, "k3s.yaml", &all.concat());
    assert_eq!(origins.images("k3s.yaml"), "config content set ");
    assert_eq!(origins.images("oci://charts.test/all/app --helm-arg=--version --helm-arg=1.0.0"), "1 ");
    let plain = format!("images oci://{}/charts.test/all/app:1.0.0 --plain-http", origins.oci.address);
    assert_eq!(origins.ociseed(&plain).ok().stdout, format!("{APP}\n"));
}

fn what_is_unread_fails_unless_it_is_waived() {
    let Origins { mut layout, oci, .. } = Origins::start();
    let covers =
        |layout: &Layout, rest: &str| with_helm(layout, &format!("$OCISEED inspect layout --no-cache --covers {rest}"));
    let application = |name, source| object(ARGO, "Application", name, json!({"source": source}));
    write(
        &layout,
        "held.yaml",
        &application("held", json!({"repoURL": "charts.test/all", "chart": "app", "targetRevision": "1.*"})),
    );
    covers(&layout, "held.yaml").ok().says(&["need 1 image"]);

    let others = [
        application("far", json!({"repoURL": "http://127.0.0.1:1", "chart": "absent"})),
        application("foreign", json!({"repoURL": "https://user:secret@git.test/other.git", "path": "."})),
        application("escaping", json!({"repoURL": "https://git.test/site.git", "path": "../chart"})),
        object(
            FLUX_HELM,
            "HelmRelease",
            "sourceless",
            json!({"chart": {"spec": {"chart": "a", "sourceRef": {"kind": "HelmRepository", "name": "b"}}}}),
        ),
    ];
    write(&layout, "repo/all.yaml", &format!("{}{}", pod("a", APP), others.concat()));
    let unread =
        ["Application far", "Application foreign", "Application escaping", "HelmRelease sourceless", "--waive unread"];
    covers(&layout, "repo").fails(&unread).never_says("secret").never_says("Fetching");
    covers(&layout, "repo --waive unread").ok().says(&unread[..4]);
    let pack = |rest: &str| {
        with_helm(
            &layout,
            &format!("$OCISEED pack --from-mirror example.com=http://{}/example.com --to usb {rest}", oci.address),
        )
    };
    pack("--manifests repo").fails(&unread);
    pack("--manifests repo --waive unread").ok();

    write(&layout, "none.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: a}}");
    covers(&layout, "none.yaml").fails(&["name no image", "--waive no-images"]);
    pack("layout --manifests none.yaml").fails(&["--waive no-images"]);
    covers(&layout, "none.yaml --waive no-images").ok();

    let mut manifest = layout.json_of(&layout.data_image(HOST_ARCH, 7, 10));
    (manifest["layers"][0]["digest"], manifest["layers"][0]["urls"]) =
        (format!("sha256:{}", "0".repeat(64)).into(), json!(["https://a.test/base"]));
    layout.name(&layout.document(OCI_MANIFEST, manifest), "a.io/foreign:1");
    write(&layout, "foreign.yaml", &pod("a", "a.io/foreign:1"));
    covers(&layout, "foreign.yaml").fails(&["a.io/foreign:1: https://a.test/base", "--waive url-layers"]);
    layout.shell("$OCISEED pack layout --to usb").ok().says(&["is not carried"]);
    let origin = Server::cli([layout.path()]);
    layout
        .shell(&format!(
            "$OCISEED pack --manifests foreign.yaml --from-mirror a.io=http://{}/a.io --to usb",
            origin.address
        ))
        .fails(&["--waive url-layers"]);

    let role = "{kind: ClusterRole, metadata: {name: maker}, rules: [{verbs: [create], resources: [statefulsets]}]}";
    write(
        &layout,
        "operator.yaml",
        &format!("{}---\n{role}\n---\n{role}\n---\n{{kind: CustomResourceDefinition, metadata: {{}}}}", pod("a", APP)),
    );
    assert_eq!(layout.shell("$OCISEED images operator.yaml").ok().stderr.matches("ClusterRole maker").count(), 1);
}

fn rewritten_input_means_the_same_to_helm_and_kustomize() {
    let (layout, ..) = site();
    let through_helm = |image: Value| {
        write(&layout, "release.json", &json!({"apiVersion": FLUX_HELM, "kind": "HelmRelease", "metadata": {"name": "a"}, "spec": {"values": {"image": image}}}).to_string());
        with_helm(
            &layout,
            "ociseed rewrite release.json --pin layout | jq .spec.values | helm template chart -f - | ociseed images -",
        )
        .ok()
    };
    assert_eq!(
        through_helm(json!({"repository": "team/app", "tag": "1"})).says(&["left unchanged"]).stdout,
        format!("{APP}\n")
    );
    let whole =
        through_helm(json!({"registry": "example.com", "repository": "team/app", "tag": "1"})).says(&["is not pinned"]);
    assert_eq!(whole.stdout, format!("127.0.0.1:30050/{APP}\n"));

    write(&layout, "overlay/kustomization.yaml", "resources: [pods.yaml]");
    write(&layout, "overlay/pods.yaml", &[pod("a", "a.io/web:1"), pod("b", "a.io/api:1")].join("---\n"));
    write(&layout, "app.json", &json!({"kustomize": {"images": ["a.io/web=a.io/fips:2", "a.io/api:3"]}}).to_string());
    let script = "cd overlay; kustomize edit set image $($OCISEED rewrite ../app.json | jq -r '.kustomize.images[]'); $OCISEED images .";
    assert_eq!(layout.shell(script).ok().stdout, "127.0.0.1:30050/a.io/api:3\n127.0.0.1:30050/a.io/fips:2\n");
}
