//! Ingresses and Routes, as curl sees them.

use std::fs;

use serde_json::{Value, json};

use super::{FLOATING, until_mentions};
use crate::harness::{Lab, assert_mentions, run};

pub(super) fn check(lab: &Lab) {
    hosts_and_paths(lab);
    certificates(lab);
    from_the_host(lab);
    routes(lab);
}

/// curl's words for a URL whose host is at the floating address.
pub(super) fn at(url: &str) -> String {
    format!("--include --connect-to ::{FLOATING}: {url}")
}

impl Lab {
    /// Makes a certificate for a host, and gives the paths of it and its key.
    pub(super) fn certificate(&self, host: &str) -> [String; 2] {
        let paths = ["crt", "key"].map(|kind| self.path(&format!("{host}.{kind}")));
        let [certificate, key] = paths.map(|path| path.display().to_string());
        let words = format!(
            "req -x509 -newkey rsa:2048 -nodes -subj /CN={host} -addext subjectAltName=DNS:{host} \
             -out {certificate} -keyout {key}"
        );
        run(self.command("openssl").args(words.split_whitespace())).unwrap();
        [certificate, key]
    }

    fn route(&self, name: &str, service: &str, mut spec: Value) {
        (spec["host"], spec["to"]["name"]) = (json!(format!("{name}.test")), json!(service));
        spec["to"]["kind"] = json!("Service");
        self.make("route.openshift.io/v1", "Route", name, spec);
    }
}

fn hosts_and_paths(lab: &Lab) {
    lab.kubectl(
        "create ingress shop --rule=shop.test/*=web:80,tls=shop --rule=shop.test/mirror*=mirror:http \
         --rule=*.shop.test/exact=mirror:80 --rule=shop.test/empty*=empty:80",
    );
    lab.kubectl("create ingress other --class=another --rule=other.test/*=web:80");
    lab.until_kubectl_says("get ingress shop", &[FLOATING]);
    for (url, parts) in [
        ("shop.test/mirrors", ["200 OK", "hello v1"]),
        (
            "shop.test/mirror/a?b=c",
            ["200 OK", "mirror GET /mirror/a?b=c "],
        ),
        ("www.shop.test/exact", ["200 OK", "Host: www.shop.test|"]),
        ("www.shop.test/exact/not", ["404", "no Ingress or Route"]),
        ("shop.test/empty", ["503", "no ready pod"]),
        ("other.test/", ["404", "other.test"]),
    ] {
        lab.until_curl(&at(&format!("http://{url}")), &parts);
    }
    let body = lab.path("body");
    fs::write(&body, "x".repeat(300_000)).unwrap();
    let flags = format!(
        "-H X-Forwarded-For:192.0.2.1 --data-binary @{}",
        body.display()
    );
    let seen = lab.curl(&format!("{flags} {}", at("http://shop.test/mirror")));
    let forwarded = ["X-Forwarded-For: 10.76.0.1|", "X-Forwarded-Proto: http|"];
    assert_mentions(seen.as_ref().unwrap(), &forwarded);
    assert_mentions(
        &seen.unwrap(),
        &["X-Forwarded-Host: shop.test|", "body=300000|"],
    );

    for port in [80, 443] {
        let said = run(&mut lab.peer(None, &format!("websocket {FLOATING} {port} shop.test")));
        let accept = "Sec-WebSocket-Accept: hO3UBjtFluOJZc1xIT36d4FPzPY=";
        assert_mentions(
            &said.unwrap(),
            &["101", "Upgrade: websocket", accept, "echoed: True"],
        );
    }
    lab.kubectl("create ingress rest --default-backend=web:80");
    lab.until_curl(&at("http://other.test/"), &["hello v1"]);
    lab.kubectl("delete ingress rest");
    lab.until_curl(&at("http://other.test/"), &["404"]);
}

fn certificates(lab: &Lab) {
    lab.until_kubectl_says(
        "describe ingress shop",
        &["BadCertificate", "does not exist"],
    );
    let url = at("https://shop.test/mirror");
    lab.until_curl(&format!("--insecure {url}"), &["X-Forwarded-Proto: https|"]);
    // The second certificate replaces the first while the server runs.
    for _ in 0..2 {
        let [certificate, key] = lab.certificate("shop.test");
        let secret = format!("create secret tls shop --cert={certificate} --key={key}");
        lab.apply(&lab.kubectl(&format!("{secret} --dry-run=client -o json")))
            .unwrap();
        lab.until_curl(&format!("--cacert {certificate} {url}"), &["mirror GET"]);
    }
}

fn from_the_host(lab: &Lab) {
    let status: Value = serde_json::from_str(&lab.must("status --json")).unwrap();
    for scheme in ["http", "https"] {
        let url = status["ingress"][scheme].as_str().unwrap();
        assert_mentions(&lab.must("status"), &[url]);
        let words = [
            "-sSk",
            "--noproxy",
            "*",
            "-m",
            "10",
            "-H",
            "Host: shop.test",
            url,
        ];
        until_mentions(url, || run(lab.command("curl").args(words)), &["hello v1"]);
    }
}

fn routes(lab: &Lab) {
    lab.route(
        "plain",
        "mirror",
        json!({"path": "/only", "port": {"targetPort": 8080}}),
    );
    lab.until_curl(&at("http://plain.test/only/this"), &["mirror GET"]);
    for url in ["http://plain.test/", "https://plain.test/only"] {
        assert_mentions(&lab.curl(&format!("-k {}", at(url))).unwrap(), &["404"]);
    }

    let paths = lab.certificate("edge.test");
    let [certificate, key] = paths
        .each_ref()
        .map(|path| fs::read_to_string(path).unwrap());
    let tls = json!({"termination": "edge", "certificate": certificate, "key": key,
                     "insecureEdgeTerminationPolicy": "Redirect"});
    lab.route("edge", "web", json!({"tls": tls}));
    let words = format!(
        "--location --cacert {} {}",
        paths[0],
        at("http://edge.test/a?b")
    );
    lab.until_curl(
        &words,
        &["302", "Location: https://edge.test/a?b", "hello v1"],
    );

    let [certificate, key] = lab.certificate("kept.test");
    lab.kubectl(&format!(
        "create secret tls kept --cert={certificate} --key={key}"
    ));
    let tls = json!({"termination": "edge", "externalCertificate": {"name": "kept"}});
    lab.route("kept", "web", json!({"tls": tls}));
    let words = format!("--cacert {certificate} {}", at("https://kept.test/"));
    lab.until_curl(&words, &["hello v1"]);

    // The API server is a TLS server whose certificate only it can show.
    lab.route(
        "through",
        "kubernetes",
        json!({"tls": {"termination": "passthrough"}}),
    );
    let words = format!(
        "--insecure --write-out %{{certs}} {}",
        at("https://through.test/healthz")
    );
    lab.until_curl(&words, &["200", "quorumpi:members"]);

    for (weight, expected) in [(0, "hello v1"), (256, "mirror GET")] {
        let other = json!([{"kind": "Service", "name": "mirror", "weight": weight}]);
        let spec = json!({"to": {"weight": 256 - weight}, "alternateBackends": other});
        lab.route("weighed", "web", spec);
        lab.until_curl(&at("http://weighed.test/"), &[expected]);
        let answers = lab.curl(&at("http://weighed.test/[1-8]")).unwrap();
        assert_eq!(answers.matches(expected).count(), 8, "{answers}");
    }
}
