# go run builds the linter from its own go.mod, so that ours stays free of it.
GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
PACKAGES ?= ./...
JS = clientsdk/js
JS_PACKAGES = $(JS)/node_modules/.package-lock.json
RUFF_VERSION = 0.16.9
MYPY_VERSION = 2.3.0
# The folder of ruff and mypy. Name one that has your own, and nothing is installed.
PYTHON_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gapless/ruff-$(RUFF_VERSION)-mypy-$(MYPY_VERSION)/bin
PYTHON_FILES = $(shell git ls-files --cached --others --exclude-standard '*.py')

.PHONY: help build bundle test-js test test-race test-embed test-api test-package test-examples test-console test-slow test-interop record torture fuzz bench lint lint-python cross

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/gapless
	go build -o bin/ ./cmd/gapless

# Without -count=1, Go would reuse results of tests that build and run the binary.
# Many tests mostly wait, so more run at once than a small machine has cores.
test: ## Run the tests on real Postgres (PACKAGES=./store for some)
	go test -count=1 -parallel 8 $(PACKAGES)
ifeq ($(PACKAGES),./...)
	@$(MAKE) --no-print-directory test-embed test-js
endif

# The race detector more than doubles the time, since it slows every relay that a test starts.
test-race: ## Run the Go tests, and the long ones too, under the race detector (PACKAGES=./store for some)
	go test -race -count=1 -timeout 20m -parallel 5 -tags long $(PACKAGES)

test-embed: ## Run only the tests of examples/embed, which is a module of its own
	go -C examples/embed test -count=1 ./...

test-js: $(JS_PACKAGES) ## Run only the JavaScript tests, in Node and Chromium
	npm --prefix $(JS) test

bundle: $(JS_PACKAGES) ## Rebuild the JavaScript that the binary embeds
	npm --prefix $(JS) run build

$(JS_PACKAGES): $(JS)/package-lock.json
	@command -v npm >/dev/null || { echo "Node 20 or later is needed, with npm; install it and run make again." >&2; exit 1; }
	npm --prefix $(JS) ci --ignore-scripts --no-audit --no-fund

test-api: $(JS_PACKAGES) ## Check that no exported Go name or TypeScript declaration of a release has broken
	go test -count=1 -tags release -run 'TestAPI|TestRecord$$' ./integration
	node --test $(JS)/test/declarations.test.js

test-package: $(JS_PACKAGES) ## Test the npm package as packed, and under Vite with React, Vue and Svelte
	npm --prefix $(JS) run test:package

test-examples: $(JS_PACKAGES) ## Run the agent, chat and dashboard examples in Chromium, by their READMEs
	node --test --test-reporter=spec $(JS)/test/examples.test.js

test-console: $(JS_PACKAGES) ## Run the console's tests behind a path prefix, in Chromium and Firefox
	npm --prefix $(JS) run test:console

# Without the race detector, which multiplies the memory that these tests measure.
test-slow: ## Run the tests that need minutes, or much memory (RUN=pattern for some)
	go test -count=1 -timeout 20m -parallel 3 -tags slow -run '$(RUN)' ./integration/slow

test-interop: $(JS_PACKAGES) ## Run the tests that need other programs, and those of installing and of the README
	go test -race -count=1 -parallel 5 -tags interop ./integration/interop

SEED ?= 1
TIME ?= 2m
torture: ## Check the promises under faults drawn from SEED (1), for TIME (2m)
	go test -count=1 -timeout 0 -tags torture -v -run UnderFaults ./integration/torture -seed $(SEED) -time $(TIME)

FUZZTIME ?= 5m
fuzz: ## Run each fuzz target for FUZZTIME (5m)
	@grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z]*' protocol internal | while IFS=': ' read -r file _ target; do \
		echo "$$target"; go test "./$$(dirname "$$file")" -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1s || exit; \
	done

record: $(JS_PACKAGES) ## Record what later versions must stay compatible with, once (RELEASE=v0.2.0)
	go test -count=1 -tags release -run 'TestRecord$$' ./integration -record $(or $(RELEASE),$(error name the version, as in RELEASE=v0.2.0))
	go test -count=1 -tags release -run 'TestReleasesStayCompatible|TestAPIsOfReleasesStay' ./integration

bench: ## Measure beside JetStream and Centrifugo (ARGS="-workloads bars", or ARGS=-h)
	@go -C integration/bench run . $(ARGS)

lint: $(JS_PACKAGES) lint-python ## Run Biome, tsc, ruff, mypy, go vet and golangci-lint, and check that the bundle is fresh
	npm --prefix $(JS) run lint
	go vet ./...
	$(GOLANGCI_LINT) run
	cd integration/bench && go vet ./... && $(GOLANGCI_LINT) run
	cd examples/chat && go vet ./... && $(GOLANGCI_LINT) run
	cd examples/embed && go vet ./... && $(GOLANGCI_LINT) run

lint-python: $(PYTHON_TOOLS)/ruff ## Run only ruff and mypy
	$(PYTHON_TOOLS)/ruff check --no-cache $(PYTHON_FILES)
	$(PYTHON_TOOLS)/ruff format --no-cache --diff $(PYTHON_FILES)
	$(PYTHON_TOOLS)/mypy --strict --cache-dir /dev/null $(PYTHON_FILES)

$(PYTHON_TOOLS)/ruff:
	@command -v micromamba >/dev/null || { echo "micromamba is needed to install ruff and mypy; install it, or set PYTHON_TOOLS to a folder that has both." >&2; exit 1; }
	micromamba create -q -y -p $(dir $(PYTHON_TOOLS)) --override-channels -c conda-forge python=3.11 ruff=$(RUFF_VERSION) mypy=$(MYPY_VERSION)

cross: ## Check that everything compiles for macOS and Windows
	GOOS=darwin GOARCH=arm64 go vet -tags long ./...
	GOOS=windows GOARCH=amd64 go vet -tags long ./...
