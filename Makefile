# Every target first installs whatever it needs that this machine lacks.

TARGET_DIR := $(shell realpath -m -- "$(or $(CARGO_TARGET_DIR),target)")
sources = $(shell find . -name target -prune -o -name node_modules -prune -o -name '.?*' -prune -o -name '$(1)' -print)

# Sets the shell variable `kubectl`, or fails the recipe.
WITH_KUBECTL = kubectl="$$(scripts/kubectl.sh)" &&
# The same for `ansible`, the folder that holds Ansible's programs.
WITH_ANSIBLE = ansible="$$(scripts/ansible.sh)" &&

# Puts Node.js, and the page's linter and type checker, in PATH.
WITH_NODE = node="$$(scripts/node.sh)" && PATH="$$node:$$PATH" &&

# Without the tests' targets the programs would get other features, and all would be compiled twice.
BUILD = cargo build --workspace --all-targets --locked

# Runs the ignored scenarios whose names hold one of the given words, so many at a time.
on_boards = KUBECTL="$$kubectl" QUORUMPI_BIN_DIR="$(TARGET_DIR)/debug" QUORUMPI_DIST="$(CURDIR)/dist" \
	cargo test --workspace --locked --test scenarios -- --ignored --nocapture --test-threads $(1) $(2)

# The scenarios whose guests need two cores to themselves.
CROWDS = pi::a_members_ qemu::every_plug_ install:: upgrades::the_playbook_

# The simulation's seeds.
SEEDS = 0..200

# Cuts the power to sled so many times, on a loop device that only these processes see.
cut_power = if [ "$$(id -u)" = 0 ]; then CUTS=$(1) unshare --mount \
	cargo test --workspace --locked --test cluster -- --ignored --nocapture power::; \
	else echo 'NOT RUN: the test that cuts the power to sled needs root'; fi

# Runs the ignored scenarios of one module on the release build, one at a time.
at_length = KUBECTL="$$kubectl" QUORUMPI_BIN_DIR="$(TARGET_DIR)/release" \
	cargo test --workspace --locked --test scenarios -- --ignored --nocapture --test-threads 1 $(1)

# Runs some of the benchmark's jobs on the programs in one folder of the target directory.
measure = KUBECTL="$$(scripts/kubectl.sh)" QUORUMPI_BIN_DIR="$(TARGET_DIR)/$(1)" PATH="$$PATH:/usr/sbin" \
	"$(TARGET_DIR)/$(1)/quorumpi-bench" run --out "$(TARGET_DIR)/bench" $(2)

CPU := $(shell uname -m)

.PHONY: help demo test simulate record-upstream lint soak soak-upgrade soak-churn fuzz test-peers test-browser screenshots bench bench-outages bench-qemu dist dist-arm64 dist-amd64 test-playbooks test-pi test-arm64 test-boards gerbers
.NOTPARALLEL:

help:
	@echo 'make demo         build, start a lab, and pull its plugs'
	@echo 'make test         run the tests'
	@echo 'make simulate     run the store under simulated faults; SEEDS=17..18 replays one seed'
	@echo 'make record-upstream  record what Kubernetes makes of the conformance tests'
	@echo 'make lint         check formatting and run the linters'
	@echo 'make dist         build programs, packages and bundles for boards, in dist/'
	@echo 'make dist-arm64   build the arm64 programs and package alone'
	@echo 'make test-playbooks  run the playbooks for backups and disasters on a lab'
	@echo 'make test-peers   drive the real kubectl, oc, helm, k9s, Prometheus and Python client'
	@echo 'make test-browser click through the dashboard in Chromium'
	@echo 'make screenshots  picture each state of the dashboard, in target/ and for the README'
	@echo 'make test-pi      boot one emulated Raspberry Pi, and check its pins'
	@echo 'make test-boards  run every test on emulated ARM'
	@echo 'make gerbers      check the add-on board, and export its Gerber files'
	@echo 'make soak         run the long tests'
	@echo 'make soak-upgrade upgrade an earlier commit (EARLIER=REVISION) to this one, under load'
	@echo 'make soak-churn   start and stop pods for an hour, and check that nothing grows'
	@echo 'make fuzz         feed the parsers random input for ten minutes'
	@echo 'make bench        measure quorumpi beside Kubernetes; JOBS=writes picks one job'
	@echo 'make bench-outages  measure outages as kubectl, Services, DNS and ingress meet them'
	@echo 'make bench-qemu   measure how steady each timing profile is on emulated boards'

demo:
	@scripts/setup.sh demo
	cargo build --release --locked --package quorumpi
	@$(WITH_KUBECTL) "$(TARGET_DIR)/release/quorumpi" demo --kubectl "$$kubectl"

test:
	@scripts/setup.sh test
	$(BUILD)
	$(WITH_KUBECTL) KUBECTL="$$kubectl" QUORUMPI_BIN_DIR="$(TARGET_DIR)/debug" \
		cargo test --workspace --locked
