//! Flux's objects are read as its controllers read them, or are named as unread.

use crate::charts::pod;
use crate::workshop::{GIT_URL, Workshop, object, with};
use libtest_mimic::Trial;
use ociseed_tests::process::Run;
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::{Value, json};

const SOURCE: &str = "source.toolkit.fluxcd.io/v1";

pub fn all() -> Vec<Trial> {
    tests![[Tools("helm kustomize git")] => a_release_gets_fluxs_name_and_values, what_cannot_be_seen_is_unread,
        each_cluster_has_its_own_variables, a_revision_is_read_from_the_history, a_post_renderer_may_miss_the_hooks,
        a_patch_of_every_release_is_applied, what_the_site_would_download_is_refused, another_checkout_needs_no_waiver]
}

fn repository(spec: Value) -> Value {
    object(SOURCE, "GitRepository", "site", with(json!({"url": GIT_URL}), spec))
}

fn sync(name: &str, spec: Value) -> Value {
    let base = json!({"path": "./apps", "sourceRef": {"kind": "GitRepository", "name": "site"}});
    object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, with(base, spec))
}

fn chart(more: Value) -> Value {
    json!({"spec": with(json!({"chart": "./shop", "sourceRef": {"kind": "GitRepository", "name": "site"}}), more)})
}

fn release(spec: Value) -> Value {
    object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "web", with(json!({"chart": chart(json!({}))}), spec))
}

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

fn a_release_gets_fluxs_name_and_values() {
    let shop = Workshop::new();
    shop.chart("repo/shop", "shop", "1.0.0", "");
    shop.write("repo/shop/values.yaml", "{tag: '{{ .Values.first }}.{{ .Values.second }}', first: a, second: b}");
    shop.write("repo/shop/site.yaml", "{tag: 'x{{ .Values.first }}.{{ .Values.second }}', second: c}");
    let stored = config_map(
        "stored",
        json!({"plain": "3", "quoted": "'04'", "two": "5,second=6", "values.yaml": "first: file"}),
    );
    let at = |key: &str| json!({"kind": "ConfigMap", "name": "stored", "valuesKey": key, "targetPath": "first"});
    let file = json!({"kind": "ConfigMap", "name": "stored"});
    for (spec, tag) in [
        (
            json!({"targetNamespace": "till", "values": {"tag": "{{ .Release.Name }}.{{ .Release.Namespace }}"}}),
            "till-web.till",
        ),
        (json!({"valuesFrom": [at("plain"), file]}), "file.b"),
        (json!({"valuesFrom": [file, at("quoted")]}), "04.b"),
        (json!({"valuesFrom": [at("two")]}), "5.6"),
        (json!({"valuesFrom": [at("plain")], "values": {"first": "inline"}}), "inline.b"),
        (json!({"chart": chart(json!({"valuesFiles": ["shop/site.yaml"]}))}), "x.c"),
        (json!({"chart": chart(json!({"valuesFiles": ["shop/values.yaml", "shop/site.yaml"]}))}), "xa.c"),
    ] {
        shop.write_objects("repo/all.yaml", &[repository(json!({})), stored.clone(), release(spec)]);
        assert_eq!(shop.images("repo"), format!("shop:{tag}"));
    }
}

fn what_cannot_be_seen_is_unread() {
    let shop = Workshop::new();
    shop.chart("repo/shop", "shop", "1.0.0", "");
    shop.write("repo/apps/pod.yaml", &pod("a", "a.io/web:${TAG:=1}"));
    let site = || repository(json!({}));
    let encrypted = |key: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "kept"}, "stringData": {key: "ENC[AES256_GCM,data:a]"}, "sops": {}});
    let from = |kind: &str| json!([{"kind": kind, "name": "kept", "optional": true}]);
    let variables = |kind: &str| json!({"postBuild": {"substituteFrom": from(kind)}});
    let in_namespace = |namespace: &str, mut object: Value| {
        object["metadata"]["namespace"] = namespace.into();
        object
    };
    let bundle = object(SOURCE, "OCIRepository", "site", json!({"url": "oci://a.io/site"}));
    for (objects, cause) in [
        (vec![site(), sync("a", json!({"novelty": 1}))], "its field spec.novelty"),
        (
            vec![site(), release(json!({"chart": chart(json!({"valuesFile": "a"}))}))],
            "its field spec.chart.spec.valuesFile",
        ),
        (vec![repository(json!({"include": [{}]})), sync("a", json!({}))], "its GitRepository's field spec.include"),
        (vec![sync("a", json!({}))], "its GitRepository site is not among the manifests"),
        (vec![bundle, sync("a", json!({"sourceRef": {"kind": "OCIRepository", "name": "site"}}))], "oci://a.io/site"),
        (
            vec![repository(json!({"ref": {"tag": "v1"}})), sync("a", json!({}))],
            "revision v1, and this folder has no Git history",
        ),
        (vec![site(), sync("a", variables("ConfigMap"))], "ConfigMap kept is not among the manifests, so ${TAG}"),
        (vec![site(), encrypted("TAG"), sync("a", variables("Secret"))], "Secret kept is encrypted, so ${TAG}"),
        (vec![site(), release(json!({"valuesFrom": from("Secret")}))], "Secret kept is not among the manifests"),
        (
            vec![site(), encrypted("values.yaml"), release(json!({"valuesFrom": from("Secret")}))],
            "Secret kept is encrypted",
        ),
        (
            vec![
                site(),
                in_namespace("a", config_map("kept", json!({}))),
                in_namespace("b", release(json!({"valuesFrom": from("ConfigMap")}))),
            ],
            "ConfigMap kept is not among the manifests",
        ),
        (vec![site(), release(json!({"values": {"tag": "ENC[AES256_GCM,data:a]"}}))], "it is encrypted"),
        (vec![object("fleet.cattle.io/v1alpha1", "GitRepo", "a", json!({}))], "this kind of object is not followed"),
    ] {
        shop.write_objects("repo/all.yaml", &objects);
        shop.is_unread("repo", &[cause]);
    }
    // Its keys can be read, so it does not set the one that is used.
    shop.write_objects("repo/all.yaml", &[site(), encrypted("PASSWORD"), sync("a", variables("Secret"))]);
    assert_eq!(shop.images("repo"), "shop:1.0.0 web:1");
}

