//! `images`, `--covers` and `rewrite` on a Flux repository, beside kustomize and helm by hand for the same releases.

use crate::measure::{Target, compare, medians, seconds};
use ociseed_tests::layout::Layout;
use ociseed_tests::process::Run;
use ociseed_tests::web::WebServer;
use serde_json::json;

const RELEASES: usize = 60;
const CHARTS: usize = 20;
const TEMPLATES: usize = 30;
const ROUNDS: usize = 5;

const TEMPLATE: &str = r#"apiVersion: v1
kind: Pod
metadata:
  name: {{ printf "%s-%s" .Release.Name (base .Template.Name) | trunc 63 }}
  labels: {{- toYaml .Values.labels | nindent 4 }}
spec:
  containers: [{name: app, image: "a.io/{{ .Chart.Name }}:{{ .Values.tag }}"}]
"#;

pub fn run() {
    let mut layout = Layout::default();
    let web = WebServer::of(&layout.folder().join("www"));
    write_charts(&layout);
    write_repository(&layout, &web.url);
    for release in 0..RELEASES {
        layout.name(&layout.data_image("amd64", 0, 10), &format!("a.io/chart-{}:{release}", release % CHARTS));
    }
    let shell = |script: &str| {
        let mut command = layout.shell(&format!("export HELM_{{CACHE,CONFIG}}_HOME=$PWD/helm; {script}"));
        command.env("URL", &web.url);
        command
    };
    shell("for chart in charts/*; do helm package $chart -d www; done; helm repo index www").ok();

    let by_hand = |chart: &str| {
        let render = format!("helm template app-$n {chart} --include-crds --set tag=$n");
        format!(
            "for n in {{0..{}}}; do c=chart-$((n % {CHARTS})); kustomize build fleet/apps/$n; {render}; done >/dev/null",
            RELEASES - 1
        )
    };
    for (measure, ours, theirs) in [
        ("`images`", "$OCISEED images fleet", by_hand("$c --repo $URL --version 1.0.0")),
        ("`--covers`", "$OCISEED inspect layout --covers fleet", by_hand("www/$c-1.0.0.tgz")),
        ("`rewrite`", "$OCISEED rewrite fleet", "for folder in fleet/apps/*; do kustomize build $folder; done".into()),
    ] {
        let [ours, theirs] = medians(ROUNDS, [&|| seconds(&mut shell(ours)), &|| seconds(&mut shell(&theirs))]);
        let measure = format!("{measure}: time, {RELEASES} generated releases");
        compare(&measure, "s", ours, ("by hand", theirs), ours / theirs, Target::AtMost(0.7));
    }
}

fn write(layout: &Layout, path: &str, text: &str) {
    let path = layout.folder().join(path);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

fn write_charts(layout: &Layout) {
    for chart in 0..CHARTS {
        let metadata = json!({"apiVersion": "v2", "name": format!("chart-{chart}"), "version": "1.0.0"});
        write(layout, &format!("charts/{chart}/Chart.yaml"), &metadata.to_string());
        write(layout, &format!("charts/{chart}/values.yaml"), "{tag: none, labels: {team: shop}}");
        for template in 0..TEMPLATES {
            write(layout, &format!("charts/{chart}/templates/{template}.yaml"), TEMPLATE);
        }
    }
}

/// Each release has a folder with a kustomization, which one object of Flux installs.
fn write_repository(layout: &Layout, url: &str) {
    let object = |group: &str, kind: &str, name: &str, spec| {
        let api = format!("{group}.toolkit.fluxcd.io/v1");
        format!("---\n{}\n", json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec}))
    };
    let mut cluster = object("source", "HelmRepository", "vendor", json!({"url": url}));
    for release in 0..RELEASES {
        let name = format!("app-{release}");
        let in_git = json!({"kind": "GitRepository", "name": "flux-system"});
        cluster += &object(
            "kustomize",
            "Kustomization",
            &name,
            json!({"path": format!("./apps/{release}"), "sourceRef": in_git}),
        );

        let vendor = json!({"kind": "HelmRepository", "name": "vendor"});
        let chart = json!({"chart": format!("chart-{}", release % CHARTS), "version": "1.0.0", "sourceRef": vendor});
        let spec = json!({"chart": {"spec": chart}, "values": {"tag": release.to_string()}});
        write(layout, &format!("fleet/apps/{release}/release.yaml"), &object("helm", "HelmRelease", &name, spec));
        write(layout, &format!("fleet/apps/{release}/kustomization.yaml"), "resources: [release.yaml]");
    }
    write(layout, "fleet/cluster.yaml", &cluster);
}
