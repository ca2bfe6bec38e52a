# SPDX-License-Identifier: GPL-2.0

.PHONY: soak

soak: ## Cut the power 100,000 times, then mix every fault; SEED=1 MINUTES=30 KERNEL=test
	@tools/testing/build cargo store test --release --test store -- --ignored
	@share=$$(mktemp -d) && trap 'rm -rf "$$share"' EXIT && \
	tools/testing/vm --kernel '$(or $(KERNEL),test)' --memory 1G --timeout 0 \
		--extra-disk 4G --share "$$share" \
		-c 'python3 -m tests.soak "$$@"' '$(or $(SEED),1)' '$(or $(MINUTES),30)'