ifdef QUORUMPI_WIRE_FIXTURES
	cargo test --workspace --locked -- --ignored wire_fixture
endif
	@$(call cut_power,10)
	$(MAKE) simulate
	$(MAKE) -C hardware test
	python3 -B -m unittest discover --start-directory ansible/tests

# Only with this flag can tokio's random numbers be seeded.
simulate:
	SEEDS=$(SEEDS) RUSTFLAGS='--cfg tokio_unstable' cargo test --package quorumpi-store --lib --locked \
		--profile simulation -- --ignored --nocapture --test-threads 1 simulation::

record-upstream:
	programs="$$(scripts/upstream.sh)" && UPSTREAM_BIN="$$programs" KUBECTL="$$programs/kubectl" \
		cargo test --workspace --locked --test conformance -- --ignored --nocapture

lint:
	@scripts/setup.sh lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck .ci/run packaging/debian/post* packaging/debian/pre* $(call sources,*.sh)
	scripts/lint-python.sh $(call sources,*.py)
	$(WITH_NODE) tsc --project tests/browser && \
		eslint --max-warnings 0 --config tests/browser/eslint.config.js control-plane/dashboard/page tests/browser
	packaging/check-units.sh
	$(WITH_ANSIBLE) cd ansible && PATH="$$ansible:$$PATH" \
		ANSIBLE_INVENTORY=inventory.example.ini ansible-lint

soak:
	@scripts/setup.sh test
	cargo build --release --locked --package quorumpi
	$(MAKE) simulate SEEDS=0..10000
	@$(call cut_power,500)
	$(MAKE) soak-upgrade soak-churn
	$(WITH_KUBECTL) $(call at_length,soak::)

soak-upgrade:
	@scripts/setup.sh test
	cargo build --release --locked --package quorumpi
	earlier="$$(scripts/earlier.sh $(EARLIER))" && $(WITH_KUBECTL) QUORUMPI_EARLIER="$$earlier" \
		$(call at_length,upgrades::an_earlier_)

soak-churn:
	@scripts/setup.sh test
	cargo build --release --locked --package quorumpi --package quorumpi-bench
	$(call measure,release,churn)

fuzz:
	scripts/fuzz.sh

# It measures static programs, which is what boards are given.
bench:
	@scripts/setup.sh test bench
	scripts/cross.sh $(if $(filter aarch64,$(CPU)),arm64,amd64) build --release --package quorumpi --package quorumpi-bench
	upstream="$$(scripts/upstream.sh)" && UPSTREAM_BIN="$$upstream" \
		$(call measure,$(CPU)-unknown-linux-gnu/release,--chart docs/performance.svg $(JOBS))

bench-outages:
	@scripts/setup.sh test
	cargo build --release --locked --package quorumpi
	$(WITH_KUBECTL) $(call at_length,bench::)

dist: dist-arm64 dist-amd64
	packaging/bundle.sh arm64 amd64

dist-arm64 dist-amd64:
	packaging/dist.sh $(@:dist-%=%)

test-peers:
	@scripts/setup.sh test peers
	$(BUILD)
	peers="$$(scripts/peers.sh)" && kubectl="$$peers/kubectl" && PEERS_BIN="$$peers" $(call on_boards,2,peers::)

test-browser: SCRIPT = --test-reporter=spec tests/browser/dashboard.test.js
screenshots: SCRIPT = tests/browser/screenshots.js "$(TARGET_DIR)/screenshots" docs/dashboard.png
test-browser screenshots:
	@scripts/setup.sh test browser
	$(BUILD)
	$(WITH_KUBECTL) $(WITH_NODE) KUBECTL="$$kubectl" QUORUMPI_BIN_DIR="$(TARGET_DIR)/debug" node $(SCRIPT)

test-playbooks:
	@scripts/setup.sh test ansible
	$(BUILD)
	$(WITH_KUBECTL) $(WITH_ANSIBLE) ANSIBLE_PLAYBOOK="$$ansible/ansible-playbook" \
		$(call on_boards,1,playbooks::)

test-pi: SCENARIO = pi::one_
bench-qemu: SCENARIO = steadiness::
test-pi bench-qemu: dist-arm64
	@scripts/setup.sh test qemu
	$(BUILD)
	$(WITH_KUBECTL) $(call on_boards,1,$(SCENARIO))

test-arm64:
	scripts/cross.sh arm64 test --release --package quorumpi-store --package quorumpi-firmware

test-boards: dist-arm64 test-arm64
	@scripts/setup.sh test qemu ansible
	packaging/bundle.sh arm64
	$(BUILD)
	$(WITH_KUBECTL) $(WITH_ANSIBLE) ANSIBLE_PLAYBOOK="$$ansible/ansible-playbook" \
		$(call on_boards,1,$(CROWDS))
	$(WITH_KUBECTL) $(call on_boards,2,pi:: qemu:: package:: $(CROWDS:%=--skip %))

gerbers:
	$(MAKE) -C hardware gerbers
