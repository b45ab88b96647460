//! Frozen forms that release 0.1.0 did not have. Like those of [`v1`](crate::v1), they never change.

use crate::v1::{Freeze, ThawError};
use crate::{Features, frozen};

frozen! {
    struct JobFeatures = crate::JobFeatures {
        required: Vec<String>,
        optional: Vec<String>,
    }
}

impl Freeze for Features {
    type Frozen = Vec<String>;

    fn freeze(&self) -> Vec<String> {
        self.iter().map(|feature| feature.name().into()).collect()
    }

    fn thaw(names: Vec<String>) -> Result<Self, ThawError> {
        Ok(Self::from_names(names)?)
    }
}
