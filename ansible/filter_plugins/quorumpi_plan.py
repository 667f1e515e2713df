"""Judges the boards' surveys against the inventory, and decides who founds and who joins."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from ipaddress import IPv4Network, ip_address
from pathlib import Path
from typing import Any

# What read_inventory gives, and what survey.py prints.
Inventory = Mapping[str, Any]
Survey = Mapping[str, Any]
Surveys = Mapping[str, Survey]

ARCHITECTURES = ("arm64", "amd64")
SUITES = ("bookworm", "trixie")
CLOCK_TOLERANCE_SECONDS = 10


def make_plan(
    hostvars: Mapping[str, Mapping[str, Any]],
    inventory: Inventory,
    bundle: str,
    now: float,
    rebuilding: bool = False,
) -> dict[str, Any]:
    results = {name: hostvars[name].get("quorumpi_survey", {}) for name in inventory["boards"]}
    surveys = {
        name: json.loads(result["stdout_lines"][-1])
        for name, result in results.items()
        if result.get("rc") == 0
    }
    problems = [
        absence(name, result, inventory)
        for name, result in results.items()
        if name not in surveys and (inventory["adding"] is None or name in inventory["adding"])
    ]
    for name, survey in surveys.items():
        problems += system_problems(name, survey, Path(bundle))
        problems += identity_problems(name, survey, inventory)
        problems += list(interface_problems(name, survey)) or address_problems(
            name, surveys, inventory
        )
    problems += twin_problems(surveys)
    problems += cluster_problems(surveys, inventory, rebuilding)

    members = [name for name in surveys if inventory["boards"][name]["member"]]
    joined = [name for name, survey in surveys.items() if survey["joined"]]
    # The best placed member: one with a quorum, or that has joined, or that began to found.
    sponsor = max(members, key=lambda name: standing(surveys[name]), default="")
    founder = "" if joined and not rebuilding else sponsor
    return {
        "problems": list(dict.fromkeys(problems)),
        "present": list(surveys),
        "joined": joined,
        "joining": [name for name in surveys if name not in joined and name != founder],
        "founder": founder,
        "sponsor": sponsor,
        "wrong_clocks": [name for name, survey in surveys.items() if wrong_clock(survey, now)],
    }


def standing(survey: Survey) -> tuple[bool, bool, bool]:
    return bool(survey["view"].get("quorum")), survey["joined"], bool(survey["ca"])


def wrong_clock(survey: Survey, now: float) -> bool:
    """The board read its clock at some moment between the question and now."""
    earliest, latest = survey["asked_at"] - CLOCK_TOLERANCE_SECONDS, now + CLOCK_TOLERANCE_SECONDS
    return not earliest <= survey["time"] <= latest


def absence(name: str, result: Mapping[str, Any], inventory: Inventory) -> str:
    if not result:
        return f"{name} is left out by --limit, but the checks need it; run without --limit."
    said = str(result.get("msg", "")).strip()
    if "HOST IDENTIFICATION HAS CHANGED" in said:
        forget = f"ssh-keygen -R {inventory['boards'][name]['host']}"
        return f"{name} has a new SSH host key. If you reflashed it, run: {forget}"
    if not result.get("unreachable"):
        return f"{name} could not be surveyed; it needs Python 3.11, and sudo (-K for a password)."
    cure = "Check its power, its cable and its ansible_host."
    if inventory["adding"] is None:
        cure += " add-board.yml can add a board to a cluster while another is off."
    return f"{name} cannot be reached ({said.splitlines()[-1] if said else 'no answer'}). {cure}"


def system_problems(name: str, survey: Survey, bundle: Path) -> Iterator[str]:
    architecture, suite = survey["architecture"], survey["suite"]
    if architecture not in ARCHITECTURES:
        yield f"{name} runs an {architecture} system; flash 64-bit Raspberry Pi OS or Debian."
    elif suite not in SUITES:
        yield f"{name} runs '{suite}'; flash Raspberry Pi OS or Debian {' or '.join(SUITES)}."
    elif not (bundle / suite / architecture / "Packages").is_file():
        yield (
            f"{bundle} has no packages for {suite} on {architecture}; "
            "run `make dist`, or set quorumpi_bundle."
        )
    if not survey["memory_cgroup"] and not survey["cmdline_file"]:
        yield (
            f"{name} has no memory cgroup in cgroups v2, and no cmdline.txt in which to turn it "
            "on; take cgroup_disable=memory off its kernel's command line, and reboot it."
        )
    if survey["dhcpcd"]:
        yield f"{name}'s network is run by dhcpcd.service; choose NetworkManager in raspi-config."


def interface_problems(name: str, survey: Survey) -> Iterator[str]:
    chosen, links = survey["interface"], survey["interfaces"]
    wired = ", ".join(key for key, link in links.items() if link["wired"])
    cure = f"set quorumpi_interface to one of: {wired}." if wired else "plug in USB Ethernet."
    if not chosen:
        yield f"{name} has {'several wired interfaces' if wired else 'no wired interface'}; {cure}"
    elif chosen not in links:
        yield f"{name} has no interface {chosen}; {cure}"
    elif links[chosen]["wireless"]:
        yield f"{name}'s {chosen} is wireless, so no cable could be pulled; {cure}"
    elif not links[chosen]["wired"]:
        yield f"{name}'s {chosen} is not an Ethernet port; {cure}"
    elif not links[chosen]["carrier"]:
        yield f"{name}'s {chosen} is down or has no cable; plug it into the switch."


def address_problems(name: str, surveys: Surveys, inventory: Inventory) -> Iterator[str]:
    survey = surveys[name]
    wire, own = survey["interface"], inventory["boards"][name]["address"]
    floating, subnet = inventory["floating_address"], IPv4Network(inventory["subnet"])
    owners = {
        link["mac"]: board for board in surveys for link in surveys[board]["interfaces"].values()
    }
    # A board that is listed twice has been told so, and is no stranger to itself.
    owners.update({link["mac"]: name for link in survey["interfaces"].values()})

    for mac in survey["arp"].get(own, []):
        if owners.get(mac) != name:
            yield f"{name}'s address {own} is in use by {owners.get(mac, mac)}; choose a free one."
    for mac in survey["arp"].get(floating, []):
        holder = surveys.get(owners.get(mac, ""))
        # A member that could not be asked may be the holder.
        if not (holder["joined"] if holder else len(surveys) < len(inventory["boards"])):
            yield (
                f"The floating address {floating} is in use by {owners.get(mac, mac)}; choose a "
                "free one. If that is a member of this cluster, list it in the inventory."
            )

    for interface, link in survey["interfaces"].items():
        for entry in link["addresses"]:
            held = entry["address"]
            lent = entry["dynamic"] and not survey["files"]
            if held == own and (interface != wire or lent):
                how = "by DHCP" if interface == wire else f"on {interface}"
                yield (
                    f"{name} has {own} {how}; set its quorumpi_address to a free address "
                    "that the DHCP server does not give out."
                )
            if held == floating and not survey["joined"]:
                yield f"The floating address {floating} is in use by {name}; choose a free one."
            lan = IPv4Network((held, entry["prefix_length"]), strict=False)
            if interface != "pods" and lan.overlaps(IPv4Network(inventory["pod_range"])):
                yield f"quorumpi_pod_range overlaps {lan}, on {name}'s {interface}; choose another."
            client = survey["ssh_client"]
            by_another_way = interface != wire and held == survey["ssh_server"]
            if by_another_way and ip_address(client) in subnet and not survey["arp"].get(client):
                yield (
                    f"{name} is reached over {interface} from {client}, which is in {subnet} but "
                    f"not on {wire}'s network; give the cluster a subnet of its own."
                )


def identity_problems(name: str, survey: Survey, inventory: Inventory) -> Iterator[str]:
    """A board's certificates, and the cluster's Nodes, hold these for good."""
    if not survey["joined"]:
        return
    config, board = survey["config"], inventory["boards"][name]
    cluster = config.get("cluster", {})
    role = {True: "control_plane", False: "workers"}
    for what, was, wanted in [
        ("name", config.get("name"), name),
        ("address", config.get("address"), board["address"]),
        ("group", role[survey["member"]], role[board["member"]]),
        ("floating address", cluster.get("floating_address"), inventory["floating_address"]),
        ("pod range", cluster.get("pod_range"), inventory["pod_range"]),
    ]:
        if was is not None and was != wanted:
            yield (
                f"{name} joined with the {what} {was}, but the inventory says {wanted}; "
                "put that back, or run reset.yml on it."
            )


def twin_problems(surveys: Surveys) -> Iterator[str]:
    # Cards that were copied share a machine id, but never a boot id.
    seen: dict[str, str] = {}
    for name, survey in surveys.items():
        first = seen.setdefault(survey["boot_id"], name)
        if first != name:
            yield f"{first} and {name} are the same board; correct the ansible_host of one."


def cluster_problems(surveys: Surveys, inventory: Inventory, rebuilding: bool) -> Iterator[str]:
    """Above all, a second cluster must never be founded beside what is left of the first."""
    boards, adding = inventory["boards"], inventory["adding"]
    clusters: dict[str, list[str]] = {}
    for name, survey in surveys.items():
        if survey["joined"]:
            clusters.setdefault(survey["ca"].strip(), []).append(name)
    joined = [name for names in clusters.values() for name in names]
    blank = [name for name in surveys if name not in joined]
    views = [surveys[name]["view"] for name in joined if surveys[name]["view"]]
    members = [name for name in joined if boards[name]["member"]]

    if len(clusters) > 1:
        sides = "; ".join(", ".join(names) for names in clusters.values())
        yield f"The boards belong to different clusters ({sides}); run reset.yml on the strays."
    elif rebuilding and members:
        yield (
            f"A cluster is left on {', '.join(members)}; use restore.yml or recover.yml, go on "
            "with site.yml if a rebuild was cut short, or else run reset.yml there first, which "
            "erases the scheduled backups there too."
        )
    elif adding is not None and not members:
        yield "No member of a cluster answers, so there is none to add to; site.yml founds one."
    elif joined and not members and not rebuilding:
        yield (
            f"No control-plane board that answers has the cluster of {', '.join(joined)}; "
            "bring its members back, run rebuild.yml with a backup, or run reset.yml on every "
            "board to start afresh."
        )
    elif blank and views and not any(view["quorum"] for view in views):
        yield f"{', '.join(blank)} cannot join now: {views[0]['summary']}."

    for name in blank if adding else []:
        if name not in adding:
            yield f"{name} has not joined either; name it too, as in -e board={adding[0]},{name}"
    for member in (member for view in views for member in view["members"]):
        if member["voter"] and not boards.get(member["name"], {}).get("member"):
            yield f"{member['name']} is a member of this cluster; list it in control_plane."


class FilterModule:
    def filters(self) -> dict[str, Any]:
        return {"quorumpi_make_plan": make_plan}
