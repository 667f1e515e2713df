//! Which rule a request takes, and which requests are refused.

use std::collections::BTreeMap;

use serde_json::{Value, from_value, json};
use tokio::io::{AsyncReadExt, duplex};

use super::{table::Handling, *};
use crate::traffic::fixtures::{known, pod, service};

/// The Services `a` to `d` have one pod each, at .1 to .4, and `e` has none.
fn table(ingresses: &[Value], routes: &[Value]) -> Table {
    let one = |name, host| service(name, json!({}), json!([pod(host, "cp1")]));
    let none = service("e", json!({}), json!([]));
    let known = known([one("a", 1), one("b", 2), one("c", 3), one("d", 4), none]);
    Table::new(&sites(ingresses, routes), &known)
}

fn sites(ingresses: &[Value], routes: &[Value]) -> Sites {
    let object = |spec| json!({"metadata": {"namespace": "shop", "name": "site"}, "spec": spec});
    Sites {
        ingresses: from_value(ingresses.iter().map(object).collect()).unwrap(),
        routes: from_value(routes.iter().map(object).collect()).unwrap(),
        secrets: BTreeMap::new(),
    }
}

/// The Service that a URL reaches, or the status that it gets.
fn fate(table: &Table, url: &str) -> &'static str {
    let url: http::Uri = url.parse().unwrap();
    let scheme = [Scheme::Http, Scheme::Https][usize::from(url.scheme_str() == Some("https"))];
    match table.find(scheme, url.host().unwrap(), url.path()) {
        None => "404",
        Some(rule) if rule.handling(scheme) == Handling::Redirect => "302",
        Some(rule) => rule.choose().first().map_or("503", |target| {
            ["a", "b", "c", "d"][usize::from(target.ip().octets()[3]) - 1]
        }),
    }
}

#[test]
fn the_most_particular_host_and_then_the_longest_path_wins() {
    let to = |name| json!({"service": {"name": name, "port": {"number": 80}}});
    let path = |path, kind, name| json!({"path": path, "pathType": kind, "backend": to(name)});
    let rule = |host, paths: &[Value]| json!({"host": host, "http": {"paths": paths}});
    let shop = [
        path("/cart/", "Prefix", "a"),
        path("/cart", "Exact", "b"),
        path("/cart/old", "ImplementationSpecific", "e"),
        path("/lost", "Prefix", "nobody"),
    ];
    let all = [path("/", "Prefix", "c")];
    let rules = json!([rule("*.example", &all), rule("shop.example", &shop)]);
    let named = json!({"service": {"name": "d", "port": {"name": "http"}}});
    let with_default = table(&[json!({"rules": rules, "defaultBackend": named})], &[]);
    for (url, expected) in [
        ("http://shop.example/cart", "b"),
        ("https://SHOP.example/cart/", "a"),
        ("http://shop.example/cart/1", "a"),
        ("http://shop.example/cart/old/1", "503"),
        ("http://shop.example/lost", "503"),
        ("http://shop.example/carton", "d"),
        ("http://www.example/cart", "c"),
        ("http://a.www.example/", "d"),
        ("http://example/", "d"),
    ] {
        assert_eq!(fate(&with_default, url), expected, "{url}");
    }
    assert_eq!(
        fate(&table(&[json!({"rules": rules})], &[]), "http://example/"),
        "404"
    );
}

#[test]
fn a_routes_termination_and_policy_decide_each_scheme() {
    for (tls, expected) in [
        (json!(null), ["a", "404"]),
        (json!(["edge", null]), ["404", "a"]),
        (json!(["edge", "Allow"]), ["a", "a"]),
        (json!(["edge", "Redirect"]), ["302", "a"]),
        (json!(["passthrough", "Redirect"]), ["302", "404"]),
        (json!(["reencrypt", "Allow"]), ["404", "404"]),
    ] {
        let spec = json!({"termination": tls[0], "insecureEdgeTerminationPolicy": tls[1]});
        let spec = Some(spec).filter(|_| !tls.is_null());
        let route = json!({"host": "www.shop", "wildcardPolicy": "Subdomain", "to": {"name": "a"},
                           "port": {"targetPort": 8080}, "tls": spec});
        let table = table(&[], &[route]);
        let fates = ["http://any.shop/", "https://any.shop/"].map(|url| fate(&table, url));
        assert_eq!(fates, expected, "{tls}");
        assert_eq!(
            table.passthrough("any.shop").is_some(),
            tls[0] == "passthrough"
        );
    }
}

#[test]
fn a_routes_requests_are_shared_by_weight_among_services_with_pods() {
    let to = |name, weight| json!({"name": name, "weight": weight});
    let others = [to("b", 10), to("c", 0), to("e", 200)];
    let route = json!({"host": "shop", "to": to("a", 30), "alternateBackends": others});
    let table = table(&[], &[route]);
    fastrand::seed(1);
    let fates = Vec::from_iter((0..1000).map(|_| fate(&table, "http://shop/")));
    let count = |name| fates.iter().filter(|fate| **fate == name).count();
    assert_eq!(count("a") + count("b"), 1000);
    assert!((700..800).contains(&count("a")), "{}", count("a"));
}

#[test]
fn a_certificate_that_cannot_be_used_is_explained() {
    let made = [(); 2].map(|()| rcgen::generate_simple_self_signed(["shop".into()]).unwrap());
    let route = |key: String| {
        let tls = json!({"termination": "edge", "certificate": made[0].cert.pem(), "key": key});
        json!({"host": "shop", "tls": tls})
    };
    let [right, wrong] = [0, 1].map(|which| made[which].signing_key.serialize_pem());
    let routes = [right, wrong, "rubbish".into()].map(route);
    let mut sites = sites(&[json!({"tls": [{"secretName": "gone"}]})], &routes);
    sites.secrets.insert("shop/gone".into(), None);
    let (certificates, notes) = Certificates::new(&sites);
    let expected = ["does not exist", "do not go together", "no private key"];
    assert_eq!(notes.len(), expected.len());
    for (note, expected) in notes.iter().zip(expected) {
        assert!(note.message.contains(expected), "{}", note.message);
    }
    let [own, fallback] = ["shop", "other"].map(|host| certificates.of(host).unwrap());
    assert!(!Arc::ptr_eq(&own, &fallback));
}

#[tokio::test]
async fn a_request_that_is_unclear_about_its_host_or_path_is_refused() {
    let padding = "a".repeat(70_000);
    for (head, status) in [
        ("GET / HTTP/1.1", 400),
        ("GET / HTTP/1.1\r\nHost: a\r\nHost: b", 400),
        ("GET / HTTP/1.1\r\nHost: a@b", 400),
        ("GET /open/%2E./closed HTTP/1.1\r\nHost: a", 400),
        ("CONNECT a:22 HTTP/1.1\r\nHost: a", 400),
        (
            &format!("GET / HTTP/1.1\r\nHost: a\r\nPadding: {padding}"),
            431,
        ),
        ("GET /open/..more HTTP/1.1\r\nHost: a", 404),
    ] {
        let (mut client, stream) = duplex(1 << 20);
        let request = format!("{head}\r\nConnection: close\r\n\r\n");
        client.write_all(request.as_bytes()).await.unwrap();
        let address = [192, 0, 2, 1].into();
        tokio::spawn(relay::serve(Arc::default(), stream, address, Scheme::Http));
        let mut answer = String::new();
        client.read_to_string(&mut answer).await.unwrap();
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")),
            "{head:.60}: {answer}"
        );
    }
}
