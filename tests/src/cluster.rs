//! Starts and stops the real cluster and Docker engine of `testbed/`.

use crate::api::Api;
use crate::layout::scratch;
use crate::process::{Outcome, Run, Running, eventually, free_port};
use crate::proxy::Proxy;
use crate::tools::{self, command};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub const PAUSE: &str = "registry.k8s.io/pause:3.10";
/// Where seeds have their folders on a node.
pub const FOLDERS: &str = "/var/lib/kubelet/ociseed";

/// Dropping it ends every host, and deletes their state.
pub struct Testbed {
    name: String,
    port: u16,
    /// In place of all those that are tested.
    release: Option<String>,
    api: OnceLock<Api>,
    /// Another run of the tests waits its turn. One that was killed is cleaned up by the next.
    _turn: File,
}

impl Testbed {
    fn new(name: &str) -> Self {
        let name = format!("ociseed-test-{name}");
        let turn = File::create(format!("/var/tmp/{name}.lock")).unwrap();
        turn.lock().unwrap();
        let testbed = Self { name, port: free_port(), release: None, api: OnceLock::new(), _turn: turn };
        testbed.control().arg("down").ok();
        testbed
    }

    /// `flags` are those of `cluster up`.
    pub fn cluster(name: &str, flags: &str) -> Self {
        let testbed = Self::new(name);
        testbed.control().arg("up").words(flags).ok();
        testbed
    }

    /// Two nodes, of which the second has containerd 2.
    pub fn with_containerd_2(name: &str) -> Self {
        let mut testbed = Self::new(name);
        testbed.release =
            Some(format!("{} {}", tools::releases().pop().unwrap(), tools::setting("CONTAINERD_2_RELEASE")));
        testbed.control().arg("up").ok();
        assert_eq!(testbed.version_on("node2", "containerd --version | cut -d' ' -f3").0, 2);
        testbed
    }

    /// The engine of a Debian release. Its host is called `docker`, and published ports are inside that.
    pub fn docker(name: &str, release: &str, flags: &str) -> Self {
        let mut testbed = Self::new(name);
        testbed.release = Some(release.into());
        testbed.control().arg("docker").words(flags).ok();
        testbed
    }

    /// The first two numbers of what `script` prints on `host`.
    pub fn version_on(&self, host: &str, script: &str) -> (u32, u32) {
        let said = self.on(host, script).ok().stdout;
        let mut numbers = said.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
        (numbers.next().unwrap(), numbers.next().unwrap())
    }

    /// Its one host is called `host`.
    pub fn host(name: &str) -> Self {
        let testbed = Self::new(name);
        testbed.control().arg("host").ok();
        testbed
    }

    pub fn control(&self) -> Command {
        let mut script = command(tools::repository().join("tests/testbed/cluster"));
        script.env("TESTBED_NAME", &self.name).env("TESTBED_PORT", self.port.to_string());
        script.envs(self.release.iter().map(|release| ("TESTBED_RELEASES", release)));
        script
    }

    pub fn file(&self, name: &str) -> PathBuf {
        PathBuf::from("/var/tmp").join(&self.name).join(name)
    }

    /// Points `command` at this cluster and engine.
    pub fn aim(&self, mut command: Command) -> Command {
        command.env("KUBECONFIG", self.file("kubeconfig")).env("KUBECACHEDIR", self.file("cache"));
        // kubectl ends before it has much garbage.
        command.env("GOGC", "off");
        command.env("DOCKER_HOST", format!("unix://{}", self.file("docker.sock").display()));
        command
    }

    /// Runs a script inside a host.
    pub fn on(&self, host: &str, script: &str) -> Command {
        let mut exec = self.aim(self.control());
        exec.args(["exec", host, "bash", "-euo", "pipefail", "-c", script]).env("OCISEED", tools::ociseed_path());
        exec
    }

    /// Returns when `program` has ended. It stays so while its `.hold` file exists.
    fn hold(&self, host: &str, program: &str) {
        let end = "kill $pid; tail --pid $pid -s 0.1 -f /dev/null";
        self.on(host, &format!("touch /run/{program}.hold; pid=$(</run/{program}.pid); {end}")).ok();
    }

