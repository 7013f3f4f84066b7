//! `docker://` sources and `push`, against Debian's docker-registry.

use crate::sources::{entry, listed};
use libtest_mimic::Trial;
use ociseed_tests::certificates::{NO_AUTHORITIES, make_certificates, make_self_signed, self_signed_front};
use ociseed_tests::docker_registry::{BASIC_AUTH, DockerRegistry};
use ociseed_tests::layout::{APP, Layout, digest};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::proxy::{Proxy, Verdict};
use ociseed_tests::server::Server;
use ociseed_tests::stand_in::StandIn;
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::{Value, json};
use std::fs;

pub fn all() -> Vec<Trial> {
    tests![[Tools("docker-registry openssl socat crane oras")] =>
        a_round_trip_keeps_digests_and_referrers, passwords_come_from_docker_and_podman, a_token_service_is_asked,
        faults_are_retried_and_downloads_resume, a_broken_upload_ends_without_chunks_where_none_are_taken, an_index_that_lacks_children_is_reduced, referrers_come_from_the_api_too,
        a_self_signed_certificate_is_its_own_authority, a_machine_needs_no_authorities_of_its_own,
        a_proxy_is_used_for_all_but_loopback, client_certificates_come_from_flags_and_certs_d,
        a_payload_is_written_while_it_is_downloaded]
}

/// Two platforms, a signature of the index, and one of that signature.
fn signed() -> (Layout, Value, [Value; 2], [Value; 2]) {
    let mut layout = Layout::default();
    let children = ["amd64", "arm64"].map(|arch| layout.data_image(arch, 0, 700_000));
    let index = layout.index(&children.each_ref());
    let signature = layout.artifact("application/vnd.example.signature", b"", &index);
    let referrers = [layout.artifact("application/vnd.example.note", b"note", &signature), signature];
    layout.name(&index, APP);
    referrers.iter().for_each(|referrer| layout.list(referrer, Value::Null));
    (layout, index, children, referrers)
}

/// The flags and variables that open `registry`.
fn logged_in(registry: &DockerRegistry) -> String {
    format!("export DOCKER_CONFIG={0}; tls='--ca-file {0}ca.crt';", registry.file("").display())
}

