//! An account as release 0.1.0 stores it. These types never change; see [`potluck_proto::v1`].

use potluck_proto::frozen;
use potluck_proto::v1::{Card, Favours, Freeze, Receipt, Totals};

use super::account;

frozen! {
    struct Account = account::Account {
        card: Card,
        paid: Totals,
        banked: Totals,
        earned: Totals,
        receipt: Option<Receipt>,
        debt: Favours,
        conduct: Conduct,
        dealing: bool,
    }

    struct Conduct = account::Conduct {
        completed: u64,
        cancelled: u64,
        failed: u64,
        requests: u64,
        grants: u64,
        speed: f64,
    }
}
