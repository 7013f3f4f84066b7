//! The running injector stays up, whatever its clients and its surroundings do.

use libtest_mimic::Trial;
use ociseed_registry::digest::Digest;
use ociseed_tests::http::{Response, connect, exchange, request_text};
use ociseed_tests::layout::{APP, Layout, digest};
use ociseed_tests::process::{Run, eventually, free_port};
use ociseed_tests::server::{Server, serve_arguments};
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*, command, injector, injector_path};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

pub fn all() -> Vec<Trial> {
    let mut trials = tests![[Injector(HOST_ARCH)] =>
        hangs_up_on_idle_slow_and_stalled_clients, answers_what_is_not_http_with_400, a_thousand_pulls_get_the_right_bytes,
        survives_running_out_of_descriptors, survives_its_standard_error, logs_each_request_unless_quiet, stops_within_a_bound];
    trials
        .extend(tests![[Injector(HOST_ARCH), Root, Tools("unshare pgrep")] => finishes_downloads_on_sigterm_as_pid_1]);
    trials
}

struct Fixture {
    server: Server,
    /// A request for the layer, and the layer's digest.
    pull: String,
    layer: String,
    _layout: Layout,
}

fn fixture(mut injector: Command, size: usize) -> Fixture {
    let (layout, image) = Layout::of_data(APP, size);
    let layer = digest(&layout.first_layer(&image)).to_owned();
    let server = Server::of(serve_arguments(&mut injector, &layout.pack(), &layout.folder().join("data")));
    Fixture { server, pull: request_text("GET", &format!("/v2/team/app/blobs/{layer}"), &[]), layer, _layout: layout }
}

impl Fixture {
    /// Has had its headers, and reads no more.
    fn begin_pull(&self) -> impl Read + use<> {
        let mut connection = connect(&self.server.address, self.pull.as_bytes());
        assert_eq!(Response::read_head(&mut connection).status, 200);
        connection
    }

    fn is_whole(&self, mut rest: impl Read) -> bool {
        let mut body = Vec::new();
        rest.read_to_end(&mut body).is_ok() && Digest::of(&body).as_str() == self.layer
    }

    fn sockets(&self) -> usize {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", self.server.process.id())).unwrap().flatten();
        descriptors
            .filter(|entry| {
                entry.path().read_link().is_ok_and(|target| target.to_string_lossy().starts_with("socket:"))
            })
            .count()
    }
}

fn hangs_up_on_idle_slow_and_stalled_clients() {
    let fixture = fixture(injector(), 32 << 20);
    let (address, listening) = (&fixture.server.address, fixture.sockets());
    let (_idle, stalled, mut patient) = (connect(address, b""), fixture.begin_pull(), fixture.begin_pull());
    let mut slow = connect(address, b"GET /v2/ HTTP/1.1\r\nX: ");
    let mut taken = Vec::new();
    eventually("all but the client that makes progress to be dropped", || {
        let _ = slow.get_mut().write_all(b"a");
        patient.by_ref().take(50_000).read_to_end(&mut taken).unwrap();
        (taken.len() > 1 << 20 && fixture.sockets() == listening + 1).then_some(())
    });
    assert!(!fixture.is_whole(stalled));
    assert!(fixture.is_whole(taken.chain(patient)));
}

fn answers_what_is_not_http_with_400() {
    let fixture = fixture(injector(), 1000);
    let address = &fixture.server.address;
    let client_hello = [&[0x16, 3, 1, 7, 0, 1, 0, 6, 0xfc, 3, 3][..], &[0x5a; 1786]].concat();
    for opening in [&client_hello[..], &client_hello[..5], b"GET  /v2/\r\n\r\n"] {
        let mut status_line = [0; 12];
        connect(address, opening).read_exact(&mut status_line).unwrap();
        assert_eq!(&status_line, b"HTTP/1.1 400");
    }
    assert_eq!(fixture.server.request("GET", "/v2/", &[&format!("X: {}", "a".repeat(100_000))]).status, 431);
    let upload = request_text("PUT", "/v2/team/app/manifests/2", &["Content-Length: 3000000"]) + &"a".repeat(3_000_000);
    assert_eq!(exchange(address, upload.as_bytes()).status, 405);
    for path in
        ["/v2/team/app/blobs/../../../index.json", "/v2/team/app/blobs/sha256:..%2f..%2findex.json", "/index.json"]
    {
        assert!(matches!(fixture.server.get(path).status, 400 | 404), "{path}");
    }
    assert!(fixture.is_whole(fixture.begin_pull()));
}

