//! Services, cluster DNS, Ingresses and Routes, with real packets.

mod ingress;
mod names;
pub mod outages;
pub mod peer;
mod services;

use serde_json::{Value, json};

use crate::harness::{Lab, Pod, assert_mentions, until, until_ok};

pub const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/ingress.yaml");
pub const FLOATING: &str = "10.76.0.10";
/// A server that answers with its client's address and the request, and echoes a WebSocket.
const MIRROR: &str = r#"
cat >/dev/shm/answer <<'END'
#!/bin/sh
while read -r line && [ ${#line} -gt 1 ]; do
    seen="$seen${line%?}|"
    case $line in
    Sec-WebSocket-Key:*) key=$(echo "${line#* }" | tr -d '\r') ;;
    Content-Length:*) length=$(echo "${line#* }" | tr -d '\r') ;;
    esac
done
if [ -n "$key" ]; then
    proof=$(printf %s258EAFA5-E914-47DA-95CA-C5AB0DC85B11 "$key" | sha1sum | cut -c-40 | xxd -r -p | base64)
    printf 'HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n'
    printf 'Sec-WebSocket-Accept: %s\r\n\r\n' "$proof"
    exec cat
fi
body=$(head -c "${length:-0}" | wc -c)
printf 'HTTP/1.0 200 OK\r\n\r\nmirror %s body=%s|' "$seen" "$body"
netstat -tn | awk '/ESTABLISHED/ { sub(/^::ffff:/, "", $5); print "from " $5 }'
END
exec nc -lllllllll -p 8080 -e sh /dev/shm/answer
"#;

impl Lab {
    /// Starts a `hello` pod on a node, with these further fields in its container and its spec.
    fn place(&self, name: &str, node: &str, app: &str, mut container: Value, mut spec: Value) {
        (container["name"], container["image"]) = (json!("hello"), json!("quorumpi/hello:v1"));
        (spec["nodeName"], spec["containers"]) = (json!(node), json!([container]));
        spec["terminationGracePeriodSeconds"] = json!(1);
        let metadata = json!({"name": name, "labels": {"app": app}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        self.apply(&pod.to_string()).unwrap();
    }

    /// Starts a pod that only makes requests, and waits for it.
    pub fn client_on(&self, node: &str) -> Pod {
        let stays = json!({"tolerations": [{"operator": "Exists"}]});
        self.place("client", node, "client", json!({}), stays);
        self.ready_pod("client")
    }

    fn ready_pod(&self, name: &str) -> Pod {
        let look = || self.pods().into_iter().find(|pod| pod.name == name);
        until(name, look, |pod| pod.as_ref().is_some_and(|pod| pod.ready)).unwrap()
    }

    /// Makes a Service whose port 80 leads to an app's 8080, unless `spec` says otherwise, and
    /// gives its cluster IP.
    fn expose(&self, name: &str, app: &str, mut spec: Value) -> String {
        spec["selector"] = json!({"app": app});
        if spec["ports"].is_null() {
            spec["ports"] = json!([{"name": "http", "port": 80, "targetPort": 8080}]);
        }
        self.make("v1", "Service", name, spec);
        self.cluster_ip(name)
    }

    pub fn cluster_ip(&self, service: &str) -> String {
        self.kubectl(&format!(
            "get service {service} -o jsonpath={{.spec.clusterIP}}"
        ))
    }

    fn make(&self, version: &str, kind: &str, name: &str, spec: Value) {
        let metadata = json!({"name": name});
        let object =
            json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec});
        self.apply(&object.to_string()).unwrap();
    }

    /// Waits until a script in a pod prints all of `parts`, whether or not it succeeds.
    #[track_caller]
    fn until_inside(&self, pod: &Pod, script: &str, parts: &[&str]) -> String {
        until_mentions(script, || self.inside(pod, script), parts)
    }

    #[track_caller]
    fn until_curl(&self, words: &str, parts: &[&str]) -> String {
        until_mentions(words, || self.curl(words), parts)
    }
}

#[track_caller]
fn until_mentions(what: &str, look: impl Fn() -> Result<String, String>, parts: &[&str]) -> String {
    let look = || look().unwrap_or_else(|error| error);
    until(&format!("{parts:?} from {what}"), look, |text| {
        parts.iter().all(|part| text.contains(part))
    })
}

