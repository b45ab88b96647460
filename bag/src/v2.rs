//! Explicit tasks, and the details of inputs, as the database holds them. These types never change; see [`potluck_proto::v1`].

use std::time::Duration;

use bstr::BString;
use potluck_proto::frozen;
use potluck_proto::v1::{Command, Freeze, Input, RelativePath, ThawError};
use potluck_proto::v2::{Attributes, JobFeatures};

use crate::{details, explicit};

frozen! {
    struct ExplicitTask = explicit::ExplicitTask {
        command: Command,
        env: Vec<(BString, BString)>,
        inputs: Vec<Input>,
        outputs: Vec<RelativePath>,
        after: Vec<u64>,
        details: Option<InputDetails>,
    }

    struct ExplicitSetup = explicit::ExplicitSetup {
        environment: Vec<(BString, BString)>,
        features: JobFeatures,
        idle_limit: Duration,
    }
}

/// The umask, and each input's attributes.
type InputDetails = (u32, Vec<(BString, Attributes)>);

impl Freeze for details::InputDetails {
    type Frozen = InputDetails;

    fn freeze(&self) -> InputDetails {
        let Self { umask, by_path } = self;
        (*umask, by_path.iter().map(|(path, attributes)| (path.clone(), attributes.freeze())).collect())
    }

    fn thaw((umask, entries): InputDetails) -> Result<Self, ThawError> {
        Ok(Self { umask, by_path: Vec::thaw(entries)?.into_iter().collect() })
    }
}
