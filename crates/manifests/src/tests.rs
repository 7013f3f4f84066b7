//! `rewrite`, the list, and the limits.

use super::input::Input;
use super::{Address, List, Plan, Searched, rewrite};
use ociseed_base::Events;
use ociseed_images::remote::push::Naming;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SEED: &str = "127.0.0.1:30050";

fn searched(bytes: &[u8]) -> Result<Searched, String> {
    Searched::of(Input::new("a.yaml".into(), false, bytes.into())).map_err(|problem| problem.to_string())
}

fn rewritten_for(address: &str, files: &[&[u8]]) -> Result<Vec<u8>, String> {
    rewritten_as(Naming::Full, address, files)
}

fn rewritten_as(naming: Naming, address: &str, files: &[&[u8]]) -> Result<Vec<u8>, String> {
    let all = files.iter().map(|bytes| searched(bytes).map(Into::into)).collect::<Result<Vec<_>, _>>()?;
    let plan = Plan {
        address: &Address::parse(address).unwrap(),
        charts: &super::ChartRegistry {
            address: "seed.ociseed.svc:5000".into(),
            pull_secret: Some("seed-pull".into()),
        },
        naming,
        pins: None,
        is_pinned: &|_| true,
        is_for_a_seed: true,
        is_wanted: &|_| true,
    };
    rewrite(&all, &plan, &Events::ignored()).map(|own| own.bytes).map_err(|cause| format!("{cause:#}"))
}

fn rewritten(text: &str) -> Result<String, String> {
    rewritten_for(SEED, &[text.as_bytes()]).map(|bytes| String::from_utf8(bytes).unwrap())
}

#[test]
fn only_what_the_full_name_lacks_is_added() {
    for (before, after) in [
        ("containers: [{image: a}] # a", "containers: [{image: SEED/docker.io/library/a:latest}] # a"),
        ("image: &i !!str 'index.docker.io/a:1'\nb: *i", "image: &i !!str 'SEED/docker.io/library/a:1'\nb: *i"),
        ("image: R.io:5000/a:1\r\n", "image: SEED/r.io__5000/a:1\r\n"),
        ("image: >- # a/b:1\n\n  a/b:1\n", "image: >- # a/b:1\n\n  SEED/docker.io/a/b:1\n"),
        (r#"{"é": "é\n\u00e9 --image=r.io\/a:1"}"#, r#"{"é": "é\n\u00e9 --image=SEED/r.io\/a:1"}"#),
        ("a: 'it''s --image=b:1'", "a: 'it''s --image=SEED/docker.io/library/b:1'"),
        ("image: {repository: a/b, tag: 1}", "image: {repository: SEED/docker.io/a/b, tag: 1}"),
        (
            "{hub: r.io/m, tag: v1, a: {image: a}, b: {image: b}}",
            "{hub: SEED/r.io/m, tag: v1, a: {image: a}, b: {image: b}}",
        ),
        (
            "kustomize: {images: ['a=r.io/b:1', 'c:2']}",
            "kustomize: {images: ['a=SEED/r.io/b:1', 'c=SEED/docker.io/library/c:2']}",
        ),
        (
            "kustomize: {images: [{name: a, newName: r.io/b, newTag: v1}]}",
            "kustomize: {images: [{name: a, newName: SEED/r.io/b, newTag: v1}]}",
        ),
        ("a: |\n  x = f()\n  pool.Worker.image = x\n", "a: |\n  x = f()\n  pool.Worker.image = x\n"),
        ("{fooImage: r.io/a, values: {image: 'a/b:1'}}", "{fooImage: r.io/a, values: {image: 'a/b:1'}}"),
        (
            "image: {registry: docker.io, repository: a, tag: 1}",
            "image: {registry: SEED/docker.io, repository: library/a, tag: 1}",
        ),
        ("a: {hub: r.io/b, image: c, tag: v1}", "a: {hub: SEED/r.io/b, image: c, tag: v1}"),
        (
            "containers: [{image: &i a}, {image: *i}]",
            "containers: [{image: &i SEED/docker.io/library/a:latest}, {image: *i}]",
        ),
        ("containers: [{image: 'SEED/short'}]", "containers: [{image: 'SEED/short'}]"),
        ("", ""),
    ] {
        assert_eq!(rewritten(&before.replace("SEED", SEED)), Ok(after.replace("SEED", SEED)));
    }
}

#[test]
fn what_cannot_be_written_in_place_is_refused() {
    let shared = rewritten("a: b\ncontainers: [{name: &n web, image: *n}]").unwrap_err();
    assert!(shared.starts_with("a.yaml:2: an anchor makes one word both"), "{shared}");
    for (text, words) in [
        ("kustomize: {images: [{name: r.io/a, newTag: v1}]}", "add `newName`"),
        ("{kind: Secret, metadata: {}, data: {image: ci5pby9hOjE=}}", "move that key to `stringData`"),
    ] {
        let error = rewritten(text).unwrap_err();
        assert!(error.contains("(a.yaml:1") && error.contains(words) && error.contains("--exclude"), "{error}");
    }
    assert!(rewritten_for("[::1]:5000", &[b"image: a:1"]).unwrap_err().contains("put that name in quotes"));
    assert_eq!(rewritten_for("[::1]:5000", &[b"image: 'r.io/a:1'"]).unwrap(), b"image: '[::1]:5000/r.io/a:1'");
    assert!(["registry", "a.io/B", "", "a.io/x:1"].iter().all(|address| Address::parse(address).is_err()));
}

#[test]
fn the_encoding_and_stray_bytes_stay() {
    let (before, after) = ("\u{feff}# é\nimage: r.io/a:1", format!("\u{feff}# é\nimage: {SEED}/r.io/a:1"));
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |text| text.chars().skip(1).map(|c| c as u8).collect(),
    ];
    for encode in encodings {
        assert_eq!(rewritten_for(SEED, &[&encode(before)]).unwrap(), encode(&after));
    }
    let joined = rewritten_for(SEED, &[b"{}", &encodings[1](before), b"---\na: b\n"]).unwrap();
    assert_eq!(String::from_utf8(joined).unwrap(), format!("---\n{{}}\n---\n{}\n---\na: b\n", &after[3..]));
}