fn each_cluster_has_its_own_variables() {
    let shop = Workshop::new();
    shop.write(
        "repo/apps/kustomization.yaml",
        "resources: [pods.yaml]\nimages: [{name: db, newName: a.io/db, newTag: '1'}]",
    );
    shop.write("repo/apps/pods.yaml", &[pod("a", "a.io/web:${TAG:=default}"), pod("b", "db")].join("---\n"));
    for cluster in ["dock", "ship"] {
        let apps = json!({"postBuild": {"substituteFrom": [{"kind": "ConfigMap", "name": "site"}]}, "images": [{"name": "db", "newTag": "2"}]});
        let settings = json!({"path": format!("./settings/{cluster}")});
        shop.write_objects(
            &format!("repo/clusters/{cluster}/all.yaml"),
            &[repository(json!({})), sync("apps", apps), sync("settings", settings)],
        );
        shop.write_objects(
            &format!("repo/settings/{cluster}/all.yaml"),
            &[config_map("site", json!({"TAG": cluster}))],
        );
    }
    shop.run("commit").ok();
    assert_eq!(shop.images("repo"), "db:2 web:dock web:ship");
    assert_eq!(shop.images("repo/clusters/ship"), "db:2 web:ship");
    assert_eq!(shop.run("git -C repo status --porcelain").ok().stdout, "");
}

fn a_revision_is_read_from_the_history() {
    let shop = Workshop::new();
    shop.write("repo/.gitattributes", "apps export-ignore");
    for (tag, script) in
        [("1", "git -C repo tag v1.0.0"), ("2", "git -C repo tag -a -m a v1.1.0"), ("3", "git -C repo branch stable")]
    {
        shop.write("repo/apps/pod.yaml", &pod("a", &format!("a.io/web:{tag}")));
        shop.run(&format!("commit; {script}")).ok();
    }
    shop.write("repo/later", "");
    let first = shop.run("commit; git -C repo rev-parse v1.0.0").ok().stdout;
    shop.write("repo/apps/pod.yaml", &pod("a", "a.io/web:uncommitted"));
    for (reference, tag) in [
        (json!({"branch": "main"}), "uncommitted"),
        (json!({"branch": "stable"}), "3"),
        (json!({"branch": "main", "tag": "v1.0.0"}), "1"),
        (json!({"semver": "1.x"}), "2"),
        (json!({"name": "refs/tags/v1.1.0"}), "2"),
        (json!({"branch": "main", "commit": first.trim()}), "1"),
    ] {
        shop.write_objects("repo/all.yaml", &[repository(json!({"ref": reference})), sync("a", json!({}))]);
        assert_eq!(shop.images("repo"), format!("web:{tag}"));
    }
    for (revision, tag) in [("HEAD", "uncommitted"), ("stable", "3"), ("v1.0.0", "1"), (">=1", "2"), (&first[..8], "1")]
    {
        let source = json!({"repoURL": GIT_URL, "path": "apps", "targetRevision": revision});
        shop.write_objects(
            "repo/all.yaml",
            &[object("argoproj.io/v1alpha1", "Application", "a", json!({"source": source}))],
        );
        assert_eq!(shop.images("repo"), format!("web:{tag}"));
    }
    shop.write_objects("repo/all.yaml", &[repository(json!({"ref": {"tag": "--v9"}})), sync("a", json!({}))]);
    shop.is_unread("repo", &["the Git revision --v9", "history lacks that"]);
    assert_eq!(shop.run("git -C repo status --porcelain").ok().stdout, " M apps/pod.yaml\n?? all.yaml\n");
}

