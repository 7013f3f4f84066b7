//! Argo CD's objects are read as it reads them, or are named as unread.

use crate::charts::pod;
use crate::workshop::{GIT_URL, Workshop, object, with};
use libtest_mimic::Trial;
use ociseed_tests::process::Run;
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::{Value, json};

const API: &str = "argoproj.io/v1alpha1";

pub fn all() -> Vec<Trial> {
    tests![[Tools("helm kustomize")] => a_chart_gets_argo_cds_values, a_folder_is_read_by_its_settings, generators_give_their_parameters,
        go_templates_and_patches_are_filled_in, what_cannot_be_seen_is_unread, rewrite_says_what_argo_cd_needs]
}

fn application(source: Value) -> Value {
    let source = with(json!({"repoURL": GIT_URL, "path": "shop"}), source);
    object(
        API,
        "Application",
        "web",
        json!({"project": "shops", "source": source, "destination": {"namespace": "till"}}),
    )
}

/// Each of its applications runs `shop:TAG`.
fn set(generator: Value, tag: &str, more: Value) -> Value {
    let spec =
        application(json!({"helm": {"parameters": [{"name": "tag", "value": tag, "forceString": true}]}}))["spec"]
            .take();
    let template = json!({"metadata": {"name": "web"}, "spec": spec});
    object(API, "ApplicationSet", "all", with(json!({"generators": [generator], "template": template}), more))
}

fn cluster(name: &str, stage: &str) -> Value {
    let labels = json!({"argocd.argoproj.io/secret-type": "cluster", "stage": stage});
    let data = json!({"name": name, "server": format!("https://{name}")});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "labels": labels}, "stringData": data})
}

fn with_a_chart() -> Workshop {
    let shop = Workshop::new();
    shop.chart("repo/shop", "shop", "1.0.0", "");
    shop
}

fn a_chart_gets_argo_cds_values() {
    let shop = with_a_chart();
    for (file, values) in
        [("env/a.yaml", "tag: a"), ("env/b.yaml", "tag: b"), ("env/deep/web.yaml", "tag: deep"), ("tag.txt", "text")]
    {
        shop.write(&format!("repo/shop/{file}"), values);
    }
    // Argo CD only ever runs `helm template`.
    shop.write(
        "repo/shop/templates/migrate.yaml",
        &format!("{{{{ if .Release.IsUpgrade }}}}\n{}{{{{ end }}}}", pod("a", "a.io/a:1")),
    );
    for (helm, tag) in [
        (json!({"valueFiles": ["env/*.yaml"]}), "b"),
        (json!({"valueFiles": ["env/b.yaml", "env/*.yaml"]}), "a"),
        (json!({"valueFiles": ["/shop/env/**/*.yaml", "absent/*"], "ignoreMissingValueFiles": true}), "deep"),
        (json!({"valueFiles": ["env/deep/$ARGOCD_APP_NAME.yaml"], "ignoreMissingValueFiles": true}), "deep"),
        (
            json!({"parameters": [{"name": "tag", "value": "${ARGOCD_APP_NAMESPACE}-$ARGOCD_APP_PROJECT_NAME"}]}),
            "till-shops",
        ),
        (json!({"fileParameters": [{"name": "tag", "path": "tag.txt"}]}), "text"),
    ] {
        shop.write_objects("repo/all.yaml", &[application(json!({"helm": helm}))]);
        assert_eq!(shop.images("repo"), format!("shop:{tag}"));
    }
    shop.write_objects("repo/all.yaml", &[application(json!({}))]);
    for (file, tag) in [(".argocd-source.yaml", "all"), (".argocd-source-web.yaml", "web")] {
        shop.write(
            &format!("repo/shop/{file}"),
            &format!("path: elsewhere\nhelm: {{parameters: [{{name: tag, value: {tag}}}]}}"),
        );
        assert_eq!(shop.images("repo"), format!("shop:{tag}"));
    }
}

