//! What a container may do to its board.

use serde_json::{Value, json};

use super::container;
use crate::harness::{Lab, assert_mentions, until_ok};

const SHOW_RIGHTS: &str = "id; grep -E 'Cap(Eff|Bnd)|NoNewPrivs|Seccomp:' /proc/self/status; \
    touch /file; unshare -U true; mount -t tmpfs none /tmp; ls /dev/kmsg; echo end";

#[test]
fn a_security_context_takes_rights_away_or_grants_them() {
    if !nix::unistd::geteuid().is_root() {
        return eprintln!("NOT RUN: other users and privileged containers need root");
    }
    let lab = Lab::up("--control-planes 1 --workers 0");
    let rights = |name, context: Value| {
        let main = container(SHOW_RIGHTS, json!({"securityContext": context}));
        lab.until_printed(name, main, json!({}), &["end\n"]);
        lab.kubectl(&format!("logs {name}"))
    };
    let plain = [
        "uid=0",
        "CapEff:\t00000000a80425fb",
        "NoNewPrivs:\t0",
        "Seccomp:\t0",
        "mount: ",
        "ls: /dev/kmsg",
    ];
    assert_mentions(&rights("plain", json!({})), &plain);
    let confined = json!({
        "runAsUser": 1000,
        "runAsGroup": 3000,
        "capabilities": {"drop": ["ALL"], "add": ["KILL"]},
        "readOnlyRootFilesystem": true,
        "allowPrivilegeEscalation": false,
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    assert_mentions(
        &rights("confined", confined),
        &[
            "uid=1000 gid=3000",
            "CapBnd:\t0000000000000020",
            "NoNewPrivs:\t1",
            "Seccomp:\t2",
            "Read-only file system",
            "unshare: ",
        ],
    );
    let privileged = rights("privileged", json!({"privileged": true}));
    assert!(!privileged.contains(": "), "{privileged}");

    lab.kubectl("label namespace default pod-security.kubernetes.io/enforce=baseline");
    let refusal = lab
        .try_kubectl("run late --image=busybox --privileged")
        .unwrap_err();
    assert_mentions(
        &refusal,
        &["violates PodSecurity \"baseline:latest\"", "privileged"],
    );
}

#[test]
fn a_pod_on_the_hosts_network_has_its_boards_name_and_address() {
    let lab = Lab::up("--control-planes 1 --workers 0");
    let script = "hostname > /index.html; httpd -fp 8000 -h /";
    lab.run_pod(
        "host",
        container(script, json!({})),
        json!({"hostNetwork": true}),
    );
    let address = lab.board("cp1").address;
    assert_eq!(lab.ready_pods(1)[0].address, address.to_string());
    let answer = until_ok("its answer", || {
        lab.curl(&format!("--fail http://{address}:8000/"))
    });
    assert_eq!(answer, "cp1\n");
    lab.kubectl("delete pod host");
    lab.curl(&format!("http://{address}:8000/")).unwrap_err();
}