fn fetch(url: &str) -> String {
    format!("timeout 10 wget -qO- {url}")
}

/// The pods that most checks share.
struct Shop {
    /// On worker1, as are `near` and `mirror`.
    client: Pod,
    near: Pod,
    /// On worker2.
    far: Pod,
    mirror: Pod,
}

impl Shop {
    fn open(lab: &Lab) -> Self {
        let probe = json!({"exec": {"command": ["test", "!", "-e", "/dev/shm/sick"]},
                           "periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 20});
        for (name, node) in [("near", "worker1"), ("far", "worker2")] {
            let ports = json!([{"name": "web", "containerPort": 8080}]);
            let container = json!({"ports": ports, "readinessProbe": probe});
            let spec = json!({"hostname": name, "subdomain": "fleet"});
            lab.place(name, node, "web", container, spec);
        }
        let ports = json!([{"containerPort": 8080, "hostPort": 8081}]);
        let container = json!({"command": ["sh", "-c", MIRROR], "ports": ports});
        lab.place("mirror", "worker1", "mirror", container, json!({}));
        lab.expose(
            "web",
            "web",
            json!({"ports": [{"name": "http", "port": 80, "targetPort": "web"}]}),
        );
        lab.expose("mirror", "mirror", json!({}));
        Self {
            client: lab.client_on("worker1"),
            near: lab.ready_pod("near"),
            far: lab.ready_pod("far"),
            mirror: lab.ready_pod("mirror"),
        }
    }
}

#[test]
fn every_kind_of_service_name_and_ingress_leads_to_its_pods() {
    let lab = Lab::up("--control-planes 1 --workers 2 --timing upstream");
    let shop = Shop::open(&lab);
    services::check(&lab, &shop);
    names::check(&lab, &shop);
    ingress::check(&lab);
}

#[test]
fn the_examples_work_without_root_and_lost_rules_come_back_once_nft_does() {
    let lab = Lab::for_an_ordinary_user();
    lab.must("up --control-planes 1 --workers 0 --timing upstream");
    let pod = lab.hello().remove(0);
    lab.kubectl(&format!("apply --warnings-as-errors -f {EXAMPLE}"));
    lab.until_inside(&pod, &fetch("hello"), &["hello v1"]);
    lab.until_curl("http://10.76.0.11:8000/", &["hello v1"]);
    for host in ["hello.example", "hello-default.apps.quorumpi.internal"] {
        lab.until_curl(&format!("-H Host:{host} http://{FLOATING}/"), &["hello v1"]);
    }

    // The mount is the board's own.
    let hide = "PATH=$PATH:/usr/sbin; nft=$(command -v nft) && cp $nft /run/nft && \
                mount --bind /dev/null $nft && /run/nft flush ruleset && echo $nft";
    let (nft, agent) = (lab.shell("cp1", hide).unwrap(), lab.board("cp1").agent());
    let advice = "sudo apt-get install nftables";
    lab.until_kubectl_says("get events", &["ServiceProxyFailed", advice]);
    assert_mentions(&lab.shell("cp1", "quorumpi doctor").unwrap_err(), &[advice]);
    lab.assert_answers(&pod);
    lab.shell("cp1", &format!("umount {nft}")).unwrap();
    until_ok("the rules", || lab.curl("http://10.76.0.11:8000/"));
    assert_eq!(lab.board("cp1").agent(), agent);

    // A kernel that has no conntrack zones refuses a script in the same way.
    let without_zones = format!(
        r#"printf '#!/bin/sh\nsed s/zone/unknown/ | /run/nft "$@"\n' >/run/picky &&
           chmod +x /run/picky && mount --bind /run/picky {} && /run/nft flush ruleset"#,
        nft.trim()
    );
    lab.shell("cp1", &without_zones).unwrap();
    lab.until_inside(&pod, &fetch("hello"), &["hello v1"]);
    let rules = lab.shell("cp1", "/run/nft list ruleset").unwrap();
    assert!(!rules.contains("handover"), "{rules}");
}
