//! A file's delivery as release 0.1.0 stores it. This type never changes; see [`potluck_proto::v1`].

use potluck_proto::frozen;
use potluck_proto::v1::Freeze;

frozen! {
    enum Delivery = crate::protocol::Delivery {
        Waiting,
        Appending { at: u64 },
        Done,
        Kept,
    }
}
