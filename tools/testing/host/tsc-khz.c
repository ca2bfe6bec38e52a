// SPDX-License-Identifier: GPL-2.0
/* Print the rate of the time stamp counter in kHz. */

#include <stdio.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

struct reading {
	double ms;
	unsigned long long ticks;
};

/* Of many tries, the quickest is one that nothing interrupted. */
static struct reading read_both_clocks(void)
{
	unsigned long long quickest = -1;
	struct reading best = { 0 };

	for (int try = 0; try < 100; try++) {
		unsigned long long before = __rdtsc(), spent;
		struct timespec now;

		clock_gettime(CLOCK_MONOTONIC, &now);
		spent = __rdtsc() - before;
		if (spent < quickest) {
			quickest = spent;
			best.ms = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
			best.ticks = before;
		}
	}
	return best;
}

int main(void)
{
	struct reading start = read_both_clocks(), end;

	usleep(200 * 1000);
	end = read_both_clocks();
	printf("%.0f\n", (end.ticks - start.ticks) / (end.ms - start.ms));
	return 0;
}
