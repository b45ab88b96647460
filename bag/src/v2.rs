//! Explicit tasks as the database holds them. These types never change; see [`potluck_proto::v1`].

use std::time::Duration;

use bstr::BString;
use potluck_proto::frozen;
use potluck_proto::v1::{Command, Freeze, Input, RelativePath};
use potluck_proto::v2::JobFeatures;

use crate::explicit;

frozen! {
    struct ExplicitTask = explicit::ExplicitTask {
        command: Command,
        env: Vec<(BString, BString)>,
        inputs: Vec<Input>,
        outputs: Vec<RelativePath>,
        after: Vec<u64>,
    }

    struct ExplicitSetup = explicit::ExplicitSetup {
        environment: Vec<(BString, BString)>,
        features: JobFeatures,
        idle_limit: Duration,
    }
}