fn a_post_renderer_may_miss_the_hooks() {
    let shop = Workshop::new();
    shop.chart("repo/shop", "shop", "1.0.0", "");
    shop.write("repo/shop/templates/hook.yaml", &pod("hook, annotations: {helm.sh/hook: pre-upgrade}", "a.io/hook:1"));
    let images = json!([{"name": "a.io/shop", "newTag": "2"}, {"name": "a.io/hook", "newTag": "2"}]);
    for (strategy, expected) in [(json!(null), "hook:1 hook:2 shop:2"), (json!("combined"), "hook:2 shop:2")] {
        let spec = json!({"postRenderers": [{"kustomize": {"images": images}}], "postRenderStrategy": strategy});
        shop.write_objects("repo/all.yaml", &[repository(json!({})), release(spec)]);
        assert_eq!(shop.images("repo"), expected);
    }
}

fn a_patch_of_every_release_is_applied() {
    let shop = Workshop::new();
    shop.chart("repo/shop", "shop", "1.0.0", "");
    shop.write_objects("repo/apps/release.yaml", &[release(json!({}))]);
    let patched = |spec: Value| {
        let patch =
            json!({"target": {"kind": "HelmRelease"}, "patch": object("a/v1", "HelmRelease", "any", spec).to_string()});
        shop.write_objects("repo/all.yaml", &[repository(json!({})), sync("a", json!({"patches": [patch]}))]);
    };
    patched(json!({"timeout": "1m", "install": {"crds": "Create"}}));
    assert_eq!(shop.images("repo"), "shop:1.0.0");
    patched(json!({"timeout": "1m", "values": {"tag": "patched"}}));
    assert_eq!(shop.images("repo"), "shop:patched");
    patched(json!({"upgrade": {"preserveValues": true}}));
    shop.is_unread("repo", &["spec.upgrade.preserveValues"]);
}

fn what_the_site_would_download_is_refused() {
    let shop = Workshop::new();
    shop.publish("db", "1.0.0");
    shop.publish("cache", "1.0.0");
    shop.write("www/pod.yaml", &pod("far", "a.io/far:1"));
    shop.chart("repo/shop", "shop", "1.0.0", "dependencies: [{name: db, version: 1.0.0, repository: $W}]");
    shop.write("repo/base/kustomization.yaml", "helmCharts: [{name: cache, version: 1.0.0, repo: $W}]");
    shop.write("repo/apps/kustomization.yaml", "resources: [../base, $W/pod.yaml]");
    shop.write_objects("repo/all.yaml", &[repository(json!({})), release(json!({})), sync("a", json!({}))]);
    // The archive is on this machine, and not in Git.
    shop.write("repo/.gitignore", "*.tgz");
    shop.run("helm dependency update repo/shop; commit").ok();

    let causes = ["./shop gets db from http://", "kustomize gets the chart cache 1.0.0", "/pod.yaml; copy that"];
    assert_eq!(shop.read("repo").images, "cache:1.0.0 db:1.0.0 far:1 shop:1.0.0");
    shop.run("ociseed pack --manifests repo --to usb").fails(&causes).says(&["--waive network"]);
    shop.run("ociseed rewrite repo/all.yaml").ok().says(&causes).says(&["still fetch from outside"]);
    shop.web.starts("");
    shop.is_unread("repo", &["--covers uses no network", "/pod.yaml"]);
    assert_eq!(shop.web.starts("pod.yaml"), [0; 0]);
    shop.write("repo/apps/kustomization.yaml", "resources: [../base]");
    shop.run("ociseed inspect layout --covers repo").fails(&["a.io/cache:1.0.0", "the sources lack the chart cache"]);
    assert_eq!(shop.web.starts("index.yaml"), [0; 0]);
    assert_eq!(shop.run("git -C repo status --porcelain").ok().stdout, " M apps/kustomization.yaml\n");

    shop.run("rm repo/.gitignore; helm pull cache --repo $W --untar --untardir repo/base/charts/cache-1.0.0; commit")
        .ok();
    assert_eq!(shop.images("repo"), "cache:1.0.0 db:1.0.0 shop:1.0.0");
}

fn another_checkout_needs_no_waiver() {
    let shop = Workshop::new();
    shop.write("tenant/apps/pod.yaml", &pod("a", "a.io/web:1"));
    let images = json!({"images": [{"name": "a.io/web", "newName": "a.io/web", "newTag": "2"}]});
    shop.write_objects("repo/all.yaml", &[repository(json!({"url": "ssh://git@git.test/tenant"})), sync("a", images)]);
    shop.run("commit; git init -q tenant; git -C tenant remote add origin git@git.test:tenant.git").ok();
    shop.is_unread("repo", &["./apps of ssh://git.test/tenant is not in this repository"]);
    shop.run("ociseed rewrite repo").ok().says(&["GitRepository site: ssh://git.test/tenant"]);
    assert_eq!(shop.images("repo tenant"), "web:2");
}
