//! Private registries, and the lab's cache in front of them.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    thread::{self, JoinHandle},
    time::UNIX_EPOCH,
};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use serde_json::{Value, json};

use super::{noise, saying};
use crate::harness::{
    Lab,
    registry::{Layer, Registry},
    run,
};

/// Gives anyone a token for the repository `public`, and Ada one for `private` too.
struct TokenServer {
    address: String,
    /// What makes a registry trust it.
    settings: Value,
    thread: Option<JoinHandle<()>>,
}

impl TokenServer {
    fn start(lab: &Lab) -> Self {
        let signing_key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let cert = rcgen::CertificateParams::default()
            .self_signed(&signing_key)
            .unwrap();
        let own = rcgen::CertifiedKey { cert, signing_key };
        fs::write(lab.path("tokens.crt"), own.cert.pem()).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let token = json!({"realm": format!("http://{address}/token"), "service": "registry",
            "issuer": "tokens", "rootcertbundle": lab.path("tokens.crt")});
        let thread = thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                if head == "STOP" {
                    return;
                }
                let is_ada = head.contains(&format!("Basic {}", STANDARD.encode("ada:secret")));
                let body =
                    json!({"token": sign(&own, &["public", "private"][..=usize::from(is_ada)])});
                write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}").unwrap();
            }
        });
        Self {
            address,
            settings: json!({"auth": {"token": token}}),
            thread: Some(thread),
        }
    }
}

impl Drop for TokenServer {
    fn drop(&mut self) {
        let stopped =
            TcpStream::connect(&self.address).and_then(|mut it| it.write_all(b"STOP\r\n\r\n"));
        let is_well = stopped.is_ok() && self.thread.take().is_some_and(|it| it.join().is_ok());
        assert!(
            is_well || thread::panicking(),
            "the token server has failed"
        );
    }
}

fn sign(own: &rcgen::CertifiedKey<rcgen::KeyPair>, repositories: &[&str]) -> String {
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let access = repositories
        .iter()
        .map(|name| json!({"type": "repository", "name": name, "actions": ["pull"]}));
    let header = json!({"typ": "JWT", "alg": "ES256", "x5c": [STANDARD.encode(own.cert.der())]});
    let claims = json!({"iss": "tokens", "aud": "registry", "nbf": now - 1, "exp": now + 300, "access": Vec::from_iter(access)});
    let signed = [header, claims]
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let random = SystemRandom::new();
    let key = EcdsaKeyPair::from_pkcs8(
        &ECDSA_P256_SHA256_FIXED_SIGNING,
        &own.signing_key.serialize_der(),
        &random,
    );
    let signature = key.unwrap().sign(&random, signed.as_bytes()).unwrap();
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
}

#[test]
fn pull_secrets_open_private_registries_and_the_cache_gives_nothing_away() {
    let lab = Lab::up("--control-planes 1 --workers 1");
    let passwords = lab.path("htpasswd");
    run(Command::new("htpasswd")
        .arg("-Bbc")
        .arg(&passwords)
        .args(["ada", "secret"]))
    .unwrap();
    let basic = Registry::with(json!({"auth": {"htpasswd": {"realm": "test", "path": passwords}}}));
    let tokens = TokenServer::start(&lab);
    let bearer = Registry::with(tokens.settings.clone());
    for (name, password) in [("right", "secret"), ("wrong", "guess")] {
        lab.kubectl(&format!(
            "create secret docker-registry {name} --docker-server={} --docker-username=ada --docker-password={password}",
            basic.host
        ));
    }
    let old =
        json!({format!("http://{}/v1/", bearer.host): {"auth": STANDARD.encode("ada:secret")}});
    lab.kubectl(&format!(
        "create secret generic old --type=kubernetes.io/dockercfg --from-literal=.dockercfg={old}"
    ));

    let layer = Layer::default().file("noise", noise(1 << 20));
    let guarded = basic.push("app:v1", &saying("basic").under(layer.clone()));
    let private = bearer.push("private:v1", &saying("private"));
    let public = bearer.push("public:v1", &saying("public"));
    let start = |pod, image, node, secrets: &[&str]| {
        lab.run_image(
            pod,
            image,
            &json!({"policy": "Always", "node": node, "secrets": secrets}),
        );
    };
    start("basic", &guarded, "worker1", &["wrong", "right"]);
    start("private", &private, "worker1", &["right", "old"]);
    start("public", &public, "worker1", &[]);
    for pod in ["basic", "private", "public"] {
        assert_eq!(lab.output_of(pod), pod);
    }
    start("guess", &guarded, "worker1", &["wrong", "absent"]);
    start("stranger", &private, "cp1", &["right"]);
    lab.until_described(
        "guess",
        &[
            "pull access denied",
            "FailedToRetrieveImagePullSecret",
            "(absent)",
        ],
    );
    lab.until_described("stranger", &["pull access denied"]);

    start("second", &guarded, "cp1", &["right"]);
    assert_eq!(lab.output_of("second"), "basic");
    assert_eq!(
        basic.requests(&format!("GET /v2/app/blobs/{}", layer.digest())),
        1
    );

    drop(bearer);
    start("offline", &public, "cp1", &[]);
    start("intruder", &private, "cp1", &[]);
    assert_eq!(lab.output_of("offline"), "public");
    lab.until_described("intruder", &["the lab's host cannot get it", "refused"]);
}
