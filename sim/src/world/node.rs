//! How experiments name a machine.

/// A node's place in its world. Node 7 is called `n7`, unless it was given a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Node(pub usize);

impl Node {
    pub fn address(self) -> String {
        self.0.to_string()
    }
}
