//! TLS between agents on loopback, and from other clients to them.

use libtest_mimic::Trial;
use ociseed_registry::http::{ACCESS_PATH, Access, CERTIFICATE_PATH};
use ociseed_tests::certificates::self_signed_front;
use ociseed_tests::layout::{Layout, digest, scratch};
use ociseed_tests::process::{Run, eventually, free_port};
use ociseed_tests::replica::Replica;
use ociseed_tests::secrets::{self, LOGIN};
use ociseed_tests::server::{Server, serve_arguments};
use ociseed_tests::tools::{HOST_ARCH, Need::*, agent, agent_path, command};
use ociseed_tests::{http, tests};
use std::io::Read;
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

pub fn all() -> Vec<Trial> {
    let mut trials = tests![[Injector(HOST_ARCH), Tools("openssl socat curl")] =>
        only_a_server_with_the_seeds_certificate_gets_the_password, a_key_changes_under_a_running_replica,
        plain_http_is_refused_where_tls_is_required, a_replica_copies_in_clear_only_when_the_cli_says_so,
        a_new_relay_takes_the_port_of_the_old, an_unreadable_blob_ends_only_its_own_download];
    trials.extend(tests![[Injector("arm64"), Tools("openssl qemu-aarch64-static")] => the_arm64_agent_speaks_tls]);
    trials.extend(
        tests![[Injector(HOST_ARCH), Tools("openssl skopeo unshare"), Root] => crios_library_verifies_tls_on_loopback],
    );
    trials.extend(tests![[Injector("amd64")] => a_keys_file_makes_render_give_the_same_seed_again]);
    trials
}

const MANIFEST: &str = "/v2/a.io/app/manifests/1";

/// An image, and the files of the Secrets.
fn seed() -> Layout {
    let (layout, _) = Layout::of_data("a.io/app:1", 3 << 20);
    secrets::make(layout.folder());
    layout
}

fn replica(mut agent: Command, seed: &Layout) -> Server {
    serve_arguments(&mut agent, &seed.pack(), &seed.folder().join("data"));
    Server::of(agent.words("--access rules --key replica.pem").current_dir(seed.folder()))
}

fn start_relay(mut agent: Command, seed: &Layout, address: String, to: &str) -> Server {
    agent.words(&format!("relay {address} {} --access rules", to.replace(':', " "))).current_dir(seed.folder());
    Server { process: agent.start(), address }
}

fn relay(agent: Command, seed: &Layout, to: &str) -> Server {
    let mut relay = start_relay(agent, seed, format!("127.0.0.1:{}", free_port()), to);
    relay.process.after("relaying");
    relay
}

fn can_pull(seed: &Layout, relay: &Server) -> bool {
    seed.shell(&format!("curl -fsS --noproxy '*' http://{}{MANIFEST}", relay.address)).outcome().is_ok()
}

fn set_rules(seed: &Layout, replica: &Server, lines: &str) {
    secrets::set_rules(seed.folder(), lines);
    let version = Access::version_of(&std::fs::read_to_string(seed.folder().join("rules")).unwrap());
    eventually("the rules to arrive", || replica.get(ACCESS_PATH).body.starts_with(version.as_bytes()).then_some(()));
}

/// Takes connections, and keeps the first bytes of each.
fn eavesdropper() -> (String, Arc<Mutex<Vec<Vec<u8>>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let heard = Arc::new(Mutex::new(Vec::new()));
    let shared = heard.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut bytes = vec![0; 4096];
            let count = stream.read(&mut bytes).unwrap_or(0);
            shared.lock().unwrap().push(bytes[..count].to_vec());
        }
    });
    (address, heard)
}

fn only_a_server_with_the_seeds_certificate_gets_the_password() {
    let seed = seed();
    let genuine = replica(agent(), &seed);
    assert!(can_pull(&seed, &relay(agent(), &seed, &genuine.address)));

    let (plain, heard) = eavesdropper();
    assert!(!can_pull(&seed, &relay(agent(), &seed, &plain)));
    let openings = std::mem::take(&mut *heard.lock().unwrap());
    assert!(!openings.is_empty());
    for opening in openings {
        assert!(opening.starts_with(b"\x16\x03") && !String::from_utf8_lossy(&opening).contains(LOGIN));
    }

    // It passes on to the eavesdropper whatever it can decrypt.
    let (impostor, _socat) = self_signed_front(seed.folder(), &format!("TCP:{plain}"));
    let mut misled = relay(agent(), &seed, &impostor);
    assert!(!can_pull(&seed, &misled));
    misled.process.after("does not have the seed's certificate");
    assert!(heard.lock().unwrap().iter().all(Vec::is_empty));
}

