# SPDX-License-Identifier: GPL-2.0

.PHONY: soak

soak: ## Mix every fault under checked readers; SEED=1 MINUTES=30 KERNEL=test
	@share=$$(mktemp -d) && trap 'rm -rf "$$share"' EXIT && \
	tools/testing/vm --kernel '$(or $(KERNEL),test)' --memory 1G --timeout 0 \
		--extra-disk 4G --share "$$share" \
		-c 'python3 -m tests.soak "$$@"' '$(or $(SEED),1)' '$(or $(MINUTES),30)'
