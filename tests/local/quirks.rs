//! `pack` and `push` under what real registries are reported to do.

use libtest_mimic::Trial;
use ociseed_tests::layout::{Layout, digest, noise};
use ociseed_tests::process::Run;
use ociseed_tests::proxy::{Proxy, Verdict};
use ociseed_tests::stand_in::Quirk::{self, *};
use ociseed_tests::stand_in::{IDENTITY_TOKEN, QUOTA_MESSAGE, StandIn};
use ociseed_tests::tests;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::process::Command;

const SHARED_BYTES: usize = 2_500_000;

pub fn all() -> Vec<Trial> {
    tests![[] =>
        each_quirk_alone, all_quirks_together, errors_quote_the_registry, a_throttled_host_is_left_alone,
        a_lookup_spares_the_quota, a_name_that_redirects_gets_no_password]
}

/// Two repositories that share a layer. One image has a cosign tag and five referrers.
pub struct Site {
    pub layout: Layout,
    pub registry: StandIn,
    pub app: Value,
}

impl Site {
    pub fn new() -> Self {
        let mut layout = Layout::default();
        let shared = layout.layer(&[("shared", &noise(0, SHARED_BYTES))]);
        let [app, tool] =
            ["app", "tool"].map(|name| layout.image("amd64", &[shared.clone(), layout.layer(&[(name, b"")])]));
        layout.name(&app, "a.io/team/app:1");
        layout.name(&tool, "a.io/team/tool:1");
        layout.name(
            &layout.data_image("unknown", 1, 10),
            &format!("a.io/team/app:{}.sig", digest(&app).replace(':', "-")),
        );
        (0..5)
            .for_each(|number| layout.list(&layout.artifact("application/vnd.example", &[number], &app), Value::Null));
        layout.pack();
        Self { layout, registry: StandIn::default(), app }
    }

