//! Tables of what counts as an image, what is doubtful, and what is neither.

use super::{Finding, search};

const DIGEST: &str = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// The full names, less `docker.io/`, and the doubtful strings after a `?`.
fn found(yaml: &str) -> String {
    let mentions = search(&yaml.replace("DIGEST", DIGEST), |_| false).ok().unwrap().mentions;
    let told = mentions.into_iter().filter_map(|mention| match mention.finding {
        Finding::Image(name, _) => Some(name.to_string().replace("docker.io/", "")),
        Finding::Doubt(text) => Some(format!("?{text}")),
        Finding::HostAndPath(..) => None,
    });
    Vec::from_iter(told).join(" ").replace(DIGEST, "DIGEST")
}

#[track_caller]
fn assert_table(table: &[(&str, &str)]) {
    let wrong = table.iter().filter(|(yaml, expected)| found(yaml) != *expected);
    let wrong =
        Vec::from_iter(wrong.map(|(yaml, expected)| format!("{yaml}\n  gives '{}', not '{expected}'", found(yaml))));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn any_pod_spec_counts_at_any_depth() {
    assert_table(&[
        ("spec: {initContainers: [{image: a}], containers: [{image: b/c}]}", "library/a:latest b/c:latest"),
        ("a: {b: [{c: {ephemeralContainers: [{image: 'r.io:5000/d:1'}]}}]}", "r.io:5000/d:1"),
        ("containers: [{image: r.io/a@DIGEST}, {image: 'a:1@DIGEST'}]", "r.io/a@DIGEST library/a:1@DIGEST"),
        ("steps: [{image: alpine, script: ls}]", "library/alpine:latest"),
        ("volumes: [{name: v, image: {reference: data, pullPolicy: Always}}]", "library/data:latest"),
        (r#"{"kind":"List","items":[{"spec":{"containers":[{"image":"r.io\/a\u002fb"}]}}]}"#, "r.io/a/b:latest"),
        (
            "{\"containers\": [{\"image\": \"a\"}]}\n{\n\t\"containers\": [{\"image\": \"b\"}], \"c\": \"\\ud83d\\ude00\"}",
            "library/a:latest library/b:latest",
        ),
        (
            "base: &b {image: 'a:1'}\ncontainers: [{<<: *b}, {<<: [*b], image: 'c:2'}]",
            "library/a:1 library/a:1 library/c:2",
        ),
        ("containers:\n- image: old\n  image: new", "library/new:latest"),
        ("containers: [{image: '${IMAGE}'}, {image: auto}, {image: ' '}, {image: null}]", "?${IMAGE} ?auto"),
    ]);
}

#[test]
fn fields_flags_variables_and_annotations_count() {
    assert_table(&[
        ("spec: {image: redis, imageName: 'r.io/pg:16', sidecarImage: a/b}", "?redis r.io/pg:16 ?a/b"),
        ("spec: {images: {web: 'a:1.2', db: 'postgres:16'}}", "library/a:1.2 library/postgres:16"),
        ("spec: {images: ['a:1', r.io/b], exporter: 'r.io/c/d:stable'}", "library/a:1 ?r.io/b r.io/c/d:stable"),
        ("annotations: {mesh.io/proxyImage: 'a/p:1', b.io/sidecar: 'r.io/s:v2'}", "a/p:1 r.io/s:v2"),
        ("args: [--helper-image, busybox, '-reloader=a/r:v0.4', '--x', 'r.io/a/b:1']", "?busybox a/r:v0.4 r.io/a/b:1"),
        ("args:\n- --agent-image=agent\n- --images=a:1,b/c:2", "?agent library/a:1 b/c:2"),
        ("command: [sh, -c, 'run --image \"a/b:1\" && run --image=c; echo image pulled']", "a/b:1 ?c"),
        ("env: [{name: HELPER_IMAGE, value: a}, {name: RELATED_IMAGE_DB, value: 'redis:7'}]", "?a library/redis:7"),
        ("env:\n- name: ALL\n  value: |\n    1.0=r.io/a/b:1.0\n    2.0=r.io/a/b:2.0", "r.io/a/b:1.0 r.io/a/b:2.0"),
        ("env: [{name: OPTS, value: '-Xmx1g -Dagent.image=a/b:3 -Dx=y'}]", "a/b:3"),
        ("params: [{name: builder-image, default: a/b}]", "?a/b"),
        ("patch: [{op: replace, path: /spec/containers/0/image, value: 'a:2'}]", "library/a:2"),
        ("spec: {maven_builder: 'r.io/a/maven:1'}", "r.io/a/maven:1"),
    ]);
}

#[test]
fn documents_and_settings_inside_strings_count() {
    assert_table(&[
        ("data:\n  pod: |\n    containers:\n    - image: a # not r.io/b/c:1\n", "library/a:latest"),
        (r#"data: {c: "{\"worker\": {\"image\": \"a/b:1\"}}"}"#, "a/b:1"),
        ("data:\n  a: |\n    b: |\n      {\"containers\": [{\"image\": \"c\"}]}\n", "library/c:latest"),
        ("data:\n  c: |\n    [cri]\n    sandbox_image = \"r.io/pause:3\"\n    # x = r.io/a/b:1\n", "r.io/pause:3"),
        (
            "data:\n  t: |\n    {{ if .a }}\n    - image: b\n    - image: {{ .hub }}/c:1\n    - r.io/d/e:v{{ .v }}\n",
            "?b",
        ),
    ]);
}

#[test]
fn split_names_are_put_together() {
    assert_table(&[
        ("image: {registry: r.io, repository: a/b, tag: 1.20, pullPolicy: Always}", "r.io/a/b:1.20"),
        ("db: {repository: r.io/postgres, tag: 16}", "r.io/postgres:16"),
        ("image: {registry: '', repository: r.io/a, tag: v1, digest: DIGEST}", "r.io/a:v1@DIGEST"),
        ("image: {repository: r.io/a, tag: '', digest: DIGEST}", "r.io/a@DIGEST"),
        ("driver: {repository: r.io/team, image: d, version: '550.1'}", "r.io/team/d:550.1"),
        ("image: {repository: r.io/team, name: app, tag: v1}", "r.io/team/app:v1"),
        ("images: [{name: web, repository: r.io/app, tag: v1}]", "r.io/app:v1"),
        ("spec: {image: 'r.io:5000/a:1', version: 2.0.0}", "r.io:5000/a:1"),
        ("spec: {image: a/b, defaultImageVersion: v2}", "a/b:v2"),
        ("spec: {image: b, version: 1, registry: true}", "?b"),
        ("spec: {registry: private, image: 'a/b:1'}", "a/b:1"),
        ("spec: {agentImageRepository: a/b, agentImageTag: '2', tag: x}", "a/b:2"),
        ("env: [{name: AGENT_IMAGE, value: a/b}, {name: AGENT_IMAGE_TAG, value: '2'}]", "a/b:2"),
        ("args: [--image-repository=r.io/a, --image-tag, v1]", "r.io/a:v1"),
        ("images: [{name: old/app, newName: r.io/app, newTag: v2}]", "r.io/app:v2"),
        ("image: {repository: r.io/a, tag: ''}", "?r.io/a"),
        ("global: {hub: r.io/mesh, tag: 1.2.3}", "?r.io/mesh:1.2.3"),
        ("source: {repository: a/b, tag: v1, branch: main}", "?a/b:v1"),
    ]);
}

#[test]
fn look_alikes_do_not_count() {
    let nothing = [
        "{apiVersion: apps/v1, provisioner: store.io/local-path, apiGroups: [a.k8s.io/v1]}",
        "labels: {image: nginx, app.kubernetes.io/name: a}",
        "args: [--class=k8s.io/ingress, --service=kube-system/kubelet, '--listen=127.0.0.1:9101', '--db=redis:6379']",
        "args: ['--dns=kube-system/dns:53', '--taint=a.io/b:NoSchedule', '--label=app.kubernetes.io/version:1.2.3']",
        "args: [--image-pull-policy, Always, --pull-image=true, --image-pull-secret=ns/name, --image, --verbose]",
        "rules: [{record: 'count:up1'}, {record: 'instance:cpu:rate5m'}, {expr: 'sum(x{image=\"\"})'}]",
        "urls: ['https://r.io/a/b:1', 'https://a.io/?image=r.io/a/b:1', 'db.a.io:5432/app', 'git@a.io:b/c.git']",
        "spec: {imageUrl: 'https://a.io/b.png', image: logo.png, osImage: ubuntu, imagePath: /var/a, imageServer: 'a:8080'}",
        "spec: {imageName: 'registry.local:5000', range: '10.0.0.0/8:80', at: '12:30', user: 'system:masters'}",
        "{kind: CloudMachine, metadata: {}, spec: {image: ubuntu-2204}}",
        "{kind: Pod, metadata: {}, status: {containerStatuses: [{image: 'a:1', imageID: r.io/a@DIGEST}]}}",
        "{kind: CustomResourceDefinition, metadata: {}, spec: {properties: {image: {type: string}}, required: [image]}}",
        "{kind: Secret, metadata: {}, stringData: {login: 'admin:1.2.3'}}",
        "args: ['--image=$(IMAGE)', 'checksum: DIGEST', DIGEST]",
        "image: {pullSecrets: [regcred], pullPolicy: IfNotPresent}",
        "{repository: 'https://charts.a.io', name: redis, version: 1.2.3}",
    ];
    assert_table(&nothing.map(|yaml| (yaml, "")));
}

#[test]
fn what_may_be_an_image_is_doubtful() {
    assert_table(&[
        ("env: [{name: CACHE, value: 'redis:7.2'}, {name: X, value: 'a/b:stable'}]", "?redis:7.2 ?a/b:stable"),
        ("spec: {helperImage: busybox, url: 'docker://r.io/disk:1'}", "?busybox ?docker://r.io/disk:1"),
        ("spec: {description: 'such as r.io/a/b:1 or so', chart: 'a/redis:17.0.1'}", "?r.io/a/b:1 ?a/redis:17.0.1"),
        ("{kind: CustomResourceDefinition, metadata: {}, spec: {image: {default: 'r.io/a:v1'}}}", "?r.io/a:v1"),
        ("spec: {allowedImages: ['r.io/a:1'], mirrors: {'r.io/b/c:1': x}}", "?r.io/a:1 ?r.io/b/c:1"),
        ("args: ['--image=$(REGISTRY)/a:1', 'r.io/b:${TAG}']", "?$(REGISTRY)/a:1 ?r.io/b:${TAG}"),
    ]);
}

#[test]
fn a_short_name_is_joined_with_what_is_around_it_or_is_doubtful() {
    assert_table(&[
        ("global: {hub: r.io/m, tag: 2.4.0, sidecar: {image: relay, resources: {}}}", "r.io/m/relay:2.4.0"),
        (
            "{global: {hub: r.io/m, tag: v1}, pilot: {image: pilot, tag: v2}, a: {image: 'x/y:1'}}",
            "r.io/m/pilot:v2 x/y:1",
        ),
        ("{global: {imageRegistry: r.io}, web: {image: {repository: a/web, tag: v1}}}", "r.io/a/web:v1"),
        ("args: [--registry=r.io/m, --tag=v1, --agent-image=agent]", "r.io/m/agent:v1"),
        ("{hub: r.io/m, containers: [{image: relay}], logoImage: logo.png}", "library/relay:latest"),
        ("{hub: r.io/m, a: {image: relay}, b: {image: 'c:1'}}", "?r.io/m/relay ?c:1"),
        ("spec: {a: {repository: r.io/b, image: c, version: stable}}", "r.io/b/c:stable"),
        (
            "spec: {a: {image: b, imagePullPolicy: Always}, upgrade: {image: c/d}, eImage: r.io/e/f}",
            "?b ?c/d ?r.io/e/f",
        ),
        (
            "spec: {a: {repository: github.com/b/c, tag: v1}, d: {repository: e/f, tag: v1}}",
            "?github.com/b/c:v1 ?e/f:v1",
        ),
        ("a: {repository: e/f, tag: v1, pullPolicy: Always}", "e/f:v1"),
    ]);
}

#[test]
fn another_programs_input_is_not_taken_for_final() {
    assert_table(&[
        ("values: {image: {repository: a/b, tag: v1}, c: {image: 'd/e:1'}}", "?a/b:v1 ?d/e:1"),
        (
            "values: {image: {registry: r.io, repository: a/b, tag: v1}, initContainers: [{image: c}]}",
            "r.io/a/b:v1 library/c:latest",
        ),
        ("helm: {parameters: [{name: image.repository, value: a/b}, {name: image.tag, value: v1}]}", "?a/b:v1"),
        (
            "kustomize: {images: ['example.com/a=example.com/b:1', 'example.com/c:2', 'd=r.io/e']}",
            "example.com/b:1 example.com/c:2 ?r.io/e",
        ),
        (
            "a: |\n  b = f()\n  c.image = b\n  d = hub + \"e/f:1.2\"\n  g = \"r.io/h/i:1.2\" + j\n",
            "?e/f:1.2 ?r.io/h/i:1.2",
        ),
        (
            "{kind: ClusterPolicy, metadata: {}, spec: {validate: {pattern: {containers: [{image: 'a/b:1'}]}}}}",
            "?a/b:1",
        ),
        ("{kind: K8sRepos, apiVersion: constraints.a.io/v1, metadata: {}, spec: {images: ['r.io/a:1']}}", "?r.io/a:1"),
        ("spec: {url: 'oci://r.io/charts/a', ref: {tag: 1.2.3}}", "?r.io/charts/a:1.2.3"),
        ("Pulled: r.io/charts/a:1.2.3\nDigest: DIGEST\n---\nimage: r.io/b:1", "r.io/b:1"),
    ]);
}

#[test]
fn a_secret_gives_away_only_names() {
    use base64::{Engine, prelude::BASE64_STANDARD};
    for (content, expected) in [
        ("agent:\n  image: r.io/a:1\n  password: admin/pass:v1.2\n", "r.io/a:1"),
        ("image: hunter2\nb: c\n", "?(not shown)"),
        ("admin/pass:v1.2", ""),
    ] {
        let secret = format!("{{kind: Secret, metadata: {{}}, data: {{a: {}}}}}", BASE64_STANDARD.encode(content));
        assert_eq!(found(&secret), expected);
    }
}