fn a_folder_is_read_by_its_settings() {
    let shop = Workshop::new();
    shop.write("repo/base/kustomization.yaml", "resources: [pod.yaml]");
    shop.write("repo/base/pod.yaml", &pod("a", "web"));
    shop.write(
        "repo/shop/kustomization.yaml",
        "resources: [../base]\nimages: [{name: web, newName: a.io/web, newTag: '1'}]",
    );
    // The new entry takes the place of the kustomization's own. Laid over it, it would match nothing.
    shop.write_objects("repo/all.yaml", &[application(json!({"kustomize": {"images": ["web=a.io/web:2"]}}))]);
    assert_eq!(shop.images("repo"), "web:2");

    for name in ["a", "deep/b", "deep/c"] {
        shop.write(&format!("repo/.plain/{name}.yaml"), &pod("a", &format!("a.io/{name}:1")));
    }
    let directory = json!({"recurse": true, "include": "{a,deep/*}.yaml", "exclude": "*c.yaml"});
    shop.write_objects("repo/all.yaml", &[application(json!({"path": ".plain", "directory": directory}))]);
    assert_eq!(shop.images("repo/all.yaml"), "a:1 deep/b:1");
}

fn generators_give_their_parameters() {
    let shop = with_a_chart();
    shop.write("repo/sites/North_1/config.json", r#"{"app": {"tag": "n"}}"#);
    shop.write("repo/sites/south/config.json", r#"[{"app": {"tag": "s1"}}, {"app": {"tag": "s2"}}]"#);
    let git = |key: &str, paths: Value| json!({"git": {"repoURL": GIT_URL, "revision": "HEAD", key: paths}});
    let folders = git("directories", json!([{"path": "sites/*"}]));
    let list = json!({"list": {"elements": [{"name": "a"}, {"name": "b"}]}});
    let clusters = |selector: Value, tag: &str| json!({"clusters": {"selector": selector, "values": {"tag": tag}}});
    let staged = json!({"matchExpressions": [{"key": "stage", "operator": "Exists"}]});
    let merged =
        [clusters(staged, "{{metadata.labels.stage}}"), clusters(json!({"matchLabels": {"stage": "trial"}}), "next")];
    let of_each_folder = git("files", json!([{"path": "{{path}}/config.json"}]));
    for (generator, tag, expected) in [
        (folders.clone(), "{{path[0]}}.{{path.basenameNormalized}}", "sites.north-1 sites.south"),
        (git("files", json!([{"path": "sites/*.json"}, {"path": "*/south/*", "exclude": true}])), "{{app.tag}}", "n"),
        (
            json!({"matrix": {"generators": [folders, of_each_folder]}}),
            "{{path.basename}}.{{app.tag}}",
            "North_1.n south.s1 south.s2",
        ),
        (json!({"clusters": {}}), "{{name}}", "dock in-cluster ship"),
        (
            json!({"merge": {"mergeKeys": ["server"], "generators": merged}}),
            "{{name}}.{{values.tag}}",
            "dock.next ship.live",
        ),
        (with(list, json!({"selector": {"matchLabels": {"name": "b"}}})), "{{ name }}", "b"),
    ] {
        shop.write_objects(
            "repo/all.yaml",
            &[set(generator, tag, json!({})), cluster("ship", "live"), cluster("dock", "trial")],
        );
        assert_eq!(shop.images("repo").replace("shop:", ""), expected);
    }

    // Each release has its application's name and namespace.
    shop.write("repo/shop/values.yaml", "tag: '{{ .Release.Name }}.{{ .Release.Namespace }}'");
    let own_template = json!({"metadata": {"name": "web-{{name}}"}, "spec": {"project": "", "destination": {"namespace": "{{name}}"}}});
    let generators = json!([{"list": {"elements": [{"name": "a"}], "template": own_template}}]);
    let template = json!({"metadata": {"name": "web"}, "spec": application(json!({}))["spec"]});
    shop.write_objects(
        "repo/all.yaml",
        &[object(API, "ApplicationSet", "all", json!({"generators": generators, "template": template}))],
    );
    assert_eq!(shop.images("repo"), "shop:web-a.a");
}

fn go_templates_and_patches_are_filled_in() {
    let shop = with_a_chart();
    shop.write("repo/sites/North_1/config.yaml", "tracks: [{track: stable}, {track: next, pinned: 7}]");
    let files =
        json!({"git": {"repoURL": GIT_URL, "files": [{"path": "sites/**/config.yaml"}], "pathParamPrefix": "site"}});
    let generator = json!({"matrix": {"generators": [files, {"list": {"elementsYaml": "{{ .tracks | toJson }}"}}]}});
    let tag = r#"{{ .site.path.basename | normalize }}-{{ if eq .track "stable" }}{{ upper $.track }}{{ end }}"#;
    let patch =
        "{{ if .pinned }}\nspec: {source: {helm: {parameters: [{name: tag, value: 'p{{ .pinned }}'}]}}}\n{{ end }}";
    shop.write_objects("repo/all.yaml", &[set(generator, tag, json!({"goTemplate": true, "templatePatch": patch}))]);
    assert_eq!(shop.images("repo"), "shop:north-1-STABLE shop:p7");
    assert_eq!(shop.run("PATH=$OLD:$PATH ociseed images repo").ok().stdout, "a.io/shop:north-1-STABLE\na.io/shop:p7\n");
}

fn what_cannot_be_seen_is_unread() {
    let shop = with_a_chart();
    shop.write("repo/shop/secrets.yaml", "{tag: 'ENC[AES256_GCM,data:a]', sops: {mac: a}}");
    let lent = json!({"valueFiles": ["$values/env/a.yaml"], "ignoreMissingValueFiles": true});
    let sources = json!([application(json!({"helm": lent}))["spec"]["source"], {"repoURL": "https://git.test/other", "ref": "values"}]);
    let list = json!({"list": {"elements": [{}]}});
    for (written, cause) in [
        (application(json!({"helm": {"novelty": 1}})), "its source's field helm.novelty"),
        (object(API, "Application", "web", json!({"sourceHydrator": {}})), "its field spec.sourceHydrator"),
        (application(json!({"plugin": {}})), "a plugin of Argo CD"),
        (application(json!({"helm": {"valueFiles": ["secrets.yaml"]}})), "shop/secrets.yaml are encrypted"),
        (application(json!({"helm": {"parameters": [{"name": "tag", "value": "$KUBE_VERSION"}]}})), "$KUBE_VERSION"),
        (
            object(API, "Application", "web", json!({"sources": sources})),
            "of https://git.test/other is not in this repository",
        ),
        (set(json!({"pullRequest": {}}), "{{number}}", json!({})), "its generator's field pullRequest"),
        (set(json!({"clusters": {}}), "{{name}}", json!({})), "its clusters are not among the manifests"),
        (set(list, "{{ slugify .a }}", json!({"goTemplate": true})), "\"slugify\" not defined"),
    ] {
        shop.write_objects("repo/all.yaml", &[written]);
        shop.is_unread("repo", &[cause]);
    }
    // No parameter reaches the chart, so it does not matter which there are.
    shop.write_objects("repo/all.yaml", &[set(json!({"pullRequest": {}}), "same", json!({}))]);
    assert_eq!(shop.images("repo"), "shop:same");
}

fn rewrite_says_what_argo_cd_needs() {
    let shop = Workshop::new();
    let rewrite = |source: Value, allowed: &str| {
        let project = object(API, "AppProject", "shops", json!({"sourceRepos": [allowed]}));
        shop.write_objects("all.yaml", &[application(with(source, json!({"path": null}))), project]);
        shop.run("ociseed rewrite all.yaml").ok()
    };
    let from_helm = json!({"repoURL": "https://charts.test/all", "chart": "db"});
    let advice = [
        "repo-creds Secret with url: seed.ociseed.svc:5000, type: helm",
        "argocd-tls-certs-cm, under the key seed.ociseed.svc\n",
    ];
    rewrite(from_helm.clone(), "seed.ociseed.svc:5000/*")
        .says(&advice)
        .says(&["AppProject shops: seed.ociseed.svc:5000/charts.test/all"]);
    rewrite(from_helm, "seed.ociseed.svc:5000/**").never_says("will refuse");

    let whole = rewrite(json!({"repoURL": "oci://charts.test/all/db", "chart": "db"}), "*");
    assert!(
        whole
            .says(&["url: oci://seed.ociseed.svc:5000, type: oci"])
            .stdout
            .contains("\"oci://seed.ociseed.svc:5000/charts.test/all/db\"")
    );
    let patch = "spec: {source: {repoURL: 'https://charts.test'}}";
    shop.write_objects("set.yaml", &[set(json!({"list": {}}), "1", json!({"templatePatch": patch}))]);
    shop.run("ociseed rewrite set.yaml")
        .ok()
        .says(&["ApplicationSet all stays as it is, at a repoURL in its templatePatch"]);
    let left = json!({"repoURL": "{{url}}", "chart": "db"});
    rewrite(left, "*").says(&["Application web stays as it is, at {{url}}"]);
    let values = json!({"repoURL": "charts.test/all", "chart": "db", "helm": {"valueFiles": ["https://me:made-up@a.test/v.yaml"]}});
    rewrite(values, "*")
        .says(&["still fetch from outside", "Application web: https://a.test/v.yaml"])
        .never_says("made-up");
}