    /// `$R` is the registry. `push` fills it, and `pull` packs both images from it into `pulled`.
    pub fn run(&self, script: &str) -> Command {
        let functions = r#"
            push() { $OCISEED push layout --to $R --strip-host --plain-http "$@"; }
            pull() { $OCISEED pack docker://a.io/team/{app,tool}:1 --from-mirror a.io=http://$R --to pulled "$@"; }"#;
        let mut command = self.layout.shell(&format!("{functions}\n{script}"));
        command.env("R", &self.registry.address);
        command
    }

    /// What comes back is the payload that the layout gives, so no signature is lost.
    fn round_trip(&self, quirks: &[Quirk]) {
        let registry = &self.registry;
        registry.empty();
        registry.set(quirks);
        self.run("push").ok();
        let stored = registry
            .log("", "/uploads/")
            .into_iter()
            .filter(|own| own.status < 300)
            .map(|own| own.bytes)
            .sum::<usize>();
        assert_eq!(stored / SHARED_BYTES, if quirks.contains(&NoMount) { 2 } else { 1 }, "{quirks:?}");
        registry.set(quirks);
        self.run("push").ok().says(&["Sent 0 blobs"]);
        assert!(registry.log("P", "/v2/").is_empty(), "{quirks:?}: {:?}", registry.log("P", "/v2/"));
        registry.set(quirks);
        self.run("pull --no-cache; diff -r pulled payload").ok().never_says("warning");
    }
}

fn each_quirk_alone() {
    let site = Site::new();
    let alone = [
        Tokens,
        ForbiddenTags,
        ExpiredTags,
        PagedReferrers,
        NoReferrers,
        FewHeaders,
        NoHead,
        ImmutableTags,
        BodyCap,
        HangUp,
        NoMount,
    ];
    alone.into_iter().for_each(|quirk| site.round_trip(&[quirk]));
    for pair in [[Tokens, TokensLapse], [Tokens, BlobsElsewhere], [BodyCap, OddChunks]] {
        site.round_trip(&pair);
    }
}

fn all_quirks_together() {
    let site = Site::new();
    let all = [Tokens, TokensLapse, Throttle, TwoLevels, BlobsElsewhere, ImmutableTags, BodyCap, OddChunks, FewHeaders];
    site.round_trip(&[&all[..], &[ForbiddenTags, NoReferrers]].concat());
    site.round_trip(&[&all[..], &[ExpiredTags, PagedReferrers, NoHead]].concat());
}

fn errors_quote_the_registry() {
    let mut site = Site::new();
    let under = |quirks: &[Quirk], script: &str| {
        site.registry.set(quirks);
        site.run(script)
    };
    let deep = "$OCISEED push layout --to $R/site --plain-http";
    under(&[Tokens, TwoLevels], deep).fails(&["a.io/team/", "401 UNAUTHORIZED: no such namespace", "--flatten"]);
    let flat = under(&[Tokens, TwoLevels], &format!("{deep} --flatten")).ok();
    assert!(flat.stdout.contains(&format!("{}/site/tool:1\n", site.registry.address)));
    under(&[MustExist], "push").fails(&["NAME_UNKNOWN: create it first", "created before a push"]);
    under(&[], "push").ok();
    under(&[Quota], "pull").fails(&[
        "a.io/team/app:1",
        "a.io/team/tool:1",
        "TOOMANYREQUESTS",
        QUOTA_MESSAGE,
        "--from-mirror",
    ]);
    under(&[ExpiredTags], "pull docker://a.io/team/app:0").fails(&["app:0", "TAG_EXPIRED: it has expired"]);
    under(&[Tokens, OAuth], "pull")
        .fails(&["its token service answered 401 Unauthorized: who are you", "docker login"]);
    let logins = json!({"auths": {&site.registry.address: {"identitytoken": IDENTITY_TOKEN}}});
    under(&[Tokens, OAuth], &format!("echo '{logins}' >config.json; DOCKER_CONFIG=. pull")).ok();

    site.layout.clear();
    site.layout.name(&site.layout.data_image("amd64", 5, 10), "a.io/team/app:1");
    site.registry.set(&[ImmutableTags]);
    site.run("push").fails(&["TAG_INVALID: tags cannot change", "another image there", digest(&site.app)]);
    site.layout.name(&site.app, "b.io/other/app:2");
    site.registry.set(&[]);
    site.run("push --flatten").fails(&["a.io/team/app and b.io/other/app would both be", "leave out --flatten"]);
    assert!(site.registry.log("", "").is_empty());
}

fn a_throttled_host_is_left_alone() {
    let site = Site::new();
    site.run("push").ok();
    site.registry.set(&[Throttle]);
    site.run("pull").ok().says(&["asks for a pause of 2 s"]);
    // One for each image that was under way.
    let refused = site.registry.log("", "").iter().filter(|own| own.status == 429).count();
    assert!((1..=2).contains(&refused), "{refused}");

    let proxy = Proxy::to(&site.registry.address);
    proxy.set(|_| Verdict::Answer("429 No\r\nRetry-After: 21600\r\nContent-Length: 0\r\n\r\n".into()));
    site.run("pull").env("R", &proxy.address).fails(&["try again in 6h"]);
    assert_eq!(proxy.count(|_| true), 1);
}

fn a_lookup_spares_the_quota() {
    let (mut layout, registry) = (Layout::default(), StandIn::default());
    let arches = ["amd64", "arm64", "arm", "386", "ppc64le", "s390x", "riscv64", "mips64le"];
    let children = arches.map(|arch| layout.data_image(arch, 0, 10));
    let index = layout.index(&children.each_ref());
    layout.name(&index, "a.io/app:1");
    for (seed, signed) in (1..).zip(children.iter().chain([&index])) {
        layout.name(
            &layout.data_image("unknown", seed, 10),
            &format!("a.io/app:{}.sig", digest(signed).replace(':', "-")),
        );
    }
    layout.list(&layout.artifact("application/vnd.example", b"", &index), Value::Null);
    registry.set(&[NoReferrers]);
    layout.shell(&format!("$OCISEED push layout --to {} --plain-http", registry.address)).ok();

    let inspect = format!("$OCISEED inspect docker://{}/a.io/app:1 --plain-http --platform", registry.address);
    // The index, the image, a signature of each, the referrers' tag and the referrer. A second run has them all.
    for gets in [6, 0] {
        registry.set(&[Tokens, NoReferrers]);
        let listed = layout.shell(&format!("{inspect} linux/arm64 -o json")).ok().json();
        assert_eq!(listed["images"].to_string().matches(".sig").count(), 2);
        assert_eq!(registry.log("GET", "/manifests/").len(), gets);
        let all = registry.log("", "");
        let count = |method: &str, path: &str| {
            all.iter().filter(|exchange| exchange.method == method && exchange.path == path).count()
        };
        assert_eq!([count("GET", "/v2/"), count("GET", "/token")], [1, 1]);
        assert!((1..=5).contains(&count("HEAD", "/v2/")), "spare connections are opened once");
        assert!(BTreeSet::from_iter(all.iter().map(|own| own.connection)).len() < all.len());
    }
    layout
        .shell(&format!("{inspect} windows/amd64"))
        .fails(&["no image for windows/amd64", "linux/arm64, linux/mips64le"]);
}

fn a_name_that_redirects_gets_no_password() {
    let site = Site::new();
    site.run("push").ok();
    site.registry.set(&[Tokens]);
    let (front, behind) = (Proxy::to(&site.registry.address), site.registry.address.clone());
    front.set(move |request| Verdict::Answer(format!("307 On\r\nLocation: http://{behind}{}\r\n\r\n", request.path)));
    let logins = json!({"auths": {&front.address: {"auth": "YTpi"}}});
    site.run(&format!("echo '{logins}' >config.json; DOCKER_CONFIG=. pull; diff -r pulled payload"))
        .env("R", &front.address)
        .ok();
    assert!(front.count(|request| request.header("authorization").is_some()) > 0);
    assert!(
        site.registry.log("", "").iter().all(|own| !own.has_authorization || own.status != 401 && own.path != "/token")
    );
}
