//! The files in `/etc` that tell a pod's containers who they are, and whom to ask for names.

use std::{fs, net::Ipv4Addr};

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::ResourceExt;
use quorumpi_api::service::{DNS_ADDRESS, DOMAIN};

use super::is_on_host_network;
use crate::{
    failure::{Failure, Purpose, if_present},
    layout::{PodFiles, write_atomically},
};

/// The longest host name.
const HOSTNAME_BYTES: usize = 63;
/// With fewer dots than this a name is tried under the search domains first. `_port._tcp.web.shop.svc`
/// has four.
const DOTS: &str = "ndots:5";

/// Writes the files. A running container keeps those that it was started with.
pub fn write(pod: &Pod, address: Ipv4Addr, files: &PodFiles) -> Result<(), Failure> {
    let boards = if_present(fs::read("/etc/resolv.conf")).to("read /etc/resolv.conf")?;
    let boards = String::from_utf8_lossy(&boards.unwrap_or_default()).into_owned();
    for (name, text) in [
        ("hostname", hostname(pod) + "\n"),
        ("hosts", hosts(pod, address)),
        ("resolv.conf", resolver(pod, &boards)),
    ] {
        let path = files.run.join(name);
        if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
            write_atomically(&path, text.as_bytes())?;
        }
    }
    Ok(())
}

/// The pod's host name.
pub fn hostname(pod: &Pod) -> String {
    let own = pod
        .spec
        .as_ref()
        .and_then(|spec| match is_on_host_network(pod) {
            true => spec.node_name.clone(),
            false => spec.hostname.clone(),
        });
    let name = own
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| pod.name_any());
    name[..name.floor_char_boundary(HOSTNAME_BYTES)]
        .trim_end_matches(['-', '.'])
        .into()
}

/// One line of a file. A word with a space in it could begin another line, so it is left out.
fn line(first: &str, words: &[String]) -> String {
    let is_word =
        |word: &&str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_graphic());
    let words = Vec::from_iter(words.iter().map(String::as_str).filter(is_word));
    match words.is_empty() || !is_word(&first) {
        true => String::new(),
        false => format!("{first} {}\n", words.join(" ")),
    }
}

fn hosts(pod: &Pod, address: Ipv4Addr) -> String {
    let (name, namespace) = (hostname(pod), pod.namespace().unwrap_or_default());
    let subdomain = pod.spec.iter().flat_map(|spec| &spec.subdomain);
    let full = subdomain.map(|subdomain| format!("{name}.{subdomain}.{namespace}.svc.{DOMAIN}"));
    let mut text = String::from("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n");
    text += &line(
        &address.to_string(),
        &Vec::from_iter(full.chain([name.clone()])),
    );
    for alias in pod
        .spec
        .iter()
        .flat_map(|spec| &spec.host_aliases)
        .flatten()
    {
        text += &line(&alias.ip, alias.hostnames.as_deref().unwrap_or_default());
    }
    text
}

/// `resolv.conf`: what the pod's policy makes of the `boards` own, and then its `dnsConfig`.
fn resolver(pod: &Pod, boards: &str) -> String {
    let of_board = |keyword: &str| {
        let lines = boards.lines().map(str::split_whitespace);
        let lines = lines.filter_map(|mut words| (words.next()? == keyword).then_some(words));
        Vec::from_iter(lines.flatten().map(String::from))
    };
    let none = PodSpec::default();
    let spec = pod.spec.as_ref().unwrap_or(&none);
    let [mut servers, mut searches, mut options] = match spec.dns_policy.as_deref() {
        Some("None") => Default::default(),
        policy
            if policy == Some("Default")
                || (is_on_host_network(pod) && policy != Some("ClusterFirstWithHostNet")) =>
        {
            ["nameserver", "search", "options"].map(of_board)
        }
        _ => {
            let own = format!("{}.svc.{DOMAIN}", pod.namespace().unwrap_or_default());
            let cluster = vec![own, format!("svc.{DOMAIN}"), DOMAIN.into()];
            let searches = [cluster, of_board("search")].concat();
            [vec![DNS_ADDRESS.to_string()], searches, vec![DOTS.into()]]
        }
    };
    let extra = spec.dns_config.clone().unwrap_or_default();
    for (list, more) in [
        (&mut servers, extra.nameservers),
        (&mut searches, extra.searches),
    ] {
        for item in more.into_iter().flatten() {
            if !list.contains(&item) {
                list.push(item);
            }
        }
    }
    for option in extra.options.into_iter().flatten() {
        let name = option.name.unwrap_or_default();
        options.retain(|old| old.split(':').next() != Some(&name));
        options.push(
            option
                .value
                .map_or(name.clone(), |value| format!("{name}:{value}")),
        );
    }
    let servers = String::from_iter(servers.chunks(1).map(|server| line("nameserver", server)));
    line("search", &searches) + &servers + &line("options", &options)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(mut spec: Value) -> Pod {
        spec["containers"] = json!([]);
        let pod = json!({"metadata": {"name": "web", "namespace": "shop"}, "spec": spec});
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn each_dns_policy_gives_its_resolver_and_a_pods_text_begins_no_line() {
        let boards = "search lan\nnameserver 192.0.2.1\n";
        let cluster = "search shop.svc.cluster.local svc.cluster.local cluster.local lan\n\
                       nameserver 10.96.0.10\noptions ndots:5\n";
        let own = json!({"nameservers": ["192.0.2.9"], "options": [{"name": "a\nnameserver b"}]});
        let dots = json!({"options": [{"name": "ndots", "value": "2"}]});
        for (spec, expected) in [
            (json!({}), cluster),
            (json!({"dnsPolicy": "Default"}), boards),
            (json!({"hostNetwork": true}), boards),
            (
                json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"}),
                cluster,
            ),
            (
                json!({"dnsPolicy": "None", "dnsConfig": own}),
                "nameserver 192.0.2.9\n",
            ),
            (json!({"dnsConfig": dots}), &cluster.replace(":5", ":2")),
        ] {
            assert_eq!(resolver(&pod(spec), boards), expected);
        }
    }

    #[test]
    fn hosts_has_the_pods_full_name_and_its_aliases() {
        let aliases = json!([{"ip": "192.0.2.7", "hostnames": ["a", "b"]}]);
        let pod = pod(json!({"subdomain": "fleet", "hostAliases": aliases}));
        let expected = "10.244.1.2 web.fleet.shop.svc.cluster.local web\n192.0.2.7 a b\n";
        assert!(hosts(&pod, [10, 244, 1, 2].into()).ends_with(expected));
    }
}
