"""The checks and the plan, on surveys of boards that the QEMU scenario cannot afford or make."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

ANSIBLE = Path(__file__).resolve().parent.parent
FILES = ANSIBLE / "roles/quorumpi/files"
sys.path[:0] = [str(ANSIBLE / "filter_plugins"), str(FILES)]

from daemons import can_spare, ready
from quorumpi_plan import make_plan

NAMES = ["cp1", "cp2", "cp3", "worker1"]
FLOATING = "192.168.1.10"


def link(mac: str, address: str, wireless: bool = False) -> dict[str, Any]:
    return {
        "mac": mac,
        "wired": not wireless,
        "wireless": wireless,
        "carrier": True,
        "addresses": [{"address": address, "prefix_length": 24, "dynamic": True}],
    }


def stock_pi(number: int) -> dict[str, Any]:
    """Reached over Wi-Fi, on the same LAN as its cable."""
    return {
        "architecture": "arm64",
        "suite": "trixie",
        "boot_id": str(number),
        "memory_cgroup": False,
        "cmdline_file": "/boot/firmware/cmdline.txt",
        "dhcpcd": False,
        "interface": "eth0",
        "interfaces": {
            "eth0": link(f"wired{number}", f"192.168.1.10{number}"),
            "wlan0": link(f"wireless{number}", f"192.168.1.20{number}", wireless=True),
        },
        "ssh_client": "192.168.1.2",
        "ssh_server": f"192.168.1.20{number}",
        "arp": {"192.168.1.2": ["laptop"]},
        "joined": False,
        "member": False,
        "ca": "",
        "config": {},
        "view": {},
        "files": {},
        "asked_at": 1000,
        "time": 1001,
    }


def view(*silent: str, members: int = 3) -> dict[str, Any]:
    names = [f"cp{number + 1}" for number in range(members)]
    return {
        "quorum": len(silent) <= (members - 1) // 2,
        "summary": "no quorum",
        "leader": "cp3",
        "members": [{"name": n, "voter": True, "reachable": n not in silent} for n in names],
        "nodes": [{"name": name, "ready": name not in silent} for name in NAMES],
    }


class Plan(unittest.TestCase):
    def setUp(self) -> None:
        self.boards = {name: stock_pi(number) for number, name in enumerate(NAMES)}
        bundle = tempfile.TemporaryDirectory()
        self.addCleanup(bundle.cleanup)
        self.bundle = bundle.name
        Path(self.bundle, "trixie/arm64").mkdir(parents=True)
        Path(self.bundle, "trixie/arm64/Packages").touch()

    def join(self, *names: str, silent: tuple[str, ...] = (), ca: str = "ours") -> None:
        for name in names:
            member = name.startswith("cp")
            seen = view(*silent) if member else {}
            self.boards[name].update(joined=True, member=member, ca=ca, view=seen)

    def plan(self, adding: list[str] | None = None, rebuilding: bool = False) -> dict[str, Any]:
        inventory = {
            "boards": {
                name: {"member": "cp" in name, "address": f"192.168.1.1{n + 1}", "host": name}
                for n, name in enumerate(NAMES)
            },
            "floating_address": FLOATING,
            "subnet": "192.168.1.0/24",
            "pod_range": "10.244.0.0/16",
            "adding": adding,
        }
        away = {"unreachable": True, "msg": "No route to host"}
        results: dict[str, Any] = dict.fromkeys(NAMES, away)
        for name, survey in self.boards.items():
            results[name] = {"rc": 0, "stdout_lines": ["sudo grumbles", json.dumps(survey)]}
        hostvars = {name: {"quorumpi_survey": result} for name, result in results.items()}
        return make_plan(hostvars, inventory, self.bundle, 1005, rebuilding)

    def assert_refused(self, complaint: str, adding: list[str] | None = None) -> None:
        self.assertIn(complaint, "\n".join(self.plan(adding)["problems"]))

    def test_blank_boards_get_one_founder(self) -> None:
        plan = self.plan()
        self.assertEqual((plan["problems"], plan["founder"]), ([], "cp1"))
        self.assertEqual(plan["joining"], NAMES[1:])

    def test_a_founder_that_was_cut_off_carries_on(self) -> None:
        self.boards["cp2"]["ca"] = "half made"
        self.assertEqual(self.plan()["founder"], "cp2")

    def test_a_reflashed_first_member_joins_the_others(self) -> None:
        self.join("cp2", "cp3", "worker1", silent=("cp1",))
        plan = self.plan()
        self.assertEqual((plan["problems"], plan["founder"], plan["sponsor"]), ([], "", "cp2"))

    def test_nothing_is_founded_while_a_board_is_away(self) -> None:
        del self.boards["cp3"]
        self.assert_refused("cp3 cannot be reached (No route to host)")
        self.assert_refused("No member of a cluster answers", adding=["cp1", "cp2", "worker1"])

    def test_nothing_is_founded_beside_an_orphaned_worker(self) -> None:
        self.join("worker1")
        self.assert_refused("has the cluster of worker1")

    def test_a_backup_is_rebuilt_beside_a_worker_but_not_beside_a_member(self) -> None:
        self.join("worker1")
        plan = self.plan(rebuilding=True)
        self.assertEqual((plan["problems"], plan["founder"]), ([], "cp1"))
        self.assertEqual(plan["joining"], ["cp2", "cp3"])
        self.join("cp3")
        self.assertIn("A cluster is left on cp3", self.plan(rebuilding=True)["problems"][0])

    def test_a_board_is_added_while_another_is_away(self) -> None:
        self.join("cp1", "cp2", silent=("cp3",))
        del self.boards["cp3"]
        self.assertEqual(self.plan(["worker1"])["problems"], [])

    def test_nothing_joins_without_a_quorum(self) -> None:
        self.join("cp3", "worker1", silent=("cp1", "cp2"))
        self.assert_refused("cp1, cp2 cannot join now: no quorum")

    def test_two_clusters_are_not_mixed(self) -> None:
        self.join("cp1", "cp2")
        self.join("cp3", ca="theirs")
        self.assert_refused("different clusters (cp1, cp2; cp3)")

    def test_a_joined_board_keeps_its_address(self) -> None:
        self.join(*NAMES)
        self.boards["cp2"]["config"] = {"address": "192.168.1.99"}
        self.assert_refused("the address 192.168.1.99, but the inventory says 192.168.1.12")

    def test_each_unfit_board_is_named(self) -> None:
        leased = {"eth0": link("wired1", "192.168.1.12")}
        changes: list[tuple[dict[str, Any], str]] = [
            ({"architecture": "armhf"}, "cp2 runs an armhf system"),
            ({"suite": "bullseye"}, "cp2 runs 'bullseye'"),
            ({"suite": "bookworm"}, "no packages for bookworm on arm64"),
            ({"cmdline_file": ""}, "cp2 has no memory cgroup"),
            ({"dhcpcd": True}, "cp2's network is run by dhcpcd"),
            ({"interface": "wlan0"}, "cp2's wlan0 is wireless"),
            ({"interface": "", "interfaces": {}}, "cp2 has no wired interface"),
            ({"interfaces": leased}, "cp2 has 192.168.1.12 by DHCP"),
            ({"arp": {}}, "give the cluster a subnet of its own"),
            ({"arp": {FLOATING: ["printer"]}}, f"{FLOATING} is in use by printer"),
            ({"arp": {"192.168.1.12": ["wireless0"]}}, "192.168.1.12 is in use by cp1"),
        ]
        for change, complaint in changes:
            with self.subTest(complaint):
                self.boards["cp2"] = stock_pi(1) | change
                self.assert_refused(complaint)

    def test_only_wrong_clocks_are_set(self) -> None:
        self.boards["cp2"]["time"] = 0
        self.boards["cp3"]["time"] = 2000
        self.assertEqual(self.plan()["wrong_clocks"], ["cp2", "cp3"])


class Waiting(unittest.TestCase):
    def test_a_member_restarts_only_if_the_quorum_can_spare_it(self) -> None:
        self.assertEqual(can_spare(view(), "cp1"), [])
        self.assertIn("while cp2 is silent", can_spare(view("cp2"), "cp1")[0])
        self.assertEqual(can_spare(view("cp2", members=5), "cp1"), [])
        self.assertEqual(can_spare(view(members=1), "cp1"), [])

    def test_a_learner_is_waited_for(self) -> None:
        seen = view()
        self.assertEqual(ready(seen, NAMES, NAMES[:3]), [])
        seen["members"][1]["voter"] = False
        self.assertIn("cp2 is not a voting member", ready(seen, NAMES, NAMES[:3])[0])


class Cmdline(unittest.TestCase):
    def test_it_stays_one_line_and_keeps_its_other_words(self) -> None:
        for before, after in [
            ("root=/dev/x rootwait", "root=/dev/x rootwait"),
            ("a cgroup_disable=memory b\r\n", "a b"),
            ("a cgroup_disable=io,memory cgroup_enable=memory\n", "a cgroup_disable=io"),
        ]:
            with self.subTest(before), tempfile.TemporaryDirectory() as folder:
                file = Path(folder, "cmdline.txt")
                file.write_bytes(before.encode())
                subprocess.run([FILES / "enable-memory-cgroup.sh", file], check=True)
                self.assertEqual(file.read_bytes().decode(), f"{after} cgroup_enable=memory\n")
                self.assertEqual(Path(f"{file}.before-quorumpi").read_bytes().decode(), before)
