DEPS := cmd/cordon/packaging/install-deps
# libseccomp and the init need cgo, which Go turns off where it once found no compiler.
export CGO_ENABLED := 1

.PHONY: build demo dist test test-clients test-install test-vm test-vm-systemd bench soak lint

build:
	@$(DEPS) build
	go build -o bin/cordon ./cmd/cordon

demo: build
	@docs/demo.sh bin/cordon

dist:
	@$(DEPS) build
	cmd/cordon/packaging/dist dist

# Go cannot see that the black-box tests depend on the binary that they build, so nothing is cached.
test:
	@$(DEPS) test
	go test -count=1 $(TESTFLAGS) ./...

test-clients:
	@$(DEPS) test
	test/clients/run

test-install: dist
	@$(DEPS) install
	go test -tags install -count=1 $(TESTFLAGS) ./test/install

test-vm:
	@$(DEPS) vm
	test/vm/run cgroup2

test-vm-systemd:
	@$(DEPS) vm
	test/vm/run systemd

bench:
	@$(DEPS) test
	test/bench/run

soak:
	@$(DEPS) test
	go test -tags soak -count=1 -timeout 60m -v ./test/soak

lint:
	@$(DEPS) build
	golangci-lint run ./...
	go vet -tags vm,clients,install,soak ./...