#[test]
fn a_host_and_a_path_is_doubtful_where_images_come_from_that_host() {
    let text = searched(b"images: ['r.io/a:1']\nlike: [r.io/c, other.io/d]").unwrap();
    let list = List::of(&super::search::Reading { searched: vec![text.into()], ..Default::default() }, |_| true);
    assert_eq!(Vec::from_iter(list.doubtful.iter().map(|doubt| &doubt.text)), ["r.io/c"]);
}

#[test]
fn every_name_that_push_gives_can_be_written() {
    for (before, stripped, flat) in [
        ("image: r.io/a/b:1", "image: S/a/b:1", "image: S/b:1"),
        ("image: 'b:1'", "image: 'S/library/b:1'", "image: 'S/b:1'"),
        (
            "image: {registry: r.io, repository: a/b, tag: v1}",
            "image: {registry: S, repository: a/b, tag: v1}",
            "image: {registry: S, repository: b, tag: v1}",
        ),
        (
            "{hub: r.io/a/, tag: v1, x: {image: b}}",
            "{hub: S/a/, tag: v1, x: {image: b}}",
            "{hub: S/, tag: v1, x: {image: b}}",
        ),
        (
            "kustomize: {images: ['r.io/a/b:1']}",
            "kustomize: {images: ['r.io/a/b=S/a/b:1']}",
            "kustomize: {images: ['r.io/a/b=S/b:1']}",
        ),
    ] {
        for (naming, after) in [(Naming::WithoutHost, stripped), (Naming::LastPart, flat)] {
            assert_eq!(
                String::from_utf8(rewritten_as(naming, "s.io/site", &[before.as_bytes()]).unwrap()).unwrap(),
                after.replace('S', "s.io/site")
            );
        }
    }
    for (text, words) in [
        ("images: ['r.io/a/b:1', 'r.io/c/b:1']", "would all be s.io/b"),
        ("x: {registry: r.io, repository: a, image: b, tag: v1}", "three fields"),
    ] {
        let error = rewritten_as(Naming::LastPart, "s.io", &[text.as_bytes()]).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn bad_input_is_refused_with_its_line() {
    let bomb: String = (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    let bomb = format!("a0: &a0 [x]\n{bomb}");
    let chain: String = (1..300).map(|level| format!("a{level}: &a{level} [*a{}]\n", level - 1)).collect();
    for (text, words) in [
        ("a: b\r\nc: d\r\n  e: f\r\n".into(), "a.yaml:3: "),
        ("a: b\n---\nc: *d\n".into(), "a.yaml:3: "),
        ("a: &a [*a]".into(), "a.yaml:1: an alias stands inside"),
        ("{{- if .a }}\nb: c\n{{- end }}".into(), "give the folder that has the Chart.yaml"),
        (format!("data:\n  a: {bomb:?}"), "a.yaml:2: its aliases stand for more than the limit"),
        (bomb, "its aliases stand for more than the limit"),
        (format!("a0: &a0 [x]\n{chain}"), "a.yaml:200: it is nested deeper than the limit"),
        ("- ".repeat(100_000), "limit"),
        ("[".repeat(100_000), "limit"),
    ] {
        let error = searched(text.as_bytes()).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
    let deepest = format!("{}image: a:1", "- ".repeat(199));
    assert!(rewritten(&deepest).unwrap().ends_with("library/a:1"));
}

/// A name as written, and its served form.
fn name() -> impl Strategy<Value = (String, String)> {
    let hosts = [("", "docker.io/"), ("docker.io/", "docker.io/"), ("r.io/", "r.io/"), ("r.io:5000/", "r.io__5000/")];
    let version = prop_oneof![":[a-z0-9][a-z0-9.]{0,4}[a-z]", "(:v1)?@sha256:[0-9a-f]{64}"];
    (prop::sample::select(hosts.to_vec()), "(x[a-z]{2}/)?x[a-z0-9]{1,5}", version).prop_map(
        |((host, served), path, version)| {
            let library = if served == "docker.io/" && !path.contains('/') { "library/" } else { "" };

            (format!("{host}{path}{version}"), format!("{SEED}/{served}{library}{path}{version}"))
        },
    )
}

/// NAME is to be rewritten. SAME is the same text in a place where it is no image, and NOISE is anything.
const DOCUMENTS: [&str; 10] = [
    "containers:\n  - image: NAME   # SAME NOISE\n",
    "# NOISE\ncontainers: [{name: \"NOISE\", image: &a 'NAME'}, {image: *a}]\n",
    "args:\n- --a-image\n- \"NAME\"\n- --b-image=NAME\n",
    "env:\n- name: A_IMAGE\n  value: >-\n    NAME\n",
    "data:\n  pod: |+ # SAME\n    # NOISE\n    containers:\n    - image: \"NAME\"\n\n",
    r#"a: "{\"b\": \"NOISE\\t\\u0041\", \"containers\": [{\"image\": \"NAME\"}]}""#,
    "command: 'echo ''NOISE'';\n  run --image NAME'\n",
    "b: \"echo \\\n  \\x41\\tNOISE --image=NAME\"\n",
    "description: see SAME\nurl: https://SAME\n",
    "{\n\t\"containers\": [{\"image\":\"NAME\"}]\n}\n",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn rewrite_changes_nothing_but_image_names(
        parts in prop::collection::vec((prop::sample::select(DOCUMENTS.to_vec()), name(), "[a-zé界😀 ]{0,9}"), 1..6),
        line_end in "\r?\n",
    ) {
        let file = |is_after: bool| {
            let documents = parts.iter().map(|(document, (written, served), noise)| {
                document.replace("NAME", if is_after { served } else { written }).replace("SAME", written).replace("NOISE", noise)
            });
            Vec::from_iter(documents).join("\n---\n").replace('\n', &line_end)
        };
        prop_assert_eq!(rewritten(&file(false)), Ok(file(true)));
        prop_assert_eq!(rewritten(&file(true)), Ok(file(true)));
    }

    #[test]
    fn no_text_causes_a_panic(text in r#"(image: |tag: |registry: |r\.io/|a|b:1|--image|[-=:,#&*|>'"\\{}\[\]() \n\r\t/@$é]|\\u00|\n  |<<){0,24}"#) {
        for text in [format!("spec: {text:?}"), format!("image: {{tag: 1, repository: {text:?}}}"), text] {
            if let Ok(once) = rewritten(&text) {
                prop_assert_eq!(rewritten(&once), Ok(once));
            }
        }
    }
}

#[test]
fn flux_and_argo_cd_fetch_their_charts_from_the_seed() {
    const SEED: &str = "seed.ociseed.svc:5000";
    let flux = |kind: &str, spec: &str| format!("apiVersion: source.toolkit.fluxcd.io/v1\nkind: {kind}\nspec:{spec}\n");
    let argo = |spec: &str| format!("apiVersion: argoproj.io/v1alpha1\nkind: Application\nspec:{spec}\n");
    let rewritten = |text: &str| {
        rewritten_as(Naming::Full, "127.0.0.1:30050", &[text.as_bytes()]).map(|own| String::from_utf8(own).unwrap())
    };
    for (before, after) in [
        (
            flux("HelmRepository", "\n  interval: 1h # hourly\n  url: https://a.io/stable/"),
            flux(
                "HelmRepository",
                &format!(
                    "\n  interval: 1h # hourly\n  certSecretRef: {{\"name\":\"seed-ca\"}}\n  secretRef: {{\"name\":\"seed-pull\"}}\n  type: \"oci\"\n  url: \"oci://{SEED}/a.io/stable\""
                ),
            ),
        ),
        (
            flux("OCIRepository", " {url: 'oci://a.io:444/b', provider: aws, insecure: true, secretRef: {name: own}}"),
            flux(
                "OCIRepository",
                &format!(
                    " {{\"certSecretRef\": {{\"name\":\"seed-ca\"}}, url: \"oci://{SEED}/a.io__444/b\", provider: \"generic\", insecure: false, secretRef: {{name: \"seed-pull\"}}}}"
                ),
            ),
        ),
        (
            argo(
                "\n  sources:\n  - repoURL: https://a.io\n    chart: web\n  - {repoURL: b.io/c, chart: d/e}\n  - {repoURL: 'https://git.io/f', path: .}",
            ),
            argo(&format!(
                "\n  sources:\n  - repoURL: \"{SEED}/a.io\"\n    chart: web\n  - {{repoURL: \"{SEED}/b.io/c\", chart: d/e}}\n  - {{repoURL: 'https://git.io/f', path: .}}"
            )),
        ),
    ] {
        for line_end in ["\n", "\r\n"] {
            let [before, after] = [&before, &after].map(|own| own.replace('\n', line_end));
            assert_eq!(rewritten(&before).unwrap(), after);
            assert_eq!(rewritten(&after).unwrap(), after);
        }
    }
    let shared = argo(" {source: {repoURL: &url 'https://a.io', chart: web}, info: [*url]}");
    assert!(rewritten(&shared).unwrap_err().contains("cannot be changed in place"));
}