    /// Runs `action` with no scheduler. The next one reads every node before it places a pod.
    pub fn without_scheduler<T>(&self, action: impl FnOnce() -> T) -> T {
        self.hold("hub", "scheduler");
        let outcome = action();
        self.on("hub", "rm /run/scheduler.hold").ok();
        outcome
    }

    /// It stays down until [`Self::start_kubelet`].
    pub fn stop_kubelet(&self, node: &str) {
        self.hold(node, "kubelet");
    }

    /// Returns when the new kubelet has reported the node as ready.
    pub fn start_kubelet(&self, node: &str) {
        self.await_new_kubelets(&[node], |node| drop(self.on(node, "rm /run/kubelet.hold").ok()));
    }

    /// Starts nodes that were killed, and returns as [`Self::start_kubelet`] does.
    pub fn boot(&self, nodes: &[&str]) {
        self.await_new_kubelets(nodes, |node| {
            drop(self.control().args(["boot", node.trim_start_matches("node")]).ok())
        });
    }

    /// Until then, a node may still show as ready on the old kubelet's word, and the new one may first deny that.
    fn await_new_kubelets(&self, nodes: &[&str], start: impl Fn(&str)) {
        // A heartbeat's time has whole seconds, and the last of the old kubelet must not count.
        let now = command("sh").args(["-c", "sleep 1; date -u +%FT%TZ"]).ok().stdout;
        nodes.iter().for_each(|node| start(node));
        let is_back = |node: &&str| {
            let node = self.item("nodes", node)?;
            let ready = node["status"]["conditions"].as_array()?.iter().find(|own| own["type"] == "Ready")?;
            let is_new = ready["lastHeartbeatTime"].as_str()? >= now.trim();
            let is_tainted = ["not-ready", "unreachable"].iter().any(|key| node["spec"].to_string().contains(key));
            (is_new && ready["status"] == "True" && !is_tainted).then_some(())
        };
        eventually("the new kubelets to be ready", || nodes.iter().try_for_each(is_back));
    }

    /// Runs `script` on the node while its kubelet is down.
    pub fn restart_kubelet(&self, node: &str, script: &str) {
        self.stop_kubelet(node);
        self.on(node, script).ok();
        self.start_kubelet(node);
    }

    pub fn ociseed(&self, line: &str) -> Command {
        let mut ociseed = self.aim(tools::ociseed());
        ociseed.words(line);
        ociseed
    }

    pub fn kubectl(&self, line: &str) -> Command {
        let mut kubectl = self.aim(command("kubectl"));
        kubectl.words(line);
        kubectl
    }

    pub fn api(&self) -> &Api {
        self.api.get_or_init(|| Api::start(self.kubectl(""), self.file("proxy.sock")))
    }

    pub fn apply(&self, objects: &[Value]) {
        objects.iter().for_each(|object| drop(self.api().apply(object).unwrap()));
    }

    /// `query` is as for [`Api::items`].
    pub fn items(&self, query: &str) -> Vec<Value> {
        self.api().items(query)
    }

    /// `query` is a plural, and may name a namespace.
    pub fn item(&self, query: &str, name: &str) -> Option<Value> {
        self.items(&format!("{query} --field-selector metadata.name={name}")).pop()
    }

