//! Webhooks, image policies, and an imitation of OpenShift's security context constraints.

use crate::site::{Site, app};
use libtest_mimic::Trial;
use ociseed_tests::cluster::{PAUSE, Testbed};
use ociseed_tests::pool;
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use ociseed_tests::webhook::Webhook;
use serde_json::{Value, json};

const HARBOR: &str = "harbor.corp.test";

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => a_webhook_is_named_or_survived, a_dry_run_meets_what_a_new_namespace_would, the_account_needs_the_scc]
}

/// A policy that admits the pods for which `expression` holds, in the namespaces of `selector`.
fn add_policy(cluster: &Testbed, name: &str, selector: Value, expression: &str, message: &str) {
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]);
    let policy = json!({"matchConstraints": {"resourceRules": rules}, "validations": [{"expression": expression, "message": message}]});
    let binding =
        json!({"policyName": name, "validationActions": ["Deny"], "matchResources": {"namespaceSelector": selector}});
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    cluster.apply(&[object("ValidatingAdmissionPolicy", policy), object("ValidatingAdmissionPolicyBinding", binding)]);
}

fn await_denial(cluster: &Testbed, flags: &str) {
    let trial = format!("run trial --image a.io/b --dry-run=server {flags}");
    eventually("the policy to apply", || cluster.kubectl(&trial).outcome().stderr.contains("denied").then_some(()));
}

fn a_webhook_is_named_or_survived() {
    let (site, layout) = (Site::new("webhooks", "baseline"), app("hello"));
    let webhook = Webhook::new(&site.cluster, "mutate", "pods", site.namespace);
    webhook.await_call("-n webhooks run trial --image a.io/b --dry-run=server");
    let both_fail = |flags: &str, words: &[&str]| {
        for dry_run in ["--dry-run", ""] {
            let outcome = site.up(&layout, &format!("{flags} {dry_run}")).fails(words);
            outcome
                .says(&["a webhook changed the seed's pod", "kubernetes.io/metadata.name=webhooks"])
                .never_says("). Trying ");
        }
        site.assert_as_found();
    };
    webhook.set(|pod| {
        let image =
            format!("{HARBOR}/{}", pod["spec"]["containers"][0]["image"].as_str().unwrap().replacen(':', "-", 1));
        json!([{"op": "replace", "path": "/spec/containers/0/image", "value": image}])
    });
    both_fail("", &["with harbor.corp.test/127.0.0.1", "no node would pull from the seed"]);
    both_fail("--no-probe", &[&format!("replaced the image {PAUSE} with {HARBOR}/")]);

    let mesh = json!({"name": "mesh", "image": format!("{HARBOR}/mesh:1")});
    for (path, value) in [("/spec/initContainers", json!([mesh])), ("/spec/containers/0", mesh.clone())] {
        webhook.set(move |_| json!([{"op": "add", "path": path, "value": value}]));
        both_fail("", &["added the container mesh with the image harbor.corp.test/mesh:1"]);
    }
    webhook.break_down();
    site.up(&layout, "").fails(&["failed calling webhook", "that webhook is down"]);

    // One heeds its opt-out, and the other puts a sidecar that runs before our container.
    webhook.set(move |pod| {
        let harmless = json!({"name": "harmless", "image": PAUSE, "imagePullPolicy": "Never"});
        let labels = ["kuma.io/sidecar-injection", "injector.nsm.nginx.com/auto-inject"];
        let opts_out = labels.iter().all(|key| pod["metadata"]["labels"][key] == "disabled");
        json!([{"op": "add", "path": "/spec/containers/0", "value": if opts_out { &harmless } else { &mesh }}])
    });
    site.up(&layout, "--via stream --dry-run").ok();
    site.up(&layout, "--via stream").ok();
    site.ociseed("status").ok();
    site.down("");
}

fn a_dry_run_meets_what_a_new_namespace_would() {
    let (cluster, layout) = (pool::borrow(), app("hello"));
    cluster.add_namespace("team", "baseline");
    let all_but = json!([{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["default", "kube-system", "free"]}]);
    let allowed = format!("object.spec.containers.all(c, c.image.startsWith('{HARBOR}/'))");
    add_policy(&cluster, "allow-list", json!({"matchExpressions": all_but}), &allowed, "only images from Harbor");
    await_denial(&cluster, "-n team");
    let webhook = Webhook::new(&cluster, "lone", "pods", "free");
    let (before, up) =
        (cluster.objects(None), |flags: &str| cluster.ociseed(&format!("up {} {flags}", layout.path().display())));
    for flags in ["--dry-run", "", "-n team --dry-run", "-n team"] {
        let image = format!("the pod's image is {PAUSE}");
        up(flags)
            .fails(&["only images from Harbor", &image, "exempt the seed from that policy"])
            .never_says("--limits");
    }
    up("-n free --dry-run").fails(&[
        "cannot tell",
        "mutatingwebhookconfigurations/lone",
        "kubectl create namespace free",
    ]);
    cluster.assert_holds(&before, None);
    drop(webhook);
    up("-n free --dry-run").ok();
}

/// As OpenShift does, the policy admits a pod if either its maker or its account may use the constraint.
fn the_account_needs_the_scc() {
    let (cluster, layout) = (pool::take(), app("hello"));
    cluster.add_namespace("ociseed", "privileged");
    cluster.kubectl("label node --all node.openshift.io/os_id=rhcos").ok();
    let scc =
        "has(object.spec.volumes) && object.spec.volumes.exists(v, has(v.hostPath)) ? 'privileged' : 'hostnetwork-v2'";
    let may = format!(
        ".group('security.openshift.io').resource('securitycontextconstraints').namespace('ociseed').name({scc}).check('use').allowed()"
    );
    let expression = format!(
        "(!has(object.spec.hostNetwork) && ({scc}) != 'privileged') || authorizer{may} || authorizer.serviceAccount('ociseed', object.spec.serviceAccountName){may}"
    );
    add_policy(&cluster, "scc", json!({}), &expression, "unable to validate against any security context constraint");
    await_denial(
        &cluster,
        r#"--as system:serviceaccount:kube-system:replicaset-controller --overrides {"spec":{"hostNetwork":true}}"#,
    );

    let up = |flags: &str| cluster.ociseed(&format!("up {} {flags}", layout.path().display()));
    for flags in ["--expose host-network --dry-run", "--expose host-network"] {
        up(flags).fails(&["oc adm policy add-scc-to-user hostnetwork-v2 -z seed -n ociseed"]).never_says("Starting");
    }
    let rule = json!({"apiGroups": ["security.openshift.io"], "resources": ["securitycontextconstraints"], "resourceNames": ["hostnetwork-v2"], "verbs": ["use"]});
    cluster.apply(&[json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "scc"}, "rules": [rule]})]);
    cluster.kubectl("-n ociseed create rolebinding scc --clusterrole scc --serviceaccount ociseed:seed").ok();
    up("--expose host-network --dry-run").ok();
    up("--expose host-network").ok();
    up("--mirror").fails(&["add-scc-to-user privileged"]);
}