fn a_round_trip_keeps_digests_and_referrers() {
    let ((mut layout, index, children, referrers), registry) = (signed(), DockerRegistry::secured());
    let cosign_tag = format!("{}.sig", digest(&index).replace(':', "-"));
    let cosigned = layout.data_image("unknown", 9, 10);
    layout.name(&cosigned, &format!("example.com/team/app:{cosign_tag}"));
    layout.name(&children[0], "nginx:1");
    let (login, address) = (logged_in(&registry), &registry.address);
    let push = format!("{login} $OCISEED push layout --to {address}/mirror $tls");
    let pushed = format!("{address}/mirror/{APP}");
    assert!(layout.shell(&push).ok().stdout.contains(&format!("{pushed}\n")));
    layout.shell(&push).ok().says(&["Sent 0 blobs"]);

    let ask = |script: &str| {
        layout.shell(&format!("{login} {script}")).env("SSL_CERT_FILE", registry.file("ca.crt")).ok().stdout
    };
    assert_eq!(ask(&format!("crane digest {pushed}")).trim(), digest(&index));
    assert_eq!(ask(&format!("crane digest {address}/mirror/docker.io/library/nginx:1")).trim(), digest(&children[0]));
    assert!(ask(&format!("oras discover --format json {pushed}")).contains(digest(&referrers[1])));

    let list: Vec<u8> =
        format!("\u{feff}# images\r\n\r\n{pushed}  # ours\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(layout.folder().join("list"), list).unwrap();
    layout.shell(&format!("{login} $OCISEED pack --images list --platform linux/arm64 $tls --to payload")).ok();
    let (server, repository) = (Server::cli([layout.folder().join("payload")]), "mirror/example.com/team/app");
    assert_eq!(server.digest(repository, "1").unwrap(), digest(&index));
    assert_eq!(server.digest(repository, &cosign_tag).unwrap(), digest(&cosigned));
    assert_eq!(children.each_ref().map(|child| server.digest(repository, digest(child)).is_some()), [false, true]);
    for (subject, referrer) in [(&index, &referrers[1]), (&referrers[1], &referrers[0])] {
        assert_eq!(
            server.get(&format!("/v2/{repository}/referrers/{}", digest(subject))).json()["manifests"][0]["digest"],
            referrer["digest"]
        );
    }
    layout.shell(&format!("{login} $OCISEED inspect docker://{pushed}x $tls")).fails(&["app:1x", "no such image"]);
    layout.shell(&format!("{login} $OCISEED inspect docker://{pushed}")).fails(&["--ca-file"]);
}

fn passwords_come_from_docker_and_podman() {
    let ((layout, _), registry) = (Layout::of_data(APP, 100), DockerRegistry::secured());
    let (address, ca) = (&registry.address, registry.file("ca.crt").display().to_string());
    layout.shell(&format!("{} $OCISEED push layout --to {address} --strip-host $tls", logged_in(&registry))).ok();
    let pull = format!("$OCISEED inspect docker://{address}/team/app:1 --ca-file {ca}");
    layout.shell(&pull).fails(&["denied access", "docker login"]);

    let helper = r#"mkdir bin; printf '#!/bin/sh\ncat >/dev/null\necho %s\n' "'"'{"Username":"user","Secret":"secret"}'"'" >bin/docker-credential-test; chmod +x bin/*"#;
    layout.shell(helper).ok();
    for (variable, file, content) in [
        (
            "XDG_RUNTIME_DIR=$PWD/a",
            "a/containers/auth.json",
            json!({"auths": {format!("{address}/team"): {"auth": BASIC_AUTH}}}),
        ),
        ("REGISTRY_AUTH_FILE=b/auth", "b/auth", json!({"auths": {address: {"auth": BASIC_AUTH}}})),
        ("DOCKER_CONFIG=c", "c/config.json", json!({"credHelpers": {address: "test"}})),
        ("DOCKER_CONFIG=d", "d/config.json", json!({"auths": {address: {}}, "credsStore": "test"})),
        ("DOCKER_CONFIG=e", "e/config.json", json!({"auths": {address: {"auth": ""}}, "credsStore": "test"})),
        // The file's own password is stale.
        ("DOCKER_CONFIG=f", "f/config.json", json!({"auths": {address: {"auth": "YTpi"}}, "credsStore": "test"})),
    ] {
        layout
            .shell(&format!(
                "mkdir -p $(dirname {file}); echo '{content}' >{file}; PATH=$PWD/bin:$PATH {variable} {pull}"
            ))
            .ok();
    }
    layout.shell(&format!("DOCKER_CONFIG=d {pull}")).fails(&["denied access", "d/config.json"]);
}

fn a_proxy_is_used_for_all_but_loopback() {
    let ((layout, _), registry) = (Layout::of_data(APP, 100), StandIn::default());
    let proxy = Proxy::to(&registry.address);
    let push = |to: &str| {
        layout.shell(&format!("NO_PROXY= no_proxy= ALL_PROXY=http://{} $OCISEED push layout --to {to}", proxy.address))
    };
    push(&format!("{} --plain-http", registry.address)).ok();
    assert_eq!(proxy.count(|_| true), 0);
    push("registry.test --plain-http=registry.test").ok().says(&["Sent 0 blobs"]);
    assert!(proxy.count(|request| request.path.starts_with("http://registry.test/")) > 0);
    push("registry.test --plain-http=other.test").fails(&["--plain-http"]);
    assert_eq!(proxy.count(|request| request.method == "CONNECT"), 1);
}

fn client_certificates_come_from_flags_and_certs_d() {
    let (layout, _) = Layout::of_data(APP, 100);
    let registry = DockerRegistry::start(|folder, config| {
        make_certificates(folder);
        let [certificate, key, authority] = ["server.crt", "server.key", "ca.crt"].map(|name| folder.join(name));
        config["http"]["tls"] = json!({"certificate": certificate, "key": key, "clientcas": [authority]});
    });
    layout.shell("cp $0/*.{crt,key} .; cat server.{crt,key} >both.pem").arg(registry.file("")).ok();
    let push = |before: &str, flags: &str| {
        let mut push = layout.shell(&format!("{before}\n$OCISEED push layout --to $R {flags}"));
        push.env("R", &registry.address).env("XDG_CONFIG_HOME", "config").env("DOCKER_CONFIG", "docker");
        push
    };
    push("", "--ca-file ca.crt").fails(&["--cert-file"]);
    push("", "--ca-file ca.crt --cert-file server.crt").fails(&["no unencrypted private key", "--key-file"]);
    push("", "--ca-file ca.crt --cert-file server.crt --key-file server.key").ok();
    push("", "--ca-file $R=ca.crt --cert-file $R=both.pem --cert-file ca.crt").ok();
    push("", "--ca-file other.test=ca.crt --cert-file both.pem").fails(&["UnknownIssuer"]);
    for tool in ["config/containers", "docker"] {
        let folder = format!("{tool}/certs.d/$R");
        let install = format!(
            "mkdir -p {folder}; cp ca.crt {folder}; cp server.crt {folder}/own.cert; cp server.key {folder}/own.key"
        );
        push(&format!("rm -rf config; {install}"), "").ok();
    }
}

fn a_token_service_is_asked() {
    let ((layout, image), registry) = (Layout::of_data(APP, 100), DockerRegistry::plain());
    let proxy = Proxy::to(&registry.address);
    let (tls_address, _tls) = self_signed_front(layout.folder(), &format!("TCP:{}", proxy.address));
    for (scheme, address, flags) in
        [("http", &proxy.address, "--plain-http"), ("https", &tls_address, "--ca-file self.crt")]
    {
        let challenge =
            format!("401 No\r\nWWW-Authenticate: Bearer realm=\"{scheme}://{address}/token\",service=\"test\"\r\n\r\n");
        proxy.set(move |request| match (request.path.starts_with("/token"), request.header("authorization")) {
            (true, Some(given)) if given.ends_with(BASIC_AUTH) && request.path.contains("team%2Fapp") => {
                Verdict::Answer("200 OK\r\n\r\n{\"token\": \"granted\"}".into())
            }
            (false, Some("Bearer granted")) => Verdict::Pass,
            _ => Verdict::Answer(challenge.clone()),
        });
        let push = format!("$OCISEED push layout --to {address} --strip-host {flags}");
        layout.shell(&push).fails(&["denied access"]);
        let logins = json!({"auths": {address: {"auth": BASIC_AUTH}}});
        fs::write(layout.folder().join("config.json"), logins.to_string()).unwrap();
        let inspect = format!("$OCISEED inspect docker://{address}/team/app:1 -o json {flags}");
        assert!(
            layout.shell(&format!("export DOCKER_CONFIG=.; {push}; {inspect}")).ok().stdout.contains(digest(&image))
        );
    }
}

fn faults_are_retried_and_downloads_resume() {
    let ((layout, image), registry) = (Layout::of_data(APP, 3 << 20), DockerRegistry::plain());
    let proxy = Proxy::to(&registry.address);
    let mut seen = std::collections::BTreeSet::new();
    // Each kind of request fails the first time, and every download breaks off.
    proxy.set(move |request| {
        match (
            seen.insert((request.method.clone(), request.path.split("uploads/").next().unwrap().to_owned())),
            seen.len() % 3,
        ) {
            (true, 0) => Verdict::Status(503),
            (true, 1) => Verdict::Status(429),
            (true, _) => Verdict::Drop,
            (false, _) => Verdict::CutAnswer(1 << 20),
        }
    });
    let name = format!("{}/{APP}", proxy.address);
    layout.shell(&format!("$OCISEED push layout --to {} --plain-http", proxy.address)).ok();
    assert_eq!(listed(&layout, &format!("docker://{name} --plain-http")), [entry(&name, &image)]);
    assert_eq!(proxy.count(|request| request.header("range").is_some()), 3);
    layout.shell(&format!("$OCISEED inspect docker://{}/{APP}", registry.address)).fails(&["--plain-http"]);

    let layer = layout.first_layer(&image);
    layout.shell(&format!("printf XX | dd of={} bs=1 seek=50 conv=notrunc", layout.file_of(&layer).display())).ok();
    layout
        .shell(&format!("$OCISEED push layout --to {}/corrupt --plain-http", registry.address))
        .fails(&[digest(&layer), "does not match"]);
}

fn a_broken_upload_ends_without_chunks_where_none_are_taken() {
    let ((layout, image), registry) = (Layout::of_data(APP, 3 << 20), DockerRegistry::plain());
    let (proxy, mut breaks) = (Proxy::to(&registry.address), 0..2);
    proxy.set(move |request| match request.method.as_str() {
        "PATCH" => Verdict::Status(405),
        _ if request.body.len() > 3 << 20 && breaks.next().is_some() => Verdict::Drop,
        _ => Verdict::Pass,
    });
    layout.shell(&format!("$OCISEED push layout --to {} --plain-http", proxy.address)).ok();
    assert_eq!(proxy.count(|request| request.method == "PATCH"), 1);
    let name = format!("{}/{APP}", registry.address);
    assert_eq!(listed(&layout, &format!("docker://{name} --plain-http")), [entry(&name, &image)]);
}

fn an_index_that_lacks_children_is_reduced() {
    let ((layout, index, children, _), registry) = (signed(), DockerRegistry::plain());
    let push = format!("$OCISEED push layout --platform linux/arm64 --to {} --plain-http -o json", registry.address);
    let pushed = layout.shell(&push).ok().says(&["only the platforms that are present (linux/arm64)"]).json()["images"]
        [0]
    .clone();
    assert_ne!(pushed["digest"], index["digest"]);
    let name = pushed["pull"].as_str().unwrap();
    assert_eq!(layout.shell(&format!("crane manifest {name}")).ok().json()["manifests"], json!([children[1]]));
    assert_eq!(layout.shell(&format!("crane digest {name}")).ok().stdout.trim(), digest(&pushed));
}

fn referrers_come_from_the_api_too() {
    let (layout, index, _, referrers) = signed();
    let origin = Server::cli([layout.path()]);
    let name = format!("{}/team/app@{}", origin.address, digest(&index));
    assert_eq!(listed(&layout, &format!("docker://{name} --plain-http")), [entry(&name, &index)]);
    let files = layout
        .shell(&format!("$OCISEED pack docker://{name} --plain-http --to payload; cat payload/chunk-* | tar tz"))
        .ok()
        .stdout;
    assert!(referrers.iter().all(|referrer| files.contains(&digest(referrer)[7..])));
}

fn a_self_signed_certificate_is_its_own_authority() {
    let (layout, image) = Layout::of_data(APP, 700_000);
    let registry = DockerRegistry::secured_with("self", make_self_signed);
    let (address, login) = (&registry.address, format!("export DOCKER_CONFIG={};", registry.file("").display()));
    let trust = format!("--ca-file {}", registry.file("self.crt").display());
    let push = |flags: &str| layout.shell(&format!("{login} $OCISEED push layout --to {address} {flags}"));
    push("").fails(&["UnknownIssuer", "--ca-file"]);
    make_self_signed(layout.folder());
    push("--ca-file self.crt").fails(&["UnknownIssuer"]);
    push(&trust).ok();

    let mut inspect = layout.shell(&format!("{login} $OCISEED inspect docker://{address}/{APP} -o json"));
    assert!(inspect.env("SSL_CERT_FILE", registry.file("self.crt")).ok().stdout.contains(digest(&image)));
    let by_name = address.replace("127.0.0.1", "localhost");
    layout.shell(&format!("$OCISEED inspect docker://{by_name}/{APP} {trust}")).fails(&["a name that its certificate"]);
}

fn a_machine_needs_no_authorities_of_its_own() {
    let ((layout, _), plain, secured) = (Layout::of_data(APP, 100), DockerRegistry::plain(), DockerRegistry::secured());
    let push = |to: &DockerRegistry, flags: &str| {
        layout.shell(&format!("{} $OCISEED push layout --to {} {flags}", logged_in(&secured), to.address))
    };
    push(&plain, "--plain-http").envs(NO_AUTHORITIES).ok();
    push(&secured, "").envs(NO_AUTHORITIES).fails(&["--ca-file"]);
    push(&secured, "$tls").envs(NO_AUTHORITIES).ok();
}

fn a_payload_is_written_while_it_is_downloaded() {
    let ((layout, image), registry) = (Layout::of_data(APP, 12 << 20), DockerRegistry::plain());
    layout.shell(&format!("$OCISEED push layout --plain-http --strip-host --to {}", registry.address)).ok();
    let layer = layout.first_layer(&image);
    let pack = |from: &str| {
        format!("exec $OCISEED pack docker://{APP} --from-mirror example.com=http://{from} --to stick/seed")
    };
    for cache in ["--no-cache", ""] {
        let proxy = Proxy::to(&registry.address);
        // The layer breaks off, and its rest does not come for as long as `hold` lives.
        let ((hold, held), layer) = (std::sync::mpsc::channel::<()>(), digest(&layer).to_owned());
        proxy.set(move |request| match (request.path.ends_with(&layer), request.header("range")) {
            (false, _) => Verdict::Pass,
            (true, None) => Verdict::CutAnswer(10 << 20),
            (true, Some(_)) => held.recv().map_or(Verdict::Drop, |()| Verdict::Pass),
        });
        let packing = layout.shell(&format!("{} {cache}", pack(&proxy.address))).start();
        eventually("a chunk", || {
            layout.shell("ls stick/.ociseed-partial-*/chunk-000001").outcome().is_ok().then_some(())
        });
        packing.signal(libc::SIGINT);
        packing.wait().exits(130);
        drop(hold);
        assert_eq!(layout.shell("ls -A stick 2>/dev/null || true").ok().stdout, "");
    }
    assert_eq!(
        layout.shell(&pack(&registry.address)).ok().stdout,
        layout.shell("$OCISEED pack layout --to direct").ok().stdout
    );
}
