// SPDX-License-Identifier: GPL-2.0

//! A short run of the store on the kernel's platform. `tools/store` has the store's other tests.

use crate::{platform::prelude::*, testing::model::Model};

#[kernel::prelude::kunit_tests(larder_store)]
mod tests {
    use super::*;

    #[test]
    fn committed_data_and_drops_survive_power_cuts() -> Result {
        const CUTS: u32 = 30;
        let mut model = Model::new(1)?;
        model.fill_all()?;
        for _ in 0..CUTS {
            model.crash()?;
        }
        assert!(model.verified_blocks > 20 * CUTS);
        Ok(())
    }
}
