DEPS := cmd/cordon/packaging/install-deps
# libseccomp and the init need cgo, which Go turns off where it once found no compiler.
export CGO_ENABLED := 1

.PHONY: build demo test test-clients test-vm test-vm-systemd lint

build:
	@$(DEPS) build
	go build -o bin/cordon ./cmd/cordon

demo: build
	@docs/demo.sh bin/cordon

# Go cannot see that the black-box tests depend on the binary that they build, so nothing is cached.
test:
	@$(DEPS) test
	go test -count=1 $(TESTFLAGS) ./...

test-clients:
	@$(DEPS) test
	test/clients/run

test-vm:
	@$(DEPS) vm
	test/vm/run cgroup2

test-vm-systemd:
	@$(DEPS) vm
	test/vm/run systemd

lint:
	@$(DEPS) build
	golangci-lint run ./...
	go vet -tags vm,clients ./...