/// The new certificate has run out, as any has for a node whose clock is far enough off.
fn a_key_changes_under_a_running_replica() {
    let seed = seed();
    let replica = replica(agent(), &seed);
    let relay = relay(agent(), &seed, &replica.address);
    let old = secrets::certificate(seed.folder());
    let renew = "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=new -keyout new.key |
        openssl x509 -req -days -1 -CA ca.crt -CAkey ca.key -extfile <(echo subjectAltName=DNS:a) >new.crt
        cat new.crt new.key >next; mv next replica.pem";
    seed.shell(renew).ok();
    let new = secrets::certificate(seed.folder());
    eventually("the new key", || (replica.get(CERTIFICATE_PATH).body == new.as_bytes()).then_some(()));
    assert!(!can_pull(&seed, &relay), "the same authority is not enough");
    set_rules(&seed, &replica, &format!("certificate {old}\ncertificate {new}"));
    assert!(can_pull(&seed, &relay));

    seed.shell("echo damaged >next; mv next replica.pem").ok();
    set_rules(&seed, &replica, &format!("certificate {new}"));
    assert!(can_pull(&seed, &relay));
}

/// A page beyond the end of a mapped file fails as one on a bad sector does.
fn an_unreadable_blob_ends_only_its_own_download() {
    let (seed, image) = Layout::of_data("a.io/app:1", 48 << 20);
    secrets::make(seed.folder());
    let layer = seed.first_layer(&image);
    let mut replica = replica(agent(), &seed);
    // The reader holds the download up, until the replica sleeps on its full socket.
    let script = format!(
        "set +e; curl -sS --noproxy '*' --cacert ca.crt https://{address}/v2/a.io/app/blobs/{blob} | {{
           head -c 1 >/dev/null; sleep 1; until grep -q '^State:.S' /proc/{pid}/status; do sleep 0.1; done
           truncate -s 0 data/blobs/sha256/{hex}; cat >/dev/null; }}
         exit ${{PIPESTATUS[0]}}",
        address = replica.address,
        blob = digest(&layer),
        hex = &digest(&layer)[7..],
        pid = replica.process.id()
    );
    seed.shell(&script).outcome().says(&["curl: ("]);
    assert!(!replica.process.has_ended());
    let relay = relay(agent(), &seed, &replica.address);
    eventually("the blob to be mended", || {
        let blob = relay.get(&format!("/v2/a.io/app/blobs/{}", digest(&layer)));
        (blob.body == seed.bytes_of(&layer)).then_some(())
    });
}

fn plain_http_is_refused_where_tls_is_required() {
    let seed = seed();
    let replica = replica(agent(), &seed);
    // Only 127.0.0.1 counts as a port-forward.
    let status = |scheme: &str, login: &str, path: &str| {
        let curl = "curl -s --noproxy '*' --interface 127.0.0.6 --cacert ca.crt -o /dev/null -w '%{http_code}'";
        seed.shell(&format!("{curl} {scheme}://{login}{}{path}", replica.address)).ok().stdout
    };
    let statuses = || {
        [("http", ""), ("http", "ociseed:sesame@"), ("https", ""), ("https", "ociseed:sesame@")]
            .map(|(scheme, login)| status(scheme, login, MANIFEST))
    };
    assert_eq!(statuses(), ["401", "200", "401", "200"]);
    set_rules(&seed, &replica, "tls required");
    assert_eq!(statuses(), ["403", "403", "401", "200"]);
    assert_eq!(status("http", "", "/v2/_ociseed/seed/ready"), "200");
    assert_eq!(replica.get(MANIFEST).status, 200);
}

fn a_replica_copies_in_clear_only_when_the_cli_says_so() {
    let seed = seed();
    let with_tls = replica(agent(), &seed);
    let without_tls = Server::injector(&seed.pack(), &seed.folder().join("other-data"));
    let index = ociseed_registry::digest::Digest::of(&with_tls.get("/v2/_ociseed/seed/index").body);
    let flags = format!("--access {0}/rules --key {0}/replica.pem", seed.folder().display());
    let stage = |first: &str, from: &str| {
        Replica::start_with(scratch(), &flags).converse(&format!("{first}stage {index} {from}\nserve {index} 1\n"))
    };
    assert!(stage("", &with_tls.address).ends_with("staged\ndone\n"));
    assert!(stage("", &without_tls.address).contains("\nerror "));
    assert!(stage(&format!("unencrypted {}\n", without_tls.address), &without_tls.address).ends_with("staged\ndone\n"));

    // A replica that does not ask for the password is not sent it.
    let (address, heard) = eavesdropper();
    stage(&format!("unencrypted {address}\n"), &address);
    let request = String::from_utf8(heard.lock().unwrap().concat()).unwrap();
    assert!(request.starts_with("GET ") && !request.contains(LOGIN), "{request}");
}

