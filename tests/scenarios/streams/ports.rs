//! `kubectl port-forward`.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    process::Command,
    thread,
    time::Duration,
};

use serde_json::json;

use super::{Client, container, noise, pod};
use crate::harness::{Lab, assert_mentions, run, until_ok};

/// Starts `kubectl port-forward`, and gives the local port for each of `ports`.
fn forward<const N: usize>(mut kubectl: Command, ports: [u16; N]) -> (Client, [u16; N]) {
    kubectl.args(["--address", "127.0.0.1"]);
    kubectl.args(ports.map(|port| format!(":{port}")));
    let client = Client::piped(kubectl);
    let local = ports.map(|port| {
        let arrow = format!(" -> {port}\n");
        let printed = client.expect(&arrow);
        let (before, _) = printed.split_once(&arrow).unwrap();
        before.rsplit_once(':').unwrap().1.parse().unwrap()
    });
    (client, local)
}

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(90)))
        .unwrap();
    stream
}

/// Sends `bytes`, ends its own half of the connection, and gives the whole answer.
fn exchange(mut stream: &TcpStream, bytes: &[u8]) -> Vec<u8> {
    let mut answer = Vec::new();
    thread::scope(|threads| {
        threads.spawn(move || {
            stream.write_all(bytes).unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
        });
        stream.read_to_end(&mut answer).unwrap();
    });
    answer
}

pub fn check(lab: &Lab) {
    // The web server listens only on the pod's loopback.
    let script = "hostname > /tmp/name; nc -llllllllllllllll -p 7000 -e cat & \
                  nc -ll -p 7001 -e yes & httpd -f -p 127.0.0.1:8000 -h /tmp";
    let main = container("main", script, json!({}));
    lab.start_pods(&[
        pod("server", main.clone(), json!({})),
        pod("hosted", main, json!({"hostNetwork": true})),
    ]);
    for name in ["server", "hosted"] {
        let script = "test $(netstat -ltn | grep -cE ':(700[01]|8000) ') = 3";
        until_ok("the servers", || run(&mut lab.in_pod(name, script)));
    }
    for (name, host, websockets) in [
        ("server", "server", "true"),
        ("server", "server", "false"),
        ("hosted", "worker1", "true"),
    ] {
        let mut kubectl = lab.kubectl_command(&format!("port-forward {name}"));
        kubectl.env("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets);
        let (mut client, [echo, flood, web, closed]) = forward(kubectl, [7000, 7001, 8000, 7999]);

        // A client that leaves in the middle of an answer spoils nothing for the others.
        connect(flood).read_exact(&mut [0; 100_000]).unwrap();
        let streams = [(); 8].map(|()| connect(echo));
        thread::scope(|threads| {
            for (number, stream) in streams.iter().enumerate() {
                let bytes = noise((256 << 10) + number);
                threads.spawn(move || assert!(exchange(stream, &bytes) == bytes));
            }
        });
        // More than a session has at once, so each must be forgotten as it ends.
        for _ in 0..if name == "hosted" { 140 } else { 1 } {
            let (mut stream, mut page) = (connect(web), String::new());
            stream.write_all(b"GET /name HTTP/1.0\r\n\r\n").unwrap();
            stream.read_to_string(&mut page).unwrap();
            assert!(page.ends_with(&format!("\r\n\r\n{host}\n")), "{page}");
        }
        let _refused = connect(closed);
        let (code, printed) = client.finish();
        assert_eq!(code, Some(1));
        let why = ["error forwarding port 7999", "Connection refused"];
        assert_mentions(&String::from_utf8_lossy(&printed), &why);
    }
}
