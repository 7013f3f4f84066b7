# Each target first installs what it needs. scripts/setup says what that is.
.PHONY: build demo check e2e test matrix lint image bench dist

build:
	scripts/setup build
	cargo build --release --locked --package ociseed

demo:
	scripts/setup demo
	cargo build --locked --bins --examples
	cargo run --locked --quiet --example demo

# The lints, and every test that needs no cluster or node.
check: lint
	scripts/setup test
	cargo test --locked --no-fail-fast -- --skip '[cluster]'

# T is part of the names of the cluster tests to run. `cargo test --test cluster` alone would not rebuild ociseed.
e2e:
	scripts/setup test
	scripts/build-static-for-tests
	cargo test --locked --no-run
	cargo test --locked --test cluster -- $(T)

test:
	scripts/setup test
	scripts/build-static-for-tests
	cargo test --locked --no-fail-fast

# The tests that take too long for `test`: whole clusters being replaced, older releases of Kubernetes, and an overlay network.
matrix:
	scripts/setup matrix
	scripts/build-static-for-tests
	cargo test --locked --no-run
	cargo test --locked --test cluster -- --ignored --test-threads 2 $(T)

lint:
	scripts/setup lint
	scripts/lint

image:
	scripts/setup build
	scripts/build-image

# PARTS names some of: pack patches patch-memory files gitops remote registry start up relays apply changes load fan-out refill. Nodes that are alike keep the rows comparable.
bench: export TESTBED_RELEASES ?= bookworm
bench:
	scripts/setup bench
	cargo build --release --locked --bins --examples
	cargo run --release --locked --quiet --example bench -- $(PARTS)

dist:
	scripts/setup dist
	scripts/dist
