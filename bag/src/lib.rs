//! Turns a command template and its arguments into tasks.

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Recipe {}