    /// A new namespace with this Pod Security level.
    pub fn add_namespace(&self, name: &str, level: &str) {
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        self.apply(&[json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})]);
        for (plural, own) in [("serviceaccounts", "default"), ("configmaps", "kube-root-ca.crt")] {
            eventually("the namespace to be furnished", || self.item(&format!("{plural} -n {name}"), own));
        }
    }

    /// The path of every object of every kind but events: in `namespace`, or in the whole cluster.
    pub fn objects(&self, namespace: Option<&str>) -> BTreeSet<String> {
        let kinds = self.api().resources().iter().filter(|own| own.plural != "events");
        let kinds = kinds.filter(|own| own.is_namespaced || namespace.is_none());
        kinds.flat_map(|own| self.api().paths(own, namespace)).collect()
    }

    /// Pulls `image` anew on `node`, runs it, and gives what it printed.
    pub fn run_on(&self, node: &str, image: &str) -> String {
        self.run_with(node, image, json!({}), "Always")
    }

    /// The same, just after a seed's pod has started or moved with no proof, when kube-proxy may need a moment.
    pub fn run_after_move(&self, node: &str, image: &str) -> String {
        let mut tries = (0..7).map(|_| self.try_to_run(node, image, json!({}), "Always"));
        tries.find_map(Result::ok).unwrap_or_else(|| self.run_on(node, image))
    }

    /// The same, for a node that may not be able to pull yet.
    pub fn run_once_possible(&self, node: &str, image: &str) -> String {
        eventually(&format!("{node} to pull"), || {
            std::thread::sleep(std::time::Duration::from_secs(2));
            self.try_to_run(node, image, json!({}), "Always").ok()
        })
    }

    /// `spec` adds to the pod's. The first pull must work.
    pub fn run_with(&self, node: &str, image: &str, spec: Value, pull_policy: &str) -> String {
        self.try_to_run(node, image, spec, pull_policy)
            .unwrap_or_else(|state| panic!("{node} cannot run {image}: {state}"))
    }

    fn try_to_run(&self, node: &str, image: &str, mut spec: Value, pull_policy: &str) -> Result<String, Value> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        spec["containers"] = json!([{"name": "app", "image": image, "imagePullPolicy": pull_policy}]);
        (spec["nodeName"], spec["restartPolicy"], spec["automountServiceAccountToken"]) =
            (node.into(), "Never".into(), false.into());
        spec["tolerations"] = json!([{"operator": "Exists"}]);
        let name = format!("app-{}", COUNT.fetch_add(1, Relaxed));
        self.apply(&[json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})]);
        let state = eventually("a pod to run", || {
            let pod = self.item("pods", &name)?;
            let state = &pod["status"]["containerStatuses"][0]["state"];
            let has_failed = state["waiting"]["reason"].as_str().is_some_and(|reason| reason != "ContainerCreating");
            (has_failed || state["terminated"].is_object()).then(|| state.clone())
        });
        let path = format!("/api/v1/namespaces/default/pods/{name}");
        let printed = state["terminated"].is_object().then(|| self.api().text(&format!("{path}/log")));
        self.api().delete(&path).unwrap();
        printed.map(|printed| printed.trim().into()).ok_or(state)
    }

    /// The first pod by name of the seed in `namespace`.
    pub fn seed_pod(&self, namespace: &str) -> Value {
        self.seed_pods(namespace).remove(0)
    }

    /// Its pods, once there are as many as its workloads ask for and all are ready.
    pub fn seed_pods(&self, namespace: &str) -> Vec<Value> {
        eventually("the seed's pods to be ready", || {
            let all = self.items(&format!(
                "deployments,statefulsets,pods -n {namespace} -l app.kubernetes.io/component=registry"
            ));
            let (pods, workloads): (Vec<_>, Vec<_>) = all.into_iter().partition(|own| own["kind"] == "Pod");
            let wanted: u64 = workloads.iter().filter_map(|own| own["spec"]["replicas"].as_u64()).sum();
            let is_ready = |pod: &Value| {
                pod["status"]["conditions"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|own| own["type"] == "Ready" && own["status"] == "True")
                    && pod["metadata"]["deletionTimestamp"].is_null()
            };
            (wanted > 0 && wanted == pods.len() as u64 && pods.iter().all(is_ready)).then_some(pods)
        })
    }

    /// The blobs that the folder of the seed in `namespace` holds on `node`, or `None` if there is no such folder.
    pub fn blobs_on(&self, node: &str, namespace: &str) -> Option<BTreeSet<String>> {
        let listed = self
            .on(node, &format!("find {FOLDERS}/{namespace}_seed -path '*/blobs/*' -type f -printf '%f\\n'"))
            .outcome();
        listed.is_ok().then(|| listed.stdout.lines().map(String::from).collect())
    }

    /// Deletes each pod of the seed in turn, with its images, and waits for another to fill itself.
    pub fn replace_each_replica(&self, namespace: &str) {
        let first = self.seed_pods(namespace);
        assert_eq!(first.len(), 2);
        for pod in first {
            // The pod keeps the folder that it has mounted. If that were emptied, the pod would fill it again.
            let folder = format!("{FOLDERS}/{namespace}_seed");
            self.on(
                pod["spec"]["nodeName"].as_str().unwrap(),
                &format!("[ -e {folder} ] || exit 0; mv {folder} $(mktemp -d -p /var/lib/kubelet); mkdir {folder}"),
            )
            .ok();
            self.kubectl(&format!("-n {namespace} delete pod {}", pod["metadata"]["name"].as_str().unwrap())).ok();
            self.seed_pods(namespace);
        }
    }

    /// Fetches `path` from a node's loopback, one connection after the other, until `work` is done. None may fail.
    pub fn while_pulling(&self, node: &str, port: u16, path: &str, work: impl FnOnce()) {
        let stop = scratch();
        let script = format!(
            "until [[ -e {}/now ]]; do curl -fsS -m 5 --noproxy '*' -o /dev/null http://127.0.0.1:{port}{path}; echo got >&2; sleep 0.1; done",
            stop.path().display()
        );
        let mut pulls = self.on(node, &script).start();
        pulls.after("got");
        work();
        File::create(stop.path().join("now")).unwrap();
        pulls.wait().exits(0);
    }

    /// A fault-injecting proxy in front of the API server, at an address that ends in `path_prefix`.
    pub fn proxy(&self, path_prefix: &str) -> ApiProxy {
        let (port, folder) = (free_port(), scratch());
        let [certificate, key, authority] =
            ["admin.crt", "admin.key", "ca.crt"].map(|name| self.file(name).display().to_string());
        let mut socat = command("socat");
        socat.words(&format!("-b 65536 TCP-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=128"));
        let tls = socat
            .arg(format!("OPENSSL:127.0.0.1:{},cert={certificate},key={key},cafile={authority},nodelay", self.port))
            .start();
        let upstream = format!("127.0.0.1:{port}");
        eventually("socat to listen", || std::net::TcpStream::connect(&upstream).ok());
        let proxy = Proxy::to(&upstream);
        std::fs::write(
            folder.path().join("kubeconfig"),
            kubeconfig(&format!("http://{}{path_prefix}", proxy.address), json!({})),
        )
        .unwrap();
        ApiProxy { proxy, folder, _tls: tls }
    }

    /// Runs `down` with `flags`, and checks that the namespace or the cluster holds what it did `before`.
    #[track_caller]
    pub fn down_to(&self, before: &BTreeSet<String>, namespace: Option<&str>, flags: &str) -> Outcome {
        let outcome = self.ociseed(&format!("down {flags}")).args(namespace.iter().flat_map(|name| ["-n", name])).ok();
        self.assert_holds(before, namespace);
        outcome
    }

    #[track_caller]
    pub fn assert_holds(&self, objects: &BTreeSet<String>, namespace: Option<&str>) {
        // No command waits for Kubernetes to delete an empty namespace.
        if namespace.is_none() {
            let is_going = |namespace: &Value| namespace["status"]["phase"] == "Terminating";
            eventually("the namespace to go", || (!self.items("namespaces").iter().any(is_going)).then_some(()));
        }
        assert_eq!(self.objects(namespace).symmetric_difference(objects).collect::<Vec<_>>(), [""; 0]);
        if let Some(name) = namespace {
            assert_eq!(self.items(&format!("persistentvolumes -l ociseed/namespace={name}")), [Value::Null; 0]);
        }
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        let _ = self.control().arg("down").outcome();
    }
}

pub fn kubeconfig(server: &str, user: Value) -> String {
    let context = json!({"name": "test", "context": {"cluster": "test", "user": "test"}});
    let (cluster, user) =
        (json!({"name": "test", "cluster": {"server": server}}), json!({"name": "test", "user": user}));
    json!({"apiVersion": "v1", "kind": "Config", "current-context": "test", "contexts": [context], "clusters": [cluster], "users": [user]}).to_string()
}

pub struct ApiProxy {
    pub proxy: Proxy,
    folder: tempfile::TempDir,
    _tls: Running,
}

impl ApiProxy {
    /// Sends `ociseed` through the proxy.
    pub fn route(&self, mut ociseed: Command) -> Command {
        ociseed.env("KUBECONFIG", self.folder.path().join("kubeconfig"));
        ociseed
    }
}