fn a_new_relay_takes_the_port_of_the_old() {
    let seed = seed();
    let replica = replica(agent(), &seed);
    let old = relay(agent(), &seed, &replica.address);
    let layer = old.get(MANIFEST).json()["layers"][0].take();
    let mut new = start_relay(agent(), &seed, old.address.clone(), &replica.address);
    new.process.after("waiting for the last relay");

    let mut download = std::net::TcpStream::connect(&old.address).unwrap();
    let request = http::request_text("GET", &format!("/v2/a.io/app/blobs/{}", digest(&layer)), &[]);
    std::io::Write::write_all(&mut download, request.as_bytes()).unwrap();
    download.read_exact(&mut [0; 10]).unwrap();
    old.process.signal(libc::SIGTERM);
    new.process.after("relaying");
    assert!(can_pull(&seed, &new));
    let mut rest = Vec::new();
    download.read_to_end(&mut rest).unwrap();
    assert!(rest.ends_with(&seed.bytes_of(&layer)));
    old.process.wait().exits(0);
}

fn the_arm64_agent_speaks_tls() {
    let arm64 = || {
        let mut qemu = command("qemu-aarch64-static");
        qemu.arg(agent_path("arm64"));
        qemu
    };
    let seed = seed();
    let replica = replica(arm64(), &seed);
    let relay = relay(arm64(), &seed, &replica.address);
    let layer = relay.get(MANIFEST).json()["layers"][0].take();
    assert!(relay.get(&format!("/v2/a.io/app/blobs/{}", digest(&layer))).body == seed.bytes_of(&layer));
}

/// skopeo reads `registries.conf.d` and `certs.d` with the same library as CRI-O.
fn crios_library_verifies_tls_on_loopback() {
    let seed = seed();
    seed.pack();
    secrets::set_rules(seed.folder(), &format!("certificate {}\ntls loopback", secrets::certificate(seed.folder())));
    // In a network of its own, so that a pull that misses the mirror goes nowhere.
    let script = r#"ip link set lo up; export HOME=$PWD; unset XDG_CONFIG_HOME
        config=$HOME/.config/containers; mkdir -p $config; : >$config/registries.conf
        "$0" serve --chunks payload --data data --listen 127.0.0.1:5000 --access rules --key replica.pem & replica=$!
        "$0" relay 127.0.0.1:5051 127.0.0.1 5000 --access rules & trap "kill $replica $!" EXIT
        curl -fs --noproxy '*' --retry 5 --retry-all-errors -o /dev/null http://127.0.0.1:5051/v2/
        "$0" mirror cri-o $config/registries.conf.d a/b 127.0.0.1:5051 a.io --authority ca.crt
        grep -c insecure $config/registries.conf.d/* || :
        skopeo copy -q --insecure-policy docker://a.io/app:1 dir:copy && echo pulled
        rm -r $config/certs.d
        skopeo inspect --raw docker://a.io/app:1 || echo refused"#;
    let outcome =
        seed.shell(r#"unshare --net bash -euo pipefail -c "$0" "$1""#).arg(script).arg(agent_path(HOST_ARCH)).ok();
    assert_eq!(outcome.says(&["unknown authority"]).stdout, "0\npulled\nrefused\n");
}

fn a_keys_file_makes_render_give_the_same_seed_again() {
    let (layout, _) = Layout::of_data("a.io/app:1", 10);
    layout.shell("echo a-password-that-is-long-enough >password").ok();
    let render = |flags: &str| {
        layout.shell(&format!("$OCISEED render layout --carrier a.io/c:1 --password-file password {flags}"))
    };
    let first = render("--keys-file keys").ok().never_says("--keys-file").stdout;
    assert_eq!(layout.shell("stat -c %a keys").ok().stdout, "600\n");
    assert!(render("--keys-file keys").ok().stdout == first);
    assert!(render("").ok().says(&["--keys-file"]).stdout != first);
    for flags in ["--keys-file keys -n other", "--keys-file password"] {
        render(flags).fails(&["does not hold the keys of the seed"]);
    }
}
