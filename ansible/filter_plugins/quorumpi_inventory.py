"""What can be judged from the inventory alone, before any board is asked."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Any

Variables = Mapping[str, Any]

MAX_MEMBERS = 7
NODE_PREFIX_LENGTH = 24
CHOICES = {
    "quorumpi_timing": ["fast", "upstream", "slow"],
    "quorumpi_leds": ["gpio", "blinkt", "activity-led", "none"],
}
SHARED = [
    "quorumpi_floating_address",
    "quorumpi_prefix_length",
    "quorumpi_pod_range",
    "quorumpi_timing",
    "quorumpi_bundle",
]


def read_inventory(
    hostvars: Mapping[str, Variables],
    members: Sequence[str],
    workers: Sequence[str],
    defaults: Variables,
    sources: Sequence[str],
    adding: Sequence[str] | None,
) -> dict[str, Any]:
    """The cluster that the inventory describes, and every problem with it."""
    given = {name: settings_in(hostvars[name]) for name in [*members, *workers]}
    settings = {name: {**defaults, **own} for name, own in given.items()}
    shared = next(iter(settings.values()))
    boards = {
        name: {
            "member": name in members,
            "host": str(own.get("ansible_host", name)),
            "address": str(own.get("quorumpi_address", own.get("ansible_host", ""))),
        }
        for name, own in given.items()
    }
    floating = str(shared["quorumpi_floating_address"])
    subnet = network(f"{floating}/{shared['quorumpi_prefix_length']}", strict=False)
    pod_range = str(shared["quorumpi_pod_range"])
    problems = [
        *name_problems(boards, members, workers),
        *(problem for source in sources for problem in repeated_names(Path(source))),
        *setting_problems(settings, defaults),
        *address_problems(boards, floating, subnet),
        *pod_range_problems(pod_range, subnet, len(boards)),
        *adding_problems(adding, boards),
    ]
    return {
        "boards": boards,
        "floating_address": floating,
        "subnet": str(subnet),
        "pod_range": pod_range,
        "adding": None if adding is None else list(adding),
        "problems": list(dict.fromkeys(problems)),
    }


def settings_in(variables: Variables) -> dict[str, Any]:
    wanted = [key for key in variables if key.startswith("quorumpi_") or key == "ansible_host"]
    return {key: variables[key] for key in wanted}


def network(text: str, strict: bool = True) -> IPv4Network | None:
    try:
        return IPv4Network(text, strict)
    except ValueError:
        return None


def address(text: str) -> IPv4Address | None:
    try:
        return IPv4Address(text)
    except ValueError:
        return None


def name_problems(
    boards: Mapping[str, Variables], members: Sequence[str], workers: Sequence[str]
) -> Iterator[str]:
    if not 1 <= len(members) <= MAX_MEMBERS:
        yield f"The group control_plane has {len(members)} boards; it takes 1 to {MAX_MEMBERS}."
    for name, board in boards.items():
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
            yield (
                f"{name} cannot name a board; use up to 63 lower-case letters, digits and inner "
                "hyphens, and put where it is reached in ansible_host."
            )
        if name in members and name in workers:
            yield f"{name} is in both control_plane and workers; each board needs its own name."
        if board["host"].endswith(".local") and board["host"] != f"{name}.local":
            yield (
                f"{name} is reached as {board['host']}, a name that it will lose along with its "
                "old host name; give its IP address as ansible_host."
            )


def repeated_names(source: Path) -> Iterator[str]:
    """Ansible merges an INI file's lines for one name, so that a board would go missing."""
    group, names = "", []
    for line in source.read_text(errors="replace").splitlines() if source.is_file() else []:
        words = line.split()
        if words and words[0].startswith("["):
            group = words[0]
        elif words and words[0][0] not in "#;" and group in ("[control_plane]", "[workers]"):
            names.append((group, words[0]))
    for (_, name), count in Counter(names).items():
        if count > 1:
            yield f"{source.name} lists {name} {count} times; each board needs its own name."


def is_images_table(value: object) -> bool:
    registries = value.get("registries", {}) if isinstance(value, Mapping) else None
    return isinstance(registries, Mapping) and all(
        isinstance(settings, Mapping) for settings in registries.values()
    )


def setting_problems(settings: Mapping[str, Variables], defaults: Variables) -> Iterator[str]:
    for own in settings.values():
        for key in own:
            if key not in defaults and key != "ansible_host":
                yield f"{key} is not a setting; the settings are {', '.join(defaults)}."
        for key, choices in CHOICES.items():
            if own[key] not in choices:
                yield f"{key} is {own[key]}; choose one of {', '.join(choices)}."
        if not isinstance(own["quorumpi_firmware"], Mapping):
            yield "quorumpi_firmware must be a mapping, such as {'active_low': True}."
        if not is_images_table(own["quorumpi_images"]):
            yield (
                "quorumpi_images must be a mapping, such as "
                "{'registries': {'10.0.0.5:5000': {'plain_http': True}}}."
            )
        if not re.fullmatch(r"[1-9]\d*", str(own["quorumpi_wait_seconds"])):
            yield "quorumpi_wait_seconds must be a whole number of seconds."
    for key in SHARED:
        if len({str(own[key]) for own in settings.values()}) > 1:
            yield f"{key} differs between boards; set it once, under [all:vars]."


def address_problems(
    boards: Mapping[str, Variables], floating: str, subnet: IPv4Network | None
) -> Iterator[str]:
    if address(floating) is None:
        yield "Set quorumpi_floating_address to a free IPv4 address on the boards' wired network."
        return
    if subnet is None or not 8 <= subnet.prefixlen <= 30:
        yield "quorumpi_prefix_length must be from 8 to 30."
        return
    owners: dict[IPv4Address, str] = {}
    wanted = {name: board["address"] for name, board in boards.items()}
    for name, text in {"the floating address": floating, **wanted}.items():
        parsed = address(text)
        if parsed is None:
            yield f"{name} needs an IPv4 address as its quorumpi_address; it has '{text}'."
        elif parsed not in subnet:
            yield (
                f"{name}'s address {parsed} is outside {subnet}, the floating address's subnet; "
                "correct it, or quorumpi_prefix_length."
            )
        elif parsed in (subnet.network_address, subnet.broadcast_address):
            yield f"{parsed} is the first or last address of {subnet}; give {name} another."
        elif owners.setdefault(parsed, name) != name:
            yield f"{owners[parsed]} and {name} both have {parsed}; give each its own address."


def pod_range_problems(text: str, subnet: IPv4Network | None, boards: int) -> Iterator[str]:
    pods = network(text)
    if pods is None or str(pods) != text:
        yield f"quorumpi_pod_range is {text}; write a range such as 10.244.0.0/16."
    elif 2 ** (NODE_PREFIX_LENGTH - pods.prefixlen) < boards:
        yield f"quorumpi_pod_range {pods} is too small to give {boards} boards a /24 each."
    elif subnet and pods.overlaps(subnet):
        yield f"quorumpi_pod_range {pods} overlaps the boards' subnet {subnet}; choose another."


def adding_problems(adding: Sequence[str] | None, boards: Variables) -> Iterator[str]:
    if adding is not None and not adding:
        yield "Name the board to add, as in: ansible-playbook add-board.yml -e board=worker3"
    for name in adding or []:
        if name not in boards:
            yield f"{name} is not in the inventory; add it to control_plane or workers first."


class FilterModule:
    def filters(self) -> dict[str, Any]:
        return {"quorumpi_read_inventory": read_inventory}
