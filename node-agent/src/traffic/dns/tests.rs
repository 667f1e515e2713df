//! Questions and answers, as bytes. None of them leaves the process or loopback.

use hickory_proto::rr::{Name, RecordType};
use serde_json::{Value, json};

use super::*;
use crate::{
    node::tests::config,
    traffic::fixtures::{known, pod, service, web},
};

fn server(zone: Zone) -> Server {
    Server {
        zone: watch::Sender::new(zone),
        // So nothing is asked of this machine's resolvers.
        forwarding: Semaphore::new(0),
    }
}

fn shop() -> Server {
    let mut named = pod(3, "worker1");
    named["hostname"] = json!("db-0");
    let unready = json!({"addresses": ["10.244.1.5"], "conditions": {"ready": false}});
    let alias = |to: &str| json!({"type": "ExternalName", "externalName": to, "clusterIP": ""});
    let headless = json!({"clusterIP": "None"});
    let crowd = Value::from_iter((100..200).map(|host| pod(host, "worker1")));
    let known = known([
        service("circle", alias("circle.shop.svc.cluster.local"), json!([])),
        service("crowd", headless.clone(), crowd),
        service(
            "db",
            headless.clone(),
            json!([named, pod(4, "cp1"), unready]),
        ),
        service("empty", headless, json!([])),
        service("inner", alias("web.shop.svc.cluster.local"), json!([])),
        service("outer", alias("shop.example"), json!([])),
        web(json!({}), json!([pod(2, "worker1")])),
    ]);
    server(Zone::new(&config("cp1").cluster, &known))
}

fn question(name: &str, kind: &str) -> Vec<u8> {
    let kind: RecordType = kind.parse().unwrap();
    let name = name.replace('@', "cluster.local.");
    let mut message = Message::query();
    message.add_query(Query::query(Name::from_ascii(name).unwrap(), kind));
    message.to_vec().unwrap()
}

async fn ask(server: &Server, name: &str, kind: &str, by: Transport) -> Message {
    Message::from_vec(&server.answer(&question(name, kind), by).await.unwrap()).unwrap()
}

#[tokio::test]
async fn each_kind_of_name_has_its_records() {
    let shop = shop();
    let both = "0 100 8080 10-244-1-4.db.shop.svc.@, 0 100 8080 db-0.db.shop.svc.@";
    for (name, kind, expected) in [
        ("web.shop.svc.@", "A", "10.96.1.1"),
        ("WEB.Shop.svc.@", "A", "10.96.1.1"),
        ("web.shop.svc.@", "AAAA", "NoError"),
        ("shop.svc.@", "A", "NoError"),
        (
            "_http._tcp.web.shop.svc.@",
            "SRV",
            "0 100 80 web.shop.svc.@",
        ),
        ("_http._udp.web.shop.svc.@", "SRV", "NXDomain"),
        ("db.shop.svc.@", "A", "10.244.1.3, 10.244.1.4"),
        ("db-0.db.shop.svc.@", "A", "10.244.1.3"),
        ("_http._tcp.db.shop.svc.@", "SRV", both),
        ("empty.shop.svc.@", "A", "NXDomain"),
        ("10-244-7-7.shop.pod.@", "A", "10.244.7.7"),
        ("10-244-7-777.shop.pod.@", "A", "NXDomain"),
        ("inner.shop.svc.@", "A", "10.96.1.1, web.shop.svc.@"),
        ("outer.shop.svc.@", "A", "shop.example."),
        ("circle.shop.svc.@", "A", "ServFail"),
        ("1.1.96.10.in-addr.arpa.", "PTR", "web.shop.svc.@"),
        ("3.1.244.10.in-addr.arpa.", "PTR", "db-0.db.shop.svc.@"),
        ("9.9.96.10.in-addr.arpa.", "PTR", "NXDomain"),
        ("dns-version.@", "TXT", "1.1.0"),
        ("web-shop.apps.quorumpi.internal.", "A", "10.76.0.10"),
        ("web.shop.svc.@lan.", "A", "NXDomain"),
        ("shop.example.", "A", "ServFail"),
    ] {
        let answer = ask(&shop, name, kind, Transport::Udp).await;
        let mut data = Vec::from_iter(answer.answers.iter().map(|r| r.data.to_string()));
        data.sort();
        let said = match data.is_empty() {
            true => format!("{:?}", answer.metadata.response_code),
            false => data.join(", ").replace("cluster.local.", "@"),
        };
        assert_eq!(said, expected, "{kind} {name}");
    }
}

#[tokio::test]
async fn an_agent_that_knows_nothing_denies_no_name() {
    let server = server(Zone::unknown(&config("cp1").cluster));
    let answer = ask(&server, "web.shop.svc.@", "A", Transport::Udp).await;
    assert_eq!(answer.metadata.response_code, ResponseCode::ServFail);
}

#[tokio::test]
async fn an_answer_too_large_for_a_datagram_is_cut_and_comes_whole_by_tcp() {
    let shop = shop();
    let cut = ask(&shop, "crowd.shop.svc.@", "A", Transport::Udp).await;
    assert!(cut.metadata.truncation && !cut.answers.is_empty());
    assert!(cut.to_vec().unwrap().len() <= 512);
    let whole = ask(&shop, "crowd.shop.svc.@", "A", Transport::Tcp).await;
    assert_eq!(
        (whole.metadata.truncation, whole.answers.len()),
        (false, 100)
    );
}

#[tokio::test]
async fn rubbish_and_answers_get_no_answer() {
    let (shop, question) = (shop(), question("web.shop.svc.@", "A"));
    let answer = shop.answer(&question, Transport::Udp).await.unwrap();
    for bytes in [&[], &question[..15], &answer[..]] {
        assert_eq!(shop.answer(bytes, Transport::Udp).await, None);
    }
}

#[tokio::test]
async fn a_resolver_that_is_not_there_is_passed_over() {
    let text = "# nameserver 192.0.2.9\nnameserver 10.96.0.10\nnameserver 192.0.2.1 # here\n";
    assert_eq!(
        forward::resolvers_in(text),
        ["192.0.2.1:53".parse().unwrap()]
    );

    // A socket that is connected elsewhere refuses, and keeps its port from anyone else.
    let closed = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let open = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let resolvers = [&closed, &open].map(|socket| socket.local_addr().unwrap());
    closed.connect(resolvers[1]).await.unwrap();
    let resolve = async {
        let (_, client) = open.recv_from(&mut [0; 16]).await.unwrap();
        open.send_to(b"xx for another", client).await.unwrap();
        open.send_to(b"id answer", client).await.unwrap();
    };
    let asked = forward::ask(&resolvers, b"id question", Transport::Udp);
    assert_eq!(tokio::join!(asked, resolve).0.unwrap(), b"id answer");
}
