# Each target first installs what it needs. scripts/setup says what that is.
.PHONY: build demo test lint image bench

build:
	scripts/setup build
	cargo build --release --locked --package ociseed

demo:
	scripts/setup demo
	cargo test --locked --no-run --quiet
	cargo run --locked --quiet --example demo

test:
	scripts/setup test
	cargo test --locked

lint:
	scripts/setup lint
	scripts/lint

image:
	scripts/setup build
	scripts/build-image
