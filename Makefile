# Each target first installs what it needs. scripts/setup says what that is.
.PHONY: build demo test lint image bench dist

build:
	scripts/setup build
	cargo build --release --locked --package ociseed

demo:
	scripts/setup demo
	cargo build --locked --bins --examples
	cargo run --locked --quiet --example demo

test:
	scripts/setup test
	cargo test --locked --no-fail-fast

lint:
	scripts/setup lint
	scripts/lint

image:
	scripts/setup build
	scripts/build-image

# PARTS names some of: pack registry start up load. Nodes that are alike keep the rows comparable.
bench: export TESTBED_RELEASES ?= bookworm
bench:
	scripts/setup bench
	cargo build --release --locked --bins --examples
	cargo run --release --locked --quiet --example bench -- $(PARTS)

dist:
	scripts/setup dist
	scripts/dist
