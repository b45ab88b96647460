//! What the checks find.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// The node works, but less well than it could.
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    /// What was found and, unless all is well, what to do.
    pub detail: String,
}

#[derive(Default)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn add(&mut self, check: &'static str, verdict: Verdict, detail: impl Display) {
        self.0.push(Finding { check, verdict, detail: detail.to_string() });
    }
}