fn a_thousand_pulls_get_the_right_bytes() {
    let limit = libc::rlimit { rlim_cur: 4096, rlim_max: 4096 };
    // SAFETY: the pointer is to a valid `rlimit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit) }, 0);
    let fixture = fixture(injector(), 300_000);
    let pulls: Vec<_> = (0..1000).map(|_| fixture.begin_pull()).collect();
    assert!(pulls.into_iter().all(|pull| fixture.is_whole(pull)));
}

fn survives_running_out_of_descriptors() {
    let mut limited = command("bash");
    limited.args(["-c", r#"ulimit -n 24; exec "$0" "$@""#]).arg(injector_path(HOST_ARCH).unwrap());
    let fixture = fixture(limited, 1000);
    let _squatters: Vec<_> = (0..40).map(|_| connect(&fixture.server.address, b"")).collect();
    assert!(fixture.is_whole(fixture.begin_pull()));
}

fn survives_its_standard_error() {
    let (layout, _) = Layout::of_data(APP, 1000);
    layout.pack();
    // Closed, a pipe that nobody holds, and a pipe that nobody reads.
    for (redirection, keeps_pipe) in [("2>&-", false), ("", false), ("", true)] {
        let address = format!("127.0.0.1:{}", free_port());
        let mut script =
            layout.shell(&format!(r#"exec "$0" serve --chunks payload --data data --listen {address} {redirection}"#));
        let mut child = script.arg(injector_path(HOST_ARCH).unwrap()).stderr(Stdio::piped()).spawn().unwrap();
        let _pipe = child.stderr.take().filter(|_| keeps_pipe);
        let requests = std::panic::catch_unwind(|| {
            eventually("the injector to listen", || TcpStream::connect(&address).ok());
            let request = request_text("GET", &format!("/{}", "a".repeat(300)), &[]);
            (0..600).for_each(|_| assert_eq!(exchange(&address, request.as_bytes()).status, 404));
        });
        child.kill().unwrap();
        child.wait().unwrap();
        requests.unwrap();
    }
}

fn logs_each_request_unless_quiet() {
    for (flags, expected) in [("", vec!["127.0.0.1 GET /v2/ 200 2"]), ("--quiet", Vec::new())] {
        let mut command = injector();
        command.words(flags);
        let server = fixture(command, 1000).server;
        server.get("/v2/");
        server.process.signal(libc::SIGTERM);
        assert_eq!(server.process.wait().exits(0).stderr.lines().skip(1).collect::<Vec<_>>(), expected);
    }
}

fn stops_within_a_bound() {
    let fixture = fixture(injector(), 32 << 20);
    let _stalled = fixture.begin_pull();
    let started = std::time::Instant::now();
    fixture.server.process.signal(libc::SIGTERM);
    fixture.server.process.wait().exits(0);
    // That is a seed pod's grace period, after which the kubelet kills it.
    assert!(started.elapsed() < Duration::from_secs(10), "{:?}", started.elapsed());
}

fn finishes_downloads_on_sigterm_as_pid_1() {
    let mut first = command("unshare");
    first.words("--pid --kill-child").arg(injector_path(HOST_ARCH).unwrap());
    let mut fixture = fixture(first, 32 << 20);
    let (mut idle, pull) = (connect(&fixture.server.address, b""), fixture.begin_pull());
    let child = command("pgrep").arg("-P").arg(fixture.server.process.id().to_string()).ok().stdout;
    command("kill").arg(child.trim()).ok();

    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
    assert!(TcpStream::connect(&fixture.server.address).is_err());
    std::thread::sleep(Duration::from_millis(500));
    assert!(!fixture.server.process.has_ended());
    assert!(fixture.is_whole(pull));
    fixture.server.process.wait().exits(0);
}
