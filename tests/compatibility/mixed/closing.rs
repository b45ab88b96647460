//! A released node in a grid that is closed.

use super::releases::Release;
use crate::harness::*;
use crate::members::wait_for_warning;
use crate::network::trade;

#[test]
#[ignore = "needs the released binary"]
fn a_released_node_is_named_as_too_old_goes_on_trading_and_can_be_expelled() {
    let grid = Grid::new();
    let ada = grid.node("ada").start();
    let old = Release::Released.start(grid.node("old").contact(&ada));
    ada.wait_to_find(&["old"]);
    ada.potluck(["members", "close"]).ok().says("until they are upgraded: old");
    wait_for_warning(&ada, "until they are upgraded: old");
    trade(&ada, &old, 1000);
    trade(&old, &ada, 1000);

    let stranger = Release::Released.start(grid.node("stranger").contact(&ada));
    ada.wait_for_log(&format!("{} is not a member", stranger.id()));
    ada.potluck(["expel", "old"]).ok();
    ada.wait_for_log(&format!("{} has been expelled", old.id()));
    assert_eq!(ada.find(&[]), ["ada"]);
}
